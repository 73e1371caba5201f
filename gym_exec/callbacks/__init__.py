"""Stable-Baselines3 callbacks."""

from typing import TYPE_CHECKING

from gym_exec._lazy import lazy_exports

if TYPE_CHECKING:
    from gym_exec.callbacks.amp import AMPCallback
    from gym_exec.callbacks.checkpoint import Checkpointed, resume
    from gym_exec.callbacks.fault import FaultCallback
    from gym_exec.callbacks.snapshot import SnapshotCallback

__all__ = [
    "AMPCallback",
    "Checkpointed",
    "FaultCallback",
    "SnapshotCallback",
    "resume",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "AMPCallback": ".amp",
        "Checkpointed": ".checkpoint",
        "FaultCallback": ".fault",
        "SnapshotCallback": ".snapshot",
        "resume": ".checkpoint",
    },
)
