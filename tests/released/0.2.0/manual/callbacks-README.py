import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from gym_exec import load_snapshot
from gym_exec.callbacks import SnapshotCallback

model = PPO("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1", 4)), n_steps=64)
model.learn(512, SnapshotCallback("cartpole", every_steps=256, checkpoint=True))

policy = load_snapshot("cartpole")  # the newest; best=True for the highest score
observation, _ = gym.make("CartPole-v1").reset(seed=0)
action, state = policy.predict(observation)  # a raw observation: the normalisation is inside

from gym_exec.snapshots import SnapshotFollower

follower = SnapshotFollower("cartpole", poll_s=1.0, timeout_s=60)
action, state = follower.predict(observation)
print(follower.snapshot.timestep)

from gym_exec.callbacks import resume

callback = SnapshotCallback("cartpole", every_steps=256, checkpoint=True)
model = resume("cartpole", VecNormalize(make_vec_env("CartPole-v1", 4)), callback=callback)
model.learn(1024 - model.num_timesteps, callback, reset_num_timesteps=False)

from gym_exec.snapshots import make_snapshot, write_snapshot

write_snapshot(model, "shipped", metadata={"approved": True})  # never overwrites
frozen = make_snapshot(model)  # the same, in memory only

import torch

from gym_exec.snapshots import write_mlp_snapshot

network = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))
write_mlp_snapshot(
    [(layer.weight, layer.bias) for layer in network[::2]],
    "from-weights",
    env=gym.make("CartPole-v1"),
    activation="relu",
    check_against=lambda observations: network(torch.tensor(observations)).argmax(1),
)
print(load_snapshot("from-weights").predict(observation)[0])

import gymnasium as gym
from stable_baselines3 import DQN

from gym_exec.callbacks import FaultCallback
from gym_exec.wrappers import AutoRestart, CrashInjection

faults = FaultCallback()
env = AutoRestart(CrashInjection(gym.make("CartPole-v1"), after_steps=99))
DQN("MlpPolicy", env).learn(300, callback=faults)
print(faults.cut_steps)  # 3
