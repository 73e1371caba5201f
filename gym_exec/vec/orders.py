"""An order env as a Stable-Baselines3 ``VecEnv``: one kernel call steps the whole batch."""

import time
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from gym_exec._arrays import Ints
from gym_exec.errors import UsageError
from gym_exec.order_env import problem_type
from gym_exec.order_env.envs import Observation, single_envs
from gym_exec.order_env.episodes import Episodes, checked_actions


class OrderVecEnv(VecEnv):
    """Takes the single env's arguments and a number of ``threads``.

    An ``info`` has the env's figures and an ``episode`` record on last steps only, which keeps the other steps fast.
    """

    def __init__(
        self, env_id: str, n_envs: int, *, threads: int = 1, render_mode: str | None = None, **arguments: Any
    ) -> None:
        self._arguments, self._threads = arguments, threads
        episodes = Episodes(problem_type(env_id).from_kwargs(**arguments), n_envs, threads=threads)
        self._attach(episodes, render_mode)
        self._rng = np.random.default_rng()
        self._actions = np.zeros(n_envs)
        self._returns, self._lengths, self._started = np.zeros(n_envs), np.zeros(n_envs, int), time.time()
        self._was_reset = False
        self.observation_names = episodes.problem.observation_names
        super().__init__(n_envs, episodes.observation_space, episodes.action_space)

    def _attach(self, episodes: Episodes, render_mode: str | None) -> None:
        self._episodes, self._batch, self._keys = episodes, episodes.batch, episodes.problem.info_keys
        # Each slot has a single env to answer for it, so attributes and methods are those that DummyVecEnv would find.
        self._singles = single_envs(episodes, self._arguments, render_mode)

    def _take_earlier_defaults(self) -> None:
        self.close()
        kind = type(self._episodes.problem)
        episodes = Episodes.with_earlier_defaults(kind, self._arguments, self.num_envs, self._threads)
        self._attach(episodes, self.render_mode)
        self._was_reset = False

    def reset(self) -> Observation:
        if self._seeds[0] is not None:
            self._rng = np.random.default_rng(self._seeds[0])
            self._episodes.restart()
        if any(self._options):
            for index, options in enumerate(self._options):
                self._begin(np.array([index]), options)
        else:
            self._begin(np.arange(self.num_envs))
        self._reset_seeds()
        self._reset_options()
        self._was_reset = True
        return self._batch.observations.copy()

    def _begin(self, slots: Ints, options: dict[str, Any] | None = None) -> None:
        self._episodes.reset(slots, self._rng, options)
        self._returns[slots], self._lengths[slots] = 0, 0
        masks = self._batch.action_masks().astype(np.int8) if self._episodes.has_masks else None
        for slot, row in zip(slots.tolist(), self._batch.infos.T[slots].tolist(), strict=True):
            self.reset_infos[slot] = dict(zip(self._keys, row, strict=False))
            if masks is not None:
                self.reset_infos[slot]["action_mask"] = masks[slot]

    def step_async(self, actions: np.ndarray) -> None:
        if not self._was_reset:
            raise UsageError("No episode is running. Call reset() before step().")
        self._actions = checked_actions(actions, self.num_envs, self.action_space)

    def step_wait(self) -> VecEnvStepReturn:
        batch = self._batch
        self._episodes.step(self._actions)
        rewards, dones = batch.rewards.astype(np.float32), batch.done
        self._returns += batch.rewards
        self._lengths += 1
        infos: list[dict[str, Any]]
        if self._episodes.has_masks:
            infos = [{"action_mask": mask} for mask in batch.action_masks().view(np.int8)]
        else:
            infos = [{} for _ in range(self.num_envs)]
        if len(ended := dones.nonzero()[0]):
            elapsed = round(time.time() - self._started, 6)
            columns = (ended, batch.infos.T[ended], self._returns[ended], self._lengths[ended])
            rows = zip(*(column.tolist() for column in columns), batch.observations[ended], strict=True)
            for slot, figures, total, length, last in rows:
                record = {"r": total, "l": length, "t": elapsed}
                infos[slot].update(zip(self._keys, figures, strict=False), terminal_observation=last, episode=record)
                infos[slot]["TimeLimit.truncated"] = False
            self._begin(ended)
        return batch.observations.copy(), rewards, dones, infos

    def close(self) -> None:
        self._batch.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return [self._episodes.render(slot) for slot in range(self.num_envs)]

    def has_attr(self, attr_name: str) -> bool:
        return hasattr(type(self._singles[0]), attr_name) or attr_name in vars(self._singles[0])

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self._singles[slot], attr_name) for slot in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise UsageError(f"{attr_name!r} cannot be set on a batched env. Make a new env with that argument.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name == "action_masks":  # asked at every step, so it is worked out once for all
            return list(self._episodes.action_masks()[list(self._get_indices(indices))])
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        """It records episodes as ``Monitor`` does. Told otherwise, ``evaluate_policy`` would sum normalised rewards."""
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
