"""Trading hours as a grid of bars, and the place of each stamp on it."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError
from gym_exec.market.build.survey import DAY_SECONDS
from gym_exec.market.market import clock_text

Ints = NDArray[np.int64]
Session = tuple[int, int]  # open and close in seconds after the trading date's midnight


@dataclass(frozen=True)
class Schedule:
    """The sessions of a normal day and, from a calendar, the open and close of every trading date."""

    sessions: tuple[Session, ...]
    by_date: dict[int, Session] | None = None


@dataclass(frozen=True)
class Hours:
    schedule: Schedule
    bar_starts: Ints
    bar_seconds: int
    bar_label: str
    stamp_offset: int  # a bar's stamp less its start
    auctions: dict[int, int] = field(default_factory=dict)  # the start of an auction's bar -> the column it joins

    def __str__(self) -> str:
        return ", ".join(f"{clock_text(first)}-{clock_text(last)}" for first, last in self.schedule.sessions)

    @cached_property
    def _day_begins(self) -> int:
        first = int(self.bar_starts[0])
        closed_for = DAY_SECONDS - (int(self.bar_starts[-1]) + self.bar_seconds - first)
        return first - max(closed_for, 0) // 2

    def locate(self, stamps: Ints) -> tuple[Ints, Ints, NDArray[np.bool_]]:
        """For local stamps in seconds: the trading date, the column or -1, and whether the stamp is on the grid."""
        dates, clock = np.divmod(stamps - self.stamp_offset - self._day_begins, DAY_SECONDS)
        columns, aligned = self._lookup
        bars = columns[clock]
        sessions = self.schedule.sessions
        if self.schedule.by_date is None and len(sessions) > 1 and sessions[0][0] < 0:
            # A night session that starts on Friday belongs to Monday.
            dates = np.busday_offset(dates.astype("datetime64[D]"), 0, roll="forward").astype(np.int64)
        return dates, bars, aligned[clock]

    def bar_ranges(self, dates: Ints) -> tuple[Ints, Ints]:
        """Each date's scheduled hours as a range of columns; empty when the exchange was shut."""
        if self.schedule.by_date is None:
            return np.zeros_like(dates), np.full_like(dates, len(self.bar_starts))
        unique, inverse = np.unique(dates, return_inverse=True)
        shut = (DAY_SECONDS * 2, DAY_SECONDS * 2)
        opens, closes = np.array([self.schedule.by_date.get(date, shut) for date in unique.tolist()]).T
        first = np.searchsorted(self.bar_starts + self.bar_seconds, opens, side="right")
        return np.take(first, inverse), np.take(np.searchsorted(self.bar_starts, closes), inverse)

    @property
    def has_closing_auction(self) -> bool:
        return any(start > self.bar_starts[-1] for start in self.auctions)

    @cached_property
    def _lookup(self) -> tuple[Ints, NDArray[np.bool_]]:
        columns, aligned = np.full(DAY_SECONDS, -1), np.zeros(DAY_SECONDS, dtype=bool)
        for start, column in [*self.auctions.items(), *zip(self.bar_starts, range(len(self.bar_starts)), strict=True)]:
            second = (start - self._day_begins) % DAY_SECONDS
            columns[second : second + self.bar_seconds] = column
            aligned[second] = True
        return columns, aligned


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
