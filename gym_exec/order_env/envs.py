"""An order env as a Gymnasium env: a single one, and a native vector env whose one kernel call steps the batch."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from gym_exec._arguments import whole_number
from gym_exec._arrays import Flags, Floats
from gym_exec._envs import checked_autoreset_mode, split_reset_mask
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.order_env import MAKING_EARLIER_ENV
from gym_exec.order_env.episodes import Episodes, check_render_mode, checked_actions, stamped
from gym_exec.order_env.interface import Problem

Observation = NDArray[np.float32]
_ONLY_SLOT = np.zeros(1, dtype=np.int64)
_INTEGERS = (int, np.integer)


class _OnProblem:
    _problem_type: ClassVar[type[Problem]]
    observation_names: tuple[str, ...]
    """The name of each column of the observation."""
    sees_the_future: bool
    """Whether the observation shows what has not yet happened, so that only a teacher may use it."""
    training_facts: dict[str, Any]
    """The data, dates and settings of this env. A snapshot keeps them, so that evaluation can check them."""


class OrderEnv(_OnProblem, gym.Env[Observation, Any]):
    """A subclass names its problem, and documents the env."""

    _has_earlier_defaults: ClassVar[bool] = False
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, *, render_mode: str | None = None, **arguments: Any) -> None:
        self.render_mode, self._arguments = check_render_mode(render_mode), arguments
        if self._has_earlier_defaults or MAKING_EARLIER_ENV.get():
            self._attach(Episodes.with_earlier_defaults(self._problem_type, arguments, 1), 0)
        else:
            self._attach(Episodes(self._problem_type.from_kwargs(**arguments), 1), 0)

    def _take_earlier_defaults(self) -> None:
        spaces = self.observation_space, self.action_space  # the same under either, unless a subclass has set its own
        self._attach(Episodes.with_earlier_defaults(self._problem_type, self._arguments, 1), 0)
        self.observation_space, self.action_space = (stamped(space, self.training_facts) for space in spaces)

    def _attach(self, episodes: Episodes, slot: int) -> None:
        self._episodes, self._batch, self._slot = episodes, episodes.batch, slot
        self.problem, self.training_facts = episodes.problem, episodes.facts
        self.observation_names, self.sees_the_future = self.problem.observation_names, self.problem.sees_the_future
        self.observation_space, self.action_space = episodes.observation_space, episodes.action_space
        self._takes_a_number = self.action_space.shape == (1,)
        self._n_choices = int(getattr(self.action_space, "n", 0))
        self._action = np.zeros(1)
        self._is_running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        if self._batch.size > 1:
            raise UsageError("This env is one of a batch, and is reset and stepped only with the others.")
        super().reset(seed=seed)
        if seed is not None:
            self._episodes.restart()
        self._episodes.reset(_ONLY_SLOT, self.np_random, options)
        self._is_running = True
        return self._batch.observations[0].copy(), self._info()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._is_running:
            raise UsageError("No episode is running. Call reset() before step().")
        # The usual action skips the general check, which would take a third of the step's time.
        is_plain = self._takes_a_number and type(action) is np.ndarray and action.size == 1 and action.dtype.kind == "f"
        if is_plain and math.isfinite(value := action.item()):
            self._action[0] = value
        elif isinstance(action, _INTEGERS) and 0 <= int(action) < self._n_choices:
            self._action[0] = action
        else:
            self._action = checked_actions(action, 1, self.action_space)
        self._episodes.step(self._action)
        batch = self._batch
        self._is_running = not batch.done.item()
        return batch.observations[0].copy(), batch.rewards.item(), not self._is_running, False, self._info()

    def _info(self) -> dict[str, Any]:
        info = dict(zip(self.problem.info_keys, self._batch.infos[:, 0].tolist()))  # noqa: B905  # a keyword slows zip
        if self._episodes.has_masks:
            info["action_mask"] = self._batch.action_masks()[0].view(np.int8)  # as Discrete.sample takes it
        return info

    def render(self) -> Any:
        return self._episodes.render(self._slot) if self.render_mode else None

    def action_masks(self) -> Flags:
        """The discrete actions that differ from one another now."""
        masks: Flags = self._episodes.action_masks()[self._slot]
        return masks

    @property
    def order(self) -> dict[str, Any]:
        """The episode's order, in the form that ``reset`` takes."""
        return self._episodes.order(self._slot)

    @property
    def n_orders(self) -> int:
        """How many episodes make one pass over the split."""
        return len(self._batch.orders)

    def fills(self, *, previous: bool = False) -> pd.DataFrame:
        """What the episode has filled so far, or what the episode before filled."""
        return self._episodes.fills(self._slot, previous=previous)


def single_envs(episodes: Episodes, arguments: Mapping[str, Any], render_mode: str | None = None) -> list[OrderEnv]:
    """An env for each slot of episodes that exist already. Several can be read, but not stepped."""
    spec = dataclasses.replace(gym.spec(episodes.problem.settings.env_id), kwargs=dict(arguments))
    kind: Any = load_env_creator(str(spec.entry_point))
    envs: list[OrderEnv] = [kind.__new__(kind) for _ in range(episodes.batch.size)]
    for slot, env in enumerate(envs):
        env._attach(episodes, slot)
        env.spec, env.render_mode, env._arguments = spec, check_render_mode(render_mode), spec.kwargs
    return envs


class OrderVectorEnv(_OnProblem, VectorEnv[Observation, Any, NDArray[Any]]):
    """Takes the single env's arguments, an ``autoreset_mode``, and a number of ``threads``.

    The envs draw from one stream of orders, so a pass covers each order once over the whole batch. After
    a reset with a list of seeds, each draws what a single env would with its seed.
    """

    metadata = {**OrderEnv.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        threads: int = 1,
        render_mode: str | None = None,
        **arguments: Any,
    ) -> None:
        self.render_mode = check_render_mode(render_mode)
        self.autoreset_mode = checked_autoreset_mode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        self.problem = problem = self._problem_type.from_kwargs(**arguments)
        self._episodes = Episodes(problem, num_envs, threads=threads)
        self._batch, self.training_facts = self._episodes.batch, self._episodes.facts
        self._was_reset = False
        self.num_envs, self._all = num_envs, np.ones(num_envs, bool)
        # Gymnasium wants a mask of its own beside each key, which says which envs have that key.
        self._mask_keys = [f"_{key}" for key in (*problem.info_keys, "action_mask")]
        self.observation_names = problem.observation_names
        self.sees_the_future = problem.sees_the_future
        self.single_observation_space = self._episodes.observation_space
        self.single_action_space = self._episodes.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        mask, options = split_reset_mask(options, self.num_envs, is_first=not self._was_reset)
        if isinstance(seed, list | tuple | np.ndarray):
            self._seed_each(seed, mask)
        elif seed is not None:
            super().reset(seed=seed)
            self._episodes.restart()
        if mask.any():
            self._episodes.reset(np.flatnonzero(mask), self.np_random, options)
        self._was_reset = True
        return self._batch.observations.copy(), self._infos(mask)

    def _seed_each(self, seeds: Any, mask: Flags) -> None:
        if len(seeds) != self.num_envs:
            raise ArgumentError(f"reset() got {len(seeds)} seeds for {self.num_envs} envs. Give one, or one for each.")
        for slot in np.flatnonzero(mask).tolist():
            if seeds[slot] is not None:
                self._episodes.seed_slot(slot, whole_number("A seed", seeds[slot]))

    def step(self, actions: Any) -> tuple[Observation, Floats, Flags, Flags, dict[str, Any]]:
        batch = self._batch
        values = checked_actions(actions, self.num_envs, self.single_action_space)
        ended_before = batch.done.nonzero()[0]
        if not self._was_reset:
            raise UsageError("No episode is running. Call reset() before step().")
        if len(ended_before) and self.autoreset_mode is AutoresetMode.DISABLED:
            raise UsageError(f"Env {ended_before[0]} has ended. Call reset(options={{'reset_mask': ...}}) first.")
        self._episodes.step(values)
        if len(ended_before):
            self._episodes.reset(ended_before, self.np_random)
        rewards, terminated = batch.rewards.copy(), batch.done

        final: dict[str, Any] = {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and terminated.any():
            ended = np.flatnonzero(terminated)
            final_obs = np.full(self.num_envs, None, dtype=object)
            final_obs[ended] = np.fromiter(batch.observations[ended], dtype=object, count=len(ended))
            final = {"final_obs": final_obs, "final_info": self._infos(terminated)}
            final |= {"_final_obs": terminated.copy(), "_final_info": terminated.copy()}
            self._episodes.reset(ended, self.np_random)
        infos = self._infos(self._all) | final
        return batch.observations.copy(), rewards, terminated, np.zeros(self.num_envs, dtype=bool), infos

    def _infos(self, mask: Flags) -> dict[str, Any]:
        infos: dict[str, Any] = self._batch.figures()
        if self._episodes.has_masks:
            infos["action_mask"] = self._batch.action_masks().view(np.int8)
        infos.update(zip(self._mask_keys, mask[None].repeat(len(infos), axis=0), strict=False))
        return infos

    def render(self) -> Any:
        return tuple(map(self._episodes.render, range(self.num_envs))) if self.render_mode else None

    def close_extras(self, **kwargs: Any) -> None:
        self._batch.close()

    def action_masks(self) -> Flags:
        return self._episodes.action_masks()

    def order(self, index: int, *, previous: bool = False) -> dict[str, Any]:
        """The order of one env's episode, or of its episode before."""
        return self._episodes.order(index, previous=previous)

    def fills(self, index: int, *, previous: bool = False) -> pd.DataFrame:
        """The fills of one env's episode, or of its episode before."""
        return self._episodes.fills(index, previous=previous)
