"""A batch of agents that outlives its simulators: one that fails is launched again, and the others carry on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_exec._arguments import one_of
from gym_exec._arrays import Array
from gym_exec._restart import EnvContext, EnvFailedError, Lineage, NonFiniteError, require_finite
from gym_exec.errors import ArgumentError
from gym_exec.sim.batch import AgentBatch, Seen, Step
from gym_exec.sim.errors import SimulatorError
from gym_exec.sim.link import Link
from gym_exec.sim.settings import Settings


def make_batch(
    size: int, n_simulators: int | None, on_failure: str, kwargs: dict[str, Any], *, autoreset: bool
) -> AgentBatch:
    kind = AgentBatch if one_of("on_failure", on_failure, ("raise", "restart")) == "raise" else RelaunchingBatch
    return kind(size, n_simulators, Settings(**kwargs), autoreset=autoreset)


class RelaunchingBatch(AgentBatch):
    """Follows the rules of ``AutoRestart``. The agents of a failed simulator get a cut step."""

    def __init__(self, size: int, n_simulators: int | None, settings: Settings, *, autoreset: bool) -> None:
        super().__init__(size, n_simulators, settings, autoreset=autoreset)
        self._lineages = [Lineage(EnvContext(worker_index=i, slot=part.start)) for i, part in enumerate(self.slices)]
        # Simulators whose agents have lost their episodes, and have not had the cut step that says so.
        self._lost: set[int] = set()
        # A copy, since a simulator that dies in a step may leave half a result in the shared memory.
        self._last_seen = self._read()
        self._is_closed = False

    @property
    def restarts(self) -> int:
        return sum(lineage.restarts for lineage in self._lineages)

    def reset(self, seeds: Sequence[int | None], options: Sequence[bytes], chosen: Array) -> Seen:
        self._start_reset(seeds, options, chosen)
        for index, part in enumerate(self.slices):
            self._lineages[index].request_seed(next((seed for seed in seeds[part] if seed is not None), None))
            try:
                require_finite(self.links[index].finish().observation)
            except (SimulatorError, NonFiniteError) as error:
                self._relaunch(index, error, "reset", options[part])
            self._lineages[index].reset_succeeded()
            if chosen[part].all():
                self._lost.discard(index)
        seen = self._read().with_rows(self._lost_agents() & ~chosen, self._last_seen)
        self._last_seen = seen.copy()
        return seen

    def _start_step(self, index: int, actions: list[Array], resetting: Array | None) -> None:
        if index not in self._lost:
            super()._start_step(index, actions, resetting)

    def finish_step(self, resetting: Array | None = None) -> Step:
        for index, link in enumerate(self.links):
            try:
                memory = link.finish()
                require_finite([memory.observation, memory.final_observation], memory.reward.sum())
            except (SimulatorError, NonFiniteError) as error:
                self._relaunch(index, error, "step", [b""] * link.n_agents)
            if index not in self._lost:
                self._lineages[index].step_succeeded()
        step = super().finish_step(resetting)
        if self._lost:
            step = self._with_cut(step, self._lost_agents() & (True if resetting is None else ~resetting))
        self._last_seen = step.seen.copy()
        self._lost.clear()
        return step

    def _with_cut(self, step: Step, cut: Array) -> Step:
        step.reward[cut], step.terminated[cut], step.truncated[cut] = 0.0, False, True
        if self._autoreset:
            return step._replace(final=self._read(final=True).with_rows(cut, self._last_seen), restarted=cut)
        return step._replace(seen=step.seen.with_rows(cut, self._last_seen), restarted=cut)

    def _lost_agents(self) -> Array:
        return np.isin(np.arange(self.size) // self.links[0].n_agents, list(self._lost))

    def _relaunch(self, index: int, error: Exception, phase: str, options: Sequence[bytes]) -> None:
        """The failed link stays in its place until its successor has been reset, so Ctrl-C only puts the work off."""
        if self._is_closed:
            raise error
        self._lost.add(index)
        self.links[index].abandon(str(error))
        lineage = self._lineages[index]
        while True:
            try:
                lineage.fail_and_pause(error, phase, f"simulator {index}")
            except EnvFailedError:
                self.close()
                raise
            try:
                phase = "build"
                link = self.connect_another()
                phase = "reset"
                _reset_new(link, lineage.seed, options)
            except (SimulatorError, NonFiniteError, ArgumentError) as another:  # A program being rebuilt cannot be run.
                error = another
            else:
                self.links[index] = link
                return lineage.reset_succeeded()

    def close(self) -> None:
        self._is_closed = True
        super().close()


def _reset_new(link: Link, seed: int | None, options: Sequence[bytes]) -> None:
    try:
        seeds = [None if seed is None else seed + agent for agent in range(link.n_agents)]
        link.start_resets(seeds, options, np.ones(link.n_agents, bool))
        require_finite(link.finish().observation)
    except BaseException:
        link.close()
        raise
