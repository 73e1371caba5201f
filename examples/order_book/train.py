"""Train PPO on the order book through the link, then compare it with TWAP on fresh seeds.

python examples/order_book/train.py
"""

import argparse
from contextlib import closing
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO

import gym_exec
from gym_exec.sim import build_simulator

SOURCE = Path(__file__).with_name("order_book.c")
PACES = (0, 0.5, 1, 2, 4)
TWAP = (PACES.index(1), PACES.index(0))  # Market orders at an even pace, and no limit orders.
VALIDATION_SEED, TEST_SEED = 1_000_000, 2_000_000  # Training uses the seeds just above its own.


def train(command, steps, seed):
    with closing(gym_exec.make_sb3_env("ExternalSim-v0", 64, command=command)) as venv:
        model = PPO("MlpPolicy", venv, n_steps=40, batch_size=512, n_epochs=5, learning_rate=2e-3, gamma=1.0, seed=seed)
        return model.learn(steps)


def shortfalls_bps(policy, command, n_orders, seed):
    """One order for each seed. A seed fixes the order and the flow, so that policies can be compared in pairs."""
    with closing(gym.make_vec("ExternalSim-v0", n_orders, command=command)) as envs:
        observations, _ = envs.reset(seed=seed)
        costs = np.full(n_orders, np.nan)
        while np.isnan(costs).any():
            observations, _, terminated, _, infos = envs.step(policy(observations))
            finished = terminated & np.isnan(costs)
            costs[finished] = infos["shortfall_bps"][finished]
    return costs


def always(action):
    return lambda observations: np.tile(action, (len(observations), 1))


def greedy(model):
    return lambda observations: model.predict(observations, deterministic=True)[0]


def interval(values):
    """The mean, and the half-width of its 95% interval."""
    return values.mean(), 1.96 * values.std(ddof=1) / np.sqrt(len(values))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=400_000)
    parser.add_argument("--orders", type=int, default=4000, help="how many fresh orders to test on")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    command = [build_simulator(SOURCE)]

    model = train(command, arguments.steps, arguments.seed)
    # TWAP pays the spread on every lot, so the best of all constant actions is the harder one to beat.
    best = min(
        product(range(len(PACES)), repeat=2),
        key=lambda action: shortfalls_bps(always(action), command, 500, VALIDATION_SEED).mean(),
    )
    policies = {
        "PPO": greedy(model),
        "TWAP": always(TWAP),
        f"best constant (market {PACES[best[0]]}x, limit {PACES[best[1]]}x)": always(best),
    }
    costs = {name: shortfalls_bps(policy, command, arguments.orders, TEST_SEED) for name, policy in policies.items()}
    print(f"Shortfall in bps on {arguments.orders} fresh orders, with 95% intervals")
    for name, cost in costs.items():
        saving = "" if name == "PPO" else "   PPO saves {:.2f} +/- {:.2f}".format(*interval(cost - costs["PPO"]))
        print("{:<38} {:.2f} +/- {:.2f}{}".format(name, *interval(cost), saving))


if __name__ == "__main__":
    main()
