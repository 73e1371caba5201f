"""Exchange calendars: time zones, holidays, early closes and lunch breaks."""

import functools
import warnings
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import ArgumentError, DataError, suggest
from gym_exec.market.bars.market import Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.hours import DAY_SECONDS, Hours, Schedule, Session, date_text, parse_hours

# exchange_calendars has no entry for these; each keeps the hours and holidays of its neighbour.
_ALIASES = {"XNSE": "XBOM", "NSE": "XBOM", "XSHE": "XSHG", "SZSE": "XSHG"}
# Long enough for the longest holiday after a night session, and to tell new hours from a special day.
MARGIN_DAYS = 21
_REGULAR_RUN = 5  # hours that are kept on this many trading days in a row are no special day's


def _open_calendar(code: str, start: str, end: str) -> Any:
    import exchange_calendars  # slow to import, and only needed when a calendar is named

    name = _ALIASES.get(str(code).upper(), str(code))
    known = {known.upper(): known for known in exchange_calendars.get_calendar_names()}
    if name.upper() not in known:
        raise ArgumentError(f"calendar={code!r} is not a known exchange code. {suggest(name.upper(), known.values())}")
    try:
        return exchange_calendars.get_calendar(known[name.upper()], start=start, end=end)
    except (ValueError, exchange_calendars.errors.CalendarError) as error:
        raise DataError(f"calendar={code!r} cannot be used for these dates: {error} Leave it out.") from error


@functools.cache
def _zone_and_bounds(code: str) -> tuple[str, int, int]:
    """The exchange's zone, and the first and last date for which its holidays are known."""
    calendar = _open_calendar(code, "2024-01-01", "2024-01-31")
    bounds = calendar.bound_min() or pd.Timestamp("1900"), calendar.bound_max() or pd.Timestamp("2250")
    first, last = (int(bound.to_datetime64().astype("datetime64[D]").astype(np.int64)) for bound in bounds)
    return str(calendar.tz), first, last


def exchange_zone(code: str) -> str:
    return _zone_and_bounds(code)[0]


def calendar_schedule(code: str, dates: list[int], hours: str | None = None) -> Schedule:
    """The hours of every date, and the widest of them as the normal day.

    With ``hours``, the calendar gives only the holidays and the short days. Beyond the dates that the calendar knows,
    every date has the nearest regular hours.
    """
    _, first_known, last_known = _zone_and_bounds(code)
    wanted = range(min(dates) - MARGIN_DAYS, max(dates) + MARGIN_DAYS + 1)
    start = max(min(wanted[0], last_known - 2 * MARGIN_DAYS), first_known)
    end = min(max(wanted[-1], first_known + 2 * MARGIN_DAYS), last_known)
    table = _local_schedule(_open_calendar(code, date_text(start), date_text(end)))

    # Special sessions, such as one evening a year, must not stretch the grid of every other day.
    is_regular = {edge: _is_regular(table[edge]) for edge in ("open", "close")}
    distance = np.abs(table.index - np.clip(table.index, min(dates), max(dates))).to_numpy()
    in_use = distance == distance.min()  # the trading days among the dates, or else the nearest one
    opens, closes = (table[edge].where(is_regular[edge]).ffill().bfill().astype(int) for edge in ("open", "close"))
    first = int(opens[in_use].min())
    last = min(int(closes[in_use].max()), first + DAY_SECONDS)
    sessions: tuple[Session, ...] = ((first, last),)
    if (pauses := table[in_use])["break_start"].notna().mean() > 0.5:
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


def _local_schedule(calendar: Any) -> pd.DataFrame:
    """By date: the open, the close and the break on the trading clock."""
    table = calendar.schedule
    seconds = {
        name: (table[name].dt.tz_convert(calendar.tz).dt.tz_localize(None) - table.index).dt.total_seconds()
        for name in ("open", "close", "break_start", "break_end")
    }
    return pd.DataFrame(seconds).set_axis(table.index.to_numpy().astype("datetime64[D]").astype(np.int64))


def _is_regular(times: "pd.Series[float]") -> "pd.Series[bool]":
    """A time is regular if it is ever kept for some days in a row, or is the usual one, or comes every week."""
    runs = times.groupby((times.diff() != 0).cumsum()).transform("size")
    return times.isin(times[runs >= _REGULAR_RUN]) | (times.map(times.value_counts()) >= 0.15 * len(times))


def scheduled_bars(market: Market, date: int, options: MarketOptions) -> tuple[int, int]:
    """The range of columns that a coming day is open for."""
    options = options.continuing(market.built_with)
    if options.calendar is None:
        return 0, market.n_bars
    schedule = calendar_schedule(options.calendar, [min(int(market.dates[-1]), date), date], options.hours)
    if schedule.warning is not None and schedule.warning not in market.warnings:
        warnings.warn(schedule.warning, stacklevel=1)
    (open_bar,), (close_bar,) = Hours(schedule, market.bar_starts, market.bar_seconds).bar_ranges(np.array([date]))
    if open_bar >= close_bar:
        raise DataError(f"{options.calendar} is shut on {date_text(date)}. Correct the order's date.")
    return int(open_bar), int(close_bar)
