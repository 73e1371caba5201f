"""SBX's PPO, which runs on JAX, on a flaky ExecOrder-v0, shipped as a snapshot. Needs `pip install sbx-rl`."""

import gymnasium as gym
import numpy as np
from sbx import PPO
from stable_baselines3.common.env_util import make_vec_env

import gym_exec
from gym_exec.callbacks import FaultCallback
from gym_exec.snapshots import write_mlp_snapshot
from gym_exec.wrappers import AutoRestart, CrashInjection


def train(env_id, folder, steps=6000):
    """Returns the mean reward of each rollout."""
    venv = make_vec_env(lambda: AutoRestart(CrashInjection(gym.make(env_id), p_step=0.002)), 4)
    model = PPO("MlpPolicy", venv, n_steps=150, batch_size=150, gamma=1.0, learning_rate=3e-3, seed=0)
    rewards = []
    while model.num_timesteps < steps:
        model.learn(600, FaultCallback(), reset_num_timesteps=False)
        rewards.append(np.mean([episode["r"] / episode["l"] for episode in list(model.ep_info_buffer)[-30:]]))
    venv.close()

    weights = model.policy.actor_state.params["params"]
    layers = [(weights[name]["kernel"], weights[name]["bias"]) for name in sorted(weights) if name.startswith("Dense")]
    with gym.make(env_id) as plain:
        write_mlp_snapshot(
            layers, folder, env=plain, layout="in_out", check_against=lambda x: model.predict(x, deterministic=True)[0]
        )
    return rewards


if __name__ == "__main__":
    train("ExecOrder-v0", "sbx-policy")
    print(gym_exec.evaluate({"sbx": "sbx-policy"}))
