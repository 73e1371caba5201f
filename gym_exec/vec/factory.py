"""One call that gives the fastest Stable-Baselines3 ``VecEnv`` for each of the package's envs."""

from typing import Any

from gymnasium.envs.registration import load_env_creator
from stable_baselines3.common.vec_env import VecEnv

from gym_exec.errors import ArgumentError, suggest

_ENTRY_POINTS = {
    "ExecOrder-v0": "gym_exec.vec.exec_order:ExecOrderVecEnv",
    "ExternalSim-v0": "gym_exec.vec.external_sim:ExternalSimVecEnv",
}


def make_sb3_env(env_id: str, n_envs: int = 1, **kwargs: Any) -> VecEnv:
    """``n_envs`` copies of one of this package's envs, stepped as one batch. ``kwargs`` are the env's arguments."""
    name = env_id.removeprefix("gym_exec:")
    if name not in _ENTRY_POINTS:
        raise ArgumentError(f"make_sb3_env does not know {env_id!r}. {suggest(name, _ENTRY_POINTS)}")
    create: Any = load_env_creator(_ENTRY_POINTS[name])
    venv: VecEnv = create(n_envs, **kwargs)
    return venv
