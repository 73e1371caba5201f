"""Wrappers for any Gymnasium env. None of them needs Stable-Baselines3."""

from typing import TYPE_CHECKING

from gym_exec._lazy import lazy_exports
from gym_exec._restart import EnvContext, EnvFailedError, env_context
from gym_exec.wrappers.amp import AMPWarning
from gym_exec.wrappers.auto_restart import AutoRestart
from gym_exec.wrappers.crash_injection import CrashInjection, SimulatedCrash, VectorCrashInjection
from gym_exec.wrappers.vector_auto_restart import VectorAutoRestart

if TYPE_CHECKING:
    from gym_exec.wrappers.amp.demos import Demonstrations
    from gym_exec.wrappers.amp.discriminator import Discriminator
    from gym_exec.wrappers.amp.env import AMPReward
    from gym_exec.wrappers.amp.load import load_demos
    from gym_exec.wrappers.amp.record import record_demos
    from gym_exec.wrappers.amp.vector import VectorAMPReward

__all__ = [
    "AMPReward",
    "AMPWarning",
    "AutoRestart",
    "CrashInjection",
    "Demonstrations",
    "Discriminator",
    "EnvContext",
    "EnvFailedError",
    "SimulatedCrash",
    "VectorAMPReward",
    "VectorAutoRestart",
    "VectorCrashInjection",
    "env_context",
    "load_demos",
    "record_demos",
]
# Lazy, because worker processes import this package and must not load torch.
__getattr__ = lazy_exports(
    __name__,
    {
        "AMPReward": ".amp.env",
        "Demonstrations": ".amp.demos",
        "Discriminator": ".amp.discriminator",
        "VectorAMPReward": ".amp.vector",
        "load_demos": ".amp.load",
        "record_demos": ".amp.record",
    },
)
