import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

from gym_exec.callbacks import FaultCallback
from gym_exec.vec import ResilientVecEnv
from gym_exec.wrappers import CrashInjection


def make_env():  # CrashInjection stands in for a flaky simulator.
    return CrashInjection(gym.make("CartPole-v1"), p_step=0.005, kind=["raise", "nan", "segfault"])


venv = ResilientVecEnv([make_env] * 8, step_timeout_s=10)
model = PPO("MlpPolicy", VecMonitor(venv), n_steps=128, seed=0)
model.learn(2048, callback=FaultCallback())
print(venv.health)
venv.close()
