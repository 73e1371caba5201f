"""Train under VecNormalize, keep the snapshot that plays best, and run it on raw observations."""

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from gym_exec import load_snapshot
from gym_exec.callbacks import SnapshotCallback
from gym_exec.snapshots import make_snapshot

FOLDER = "runs/cartpole"


def play(policy, seeds):
    """The mean reward of one episode for each seed, in an env with no wrappers."""
    env, total = gym.make("CartPole-v1"), 0.0
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        state, ended = None, False
        while not ended:
            action, state = policy.predict(observation, state)
            observation, reward, terminated, truncated, _ = env.step(action)
            total += reward
            ended = terminated or truncated
    return total / len(seeds)


def validate(model):
    return play(make_snapshot(model), seeds=range(5))


model = PPO("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1", 8)), n_steps=64, batch_size=256, seed=0)
model.learn(8192, SnapshotCallback(FOLDER, every_steps=2048, keep=2, score=validate))

best = load_snapshot(FOLDER, best=True)
print(f"The best is from timestep {best.timestep}, and scored {best.score:.0f}.")
print(f"On new episodes it gets {play(best, seeds=range(100, 105)):.0f}.")
