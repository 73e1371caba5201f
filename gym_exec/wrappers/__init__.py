"""Wrappers for any Gymnasium env. None of them needs Stable-Baselines3."""

from gym_exec.wrappers._restart import EnvContext, EnvFailedError, env_context
from gym_exec.wrappers.auto_restart import AutoRestart
from gym_exec.wrappers.crash_injection import CrashInjection, SimulatedCrash

__all__ = [
    "AutoRestart",
    "CrashInjection",
    "EnvContext",
    "EnvFailedError",
    "SimulatedCrash",
    "env_context",
]
