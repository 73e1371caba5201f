import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from gym_exec.callbacks import AMPCallback
from gym_exec.vec import VecAMPReward
from gym_exec.wrappers import record_demos


def swing(observation):
    return np.float32([2 * np.sign(observation[2])])


record_demos(gym.make("Pendulum-v1"), swing, episodes=5).save("demos.npz")
venv = VecAMPReward(make_vec_env("Pendulum-v1", 4), "demos.npz", task_weight=0, style_weight=1)
model = PPO("MlpPolicy", venv, n_steps=128).learn(1024, AMPCallback())

import pandas as pd

import gym_exec

times = pd.to_datetime(["2020-03-02 09:40", "2020-03-02 10:20", "2020-03-02 12:00"])
fills = pd.DataFrame({"instrument": "ACME", "datetime": times, "side": "buy", "quantity": [600, 300, 100]})
fills.to_csv("fills.csv", index=False)

venv = VecAMPReward(gym_exec.make_sb3_env("ExecOrder-v0", 16), "fills.csv", task_weight=1, style_weight=3)
model = PPO("MlpPolicy", venv, n_steps=32, policy_kwargs={"log_std_init": -2}).learn(1024, AMPCallback())

from gym_exec.wrappers import Discriminator, load_demos

reference, weights = load_demos("demos.npz").windows(history=2)  # (windows, history, features)
policy = np.random.default_rng(0).normal(size=(500, 2, 3))

discriminator = Discriminator(3, hidden=[64, 64])
for _ in range(5):
    figures = discriminator.update(reference, policy, weights=weights)
print(figures["accuracy"], discriminator.reward(reference).mean(), discriminator.score(policy[0]))

discriminator.save("style.npz")  # Plain arrays, with the optimiser and the replay buffer.
discriminator = Discriminator.load("style.npz")
