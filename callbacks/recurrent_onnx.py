"""Run a recurrent policy on onnxruntime alone, as a program in another language would. Needs gym-exec[onnx]."""

import gymnasium as gym
import numpy as np
import onnxruntime
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from gym_exec import load_snapshot
from gym_exec.callbacks import SnapshotCallback

FOLDER, LSTM_SIZE = "runs/recurrent", 32

env = VecNormalize(make_vec_env("Pendulum-v1", 2))
model = RecurrentPPO("MlpLstmPolicy", env, n_epochs=2, policy_kwargs={"lstm_hidden_size": LSTM_SIZE}, seed=0)
model.learn(512, SnapshotCallback(FOLDER, every_steps=512, onnx=True))

snapshot = load_snapshot(FOLDER)
session = onnxruntime.InferenceSession(snapshot.path / "policy.onnx")
hidden = cell = np.zeros((1, 1, LSTM_SIZE), np.float32)  # layers, batch, size
live, state, largest_gap = gym.make("Pendulum-v1", max_episode_steps=50), None, 0.0
for episode in range(3):
    observation, _ = live.reset(seed=episode)
    for step in range(50):
        start = np.array([step == 0])  # clears the memory inside the graph
        inputs = {"observation": observation[None], "lstm_hidden": hidden, "lstm_cell": cell, "episode_start": start}
        actions, hidden, cell = session.run(["action", "next_lstm_hidden", "next_lstm_cell"], inputs)
        in_numpy, state = snapshot.predict(observation, state, start)
        largest_gap = max(largest_gap, np.abs(actions[0] - in_numpy).max())
        observation, *_ = live.step(actions[0])
print(f"Over 3 episodes, onnxruntime and NumPy differ by at most {largest_gap:.0e}.")
