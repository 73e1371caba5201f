"""The cost of a style reward with a 256 × 128 network, against plain torch on the same network, all on one thread.

    python benchmarks/amp_scoring.py

A plain call takes a NumPy window, normalises and clips it, runs an ``nn.Sequential`` under ``no_grad`` and returns the
reward as a number. The usual call also switches to ``eval()`` and back, as trainers do. The contenders take turns in
short rounds; a time is the least of the rounds' means, which leaves out what other processes took.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import timeit
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from gym_exec.wrappers import AMPReward, Discriminator

ROUNDS, CALLS = 200, 20
PLAIN = "plain torch, 1 window"


class Idle(gym.Env):
    action_space = gym.spaces.Discrete(1)

    def __init__(self, frame):
        self.frame, self.observation_space = frame, gym.spaces.Box(-np.inf, np.inf, frame.shape)

    def reset(self, *, seed=None, options=None):
        return self.frame, {}

    def step(self, action):
        return self.frame, 0.0, False, False, {}


def contenders(features):
    windows = np.random.default_rng(0).normal(size=(64, 2, features)).astype(np.float32)
    network = nn.Sequential(nn.Linear(2 * features, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1))
    mean, std = torch.zeros(features), torch.ones(features)

    def plain(batch):
        with torch.no_grad():
            inputs = torch.clamp((torch.as_tensor(batch) - mean) / std, -10, 10).reshape(-1, 2 * features)
            return torch.clamp(1 - (network(inputs) - 1) ** 2 / 4, min=0).numpy()

    def usual(batch):
        network.eval()
        rewards = plain(batch)
        network.train()
        return rewards

    discriminator = Discriminator(features, hidden=(256, 128))
    env = AMPReward(Idle(windows[0, 0]), list(windows), discriminator=discriminator, frozen=True)
    env.reset()
    return {
        PLAIN: partial(plain, windows[0]),
        "usual torch, 1 window": partial(usual, windows[0]),
        "plain torch, 64 windows": partial(plain, windows),
        "Discriminator.reward, 1 window": partial(discriminator.reward, windows[0]),
        "Discriminator.reward, 64 windows": partial(discriminator.reward, windows),
        "AMPReward.step, all of it": partial(env.step, 0),
    }


def main():
    for features in (3, 17, 43):
        calls = contenders(features)
        rounds = [[timeit.timeit(call, number=CALLS) / CALLS for call in calls.values()] for _ in range(ROUNDS)]
        times = dict(zip(calls, np.min(rounds, axis=0), strict=True))
        print(f"\n{f'2 frames of {features} features':34}{'µs':>8}{'plain call / this':>20}")
        for name, seconds in times.items():
            print(f"{name:34}{seconds * 1e6:8.1f}{times[PLAIN] / seconds:20.2f}")


if __name__ == "__main__":
    main()
