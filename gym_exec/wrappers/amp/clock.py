"""The seconds of the step that an agent takes. Under a frame skip, that is several times the env's ``dt``."""

import math
from numbers import Real
from typing import Any

from gym_exec._arguments import seconds
from gym_exec._envs import FRAME_SKIPS, env_attribute, env_layers, member_names
from gym_exec.errors import ArgumentError

_TIME_LIMITS_COUNT = "_elapsed_steps"


def stated_dt(env: Any) -> float | None:
    stated = env_attribute(env, "dt")
    return seconds("The env's dt", stated) if isinstance(stated, Real) else None


class Stopwatch:
    """Times one step of an env, or of a batch's first env. Start it after a reset, and ``stop`` it after the step.

    Any wrapper may repeat actions, so this counts the steps of the layer that states ``dt``.
    """

    def __init__(self, env: Any) -> None:
        self._env, self._steps = env, 0
        layers = env_layers(env)
        if isinstance(members := getattr(layers[-1], "envs", None), list):
            layers += env_layers(members[0])
        self._owner = next((layer for layer in layers if "dt" in dir(layer)), None)
        if self._owner is None:
            self._elapsed = env_attribute(env, _TIME_LIMITS_COUNT) or 0
            return
        self._method = "step_wait" if hasattr(self._owner, "step_wait") else "step"
        self._was_replaced = self._method in vars(self._owner)
        self._step = getattr(self._owner, self._method)
        setattr(self._owner, self._method, self._counting_step)

    def _counting_step(self, *arguments: Any, **options: Any) -> Any:
        self._steps += 1
        return self._step(*arguments, **options)

    def stop(self) -> int:
        """How many times ``dt`` the step took."""
        if self._owner is None:
            return self._steps_in_a_worker()
        if self._was_replaced:
            setattr(self._owner, self._method, self._step)
        else:
            vars(self._owner).pop(self._method, None)
        return max(self._steps, 1)

    def _steps_in_a_worker(self) -> int:
        """A worker's wrappers show only their names, and a ``TimeLimit`` among them its count."""
        batch = env_layers(self._env)[-1]
        if not (names := member_names(batch)):
            return 1
        known = math.prod(int(env_attribute(batch, FRAME_SKIPS[name])) for name in names if name in FRAME_SKIPS)
        counted = (env_attribute(batch, _TIME_LIMITS_COUNT) or 0) - self._elapsed
        if counted > known:
            raise ArgumentError(
                f"A wrapper in the workers takes {counted} steps for each of the agent's, and it cannot be seen from "
                "here whether the env's dt allows for that. Pass the seconds of the agent's step as dt=."
            )
        return known
