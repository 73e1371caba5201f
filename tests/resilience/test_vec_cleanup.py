"""Nothing outlives a ``ResilientVecEnv`` or its trainer."""

import gc
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from gym_exec.vec import ResilientVecEnv
from gym_exec.vec.resilient.local import START_METHODS
from tests.programs import ROOT, survivors
from tests.resilience.envs import Probe, cartpole, scripted

# No main guard, an env class and an id that exist only here, and torch loaded in the trainer.
TRAINER = """
import os, sys
import gymnasium as gym
from gym_exec.vec import ResilientVecEnv
from gym_exec.vec.resilient.local import START_METHODS
from tests.resilience.envs import Probe, hang_in_c

class Stuck(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, **kwargs):
        return 0, {}

    def step(self, action):
        Probe.start_simulator(self)
        sys.stdout.write(f"torch: {'torch' in sys.modules}\\n")
        hang_in_c()

print(os.getpid(), flush=True)
gym.register("Stuck-v0", entry_point="__main__:Stuck")
venvs = [
    ResilientVecEnv([lambda: gym.make("Stuck-v0")], check_envs=False, start_method=method)
    for method in START_METHODS
]
for venv in venvs:
    venv.reset()
    venv.step_async([0])
venvs[0].step_wait()
"""


def workers_of(venv):
    return [psutil.Process(pid) for pid in venv.health.worker_pids]


def test_killing_the_trainer_leaves_no_hung_worker_and_no_simulator(tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)
    command, environment = [sys.executable, tmp_path / "train.py"], os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as trainer:
        try:
            pid = trainer.stdout.readline()
            assert [trainer.stdout.readline() for _ in START_METHODS] == ["torch: False\n"] * len(START_METHODS)
            interpreter = psutil.Process(int(pid))  # On Windows, a venv's python.exe is only its parent.
            family = interpreter.children(recursive=True)
            interpreter.kill()
        finally:
            trainer.kill()
    # For each start method a worker, its simulator and, except on Windows, a launcher or a guard.
    assert len(family) == (2 if sys.platform == "win32" else 6)
    assert survivors(family) == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_faults_leak_no_process_descriptor_or_memory():
    def held():
        gc.collect()
        me = psutil.Process()
        return me.num_fds(), len(me.children(recursive=True)), Path("/proc/self/maps").read_text().count("gym-exec")

    before = held()
    venv = ResilientVecEnv([partial(cartpole, after_steps=1, kind=["kill", "segfault", "raise"], seed=0)] * 4)
    venv.reset()
    running = held()
    launcher = workers_of(venv)[0].parent()
    launcher_fds = launcher.num_fds()
    for _ in range(30):
        venv.step([0] * 4)
    assert venv.health.worker_restarts > 15
    assert held() == running != before
    assert launcher.num_fds() <= launcher_fds + 2  # It may still be closing its copies from the latest start.
    venv.close()
    assert held() == before


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ctrl_c_at_any_line_leaks_nothing_and_never_waits_out_a_timeout(request):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, usual))

    def held():
        gc.collect()
        return psutil.Process().num_fds(), psutil.Process().children(recursive=True)

    def interrupt_at(line, call):
        def trace(frame, event, _):
            nonlocal line
            if event == "line" and (line := line - 1) == 0:
                signal.raise_signal(signal.SIGINT)
            return trace

        sys.settrace(trace)
        try:
            call()
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(None)
        return False

    before, rng = held(), np.random.default_rng(0)
    venv = ResilientVecEnv([Probe] * 2, check_envs=False, on_failure="raise")
    venv.reset()
    interrupts = 0
    for _ in range(6):  # The first lands in a step, and the others in the replacement of the workers that follows.
        interrupts += sum(interrupt_at(rng.integers(1, most), lambda: venv.step([0, 0])) for most in (300, 900, 900))
        venv.step([0, 0])
        assert venv.step([0, 0])[1].tolist() == [1, 1]
    assert interrupts == 18
    assert all(interrupt_at(line, venv.close) for line in (3, 10, 20, 40, 80))
    venv.close()
    assert held() == before


@pytest.mark.parametrize("start_method", START_METHODS)
def test_a_restart_ends_the_simulator_that_the_worker_started(make_venv, start_method):
    venv = make_venv([Probe], start_method=start_method)
    simulator = psutil.Process(venv.env_method("start_simulator")[0])
    workers_of(venv)[0].kill()
    assert venv.reset().tolist() == [[0, 1, 0]]
    assert survivors([simulator]) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only on Linux do workers die with their launcher")
def test_a_killed_launcher_is_replaced(make_venv):
    venv = make_venv([Probe] * 2)
    venv.reset()
    workers = workers_of(venv)
    launcher = workers[0].parent()
    launcher.kill()
    assert survivors([launcher]) == []
    assert [info["restarted"] for info in venv.step([0, 0])[3]] == [True, True]
    assert venv.step([0, 0])[0][:, 2].tolist() == [1, 1]
    assert survivors(workers) == []


def test_close_returns_while_workers_hang_and_still_closes_the_healthy_envs(make_venv, tmp_path, monkeypatch):
    monkeypatch.setattr("gym_exec.vec.resilient.pool._CLOSE_GRACE_S", 2.0)
    log = tmp_path / "log"
    env_fns = [*scripted(1, "step", "hang_in_c", slots=[0]), *scripted(3, "close", "hang", log=log)]
    venv = make_venv(env_fns, n_workers=4, step_timeout_s=3600)
    venv.reset()
    workers = workers_of(venv)
    workers[2].suspend()
    venv.step_async([0] * 4)
    venv.close()
    venv.close()
    assert survivors(workers) == []
    assert [line.split()[1] for line in log.read_text().splitlines() if line.startswith("closed")] == ["3"]


def test_a_forgotten_vec_env_closes_itself():
    venv = ResilientVecEnv([Probe], check_envs=False)
    workers = workers_of(venv)
    del venv
    gc.collect()
    assert survivors(workers) == []
