"""ExecOrder-v0 as a Stable-Baselines3 ``VecEnv``: one kernel call steps the whole batch."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from gym_exec.errors import UsageError
from gym_exec.execution.envs.actions import CHOICES, action_space, checked_actions
from gym_exec.execution.envs.batch import DealtBatch, describe_order, fills_table
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.envs.render import check_render_mode, render_episode
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.envs.single import ExecOrderEnv, Observation
from gym_exec.execution.kernel.records import INFO_KEYS


class ExecOrderVecEnv(VecEnv):
    """Takes the arguments of ``ExecOrderEnv`` and a number of ``threads``. ``info`` is filled on last steps only."""

    def __init__(self, n_envs: int, *, threads: int = 1, render_mode: str | None = None, **arguments: Any) -> None:
        problem = Problem(Settings.from_kwargs(**arguments))
        self._batch = DealtBatch(problem, n_envs, split=problem.settings.split, threads=threads)
        self._attributes: dict[str, Any] = {
            "render_mode": check_render_mode(render_mode),
            "metadata": ExecOrderEnv.metadata,
            "spec": dataclasses.replace(gym.spec("ExecOrder-v0"), kwargs=arguments),
            "observation_names": problem.observation_names,
            "sees_the_future": problem.sees_the_future,
            "n_orders": len(self._batch.jobs),
        }
        self._rng = np.random.default_rng()
        self._actions = np.zeros(n_envs)
        self._was_reset = False
        self.observation_names = problem.observation_names
        super().__init__(n_envs, problem.observation_space(), action_space(problem.settings.action))

    def reset(self) -> Observation:
        if self._seeds[0] is not None:
            self._rng = np.random.default_rng(self._seeds[0])
            self._batch.cycle.restart()
        if any(self._options):
            for index, options in enumerate(self._options):
                self._batch.reset(np.array([index]), self._rng, options)
        else:
            self._batch.reset(np.arange(self.num_envs), self._rng)
        self._reset_seeds()
        self._reset_options()
        self._was_reset = True
        self.reset_infos = [dict(zip(INFO_KEYS, row, strict=True)) for row in self._batch.slots.infos.tolist()]
        return self._batch.slots.observations.copy()

    def step_async(self, actions: np.ndarray) -> None:
        if not self._was_reset:
            raise UsageError("No episode is running. Call reset() before step().")
        self._actions = checked_actions(actions, self.num_envs, self._batch.problem.settings.action)

    def step_wait(self) -> VecEnvStepReturn:
        batch, slots = self._batch, self._batch.slots
        batch.step(self._actions)
        rewards, dones = slots.rewards.astype(np.float32), batch.done
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        ended = np.flatnonzero(dones)
        if len(ended):
            for index, row, last in zip(
                ended.tolist(), slots.infos[ended].tolist(), slots.observations[ended], strict=True
            ):
                infos[index].update(zip(INFO_KEYS, row, strict=False), terminal_observation=last)
                infos[index]["TimeLimit.truncated"] = False
            batch.reset(ended, self._rng)
        return slots.observations.copy(), rewards, dones, infos

    def close(self) -> None:
        self._batch.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [render_episode(self._batch.problem.market, *self._batch.episode(i)) for i in range(self.num_envs)]

    def has_attr(self, attr_name: str) -> bool:
        if attr_name == "action_masks":
            return self._batch.problem.settings.action in CHOICES
        return attr_name in ("order", "fills") or super().has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        chosen = list(self._get_indices(indices))
        if attr_name == "order":
            return [describe_order(self._batch.problem.market, self._batch.episode(index)[0]) for index in chosen]
        if attr_name in ("observation_space", "action_space"):
            return [getattr(self, attr_name)] * len(chosen)
        if attr_name not in self._attributes:
            raise AttributeError(f"ExecOrder-v0 has no attribute {attr_name!r}.")
        return [self._attributes[attr_name]] * len(chosen)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise UsageError(f"{attr_name!r} cannot be set on a batched ExecOrder-v0. Make a new env with that argument.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """``"action_masks"``, or ``"fills"``; that takes ``previous=True`` for the episode that has just ended."""
        chosen = list(self._get_indices(indices))
        if method_name == "action_masks":
            return list(self._batch.action_masks()[chosen])
        if method_name == "fills":
            return [fills_table(self._batch.problem.market, *self._batch.episode(index, **kwargs)) for index in chosen]
        raise AttributeError(f"A batched ExecOrder-v0 has the methods 'action_masks' and 'fills', not {method_name!r}.")

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
