"""Bars as dense arrays: a row for each instrument and day, a column for each bar of the trading hours."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Array, Flags, Floats, Ints, Records
from gym_exec.errors import DataError, counted, suggest
from gym_exec.market.hours import Hours, Schedule, date_text

DAY = np.dtype(
    [
        ("instrument", "<i8"),  # index into Market.instruments
        ("date", "<i8"),  # days since 1970
        ("open_bar", "<i8"),  # with close_bar, the day's scheduled hours as a range of columns
        ("close_bar", "<i8"),
        ("volume", "<f8"),  # the day's own total; every field below is known before the open
        ("prior_close", "<f8"),  # NaN on an instrument's first day
        ("trailing_volume", "<f8"),  # NaN without history
        ("volatility", "<f8"),  # of a whole day, as a share of the price
        ("typical_bar_ratio", "<f8"),  # the geometric mean of traded bars' volume over its forecast
    ]
)
OF_THE_BAR_ALONE = ("open", "high", "low", "vwap", "bid", "ask")  # prices that an empty bar does not take from the last
_FINGERPRINT_ROWS = 1024
_SHARES_FOR_ONE_FILL = 4  # under the usual cap of a quarter


class Auction(NamedTuple):
    """The closing auction of each row. The day's last bar includes it."""

    volume: Floats  # 0 on a day without one
    price: Floats  # NaN on a day without one
    continuous_close: Floats  # the last bar's close, and
    continuous_price: Floats  # its fill price, without the auction


@dataclass(frozen=True, eq=False)
class Market:
    """Read-only bars on a grid. Rows are sorted by instrument, then date.

    ``columns`` always has ``close`` and ``volume``, and ``forecast``: the share of the day's volume expected in each
    bar, from earlier days alone. An empty bar has volume 0 and repeats the last close.
    """

    instruments: tuple[str, ...]
    bar_starts: Ints  # seconds after the trading date's midnight; negative on the evening before
    bar_seconds: int
    days: Records
    columns: Mapping[str, Array]
    description: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what was dropped, filled or assumed
    reopen: Callable[[], "Market"] | None = None  # lets another process map or make the arrays instead of copying
    timezone: str | None = None  # of the exchange's clock, where known
    fitted_hours: Hours | None = None  # see ``hours``
    auction: Auction | None = None  # only where the data shows the closing auction apart
    warnings: tuple[str, ...] = ()  # sentences on what may make results wrong
    check_rows: Callable[[Ints], None] | None = None  # see ``verify``
    built_with: Mapping[str, Any] = field(default_factory=dict)  # a store's options, which need not be given again
    # By row, what needs no estimate from these bars: the "spread", the "volatility", or whether shares are "whole".
    known: Mapping[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for array in (self.days, *self.columns.values(), *(self.auction or ())):
            array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        if self.reopen is not None:
            return self.reopen, ()
        return Market, tuple(getattr(self, member.name) for member in fields(self))

    def __deepcopy__(self, memo: Any) -> "Market":
        return self

    def __repr__(self) -> str:
        return f"<Market: {counted(len(self.instruments), 'instrument')}, {counted(len(self.days), 'instrument-day')}>"

    @property
    def n_bars(self) -> int:
        return len(self.bar_starts)

    @property
    def fill_price(self) -> Floats:
        return self.columns.get("vwap", self.columns["close"])

    @cached_property
    def hours(self) -> Hours:
        """The sessions, and the rules by which the bars' stamps were put on the grid."""
        if self.fitted_hours is not None:
            return self.fitted_hours
        session = int(self.bar_starts[0]), int(self.bar_starts[-1]) + self.bar_seconds
        return Hours(Schedule((session,)), self.bar_starts, self.bar_seconds)

    @cached_property
    def fingerprint(self) -> str:
        """Tells this data from other data, from files or a store alike. Runs record it, so it must never change.

        It covers the names, the grid, each day's volume and last close, and all the bars of up to 1,024 evenly spread
        days. It leaves out what we estimate, and the last bits of each number.
        """
        digest = hashlib.sha256(json.dumps([self.instruments, self.bar_starts.tolist()]).encode())
        for name in ("instrument", "date"):
            digest.update(self.days[name].astype("<i8").tobytes())
        rows = np.arange(0, len(self.days), -(-len(self.days) // _FINGERPRINT_ROWS))
        self.verify(rows)
        by_day = [self.days[name] for name in ("volume", "prior_close")]
        for values in (*by_day, self.columns["close"][rows], self.columns["volume"][rows]):
            digest.update(np.nan_to_num(values).astype("<f4").tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def dates(self) -> Ints:
        return np.unique(self.days["date"])

    @cached_property
    def has_whole_shares(self) -> Flags:
        """By row: whether the instrument's first bars and all its earlier days' totals are whole numbers.

        Where most bars hold only a few shares, a cap would let no whole one fill, so fractions stand in for them.
        """
        if "whole" in self.known:
            return self.known["whole"]
        whole = np.ones(len(self.days), bool)
        for rows in np.split(np.arange(len(self.days)), np.flatnonzero(np.diff(self.days["instrument"])) + 1):
            totals = self.days["volume"][rows]
            first_traded = rows[[(totals > 0).argmax()]]
            self.verify(first_traded)
            volumes = self.columns["volume"][first_traded]
            is_coarse = (volumes % _SHARES_FOR_ONE_FILL).sum() > volumes.sum() / 3
            starts_whole = (volumes % 1 == 0).all() and not is_coarse
            whole[rows] = np.logical_and.accumulate(np.append(starts_whole, totals[:-1] % 1 == 0))
        return whole

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.instruments)}

    @cached_property
    def _keys(self) -> Ints:
        return _day_keys(self.days["instrument"], self.days["date"])

    def verify(self, rows: Ints | None = None) -> None:
        """Refuse damaged rows of a store, by default any. Call it before a result depends on them; a repeat is cheap.

        The row before each is checked too, since a day's observations may start from the last one's.
        """
        if self.check_rows is not None:
            self.check_rows(np.arange(len(self.days)) if rows is None else np.append(rows, np.maximum(rows - 1, 0)))

    def find_rows(self, instruments: Any, dates: Ints) -> Ints:
        """The row of each instrument and date, or -1 where there are no bars."""
        keys = _day_keys(np.array([self._codes.get(name, -1) for name in instruments], dtype=np.int64), dates)
        rows = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        return np.where(self._keys[rows] == keys, rows, -1)

    def explain_missing(self, where: str, instrument: str, date: int) -> DataError:
        """The error for something that needs bars of a day that has none."""
        if instrument not in self._codes:
            advice = suggest(instrument, self.instruments)
            return DataError(f"{where}: there are no bars for instrument {instrument!r}. {advice}")
        known = self.days["date"][self.days["instrument"] == self._codes[instrument]]
        nearest = known[np.abs(known - date).argmin()]
        return DataError(
            f"{where}: {instrument} has no bars on {date_text(date)} (its nearest day is {date_text(nearest)}). "
            "Correct the date, or add that day's bars."
        )

    def stamps(self, row: int) -> NDArray[np.datetime64]:
        """When each bar of a row starts, in exchange time."""
        return self.hours.stamps(int(self.days["date"][row])).astype("datetime64[s]")

    def locate_bar(self, stamp: Any, open_bar: int = 0, close_bar: int | None = None) -> tuple[int, int, bool]:
        """A new bar's trading date, its column (-1 outside the day's hours), and whether it is the closing auction.

        It is stamped as this market's were, in exchange time and without a zone. ``open_bar`` and ``close_bar`` are the
        day's own range of columns, if it is a short one.
        """
        places = self.hours.locate(np.array([stamp], "datetime64[s]").astype(np.int64))
        places = self.hours.within_day(places, np.array([open_bar]), np.array([close_bar or self.n_bars]))
        return int(places.dates[0]), int(places.bars[0]), bool(places.is_closing_auction[0])


def _day_keys(instruments: Ints, dates: Ints) -> Ints:
    return instruments * 2**32 + dates
