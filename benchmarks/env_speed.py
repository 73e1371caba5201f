"""ExecOrder-v0's steps per second against qlib.rl and CartPole-v1, and its share of PPO's time.

    python benchmarks/env_speed.py [--qlib-python VENV/bin/python]

Qlib needs a venv of its own: pip install pyqlib==0.9.7 tianshou==0.4.10 'numpy<2' 'pandas<3'. Without one, its rows are
skipped. Envs have default arguments, but for Qlib's step of 30 bars. Resets are included; a step that only resets a
vector env is not counted.
The contenders take turns in short rounds, and each rate is the median round's.
"""

import argparse
import itertools
import statistics
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnvWrapper

import gym_exec
from gym_exec.experiments.config.defaults import resolved
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.training.models import build_model

ROUNDS, ROUND_S, BATCH = 9, 0.4, 1024
QLIB_STEP = 30
PACES = np.random.default_rng(0).normal(0, 0.25, (64, BATCH, 1)).astype(np.float32)  # as a young PPO policy's are


def timed(stretch):
    """``stretch`` takes some steps and says how many."""

    def rate():
        steps, started = 0, time.perf_counter()
        while time.perf_counter() - started < ROUND_S:
            steps += stretch()
        return steps / (time.perf_counter() - started)

    return rate


def single(env_id, actions, **rules):
    env = gym.make(env_id, **rules)
    env.reset(seed=0)

    def stretch():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return len(actions)

    return timed(stretch)


def batched(size=BATCH, **arguments):
    env = gym.make_vec("ExecOrder-v0", size, **arguments)
    actions = itertools.cycle(PACES.repeat(size // BATCH, axis=1))
    env.reset(seed=0)
    return timed(lambda: sum(size - env.step(next(actions))[2].sum() for _ in range(14)))


def in_qlib(python, stack):
    command = [python, Path(__file__).with_name("qlib_steps.py")]
    process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

    def rate():
        print(ROUND_S, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return rate


class Stopwatch(VecEnvWrapper):
    seconds = 0.0

    def reset(self):
        return self.venv.reset()

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        started = time.perf_counter()
        result = self.venv.step(self.actions)
        self.seconds += time.perf_counter() - started
        return result


def share_of_ppo():
    torch.set_num_threads(1)
    config = resolved(RunConfig())
    env = Stopwatch(gym_exec.make_sb3_env("ExecOrder-v0", config.n_envs))
    model = build_model(config, env).learn(1)
    env.seconds, started = 0.0, time.perf_counter()
    model.learn(200_000)
    return env.seconds / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--qlib-python", help="the Python of a venv that has pyqlib")
    qlib_python = parser.parse_args().qlib_python
    with ExitStack() as stack:
        contenders = {
            "CartPole-v1": single("CartPole-v1", np.random.default_rng(0).integers(2, size=BATCH).tolist()),
            "single": single("ExecOrder-v0", list(PACES[0])),
            "batched": batched(),
            "4,096, 1 thread": batched(4 * BATCH),
            "4,096, 2 threads": batched(4 * BATCH, threads=2),
            "single, 30 bars": single("ExecOrder-v0", list(PACES[0]), bars_per_step=QLIB_STEP),
            "batched, 30 bars": batched(bars_per_step=QLIB_STEP),
        }
        if qlib_python:
            contenders["qlib.rl"] = in_qlib(qlib_python, stack)
        rounds = [{name: rate() for name, rate in contenders.items()} for _ in range(ROUNDS + 1)][1:]
    rates = {name: statistics.median(found[name] for found in rounds) for name in contenders}
    for name, rate in rates.items():
        print(f"{name:20}{rate:12,.0f} steps/s")
    pairs = [("single", "CartPole-v1"), ("single, 30 bars", "qlib.rl"), ("batched, 30 bars", "qlib.rl")]
    for ours, other in [*pairs, ("4,096, 2 threads", "4,096, 1 thread")]:
        print(f"{ours} against {other}: " + (f"{rates[ours] / rates[other]:,.2f}×" if other in rates else "skipped"))
    print(f"The env's share of PPO's time: {share_of_ppo():.1%}")


if __name__ == "__main__":
    main()
