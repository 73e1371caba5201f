"""Rebuild, from the files that Stable-Baselines3 saves, a model and the wrappers that it was trained in."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize

from gym_exec._json import Json
from gym_exec.errors import ArgumentError, DataError
from gym_exec.snapshots.errors import one_line
from gym_exec.snapshots.store import CHECKPOINT

# Known by their policy classes, subclasses first. PPO stands for A2C and TRPO too, and TD3 for DDPG.
_ALGORITHMS: tuple[type[BaseAlgorithm], ...] = (RecurrentPPO, MaskablePPO, PPO, CrossQ, TQC, SAC, TD3, QRDQN, DQN, ARS)
# Only training needs these. Schedules are the pickles that fail under another Python, and buffers are large.
_TRAINING_ONLY: Json = {
    "learning_rate": 0.0,
    "lr_schedule": None,
    "exploration_schedule": None,
    "clip_range": 0.2,
    "clip_range_vf": None,
    "buffer_size": 2,
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
    "verbose": 0,
}


def _algorithm(data: Json, path: Path) -> type[BaseAlgorithm]:
    for algorithm in _ALGORITHMS:
        if issubclass(data["policy_class"], tuple(algorithm.policy_aliases.values())):
            if algorithm is PPO and "clip_range" not in data:
                return TRPO if "cg_max_steps" in data else A2C
            return algorithm
    raise DataError(
        f"{path} holds a {data['policy_class'].__name__}, which belongs to no known algorithm. Load the model in "
        "Python, and pass it to gym_exec.snapshots.write_snapshot."
    )


def load_model(path: Path) -> BaseAlgorithm:
    """The model in a zip file, whichever algorithm saved it. Like every such load, this unpickles."""
    if path.is_dir():
        hint = " Name the model.zip inside it." if (path / CHECKPOINT.manifest_name).exists() else ""
        raise DataError(f"{path} is a folder, not the zip file that model.save() writes.{hint}")
    if not path.exists():
        raise DataError(f"There is no file {path}.")
    if not zipfile.is_zipfile(path):
        raise DataError(f"{path} is cut off, or is not the zip file that model.save() writes.")
    try:
        data, _, _ = load_from_zip_file(path, custom_objects=_TRAINING_ONLY, device="cpu")
        if not data or "policy_class" not in data:
            raise DataError(f"{path} is a zip file, but holds no Stable-Baselines3 model.")
        return _algorithm(data, path).load(path, custom_objects=_TRAINING_ONLY, device="cpu")
    except DataError:
        raise
    except ImportError as error:
        raise DataError(f"{path} needs code that is not importable: {error}. Put its folder on PYTHONPATH.") from error
    except Exception as error:  # unpickling can raise anything
        raise DataError(f"Cannot load the model in {path} ({one_line(error)}).") from error


def load_normalizer(path: Path) -> VecNormalize:
    """The statistics that ``VecNormalize.save`` wrote, around no env yet."""
    try:
        with path.open("rb") as handle:
            normalizer = pickle.load(handle)
    except Exception as error:  # unpickling can raise anything
        raise DataError(f"Cannot load VecNormalize statistics from {path} ({one_line(error)}).") from error
    if not isinstance(normalizer, VecNormalize):
        raise DataError(f"{path} holds a {type(normalizer).__name__}, not what VecNormalize.save() writes.")
    return normalizer


class _SpacesOnly(gymnasium.Env[Any, Any]):
    def __init__(self, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        self.observation_space, self.action_space = observation_space, action_space


def _one_frame(space: spaces.Space[Any], frames: int) -> spaces.Space[Any]:
    """The space that ``VecFrameStack`` makes into ``space``."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _one_frame(sub, frames)) for key, sub in space.items()])
    if isinstance(space, spaces.Box):
        axis = 0 if is_image_space(space) else -1  # a model sees its images with the channels first
        if space.shape[axis] % frames == 0:
            every = np.arange(0, space.shape[axis], frames)
            dtype: Any = space.dtype
            return spaces.Box(space.low.take(every, axis), space.high.take(every, axis), dtype=dtype)
    raise ArgumentError(f"The model's observation, {space}, is not a stack of {frames} frames.")


def _shapes(space: spaces.Space[Any]) -> Any:
    return {key: sub.shape for key, sub in space.items()} if isinstance(space, spaces.Dict) else space.shape


def rebuild_env(model: BaseAlgorithm, normalizer: VecNormalize | None, frames: int) -> VecEnv:
    """An env that cannot be stepped, in the wrappers that ``model`` saw its observations through."""
    raw = model.observation_space if frames == 1 else _one_frame(model.observation_space, frames)
    env: VecEnv = DummyVecEnv([lambda: _SpacesOnly(raw, model.action_space)])
    if normalizer is None or not normalizer.norm_obs:
        # Says outright that observations were not normalised, which the model alone cannot tell from scaled rewards.
        env, normalizer = VecNormalize(env, norm_obs=False), None
    # The shape of the statistics tells whether they were taken before the frames were stacked, or after.
    if normalizer is not None and _shapes(normalizer.observation_space) == _shapes(raw):
        normalizer.set_venv(env)
        env, normalizer = normalizer, None
    if frames > 1:
        env = VecFrameStack(env, frames)
    if normalizer is None:
        return env
    if _shapes(normalizer.observation_space) != _shapes(env.observation_space):
        raise ArgumentError(
            f"The statistics are for observations of shape {_shapes(normalizer.observation_space)}, but the model "
            f"takes {_shapes(model.observation_space)}. They are another run's, or --frame-stack is missing or wrong."
        )
    normalizer.set_venv(env)
    return normalizer
