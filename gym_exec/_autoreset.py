"""How a Gymnasium vector env resets an env whose episode has ended."""

from enum import Enum
from typing import TYPE_CHECKING, Any

import gymnasium.vector

from gym_exec._arguments import one_of

if TYPE_CHECKING or hasattr(gymnasium.vector, "AutoresetMode"):
    from gymnasium.vector import AutoresetMode
else:  # Gymnasium 1.0, which the light install supports

    class AutoresetMode(Enum):
        NEXT_STEP = "NextStep"
        SAME_STEP = "SameStep"
        DISABLED = "Disabled"


__all__ = ["AutoresetMode", "autoreset_mode_of", "checked_autoreset_mode"]


def checked_autoreset_mode(value: object) -> AutoresetMode:
    if isinstance(value, AutoresetMode):
        return value
    return AutoresetMode(one_of("autoreset_mode", value, [mode.value for mode in AutoresetMode]))


def autoreset_mode_of(envs: "gymnasium.vector.VectorEnv[Any, Any, Any]") -> AutoresetMode:
    # The attribute comes first: the metadata can be one dict that all vector envs of a class write their mode to.
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)
