"""Moved to ``gym_exec._restart``."""

from gym_exec._restart import *  # noqa: F403
