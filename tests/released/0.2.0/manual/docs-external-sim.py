import gymnasium as gym

import gym_exec

with gym.make("ExternalSim-v0") as env:
    observation, info = env.reset(seed=0)
    observation, reward, terminated, truncated, info = env.step(env.action_space.sample())
    print(observation, reward, info)

import sys

cartpole = [sys.executable, "-m", "gym_exec.sim", "CartPole-v1", "--set", "max_episode_steps=200"]
with gym.make("ExternalSim-v0", command=cartpole) as remote, gym.make("CartPole-v1") as local:
    assert (remote.reset(seed=1)[0] == local.reset(seed=1)[0]).all()
    assert (remote.step(0)[0] == local.step(0)[0]).all()

from pathlib import Path

Path("counter.py").write_text("""
from gymnasium.spaces import Discrete
from gym_exec.sim import Simulator

with Simulator() as sim:  # An exception that leaves this block is raised in the trainer.
    sim.start(Discrete(4), Discrete(2), info_keys=["to_go"])
    for stepping, resetting in sim.turns():  # arrays of agent indices
        sim.observation[resetting] = 0
        sim.observation[stepping] += sim.action[stepping]
        sim.reward[stepping] = -1
        sim.terminated[stepping] = sim.observation[stepping] == 3
        sim.info["to_go"][:] = 3 - sim.observation
""")
counter = [sys.executable, "counter.py"]

from stable_baselines3 import PPO

envs = gym.make_vec("ExternalSim-v0", 256, command=counter)
observations, infos = envs.reset(seed=0)
observations, rewards, terminated, truncated, infos = envs.step(envs.action_space.sample())
envs.close()

venv = gym_exec.make_sb3_env("ExternalSim-v0", 16, command=counter)
PPO("MlpPolicy", venv, n_steps=32, seed=0).learn(1024)
venv.close()

import os
import signal

import numpy as np

from gym_exec.wrappers import AutoRestart

with AutoRestart(gym.make("ExternalSim-v0", command=counter)) as env:
    env.reset(seed=0)
    os.kill(env.unwrapped.pid, signal.SIGTERM)
    assert env.step(1)[4]["restarted"]

venv = gym_exec.make_sb3_env("ExternalSim-v0", 4, command=counter, n_simulators=2, on_failure="restart")
venv.reset()
os.kill(venv.pids[1], signal.SIGTERM)
observations, rewards, dones, infos = venv.step(np.ones(4, int))
assert [info["restarted"] for info in infos] == [False, False, True, True]
venv.close()

envs = gym.make_vec("ExternalSim-v0", 4, command=counter, n_simulators=2, on_failure="restart")
envs.reset()
os.kill(envs.pids[0], signal.SIGTERM)
assert envs.step(np.ones(4, int))[4]["restarted"].tolist() == [True, True, False, False]
envs.close()
