"""Play a list of jobs to their ends, all at once. Baselines and learned policies are both measured this way."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_exec.execution.envs.batch import Batch
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.kernel.records import INFO_KEYS, SHORTFALL, Bars, Floats

Jobs = NDArray[np.void]

_CHUNK_JOBS = 1024  # bounds the memory of tapes and observation tables


class Played(NamedTuple):
    """A row for each job."""

    infos: Floats  # by INFO_KEYS
    fills: Floats  # by bar of the day

    def figure(self, key: str) -> Floats:
        return self.infos[:, INFO_KEYS.index(key)]


Player = Callable[[Jobs], Played]


def chunks(jobs: Jobs) -> Iterable[Jobs]:
    return (jobs[start : start + _CHUNK_JOBS] for start in range(0, len(jobs), _CHUNK_JOBS))


def play_all(player: Player, jobs: Jobs) -> Played:
    return Played(*(np.concatenate(parts) for parts in zip(*map(player, chunks(jobs)), strict=True)))


def begin(problem: Problem, jobs: Jobs, *, bars: Bars | None = None, **rule_changes: Any) -> Batch:
    """A batch with one job in each slot. With changed rules it is a baseline's, and gets no opt-in observations."""
    rules = problem.rules.copy()
    for name, value in {"reward": SHORTFALL, **rule_changes}.items():  # the cheapest reward, as none is read
        rules[name] = value
    batch = Batch(problem, len(jobs), rules=rules, bars=bars, with_extras=not rule_changes)
    slots = np.arange(len(jobs))
    batch.begin(slots, jobs, slots)
    return batch


def finish(batch: Batch, act: Callable[[int], Floats]) -> Played:
    """``act`` gives every slot's action for a step's number. Those of finished slots are ignored."""
    step = 0
    while not batch.done.all():
        batch.step(np.ascontiguousarray(act(step), dtype=np.float64))
        step += 1
    jobs, episodes = batch.slots.jobs, batch.slots.episodes
    fills = batch.slots.fills[np.arange(batch.size), episodes["bank"]]
    return Played(batch.slots.infos.copy(), np.where(between(jobs["first_bar"], episodes["bar"], fills), fills, 0.0))


def between(first: NDArray[np.int64], end: NDArray[np.int64], matrix: NDArray[Any]) -> NDArray[np.bool_]:
    """For each row of a matrix, which of its bars lie in a range."""
    bars = np.arange(matrix.shape[1])
    return (bars >= first[:, None]) & (bars < end[:, None])


def at_next_bar(batch: Batch, matrix: Floats) -> Floats:
    """Each slot's value for the bar that is about to open."""
    bars = np.minimum(batch.slots.episodes["bar"], matrix.shape[1] - 1)
    return np.asarray(matrix[np.arange(batch.size), bars])
