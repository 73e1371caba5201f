"""A user's policy as a player: a model or snapshot with ``predict``, or a function of one observation."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_exec.errors import ArgumentError
from gym_exec.execution.actions import CHOICES, action_space, checked_actions
from gym_exec.execution.batch import Batch
from gym_exec.execution.playback import Jobs, Played, begin, finish
from gym_exec.execution.problem import Problem
from gym_exec.execution.records import Floats
from gym_exec.execution.settings import Settings

# A policy can be tried on other data and costs, but these give its numbers their meaning.
_INTERFACE = ("action", "bars_per_step")


class PolicyPlayer:
    def __init__(self, problem: Problem, name: str, policy: Any) -> None:
        if not hasattr(policy, "predict") and not callable(policy):
            raise ArgumentError(
                f"The policy {name!r} is a {type(policy).__name__}. Give a baseline's name, a model or snapshot with "
                "predict(), or a function from one observation to an action."
            )
        self._problem, self._policy = problem, policy
        _check_fit(problem, name, policy)

    def __call__(self, jobs: Jobs) -> Played:
        batch = begin(self._problem, jobs)
        act = self._by_predict(batch) if hasattr(self._policy, "predict") else self._by_function(batch)
        return finish(batch, act)

    def _by_function(self, batch: Batch) -> Callable[[int], Floats]:
        def act(step: int) -> Floats:
            actions = np.zeros(batch.size)
            for slot in np.flatnonzero(~batch.done):
                action = self._policy(batch.slots.observations[slot].copy())
                actions[slot] = checked_actions(action, 1, self._problem.settings.action)[0]
            return actions

        return act

    def _by_predict(self, batch: Batch) -> Callable[[int], Floats]:
        policy, action = self._policy, self._problem.settings.action
        accepted = set(inspect.signature(policy.predict).parameters)
        normalizer = policy.get_vec_normalize_env() if hasattr(policy, "get_vec_normalize_env") else None
        takes_masks = action in CHOICES and getattr(policy, "takes_masks", "action_masks" in accepted)
        state = None

        def act(step: int) -> Floats:
            nonlocal state
            observations = batch.slots.observations.copy()
            offered = {"state": state, "episode_start": np.full(batch.size, step == 0), "deterministic": True}
            options = {name: value for name, value in offered.items() if name in accepted or "kwargs" in accepted}
            if takes_masks:
                options["action_masks"] = batch.action_masks()
            answer = policy.predict(normalizer.normalize_obs(observations) if normalizer else observations, **options)
            actions, state = answer if isinstance(answer, tuple) else (answer, None)
            return checked_actions(actions, batch.size, action)

        return act


def _check_fit(problem: Problem, name: str, policy: Any) -> None:
    spec = getattr(policy, "env_spec", None)
    if spec and spec["id"] == "ExecOrder-v0":
        for setting in _INTERFACE:
            trained, given = spec["kwargs"].get(setting, getattr(Settings, setting)), getattr(problem.settings, setting)
            if trained != given:
                raise ArgumentError(f"{name!r} was trained with {setting}={trained!r}, not {given!r}. Pass the same.")
    observed, acted = (getattr(policy, space, None) for space in ("observation_space", "action_space"))
    if isinstance(observed, spaces.Space) and observed.shape != problem.observation_space().shape:
        raise ArgumentError(
            f"{name!r} takes observations of shape {observed.shape}, but the env gives "
            f"{problem.observation_space().shape}. Pass the observations= and features= that it was trained with."
        )
    if isinstance(acted, spaces.Space) and acted != action_space(problem.settings.action):
        raise ArgumentError(
            f"{name!r} acts in {acted}, but action={problem.settings.action!r} is "
            f"{action_space(problem.settings.action)}. Pass the action= that it was trained with."
        )
    if hasattr(policy, "get_vec_normalize_env") and policy.get_vec_normalize_env() is None:
        is_on_policy = hasattr(policy, "rollout_buffer")
        if is_on_policy and getattr(policy, "_last_original_obs", None) is not None:
            raise ArgumentError(
                f"{name!r} was trained under VecNormalize, whose statistics are not in its zip file. Load it with "
                "env=VecNormalize.load(path, venv), or evaluate a snapshot of it."
            )
