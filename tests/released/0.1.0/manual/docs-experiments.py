from pathlib import Path

import gymnasium as gym

import gym_exec

Path("lab/envs").mkdir(parents=True)
Path("lab/envs/heavy.py").write_text("""
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

class HeavyPendulum(PendulumEnv):
    def __init__(self):
        super().__init__(g=20)

gym.register("HeavyPendulum-v0", "heavy:HeavyPendulum", max_episode_steps=200)
""")

found = gym_exec.load_experiment("lab")
print(list(found.envs), found.models, found.algorithms, found.preprocessors)
env = gym.make("HeavyPendulum-v0")
