"""Parent orders on an order book: taken from a table, or drawn from the volume that earlier days lead one to expect."""

import datetime
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from gym_exec._arrays import Array, Flags, Floats, Ints, Records
from gym_exec.errors import DataError, ReadError, suggest
from gym_exec.market.book.book import GAP_US, MINUTE_US, MINUTES, TYPICAL_ORDER_SIZE, Book
from gym_exec.market.book.depth import HISTORY_DAYS, inferred_lots, sessions_on, slopes
from gym_exec.market.hours import Schedule, date_text
from gym_exec.market.orders import record
from gym_exec.market.orders.terms import TERMS, has_term
from gym_exec.market.read.dates import DAY_US, SECOND_US

ORDER = record.order_record(
    ("start", "i8"),  # with end, on the clock of the events
    ("end", "i8"),
    ("expected_volume", "f8"),  # in the window, from what was known at its start
    ("lot", "f8"),  # with slope, as the book suggested it by then
    ("slope", "f8"),
    ("close", "i8"),  # when its session ends
)
_TERMS_PLAYED = ("order_id", "limit_price", "max_participation")  # an order with any other is refused
NEVER = 2**62
DEFAULT_WINDOW_S = 600
_RECENT_MINUTES = 30
_MINUTE_MARKS = np.arange(MINUTES + 1.0)
_WINDOWS_THAT_OVERLAP = 4
_LEAST_LOTS = 4
_LARGEST_DRAWN_SHARE = 0.5
_LONGEST_WAIT_US = 60 * SECOND_US
_DAYS_THAT_SHOW_THE_CLOSE = 3


def places_by(keys: Ints) -> list[Ints]:
    """Where each different key stands."""
    in_order = np.argsort(keys, kind="stable")
    return np.split(in_order, np.unique(keys[in_order], return_index=True)[1])[1:]


def usual_volume(book: Book, instrument: str, date: int, times: Ints) -> Floats:
    """What had traded by these times of day, as a mean of earlier days."""
    earlier = book.volumes[book.rows_of(instrument, before=date)[-HISTORY_DAYS:]]
    n_traded_days = max(earlier.any(axis=1).sum(), 1)
    mean_so_far = np.append(0, earlier.sum(axis=0, dtype=float).cumsum()) / n_traded_days
    return np.asarray(np.interp(_minutes(book, date, times), _MINUTE_MARKS, mean_so_far))


def _minutes(book: Book, date: int, times: Ints) -> Floats:
    return np.asarray((times - date * DAY_US - book.day_begins_us) / MINUTE_US)


def expected_volume(book: Book, instrument: str, date: int, starts: Ints, ends: Ints) -> Floats:
    """The mean volume of these windows on earlier days; failing that, today's recent rate; failing that, 0."""
    before, after = usual_volume(book, instrument, date, np.array([starts, ends]))
    expected: Floats = after - before
    today = book.rows.get((instrument, date))
    if today is None or expected.all():
        return expected
    first, last = _minutes(book, date, starts), _minutes(book, date, ends)
    return np.where(expected > 0, expected, _recent_rate(book.volumes[today], first) * (last - first))


def _recent_rate(volumes: Array, minutes: Floats) -> Floats:
    """Shares a minute, over the last whole minutes before each time. Those before the first trade do not count."""
    so_far = np.append(0, volumes.cumsum(dtype=float))
    until = minutes.astype(int).clip(0, MINUTES)
    first_traded = (volumes > 0).argmax()
    since = np.maximum(until - _RECENT_MINUTES, np.minimum(first_traded, until))
    return np.asarray((so_far[until] - so_far[since]) / np.maximum(until - since, 1))


def draw_orders(
    book: Book, schedule: Schedule | None, window_s: float, order_size: tuple[float, float], given_lots: Floats
) -> tuple[Records, Counter[str]]:
    """A buy and a sell for each of many windows, in the order of dates, and counts of the windows left out.

    The two share a size, so that the price's drift cancels in their mean. ``given_lots`` are by instrument, and 0
    where none was given.
    """
    window, parts = round(window_s * SECOND_US), [np.zeros(0, ORDER)]
    stride_s = max(window // _WINDOWS_THAT_OVERLAP // SECOND_US, 1)
    for row, first, last, close in tradable_times(book, schedule, np.arange(len(book.days))):
        instrument = book.instruments[book.days["instrument"][row]]
        earliest_s, latest_s = -(-first // SECOND_US), (last - window) // SECOND_US  # rounded inward
        seconds = np.arange(earliest_s, latest_s + 1, stride_s)
        bits = record.drawn_bits([instrument], 0, seconds)
        delays_s = (bits % np.uint64(stride_s)).astype(np.int64)
        part = record.new_orders(ORDER, len(seconds))
        part["row"], part["close"] = row, close
        part["start"] = np.minimum(seconds + delays_s, latest_s) * SECOND_US
        part["end"] = part["start"] + window
        _size_up(book, row, part, schedule)
        lots = given_lots[book.days["instrument"][row]] or part["lot"]
        n_lots = np.rint(record.drawn_sizes(bits, order_size) * part["expected_volume"] / lots)
        part["amount"] = np.round(np.maximum(n_lots, _LEAST_LOTS) * lots, 10)
        parts.append(part.compress(_has_both_sides(book, row, part["start"])))
    windows = np.concatenate(parts, dtype=ORDER)
    is_known = windows["expected_volume"] > 0
    is_small = windows["amount"] <= max(_LARGEST_DRAWN_SHARE, 2 * order_size[1]) * windows["expected_volume"]
    chosen = is_small if is_small.any() else is_known
    if not chosen.any():
        raise _nothing_to_draw(book, window_s, has_windows=len(windows) > 0, has_hours=schedule is not None)
    by_date = np.argsort(record.order_dates(book, windows), kind="stable")
    orders = windows.take(by_date[chosen[by_date]].repeat(2))
    orders["side"] = np.resize([1.0, -1.0], len(orders))
    orders["split"] = record.split_by_date(record.order_dates(book, orders))
    why = f"windows left out, since too little was expected to trade for {_LEAST_LOTS} lots"
    return orders, Counter({why: int((~chosen).sum())})


def _size_up(book: Book, row: int, orders: Records, hours: Schedule | None) -> None:
    """Fill in what the book suggests at the start of each of a day's orders."""
    code, date = book.days[["instrument", "date"]][row].item()
    starts, ends = orders["start"], orders["end"]
    orders["expected_volume"] = expected_volume(book, book.instruments[code], date, starts, ends)
    orders["lot"] = inferred_lots(book, row, starts)
    for alike in places_by(ends - starts):
        orders["slope"][alike] = slopes(book, row, starts[alike], int(ends[alike[0]] - starts[alike[0]]), hours)


def tradable_times(book: Book, schedule: Schedule | None, rows: Ints) -> list[tuple[int, int, int, int]]:
    """These days' stretches from their first trade on, within the hours, and when those close."""
    times = []
    for row, _, first, last in book.stretches[np.isin(book.stretches["day"], rows)].tolist():
        for opens, closes in _sessions(schedule, int(book.days["date"][row])):
            times.append((row, max(first, opens), min(last, closes), closes))
    return [(row, first, last, closes) for row, first, last, closes in times if first < last]


def _sessions(schedule: Schedule | None, date: int) -> list[list[int]]:
    return sessions_on(schedule, date) if schedule else [[-NEVER, NEVER]]


def _has_both_sides(book: Book, row: int, times: Ints) -> Flags:
    return np.asarray((book.levels["size"][book.last_events(row, times), :, 0] > 0).all(axis=1))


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
    book: Book,
    table: record.OrderTable,
    window_s: float,
    counts: Counter[str],
    *,
    hours: Schedule | None = None,
    drops: bool = False,
) -> Records:
    """What ``read_orders`` gives, on the book. An order that does not fit is refused, or dropped and counted."""
    names, places = [str(name) for name in table], {}
    day_at = cache(partial(_Day.of, book))
    for at, values in enumerate(zip(*(table[name] for name in names), strict=True)):
        try:
            places[at] = _place(book, day_at, dict(zip(names, values, strict=True)), window_s, hours, counts)
        except DataError:
            if not drops:
                raise
            counts["orders dropped for not fitting the book"] += 1
    if not places:
        raise ReadError("No order fits the book. Leave out on_bad_rows='drop' to see why.")
    fitting = list(places)
    orders = record.new_orders(ORDER, len(table["side"]), table)[fitting]
    orders["row"], orders["start"], orders["end"], orders["close"] = np.array(list(places.values())).T
    for of_a_day in places_by(orders["row"]):
        part = orders[of_a_day]
        _size_up(book, int(part["row"][0]), part, hours)
        orders[of_a_day] = part
    is_unknown = orders["expected_volume"] == 0
    orders["expected_volume"][is_unknown] = orders["amount"][is_unknown] / TYPICAL_ORDER_SIZE
    labels, where = (np.asarray(table[name], dtype=object)[fitting] for name in ("split", "where"))
    orders["split"] = record.splits_of(labels, record.order_dates(book, orders), where)
    return orders


def order_window(order: Mapping[str, Any], day_begins: int, window_s: float, opens: Callable[[int], int]) -> Ints:
    """An order's trading date, start and end. ``day_begins`` is the time of day at which a trading date begins."""
    for term in TERMS:
        if term not in _TERMS_PLAYED and has_term(term, order[term]):
            raise DataError(f"{order['where']}: ExecBook-v0 has no rule for an order's {term}. Leave it out.")
    written = date = int(np.datetime64(order["date"], "D").astype(np.int64))

    def time_of(edge: str, date: int) -> int:
        clock, days_later = round(order[edge] * SECOND_US), order[f"{edge}_day"]
        if not np.isnan(days_later):
            return int((written + int(days_later)) * DAY_US + clock)
        into_day = (clock - day_begins) % DAY_US
        if edge == "end" and into_day == 0:
            into_day = DAY_US
        return int(date * DAY_US + day_begins + into_day)

    if np.isnan(order["start"]):
        start = opens(date)
    else:
        start = time_of("start", date)
        date = (start - day_begins) // DAY_US  # a start in full settles it: Monday 21:00 may trade for Tuesday
    end = start + round(window_s * SECOND_US) if np.isnan(order["end"]) else time_of("end", date)
    if end <= start:
        raise DataError(f"{order['where']}: the order ends at {time_text(end)}, but starts at {time_text(start)}.")
    return np.array([date, start, end])


class _Day(NamedTuple):
    """When an instrument trades on a date. These are lists, since each of many orders reads a few of their items."""

    stretches: list[tuple[int, int]]
    usual_starts: list[int]  # those of the stretches of all its days, moved to this one, in order
    usual_closes: list[int]  # by how many of those have begun: the whole minute by which they have all ended

    @classmethod
    def of(cls, book: Book, row: int) -> "_Day":
        today = book.stretches_of(row)[["start", "end"]].tolist()
        own_rows = book.rows_of(book.instruments[book.days["instrument"][row]])
        if len(own_rows) < _DAYS_THAT_SHOW_THE_CLOSE:
            return cls(today, [], [NEVER])
        stretches = book.stretches[slice(*np.searchsorted(book.stretches["day"], [own_rows[0], own_rows[-1] + 1]))]
        to_today = book.days["begins"][row] - book.days["begins"][stretches["day"]]
        starts, ends = stretches["start"] + to_today, stretches["end"] + to_today
        closes = -(-np.maximum.accumulate(ends[starts.argsort()]) // MINUTE_US) * MINUTE_US
        return cls(today, np.sort(starts).tolist(), [NEVER, *closes.tolist()])

    def usual_close(self, time: int) -> int:
        """Without hours: the whole minute after which the trading at that time of day went on on no day."""
        return self.usual_closes[bisect_right(self.usual_starts, time + _LONGEST_WAIT_US)]


def _place(
    book: Book,
    day_at: Callable[[int], _Day],
    order: dict[str, Any],
    window_s: float,
    hours: Schedule | None,
    counts: Counter[str],
) -> tuple[int, int, int, int]:
    """An order's row among the book's days, its start, its end, and its session's close."""
    where, instrument = order["where"], order["instrument"]

    def day_of(date: int) -> _Day:
        row = book.rows.get((instrument, date))
        if row is not None and day_at(row).stretches:
            return day_at(row)
        if instrument not in book.instruments:
            advice = suggest(instrument, book.instruments)
            raise DataError(f"{where}: there is no book for instrument {instrument!r}. {advice:.300}")
        raise DataError(f"{where}: {instrument} has no book on {date_text(date)}. Correct the date, or add that day.")

    def opens(date: int) -> int:
        first_book, _ = max(day_of(date).stretches, key=lambda stretch: stretch[1] - stretch[0])
        open_since = (max(first_book, since) for since, until in _sessions(hours, date) if until > first_book)
        return next(open_since, first_book)

    date, start, end = order_window(order, book.day_begins_us, window_s, opens).tolist()
    day, asked = day_of(date), (start, end)
    sessions = sessions_on(hours, date) if hours else [[-NEVER, day.usual_close(start)]]
    met = [(since, until) for since, until in sessions if max(start, since) < min(end, until)]
    if not met:
        raise DataError(f"{where}: {instrument} does not trade from {time_text(start)} to {time_text(end)}.")
    if len(met) > 1:
        raise DataError(f"{where}: the order runs across the break at {time_text(met[0][1])}. Split it there.")
    ((since, close),) = met
    start, end = max(start, since), min(end, close)
    counts["orders cut short to the hours of trading"] += (start, end) != asked
    fitting = [
        first for first, last in day.stretches if first - _LONGEST_WAIT_US <= start and first < end <= last + GAP_US
    ]
    if not fitting:
        known = ", ".join(f"{time_text(first)}-{time_text(last)}" for first, last in day.stretches)
        raise DataError(
            f"{where}: the book of {instrument} does not cover {time_text(start)}-{time_text(end)} without a gap. On "
            f"{date_text(date)} it runs {known:.300}, in exchange time."
        )
    if start < fitting[0]:
        counts["orders delayed by up to a minute, until the session's first book"] += 1
    return book.rows[instrument, date], max(start, fitting[0]), end, close


def select_split(book: Book, orders: Records, split: Any) -> Records:
    """With too few dates to hold any out, the training orders stand in for an empty split."""
    is_empty = isinstance(split, str) and split in record.SPLITS and record.SPLITS.index(split) not in orders["split"]
    if is_empty and len(np.unique(record.order_dates(book, orders))) < len(record.SPLITS):
        split = "train"
    return record.select_split(book, orders, split)


def time_text(time: int) -> str:
    """With its seconds, and with their fraction if it has one."""
    text = (datetime.datetime.min + datetime.timedelta(microseconds=int(time) % DAY_US)).time().isoformat()
    return text.rstrip("0") if "." in text else text
