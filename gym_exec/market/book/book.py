"""A recorded order book as arrays: a row for each event, with the levels after it."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Array, Flags, Ints, Records
from gym_exec.market.read.dates import DAY_US
from gym_exec.market.store import block_checksums

BID, ASK = 0, 1
# Who took liquidity in a trade. An auction's trade, or one reported from elsewhere, is off the book.
SELLER, UNKNOWN, BUYER, OFF_BOOK = -1, 0, 1, 2
MINUTES, MINUTE_US = 1440, 60_000_000
# A longer silence, or a longer time without a usable book, is a gap: no order is worked across it.
GAP_US = 300_000_000
BLOCK_EVENTS = 512  # under one checksum
BY_EVENT = ("events", "levels", "removals")
TYPICAL_ORDER_SIZE = 0.05  # as a share of the volume that is expected in its window

# Prices count price units and sizes count size units. Each instrument has its own, so that both are whole numbers.
EVENT = np.dtype(
    [
        ("time", "<i8"),  # microseconds since 1970, on the exchange's clock
        ("price", "<f8"),  # of the trade, which may lie between two ticks
        ("size", "<f8"),  # 0 if nothing traded
        ("tick", "<i4"),  # a step that is known by now to be allowed inside the spread
        ("taker", "<i4"),
    ]
)
# A side's levels come best first. An empty one has a size of 0, and so have all after it.
LEVEL = np.dtype([("price", "<i4"), ("size", "<f4")])
# What an event of an order-by-order feed removed from a queue, by a cancel or a fill.
REMOVAL = np.dtype(
    [
        ("joined", "<i4"),  # the event of the day at which the order took its place; negative if before the day
        ("price", "<i4"),  # negative for an ask
        ("size", "<f4"),
        ("traded", "<f4"),  # 0 for a cancel; above the size if some of the order was hidden
    ]
)
FILLS_FOLLOW = -1  # as ``traded``: this event's trade is told again by the next ones, order by order
DAY = np.dtype(
    [
        ("instrument", "<i8"),  # index into Book.instruments
        ("date", "<i8"),  # days since 1970
        ("first_event", "<i8"),
        ("end_event", "<i8"),  # one past the last
        ("begins", "<i8"),  # the time at which the trading date begins, and with it minute 0 of its volumes
        ("depth", "<i8"),  # how many levels the feed shows
        ("price_unit", "<f8"),
        ("size_unit", "<f8"),
        ("lot", "<f8"),  # in shares, as the day's sizes suggest it
    ]
)
# A time of continuous trading, between two gaps.
STRETCH = np.dtype(
    [
        ("day", "<i8"),  # index into Book.days
        ("start", "<i8"),  # the time of its first usable book
        ("first_trade", "<i8"),  # the time of its first trade on the book; its end if there is none
        ("end", "<i8"),
    ]
)


def array_forms(depth: int) -> dict[str, tuple[np.dtype[Any], tuple[int, ...]]]:
    """The type and the shape of a row, for each array of a book."""
    return {
        "days": (DAY, ()),
        "stretches": (STRETCH, ()),
        "volumes": (np.dtype("<f4"), (MINUTES,)),
        "events": (EVENT, ()),
        "levels": (LEVEL, (2, depth)),
        "removals": (REMOVAL, ()),
    }


@dataclass(frozen=True, eq=False)
class Book:
    """Read-only events. Days are sorted by instrument, then date."""

    instruments: tuple[str, ...]
    days: Records
    stretches: Records
    volumes: NDArray[np.float32]  # shares traded on the book, by day and minute
    events: Records
    levels: Records  # by event, side and level; both sides are empty while trading is suspended
    removals: Records  # by event; empty unless every day was recorded order by order
    description: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what was dropped, repaired or assumed
    timezone: str | None = None
    calendar: str | None = None  # with ``hours``, when orders are drawn unless an env is told otherwise
    hours: str | None = None
    reopen: Callable[[], "Book"] | None = None  # lets another process map or make the arrays instead of copying
    checksums: Array | None = None  # a store's, for each block of events
    check_blocks: Callable[[Ints], None] | None = None  # see ``verify``

    def __post_init__(self) -> None:
        for array in (self.days, self.stretches, self.volumes, self.events, self.levels, self.removals):
            array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        if self.reopen is not None:
            return self.reopen, ()
        return Book, tuple(getattr(self, member.name) for member in fields(self))

    def __deepcopy__(self, memo: Any) -> "Book":
        return self

    def __repr__(self) -> str:
        return f"<Book: {len(self.instruments)} instruments, {len(self.days)} days, {len(self.events):,} events>"

    @property
    def is_by_order(self) -> bool:
        return len(self.removals) > 0

    @property
    def day_begins_us(self) -> int:
        """When a trading date begins, counted from its midnight."""
        return int(self.days["begins"][0] - self.days["date"][0] * DAY_US)

    def verify(self, rows: Ints | None = None) -> None:
        """Refuse a store's damaged days, by default any. Call it before a result depends on their events."""
        if self.check_blocks is None or (rows is not None and self._is_sound[rows].all()):
            return
        for row in range(len(self.days)) if rows is None else np.unique(rows[~self._is_sound[rows]]):
            first, end = self.days[["first_event", "end_event"]][row].item()
            self.check_blocks(np.arange(first // BLOCK_EVENTS, -(-end // BLOCK_EVENTS)))
            self._is_sound[row] = True

    def verify_events(self, events: Ints) -> None:
        """The same for single events, which spares the rest of their days."""
        if self.check_blocks is not None:
            self.check_blocks(events.clip(0, len(self.events) - 1) // BLOCK_EVENTS)

    @cached_property
    def _is_sound(self) -> Flags:
        return np.zeros(len(self.days), bool)

    @cached_property
    def fingerprint(self) -> str:
        """Tells this book from any other, from files or a store alike. Runs record it, so it must never change."""
        checksums = self.checksums
        if checksums is None:
            blocks = range(-(-len(self.events) // BLOCK_EVENTS))
            checksums = block_checksums([getattr(self, name) for name in BY_EVENT], blocks, BLOCK_EVENTS)
        parts = json.dumps(self.instruments).encode(), self.days.tobytes(), checksums.tobytes()
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16]

    def rows_of(self, instrument: str, before: float = np.inf) -> Ints:
        """Its days before a date, in order. One that is not in the book has none."""
        code = self.instruments.index(instrument) if instrument in self.instruments else -1
        rows = np.arange(*np.searchsorted(self.days["instrument"], [code, code + 1]))
        return rows.compress(self.days["date"][rows] < before)

    def stretches_of(self, row: int) -> Records:
        found: Records = self.stretches[slice(*np.searchsorted(self.stretches["day"], [row, row + 1]))]
        return found

    def last_events(self, row: int, times: Ints) -> Ints:
        """A day's last event at or before each time."""
        first, end = self.days["first_event"][row], self.days["end_event"][row]
        events: Ints = first + np.searchsorted(self.events["time"][first:end], times, side="right") - 1
        self.verify_events(np.append(events, events + 1))  # A search has gone right if the two around it are sound.
        return events

    @cached_property
    def rows(self) -> dict[tuple[str, int], int]:
        """The index into ``days`` of each instrument and date."""
        keys = self.days[["instrument", "date"]].tolist()
        return {(self.instruments[code], date): row for row, (code, date) in enumerate(keys)}
