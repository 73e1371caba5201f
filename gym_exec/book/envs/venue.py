"""A book, its rules and parent orders, in the forms that the kernel takes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from gym_exec._arrays import Records
from gym_exec.book.envs.settings import BookSettings
from gym_exec.book.kernel.agent import OBSERVATION_NAMES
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
from gym_exec.errors import ArgumentError
from gym_exec.market.book.book import Book
from gym_exec.market.orders.on_books import inferred_lots

# Not powers of two, which would put every slot's first entry in the same few lines of the cache.
MOST_RESTING_ORDERS = 60
_REMEMBERED_PRICES = 72  # at which shares were taken and have not recovered


class Venue:
    """A book, and the rules under which orders are worked on it."""

    def __init__(self, book: Book, settings: BookSettings) -> None:
        if settings.queue == "exact" and not book.is_by_order:
            raise ArgumentError(
                "queue='exact' needs order-by-order data on every day, and this book has only levels. Use 'behind', "
                "which is close to it and errs on the safe side."
            )
        self.book, self.settings = book, settings
        codes = book.days["instrument"]
        given_lots = settings.by_instrument("lot_size", book.instruments)[codes]
        self.lots = np.where(given_lots > 0, given_lots, inferred_lots(book))
        self._ticks = settings.by_instrument("tick_size", book.instruments)[codes]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "feed"}

    def __deepcopy__(self, memo: Any) -> "Venue":
        return self

    @cached_property
    def feed(self) -> Feed:
        return read_only_feed(self.book.events, self.book.levels, self.book.removals)

    def kernel_orders(self, orders: Records) -> Records:
        rows = orders["row"]
        return kernel_orders(orders, self.book.days[rows], self.lots[rows], self._ticks[rows], self.settings.step_s)


def read_only_feed(*arrays: Records) -> Feed:
    """numba compiles again for every mix of writable and read-only arrays, so make them all alike."""
    views = [array.view() for array in arrays]
    for view in views:
        view.flags.writeable = False
    return Feed._make(views)


def kernel_orders(orders: Any, days: Records | Mapping[str, Any], lots: Any, ticks: Any, step_s: float) -> Records:
    """``days`` are those of the orders. ``lots`` are in shares, and ``ticks`` in currency, or 0 to take the book's."""
    records = np.zeros(len(orders), ORDER)
    for name in ("first_event", "end_event", "depth", "price_unit", "size_unit"):
        records[name] = days[name]
    for name in ("start", "end", "side"):
        records[name] = orders[name]
    steps = (orders["end"] - orders["start"]) / round(step_s * 1e6)
    records["n_steps"] = np.maximum(np.rint(steps), 1)
    # Rounded, since 0.3 / 0.1 must be 3.
    records["amount"] = np.round(orders["amount"] / days["size_unit"], 9)
    records["lot"] = np.round(lots / days["size_unit"], 9)
    records["per_lot"], records["per_us"] = 1 / records["lot"], 1 / (orders["end"] - orders["start"])
    records["tick"] = np.round(ticks / days["price_unit"], 6)
    records["step_volume"] = orders["expected_volume"] / days["size_unit"] / steps
    return records


def blank_slots(size: int, *, n_entries: int = 0, depth: int = 0) -> Slots:
    slots = Slots(
        orders=np.zeros(size, ORDER),
        episodes=np.zeros(size, EPISODE),
        children=np.zeros((size, MOST_RESTING_ORDERS), CHILD),
        taken=np.zeros((size, max(_REMEMBERED_PRICES, 4 * depth)), TAKEN),
        journals=np.zeros((size, n_entries), ENTRY),
        histories=np.zeros((size, 2, 0, ACTION_WIDTH + 1), np.float32),
        banks=np.zeros(size, np.int64),
        bank_steps=np.zeros((size, 2), np.int64),
        observations=np.zeros((size, len(OBSERVATION_NAMES)), np.float32),
        masks=np.zeros((size, len(ACTION_NAMES)), bool),
        rewards=np.zeros(size),
        infos=np.zeros((size, len(INFO_KEYS))),
    )
    slots.episodes["awaits"] = NOTHING
    slots.masks[:, 0] = True
    return slots
