"""Parent orders on an order book: taken from a table, or drawn from the volume that earlier days lead one to expect."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Ints, Records
from gym_exec.errors import DataError, suggest
from gym_exec.market.book.book import GAP_US, MINUTE_US, MINUTES, TYPICAL_ORDER_SIZE, Book
from gym_exec.market.hours import Schedule, clock_text, date_text
from gym_exec.market.orders.on_bars import SPLITS, scramble, select_dated, split_by_date
from gym_exec.market.read.dates import DAY_US, SECOND_US

ORDER = np.dtype(
    [
        ("day", "i8"),  # index into Book.days
        ("start", "i8"),  # with end, on the clock of the events
        ("end", "i8"),
        ("side", "f8"),  # +1 buys, -1 sells
        ("amount", "f8"),
        ("expected_volume", "f8"),  # in the window, from what was known at its start
        ("split", "i8"),  # index into SPLITS
        ("order_id", "O"),  # text; empty if none
    ]
)
DEFAULT_WINDOW_S = 600
_HISTORY_DAYS = 20
_RECENT_MINUTES = 30
_WINDOWS_THAT_OVERLAP = 4
_LEAST_LOTS = 4
_LARGEST_DRAWN_SHARE = 0.5
_LONGEST_WAIT_US = 60 * SECOND_US


def inferred_lots(book: Book) -> Floats:
    """Each day's lot, as the instrument's day before suggests it. Its first day has only itself to go by."""
    lots, codes = book.days["lot"], book.days["instrument"]
    return np.append(lots[:1], np.where(codes[1:] == codes[:-1], lots[:-1], lots[1:]))


def expected_volume(book: Book, instrument: str, date: int, starts: Ints, ends: Ints) -> Floats:
    """The mean volume of these windows on earlier days; failing that, today's recent rate; failing that, 0."""
    days = book.days
    own = np.arange(*np.searchsorted(days["instrument"], np.add(book.instruments.index(instrument), [0, 1])))
    begins = date * DAY_US + book.day_begins_us
    first, last, minutes = (starts - begins) / MINUTE_US, (ends - begins) / MINUTE_US, np.arange(MINUTES + 1)
    earlier = book.volumes[own[days["date"][own] < date][-_HISTORY_DAYS:]]
    so_far = np.append(0, earlier.sum(axis=0, dtype=float).cumsum()) / max(earlier.any(axis=1).sum(), 1)
    expected: Floats = np.interp(last, minutes, so_far) - np.interp(first, minutes, so_far)
    if (row := book.rows.get((instrument, date))) is not None and not expected.all():
        so_far, closed = np.append(0, book.volumes[row].cumsum(dtype=float)), first.astype(int).clip(0, MINUTES)
        since = np.maximum(closed - _RECENT_MINUTES, np.minimum((book.volumes[row] > 0).argmax(), closed))
        recent = (so_far[closed] - so_far[since]) / np.maximum(closed - since, 1) * (last - first)
        expected = np.where(expected > 0, expected, recent)
    return expected


def draw_orders(
    book: Book, schedule: Schedule | None, window_s: float, order_size: tuple[float, float], lots: Floats
) -> tuple[Records, Counter[str]]:
    """A buy and a sell for each of many windows, in the order of dates, and counts of the windows left out.

    The two share a size, so that the price's drift cancels in their mean. Starts and sizes are hashes of the
    instrument and the time, so no seed and no other data can change them.
    """
    window, parts = round(window_s * SECOND_US), [np.zeros(0, ORDER)]
    stride = max(window // _WINDOWS_THAT_OVERLAP // SECOND_US, 1)
    for row, first, last in _tradable_times(book, schedule):
        instrument, date = book.instruments[book.days["instrument"][row]], int(book.days["date"][row])
        first, latest = -(-first // SECOND_US), (last - window) // SECOND_US
        seconds = np.arange(first, latest + 1, stride)
        bits = scramble((np.uint64(zlib.crc32(instrument.encode())) << np.uint64(32)) + seconds.astype(np.uint64))
        part = np.zeros(len(seconds), ORDER)
        part["day"] = row
        part["start"] = np.minimum(seconds + (bits % np.uint64(stride)).astype(np.int64), latest) * SECOND_US
        part["end"] = part["start"] + window
        part["expected_volume"] = expected_volume(book, instrument, date, part["start"], part["end"])
        share = order_size[0] + (order_size[1] - order_size[0]) * (bits >> np.uint64(11)) / 2.0**53
        n_lots = np.maximum(np.rint(share * part["expected_volume"] / lots[row]), _LEAST_LOTS)
        part["amount"] = np.round(n_lots * lots[row], 10)
        parts.append(part[_has_both_sides(book, row, part["start"])])
    orders, skipped = np.concatenate(parts), Counter[str]()
    is_known = orders["expected_volume"] > 0
    is_small = orders["amount"] <= max(_LARGEST_DRAWN_SHARE, 2 * order_size[1]) * orders["expected_volume"]
    chosen = is_small if is_small.any() else is_known
    if not chosen.any():
        raise _nothing_to_draw(book, window_s, has_windows=len(orders) > 0, has_hours=schedule is not None)
    skipped[f"Windows left out, since too little was expected to trade for {_LEAST_LOTS} lots"] = int((~chosen).sum())
    orders = orders[chosen]
    orders = np.repeat(orders[np.argsort(book.days["date"][orders["day"]], kind="stable")], 2)
    orders["side"], orders["order_id"] = np.resize([1.0, -1.0], len(orders)), ""
    orders["split"] = split_by_date(book.days["date"][orders["day"]])
    return orders, skipped


def _tradable_times(book: Book, schedule: Schedule | None) -> list[tuple[int, int, int]]:
    """Each day's stretches from their first trade on, within the hours."""
    times = []
    for row, _, first, last in book.stretches.tolist():
        date = int(book.days["date"][row])
        if schedule is None:
            times.append((row, first, last))
            continue
        opens, closes = (-np.inf, np.inf) if schedule.by_date is None else schedule.by_date.get(date, (0, 0))
        for session in schedule.sessions:
            since, until = (date * DAY_US + int(s) * SECOND_US for s in np.clip(session, opens, closes))
            times.append((row, max(first, since), min(last, until)))
    return [(row, first, last) for row, first, last in times if first < last]


def _has_both_sides(book: Book, row: int, times: Ints) -> Any:
    first, end = book.days[["first_event", "end_event"]][row].item()
    events = first + np.searchsorted(book.events["time"][first:end], times, side="right") - 1
    return (book.levels["size"][events, :, 0] > 0).all(axis=1)


def _nothing_to_draw(book: Book, window_s: float, *, has_windows: bool, has_hours: bool) -> DataError:
    if not book.volumes.any():
        return DataError(
            "The book has quotes but no trades. Orders are sized from trades, and queues move by them. Give the "
            "trades too: in price and size columns, or as a second file in the same folder."
        )
    longest = (book.stretches["end"] - book.stretches["first_trade"]).max() / SECOND_US
    problem = (
        "none has a whole minute of trading before it, from which to size its order"
        if has_windows
        else f"the longest stretch of trading lasts {longest:,.0f} s"
    )
    hours = ", check hours= and calendar=" if has_hours else ""
    return DataError(
        f"No order can be drawn in windows of window_s={window_s:g}: {problem}. Shorten window_s{hours}, or give more "
        "data or your own orders=."
    )


def place_orders(
    book: Book, table: Mapping[str, Any] | pd.DataFrame, window_s: float, counts: Counter[str], *, drops: bool = False
) -> Records:
    """What ``read_orders`` gives, on the book. An order that does not fit is refused, or dropped and counted."""
    rows, labels, names = [], [], [str(name) for name in table]
    for values in zip(*(table[name] for name in names), strict=True):
        order = dict(zip(names, values, strict=True))
        try:
            rows.append(_placed(book, order, window_s, counts))
            labels.append(order["split"])
        except DataError:
            if not drops:
                raise
            counts["Orders dropped because they do not fit the book"] += 1
    if not rows:
        raise DataError("No order fits the book. Leave out on_bad_rows='drop' to see why.")
    orders = np.array(rows, ORDER)
    if any(labels) and not all(labels):
        raise DataError("Some orders have a split and others have none. Give one to all, or to none.")
    dates = book.days["date"][orders["day"]]
    orders["split"] = [SPLITS.index(label) for label in labels] if any(labels) else split_by_date(dates)
    return orders


def order_window(order: Mapping[str, Any], day_begins: int, window_s: float, opens: Callable[[int], int]) -> Ints:
    """An order's trading date, start and end. ``day_begins`` is the time of day at which a trading date begins."""
    for term in ("limit_price", "max_participation", "on_close"):
        if not pd.isna(order[term]) and order[term]:
            raise DataError(f"{order['where']}: ExecBook-v0 has no rule for an order's {term}. Leave it out.")
    written = date = int(np.datetime64(order["date"], "D").astype(np.int64))
    edges = {}
    for name in ("start", "end"):
        if np.isnan(order[name]):
            continue
        clock, after = round(order[name] * SECOND_US), order[f"{name}_day"]
        if np.isnan(after):
            is_end = name == "end"
            edges[name] = date * DAY_US + day_begins + (clock - day_begins - is_end) % DAY_US + is_end
        else:
            edges[name] = (written + int(after)) * DAY_US + clock
            date = (edges[name] - day_begins) // DAY_US if name == "start" else date
    window = round(window_s * SECOND_US)
    start = edges["start"] if "start" in edges else opens(date)
    end = edges.get("end", start + window)
    if end <= start:
        raise DataError(f"{order['where']}: the order ends at {time_text(end)}, but starts at {time_text(start)}.")
    return np.array([date, start, end])


def _placed(book: Book, order: dict[str, Any], window_s: float, counts: Counter[str]) -> tuple[Any, ...]:
    where, instrument = order["where"], order["instrument"]

    def stretches_of(date: int) -> Records:
        if instrument not in book.instruments:
            advice = suggest(instrument, book.instruments)
            raise DataError(f"{where}: there is no book for instrument {instrument!r}. {advice:.300}")
        row = book.rows.get((instrument, date), -1)
        found: Records = book.stretches[slice(*np.searchsorted(book.stretches["day"], [row, row + 1]))]
        if not len(found):
            raise DataError(
                f"{where}: {instrument} has no book on {date_text(date)}. Correct the date, or add that day."
            )
        return found

    def opens(date: int) -> int:
        stretches = stretches_of(date)
        return int(stretches["start"][(stretches["end"] - stretches["start"]).argmax()])

    date, start, end = order_window(order, book.day_begins_us, window_s, opens).tolist()
    stretches = stretches_of(date)
    fits = (stretches["start"] - _LONGEST_WAIT_US <= start) & (stretches["start"] < end)
    fits &= end <= stretches["end"] + GAP_US
    if not fits.any():
        known = ", ".join(
            f"{time_text(first)}-{time_text(last)}" for first, last in stretches[["start", "end"]].tolist()
        )
        raise DataError(
            f"{where}: the book of {instrument} does not cover {time_text(start)}-{time_text(end)} without a gap. On "
            f"{date_text(date)} it runs {known:.300}, in exchange time."
        )
    row, first_book = stretches[["day", "start"]][fits.argmax()].item()
    counts["Orders that wait up to a minute for the first book of their session"] += first_book > start
    start = max(start, first_book)
    expected = expected_volume(book, instrument, date, np.array([start]), np.array([end]))[0]
    expected = expected or order["amount"] / TYPICAL_ORDER_SIZE
    return row, start, end, order["side"], order["amount"], expected, 0, order["order_id"]


def select_split(book: Book, orders: Records, split: Any) -> Records:
    """With too few dates to hold any out, the training orders stand in for an empty split."""
    dates = book.days["date"][orders["day"]]
    is_empty = isinstance(split, str) and split in SPLITS and SPLITS.index(split) not in orders["split"]
    return select_dated(orders, dates, "train" if is_empty and len(np.unique(dates)) < len(SPLITS) else split)


def time_text(time: int) -> str:
    seconds, microseconds = divmod(int(time) % DAY_US, SECOND_US)
    text = clock_text(seconds)
    return (text if len(text) > 5 else f"{text}:00") + (f".{microseconds:06}".rstrip("0") if microseconds else "")
