"""``ExternalSim-v0`` as a Gymnasium ``VectorEnv``: every agent of a simulator in one round trip."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from gym_exec._arrays import Array
from gym_exec._envs import AutoresetMode, checked_autoreset_mode, split_reset_mask
from gym_exec.errors import UsageError
from gym_exec.sim.batch import BatchStatus, Seen, make_batch
from gym_exec.sim.link import check_seed, encode_options


class ExternalSimVectorEnv(BatchStatus, VectorEnv[Any, Any, Array]):
    """Takes the arguments of ``ExternalSimEnv``, and:

    - ``n_simulators``: how many processes share the envs. ``None`` asks one simulator for all of them, and launches
      more copies if its number of agents is fixed. They step in parallel.
    - ``autoreset_mode``: any of Gymnasium's three.
    - ``on_failure``: ``"restart"`` relaunches a simulator that fails or returns NaN, by the rules of ``AutoRestart``.
      Its agents' episodes end as truncated, with ``info["restarted"]`` set. Keep those steps out of learning.
    """

    def __init__(
        self,
        num_envs: int = 1,
        *,
        n_simulators: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        on_failure: Literal["raise", "restart"] = "raise",
        **kwargs: Any,
    ) -> None:
        mode = self._mode = checked_autoreset_mode(autoreset_mode)
        self._batch = make_batch(num_envs, n_simulators, on_failure, kwargs, autoreset=mode == AutoresetMode.SAME_STEP)
        self._reports_restarts = on_failure == "restart"
        self.render_mode = self._batch.render_mode
        self.metadata = self._batch.offer.metadata | {"autoreset_mode": mode}
        self.num_envs = self._batch.size
        self.single_observation_space = self._batch.observations.space
        self.single_action_space = self._batch.actions.space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._ended: Array = np.zeros(self.num_envs, bool)
        self._all: Array = np.ones(self.num_envs, bool)
        self._is_stepping = False

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        batch = self._batch
        seeds: list[Any]
        if isinstance(seed, (Sequence, np.ndarray)):
            seeds = list(seed)
        else:
            check_seed(seed)
            seeds = [None if seed is None else int(seed) + agent for agent in range(self.num_envs)]
        chosen, options = split_reset_mask(options, self.num_envs, is_first=bool(batch.links[0].fresh.any()))
        with batch.access:
            self._catch_up()
            seen = batch.reset(seeds, [encode_options(options)] * self.num_envs, chosen)
            if isinstance(seed, Integral):
                super().reset(seed=int(seed))
            self._ended = self._ended & ~chosen
            return batch.observations.nest(seen.observation), self._infos(seen, None, chosen) | self._masks(chosen)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        with self._batch.access:
            return self._step(actions)

    def _step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        batch = self._batch
        self._catch_up()
        resetting = self._ended if np.count_nonzero(self._ended) else None
        if resetting is not None and self._mode == AutoresetMode.DISABLED:
            raise UsageError(
                f"Env {resetting.argmax()} has ended and autoreset is disabled. "
                "Call reset(options={'reset_mask': ...}) first."
            )
        self._is_stepping = self._mode != AutoresetMode.SAME_STEP
        batch.start_step(actions, resetting)
        seen, rewards, terminated, truncated, final, restarted = batch.finish_step(resetting)
        ended = terminated | truncated
        if self._is_stepping:
            self._ended, self._is_stepping = ended, False
        infos = self._infos(seen, restarted) | self._masks()
        if final is not None:
            agents, finals = ended.nonzero()[0], np.full(self.num_envs, None, object)
            rows = batch.observations.copy_rows(final.observation, agents)
            for agent, row in zip(agents.tolist(), rows, strict=True):
                finals[agent] = row
            infos |= {"final_obs": finals, "_final_obs": ended}
            infos |= {"final_info": self._infos(final, restarted, ended), "_final_info": ended.copy()}
        return batch.observations.nest(seen.observation), rewards, terminated, truncated, infos

    def _catch_up(self) -> None:
        """An episode may have ended in a step that Ctrl-C cut short, and its agent must not be stepped again."""
        if self._is_stepping:
            self._ended, self._is_stepping = self._ended | self._batch.unread_outcome()[1], False

    def _infos(self, seen: Seen, restarted: Array | None, chosen: Array | None = None) -> dict[str, Any]:
        """Gymnasium's batched info: beside each key, ``_key`` says which envs have a value."""
        infos = {}
        for key, column in seen.info.items():
            present = ~np.isnan(column) if chosen is None else ~np.isnan(column) & chosen
            if np.count_nonzero(present):
                column[~present] = 0.0
                infos[key], infos[f"_{key}"] = column, present
        if self._reports_restarts or "restarted" in infos or restarted is not None:
            infos["restarted"] = np.zeros(self.num_envs, bool) if restarted is None else restarted.copy()
            infos["_restarted"] = self._present(chosen)
        return infos

    def _masks(self, chosen: Array | None = None) -> dict[str, Any]:
        masks = self._batch.info_masks()
        return {} if masks is None else {"action_mask": masks, "_action_mask": self._present(chosen)}

    def _present(self, chosen: Array | None) -> Array:
        return (self._all if chosen is None else chosen).copy()

    def action_masks(self) -> Array:
        """Which discrete choices are allowed now, a row for each env."""
        with self._batch.access:
            return self._batch.action_masks()

    def render(self) -> tuple[Any, ...] | None:
        """A frame for each env; ``None`` without a ``render_mode``."""
        with self._batch.access:
            return tuple(self._batch.frames()) if self.render_mode else None

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "_batch"):  # Older Gymnasiums also close an env whose constructor raised.
            with self._batch.access.to_close():
                self._batch.close()
