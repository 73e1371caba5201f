"""Where a live feed's stamped bars belong in the day, and which of them have come before."""

import math
import re
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from gym_exec.errors import ArgumentError
from gym_exec.market.bars.market import Market
from gym_exec.market.hours import date_text

_STAMP_KEYS = ("datetime", "timestamp")
_EPOCH_UNITS: tuple[tuple[float, Any], ...] = ((1e11, "s"), (1e14, "ms"), (1e17, "us"), (math.inf, "ns"))


class Place(NamedTuple):
    """``bar`` is -1 before the hours and in a break, and the day's ``close_bar`` from its close on."""

    bar: int
    is_auction: bool = False  # the closing one
    is_outside: bool = False  # of the hours
    is_last: bool = True  # whether no other row of that bar, or of the closing auction, is still to come


class FeedStamps:
    """A feed should stamp its bars as the past days were. One that stamps them with ``next_bar`` is understood too."""

    def __init__(self, today: Market, written_zone: str | None) -> None:
        self._market, self._day, self._written_zone = today, today.days[1], written_zone
        hours, close_bar = today.hours, int(self._day["close_bar"])
        self._offset, close = pd.Timedelta(seconds=hours.stamp_offset), int(hours.bar_ends[close_bar - 1])
        starts = [pd.Timestamp(start) for start in today.stamps(1)[:close_bar]]
        # What next_bar gives, by bar. The closing auction's is the close.
        self.starts = [*starts, starts[-1] + pd.Timedelta(seconds=close - int(hours.bar_starts[close_bar - 1]))]
        is_full_day = close_bar == today.n_bars
        self._wait_for_auction = pd.Timedelta(seconds=max([close, *hours.auctions]) - close if is_full_day else 0)
        self.are_starts: bool | None = None  # although those of the past days are not; None until a bar has told
        self.filled: dict[pd.Timestamp, float] = {}  # by the stamp of each bar that was taken
        self.ignored: set[pd.Timestamp] = set()

    def read(self, bar: Any, given: Any) -> pd.Timestamp | None:
        """The stamp that was given, or else the bar's own. In exchange time, without a zone."""
        if given is None and bar is not None:
            name = getattr(bar, "name", None)
            given = next((bar[key] for key in _STAMP_KEYS if key in bar), name if hasattr(name, "hour") else None)
        if given is None:
            return None
        # A vendor's stamp may equal next_bar and mean the bar before. Only the very object leaves no doubt.
        for start in self.starts:
            if given is start:
                return start if self.are_starts else self._as_the_vendor_would(start)
        zone = self._market.timezone
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", str(given)):
            given = f"{date_text(self._day['date'])} {given}"
        try:
            if isinstance(given, Real):
                unit = next(unit for below, unit in _EPOCH_UNITS if not float(given) >= below)
                stamp = pd.Timestamp(int(float(given)), unit=unit, tz="UTC")
            else:
                stamp = pd.Timestamp(given)
            stamp.toordinal()  # refuses NaT
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(f"The stamp {given!r:.80} is not a time. Write it like 2024-06-18 09:31.") from error
        if stamp.tz is None and zone and self._written_zone not in (None, zone):
            stamp = stamp.tz_localize(self._written_zone, ambiguous=False, nonexistent="shift_forward")
        return stamp if stamp.tz is None else stamp.tz_convert(zone or stamp.tz).tz_localize(None)

    def with_zone(self, stamp: str) -> pd.Timestamp:
        """What ``read`` turns into this moment of exchange time."""
        return pd.Timestamp(stamp).tz_localize(self._market.timezone, ambiguous=False, nonexistent="shift_forward")

    def has_new_fill(self, stamp: pd.Timestamp, filled: float) -> bool:
        return filled not in (0, self.filled.get(stamp))

    def turn_out_to_be_starts(self, stamp: pd.Timestamp, filled: float, due: int) -> bool:
        """Whether this one can only be a copy of ``next_bar``, although the past days are stamped at their ends.

        By their labels it is the opening auction, or a bar that is over. The latter can have no fill, and no vendor
        goes on sending either.
        """
        if self.are_starts is not None or not self._offset or stamp != self.starts[due]:
            return False
        if stamp in self.filled:
            return stamp in self.ignored and not self.has_new_fill(stamp, filled)
        return self.place(stamp).bar < due and bool(filled or stamp in self.ignored)

    def place(self, stamp: pd.Timestamp, *, is_start: bool = False) -> Place:
        """Refuses a bar of another day."""
        hours, close_bar = self._market.hours, int(self._day["close_bar"])
        label = self._as_the_vendor_would(stamp) if is_start or self.are_starts else stamp
        date, bar, is_auction = self._market.locate_bar(label, int(self._day["open_bar"]), close_bar)
        if date != self._day["date"]:
            raise ArgumentError(
                f"The bar stamped {stamp} is of the trading day {date_text(date)}, but the order is for "
                f"{date_text(self._day['date'])}. Feed only that day's bars, and check their time zone."
            )
        start = int(hours.by_morning(pd.DatetimeIndex([label]).as_unit("s").to_numpy().astype(int))[1][0])
        last_start = hours.bar_starts[close_bar - 1]
        is_last = close_bar < len(hours.bar_starts) or start >= max(hours.auctions, default=start)
        if is_auction or (bar < 0 and start > last_start):
            is_auction |= self._market.auction is not None and not hours.has_closing_auction  # the built-in market
            return Place(close_bar, is_auction, not is_auction, is_last)
        return Place(bar, is_outside=bar < 0, is_last=bar < 0 or start >= hours.bar_starts[bar])

    def note_taken(self, stamp: pd.Timestamp, filled: float, place: Place, *, is_start: bool) -> None:
        self.filled.setdefault(stamp, filled)
        if self.are_starts is None and place.is_last:  # the opening auction's row does not tell
            self.are_starts = is_start

    def _as_the_vendor_would(self, start: pd.Timestamp) -> pd.Timestamp:
        return start + self._offset + self._wait_for_auction * int(start == self.starts[-1])
