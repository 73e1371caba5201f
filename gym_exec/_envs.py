"""Questions for an env of any kind: its attributes, and how a vector env resets its envs."""

import dataclasses
from enum import Enum
from typing import TYPE_CHECKING, Any

import gymnasium

from gym_exec._arguments import one_of

if TYPE_CHECKING or hasattr(gymnasium.vector, "AutoresetMode"):
    from gymnasium.vector import AutoresetMode
else:  # Gymnasium 1.0, which the light install supports

    class AutoresetMode(Enum):
        NEXT_STEP = "NextStep"
        SAME_STEP = "SameStep"
        DISABLED = "Disabled"


__all__ = ["AutoresetMode", "autoreset_mode_of", "checked_autoreset_mode", "env_attribute"]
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


def checked_autoreset_mode(value: object) -> AutoresetMode:
    if isinstance(value, AutoresetMode):
        return value
    return AutoresetMode(one_of("autoreset_mode", value, [mode.value for mode in AutoresetMode]))


def autoreset_mode_of(envs: "gymnasium.vector.VectorEnv[Any, Any, Any]") -> AutoresetMode:
    # The attribute comes first: the metadata can be one dict that all vector envs of a class write their mode to.
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)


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
    if isinstance(env, gymnasium.vector.VectorWrapper) or hasattr(env, "venv"):
        return env_attribute(env.venv if hasattr(env, "venv") else env.env, name)
    if hasattr(env, "has_attr"):
        return env.get_attr(name, [0])[0] if env.has_attr(name) else None
    return env.call(name)[0] if hasattr(env, "call") and env.call("has_wrapper_attr", name)[0] else None


def _single_spec(envs: Any) -> Any:
    if hasattr(envs, "call"):
        return envs.call("spec")[0]
    if envs.spec is None:
        return None
    kwargs = {name: value for name, value in envs.spec.kwargs.items() if name not in _OF_THE_BATCH}
    return dataclasses.replace(envs.spec, kwargs=kwargs)
