"""Replace an env that raises or returns NaN, inside the agent's own process."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_exec._arguments import finite_number, whole_number
from gym_exec._monitors import guard_callers
from gym_exec._rebuild import Heritage, build_env, recipe_of
from gym_exec._restart import (
    EnvContext,
    EnvFailedError,
    Lineage,
    cut_info,
    env_context,
    raise_if_refused,
    require_usable,
    using_context,
)
from gym_exec.errors import ArgumentError, UsageError

__all__ = ["AutoRestart", "EnvContext", "EnvFailedError", "env_context"]

EnvFn = Callable[[], gym.Env[Any, Any]]


class AutoRestart(gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Keep training when an env breaks: close and rebuild one that raises or returns a non-finite result.

    ```python
    env = AutoRestart(lambda: gym.make("CartPole-v1"))
    ```

    A failed ``step`` ends the episode as truncated, with the last good observation and ``info["restarted"]`` true.
    Call ``reset`` next, as after any episode. This *cut step* never happened. Keep it out of learning, as
    ``FaultCallback`` does for Stable-Baselines3, or an agent whose rewards are costs learns to crash.

    Numbers are checked in arrays, tensors, pandas objects and containers. A missing value is not finite, nor is one
    too large for its space's dtype. Ctrl-C is no failure, nor is the ``UsageError`` by which our envs refuse a call.

    A failed ``reset`` or construction is tried again: at once, and then after 5 ms, doubling up to 10 s. Each restart
    is a warning on the logger ``gym_exec.faults``, with its traceback at the level ``DEBUG``.

    A new env gets a seed that is derived from the last one given. If it raises on two such seeds and has taken none,
    its ``np_random`` is seeded instead, and then it gets your own seed. These tries do not use up ``max_restarts``.

    Args:
        env: A function that makes an env, or an env from ``gym.make``. That is rebuilt with its wrappers, from the very
            objects that you passed, so each wrapper must record all its arguments by ``RecordConstructorArgs``.
        max_restarts: The number of restarts in all, after which ``EnvFailedError`` is raised from the original error.
            ``None`` allows any number, but gives up after 12 failures in a row.
        crash_reward: The reward of a cut step.
        worker_index: What ``env_context()`` tells the env. Give each env of a Gymnasium vector env its own.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any] | EnvFn,
        *,
        max_restarts: int | None = None,
        crash_reward: float = 0.0,
        worker_index: int | None = None,
    ) -> None:
        self._max_restarts = None if max_restarts is None else whole_number("max_restarts", max_restarts)
        self._crash_reward = finite_number("crash_reward", crash_reward)
        origin = env_context()
        if worker_index is not None:
            worker_index = whole_number("worker_index", worker_index)
            origin = replace(origin, worker_index=worker_index, slot=worker_index)
        RecordConstructorArgs.__init__(
            self, max_restarts=self._max_restarts, crash_reward=self._crash_reward, worker_index=worker_index
        )
        if not isinstance(env, gym.Env) and not callable(env):
            raise ArgumentError(f"AutoRestart needs an env or a function that makes one; got {env!r}.")
        self._make = recipe_of(env) if isinstance(env, gym.Env) else env
        self._lineage = Lineage(origin)
        self._attributes: dict[str, Any] = {}
        self._heritage = Heritage()
        self._last_observation: Any = None
        self._last_info: dict[str, Any] = {}
        self._last_frame: Any = None
        self._options: dict[str, Any] | None = None
        self._needs_reset, self._awaits_look = True, False
        self._is_open = isinstance(env, gym.Env)
        if isinstance(env, gym.Env):
            self.env = env
            self._heritage.pass_to(env, self._lineage.context)
        else:
            self._build()
        gym.Wrapper.__init__(self, self.env)
        # The first env's spaces stay, so that a seeded `action_space.sample()` goes on across restarts.
        self.observation_space = self.env.observation_space
        self.action_space = self.env.action_space

    @property
    def restarts(self) -> int:
        """How often the env has been replaced."""
        return self._lineage.restarts

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        guard_callers()
        before = copy.copy(self._lineage), self._needs_reset, self._awaits_look, self._options
        self._lineage.request_seed(seed)
        self._needs_reset, self._awaits_look, self._options = True, False, options
        try:
            observation, info = self._reset_until_it_works()
        except UsageError:  # The env refused the call, so its episode goes on.
            self._lineage, self._needs_reset, self._awaits_look, self._options = before
            raise
        self._lineage.reset_succeeded()
        self._heritage.note()
        self._needs_reset = False
        self._remember(observation, {**self._last_info, **info})
        return observation, {**info, "restarted": False}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._needs_reset:
            raise UsageError("Call reset() before step(): the env is new, or its episode was cut by a restart.")
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
            require_usable(observation, self.observation_space, reward)
        except Exception as error:
            self._give_up_or_pause(error, "step")
        else:
            self._lineage.step_succeeded()
            self._remember(observation, info)
            return observation, reward, terminated, truncated, {"restarted": False, **info}
        self._build()
        self._awaits_look = True
        return self._last_observation, self._crash_reward, False, True, cut_info(self._last_info)

    def render(self) -> Any:
        """After a cut step, the frame of the last good observation if that was rendered, and else the new env's."""
        if self._needs_reset and self._last_frame is not None:
            return [] if isinstance(self._last_frame, list) else self._last_frame
        self._prepare_for_a_look()
        self._last_frame = self.env.render()
        return self._last_frame

    def get_wrapper_attr(self, name: str) -> Any:
        if name == "action_masks":  # A vector env asks each of its envs, also one whose episode has ended.
            self._prepare_for_a_look()
        return super().get_wrapper_attr(name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """Set an attribute, and set it again on every env that replaces this one."""
        if not hasattr(self, name) and self.env.has_wrapper_attr(name):
            self._attributes[name] = value
        # Gymnasium 1.0 has no `force`.
        was_set = super().set_wrapper_attr(name, value, **({} if force else {"force": False}))
        self._heritage.note()
        return was_set

    def close(self) -> None:
        if self._is_open:
            self.env.close()
            self._note_closed()

    def _note_closed(self) -> None:
        self._is_open, self._needs_reset, self._awaits_look = False, True, False

    def _reset_until_it_works(self) -> tuple[Any, dict[str, Any]]:
        while True:
            self._build()
            try:
                with using_context(self._lineage.context):
                    observation, info = self.env.reset(seed=self._lineage.seed, options=self._options)
                require_usable(observation, self.observation_space)
            except Exception as error:
                self._give_up_or_pause(error, "reset")
            else:
                return observation, info

    def _prepare_for_a_look(self) -> None:
        """A new env has nothing to show until it is reset. Its seed is kept, so a look changes no later episode."""
        if self._awaits_look:
            self._awaits_look = False
            self._reset_until_it_works()

    def _remember(self, observation: Any, info: dict[str, Any]) -> None:
        # An env that reuses its buffer would overwrite the last good observation as it fails.
        is_array = isinstance(observation, np.ndarray)
        self._last_observation = observation.copy() if is_array else copy.deepcopy(observation)
        self._last_info, self._last_frame = dict(info), None

    def _build(self) -> None:
        while not self._is_open:
            try:
                self.env = build_env(self._make, self._lineage.context, self._heritage)
                self._is_open = True
                for name, value in self._attributes.items():
                    self.env.set_wrapper_attr(name, value)
                self._heritage.pass_to(self.env, self._lineage.context)
            except Exception as error:
                self._give_up_or_pause(error, "build")

    def _give_up_or_pause(self, error: Exception, phase: str) -> None:
        raise_if_refused(error, phase)
        self._heritage.note()
        with suppress(Exception):  # A broken env often cannot close either.
            self.close()
        self._note_closed()
        self._lineage.fail_and_pause(error, phase, "env", self._max_restarts)
