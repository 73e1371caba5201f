"""A running program swaps to each new snapshot, and to nothing else."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gym_exec import GymExecError, load_snapshot
from gym_exec.callbacks import SnapshotCallback
from gym_exec.snapshots import SnapshotFollower, SnapshotWarning
from tests.snapshots.toys import make_model, toy_env

X = np.ones(4, np.float32)


def publish(model, folder, score=None):
    callback = SnapshotCallback(folder, every_steps=10**6, score=lambda _: score)
    return model.learn(32, callback, reset_num_timesteps=False)


def test_swaps_by_itself_or_only_when_asked(tmp_path):
    model = publish(make_model(), tmp_path)
    polling, manual = SnapshotFollower(tmp_path, poll_s=0), SnapshotFollower(tmp_path, poll_s=None)
    old, _ = manual.predict(X)
    new, _ = publish(model, tmp_path).predict(X, deterministic=True)
    assert not np.allclose(old, new)
    np.testing.assert_allclose(polling.predict(X)[0], new, atol=1e-5)
    np.testing.assert_array_equal(manual.predict(X)[0], old)
    assert [manual.refresh(), manual.refresh(), manual.snapshot.timestep] == [True, False, 64]


def test_follows_the_best(tmp_path):
    model = publish(make_model(), tmp_path, 5)
    follower = SnapshotFollower(tmp_path, best=True)
    assert [publish(model, tmp_path, score) and follower.refresh() for score in (4, 6)] == [False, True]


def test_outlives_a_folder_that_is_emptied_and_filled_again(tmp_path):
    publish(make_model(), tmp_path / "run")
    follower = SnapshotFollower(tmp_path / "run")
    shutil.rmtree(tmp_path / "run")
    assert not follower.refresh()
    publish(make_model(seed=1), tmp_path / "run")
    assert follower.refresh()


def test_passes_over_damaged_and_unfitting_snapshots_with_one_warning_each(tmp_path):
    model = publish(make_model(), tmp_path)
    follower = SnapshotFollower(tmp_path, poll_s=0)

    def cut_off():
        publish(model, tmp_path)
        os.truncate(tmp_path / "000002-step-64" / "weights.safetensors", 9)

    def unfitting():
        publish(make_model(env=toy_env(action="discrete")), tmp_path)

    for spoil, message in [(cut_off, "cut off"), (unfitting, "takes other")]:
        spoil()
        with pytest.warns(SnapshotWarning, match=message) as caught:
            assert [follower.predict(X)[0].shape for _ in range(3)] == [(3,)] * 3
        assert (len(caught), follower.snapshot.timestep) == (1, 32)
    publish(model, tmp_path)
    assert follower.refresh()


@pytest.mark.filterwarnings("error::gym_exec.snapshots.SnapshotWarning")
def test_readers_never_see_half_a_snapshot_while_a_trainer_writes_and_prunes(tmp_path):
    callback = SnapshotCallback(tmp_path / "run", every_steps=1, keep=1, score=lambda model: model.num_timesteps)
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(make_model().learn, 128, callback)
        follower, seen = SnapshotFollower(tmp_path / "run", timeout_s=300), []
        while not training.done():
            follower.refresh()
            seen += [follower.snapshot.timestep, load_snapshot(tmp_path / "run", best=True).timestep]
        training.result()
    assert seen == sorted(seen)
    follower.refresh()
    assert follower.snapshot.timestep == 128


def test_the_wait_for_a_first_snapshot_ends(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no snapshot"):
        SnapshotFollower(tmp_path, timeout_s=0.1)
    with pytest.raises(GymExecError, match="timeout_s must be a finite"):
        SnapshotFollower(tmp_path, timeout_s=float("inf"))
