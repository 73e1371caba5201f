"""Parent orders on a market's grid: taken from a table or drawn from trailing volume, and split by date."""

import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError, DataError, suggest
from gym_exec.market.build.survey import DAY_SECONDS
from gym_exec.market.market import Market, clock_text, date_text
from gym_exec.market.readers import ReadHints, read_orders

SPLITS = ("train", "valid", "test")
ORDER = np.dtype(
    [
        ("row", "i8"),
        ("first_bar", "i8"),
        ("end_bar", "i8"),  # one past the last
        ("side", "f8"),  # +1 buys, -1 sells
        ("amount", "f8"),
        ("split", "i8"),  # index into SPLITS
    ]
)
Orders = NDArray[np.void]


def load_orders(
    market: Market, source: Any, order_size: tuple[float, float], hints: ReadHints, skipped: Counter[str]
) -> Orders:
    """What ``orders=`` stands for. With ``on_bad_rows="drop"``, orders without bars are counted in ``skipped``."""
    if source is None:
        return draw_orders(market, order_size)
    table = read_orders(source, hints, zone=market.timezone)
    if table.empty:
        raise DataError("The table of orders has no order with an amount above 0.")
    return place_orders(market, table, skipped if hints.on_bad_rows == "drop" else None)


def draw_orders(market: Market, order_size: tuple[float, float]) -> Orders:
    """One order for each day that has history and trades, in the order of dates.

    Its size and side are a hash of the instrument and date, so no seed and no other data can change them.
    """
    days = market.days
    rows = np.flatnonzero((days["trailing_volume"] > 0) & (days["volume"] > 0))
    if not len(rows):
        raise DataError(
            "There is too little history to draw orders: they are sized from earlier days' volume, and no instrument "
            "has two days of bars. Give more days, or give the orders with orders=."
        )
    rows = rows[np.argsort(days["date"][rows], kind="stable")]
    names = np.array([zlib.crc32(name.encode()) for name in market.instruments], dtype=np.uint64)
    bits = _scramble((names[days["instrument"][rows]] << np.uint64(32)) + days["date"][rows].astype(np.uint64))
    low, high = order_size
    orders = np.zeros(len(rows), ORDER)
    orders["row"], orders["first_bar"], orders["end_bar"] = rows, days["open_bar"][rows], days["close_bar"][rows]
    orders["side"] = np.where(bits & np.uint64(1), 1.0, -1.0)
    orders["amount"] = (low + (high - low) * (bits >> np.uint64(11)) / 2.0**53) * days["trailing_volume"][rows]
    orders["split"] = _split_by_date(days["date"][rows])
    return orders


def _scramble(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function, spelled out so that the orders stay the same under every library version."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys


def place_orders(
    market: Market, table: Mapping[str, Any] | pd.DataFrame, skipped: Counter[str] | None = None
) -> Orders:
    """What ``read_orders`` gives, on the grid. An order without bars is refused, or counted in ``skipped``."""
    instruments, where, labels = (np.asarray(table[name], dtype=object) for name in ("instrument", "where", "split"))
    dates = np.asarray(table["date"], dtype="datetime64[D]").astype(np.int64)
    rows = market.find_rows(instruments, dates)
    days = market.days[rows]
    orders = np.zeros(len(rows), ORDER)
    orders["row"], orders["side"], orders["amount"] = rows, table["side"], table["amount"]
    orders["first_bar"] = np.maximum(_bar_at(market, table["start"], 0), days["open_bar"])
    orders["end_bar"] = np.minimum(_bar_at(market, table["end"], market.n_bars), days["close_bar"])

    is_usable = (rows >= 0) & (orders["first_bar"] < orders["end_bar"])
    if skipped is not None and is_usable.any():
        skipped["orders dropped for want of bars"] += int((~is_usable).sum())
    elif not is_usable.all():
        bad = int(is_usable.argmin())
        if rows[bad] < 0:
            raise market.explain_missing(where[bad], instruments[bad], dates[bad])
        opens, closes = market.bar_starts[[days["open_bar"][bad], days["close_bar"][bad] - 1]]
        raise DataError(
            f"{where[bad]}: no bar lies between the order's start and end. On {date_text(dates[bad])} the hours are "
            f"{clock_text(opens)}-{clock_text(closes + market.bar_seconds)}, in exchange time."
        )
    orders, labels = orders[is_usable], labels[is_usable]
    comes_split = np.isin(labels, SPLITS)
    if comes_split.any() and not comes_split.all():
        raise DataError(f"{where[is_usable][comes_split.argmin()]}: this order has no split, though others have one.")
    orders["split"] = (
        [SPLITS.index(label) for label in labels] if comes_split.any() else _split_by_date(dates[is_usable])
    )
    return orders


def _bar_at(market: Market, clock: Any, default: int) -> NDArray[np.int64]:
    """The first bar that starts at or after each time of day."""
    seconds = np.asarray(clock, dtype=float)
    if market.bar_starts[0] < 0:
        opens = market.bar_starts[0] + DAY_SECONDS
        seconds = np.where(seconds > opens if default else seconds >= opens, seconds - DAY_SECONDS, seconds)
    return np.where(np.isnan(seconds), default, np.searchsorted(market.bar_starts, seconds))


def _split_by_date(dates: NDArray[np.int64]) -> NDArray[np.int64]:
    """About 60, 20 and 20% of the orders, never cutting a date, and a date for each split if there are three."""
    unique, inverse, counts = np.unique(dates, return_inverse=True, return_counts=True)
    share_before = np.append(0, np.cumsum(counts)) / len(dates)
    valid_from, test_from = (int(np.abs(share_before - share).argmin()) for share in (0.6, 0.8))
    valid_from = max(1, min(valid_from, len(unique) - 2))
    test_from = max(1, min(max(test_from, valid_from + 1), len(unique) - 1))
    return np.searchsorted([valid_from, test_from], inverse, side="right")


def select_split(market: Market, orders: Orders, split: Any) -> Orders:
    """The orders of a named split, or those from a first to a last date."""
    dates = market.days["date"][orders["row"]]
    if isinstance(split, str):
        if split not in (*SPLITS, "all"):
            raise ArgumentError(f"split={split!r} is not known. {suggest(split, (*SPLITS, 'all'))}")
        chosen = orders if split == "all" else orders[orders["split"] == SPLITS.index(split)]
    else:
        first, last = _date_range(split)
        chosen = orders[(dates >= first) & (dates <= last)]
    if not len(chosen):
        raise DataError(
            f"split={split!r} is empty: there are {len(orders):,} orders on {len(np.unique(dates))} dates, from "
            f"{date_text(dates.min())} to {date_text(dates.max())}. Give more days of data, or choose another split."
        )
    return chosen


def _date_range(split: Any) -> tuple[int, int]:
    try:
        # Through ISO text, which refuses 01/02/2021 instead of guessing at it.
        first, last = (pd.to_datetime(str(date), format="ISO8601").date().toordinal() - 719163 for date in split)
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"split={split!r} must be 'train', 'valid', 'test', 'all' or two dates, like ['2021-01-04', '2021-03-31']."
        ) from error
    return first, last


def order_table(market: Market, orders: Orders) -> pd.DataFrame:
    """Orders in the form that ``orders=`` takes."""
    days = market.days[orders["row"]]
    return pd.DataFrame(
        {
            "instrument": np.array(market.instruments, dtype=object)[days["instrument"]],
            "date": days["date"].astype("datetime64[D]").astype("datetime64[us]"),
            "side": np.where(orders["side"] > 0, "buy", "sell"),
            "amount": orders["amount"],
        }
    )


class OrderCycle:
    """Draws every index once before any comes again: in order, or shuffled anew for each pass."""

    def __init__(self, size: int, *, shuffled: bool) -> None:
        self._size, self._shuffled = size, shuffled
        self._waiting = np.arange(0)

    def restart(self) -> None:
        self._waiting = np.arange(0)

    def draw(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        if count > len(self._waiting):
            n_passes = -(-(count - len(self._waiting)) // self._size)
            passes = [rng.permutation(self._size) if self._shuffled else np.arange(self._size) for _ in range(n_passes)]
            self._waiting = np.concatenate([self._waiting, *passes])
        drawn, self._waiting = self._waiting[:count], self._waiting[count:]
        return drawn
