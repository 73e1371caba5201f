"""A training script that can be killed at any moment. Run it again, and it goes on from its last checkpoint."""

from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from gym_exec.callbacks import SnapshotCallback, resume

FOLDER, TOTAL_STEPS = "runs/resumable", 4000

env = VecNormalize(make_vec_env("CartPole-v1", 4))
callback = SnapshotCallback(FOLDER, every_steps=1000, checkpoint=True)
try:
    model = resume(FOLDER, env, callback=callback)
except FileNotFoundError:
    model = DQN("MlpPolicy", env, seed=0)

print(f"Starting at timestep {model.num_timesteps}, with {model.replay_buffer.size() * env.num_envs} stored steps.")
model.learn(TOTAL_STEPS - model.num_timesteps, callback, reset_num_timesteps=False)
print(f"Finished at timestep {model.num_timesteps}.")
