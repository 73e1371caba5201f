"""Which trading day a row belongs to, and which days were short, where only the data can tell."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gym_exec._arrays import Floats, Ints
from gym_exec.market.bars.calendars import MARGIN_DAYS
from gym_exec.market.bars.survey import SLOT_SECONDS, SLOTS, Survey
from gym_exec.market.hours import DAY_SECONDS, HOUR, NIGHT_DATES, Hours, Schedule, Session

_FRIDAY, _SATURDAY, _SUNDAY = 4, 5, 6
_QUARTER = 900 // SLOT_SECONDS


class Sample(NamedTuple):
    """One instrument's rows, in the order of their stamps."""

    stamps: Ints
    close: Floats
    files: Ints
    lines: Ints


class Lengthening(NamedTuple):
    """Before a date, the day opened later or closed sooner."""

    date: int
    edge: int  # 0 for the open, 1 for the close
    old_stamp: int  # of the first or last bar, to five minutes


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
    fridays, saturdays, sundays = (volume[(dates + 3) % 7 == day] for day in (_FRIDAY, _SATURDAY, _SUNDAY))
    if not sundays.any() or saturdays.sum() + sundays[:, : SLOTS // 2].sum() > 0.02 * sundays.sum():
        return schedule
    opens = np.unique(((sundays > 0).argmax(axis=1) * SLOT_SECONDS - stamp_offset + SLOT_SECONDS - 1) // HOUR * HOUR)
    slots = (opens + stamp_offset) // SLOT_SECONDS
    lost = np.array([sundays[:, :slot].sum() + fridays[:, slot:].sum() for slot in slots])
    first, warning = int(opens[lost.argmin()]), None
    if len(opens) > 1 and lost.min() > 0.001 * volume.sum():
        warning = (
            "The week opens at different hours on different Sundays, so some rows fall on a weekend and are dropped. "
            "If the stamps have a zone, pass the market's own, such as timezone='America/New_York'."
        )
    weekends = [date for date in np.union1d(dates, dates + 1).tolist() if (date + 3) % 7 >= _SATURDAY]
    return _with_spans(Schedule(((first - DAY_SECONDS, first),), warning=warning), survey, dict.fromkeys(weekends))


def find_lengthenings(survey: Survey, bar: int) -> list[Lengthening]:
    """Find hours that were added for good, and count their bars in the survey as if they had always been there."""
    dates, volume = survey.volume_by_date()
    is_busy = volume >= 0.2 * np.nanmedian(np.where(volume > 0, volume, np.nan), axis=1)[:, None]
    found = []
    for edge, busy in enumerate((is_busy[:, ::-1], is_busy)):  # mirrored, an earlier open is a later close
        firsts, lasts = busy.argmax(axis=1), SLOTS - 1 - busy[:, ::-1].argmax(axis=1)
        count = int((lasts > lasts[-1] - _QUARTER).argmax())  # of the dates before the change
        if count < 2:
            continue
        old, new = int(np.median(lasts[:count])), int(lasts[-1])
        is_steady = min(np.mean(np.abs(lasts[:count] - old) <= 1), np.mean(np.abs(lasts[count:] - new) <= 1)) >= 0.8
        has_moved = np.median(firsts[count:]) - np.median(firsts[:count]) >= _QUARTER  # a clock change
        is_full = busy[count:, old + 1 : new + 1].mean() * max(bar / SLOT_SECONDS, 1) >= 0.6
        if is_steady and is_full and not has_moved:
            old = old if edge else SLOTS - 1 - old
            survey.count_as_regular(slice((old + 1) * SLOT_SECONDS, None) if edge else slice(old * SLOT_SECONDS))
            found.append(Lengthening(int(dates[count]), edge, old * SLOT_SECONDS))
    return found


def with_shorter_past(hours: Hours, survey: Survey, changes: list[Lengthening]) -> Hours:
    for change in changes:
        is_long = hours.bar_seconds > SLOT_SECONDS  # a short bar's length is lost in the rounding
        time = round((change.old_stamp + is_long * (change.edge * hours.bar_seconds - hours.stamp_offset)) / 900) * 900
        span = (-DAY_SECONDS, time) if change.edge else (time, DAY_SECONDS)
        earlier = [date for date in survey.volume_by_date()[0].tolist() if date < change.date]
        hours = replace(hours, schedule=_with_spans(hours.schedule, survey, dict.fromkeys(earlier, span)))
    return hours


def fit_nights(hours: Hours, survey: Survey, sample: Sample, night_dates: str) -> tuple[Hours, str | None]:
    """Pair each night with its day. Also gives a sentence on how the nights are dated, if that is worth a warning."""
    if hours.bar_starts[0] >= 0:
        no_night = f"night_dates= has no effect, as the hours {hours} have no night."
        return hours, None if night_dates == "auto" else no_night
    if hours.schedule.night is None:
        return _fit_evenings(hours, survey, night_dates), None
    choices = {
        name: _paired(replace(hours, night_dates=name), survey)
        for name in (NIGHT_DATES if night_dates == "auto" else [night_dates])
    }
    name, warning = night_dates, None
    if night_dates == "auto":
        name = _by_order_of_rows(choices, sample) or _by_prices(choices, sample) or ""
        unpaired = {name: count for name, (_, count) in choices.items()}
        if not name and unpaired["trading_day"] < unpaired["clock"]:
            warning = (
                "The data does not show whether a night's bars carry the date on the clock, or that of their trading "
                "day. They were read as on the clock. Pass night_dates='clock' or night_dates='trading_day'."
            )
    return choices[name or "clock"][0], warning


def _fit_evenings(hours: Hours, survey: Survey, night_dates: str) -> Hours:
    """For one session that runs through midnight. A Friday evening that leads nowhere is Thursday's, dated ahead."""
    if night_dates == "auto":
        dates, volume = survey.volume_by_date()
        weekdays, opens = (dates + 3) % 7, (DAY_SECONDS + int(hours.bar_starts[0])) // SLOT_SECONDS
        is_ahead = weekdays.max() == _FRIDAY and volume[weekdays == _FRIDAY, opens + 1 :].any()
        night_dates = "trading_day" if is_ahead and _opens_on_mondays(weekdays, volume) else "clock"
    return replace(hours, night_dates=night_dates)


def _opens_on_mondays(weekdays: Ints, volume: Floats) -> bool:
    """Whether the hours after midnight on Mondays have trades, which on the clock follow a Sunday evening."""
    return bool(volume[weekdays == 0, : SLOTS // 8].any())


def _paired(hours: Hours, survey: Survey) -> tuple[Hours, int]:
    """The hours with their evenings, and the number of nights and days that have no partner."""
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
        latest = np.append(-(2**40), nights)[np.searchsorted(nights, days, side="right")]
        has_night = (days - latest < MARGIN_DAYS) & (latest > np.append(-(2**40), days[:-1]))
        evenings = dict(zip(days[has_night].tolist(), (latest[has_night] - 1).tolist(), strict=True))
    # A night is called off before a holiday, and the exchange says so in advance.
    day_opens = min(first for first, _ in hours.schedule.sessions if first >= 0)
    schedule = _with_spans(hours.schedule, survey, dict.fromkeys(days[~has_night].tolist(), (day_opens, DAY_SECONDS)))
    return replace(hours, schedule=schedule, evenings=evenings), len(nights) + len(days) - 2 * int(has_night.sum())


def _cells(hours: Hours, sample: Sample) -> Ints:
    """A number for each row that rises with true time; -1 outside the hours."""
    places = hours.locate(sample.stamps)
    return np.where(places.bars >= 0, places.dates * len(hours.bar_starts) + places.bars, -1)


def _by_order_of_rows(choices: dict[str, tuple[Hours, int]], sample: Sample) -> str | None:
    """Stamps that run backward in a file, yet forward under one way of dating, show that way."""
    as_written = np.lexsort((sample.lines, sample.files))

    def is_in_order(times: Ints) -> bool:
        is_counted = times[as_written] >= 0
        steps = np.diff(times[as_written][is_counted])[np.diff(sample.files[as_written][is_counted]) == 0]
        return bool((steps >= 0).all() or (steps <= 0).all())

    if is_in_order(sample.stamps):
        return None
    return next((name for name, (hours, _) in choices.items() if is_in_order(_cells(hours, sample))), None)


def _by_prices(choices: dict[str, tuple[Hours, int]], sample: Sample) -> str | None:
    """Prices join up across the pauses under the right way of dating, and jump by a day's move under a wrong one."""
    logs = np.log(sample.close)
    usual_move = np.abs(np.diff(logs)).mean() + 1e-12
    gaps = {}
    for name, (hours, unpaired) in choices.items():
        cells = _cells(hours, sample)
        order = np.flatnonzero(cells >= 0)[np.argsort(cells[cells >= 0], kind="stable")]
        clock = hours.bar_starts[cells[order] % len(hours.bar_starts)]
        part = hours.is_night(clock).astype(int) + (clock < 0)  # the day, and the night after and before midnight
        jumps = np.abs(np.diff(logs[order]))[np.diff(part) != 0]
        if len(jumps) and unpaired <= choices["clock"][1] + 2:
            gaps[name] = np.log(jumps + usual_move).mean(), max(0.1, 1.2 / np.sqrt(len(jumps)))
    if "clock" not in gaps:
        return None
    best = min(gaps, key=lambda name: gaps[name][0])
    rival, margin = gaps.get("trading_day" if best == "clock" else "clock", (np.inf, 0.0))
    return best if rival - gaps[best][0] > margin else None
