"""Questions for an env of any kind: its wrappers, spaces and attributes, and how a vector env resets its envs."""

import dataclasses
import re
from enum import Enum
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from gym_exec._arguments import one_of
from gym_exec._arrays import Flags
from gym_exec.errors import ArgumentError, UsageError

if TYPE_CHECKING or hasattr(gymnasium.vector, "AutoresetMode"):
    from gymnasium.vector import AutoresetMode
else:  # Gymnasium 1.0, which the light install supports

    class AutoresetMode(Enum):
        NEXT_STEP = "NextStep"
        SAME_STEP = "SameStep"
        DISABLED = "Disabled"


__all__ = ["AutoresetMode"]  # Without this, mypy lets no other module import it from here.

# What `gym.make_vec` adds to a spec, and the arguments that only a batch takes.
_OF_THE_BATCH = {
    "num_envs",
    "vectorization_mode",
    "vector_kwargs",
    "autoreset_mode",
    "threads",
    "n_simulators",
    "on_failure",
}
# Gymnasium's and Stable-Baselines3's wrappers that repeat an action, and the attribute that says how often.
FRAME_SKIPS = {
    "AtariPreprocessing": "frame_skip",
    "MaxAndSkipEnv": "_skip",
    "MaxAndSkipObservation": "_skip",
    "RepeatAction": "num_repeats",
}


def checked_autoreset_mode(value: object) -> AutoresetMode:
    if isinstance(value, AutoresetMode):
        return value
    return AutoresetMode(one_of("autoreset_mode", value, [mode.value for mode in AutoresetMode]))


def autoreset_mode_of(envs: "gymnasium.vector.VectorEnv[Any, Any, Any]") -> AutoresetMode:
    # The attribute comes first: the metadata can be one dict that all vector envs of a class write their mode to.
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)


def split_reset_mask(
    options: dict[str, Any] | None, num_envs: int, *, is_first: bool = False
) -> tuple[Flags, dict[str, Any]]:
    """The envs that a vector env's ``reset`` is for, and its other options."""
    others = dict(options or {})
    chosen = np.array(others.pop("reset_mask", np.ones(num_envs, bool)))
    if chosen.shape != (num_envs,) or chosen.dtype != bool:
        raise ArgumentError(f"reset_mask is {chosen!r}. Pass an array of {num_envs} booleans.")
    if is_first and not chosen.all():
        raise UsageError("The first reset must reset every env. Call it without reset_mask.")
    return chosen, others


def env_layers(env: Any) -> list[Any]:
    """An env, a Gymnasium vector env or a ``VecEnv``, and all that it wraps, outermost first.

    The last layer of a batch is the batch itself, and not its envs. ``None`` has no layers.
    """
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        return [env, *env_layers(env.env)]
    return [] if env is None else [env, *env_layers(getattr(env, "venv", None))]


def member_names(batch: Any) -> list[str]:
    """The class names of the layers of a batch's first env, outermost first. Even a worker can tell those."""
    ask = getattr(batch, "env_method", None) or getattr(batch, "call", None)
    if ask is None or isinstance(batch, gymnasium.Env):
        return []
    return re.findall(r"<(\w+)", next(filter(None, ask("__str__")), ""))  # An empty slot answers None.


def single_spaces(env: Any) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
    """The observation space and the action space of one env, also in a batch."""
    if hasattr(env, "single_action_space"):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def normalizes_observations(env: Any) -> bool:
    """Whether it keeps their running statistics, as ``VecNormalize`` and both ``NormalizeObservation`` wrappers do."""
    return env_attribute(env, "obs_rms") is not None


def env_attribute(env: Any, name: str) -> Any:
    """From an env, a Gymnasium vector env or a ``VecEnv``, or from what it wraps; ``None`` if none of them has it.

    A batch answers with its first env's. Asking a stock worker for a name that it lacks would end it.
    """
    if isinstance(env, gymnasium.Env):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    if isinstance(env, gymnasium.vector.VectorEnv) and name == "spec":
        return _single_spec(env.unwrapped)
    # A VecEnv wrapper also answers for all that it wraps, and raises if two of them have the name.
    if (name in getattr(env, "__dict__", ()) or hasattr(type(env), name)) and (value := getattr(env, name)) is not None:
        return value
    if wrapped := env_layers(env)[1:]:
        return env_attribute(wrapped[0], name)
    if hasattr(env, "has_attr"):
        answers = (env.get_attr(name, [index])[0] for index in range(env.num_envs if env.has_attr(name) else 0))
        return next((answer for answer in answers if answer is not None), None)  # An empty slot answers None.
    return env.call(name)[0] if hasattr(env, "call") and env.call("has_wrapper_attr", name)[0] else None


def _single_spec(envs: Any) -> Any:
    if hasattr(envs, "call"):
        return envs.call("spec")[0]
    if envs.spec is None:
        return None
    kwargs = {name: value for name, value in envs.spec.kwargs.items() if name not in _OF_THE_BATCH}
    return dataclasses.replace(envs.spec, kwargs=kwargs)
