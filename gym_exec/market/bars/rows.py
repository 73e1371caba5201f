"""Rows of bars with the facts about them, and how they are tidied into one row for each instrument and time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gym_exec._arrays import Array, Flags, Floats, Ints
from gym_exec.errors import DataError, ReadError
from gym_exec.market.bars.units import undo_running_total
from gym_exec.market.read.dates import DAY_US, SECOND_US
from gym_exec.market.read.hints import RESERVED_NAMES
from gym_exec.market.read.names import VENUE, normalised
from gym_exec.market.read.report import ReadReport
from gym_exec.market.read.source import TableSource
from gym_exec.market.read.stamps import Stamps, datetime_column

_REPEAT = "an exact repeat of another row"
_ROUNDING = 1e-12  # text may round a number's last bit
_MOST_WORTH_DROPPING, _FEW_BARS = 0.45, 5  # a share of the rows; and no second instrument has so few
_LEAST_LEAP, _LEAST_TICKS_OF_A_LEAP = 0.02, 20  # a bounce between bid and ask is seldom both
_FEW_LEAPS, _SHARE_OF_LEAPS = 20, 0.01  # fewer may be nights, news or bad prints


class BarFacts(NamedTuple):
    """What holds for all the rows of a source."""

    own_zone: str | None
    """The zone that the stamps themselves name."""
    implied_zone: str | None
    """For stamps that name none: the zone that their vendor settles."""
    bar_label: str
    """``"start"`` or ``"end"`` where the user or the vendor settles it, and otherwise ``"auto"``."""
    trade_seconds: int | None
    """If the files hold single trades, the length of the bars that they are made into."""


@dataclass(frozen=True)
class BarRows:
    """Checked rows, as a column each. A row without a close is from a table of quotes."""

    instruments: list[str]
    """In order."""
    columns: dict[str, Array]
    """The values, and ``RESERVED_NAMES``: an index into ``instruments``, the parts of ``stamps``, and the place."""
    facts: BarFacts

    def __len__(self) -> int:
        return len(self.us)

    @property
    def codes(self) -> Array:
        return self.columns["instrument"]

    @property
    def us(self) -> Ints:
        return self.columns["datetime"]

    @property
    def stamps(self) -> Stamps:
        offsets = self.columns["utc_offset_s"].astype(np.int64) if "utc_offset_s" in self.columns else None
        return Stamps(self.us, np.zeros(len(self), bool), self.facts.own_zone, offsets)

    @property
    def values(self) -> dict[str, Floats]:
        return {name: column for name, column in self.columns.items() if name not in RESERVED_NAMES}

    def take(self, rows: Any) -> "BarRows":
        return replace(self, columns={name: column[rows] for name, column in self.columns.items()})

    def with_columns(self, columns: Mapping[str, Array]) -> "BarRows":
        return replace(self, columns={**self.columns, **columns})

    def by_instrument(self) -> dict[str, slice]:
        """Where each instrument lies, in rows that are sorted."""
        firsts = np.flatnonzero(_starts_a_run(self.codes)).tolist()
        spans = pairwise([*firsts, len(self)])
        return {self.instruments[self.codes[first]]: slice(first, stop) for first, stop in spans}

    def place(self, row: int) -> tuple[int, int]:
        """A row's file and line, as ``TableSource.where`` takes them."""
        return int(self.columns["file"][row]), int(self.columns["line"][row])


def as_codes(numbers: Array, n_instruments: int) -> Array:
    """In the smallest type that holds them, which NumPy sorts fastest."""
    return numbers.astype(np.min_scalar_type(-n_instruments - 1))


def tidy(rows: BarRows, source: TableSource, spare: Mapping[str, bool]) -> BarRows:
    """All rows of some instruments, as one row for each bar, by instrument and time.

    ``spare`` has the unread columns that might tell instruments apart, and whether each holds names or only numbers.
    """
    rows, quotes = _in_order(rows), None
    if "bid" in rows.columns and (is_quote := np.isnan(rows.columns["close"])).any():
        rows, quotes = rows.take(~is_quote), rows.take(is_quote)
    if (seconds := rows.facts.trade_seconds) and len(rows):
        rows = _without_repeated_files(_of_the_fullest_tables(rows, source.report), source.report)
        _require_one_price(rows, [name for name in spare if normalised(name) not in VENUE.split()])
        rows = _trades_as_bars(rows, seconds, source.report)
        quotes = None if quotes is None else _stamped_as_bars(quotes, seconds)
    else:
        rows = _without_repeats(rows, source, [name for name, holds_names in spare.items() if holds_names])
    return rows if quotes is None else _with_quotes(rows, quotes, source.report)


def _starts_a_run(*keys: Array) -> Flags:
    """Whether each row differs from the one before it in any of the keys."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def _in_order(rows: BarRows) -> BarRows:
    """By instrument and time. Rows that share both stay in the order in which they were read."""

    def is_sorted(codes: Array, us: Ints) -> bool:
        return not np.any((codes[1:] < codes[:-1]) | ((codes[1:] == codes[:-1]) & (us[1:] < us[:-1])))

    if is_sorted(rows.codes, rows.us):
        return rows
    order = np.argsort(rows.codes, kind="stable")  # a radix sort, and enough for files in order of time
    if not is_sorted(rows.codes[order], rows.us[order]):
        order = np.lexsort((rows.us, rows.codes))
    return rows.take(order)


def _without_repeats(rows: BarRows, source: TableSource, spare_labels: list[str]) -> BarRows:
    """Rows of one bar agree if every value that two of them know is the same. They become one, with all that any knows.

    Rows that disagree are refused or dropped.
    """
    keep = _starts_a_run(rows.codes, rows.us)
    if keep.all():
        return rows
    shared = np.flatnonzero(~keep | np.append(~keep[1:], False))  # the rows of bars that have several
    starts = np.flatnonzero(keep[shared])
    firsts, sizes = shared[starts], np.diff(starts, append=len(shared))
    conflicts, merged = np.zeros(len(starts), bool), {}
    for name, values in rows.values.items():
        least, most = np.fmin.reduceat(values[shared], starts), np.fmax.reduceat(values[shared], starts)
        differ = most - least > _ROUNDING * np.abs(most)
        if differ.any() and source.hints.on_bad_rows == "raise":
            first, size = firsts[differ][0], sizes[differ][0]
            advice = _cure_for_conflicts(rows, spare_labels, sizes[differ])
            raise _conflict(rows.take(slice(first, first + size)), name, source, advice)
        conflicts |= differ
        merged[name] = values.copy()
        merged[name][firsts] = least
    keep[firsts[conflicts]] = False
    source.report.drop(_REPEAT, int((sizes[~conflicts] - 1).sum()))
    source.report.drop("conflicts with another row for the same bar", int(sizes[conflicts].sum()), bad=True)
    return rows.with_columns(merged).take(keep)


def _cure_for_conflicts(rows: BarRows, spare_labels: list[str], sizes: Ints) -> str:
    """``sizes`` are the numbers of rows of the bars in conflict."""
    share = sizes.sum() / len(rows)
    if "high" not in rows.columns and np.ptp(rows.us % SECOND_US):
        advice = "Their stamps are those of trades: pass bar_seconds=60 to make them into bars."
    elif share <= _MOST_WORTH_DROPPING and len(sizes) <= _FEW_BARS:
        advice = "Remove one." if spare_labels else 'Remove one, or pass on_bad_rows="drop" to drop both.'
    else:
        advice = f"So are {share:.0%} of the rows."
        if "high" not in rows.columns:
            advice += " If they are trades, pass bar_seconds=60 to make them into bars."
    column = repr(spare_labels[0]) if spare_labels else "..."
    return (
        f"{advice} If they are of different instruments or venues, name the column that tells them apart with "
        f"columns={{'instrument': {column}}}, or read each on its own."
    )


def _conflict(rows: BarRows, column: str, source: TableSource, advice: str) -> DataError:
    values, stamp = rows.columns[column], datetime_column(rows.us, rows.facts.own_zone)[0]
    first, second = sorted([int(np.nanargmin(values)), int(np.nanargmax(values))])
    return ReadError(
        f"{source.where(*rows.place(first))} and {source.where(*rows.place(second))} are conflicting duplicates: "
        f"both are {rows.instruments[rows.codes[0]]} at {stamp}, but with {column} {values[first]:.12g} and "
        f"{values[second]:.12g}. {advice}"
    )


def _of_the_fullest_tables(trades: BarRows, report: ReadReport) -> BarRows:
    """Where tables of several kinds tell a day's trades, those count that a book would take."""
    ranks = trades.columns.get("trade_rank")
    if ranks is None or ranks.min() == ranks.max():
        return trades
    starts = _starts_a_run(trades.codes, trades.stamps.wall_us() // DAY_US)
    is_fullest = ranks == np.minimum.reduceat(ranks, np.flatnonzero(starts))[np.cumsum(starts) - 1]
    report.drop("a trade of a day that a fuller table tells", int((~is_fullest).sum()))
    return trades.take(is_fullest)


def _without_repeated_files(trades: BarRows, report: ReadReport) -> BarRows:
    """Equal trades within one file are all real. In two files, they come from downloads that overlap."""
    if not (_starts_a_run(trades.columns["file"]) & ~_starts_a_run(trades.us)).any():
        return trades
    keys = ["instrument", "datetime", "close", "volume"]
    table = pd.DataFrame({name: trades.columns[name] for name in (*keys, "file")})
    nth = table.groupby([*keys, "file"], dropna=False).cumcount()
    is_repeat = table[keys].assign(nth=nth).duplicated().to_numpy()
    report.drop(_REPEAT, int(is_repeat.sum()))
    return trades.take(~is_repeat)


def _require_one_price(trades: BarRows, spare_labels: list[str]) -> None:
    """Trades share no stamps that would give several instruments away, but the price leaps to and fro between them."""
    for name, part in trades.by_instrument().items() if spare_labels else ():
        prices = np.log(trades.columns["close"][part])
        moves, tick = np.abs(np.diff(prices)), np.diff(np.sort(pd.unique(prices))).min(initial=np.inf)
        n_leaps = np.count_nonzero(moves > max(_LEAST_LEAP, _LEAST_TICKS_OF_A_LEAP * tick))
        if n_leaps > max(_FEW_LEAPS, _SHARE_OF_LEAPS * len(moves)):
            raise ReadError(
                f"The price of {name} leaps by over {_LEAST_LEAP:.0%} between {n_leaps:,} pairs of trades, as if they "
                f"were of several instruments. If {spare_labels[0]!r} tells those apart, pass "
                f"columns={{'instrument': {spare_labels[0]!r}}}. If they are of one, leave out the prints that are "
                f"off the market, or remove {', '.join(spare_labels)}."
            )


def _trades_as_bars(trades: BarRows, seconds: int, report: ReadReport) -> BarRows:
    """A further column takes its last value in the bar."""
    price, size = trades.columns["close"], trades.columns["volume"].copy()
    for name, part in trades.by_instrument().items():
        # Feeds of snapshots, unlike those of trades, carry the day's volume so far.
        if (own := undo_running_total(trades.us[part] // SECOND_US, size[part], least_rises=100)) is not None:
            size[part] = own
            report.warn("The trades' volume is a running total", name, "Each trade now has the rise in the total.")
    trades = _stamped_as_bars(trades, seconds)
    firsts = np.flatnonzero(_starts_a_run(trades.codes, trades.us))
    lasts = np.append(firsts[1:], len(trades)) - 1
    volume = np.add.reduceat(size, firsts)
    columns = {
        "volume": volume,
        "open": price[firsts],
        "high": np.maximum.reduceat(price, firsts),
        "low": np.minimum.reduceat(price, firsts),
        "vwap": np.add.reduceat(size * price, firsts) / np.where(volume > 0, volume, np.nan),
    }
    report.note(f"The rows are trades, and were made into bars of {seconds} s. bar_seconds= sets another length.")
    return trades.take(lasts).with_columns(columns)


def _stamped_as_bars(rows: BarRows, seconds: int) -> BarRows:
    """Each row under the stamp of the bar that it falls in."""
    bar_us = seconds * SECOND_US
    starts = rows.us - rows.stamps.wall_us() % bar_us
    return rows.with_columns({"datetime": starts + bar_us if rows.facts.bar_label == "end" else starts})


def _with_quotes(bars: BarRows, quotes: BarRows, report: ReadReport) -> BarRows:
    """Each bar with the last bid and ask under its stamp. Other quotes are of no use, as nothing fills there."""
    keys, sides = ["instrument", "datetime"], ["bid", "ask"]
    latest = pd.DataFrame({name: quotes.columns[name] for name in keys + sides}).drop_duplicates(keys, keep="last")
    joined = pd.DataFrame({name: bars.columns[name] for name in keys}).merge(latest, "left", keys, indicator=True)
    report.drop("a quote for a bar without trades", len(latest) - int((joined["_merge"] == "both").sum()))
    report.note("The bars' bid and ask come from the tables of quotes.")
    own = bars.columns
    return bars.with_columns({side: np.where(np.isnan(own[side]), joined[side], own[side]) for side in sides})
