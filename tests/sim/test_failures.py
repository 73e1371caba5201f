import gc
import os
import pickle
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

from gym_exec import GymExecError, make_sb3_env
from gym_exec.sim import (
    ProtocolError,
    SimulatorError,
    SimulatorExited,
    SimulatorFailed,
    SimulatorNeverConnected,
    SimulatorStalled,
)
from tests.programs import eventually
from tests.sim.raw_simulator import STAGES
from tests.sim.support import in_python, linux_only, living_in_group, make, raw


def play(command, **kwargs):
    with make(command, quiet=True, **kwargs) as env:
        env.reset()
        return env.step(env.action_space.sample())


def test_never_connected():
    with pytest.raises(SimulatorNeverConnected, match=r"never connected within 0\.2 s") as caught:
        make(raw("start", "hang"), timeout_s=0.2)
    assert isinstance(caught.value, TimeoutError)
    assert isinstance(caught.value, GymExecError)


def test_an_early_exit_gives_the_status_and_stderr(capfd):
    with pytest.raises(SimulatorExited, match=r"status 1 before it connected\.\nThe end of its stderr:\nno licence$"):
        make([sys.executable, "-S", "-c", "import sys; sys.exit('no ' + 'licence')"])
    assert capfd.readouterr().err == "no licence\n"


def test_an_exit_quotes_only_the_end_of_a_long_stderr(probe, capfd):
    with pytest.raises(SimulatorExited, match=r"(?s)exited with status 3 during a step.*line 19999$") as caught:
        play([probe, "exit"])
    assert len(str(caught.value)) < 5000
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("kill", SimulatorExited, "killed by SIGKILL"),
        ("error", SimulatorFailed, "reported an error during a step: the order book is crossed$"),
        ("empty", SimulatorFailed, "during the handshake: a field is empty"),
        ("garbage", ProtocolError, r"broke the protocol during a step: the byte b'\?'"),
        ("twice", ProtocolError, r"info\['steps'\] is declared twice"),
    ],
)
def test_failures_are_told_apart(probe, fault, error, message):
    with pytest.raises(error, match=message):
        play([probe, fault])


@linux_only
@pytest.mark.parametrize(
    ("deed", "message"),
    [
        ("magic", "starts with b'HTTP'"),
        ("version", "speaks version 99"),
        ("agents", "number of agents is 2147483648"),
        ("length", "length of a message is 4294967295"),
        ("name", "no spare info slot is left for the key 'cost'"),
        ("answer_twice", r"b'\\x80' came where b'\\x81' was due"),
    ],
)
def test_breaches_of_the_protocol_are_named(deed, message):
    with pytest.raises(ProtocolError, match=message):
        play(raw(deed=deed))


def test_a_stall_is_raised_and_every_later_call_repeats_it(probe):
    with make([probe, "hang"], timeout_s=1, connect_timeout_s=60) as env:
        env.reset()
        for _ in range(2):
            with pytest.raises(SimulatorStalled, match="stalled during a step: no answer and no ping for 1 s"):
                env.step([0, 0])
        assert not psutil.pid_exists(env.unwrapped.pid)


def test_pings_extend_a_wait_but_not_for_ever(probe):
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(play, [probe, "ping"], timeout_s=1, connect_timeout_s=60)  # for 1.5 s
        with pytest.raises(SimulatorStalled, match="max_busy_s"):
            play([probe, "ping_for_ever"], timeout_s=1, connect_timeout_s=60, max_busy_s=1.2)
    assert busy.result()[4]["steps"] == 1


def test_an_answer_is_not_lost_behind_pings_that_nobody_read(probe, tmp_path_factory):
    """As when the trainer waits for another, slower simulator."""
    flood = """
if len(stepping):
    for _ in range(350):
        sim.ping()
        time.sleep(0.006)
    sim.reward[stepping] = 11.5
    pathlib.Path("done").touch()
"""
    with ExitStack() as stack:
        venvs = {}
        for command in ([probe, "flood"], in_python("Discrete(2), MultiDiscrete([2, 3])", flood)):
            folder = tmp_path_factory.mktemp("flood")
            venv = stack.enter_context(closing(make_sb3_env("ExternalSim-v0", command=command, cwd=folder)))
            venv.reset()
            venv.step_async([[1, 1]])
            venvs[folder / "done"] = venv
        assert eventually(lambda: all(done.exists() for done in venvs))
        time.sleep(1.2)  # Longer than one attempt to send.
        assert [venv.step_wait()[1].tolist() for venv in venvs.values()] == [[11.5], [11.5]]


def test_a_death_is_seen_while_a_child_holds_the_socket_and_the_child_is_ended(probe):
    with make([probe, "orphan"], timeout_s=500) as env:
        env.reset()
        group = os.getpgid(env.unwrapped.pid)
        with pytest.raises(SimulatorExited, match="SIGKILL"):
            env.step([0, 0])
    assert eventually(lambda: not living_in_group(group))


def held():
    gc.collect()
    segments = [line for line in Path("/proc/self/maps").read_text().splitlines() if "/dev/shm/" in line]
    return psutil.Process().num_fds(), segments


@linux_only
@pytest.mark.parametrize("stage", STAGES)
def test_killing_the_simulator_leaves_nothing(stage):
    before = held()
    with pytest.raises(SimulatorExited, match="SIGKILL"):
        play(raw(stage, "die"), timeout_s=500)
    assert held() == before


@linux_only
def test_killing_the_trainer_leaves_nothing_even_of_a_hung_simulator_and_its_child(tmp_path_factory):
    def kill_trainer(stage, on_disk):
        folder = tmp_path_factory.mktemp("link")
        script = f"""
import gymnasium as gym, gym_exec
env = gym.make("ExternalSim-v0", command={raw(stage, "kill_trainer")}, address={f"{folder}/s" if on_disk else None!r})
env.reset()
env.step(0)
"""
        command, variables = [sys.executable, "-c", script], {**os.environ, "GYM_EXEC_SHM_DIR": str(folder)}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as trainer:
            address, group = trainer.stdout.readline().split()
        assert trainer.returncode == -9, stage
        return stage, address, int(group), folder

    # Each guard first gives its simulator some time, and these times pass together.
    killed = [kill_trainer(stage, on_disk=False) for stage in STAGES]
    killed += [kill_trainer(stage, on_disk=True) for stage in ("start", "step")]
    for stage, address, group, folder in killed:
        assert eventually(lambda group=group: not living_in_group(group)), stage
        assert address not in Path("/proc/net/unix").read_text(), stage
        assert not list(folder.iterdir()), stage


def test_killing_a_trainer_that_waits_for_a_users_simulator_leaves_no_socket_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("link") / "s"
    script = f"import gymnasium as gym; gym.make('gym_exec:ExternalSim-v0', address={str(file)!r})"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as trainer:
        assert "Waiting for a simulator" in trainer.stderr.readline()
        assert file.exists()
        trainer.kill()
    assert eventually(lambda: not file.exists())


@linux_only
def test_too_small_a_dev_shm_is_named(probe):
    private = ["unshare", "--map-root-user", "--mount"]
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "small", "/dev/shm"]
    if not shutil.which("unshare") or subprocess.run(private + mount, capture_output=True, check=False).returncode:
        pytest.skip("this user cannot mount a private /dev/shm")
    script = f"""
import subprocess, gymnasium as gym, gym_exec
subprocess.run({mount}, check=True)
gym.make("ExternalSim-v0", command={[probe, "large"]})
"""
    stderr = subprocess.run(
        [*private, sys.executable, "-c", script], capture_output=True, text=True, check=False
    ).stderr
    assert "SimulatorError: The simulator needs 2.1 MiB of shared memory, and /dev/shm is too small" in stderr


def test_a_missing_folder_for_the_memory_is_named(corridor, tmp_path, monkeypatch):
    monkeypatch.setenv("GYM_EXEC_SHM_DIR", str(tmp_path / "absent"))
    with pytest.raises(SimulatorError, match="absent cannot hold them"):
        make([corridor])
