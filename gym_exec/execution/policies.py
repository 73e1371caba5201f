"""A user's policy as a player: a model or snapshot with ``predict``, or a function of one observation."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from gym_exec.errors import ArgumentError
from gym_exec.evaluation.predictor import Predictor
from gym_exec.execution.envs.actions import CHOICES, checked_actions
from gym_exec.execution.envs.batch import Batch, describe_order
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.kernel.records import INFO_KEYS, Floats
from gym_exec.execution.playback import Jobs, Played, begin, finish
from gym_exec.execution.policy_fit import check_settings, check_spaces

_WRAPPED_ENVS = 32


class PolicyPlayer:
    def __init__(self, problem: Problem, name: str, policy: Any) -> None:
        if not hasattr(policy, "predict") and not callable(policy):
            raise ArgumentError(
                f"The policy {name!r} is a {type(policy).__name__}. Give a baseline's name, a model or snapshot with "
                "predict(), or a function from one observation to an action."
            )
        self._problem, self._name, self._policy = problem, name, policy
        check_settings(name, policy, problem.settings)
        check_spaces(name, policy, problem)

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
        predictor, action = Predictor(self._name, self._policy), self._problem.settings.action

        def act(step: int) -> Floats:
            masks = batch.action_masks() if predictor.takes_masks and action in CHOICES else None
            actions = predictor(batch.slots.observations.copy(), np.full(batch.size, step == 0), masks)
            return checked_actions(actions, batch.size, action)

        return act


class WrappedEnvPlayer:
    """For a policy that acts through Gymnasium wrappers, which need one env for each order in play."""

    def __init__(self, problem: Problem, make_env: Callable[[], gym.Env[Any, Any]], policy: Any) -> None:
        self._problem, self._make_env, self._policy = problem, make_env, policy

    def __call__(self, jobs: Jobs) -> Played:
        played = Played(np.zeros((len(jobs), len(INFO_KEYS))), np.zeros((len(jobs), self._problem.market.n_bars)))
        envs = [self._make_env() for _ in range(min(len(jobs), _WRAPPED_ENVS))]
        for first in range(0, len(jobs), len(envs)):
            part = jobs[first : first + len(envs)]
            self._play(envs[: len(part)], part)
            for row, env in enumerate(envs[: len(part)], first):
                batch: Batch = env.unwrapped._batch  # type: ignore[attr-defined]
                if not batch.done[0]:
                    raise ArgumentError("A wrapper ended an order before its deadline. Mark it training_only.")
                job, fills = batch.episode(0)
                played.infos[row] = batch.slots.infos[0]
                played.fills[row, job["first_bar"] : job["first_bar"] + len(fills)] = fills
        return played

    def _play(self, envs: list[gym.Env[Any, Any]], jobs: Jobs) -> None:
        predictor, space = Predictor("agent", self._policy), envs[0].observation_space
        orders = (describe_order(self._problem.market, job) for job in jobs)
        seen = [env.reset(seed=0, options={"order": order})[0] for env, order in zip(envs, orders, strict=True)]
        starts, ended = np.ones(len(envs), bool), np.zeros(len(envs), bool)
        while not ended.all():
            masks = (
                np.stack([env.get_wrapper_attr("action_masks")() for env in envs]) if predictor.takes_masks else None
            )
            empty: Any = create_empty_array(space, len(envs))
            actions = predictor(concatenate(space, seen, empty), starts, masks)
            starts = np.zeros_like(starts)
            for index in np.flatnonzero(~ended):
                seen[index], _, terminated, truncated, _ = envs[index].step(actions[index])
                ended[index] = terminated or truncated
