"""Trading hours, as written or from an exchange's calendar; their grid of bars; and the place of each stamp on it.

Dates are days since 1970, and stamps are seconds since 1970 on the exchange's wall clock. A time on the trading clock
is seconds after the trading date's midnight, so it is negative on the evening before.
"""

import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gym_exec._arrays import Flags, Ints
from gym_exec.errors import ArgumentError, ReadError, suggest

QUARTER_HOUR, HOUR, DAY_SECONDS = 900, 3600, 86400

Session = tuple[int, int]  # open and close, on the trading clock

# The date that a vendor gives a night's bars: the clock's, their trading day's, or that of the evening throughout.
NIGHT_DATES = ("clock", "trading_day", "evening")
_MORNING = 8 * HOUR  # a session that opens before midnight and is over by now is a night session

# exchange_calendars has no entry for these; each keeps the hours and holidays of its neighbour.
_ALIASES = {"XNSE": "XBOM", "NSE": "XBOM", "XSHE": "XSHG", "SZSE": "XSHG"}
# Long enough for the longest holiday after a night session, and to tell new hours from a special day.
MARGIN_DAYS = 21
_REGULAR_RUN = 5  # hours that are kept on this many trading days in a row are no special day's


@dataclass(frozen=True)
class Schedule:
    """The sessions of a normal day and, from a calendar, the open and close of every trading date."""

    sessions: tuple[Session, ...]
    by_date: dict[int, Session] | None = None
    warning: str | None = None  # a sentence on what had to be assumed

    @property
    def night(self) -> Session | None:
        """The span of the sessions that open on the evening before, if a day session follows them."""
        early = [session for session in self.sessions if session[0] < 0]
        if 0 < len(early) < len(self.sessions) and early[-1][1] <= _MORNING:
            return early[0][0], early[-1][1]
        return None


class Places(NamedTuple):
    """Where each of some stamps belongs."""

    dates: Ints  # the trading date
    bars: Ints  # the column, or -1 outside the hours
    is_on_grid: Flags
    is_closing_auction: Flags


@dataclass(frozen=True)
class Hours:
    """The bars of a trading day, and how the vendor stamps them."""

    schedule: Schedule
    bar_starts: Ints
    bar_seconds: int
    bar_label: str = "start"
    stamp_offset: int = 0  # a bar's stamp less its start
    auctions: dict[int, int] = field(default_factory=dict)  # the start of an auction's bar -> the column it joins
    evenings: dict[int, int] = field(default_factory=dict)  # a trading date -> the date on which its night began
    night_dates: str = "clock"  # one of NIGHT_DATES

    def __str__(self) -> str:
        return ", ".join(f"{clock_text(first)}-{clock_text(last)}" for first, last in self.schedule.sessions)

    @cached_property
    def bar_ends(self) -> Ints:
        """A long bar is cut short where its session closes."""
        closes = np.array([last for _, last in self.schedule.sessions])
        own_close = closes.take(np.searchsorted(closes, self.bar_starts, side="right"), mode="clip")
        ends: Ints = np.minimum(self.bar_starts + self.bar_seconds, own_close)
        return ends

    @property
    def has_closing_auction(self) -> bool:
        return any(start > self.bar_starts[-1] for start in self.auctions)

    def locate(self, stamps: Ints) -> Places:
        """The place of each of a vendor's bars on a normal day."""
        dates, clock = self.by_morning(stamps)
        if self.night_dates != "trading_day":
            dates = self._after_the_night(dates, clock)
        elapsed = clock - self._day_begins
        columns, is_on_grid = self._lookup
        bars = columns[elapsed]
        is_after_hours = clock >= self.bar_starts[-1] + self.bar_seconds
        return Places(dates, bars, is_on_grid[elapsed], (bars >= 0) & is_after_hours)

    def by_morning(self, stamps: Ints) -> tuple[Ints, Ints]:
        """Each bar's start on the trading clock, with a night's bars under the date that follows their evening."""
        dates = (stamps - (self.stamp_offset + self._day_begins)) // DAY_SECONDS
        clock = stamps - self.stamp_offset - dates * DAY_SECONDS
        if self.night_dates == "trading_day":
            dates[clock + self.stamp_offset < 0] -= 1
        elif self.night_dates == "evening":
            is_night = self.is_night(clock) if self.schedule.night else True
            dates[is_night & (clock + self.stamp_offset >= 0)] += 1
        return dates, clock

    def bar_ranges(self, dates: Ints) -> tuple[Ints, Ints]:
        """Each date's scheduled hours as a range of columns; empty when the exchange was shut."""
        if self.schedule.by_date is None:
            return np.zeros_like(dates), np.full_like(dates, len(self.bar_starts))
        inverse, unique = pd.factorize(dates)
        shut = (DAY_SECONDS * 2, DAY_SECONDS * 2)
        spans = [self.schedule.by_date.get(date, shut) for date in unique.tolist()]
        opens, closes = np.array(spans, np.int64).reshape(-1, 2).T
        first = np.searchsorted(self.bar_starts + self.bar_seconds, opens, side="right")
        return np.take(first, inverse), np.take(np.searchsorted(self.bar_starts, closes), inverse)

    def within_day(self, places: Places, open_bars: Ints, close_bars: Ints) -> Places:
        """The same places, on days that may open late or close early."""
        bars, is_auction = places.bars, places.is_closing_auction
        if self.has_closing_auction:
            is_early_auction = bars == close_bars
            bars, is_auction = bars - is_early_auction, is_auction | is_early_auction
        is_inside = (bars >= open_bars) & (bars < close_bars)
        return places._replace(bars=np.where(is_inside, bars, -1), is_closing_auction=is_auction & is_inside)

    def on_trading_clock(self, stamps: Any, *, are_ends: bool = False) -> tuple[Ints, Any]:
        """The trading date and time of true moments, such as a fill or an order's start.

        Between two trading days, a start looks ahead to the nearer open, and an end looks back to the last close.
        """
        opens = int(self.bar_starts[0])
        begins = 0
        if opens < 0:
            begins = opens if are_ends else self._day_begins
        days = (stamps - begins) / DAY_SECONDS
        dates = (np.ceil(days) - 1 if are_ends else np.floor(days)).astype(np.int64)
        clock = stamps - dates * DAY_SECONDS
        return self._after_the_night(dates, clock), clock

    def stamps(self, date: int) -> Ints:
        """When each bar of a trading date starts."""
        starts: Ints = date * DAY_SECONDS + self.bar_starts
        if self.schedule.night is None:
            return starts
        evening = self.evenings.get(date, int(nearest_weekdays(np.array(date - 1), "backward")))
        return np.where(self.is_night(self.bar_starts), starts - (date - 1 - evening) * DAY_SECONDS, starts)

    def is_night(self, clock: Any) -> Flags:
        """Up to the middle of the pause before the day session."""
        _, night_ends = self.schedule.night or (0, 0)
        day_opens = min(first for first, _ in self.schedule.sessions if first >= 0)
        return np.asarray(clock < (night_ends + day_opens) / 2)

    def _after_the_night(self, dates: Ints, clock: Any) -> Ints:
        """A night trades for the next day that has a day session, so Friday's belongs to Monday."""
        if self.schedule.night is None:
            return dates
        mornings, inverse = np.unique(dates, return_inverse=True)
        known = {evening + 1: date for date, evening in self.evenings.items()}
        rolled = map(known.get, mornings.tolist(), nearest_weekdays(mornings, "forward").tolist())
        return np.where(self.is_night(clock), np.array(list(rolled), np.int64)[inverse], dates)

    @cached_property
    def _day_begins(self) -> int:
        first = int(self.bar_starts[0])
        closed_for = DAY_SECONDS - (int(self.bar_starts[-1]) + self.bar_seconds - first)
        return first - max(closed_for, 0) // 2

    @cached_property
    def _lookup(self) -> tuple[Ints, Flags]:
        """By second since the day began: the column, and whether a bar starts then."""
        columns, is_on_grid = np.full(DAY_SECONDS, -1), np.zeros(DAY_SECONDS, dtype=bool)
        for start, column in [*self.auctions.items(), *zip(self.bar_starts, range(len(self.bar_starts)), strict=True)]:
            second = (start - self._day_begins) % DAY_SECONDS
            columns[second : second + self.bar_seconds] = column
            is_on_grid[second] = True
        return columns, is_on_grid


def nearest_weekdays(dates: Ints, roll: Any) -> Ints:
    return np.busday_offset(dates.astype("datetime64[D]"), 0, roll=roll).astype(np.int64)


def parse_hours(text: str) -> Schedule:
    """``"09:30-11:30,13:00-15:00"`` as sessions. A day that crosses midnight takes the date on which it ends."""
    times: list[int] = []
    for part in str(text).split(","):
        match = re.fullmatch(r"\s*([01]?\d|2[0-4]):([0-5]\d)\s*[-–]\s*([01]?\d|2[0-4]):([0-5]\d)\s*", part)
        if not match:
            raise ArgumentError(f"hours={text!r} is not understood. Write it like '09:30-11:30,13:00-15:00'.")
        for hour, minute in (match.group(1, 2), match.group(3, 4)):
            second = int(hour) * 3600 + int(minute) * 60
            is_close = len(times) % 2
            while times and second < times[-1] + is_close:
                second += DAY_SECONDS
            times.append(second)
    if times[-1] - times[0] > DAY_SECONDS:
        raise ArgumentError(f"hours={text!r} spans more than 24 hours. List the sessions in order, from the open.")
    return Schedule(dated_by_their_end(list(zip(times[::2], times[1::2], strict=True))))


def dated_by_their_end(sessions: list[Session]) -> tuple[Session, ...]:
    shift = (sessions[-1][1] - 1) // DAY_SECONDS * DAY_SECONDS
    return tuple((first - shift, last - shift) for first, last in sessions)


def date_text(date: int) -> str:
    return str(np.datetime64(int(date), "D"))


def clock_text(seconds: float) -> str:
    minutes, rest = divmod(int(seconds) % DAY_SECONDS, 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{rest:02}" if rest else "")


def _open_calendar(code: str, start: str | None = None, end: str | None = None) -> Any:
    import exchange_calendars  # slow to import, and only needed when a calendar is named

    name = _ALIASES.get(str(code).upper(), str(code))
    known = {known.upper(): known for known in exchange_calendars.get_calendar_names()}
    if name.upper() not in known:
        raise ArgumentError(f"calendar={code!r} is not a known exchange code. {suggest(name.upper(), known.values())}")
    try:
        return exchange_calendars.get_calendar(known[name.upper()], start=start, end=end)
    except (ValueError, exchange_calendars.errors.CalendarError) as error:
        raise ReadError(f"calendar={code!r} cannot be used for these dates: {error} Leave it out.") from error


@cache
def _recent_calendar(code: str) -> Any:
    """The library's own span, of about the last twenty years. Most exchanges take as long to open for a month."""
    return _open_calendar(code)


def exchange_zone(code: str) -> str:
    return str(_recent_calendar(code).tz)


def _known_dates(code: str) -> tuple[int, int]:
    """The first and the last date for which the exchange's holidays are known."""
    calendar = _recent_calendar(code)
    first, last = np.array([calendar.bound_min() or "1900", calendar.bound_max() or "2250"], "datetime64[D]")
    return int(first.astype(np.int64)), int(last.astype(np.int64))


def calendar_schedule(code: str, dates: list[int], hours: str | None = None) -> Schedule:
    """The hours of every date, and the widest of them as the normal day.

    With ``hours``, the calendar gives only the holidays and the short days. Beyond the dates that the calendar knows,
    every date has the nearest regular hours.
    """
    first_known, last_known = _known_dates(code)
    wanted = range(min(dates) - MARGIN_DAYS, max(dates) + MARGIN_DAYS + 1)
    start = max(min(wanted[0], last_known - 2 * MARGIN_DAYS), first_known)
    end = min(max(wanted[-1], first_known + 2 * MARGIN_DAYS), last_known)
    table = _local_schedule(code, date_text(start), date_text(end))

    # Special sessions, such as one evening a year, must not stretch the grid of every other day.
    is_regular = {edge: _is_regular(table[edge]) for edge in ("open", "close")}
    distance = np.abs(table.index - np.clip(table.index, min(dates), max(dates))).to_numpy()
    in_use = distance == distance.min()  # the trading days among the dates, or else the nearest one
    opens, closes = (table[edge].where(is_regular[edge]).ffill().bfill().astype(int) for edge in ("open", "close"))
    first = int(opens[in_use].min())
    last = min(int(closes[in_use].max()), first + DAY_SECONDS)
    sessions: tuple[Session, ...] = ((first, last),)
    pauses = table[in_use]
    if pauses["break_start"].notna().mean() > 0.5:
        sessions = ((first, int(pauses["break_start"].max())), (int(pauses["break_end"].min()), last))

    if hours is not None:
        sessions = parse_hours(hours).sessions
        if sessions[0][0] < first:
            opens[:] = sessions[0][0]
            table["open"] = table["open"].mask(is_regular["open"], opens)
        if sessions[-1][1] > last:
            closes[:] = sessions[-1][1]
            table["close"] = table["close"].mask(is_regular["close"], closes)
    spans = zip(table["open"].astype(int).tolist(), table["close"].astype(int).tolist(), strict=True)
    by_date = dict(zip(table.index.tolist(), spans, strict=True))
    for unknown, row in ((range(wanted[0], first_known), 0), (range(last_known + 1, wanted[-1] + 1), -1)):
        by_date |= dict.fromkeys(unknown, (int(opens.iloc[row]), int(closes.iloc[row])))
    warning = None
    if min(dates) < first_known or max(dates) > last_known:
        bound = f"after {date_text(last_known)}" if max(dates) > last_known else f"before {date_text(first_known)}"
        warning = (
            f"calendar={code!r} knows no holidays or early closes {bound}. Those dates get its regular hours, and any "
            "of them that has data counts as a trading day. A newer exchange-calendars may know more."
        )
    return Schedule(sessions, by_date, warning)


def _local_schedule(code: str, start: str, end: str) -> pd.DataFrame:
    """By date: the open, the close and the break on the trading clock."""
    calendar = _recent_calendar(code)
    if pd.Timestamp(start) < calendar.first_session or pd.Timestamp(end) > calendar.last_session:
        calendar = _open_calendar(code, start, end)
    table = calendar.schedule.loc[start:end]
    seconds = {
        name: (table[name].dt.tz_convert(calendar.tz).dt.tz_localize(None) - table.index).dt.total_seconds()
        for name in ("open", "close", "break_start", "break_end")
    }
    return pd.DataFrame(seconds).set_axis(table.index.to_numpy().astype("datetime64[D]").astype(np.int64))


def _is_regular(times: "pd.Series[float]") -> "pd.Series[bool]":
    """A time is regular if it is ever kept for some days in a row, or is the usual one, or comes every week."""
    runs = times.groupby((times.diff() != 0).cumsum()).transform("size")
    return times.isin(times[runs >= _REGULAR_RUN]) | (times.map(times.value_counts()) >= 0.15 * len(times))
