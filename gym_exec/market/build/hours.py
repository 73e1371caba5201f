"""The old place of ``Hours``, until live execution imports it from ``gym_exec.market.hours``."""

from gym_exec.market.hours import Hours

__all__ = ["Hours"]
