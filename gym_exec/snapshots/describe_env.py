"""Read from a VecEnv what a snapshot needs: its spec, and what its wrappers do to observations."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize, VecTransposeImage

from gym_exec._envs import env_attribute, env_layers
from gym_exec._json import Json
from gym_exec.snapshots.codec import encode_spec
from gym_exec.snapshots.errors import ExportError

_OBSERVATION_METHODS = ("reset", "step_wait", "normalize_obs", "_normalize_obs", "transpose_observations")


def describe_spec(env: VecEnv | None) -> Json | None:
    return encode_spec(env_attribute(env, "spec"))


def part(value: Any, key: str | None) -> Any:
    """One key of a Dict's space, statistics or observation; the whole of any other."""
    return value if key is None else value[key]


def observation_wrappers(env: VecEnv | None) -> list[VecEnvWrapper]:
    """The wrappers that a snapshot takes over, innermost first. What enters the first is the raw observation."""
    found: list[VecEnvWrapper] = []
    for layer in reversed(env_layers(env)):
        if not isinstance(layer, VecEnvWrapper) or (isinstance(layer, VecNormalize) and not layer.norm_obs):
            continue
        stock = next((cls for cls in (VecNormalize, VecFrameStack, VecTransposeImage) if isinstance(layer, cls)), None)
        if stock is not None:
            if any(getattr(type(layer), name, None) is not getattr(stock, name, None) for name in _OBSERVATION_METHODS):
                raise ExportError(f"{type(layer).__name__} changes how {stock.__name__} treats observations.")
            found.append(layer)
        elif found and layer.observation_space != layer.venv.observation_space:
            raise ExportError(
                f"{type(layer).__name__} changes observations in a way that a snapshot cannot repeat. Put it inside "
                f"{type(found[0]).__name__}, and give the snapshot what it returns."
            )
    return found


def describe_wrappers(wrappers: list[VecEnvWrapper], key: str | None, state: list[Json]) -> list[Json]:
    """The steps that ``wrappers`` apply to one input. Adds a slot to ``state`` for each frame stack."""
    steps: list[Json] = []
    for wrapper in wrappers:
        space: spaces.Box = part(wrapper.venv.observation_space, key)
        if isinstance(wrapper, VecNormalize):
            if key is None or key in (wrapper.norm_obs_keys or ()):
                moments = part(wrapper.obs_rms, key)
                mean = np.array(moments.mean, np.float64)
                std = np.array(np.sqrt(moments.var + wrapper.epsilon), np.float64)
                clip = float(wrapper.clip_obs) if np.isfinite(wrapper.clip_obs) else None
                steps.append({"op": "normalize", "mean": mean, "std": std, "clip": clip})
        elif isinstance(wrapper, VecFrameStack):
            stack = wrapper.stacked_obs if key is None else wrapper.stacked_obs.sub_stacked_observations[key]
            if stack.n_stack > 1:
                axis, shape = -len(space.shape) if stack.channels_first else -1, list(space.shape)
                shape[axis] *= int(stack.n_stack) - 1
                # VecNormalize gives float32 whatever its space says.
                dtype = "float32" if any(step["op"] == "normalize" for step in steps) else str(space.dtype)
                steps.append({"op": "stack", "frames": int(stack.n_stack), "axis": axis, "state": len(state)})
                number = sum(slot["name"].startswith("frames") for slot in state)
                state.append({"name": f"frames_{number}", "shape": shape, "batch_axis": 0, "dtype": dtype})
        elif isinstance(wrapper, VecTransposeImage) and not wrapper.skip and is_image_space(space):
            steps.append({"op": "channels_first"})
    return steps
