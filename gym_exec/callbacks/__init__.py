"""Stable-Baselines3 callbacks."""

from typing import TYPE_CHECKING

from gym_exec._lazy import lazy_exports

if TYPE_CHECKING:
    from gym_exec.callbacks.fault import FaultCallback

__all__ = [
    "FaultCallback",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "FaultCallback": ".fault",
    },
)
