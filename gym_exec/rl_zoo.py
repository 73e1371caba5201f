"""PPO's hyperparameters for RL Zoo: those of ``gym-exec train``, with fewer envs, since the Zoo steps them singly.

python -m rl_zoo3.train --gym-packages gym_exec --conf-file gym_exec.rl_zoo --env ExecOrder-v0 --algo ppo
"""

from typing import Any

__all__ = ["hyperparams"]

hyperparams: dict[str, dict[str, Any]] = {
    "ExecOrder-v0": {
        "policy": "MlpPolicy",
        "n_timesteps": 600_000,
        "n_envs": 16,
        "n_steps": 624,
        "batch_size": 1664,
        "n_epochs": 4,
        "gamma": 1.0,
        "gae_lambda": 0.3,
        "learning_rate": "lin_1e-3",
        "policy_kwargs": "dict(log_std_init=-1.5, activation_fn=nn.ReLU)",
    }
}
