"""Exchange calendars: time zones, holidays, early closes and lunch breaks."""

from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import ArgumentError, DataError, suggest
from gym_exec.market.hours import DAY_SECONDS, Schedule, Session
from gym_exec.market.market import date_text

# exchange_calendars has no entry for these; each keeps the hours and holidays of its neighbour.
_ALIASES = {"XNSE": "XBOM", "NSE": "XBOM", "XSHE": "XSHG", "SZSE": "XSHG"}


def _open_calendar(code: str, **dates: str) -> Any:
    import exchange_calendars  # slow to import, and only needed when a calendar is named

    name = _ALIASES.get(str(code).upper(), str(code))
    known = {known.upper(): known for known in exchange_calendars.get_calendar_names()}
    if name.upper() not in known:
        raise ArgumentError(f"calendar={code!r} is not a known exchange code. {suggest(name.upper(), known.values())}")
    try:
        return exchange_calendars.get_calendar(known[name.upper()], **dates)
    except (ValueError, exchange_calendars.errors.CalendarError) as error:
        raise DataError(
            f"calendar={code!r} does not cover the dates of the bars: {error} Upgrade exchange-calendars, or leave "
            "the calendar out."
        ) from error


def exchange_zone(code: str) -> str:
    return str(_open_calendar(code, start="2024-01-01", end="2024-01-31").tz)


def calendar_schedule(code: str, dates: list[int]) -> Schedule:
    """The hours of every date, and the widest of them as the normal day."""
    # The margin covers an evening session that belongs to the next date, and bars of a single day.
    calendar = _open_calendar(code, start=date_text(min(dates)), end=date_text(max(dates) + 1))
    table = calendar.schedule
    session_dates = table.index.to_numpy().astype("datetime64[D]").astype(np.int64)

    def local_seconds(column: str) -> "pd.Series[float]":
        wall_clock = table[column].dt.tz_convert(calendar.tz).dt.tz_localize(None)
        seconds: pd.Series[float] = (wall_clock - table.index).dt.total_seconds()
        return seconds

    opens, closes = local_seconds("open").astype(int), local_seconds("close").astype(int)
    # Special sessions, such as one evening a year, must not stretch the grid of every other day.
    usual_open, usual_close = (times[times.map(times.value_counts()) >= 0.05 * len(times)] for times in (opens, closes))
    first = int(usual_open.min())
    last = min(int(usual_close.max()), first + DAY_SECONDS)
    pause_start, pause_end = local_seconds("break_start"), local_seconds("break_end")
    sessions: tuple[Session, ...] = ((first, last),)
    if pause_start.notna().mean() > 0.5:
        sessions = ((first, int(pause_start.max())), (int(pause_end.min()), last))
    return Schedule(sessions, dict(zip(session_dates.tolist(), zip(opens, closes, strict=True), strict=True)))
