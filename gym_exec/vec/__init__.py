"""Stable-Baselines3 ``VecEnv``s."""

from typing import TYPE_CHECKING

from gym_exec._lazy import lazy_exports

if TYPE_CHECKING:
    from gym_exec.vec.amp import VecAMPReward
    from gym_exec.vec.resilient.check import EnvCheckError
    from gym_exec.vec.resilient.supervisor import Health
    from gym_exec.vec.resilient.vec_env import ResilientVecEnv

__all__ = [
    "EnvCheckError",
    "Health",
    "ResilientVecEnv",
    "VecAMPReward",
]
# Lazy, because worker processes import this package and must not load torch.
__getattr__ = lazy_exports(
    __name__,
    {
        "EnvCheckError": ".resilient.check",
        "Health": ".resilient.supervisor",
        "ResilientVecEnv": ".resilient.vec_env",
        "VecAMPReward": ".amp",
    },
)
