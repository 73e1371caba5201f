"""What ResilientVecEnv costs when nothing fails, and how soon a killed worker steps again.

    python benchmarks/resilient_speed.py

The contenders take turns in short rounds, so that a change in the machine's load falls on all of them. Rates are the
median over rounds. This script imports torch, as a trainer's does.
"""

import logging
import os
import signal
import statistics
import time
from contextlib import ExitStack, closing
from functools import partial

import gymnasium as gym
import numpy as np
import torch  # noqa: F401
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from gym_exec.vec import ResilientVecEnv

N_ENVS, ROUNDS, ROUND_S = 8, 15, 0.3
DEFAULT, ONE_EACH, SUBPROC = "ResilientVecEnv", f"ResilientVecEnv, n_workers={N_ENVS}", "SubprocVecEnv"
cartpole = partial(gym.make, "CartPole-v1")


def monitored_cartpole():
    return Monitor(cartpole())  # Monitor brings torch into the workers.


def steps_per_s(venv, rng):
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < ROUND_S:
        for actions in rng.integers(2, size=(10, N_ENVS)):
            venv.step(actions)
        steps += 10 * N_ENVS
    return steps / elapsed


def compare_speed():
    makers = {
        DEFAULT: ResilientVecEnv,
        ONE_EACH: partial(ResilientVecEnv, n_workers=N_ENVS),
        SUBPROC: SubprocVecEnv,
        "DummyVecEnv (one process)": DummyVecEnv,
    }
    rng = np.random.default_rng(0)
    venvs, start_s, rates = {}, {}, {name: [] for name in makers}
    with ExitStack() as stack:
        for name, make in makers.items():
            started = time.perf_counter()
            venvs[name] = stack.enter_context(closing(make([cartpole] * N_ENVS)))
            venvs[name].reset()
            start_s[name] = time.perf_counter() - started
        for _ in range(ROUNDS):
            for name, venv in venvs.items():
                rates[name].append(steps_per_s(venv, rng))
    print(f"{N_ENVS} CartPole envs on {os.cpu_count()} cores, without faults")
    for name, found in rates.items():
        print(
            f"  {name:<30} {statistics.median(found):8,.0f} steps/s  (rounds: {min(found):,.0f} to {max(found):,.0f})"
            f"  started in {start_s[name]:.1f} s"
        )
    ratios = {name: statistics.median(found) / statistics.median(rates[SUBPROC]) for name, found in rates.items()}
    print(f"  against {SUBPROC}: {ratios[DEFAULT]:.2f}x")
    print(f"  the same with a process for each env: {ratios[ONE_EACH]:.2f}x")


def recovery_ms(env_fn, start_method, kills):
    """From SIGKILL until every env has taken a real step."""
    actions, delays = np.zeros(N_ENVS, int), []
    with closing(ResilientVecEnv([env_fn] * N_ENVS, start_method=start_method)) as venv:
        venv.reset()
        for kill in range(kills):
            started = time.perf_counter()
            os.kill(venv.health.worker_pids[0], signal.SIGKILL)
            while any(info["restarted"] for info in venv.step(actions)[3]) or venv.health.worker_restarts <= kill:
                pass
            delays.append(1e3 * (time.perf_counter() - started))
    return delays


def time_recovery():
    print("\nFrom SIGKILL until the worker's envs have stepped again")
    for label, env_fn, start_method, kills in [
        ("forkserver (the default)", cartpole, "forkserver", 50),
        ("forkserver, torch in the envs", monitored_cartpole, "forkserver", 50),
        ("spawn", cartpole, "spawn", 10),
    ]:
        delays = recovery_ms(env_fn, start_method, kills)
        median = statistics.median(delays)
        print(f"  {label:<30} median {median:6.1f} ms, longest of {kills} {max(delays):6.1f} ms")


if __name__ == "__main__":
    logging.getLogger("gym_exec.faults").setLevel(logging.ERROR)
    compare_speed()
    time_recovery()
