"""The one Python layer over the kernel: a book and its orders in the kernel's forms, and a batch of episodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Flags, Floats, Ints, Records
from gym_exec._jit import FixedTypes
from gym_exec.book.envs.settings import BookSettings
from gym_exec.book.envs.user_events import UserObservations
from gym_exec.book.impact import NO_IMPACT, Coefficients
from gym_exec.book.kernel.agent import OBSERVATION_NAMES
from gym_exec.book.kernel.episodes import begin_episodes, step_episodes
from gym_exec.book.kernel.records import (
    ACTION_NAMES,
    ACTION_WIDTH,
    CHILD,
    ENTRY,
    EPISODE,
    INFO_KEYS,
    NOTHING,
    ORDER,
    TAKEN,
    Feed,
    Slots,
)
from gym_exec.book.schedules import EVEN, Planned, due_shares, step_times
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.market.book.book import Book
from gym_exec.market.orders.on_books import places_by
from gym_exec.order_env.interface import EpisodeBatch, Orders, SlotThreads

# Not powers of two, which would put every slot's first entry in the same few lines of the cache.
MOST_RESTING_ORDERS = 60
_REMEMBERED_PRICES = 72  # at which shares were taken and have not recovered


@dataclass(eq=False)
class Venue:
    """A book, and the rules under which orders are worked on it."""

    book: Book
    settings: BookSettings
    impact: Coefficients = NO_IMPACT
    schedule: str | Planned = EVEN
    observations: UserObservations | None = None

    def __post_init__(self) -> None:
        if self.settings.queue == "exact" and not self.book.is_by_order:
            raise ArgumentError(
                "queue='exact' needs order-by-order data on every day, and this book has only levels. Use 'behind', "
                "which is close to it and errs on the safe side."
            )
        self.rules = self.settings.kernel_rules(self.impact)
        self._lots, self._ticks = (
            self.settings.by_instrument(name, self.book.instruments) for name in ("lot_size", "tick_size")
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "feed"}

    def __deepcopy__(self, memo: Any) -> "Venue":
        return self

    @cached_property
    def feed(self) -> Feed:
        return read_only_feed(self.book.events, self.book.levels, self.book.removals)

    def kernel_orders(self, orders: Records) -> Records:
        days = self.book.days[orders["row"]]
        given_lots, ticks = self._lots[days["instrument"]], self._ticks[days["instrument"]]
        return kernel_orders(orders, days, np.where(given_lots > 0, given_lots, orders["lot"]), ticks, self.rules[0])

    def curves(self, orders: Records, records: Records) -> Floats:
        """By order and step, the share that is due. An even schedule needs no table."""
        if self.schedule == EVEN:
            return np.ones((len(orders), 0))
        due = np.ones((len(orders), records["n_steps"].max(initial=0)))
        for some in places_by(orders["row"]):
            code, date = self.book.days[["instrument", "date"]][orders["row"][some[0]]].item()
            times = step_times(records[some], self.rules["step_us"][0])
            of_the_day = due_shares(self.schedule, self.book, self.book.instruments[code], date, orders[some], times)
            due[some, : of_the_day.shape[1]] = of_the_day
        return due


def read_only_feed(*arrays: Records) -> Feed:
    """numba compiles again for every mix of writable and read-only arrays, so make them all alike."""
    views = [array.view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    return Feed._make(views)


def kernel_orders(orders: Any, days: Records | Mapping[str, Any], lots: Any, ticks: Any, rules: Any) -> Records:
    """``days`` are those of the orders. ``lots`` are in shares, and ``ticks`` in currency, or 0 to take the book's."""
    records = np.zeros(len(orders), ORDER)
    for name in ("first_event", "end_event", "depth", "price_unit", "size_unit"):
        records[name] = days[name]
    records["start"], records["side"] = orders["start"], orders["side"]
    # The last cancel, and then the last order, must arrive before the close.
    latest_end = orders["close"] - 2 * rules["latency_us"]
    records["end"] = np.maximum(np.minimum(orders["end"], latest_end), orders["start"] + 1)
    length = records["end"] - records["start"]
    steps = length / rules["step_us"]
    records["n_steps"] = np.maximum(np.rint(steps), 1)
    # Rounded, since 0.3 / 0.1 must be 3.
    records["amount"] = np.round(orders["amount"] / days["size_unit"], 9)
    records["lot"] = np.round(lots / days["size_unit"], 9)
    records["per_lot"], records["per_us"] = 1 / records["lot"], 1 / length
    records["tick"] = np.round(ticks / days["price_unit"], 6)
    records["step_volume"] = orders["expected_volume"] / days["size_unit"] / steps
    records["slope"] = orders["slope"] * days["size_unit"] / days["price_unit"]
    signed_limits = orders["side"] * np.round(orders["limit_price"] / days["price_unit"], 6)
    records["signed_limit"] = np.where(np.isnan(signed_limits), np.inf, signed_limits)
    records["max_participation"] = np.where(np.isnan(orders["max_participation"]), 0, orders["max_participation"])
    return records


def blank_slots(size: int, *, n_entries: int = 0, depth: int = 0, n_own_columns: int = 0) -> Slots:
    slots = Slots(
        orders=np.zeros(size, ORDER),
        episodes=np.zeros(size, EPISODE),
        children=np.zeros((size, MOST_RESTING_ORDERS), CHILD),
        taken=np.zeros((size, max(_REMEMBERED_PRICES, 4 * depth)), TAKEN),
        journals=np.zeros((size, n_entries), ENTRY),
        curves=np.ones((size, 0)),
        histories=np.zeros((size, 2, 0, ACTION_WIDTH + 1), np.float32),
        banks=np.zeros(size, np.int64),
        bank_steps=np.zeros((size, 2), np.int64),
        done=np.ones(size, bool),
        observations=np.zeros((size, len(OBSERVATION_NAMES) + n_own_columns), np.float32),
        masks=np.zeros((size, len(ACTION_NAMES)), bool),
        rewards=np.zeros(size),
        infos=np.zeros((len(INFO_KEYS), size)),
    )
    slots.episodes["awaits"] = NOTHING
    slots.masks[:, 0] = True
    return slots


class History(NamedTuple):
    """All that is kept of an episode. Its child orders and fills come from playing these actions again."""

    is_discrete: bool
    steps: NDArray[np.float32]  # by step: the action, and then the share of the order filled by its end


@dataclass(frozen=True)
class _OrderList:
    orders: Orders
    records: Records  # the same, for the kernel
    curves: Floats
    start_events: Ints  # 0 until an order has come up


class BookBatch(EpisodeBatch):
    info_keys = INFO_KEYS

    def __init__(
        self,
        venue: Venue,
        size: int,
        orders: Orders,
        *,
        is_discrete: bool,
        threads: int = 1,
        n_entries: int = 0,
        with_own_columns: bool = False,
    ) -> None:
        """With ``n_entries``, each slot keeps a journal of that length."""
        self.size, self.orders, self._venue = size, orders, venue
        self._rules = venue.rules.copy()
        self._rules["is_discrete"] = self.is_discrete = is_discrete
        self._threads = SlotThreads(threads, size)
        self._begin_episodes, self._step_episodes = FixedTypes(begin_episodes), FixedTypes(step_episodes)
        self._users = venue.observations if with_own_columns else None
        n_own_columns = len(self._users.names) if self._users else 0
        self.slots = blank_slots(
            size, n_entries=n_entries, depth=venue.feed.levels.shape[2], n_own_columns=n_own_columns
        )
        self._rows = np.zeros(size, np.int64)
        self.observations, self.rewards, self.infos = self.slots.observations, self.slots.rewards, self.slots.infos
        # By slot and bank: the list that the episode's order came from, and its place there.
        self._lists, self._picks = np.full((size, 2), None, object), np.zeros((size, 2), np.int64)

    @property
    def done(self) -> Flags:
        return self.slots.done.copy()

    @property
    def nbytes(self) -> int:
        return self._own.curves.nbytes + sum(array.nbytes for array in self.slots)

    @cached_property
    def _own(self) -> _OrderList:
        return self._prepared(self.orders)

    def _prepared(self, orders: Orders) -> _OrderList:
        records = self._venue.kernel_orders(orders)
        if (missing := records["n_steps"].max(initial=0) - self.slots.histories.shape[2]) > 0:
            longer = np.pad(self.slots.histories, [(0, 0), (0, 0), (0, missing), (0, 0)])
            self.slots = self.slots._replace(histories=longer)
        curves = self._venue.curves(orders, records)
        if (missing := curves.shape[1] - self.slots.curves.shape[1]) > 0:
            self.slots = self.slots._replace(
                curves=np.pad(self.slots.curves, [(0, 0), (0, missing)], constant_values=1)
            )
        return _OrderList(orders, records, curves, np.zeros(len(orders), np.int64))

    def begin(self, slots: Ints, orders: Orders) -> None:
        self._begin(slots, self._prepared(orders), np.arange(len(orders)))

    def begin_own(self, slots: Ints, picks: Ints) -> None:
        self._begin(slots, self._own, picks)

    def _begin(self, indices: Ints, orders: _OrderList, picks: Ints) -> None:
        picks, indices = np.array(picks, np.int64), np.array(indices, np.int64)
        self._venue.book.verify(orders.orders["row"][picks])
        listed = orders.records, orders.curves, orders.start_events
        self._begin_episodes(self._venue.feed, self._rules, self.slots, *listed, picks, indices)
        banks = self.slots.banks[indices]
        self._lists[indices, banks], self._picks[indices, banks] = orders, picks
        if self._users:
            self._rows[indices] = orders.orders["row"][picks]
            self._add_own_columns(self._users, indices)

    def _add_own_columns(self, users: UserObservations, indices: Ints) -> None:
        events, sides = self.slots.episodes["event"][indices], self.slots.orders["side"][indices]
        self.observations[indices, len(OBSERVATION_NAMES) :] = users.at(self._rows[indices], events, sides)

    def step(self, actions: Floats) -> None:
        actions = np.ascontiguousarray(actions, np.float64).reshape(self.size, -1)
        running = (~self.slots.done).nonzero()[0] if self._users else None
        self._threads.run(self._step_episodes, self._venue.feed, self._rules, self.slots, actions)
        if self._users and running is not None:
            self._add_own_columns(self._users, running)

    def next_slices(self) -> Floats:
        """The share of each order that the schedule gives its coming step."""
        if not self.slots.curves.size:
            return np.asarray(1 / self.slots.orders["n_steps"])
        steps = np.minimum(self.slots.episodes["step"], self.slots.orders["n_steps"] - 1)
        slots, curves = np.arange(self.size), self.slots.curves
        return np.asarray(curves[slots, steps] - np.where(steps > 0, curves[slots, steps - 1], 0))

    def close(self) -> None:
        self._threads.close()

    def action_masks(self) -> Flags:
        return self.slots.masks.copy()

    def episode(self, slot: int, *, previous: bool = False) -> tuple[np.void, History]:
        bank = self.slots.banks[slot] ^ previous
        if self._lists[slot, bank] is None:
            raise UsageError("There is no such episode yet. Call reset() first.")
        return self._lists[slot, bank].orders[self._picks[slot, bank]].copy(), self._history(slot, bank)

    def _history(self, slot: int, bank: int) -> History:
        return History(self.is_discrete, self.slots.histories[slot, bank, : self.slots.bank_steps[slot, bank]].copy())

    def final_fills(self) -> NDArray[Any]:
        return np.fromiter(map(self._history, range(self.size), self.slots.banks.tolist()), object, self.size)
