"""What comes in during live execution: a bar's values, and its place in the day."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from gym_exec._arguments import above_zero, at_least_zero, finite_number
from gym_exec.errors import ArgumentError
from gym_exec.execution.desk.open_day import OF_THE_BAR_ALONE
from gym_exec.market.market import Market, date_text
from gym_exec.order_env.settings import Check

_STAMP_KEYS = ("datetime", "timestamp")
_EPOCH_UNITS: tuple[tuple[float, Any], ...] = ((1e11, "s"), (1e14, "ms"), (1e17, "us"), (math.inf, "ns"))


class Place(NamedTuple):
    """``bar`` is -1 before the hours and in a break, and the day's ``close_bar`` from its close on."""

    bar: int
    is_auction: bool = False  # the closing one
    is_outside: bool = False  # of the hours
    is_last: bool = True  # whether no other row of that bar, or of the closing auction, is still to come


def number(name: str, given: Any, check: Check = at_least_zero) -> float:
    """Feeds also send their numbers as text, or as decimals."""
    with suppress(TypeError, ValueError):
        given = float(given)
    return float(check(name, given))


class Feed:
    """Checks the bars of one day's first instrument, which are stamped as those of the past days were."""

    def __init__(self, today: Market, signals: Sequence[str], written_zone: str | None) -> None:
        self._market, self._day, self._signals, self._written_zone = today, today.days[1], signals, written_zone
        self._optional = [name for name in today.columns if name not in ("close", "volume", "forecast", *signals)]

    def values(self, bar: Any) -> dict[str, float]:
        """Those that the past days have too, without the unknown ones."""
        if bar is None:
            return {}
        if not isinstance(bar, Mapping | pd.Series) or "close" not in bar or "volume" not in bar:
            raise ArgumentError(f"bar must have a close and a volume, or be None if nothing traded; got {bar!r:.200}.")
        values = {"volume": number("volume", bar["volume"])}
        if values["volume"] > 0 or not pd.isna(bar["close"]):
            values["close"] = number("close", bar["close"], above_zero)
        for name in self._signals:
            if name not in bar:
                raise ArgumentError(
                    f"The policy reads {name!r}, which this bar lacks. Give NaN to keep its last value."
                )
        for name in (*self._optional, *self._signals):
            is_price = name in OF_THE_BAR_ALONE
            if not pd.isna(bar.get(name)) and not (is_price and bar[name] == 0):
                values[name] = number(name, bar[name], above_zero if is_price else finite_number)
        return values

    def lacking(self, bar: Any) -> Iterator[str]:
        """The columns of the past days that a bar with trades does not have."""
        return (name for name in self._optional if bar is not None and float(bar["volume"]) and name not in bar)

    def other_volumes(self, volumes: Any) -> dict[str, float]:
        names = self._market.instruments
        if volumes is None:
            if names[1:]:
                raise ArgumentError("This policy watches the market's volume. Pass market={instrument: volume, ...}.")
            return {}
        if not isinstance(volumes, Mapping | pd.Series):
            raise ArgumentError(f"market must map instruments to volumes, not be {volumes!r:.200}.")
        if names[1:] and len(volumes) and not any(name in volumes for name in names):
            raise ArgumentError(f"market names no instrument of past_days, such as {names[1]!r}. Spell them alike.")
        return {name: number(f"The volume of {name}", volumes[name]) for name in names[1:] if name in volumes}

    def stamp(self, bar: Any, given: Any) -> pd.Timestamp | None:
        """In exchange time, without a zone."""
        if given is None and bar is not None:
            name = getattr(bar, "name", None)
            given = next((bar[key] for key in _STAMP_KEYS if key in bar), name if hasattr(name, "hour") else None)
        if given is None:
            return None
        zone = self._market.timezone
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", str(given)):
            given = f"{date_text(self._day['date'])} {given}"
        try:
            if isinstance(given, Real):
                unit = next(unit for below, unit in _EPOCH_UNITS if not float(given) >= below)
                moment = pd.Timestamp(int(float(given)), unit=unit, tz="UTC")
            else:
                moment = pd.Timestamp(given)
            moment.toordinal()  # refuses NaT
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(f"The stamp {given!r:.80} is not a time. Write it like 2024-06-18 09:31.") from error
        if moment.tz is None and zone and self._written_zone not in (None, zone):
            moment = moment.tz_localize(self._written_zone, ambiguous=False, nonexistent="shift_forward")
        return moment if moment.tz is None else moment.tz_convert(zone or moment.tz).tz_localize(None)

    def as_written(self, moment: pd.Timestamp) -> pd.Timestamp:
        """What ``stamp`` turns into this moment of exchange time."""
        return moment.tz_localize(self._market.timezone, ambiguous=False, nonexistent="shift_forward")

    def place(self, stamp: pd.Timestamp) -> Place:
        """Refuses a bar of another day."""
        hours, close_bar = self._market.hours, int(self._day["close_bar"])
        date, bar, is_auction = self._market.locate_bar(stamp, int(self._day["open_bar"]), close_bar)
        if date != self._day["date"]:
            raise ArgumentError(
                f"The bar stamped {stamp} is of the trading day {date_text(date)}, but the order is for "
                f"{date_text(self._day['date'])}. Feed only that day's bars, and check their time zone."
            )
        start = int(hours.by_morning(pd.DatetimeIndex([stamp]).as_unit("s").to_numpy().astype(int))[1][0])
        last_start = hours.bar_starts[close_bar - 1]
        is_last = close_bar < len(hours.bar_starts) or start >= max(hours.auctions, default=start)
        if is_auction or (bar < 0 and start > last_start):
            is_auction |= self._market.auction is not None and not hours.has_closing_auction  # the built-in market
            return Place(close_bar, is_auction, not is_auction, is_last)
        return Place(bar, is_outside=bar < 0, is_last=bar < 0 or start >= hours.bar_starts[bar])
