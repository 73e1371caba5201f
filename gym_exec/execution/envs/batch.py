"""A batch of episodes: the one Python layer over the kernel, under all three kinds of env and under evaluation."""

import os
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError, UsageError, suggest
from gym_exec.execution.envs.actions import action_masks
from gym_exec.execution.envs.observations import ExtraObservations
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.kernel.agent_view import OBSERVATION_NAMES
from gym_exec.execution.kernel.episodes import begin_episodes, step_episodes
from gym_exec.execution.kernel.liquidity import TAPE_ROWS
from gym_exec.execution.kernel.records import EPISODE, INFO_KEYS, JOB, SHORTCUT, Bars, Floats, Slots
from gym_exec.market.market import Market, clock_text, date_text
from gym_exec.market.orders import OrderCycle

Indices = NDArray[np.int64]


class Batch:
    """``size`` slots, each playing one job at a time. Its outputs are overwritten in place, so callers copy them."""

    def __init__(
        self,
        problem: Problem,
        size: int,
        *,
        threads: int = 1,
        rules: NDArray[np.void] | None = None,
        bars: Bars | None = None,
        with_extras: bool = True,
    ) -> None:
        """Baselines pass ``rules`` or ``bars`` of their own, and need no opt-in observations."""
        for name, count in (("The number of envs", size), ("threads", threads)):
            if not isinstance(count, int | np.integer) or count < 1:
                raise ArgumentError(f"{name} must be a whole number of at least 1, not {count!r}.")
        self.problem, self.size = problem, size
        self.rules = problem.rules if rules is None else rules
        self._own_bars = bars
        self._threads = min(threads, size)
        self._pool: tuple[int, ThreadPoolExecutor] | None = None
        self._extras = ExtraObservations(problem.groups, size) if problem.groups and with_extras else None
        n_bars = problem.market.n_bars
        self.slots = Slots(
            jobs=np.zeros(size, JOB),
            previous_jobs=np.zeros(size, JOB),
            episodes=np.zeros(size, EPISODE),
            tapes=np.zeros((size, TAPE_ROWS, n_bars)),
            shortcuts=np.zeros((size, -(-n_bars // self.rules["bars_per_step"][0])), SHORTCUT),
            fills=np.zeros((size, 2, n_bars)),
            observations=np.zeros((size, len(problem.observation_names)), np.float32),
            rewards=np.zeros(size),
            infos=np.zeros((size, len(INFO_KEYS))),
        )
        self.slots.episodes["done"] = 1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}

    @property
    def bars(self) -> Bars:
        return self._own_bars or self.problem.bars

    @property
    def done(self) -> NDArray[np.bool_]:
        return self.slots.episodes["done"].astype(bool)

    def begin(self, indices: Indices, jobs: NDArray[np.void], picks: Indices) -> None:
        """Start ``jobs[picks]`` in the slots ``indices``."""
        bars, rules, slots = self.bars, self.rules, self.slots
        if self._threads == 1:
            begin_episodes(bars, rules, slots, jobs, picks, indices)
        else:
            self._share(lambda a, b: begin_episodes(bars, rules, slots, jobs, picks[a:b], indices[a:b]), len(indices))
        if self._extras:
            self._extras.begin(indices, slots.jobs[indices])
            self._observe_extras(self._extras, indices)

    def step(self, actions: Floats) -> None:
        bars, rules, slots = self.bars, self.rules, self.slots
        if self._threads == 1:
            step_episodes(bars, rules, slots, actions, 0, self.size)
        else:
            self._share(lambda first, stop: step_episodes(bars, rules, slots, actions, first, stop), self.size)
        if self._extras:
            self._observe_extras(self._extras, np.arange(self.size))

    def _observe_extras(self, extras: ExtraObservations, indices: Indices) -> None:
        bars = self.slots.episodes["bar"][indices]
        self.slots.observations[indices, len(OBSERVATION_NAMES) :] = extras.read(indices, bars)

    def _share(self, work: Callable[[int, int], None], count: int) -> None:
        """Split a range over threads; the kernel releases the GIL."""
        if self._pool is None or self._pool[0] != os.getpid():  # a forked child inherits the pool but not its threads
            self._pool = os.getpid(), ThreadPoolExecutor(self._threads - 1)
        own, *others = pairwise(count * part // self._threads for part in range(self._threads + 1))
        futures = [self._pool[1].submit(work, *bounds) for bounds in others]
        work(*own)
        for future in futures:
            future.result()

    def close(self) -> None:
        if self._pool is not None:
            self._pool[1].shutdown()
            self._pool = None

    def action_masks(self) -> NDArray[np.bool_]:
        return action_masks(self.problem.settings.action, self.slots.jobs, self.slots.episodes)

    def episode(self, slot: int, *, previous: bool = False) -> tuple[np.void, Floats]:
        """A slot's job, and its fills in the bars that have closed."""
        job = (self.slots.previous_jobs if previous else self.slots.jobs)[slot].copy()
        if job["amount"] == 0:
            raise UsageError("There is no such episode yet. Call reset() first.")
        state = self.slots.episodes[slot]
        bank, bar = (1 - state["bank"], state["previous_bar"]) if previous else (state["bank"], state["bar"])
        return job, self.slots.fills[slot, bank, job["first_bar"] : bar].copy()


class DealtBatch(Batch):
    """A batch that draws its own orders, as the envs do."""

    def __init__(self, problem: Problem, size: int, *, split: Any, threads: int = 1) -> None:
        super().__init__(problem, size, threads=threads)
        self.jobs = problem.jobs(problem.select(split, default="train"))
        for what, count in (+problem.skipped).items():
            warnings.warn(f"{count:,} {what}.", stacklevel=2)
        self.cycle = OrderCycle(len(self.jobs), shuffled=problem.settings.sampling == "random")

    def reset(self, indices: Indices, rng: np.random.Generator, options: Mapping[str, Any] | None = None) -> None:
        for name in (options or {}).keys() - {"order"}:
            raise ArgumentError(f"reset() has no option {name!r}. {suggest(name, ['order'])}")
        order = options.get("order") if options else None
        if order is None:
            self.begin(indices, self.jobs, self.cycle.draw(len(indices), rng))
            return
        orders = list(order) if isinstance(order, list | tuple) else [order] * len(indices)
        if len(orders) != len(indices):
            raise ArgumentError(f"options['order'] lists {len(orders)} orders for {len(indices)} envs.")
        self.begin(indices, self.problem.jobs_for(orders), np.arange(len(indices)))


def describe_order(market: Market, job: np.void) -> dict[str, Any]:
    """A job in the form that ``reset(options={"order": ...})`` takes."""
    day = market.days[job["row"]]
    order = {
        "instrument": market.instruments[day["instrument"]],
        "date": date_text(day["date"]),
        "side": "buy" if job["side"] > 0 else "sell",
        "amount": float(job["amount"]),
    }
    if job["first_bar"] > day["open_bar"]:
        order["start"] = clock_text(market.bar_starts[job["first_bar"]])
    if job["end_bar"] < day["close_bar"]:
        order["end"] = clock_text(market.bar_starts[job["end_bar"]])
    return order


def fills_table(market: Market, job: np.void, fills: Floats) -> pd.DataFrame:
    row, bars = job["row"], slice(job["first_bar"], job["first_bar"] + len(fills))
    return pd.DataFrame(
        {
            "datetime": market.stamps(row)[bars],
            "price": market.fill_price[row, bars],
            "volume": market.columns["volume"][row, bars],
            "quantity": fills,
        }
    )
