"""What the readers of order books hand on: records of three kinds, whatever the vendor wrote."""

import dataclasses
import functools
from typing import Any

import numpy as np

from gym_exec._arrays import Records
from gym_exec.market.vendors.table import NO_VENDOR, Vendor

PRICE, SIZE = 0, 1

# What a message does to the book.
(
    ADD,
    CANCEL,  # of its size, or of the whole order if that is 0
    MODIFY,  # to its price and size
    FILL,  # a trade that also shrinks the order that it names
    AUCTION_FILL,  # the same; an auction's trade has a row for each side
    TRADE,  # leaves the book as it is; the side is the taker's
    CROSS,  # an auction's trade that names no order
    FILL_NOTICE,  # the order's next CANCEL or MODIFY is a fill, which a TRADE has reported
    SET_LEVEL,  # to its size
    CLEAR,
    HALT,
    RESUME,
    NOTHING,
) = range(13)

# Times are microseconds since 1970 on the exchange's clock. A side is +1 to buy, -1 to sell and 0 if not told.
TRADE_RECORD = np.dtype([("time", "i8"), ("price", "f8"), ("size", "f8"), ("taker", "i1")], align=True)
MESSAGE = np.dtype(
    [
        ("time", "i8"),
        ("order_id", "i8"),
        ("price", "f8"),
        ("size", "f8"),
        ("action", "i1"),
        ("side", "i1"),
        ("is_snapshot", "?"),  # a run of these replaces the book
    ],
    align=True,
)


@functools.cache
def quote_record(depth: int) -> np.dtype[Any]:
    """A trade's fields, with a size of 0 if there is none, and ``levels`` by side, level, and price or size."""
    return np.dtype([*TRADE_RECORD.descr[:4], ("levels", "f8", (2, depth, 2))], align=True)


@dataclasses.dataclass(frozen=True)
class Feed:
    """What kind of table some records came from."""

    kind: str
    """``"quotes"``, ``"trades"``, ``"orders"`` (order by order) or ``"updates"`` (level by level)."""
    name: str
    depth: int = 0
    vendor: Vendor = NO_VENDOR

    @property
    def outlasts_the_day(self) -> bool:
        """Whether the feed itself says when its book is cleared. Other feeds start each date empty."""
        return self.vendor.clears_its_book or self.kind == "updates"

    @property
    def misses_cancels(self) -> bool:
        """Whether a crossed book can only mean that a stale level was never removed."""
        return self.vendor.misses_cancels or self.kind == "updates"


@dataclasses.dataclass(frozen=True)
class Part:
    """Consecutive records of one instrument and trading date."""

    feed: Feed
    instrument: str
    date: int
    records: Records
