import gymnasium as gym
import numpy as np
import gym_exec

env = gym.make("ExecOrder-v0", spread_bps=2)  # the built-in market; pass bars="bars.csv" for your own
observation, info = env.reset(seed=0)
done = False
while not done:
    observation, reward, done, _, info = env.step(np.zeros(1, np.float32))  # 0 follows the volume forecast
print(env.unwrapped.order, info["cost_bps"])
print(env.unwrapped.fills().head())

vector = gym.make_vec("ExecOrder-v0", 1024, threads=2)  # Gymnasium's VectorEnv, in any autoreset_mode
batch = gym_exec.make_sb3_env("ExecOrder-v0", 256, seed=0)  # Stable-Baselines3's VecEnv
