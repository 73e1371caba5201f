"""An agent of plain torch that trains through crashes under Gymnasium's vector envs, and does not learn to crash.

    python wrappers/mask_restarts.py [--vector async]

It trains twice: once with restarted steps masked, and once treating them as ordinary truncations.
"""

import argparse
import logging
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from gym_exec.wrappers import AutoRestart, CrashInjection

N_ENVS, GAMMA = 16, 0.9
OVERDRIVE = 2


class Gearbox(gym.Env):
    """The gear that suits the road costs 1 and the other costs 2. Overdrive costs 1.1, so it is never the best.

    But it crashes the simulator one time in four, and a crashed step is free.
    """

    observation_space = gym.spaces.Box(0, 1, (2,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.next_road(), {}

    def step(self, action):
        if action == OVERDRIVE and self.np_random.random() < 0.25:
            raise RuntimeError("the solver diverged")
        cost = 1.1 if action == OVERDRIVE else 1.0 if action == self.road else 2.0
        return self.next_road(), -cost, False, False, {}

    def next_road(self):
        self.road = self.np_random.integers(2)
        return np.eye(2, dtype=np.float32)[self.road]


def make_env():
    env = gym.wrappers.TimeLimit(Gearbox(), 50)
    return CrashInjection(env, p_step=0.01, p_reset=0.01, kind=["raise", "nan"])


def train(*, mask_restarts, vector_env=gym.vector.SyncVectorEnv, updates=600, seed=0):
    """A one-step actor-critic. Returns the chance of each action on each road."""
    torch.manual_seed(seed)
    actor, critic = nn.Linear(2, 3), nn.Linear(2, 1)
    optimiser = torch.optim.Adam([{"params": actor.parameters()}, {"params": critic.parameters(), "lr": 0.1}], lr=0.03)
    with closing(vector_env([partial(AutoRestart, make_env, worker_index=i) for i in range(N_ENVS)])) as envs:
        observations = torch.as_tensor(envs.reset(seed=seed)[0])
        was_done = np.zeros(N_ENVS, bool)
        for _ in range(updates):
            policy = torch.distributions.Categorical(logits=actor(observations))
            actions = policy.sample()
            following, rewards, terminated, truncated, info = envs.step(actions.numpy())
            following = torch.as_tensor(following)

            # Two kinds of step never happened: the one in which the vector env only resets, and the one cut short.
            is_real = ~was_done & ~info["restarted"] if mask_restarts else ~was_done
            was_done = terminated | truncated

            future = critic(following)[:, 0].detach() * torch.as_tensor(~terminated)
            errors = torch.as_tensor(rewards).float() + GAMMA * future - critic(observations)[:, 0]
            losses = errors**2 - errors.detach() * policy.log_prob(actions) - 0.01 * policy.entropy()
            optimiser.zero_grad()
            (losses * torch.as_tensor(is_real)).mean().backward()
            optimiser.step()
            observations = following
    return actor(torch.eye(2)).softmax(dim=1).detach().numpy()


def main():
    vector_envs = {"sync": gym.vector.SyncVectorEnv, "async": gym.vector.AsyncVectorEnv}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--vector", choices=vector_envs, default="sync")
    vector_env = vector_envs[parser.parse_args().vector]
    for label, mask_restarts in [("masked", True), ("left in", False)]:
        chances = train(mask_restarts=mask_restarts, vector_env=vector_env)
        right, crashing = chances.diagonal().mean(), chances[:, OVERDRIVE].mean()
        print(f"Restarted steps {label + ':':<8} the right gear {right:4.0%}, overdrive {crashing:4.0%}")


logging.getLogger("gym_exec.faults").setLevel(logging.ERROR)  # Otherwise each restart logs a warning.

if __name__ == "__main__":
    main()
