"""A folder of snapshots has one live writer, and a writer that has ended keeps nobody out."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gym_exec import GymExecError, load_snapshot
from gym_exec.callbacks import SnapshotCallback
from gym_exec.snapshots import SnapshotWarning
from tests.snapshots.test_callback import At, timesteps
from tests.snapshots.toys import make_model

LOCKER = "import sys, filelock; lock = filelock.FileLock(sys.argv[1], timeout=60); lock.acquire(); print(1); input()"


@pytest.fixture(autouse=True)
def _short_wait_for_a_lock(monkeypatch):
    monkeypatch.setattr("gym_exec.callbacks.folder._LOCK_WAIT_S", 0.05)


def saver(folder, score=1, every_steps=8, **options):
    return SnapshotCallback(folder, every_steps=every_steps, score=lambda _: score, **options)


def other_process_in(folder):
    """It holds the lock as a trainer would, without the seconds that importing torch takes."""
    command = [sys.executable, "-u", "-c", LOCKER, folder / ".lock"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline().strip() == b"1"
    return process


def test_a_second_trainer_is_refused_and_touches_nothing(tmp_path):
    second, refusals = make_model(), []

    def intrude():
        (tmp_path / ".partial-0123abcd-000009-step-9").mkdir()
        with ThreadPoolExecutor() as threads:
            refusals.append(threads.submit(second.learn, 32, saver(tmp_path / "x" / "..", 99)).exception())

    make_model().learn(32, [saver(tmp_path, 10), At({12: intrude})])
    assert "Another trainer is writing" in str(refusals[0])
    assert (second.num_timesteps, load_snapshot(tmp_path, best=True).score) == (0, 10)
    assert list(tmp_path.glob(".partial-*"))


def test_another_process_keeps_a_trainer_out_until_it_is_killed(tmp_path):
    with other_process_in(tmp_path) as other:
        with pytest.raises(GymExecError, match="Another trainer is writing"):
            make_model().learn(32, saver(tmp_path))
        other.kill()
        other.wait()
    make_model().learn(32, saver(tmp_path))
    assert load_snapshot(tmp_path).timestep == 32


def test_training_that_ended_in_an_error_frees_the_folder(tmp_path):
    kept = saver(tmp_path)
    for callback in (kept, kept, saver(tmp_path)):
        with pytest.raises(ZeroDivisionError):
            make_model().learn(32, [callback, At({12: lambda: 1 / 0})])
    with other_process_in(tmp_path) as other:
        other.kill()
    assert timesteps(tmp_path) == [8, 8, 8]


def test_two_callbacks_of_one_trainer_may_share_a_folder(tmp_path):
    make_model().learn(32, [saver(tmp_path, every_steps=12), saver(tmp_path, every_steps=20, checkpoint=True)])
    assert timesteps(tmp_path) == [12, 20, 24, 32, 32]


def test_a_trainer_whose_folder_was_deleted_and_taken_leaves_it_alone(tmp_path):
    others = []

    def take():
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
        others.append(other_process_in(tmp_path))

    with pytest.warns(SnapshotWarning, match="Another trainer is writing"):
        make_model().learn(32, [saver(tmp_path, every_steps=100), At({12: take})])
    with others[0] as other:
        other.kill()
    assert timesteps(tmp_path) == []
