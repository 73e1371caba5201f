"""Parent orders on a market's grid: taken from a table or drawn from trailing volume, and split by date."""

import warnings
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec._arguments import one_of
from gym_exec._arrays import Floats, Ints
from gym_exec.errors import ArgumentError, DataError, counted
from gym_exec.market.bars.market import Market
from gym_exec.market.hours import DAY_SECONDS, clock_text, date_text
from gym_exec.market.orders.tables import read_orders
from gym_exec.market.orders.terms import NO_TERMS
from gym_exec.market.read.hints import ReadHints

SPLITS = ("train", "valid", "test")
DRAWN_SIZES = (0.01, 0.08)  # by default, as shares of trailing volume
ORDER = np.dtype(
    [
        ("row", "i8"),
        ("first_bar", "i8"),
        ("end_bar", "i8"),  # one past the last
        ("side", "f8"),  # +1 buys, -1 sells
        ("amount", "f8"),
        ("split", "i8"),  # index into SPLITS
        ("limit_price", "f8"),  # NaN if none
        ("max_participation", "f8"),  # the most of a bar's volume that the order may take; NaN if none
        ("on_close", "?"),  # for the closing auction alone; its window is the day's last bar
        ("order_id", "O"),  # text; empty if none
    ]
)
Orders = NDArray[np.void]


def blank_orders(count: int) -> Orders:
    """Orders with no limit, cap or id, for the caller to fill in."""
    orders = np.zeros(count, ORDER)
    for name, default in NO_TERMS.items():
        orders[name] = default
    return orders


def load_orders(
    market: Market, source: Any, order_size: tuple[float, float], hints: ReadHints, skipped: Counter[str]
) -> Orders:
    """What ``orders=`` stands for. With ``on_bad_rows="drop"``, orders without bars are counted in ``skipped``."""
    if source is None:
        return draw_orders(market, order_size)
    table = read_orders(source, hints, zone=market.timezone)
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
    bits = scramble((names[days["instrument"][rows]] << np.uint64(32)) + days["date"][rows].astype(np.uint64))
    low, high = order_size
    orders = blank_orders(len(rows))
    orders["row"], orders["first_bar"], orders["end_bar"] = rows, days["open_bar"][rows], days["close_bar"][rows]
    orders["side"] = np.where(bits & np.uint64(1), 1.0, -1.0)
    orders["amount"] = (low + (high - low) * (bits >> np.uint64(11)) / 2.0**53) * days["trailing_volume"][rows]
    orders["split"] = split_by_date(days["date"][rows])
    return orders


def scramble(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function, spelled out so that the orders stay the same under every library version."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys


def place_orders(
    market: Market, table: Mapping[str, Any] | pd.DataFrame, skipped: Counter[str] | None = None
) -> Orders:
    """What ``read_orders`` gives, on the grid. An order that does not fit is refused, or counted in ``skipped``.

    The order's window is the bars that lie wholly between its start and its end.
    """
    instruments, where, labels = (np.asarray(table[name], dtype=object) for name in ("instrument", "where", "split"))
    written_dates = np.asarray(table["date"], dtype="datetime64[D]").astype(np.int64)
    (start_dates, starts), (end_dates, ends) = (_edge(market, table, written_dates, name) for name in ("start", "end"))
    # A start in full that is on the order's date settles it: Friday 21:00 may trade for Monday.
    dates = np.where(np.asarray(table["start_day"]) == 0, start_dates, written_dates).astype(np.int64)
    start_dates, end_dates = (np.where(np.isnan(edge), dates, edge) for edge in (start_dates, end_dates))

    rows, bar_ends = market.find_rows(instruments, dates), market.hours.bar_ends
    days = market.days[rows]
    closes = bar_ends[days["close_bar"] - 1]
    orders = blank_orders(len(rows))
    orders["row"] = rows
    for name in ("side", "amount", *NO_TERMS):
        orders[name] = table[name]
    if (is_late := orders["on_close"] & (starts > market.bar_starts[days["open_bar"]]) & (starts < closes)).any():
        warnings.warn(
            f"{where[is_late.argmax()]}: the start of a market-on-close order is not used. It is taken to have been "
            "entered before the auction's cut-off.",
            stacklevel=2,
        )
    orders["on_close"] |= starts == closes
    first_bars = np.searchsorted(market.bar_starts, np.nan_to_num(starts, nan=-np.inf))
    orders["first_bar"] = np.where(orders["on_close"], days["close_bar"] - 1, np.maximum(first_bars, days["open_bar"]))
    # An end of 15:59:59 takes in its own second.
    end_bars = np.searchsorted(bar_ends, np.nan_to_num(ends, nan=np.inf) + (ends % 60 == 59), side="right")
    orders["end_bar"] = np.minimum(end_bars, days["close_bar"])

    is_in_one_day = (start_dates == dates) & (end_dates == dates)
    is_usable = is_in_one_day & (rows >= 0) & (orders["first_bar"] < orders["end_bar"])
    if skipped is not None and is_usable.any():
        skipped["orders dropped for not lying within one trading day"] += int((~is_in_one_day).sum())
        skipped["orders dropped for want of bars"] += int((is_in_one_day & ~is_usable).sum())
    elif not is_usable.all():
        bad = int(is_usable.argmin())
        if not is_in_one_day[bad]:
            raise _not_in_one_day(where[bad], dates[bad], start_dates[bad], end_dates[bad])
        if rows[bad] < 0:
            raise market.explain_missing(where[bad], instruments[bad], dates[bad])
        raise _no_bar_in_window(market, where[bad], orders[bad])
    orders = orders.compress(is_usable)
    orders["split"] = _splits(labels[is_usable], dates[is_usable], where[is_usable])
    return orders


def _splits(labels: NDArray[Any], dates: Ints, where: NDArray[Any]) -> Ints:
    """Those that the table gives, or else by date."""
    is_given = np.isin(labels, SPLITS)
    if not is_given.any():
        return split_by_date(dates)
    if not is_given.all():
        raise DataError(f"{where[is_given.argmin()]}: this order has no split, though others have one.")
    return np.array([SPLITS.index(label) for label in labels])


def _edge(market: Market, table: Mapping[str, Any] | pd.DataFrame, dates: Ints, name: str) -> tuple[Floats, Floats]:
    """The trading date of each start or end, if it was written in full, and its time on the trading clock; else NaN."""
    seconds, days = (np.asarray(table[column], dtype=float) for column in (name, f"{name}_day"))
    stamps = (dates + np.nan_to_num(days)) * DAY_SECONDS + np.nan_to_num(seconds)
    trading_dates, clock = market.hours.on_trading_clock(stamps, are_ends=name == "end")
    return np.where(np.isnan(days), np.nan, trading_dates), np.where(np.isnan(seconds), np.nan, clock)


def _not_in_one_day(where: str, date: int, start_date: int, end_date: int) -> DataError:
    first, last = date_text(start_date), date_text(end_date)
    if first == last:
        return DataError(f"{where}: the order is dated {date_text(date)}, but its times are on {first}. Correct one.")
    return DataError(
        f"{where}: the order starts on the trading day {first} and ends on {last}. An order is worked within one "
        "trading day, so split it by day."
    )


def _no_bar_in_window(market: Market, where: str, order: np.void) -> DataError:
    day = market.days[order["row"]]
    opens, closes = market.bar_starts[day["open_bar"]], market.hours.bar_ends[day["close_bar"] - 1]
    problem = (
        "the order is for the close, but ends before it"
        if order["on_close"]
        else f"no bar lies between the order's start and end (a bar lasts {market.bar_seconds} s)"
    )
    return DataError(
        f"{where}: {problem}. On {date_text(day['date'])} the hours are {clock_text(opens)}-{clock_text(closes)}, in "
        "exchange time."
    )


def split_by_date(dates: NDArray[np.int64]) -> NDArray[np.int64]:
    """About 60, 20 and 20% of the orders, never cutting a date, and a date for each split if there are three."""
    unique, inverse, counts = np.unique(dates, return_inverse=True, return_counts=True)
    share_before = np.append(0, np.cumsum(counts)) / len(dates)
    valid_from, test_from = (int(np.abs(share_before - share).argmin()) for share in (0.6, 0.8))
    valid_from = max(1, min(valid_from, len(unique) - 2))
    test_from = max(1, min(max(test_from, valid_from + 1), len(unique) - 1))
    return np.searchsorted([valid_from, test_from], inverse, side="right")


def default_split(split: Any, *, orders_are_given: bool, drawn: str) -> Any:
    """What ``split=None`` means: all of a user's own orders, or the ``drawn`` split of ours."""
    return split if split is not None else "all" if orders_are_given else drawn


def select_split(market: Market, orders: Orders, split: Any) -> Orders:
    return select_dated(orders, market.days["date"][orders["row"]], split)


def select_dated(orders: Orders, dates: NDArray[np.int64], split: Any) -> Orders:
    """The orders of a named split, or those from a first to a last date."""
    if isinstance(split, str):
        one_of("split", split, (*SPLITS, "all"))
        chosen = orders if split == "all" else orders[orders["split"] == SPLITS.index(split)]
    else:
        first, last = _date_range(split)
        chosen = orders[(dates >= first) & (dates <= last)]
    if not len(chosen):
        raise DataError(
            f"split={split!r} is empty: the data has {counted(len(orders), 'order')} on "
            f"{counted(len(np.unique(dates)), 'date')}, from "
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
    """Orders in the form that ``orders=`` takes. A column of optional terms is there if any order has that term."""
    days = market.days[orders["row"]]
    return pd.DataFrame(
        {
            "instrument": np.array(market.instruments, dtype=object)[days["instrument"]],
            "date": days["date"].astype("datetime64[D]").astype("datetime64[us]"),
            "side": np.where(orders["side"] > 0, "buy", "sell"),
            "amount": orders["amount"],
            **{
                name: orders[name]
                for name, default in NO_TERMS.items()
                if (pd.notna(orders[name]) & (orders[name] != default)).any()
            },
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
