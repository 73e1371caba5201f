"""``ExternalSim-v0`` as a Gymnasium ``VectorEnv``: every agent of a simulator in one round trip."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gym_exec.errors import ArgumentError, UsageError, suggest
from gym_exec.sim.batch import AgentBatch
from gym_exec.sim.inputs import check_seed
from gym_exec.sim.protocol import Array
from gym_exec.sim.settings import Settings


class ExternalSimVectorEnv(VectorEnv[Any, Any, Array]):
    """Takes the arguments of ``ExternalSimEnv``, and:

    - ``n_simulators``: how many processes share the envs. ``None`` asks one simulator for all of them, and launches
      more copies if its number of agents is fixed.
    - ``autoreset_mode``: any of Gymnasium's three.
    """

    def __init__(
        self,
        num_envs: int = 1,
        *,
        n_simulators: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **kwargs: Any,
    ) -> None:
        try:
            mode = self._mode = AutoresetMode(autoreset_mode)
        except ValueError:
            advice = suggest(str(autoreset_mode), [known.value for known in AutoresetMode])
            raise ArgumentError(f"autoreset_mode is {autoreset_mode!r}. {advice}") from None
        self._batch = AgentBatch(num_envs, n_simulators, Settings(**kwargs), autoreset=mode == AutoresetMode.SAME_STEP)
        self.metadata = {"render_modes": [], "autoreset_mode": mode}
        self.num_envs = self._batch.size
        self.single_observation_space = self._batch.observations.space
        self.single_action_space = self._batch.actions.space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._ended: Array = np.zeros(self.num_envs, bool)

    @property
    def pids(self) -> list[int | None]:
        """The process id of each launched simulator."""
        return self._batch.pids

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
        options = dict(options or {})
        chosen = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise ArgumentError(f"reset_mask is {chosen!r}. Pass an array of {self.num_envs} booleans.")
        batch.reset(seeds, options, chosen)
        if isinstance(seed, Integral):
            super().reset(seed=int(seed))
        self._ended &= ~chosen
        return batch.observations.nest(batch.columns("observation")), _mark_present(batch.info(), chosen)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        batch = self._batch
        checked = batch.check_actions(actions)
        resetting = self._ended if np.count_nonzero(self._ended) else None
        if resetting is not None and self._mode == AutoresetMode.DISABLED:
            raise UsageError(
                f"Env {resetting.argmax()} has ended and autoreset is disabled. "
                "Call reset(options={'reset_mask': ...}) first."
            )
        for index in range(len(batch.links)):
            batch.start_step(index, checked, resetting)
        batch.finish()

        rewards, terminated, truncated = (
            batch.array("reward"),
            batch.array("terminated") != 0,
            batch.array("truncated") != 0,
        )
        if resetting is not None:
            rewards[resetting] = terminated[resetting] = truncated[resetting] = 0
        ended = terminated | truncated
        infos = _mark_present(batch.info())
        if self._mode != AutoresetMode.SAME_STEP:
            self._ended = ended
        elif np.count_nonzero(ended):
            agents, finals = ended.nonzero()[0], np.full(self.num_envs, None, object)
            rows = batch.observations.copy_rows(batch.columns("final_observation"), agents)
            for agent, row in zip(agents.tolist(), rows, strict=True):
                finals[agent] = row
            infos |= {"final_obs": finals, "_final_obs": ended}
            infos |= {"final_info": _mark_present(batch.info(final=True), ended), "_final_info": ended.copy()}
        return batch.observations.nest(batch.columns("observation")), rewards, terminated, truncated, infos

    def action_masks(self) -> Array:
        """Which discrete choices are allowed now, a row for each env."""
        return self._batch.action_masks()

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "_batch"):  # Older Gymnasiums also close an env whose constructor raised.
            self._batch.close()


def _mark_present(columns: dict[str, Array], chosen: Array | None = None) -> dict[str, Any]:
    """Gymnasium's batched info: beside each key, ``_key`` says which envs have a value."""
    infos = {}
    for key, column in columns.items():
        present = ~np.isnan(column) if chosen is None else ~np.isnan(column) & chosen
        if np.count_nonzero(present):
            column[~present] = 0.0
            infos[key], infos[f"_{key}"] = column, present
    return infos
