"""The agents of one or more simulators as one batch: what the Gymnasium and Stable-Baselines3 vector envs share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_exec._arguments import whole_number
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.sim.errors import ProtocolError
from gym_exec.sim.inputs import ActionCheck, check_seed, encode_options
from gym_exec.sim.link import Link
from gym_exec.sim.protocol import MAX_AGENTS, RESET, STEP, UNSEEDED, Array
from gym_exec.sim.segment import AUTORESET, OPTIONS_SIZE
from gym_exec.sim.settings import Settings


class AgentBatch:
    def __init__(self, size: int, n_simulators: int | None, settings: Settings, *, autoreset: bool) -> None:
        self.size = whole_number("The number of envs", size, least=1, most=MAX_AGENTS)
        copies = 1 if n_simulators is None else whole_number("n_simulators", n_simulators, least=1, most=size)
        if size % copies:
            raise ArgumentError(f"{size} envs cannot be shared equally among {copies} simulators. Change either.")
        self._settings, self._autoreset = settings, autoreset
        self._wanted = size // copies
        first = self._first = self._connect()
        self.links = [first]
        self.observations, self.actions = first.observations, first.actions
        each = first.n_agents
        self.slices = [slice(start, start + each) for start in range(0, size, each)]
        try:
            if each != self._wanted and not (n_simulators is None and settings.command and size % each == 0):
                raise ArgumentError(
                    f"The simulator has {each} agents, and {self._wanted} were asked of it. "
                    f"Ask for {each} envs for each simulator."
                )
            while len(self.links) < len(self.slices):
                self.links.append(self.connect_another())
        except BaseException:
            self.close()
            raise
        self._no_values: Array = np.full(size, np.nan)
        self._checks = [ActionCheck(field, batch=(size,)) for field in self.actions.fields]

    def _connect(self) -> Link:
        link = Link(self._settings, self._wanted)
        link.memory().control[AUTORESET] = self._autoreset
        return link

    def connect_another(self) -> Link:
        """A link to one more simulator, which must be like the first."""
        link = self._connect()
        first, other = (
            (each.n_agents, each.observations.space, each.actions.space, each.info_keys, each.has_masks)
            for each in (self._first, link)
        )
        names = ([f.name for f in each.observations.fields + each.actions.fields] for each in (self._first, link))
        if first != other or next(names) != next(names):
            link.close()
            raise ProtocolError(
                "Every launch of a simulator must declare the same agents, spaces, info and masks. "
                f"The first declared {first} and a later one {other}."
            )
        return link

    def reset(self, seeds: Sequence[int | None], options: dict[str, Any] | None, chosen: Array) -> None:
        if len(seeds) != self.size:
            raise ArgumentError(f"There are {len(seeds)} seeds for {self.size} envs. Pass one each, or one number.")
        for seed in seeds:
            check_seed(seed)
        text = encode_options(options)
        if self._first.fresh.any() and not chosen.all():
            raise UsageError("The first reset must reset every env. Call it without reset_mask.")
        for link, part in zip(self.links, self.slices, strict=True):
            link.start_reset(seeds[part], text, chosen[part])
        self.finish()

    def check_actions(self, actions: Any) -> list[Array]:
        return [check(leaf) for check, leaf in zip(self._checks, self.actions.leaves(actions), strict=True)]

    def start_step(self, index: int, actions: list[Array], resetting: Array | None = None) -> None:
        """Wake one simulator. The agents in ``resetting`` begin a new episode instead of stepping."""
        link, part = self.links[index], self.slices[index]
        memory = link.memory()
        if link.fresh[0]:
            raise UsageError("step came before reset. Call reset first.")
        for target, values in zip(memory.action, actions, strict=True):
            target[:] = values[part]
        if resetting is None:
            memory.todo.fill(STEP)
        else:
            memory.todo[:] = np.where(resetting[part], RESET, STEP)
            memory.seeded.fill(UNSEEDED)
            memory.control[OPTIONS_SIZE] = memory.options[0] = 0
        link.start()

    def finish(self) -> None:
        for link in self.links:
            link.finish()

    def array(self, name: str) -> Array:
        """A copy of one of the segment's arrays, for all agents."""
        return _join([getattr(link.memory(), name) for link in self.links])

    def columns(self, name: str) -> list[Array]:
        """A copy of one of the segment's lists of arrays, for all agents."""
        return [_join(parts) for parts in zip(*(getattr(link.memory(), name) for link in self.links), strict=True)]

    def info(self, *, final: bool = False) -> dict[str, Array]:
        """A copy of each info column, for all agents. It is NaN for those whose simulator has not named that key."""
        columns: dict[str, Array] = {}
        for link, part in zip(self.links, self.slices, strict=True):
            memory = link.memory()
            for key, values in (memory.final_info if final else memory.info).items():
                if key not in columns:
                    columns[key] = self._no_values.copy()
                columns[key][part] = values
        return columns

    def action_masks(self) -> Array:
        return _join([link.action_masks() for link in self.links])

    @property
    def pids(self) -> list[int | None]:
        return [link.pid for link in self.links]

    def close(self) -> None:
        for link in self.links:
            link.close()


def _join(parts: Sequence[Array]) -> Array:
    return parts[0].copy() if len(parts) == 1 else np.concatenate(parts)
