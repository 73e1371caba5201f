"""An order env as a native Gymnasium vector env: one kernel call steps the whole batch."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from gym_exec._arrays import Flags, Floats
from gym_exec._envs import checked_autoreset_mode, split_reset_mask
from gym_exec.errors import UsageError
from gym_exec.order_env.episodes import Episodes, check_render_mode, checked_actions
from gym_exec.order_env.interface import Problem
from gym_exec.order_env.single import Observation, OrderEnv


class OrderVectorEnv(VectorEnv[Observation, Any, NDArray[Any]]):
    """Takes the single env's arguments, an ``autoreset_mode``, and a number of ``threads``.

    The envs draw from one stream of orders, so a pass covers each order once over the whole batch.
    """

    _problem_type: ClassVar[type[Problem]]
    metadata = {**OrderEnv.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012
    observation_names: tuple[str, ...]
    """The name of each column of the observation."""
    sees_the_future: bool
    """Whether the observation shows what has not yet happened, so that only a teacher may use it."""
    training_facts: dict[str, Any]
    """The data, dates and settings of this env. A snapshot keeps them, so that evaluation can check them."""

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
        self.num_envs = num_envs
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
        first_seed = seed[0] if isinstance(seed, list) else seed
        super().reset(seed=first_seed)
        if first_seed is not None:
            self._episodes.cycle.restart()
        if mask.any():
            self._episodes.reset(np.flatnonzero(mask), self.np_random, options)
        self._was_reset = True
        return self._batch.observations.copy(), self._infos(mask)

    def step(self, actions: Any) -> tuple[Observation, Floats, Flags, Flags, dict[str, Any]]:
        batch = self._batch
        values = checked_actions(actions, self.num_envs, self.single_action_space)
        ended_before = np.flatnonzero(batch.done)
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
        infos = self._infos(np.ones(self.num_envs, dtype=bool)) | final
        return batch.observations.copy(), rewards, terminated, np.zeros(self.num_envs, dtype=bool), infos

    def _infos(self, mask: Flags) -> dict[str, Any]:
        infos: dict[str, Any] = self._episodes.infos_by_key()
        if self._episodes.has_masks:
            infos["action_mask"] = self._batch.action_masks().astype(np.int8)
        # Gymnasium wants a mask of its own beside each key, which says which envs have that key.
        masks = mask[None].repeat(len(infos), axis=0)
        return infos | dict(zip([f"_{key}" for key in infos], masks, strict=True))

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
