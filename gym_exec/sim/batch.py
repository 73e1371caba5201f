"""The agents of one or more simulators as one batch: what the Gymnasium and Stable-Baselines3 vector envs share."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gym_exec._arguments import one_of, whole_number
from gym_exec._arrays import Array
from gym_exec._monitors import guard_callers
from gym_exec._restart import EnvContext, EnvFailedError, Lineage, NonFiniteError, require_finite
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.sim.access import Access
from gym_exec.sim.errors import ProtocolError, SimulatorError
from gym_exec.sim.launch import Settings
from gym_exec.sim.link import Link, check_seed
from gym_exec.sim.protocol import MAX_AGENTS, RESET, STEP, UNSEEDED
from gym_exec.sim.segment import AUTORESET, OPTIONS_SIZE, Segment
from gym_exec.sim.spaces import ActionCheck


class Seen(NamedTuple):
    """Copies of what all agents are shown: an array for each field of the observation, and one for each info key."""

    observation: list[Array]
    info: dict[str, Array]
    """NaN where an agent has no value."""

    def copy(self) -> "Seen":
        return Seen([array.copy() for array in self.observation], {key: row.copy() for key, row in self.info.items()})

    def with_rows(self, agents: Array, other: "Seen") -> "Seen":
        """Itself, after the rows of ``agents`` are overwritten with the other's."""
        for own, theirs in zip(self.observation, other.observation, strict=True):
            own[agents] = theirs[agents]
        for key in self.info | other.info:
            self.info[key] = np.where(agents, other.info.get(key, np.nan), self.info.get(key, np.nan))
        return self


class Step(NamedTuple):
    seen: Seen
    reward: Array
    terminated: Array
    truncated: Array
    final: Seen | None = None
    """With autoreset, if any episode has ended: what its agent was shown last."""
    restarted: Array | None = None
    """The agents for which this is a cut step: their simulator was relaunched, or says so in its own info."""


class AgentBatch:
    """A step is ``start_step``, which wakes every simulator, and then ``finish_step``, which waits for them."""

    def __init__(self, size: int, n_simulators: int | None, settings: Settings, *, autoreset: bool) -> None:
        self.size = whole_number("The number of envs", size, least=1, most=MAX_AGENTS)
        copies = 1 if n_simulators is None else whole_number("n_simulators", n_simulators, least=1, most=size)
        if size % copies:
            raise ArgumentError(f"{size} envs cannot be shared equally among {copies} simulators. Change either.")
        self._settings, self._autoreset = settings, autoreset
        self._wanted = size // copies
        first = self._connect()
        self.links = [first]
        self.observations, self.actions, self.offer = first.observations, first.actions, first.offer
        self.render_mode, self.access = settings.render_mode, Access()
        each = first.n_agents
        self.slices = [slice(start, start + each) for start in range(0, size, each)]
        try:
            can_launch_more = n_simulators is None and settings.command and size % each == 0
            if each != self._wanted and not can_launch_more:
                raise ArgumentError(
                    f"The simulator has {each} agents, and {self._wanted} were asked of it. "
                    f"Ask for {each} envs for each simulator."
                )
            while len(self.links) < len(self.slices):
                self.links.append(self.connect_another())
        except BaseException:
            self.close()
            raise
        self.lineages: list[Lineage] = []  # one for each simulator, if they are relaunched
        self._no_values: Array = np.full(size, np.nan)
        self._checks = [ActionCheck(field, batch=(size,)) for field in self.actions.fields]

    def _connect(self) -> Link:
        link = Link(self._settings, self._wanted)
        link.memory().control[AUTORESET] = self._autoreset
        return link

    def connect_another(self) -> Link:
        """A link to one more simulator, which must be like the first."""
        link = self._connect()
        first, other = _declared(self.links[0]), _declared(link)
        if first != other:
            link.close()
            raise ProtocolError(
                "Every launch of a simulator must declare the same agents, spaces, info, masks and offer. "
                f"The first declared {first} and a later one {other}."
            )
        return link

    def reset(self, seeds: Sequence[int | None], options: Sequence[bytes], chosen: Array) -> Seen:
        """Reset the ``chosen`` agents. Each agent has a seed, and options from ``encode_options``."""
        self._start_reset(seeds, options, chosen)
        return self._read()

    def _start_reset(self, seeds: Sequence[int | None], options: Sequence[bytes], chosen: Array) -> None:
        if len(seeds) != self.size:
            raise ArgumentError(f"There are {len(seeds)} seeds for {self.size} envs. Pass one each, or one number.")
        for seed in seeds:
            check_seed(seed)
        guard_callers()
        for link, part in zip(self.links, self.slices, strict=True):
            with suppress(SimulatorError):  # The link keeps its failure, and the wait meets it again.
                link.start_resets(seeds[part], options[part], chosen[part])

    def start_step(self, actions: Any, resetting: Array | None = None) -> None:
        """The agents in ``resetting`` begin a new episode instead of stepping."""
        checked = [check(leaf) for check, leaf in zip(self._checks, self.actions.leaves(actions), strict=True)]
        for index in range(len(self.links)):
            try:  # noqa: SIM105 - `suppress` is slow, and this runs on every step
                self._start_step(index, checked, resetting)
            except SimulatorError:
                pass  # As in `_start_reset`.

    def _start_step(self, index: int, actions: list[Array], resetting: Array | None) -> None:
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

    def finish_step(self, resetting: Array | None = None) -> Step:
        memories = [link.memory() for link in self.links]
        reward = _join([memory.reward.copy() for memory in memories])
        terminated = _join([memory.terminated.astype(bool) for memory in memories])
        truncated = _join([memory.truncated.astype(bool) for memory in memories])
        if resetting is not None:
            reward[resetting] = terminated[resetting] = truncated[resetting] = 0
        has_final = self._autoreset and np.count_nonzero(terminated | truncated)
        seen, final = self._read(), self._read(final=True) if has_final else None
        restarted = None
        if "restarted" in seen.info:  # as from a served env in AutoRestart
            restarted = np.where(terminated | truncated, (final or seen).info["restarted"], seen.info["restarted"]) > 0
        return Step(seen, reward, terminated, truncated, final, restarted)

    def unread_outcome(self) -> tuple[Array, Array]:
        """The rewards and episode ends of a step that Ctrl-C cut short. A failure is left for the next step to find."""
        reward, ended = np.zeros(self.size), np.zeros(self.size, bool)
        for link, part in zip(self.links, self.slices, strict=True):
            with suppress(SimulatorError):
                memory = link.memory()
                reward[part], ended[part] = memory.reward, memory.terminated | memory.truncated
        return reward, ended

    def _read(self, *, final: bool = False) -> Seen:
        if len(self.links) == 1:
            return _shown(self.links[0].memory(), final).copy()
        observations, info = [], {}
        for link, part in zip(self.links, self.slices, strict=True):
            shown = _shown(link.memory(), final)
            observations.append(shown.observation)
            for key, values in shown.info.items():
                if key not in info:
                    info[key] = self._no_values.copy()
                info[key][part] = values
        return Seen([np.concatenate(parts) for parts in zip(*observations, strict=True)], info)

    def frames(self) -> list[Array]:
        return [frame for index in range(len(self.links)) for frame in self._draw(index)]

    def _draw(self, index: int) -> list[Array]:
        link = self.links[index]
        return [link.draw(agent) for agent in range(link.n_agents)]

    def action_masks(self) -> Array:
        return _join([link.action_masks() for link in self.links])

    def info_masks(self) -> Array | None:
        masks = [mask for link in self.links if (mask := link.info_masks()) is not None]
        return _join(masks) if masks else None

    def close(self) -> None:
        for link in self.links:
            link.close()


def _declared(link: Link) -> tuple[Any, ...]:
    # Dict spaces are equal whatever the order of their keys, but the order of the fields matters.
    order = [field.label for field in link.observations.fields + link.actions.fields]
    return link.n_agents, link.observations.space, link.actions.space, order, link.info_keys, link.has_masks, link.offer


def _shown(memory: Segment, final: bool) -> Seen:
    """Views, which the next turn overwrites."""
    return Seen(memory.final_observation, memory.final_info) if final else Seen(memory.observation, memory.info)


def _join(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class RelaunchingBatch(AgentBatch):
    """A simulator that fails is launched again, by the rules of ``AutoRestart``. Only its agents get a cut step."""

    def __init__(self, size: int, n_simulators: int | None, settings: Settings, *, autoreset: bool) -> None:
        super().__init__(size, n_simulators, settings, autoreset=autoreset)
        self.lineages = [Lineage(EnvContext(worker_index=i, slot=part.start)) for i, part in enumerate(self.slices)]
        # Simulators whose agents have lost their episodes, and have not had the cut step that says so.
        self._lost: set[int] = set()
        # A copy, since a simulator that dies in a step may leave half a result in the shared memory.
        self._last_seen = self._read()
        self._is_closed = False

    def reset(self, seeds: Sequence[int | None], options: Sequence[bytes], chosen: Array) -> Seen:
        self._start_reset(seeds, options, chosen)
        for index, part in enumerate(self.slices):
            self.lineages[index].request_seed(next((seed for seed in seeds[part] if seed is not None), None))
            try:
                require_finite(self.links[index].finish().observation)
            except (SimulatorError, NonFiniteError) as error:
                self._relaunch(index, error, "reset", options[part])
            self.lineages[index].reset_succeeded()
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
                self.lineages[index].step_succeeded()
        step = super().finish_step(resetting)
        if self._lost:
            lost = self._lost_agents()
            step = self._with_cut(step, lost if resetting is None else lost & ~resetting)
        self._last_seen = step.seen.copy()
        self._lost.clear()
        return step

    def _with_cut(self, step: Step, cut: Array) -> Step:
        step.reward[cut], step.terminated[cut], step.truncated[cut] = 0.0, False, True
        step = step._replace(restarted=cut if step.restarted is None else cut | step.restarted)
        if self._autoreset:
            return step._replace(final=self._read(final=True).with_rows(cut, self._last_seen))
        return step._replace(seen=step.seen.with_rows(cut, self._last_seen))

    def _draw(self, index: int) -> list[Array]:
        """The agents of a simulator that fails as it draws get their cut step next."""
        while True:
            try:
                return super()._draw(index)
            except SimulatorError as error:
                self._relaunch(index, error, "render", [b""] * self.links[index].n_agents)

    def _lost_agents(self) -> Array:
        return np.isin(np.arange(self.size) // self.links[0].n_agents, list(self._lost))

    def _relaunch(self, index: int, error: Exception, phase: str, options: Sequence[bytes]) -> None:
        """The failed link stays in its place until its successor has been reset, so Ctrl-C only puts the work off."""
        if self._is_closed:
            raise error
        self._lost.add(index)
        self.links[index].abandon(str(error))
        lineage = self.lineages[index]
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


class BatchStatus:
    """What both vector envs tell of their simulators."""

    _batch: AgentBatch

    @property
    def pids(self) -> list[int | None]:
        """The process id of each launched simulator."""
        return [link.pid for link in self._batch.links]

    @property
    def dt(self) -> float | None:
        """The seconds that a step stands for, if the simulator tells."""
        return self._batch.offer.dt

    @property
    def observation_names(self) -> tuple[str, ...] | None:
        """The names of the flattened observation's columns, if the simulator tells."""
        return self._batch.offer.observation_names

    @property
    def restarts(self) -> int:
        """How often a simulator has been relaunched."""
        return sum(lineage.restarts for lineage in self._batch.lineages)


def make_batch(
    size: int, n_simulators: int | None, on_failure: str, kwargs: dict[str, Any], *, autoreset: bool
) -> AgentBatch:
    kind = AgentBatch if one_of("on_failure", on_failure, ("raise", "restart")) == "raise" else RelaunchingBatch
    return kind(size, n_simulators, Settings(**kwargs), autoreset=autoreset)
