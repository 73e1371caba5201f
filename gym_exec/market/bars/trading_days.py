"""Which trading day a row belongs to, and which days are short or shut."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gym_exec._arrays import Flags, Ints
from gym_exec.errors import DataError
from gym_exec.market.bars.market import Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.bars.survey import SLOT_SECONDS, SLOTS, Sample, Survey
from gym_exec.market.hours import (
    DAY_SECONDS,
    HOUR,
    MARGIN_DAYS,
    NIGHT_DATES,
    QUARTER_HOUR,
    Hours,
    Schedule,
    Session,
    calendar_schedule,
    date_text,
)

_MONDAY, _FRIDAY, _SATURDAY, _SUNDAY = 0, 4, 5, 6
_QUARTER_SLOTS = QUARTER_HOUR // SLOT_SECONDS
_BUSY = 0.2  # of the volume of a day's usual slot
_LONG_AGO = -(2**40)  # a date before all others


class Lengthening(NamedTuple):
    """Before a date, the day opened later or closed sooner."""

    date: int
    is_close: bool
    old_stamp: int  # of the first or last bar, to five minutes


def _weekdays(dates: Ints) -> Ints:
    return (dates + 3) % 7


def _with_spans(schedule: Schedule, survey: Survey, spans: dict[int, Session | None]) -> Schedule:
    """The schedule, with some dates' hours cut to a span, or to nothing."""
    dates, whole = survey.volume_by_date()[0], (schedule.sessions[0][0], schedule.sessions[-1][1])
    near = (date + later for date in dates.tolist() for later in range(-1, MARGIN_DAYS))
    by_date = dict.fromkeys(near, whole) if schedule.by_date is None else dict(schedule.by_date)
    for date in spans.keys() & by_date.keys():
        (first, last), span = by_date.pop(date), spans[date]
        if span is not None:
            by_date[date] = max(first, span[0]), min(last, span[1])
    return replace(schedule, by_date=by_date)


def open_on_sunday_evening(survey: Survey, schedule: Schedule, stamp_offset: int) -> Schedule:
    """A market that trades round the clock from Sunday evening to Friday starts each of its days at that hour."""
    dates, volume = survey.volume_by_date()
    fridays, saturdays, sundays = (volume[_weekdays(dates) == day] for day in (_FRIDAY, _SATURDAY, _SUNDAY))
    until_sunday_noon = saturdays.sum() + sundays[:, : SLOTS // 2].sum()
    if not sundays.any() or until_sunday_noon > 0.02 * sundays.sum():
        return schedule
    first_trades = (sundays > 0).argmax(axis=1) * SLOT_SECONDS - stamp_offset
    opens = np.unique((first_trades + SLOT_SECONDS - 1) // HOUR * HOUR)
    slots = (opens + stamp_offset) // SLOT_SECONDS
    lost = np.array([sundays[:, :slot].sum() + fridays[:, slot:].sum() for slot in slots])
    first, warning = int(opens[lost.argmin()]), None
    if len(opens) > 1 and lost.min() > 0.001 * volume.sum():
        warning = (
            "The week opens at different hours on different Sundays, so some rows fall on a weekend and are dropped. "
            "If the stamps have a zone, pass the market's own, such as timezone='America/New_York'."
        )
    near = np.union1d(dates, dates + 1)
    weekends = near[_weekdays(near) >= _SATURDAY].tolist()
    return _with_spans(Schedule(((first - DAY_SECONDS, first),), warning=warning), survey, dict.fromkeys(weekends))


def find_lengthenings(survey: Survey, bar: int) -> list[Lengthening]:
    """Find hours that were added for good, and count their bars in the survey as if they had always been there."""
    dates, volume = survey.volume_by_date()
    is_busy = volume >= _BUSY * np.nanmedian(np.where(volume > 0, volume, np.nan), axis=1)[:, None]
    found = []
    if change := _later_close(is_busy[:, ::-1], bar):  # mirrored, an earlier open is a later close
        row, old_open = change[0], (SLOTS - 1 - change[1]) * SLOT_SECONDS
        survey.count_as_regular(slice(old_open))
        found.append(Lengthening(int(dates[row]), False, old_open))
    if change := _later_close(is_busy, bar):
        row, old_close = change[0], change[1] * SLOT_SECONDS
        survey.count_as_regular(slice(old_close + SLOT_SECONDS, None))
        found.append(Lengthening(int(dates[row]), True, old_close))
    return found


def _later_close(is_busy: Flags, bar: int) -> tuple[int, int] | None:
    """If the day has come to close later: the row of the first such date, and the last busy slot before it."""
    firsts, lasts = is_busy.argmax(axis=1), SLOTS - 1 - is_busy[:, ::-1].argmax(axis=1)
    row = int((lasts > lasts[-1] - _QUARTER_SLOTS).argmax())
    if row < 2:
        return None
    old, new = int(np.median(lasts[:row])), int(lasts[-1])
    is_steady = min(np.mean(np.abs(lasts[:row] - old) <= 1), np.mean(np.abs(lasts[row:] - new) <= 1)) >= 0.8
    is_clock_change = np.median(firsts[row:]) - np.median(firsts[:row]) >= _QUARTER_SLOTS
    is_full = is_busy[row:, old + 1 : new + 1].mean() * max(bar / SLOT_SECONDS, 1) >= 0.6
    return (row, old) if is_steady and is_full and not is_clock_change else None


def with_shorter_past(hours: Hours, survey: Survey, changes: list[Lengthening]) -> Hours:
    for change in changes:
        time = change.old_stamp
        if hours.bar_seconds > SLOT_SECONDS:  # a short bar's length is lost in the rounding
            time += (hours.bar_seconds if change.is_close else 0) - hours.stamp_offset
        time = round(time / QUARTER_HOUR) * QUARTER_HOUR
        span = (-DAY_SECONDS, time) if change.is_close else (time, DAY_SECONDS)
        earlier = [date for date in survey.volume_by_date()[0].tolist() if date < change.date]
        hours = replace(hours, schedule=_with_spans(hours.schedule, survey, dict.fromkeys(earlier, span)))
    return hours


class _Dating(NamedTuple):
    """What comes of one way of dating the nights."""

    hours: Hours
    n_unpaired: int  # nights and days that have no partner


def fit_nights(hours: Hours, survey: Survey, night_dates: str) -> tuple[Hours, str | None]:
    """Pair each night with its day. Also gives a sentence on how the nights are dated, if that is worth a warning."""
    if hours.bar_starts[0] >= 0:
        no_night = f"night_dates= has no effect, as the hours {hours} have no night."
        return hours, None if night_dates == "auto" else no_night
    if hours.schedule.night is None:
        return replace(hours, night_dates=_dating_of_evenings(hours, survey, night_dates)), None
    if night_dates != "auto":
        return _paired(replace(hours, night_dates=night_dates), survey).hours, None
    choices = {name: _paired(replace(hours, night_dates=name), survey) for name in NIGHT_DATES}
    name = _by_order_of_rows(choices, survey.sample) or _by_prices(choices, survey.sample)
    if name is None and choices["trading_day"].n_unpaired < choices["clock"].n_unpaired:
        return choices["clock"].hours, (
            "The data does not show whether a night's bars carry the date on the clock, or that of their trading "
            "day. They were read as on the clock. Pass night_dates='clock' or night_dates='trading_day'."
        )
    return choices[name or "clock"].hours, None


def _dating_of_evenings(hours: Hours, survey: Survey, night_dates: str) -> str:
    """For one session that runs through midnight. A Friday evening that leads nowhere is Thursday's, dated ahead."""
    if night_dates != "auto":
        return night_dates
    dates, volume = survey.volume_by_date()
    weekdays, opens = _weekdays(dates), (DAY_SECONDS + int(hours.bar_starts[0])) // SLOT_SECONDS
    ends_on_friday_evening = weekdays.max() == _FRIDAY and volume[weekdays == _FRIDAY, opens + 1 :].any()
    # On the clock, Monday's small hours would follow a Sunday evening.
    has_early_mondays = volume[weekdays == _MONDAY, : 3 * HOUR // SLOT_SECONDS].any()
    return "trading_day" if ends_on_friday_evening and has_early_mondays else "clock"


def _paired(hours: Hours, survey: Survey) -> _Dating:
    dates, volume = survey.volume_by_date()
    rows, slots = np.nonzero(volume)
    stamps = dates[rows] * DAY_SECONDS + slots * SLOT_SECONDS
    stamps = stamps[hours.locate(stamps).bars >= 0]
    mornings, clock = hours.by_morning(stamps)
    is_night = hours.is_night(clock)
    nights, days = np.unique(mornings[is_night]), np.unique(mornings[~is_night])
    if hours.night_dates == "trading_day":
        has_night = np.isin(days, nights)
        pairs = zip(days[1:].tolist(), days[:-1].tolist(), strict=True)
        evenings = {date: before for date, before in pairs if date - before < MARGIN_DAYS}
    else:
        latest = np.append(_LONG_AGO, nights)[np.searchsorted(nights, days, side="right")]
        has_night = (days - latest < MARGIN_DAYS) & (latest > np.append(_LONG_AGO, days[:-1]))
        evenings = dict(zip(days[has_night].tolist(), (latest[has_night] - 1).tolist(), strict=True))
    # A night is called off before a holiday, and the exchange says so in advance.
    day_opens = min(first for first, _ in hours.schedule.sessions if first >= 0)
    schedule = _with_spans(hours.schedule, survey, dict.fromkeys(days[~has_night].tolist(), (day_opens, DAY_SECONDS)))
    n_unpaired = len(nights) + len(days) - 2 * int(has_night.sum())
    return _Dating(replace(hours, schedule=schedule, evenings=evenings), n_unpaired)


def _cells(hours: Hours, sample: Sample) -> Ints:
    """A number for each row that rises with true time; -1 outside the hours."""
    places = hours.locate(sample.stamps)
    return np.where(places.bars >= 0, places.dates * len(hours.bar_starts) + places.bars, -1)


def _by_order_of_rows(choices: dict[str, _Dating], sample: Sample) -> str | None:
    """Stamps that run backward in a file, yet forward under one way of dating, show that way."""
    as_written = np.lexsort((sample.lines, sample.files))

    def is_in_order(times: Ints) -> bool:
        is_counted = times[as_written] >= 0
        steps = np.diff(times[as_written][is_counted])[np.diff(sample.files[as_written][is_counted]) == 0]
        return bool((steps >= 0).all() or (steps <= 0).all())

    if is_in_order(sample.stamps):
        return None
    return next((name for name, (hours, _) in choices.items() if is_in_order(_cells(hours, sample))), None)


def _by_prices(choices: dict[str, _Dating], sample: Sample) -> str | None:
    """Prices join up across the pauses under the right way of dating, and jump by a day's move under a wrong one."""
    logs = np.log(sample.close)
    usual_move = np.abs(np.diff(logs)).mean() + 1e-12
    gaps, margins = {}, {}  # the typical jump, as a log, and how far that may be off by chance
    for name, (hours, n_unpaired) in choices.items():
        cells = _cells(hours, sample)
        order = np.flatnonzero(cells >= 0)[np.argsort(cells[cells >= 0], kind="stable")]
        clock = hours.bar_starts[cells[order] % len(hours.bar_starts)]
        part = hours.is_night(clock).astype(int) + (clock < 0)  # the day, and the night after and before midnight
        jumps = np.abs(np.diff(logs[order]))[np.diff(part) != 0]
        if len(jumps) and n_unpaired <= choices["clock"].n_unpaired + 2:
            gaps[name] = np.log(jumps + usual_move).mean()
            margins[name] = max(0.1, 1.2 / np.sqrt(len(jumps)))
    if "clock" not in gaps:
        return None
    best = min(gaps, key=lambda name: gaps[name])
    rival = "trading_day" if best == "clock" else "clock"
    return best if rival not in gaps or gaps[rival] - gaps[best] > margins[rival] else None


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
