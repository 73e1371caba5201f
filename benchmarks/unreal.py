"""UnrealPPO on the stand-in game, against Stable-Baselines3's PPO on the same task; and the cost of the link.

    python benchmarks/unreal.py

Both learners get the same steps, batch, discount and learning rate, and 12 updates of about 256 steps a batch. A score
is the mean return without noise. The networks differ, and the settings were chosen on UnrealPPO, so this shows that it
learns soundly, not that it is the better algorithm. Needs Linux and a C++ compiler.
"""

import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger

from gym_exec.sim import build_simulator
from gym_exec.unreal import UnrealPPO, listen

SOURCE = Path(__file__).parents[1] / "examples" / "unreal" / "stand_in" / "game.cpp"
SEEDS, STEPS, BEST = 5, 15_000, 11.64
SETTINGS = {
    "LearningRatePolicy": 0.001,
    "LearningRateCritic": 0.001,
    "PolicyBatchSize": 250,
    "CriticBatchSize": 250,
    "IterationsPerGather": 12,
    "DiscountFactor": 0.8,
    "AdvantageMin": -10,
}


class Reach(gym.Env):
    """The stand-in's reach task."""

    observation_space = gym.spaces.Box(-3, 3, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.uniform(-1, 1, 2).astype(np.float32), 0
        return self.state.copy(), {}

    def step(self, action):
        self.state[0] += 0.5 * action[0]
        self.steps += 1
        position, target = self.state.tolist()
        return self.state.copy(), max(0.0, 1 - abs(position - target)), abs(position) > 2, self.steps == 12, {}


@contextmanager
def playing(program, *options):
    with tempfile.TemporaryDirectory() as folder, listen(folder) as link:
        game = subprocess.Popen([program, *options, *link.game_options[0]], stdout=subprocess.PIPE, text=True)
        link.connect([game])
        yield link, game


def unreal_score(program, seed, memory):
    with playing(program, f"--seed={seed}", f"--memory={memory}") as (link, game):
        UnrealPPO(link, settings=SETTINGS | {"Seed": seed}).learn(STEPS - 100)  # Each batch may be a step short.
    return float(game.communicate(timeout=60)[0].split()[-1])


def stock_score(seed):
    env = make_vec_env(Reach, 10, seed=seed)
    model = PPO("MlpPolicy", env, 0.001, n_steps=100, batch_size=250, n_epochs=3, gamma=0.8, seed=seed).learn(STEPS)
    return evaluate_policy(model, env, 400)[0]


def time_the_link(program, steps):
    """With the engine's default networks and settings, and batches of so many steps."""
    with playing(program, "--hidden=128", "--memory=64", f"--max-steps={steps}") as (link, game):
        model, updates, sends = UnrealPPO(link), [], []
        model.set_logger(Logger(None, []))
        for _ in range(3):
            batch = link.receive()
            start = time.perf_counter()
            model._train(batch)
            trained = time.perf_counter()
            link.send(model.networks)
            updates.append(trained - start)
            sends.append(time.perf_counter() - trained)
    game.communicate(timeout=60)
    return statistics.median(updates), statistics.median(sends)


def main():
    with tempfile.TemporaryDirectory() as folder:
        program = build_simulator(SOURCE, flags=["-std=c++17"], folder=folder)
        scores = {
            "Stable-Baselines3 PPO": [stock_score(seed) for seed in range(SEEDS)],
            "UnrealPPO, no memory": [unreal_score(program, seed, 0) for seed in range(SEEDS)],
            "UnrealPPO, memory": [unreal_score(program, seed, 8) for seed in range(SEEDS)],
        }
        # A send also waits for the game's next batch, so it is timed with batches that take no time to play.
        update_s, send_s = time_the_link(program, 10_000)[0], time_the_link(program, 12)[1]
    print(f"Score after {STEPS:,} steps, over {SEEDS} seeds; the best possible is {BEST}")
    for name, values in scores.items():
        print(f"  {name:<24} mean {statistics.mean(values):5.2f}, from {min(values):5.2f} to {max(values):5.2f}")
    print(f"Checking, saving and sending the networks: {send_s * 1e3:.0f} ms, {send_s / update_s:.1%} of an update")


if __name__ == "__main__":
    main()
