"""The cost of a step through ExternalSim-v0, against other ways of stepping a trivial env in another process.

    python benchmarks/sim_link.py

The contenders take turns in short rounds, so that a change in the machine's load falls on all of them. Times are the
median over rounds of a round's mean. The second table pins both processes to one core (Linux only).
"""

import multiprocessing
import os
import signal
import statistics
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import gymnasium as gym
import numpy as np

import gym_exec
from gym_exec.sim import SimulatorExited, build_simulator

CORRIDOR = Path(__file__).parents[1] / "examples" / "corridor" / "corridor.c"
ROUNDS, ROUND_S, MANY = 15, 0.05, 256
SINGLE, SUBPROC, ASYNC, POLLING = "ExternalSim-v0, gym.make", "SubprocVecEnv", "AsyncVectorEnv", "polling every 1 ms"
VECTOR, SB3 = f"ExternalSim-v0, make_vec({MANY})", f"ExternalSim-v0, make_sb3_env({MANY})"


class Trivial(gym.Env):
    """The corridor's spaces, and no work at all."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -1.0, False, False, {}


def answer_by_polling(flags):
    while flags[0] >= 0:
        flags[1] = flags[0]
        time.sleep(0.001)


def polling_link(stack):
    """At its best: only the simulator sleeps, and the trainer spins."""
    flags = multiprocessing.RawArray("q", 2)
    worker = multiprocessing.Process(target=answer_by_polling, args=(flags,), daemon=True)
    worker.start()
    stack.callback(worker.kill)

    def step():
        flags[0] += 1
        while flags[1] != flags[0]:
            os.sched_yield()

    return step


def contenders(program, stack):
    from stable_baselines3.common.vec_env import SubprocVecEnv

    def batched(env):
        stack.enter_context(closing(env)).reset()
        actions = np.ones(env.num_envs, np.int64)
        return lambda: env.step(actions)

    single = stack.enter_context(gym.make("ExternalSim-v0", command=[program]))
    single.reset()
    return {
        SINGLE: lambda: single.step(1),
        SUBPROC: batched(SubprocVecEnv([Trivial], start_method="spawn")),
        ASYNC: batched(gym.vector.AsyncVectorEnv([Trivial], context="spawn")),
        POLLING: None,
        VECTOR: batched(gym.make_vec("ExternalSim-v0", MANY, command=[program])),
        SB3: batched(gym_exec.make_sb3_env("ExternalSim-v0", MANY, command=[program])),
    }


def mean_step_us(step):
    step()
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < ROUND_S:
        for _ in range(10):
            step()
        steps += 10
    return 1e6 * elapsed / steps


def compare(program, title):
    with ExitStack() as stack:
        steps = contenders(program, stack)
        rounds = {name: [] for name in steps}
        for _ in range(ROUNDS):
            for name, step in steps.items():
                with ExitStack() as only_this_round:  # A poller that outlived its round would disturb the others.
                    rounds[name].append(mean_step_us(step or polling_link(only_this_round)))
    us = {name: statistics.median(times) for name, times in rounds.items()}
    print(f"\n{title}")
    for name, times in rounds.items():
        print(f"  {name:<36} {us[name]:8.1f} us a step  (rounds: {min(times):.1f} to {max(times):.1f})")
    for label, ratio in [
        (f"one env against {SUBPROC}", us[SUBPROC] / us[SINGLE]),
        (f"one env against {ASYNC}", us[ASYNC] / us[SINGLE]),
        ("one env against polling", us[POLLING] / us[SINGLE]),
        (f"make_vec against {SUBPROC}", MANY * us[SUBPROC] / us[VECTOR]),
        (f"make_sb3_env against {SUBPROC}", MANY * us[SUBPROC] / us[SB3]),
    ]:
        print(f"  {label:<36} {ratio:8.1f}x")


def time_deaths(program, trials=50):
    delays = []
    for _ in range(trials):
        with gym.make("ExternalSim-v0", command=[program]) as env:
            env.reset()
            started = time.perf_counter()
            os.kill(env.unwrapped.pid, signal.SIGKILL)
            with suppress(SimulatorExited):
                while True:
                    env.step(1)
            delays.append(1e3 * (time.perf_counter() - started))
    print(f"\nFrom SIGKILL to the exception, clean-up included, over {trials} kills")
    print(f"  median {statistics.median(delays):.1f} ms, longest {max(delays):.1f} ms")


def main():
    with tempfile.TemporaryDirectory() as folder:
        program = build_simulator(CORRIDOR, folder=folder)
        compare(program, f"On {os.cpu_count()} cores")
        time_deaths(program)
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
            compare(program, "On one core")


if __name__ == "__main__":
    main()
