"""ExecOrder-v0 as a native Gymnasium vector env: one kernel call steps the whole batch."""

from typing import Any

import numpy as np
import pandas as pd
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError, UsageError, suggest
from gym_exec.execution.envs.actions import action_space, checked_actions
from gym_exec.execution.envs.batch import DealtBatch, describe_order, fills_table
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.envs.render import check_render_mode, render_episode
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.envs.single import ExecOrderEnv, Observation
from gym_exec.execution.kernel.records import INFO_KEYS, Floats

Flags = NDArray[np.bool_]
_MASK_KEYS = tuple(f"_{key}" for key in INFO_KEYS)


class ExecOrderVectorEnv(VectorEnv[Observation, Any, NDArray[Any]]):
    """Takes the arguments of ``ExecOrderEnv``, an ``autoreset_mode``, and a number of ``threads``.

    The envs draw from one stream of orders, so a pass covers each order once over the whole batch.
    """

    metadata = {**ExecOrderEnv.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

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
        self.autoreset_mode = _autoreset_mode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        problem = Problem(Settings.from_kwargs(**arguments))
        self._batch = DealtBatch(problem, num_envs, split=problem.settings.split, threads=threads)
        self._was_reset = False
        self.num_envs = num_envs
        self.observation_names = problem.observation_names
        self.sees_the_future = problem.sees_the_future
        self.single_observation_space = problem.observation_space()
        self.single_action_space = action_space(problem.settings.action)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, dtype=bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise ArgumentError(f"options['reset_mask'] must be {self.num_envs} booleans, not {mask!r}.")
        if not (self._was_reset or mask.all()):
            raise UsageError("The first reset() must reset every env.")
        first_seed = seed[0] if isinstance(seed, list) else seed
        super().reset(seed=first_seed)
        if first_seed is not None:
            self._batch.cycle.restart()
        if mask.any():
            self._batch.reset(np.flatnonzero(mask), self.np_random, options)
        self._was_reset = True
        return self._batch.slots.observations.copy(), self._infos(mask)

    def step(self, actions: Any) -> tuple[Observation, Floats, Flags, Flags, dict[str, Any]]:
        batch = self._batch
        values = checked_actions(actions, self.num_envs, batch.problem.settings.action)
        ended_before = np.flatnonzero(batch.done)
        if not self._was_reset:
            raise UsageError("No episode is running. Call reset() before step().")
        if len(ended_before) and self.autoreset_mode is AutoresetMode.DISABLED:
            raise UsageError(f"Env {ended_before[0]} has ended. Call reset(options={{'reset_mask': ...}}) first.")
        batch.step(values)
        if len(ended_before):
            batch.reset(ended_before, self.np_random)
        rewards, terminated = batch.slots.rewards.copy(), batch.done

        final: dict[str, Any] = {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and terminated.any():
            ended = np.flatnonzero(terminated)
            final_obs = np.full(self.num_envs, None, dtype=object)
            final_obs[ended] = np.fromiter(batch.slots.observations[ended], dtype=object, count=len(ended))
            final = {"final_obs": final_obs, "final_info": self._infos(terminated)}
            final |= {"_final_obs": terminated.copy(), "_final_info": terminated.copy()}
            batch.reset(ended, self.np_random)
        infos = self._infos(np.ones(self.num_envs, dtype=bool)) | final
        return batch.slots.observations.copy(), rewards, terminated, np.zeros(self.num_envs, dtype=bool), infos

    def _infos(self, mask: Flags) -> dict[str, Any]:
        infos = dict(zip(INFO_KEYS, self._batch.slots.infos.T.copy(), strict=True))
        return infos | dict(zip(_MASK_KEYS, np.tile(mask, (len(INFO_KEYS), 1)), strict=True))

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return tuple(render_episode(self._batch.problem.market, *self._batch.episode(i)) for i in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        self._batch.close()

    def action_masks(self) -> Flags:
        return self._batch.action_masks()

    def order(self, index: int, *, previous: bool = False) -> dict[str, Any]:
        """The order of one env's episode, or of its episode before."""
        return describe_order(self._batch.problem.market, self._batch.episode(index, previous=previous)[0])

    def fills(self, index: int, *, previous: bool = False) -> pd.DataFrame:
        """The per-bar fills of one env's episode, or of its episode before."""
        return fills_table(self._batch.problem.market, *self._batch.episode(index, previous=previous))


def _autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(given)
    except ValueError:
        known = [mode.value for mode in AutoresetMode]
        raise ArgumentError(f"autoreset_mode={given!r} is not known. {suggest(str(given), known)}") from None
