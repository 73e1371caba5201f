"""Fit a grid to the stamps: the regular hours if nobody gave them, the bar label, and the auctions."""

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Ints
from gym_exec.market.bars.survey import Survey
from gym_exec.market.bars.trading_days import find_lengthenings, open_on_sunday_evening, with_shorter_past
from gym_exec.market.hours import DAY_SECONDS, HOUR, Hours, Schedule, Session, dated_by_their_end

_SHORTEST_BREAK = 900
_ROUND = 300  # exchanges open and close at multiples of this
ALL_DAY = 20 * HOUR
_AUCTION_REACH = 600  # an auction may print some minutes before or after continuous trading


def fit_hours(survey: Survey, schedule: Schedule | None, bar: int, bar_label: str) -> Hours:
    changes = find_lengthenings(survey, bar)
    # Some vendors stamp a bar with its last second.
    last_second = int(bar >= 60 and survey.presence[59::60].sum() > survey.presence.sum() / 2)
    label = "end" if last_second else bar_label
    if schedule is None:
        runs = [(first + last_second, last + last_second) for first, last in _regular_stamps(survey, bar)]
        label = _label_by_round_times(runs, bar) if label == "auto" else label
        shift = bar if label == "end" else 0
        schedule = Schedule(_tidy([(first - shift, last - shift + bar) for first, last in runs], bar))
        if schedule.sessions[-1][1] - schedule.sessions[0][0] == DAY_SECONDS:
            schedule = open_on_sunday_evening(survey, schedule, shift)
    else:
        label = _label_by_edges(survey, schedule, bar) if label == "auto" else label
    offset = (bar if label == "end" else 0) - last_second
    starts = np.concatenate([_bar_starts(survey, session, bar, offset) for session in schedule.sessions])
    hours = Hours(schedule, starts, bar, label, offset, _find_auctions(survey, starts, bar, offset))
    return hours if schedule.by_date or schedule.sessions[0][0] < 0 else with_shorter_past(hours, survey, changes)


def _at(statistic: NDArray[np.float64], stamps: Ints | int) -> NDArray[np.float64]:
    return np.asarray(statistic[np.asarray(stamps) % DAY_SECONDS])


def _regular_stamps(survey: Survey, bar: int) -> list[Session]:
    """The first and last stamp of each unbroken run of regular trading."""
    stamps = np.flatnonzero(survey.presence >= 0.2 * survey.presence.max())
    gaps = np.diff(stamps, append=stamps[0] + DAY_SECONDS)
    # A short daily pause may move with the seasons, and then there is no time of day without trading.
    if gaps.max() < bar + _SHORTEST_BREAK or (gaps.max() <= bar + HOUR and _is_ever_filled(survey, bar)):
        return [(int(stamps[0]) % bar, int(stamps[0]) % bar + DAY_SECONDS - bar)]
    after_longest_pause = (gaps.argmax() + 1) % len(stamps)
    stamps = np.append(stamps[after_longest_pause:], stamps[:after_longest_pause] + DAY_SECONDS)
    if (night := _night_starts(stamps, bar)) is not None:
        stamps = np.append(stamps[night:], stamps[:night] + DAY_SECONDS) if night else stamps
    elif stamps[-1] - stamps[0] < ALL_DAY:
        stamps = _without_extended_hours(survey, stamps, bar)
    is_break = np.diff(stamps) >= bar + _SHORTEST_BREAK
    if len(stamps) >= 30:
        is_break[[0, -1]] |= np.diff(stamps)[[0, -1]] > bar
    runs = np.split(stamps, np.flatnonzero(is_break) + 1)
    longest = max(len(run) for run in runs)
    return [(int(run[0]), int(run[-1])) for run in runs if len(run) > 1 or longest < 30]  # a lone bar is an auction


def _is_ever_filled(survey: Survey, bar: int) -> bool:
    stamps = np.flatnonzero(survey.presence >= 0.02 * survey.presence.max())
    return bool(np.diff(stamps, append=stamps[0] + DAY_SECONDS).max() == bar)


def _night_starts(stamps: Ints, bar: int) -> int | None:
    """Where a night session begins, if there is one: it lies hours from the day session, or runs past midnight."""
    pauses = np.diff(stamps) - bar
    if not len(pauses) or pauses.max() < 2 * _SHORTEST_BREAK:
        return None
    is_apart = pauses >= 4 * HOUR
    if not is_apart.any() and 6 * HOUR <= stamps[0] < 12 * HOUR and stamps[-1] > DAY_SECONDS:
        is_apart = (pauses >= 2 * _SHORTEST_BREAK) & (stamps[1:] >= 15 * HOUR) & (stamps[1:] < DAY_SECONDS)
    later = int((pauses * is_apart).argmax()) + 1
    if not is_apart.any() or min(later, len(stamps) - later) * bar < max(HOUR, 2 * bar) * 0.75:
        return None
    return later if stamps[0] < 12 * HOUR else 0


def _without_extended_hours(survey: Survey, stamps: Ints, bar: int) -> Ints:
    activity = _at(survey.activity, stamps)
    busy = activity >= 0.3 * np.quantile(activity, 0.85)
    # A stray print can be as large as any bar, but trading goes on for some bars without a pause.
    ahead = min(max(3 if bar < 1800 else 2, 300 // bar), len(stamps))
    is_sustained = np.convolve(busy, np.ones(ahead), "valid") == ahead
    if np.mean(np.diff(stamps, prepend=stamps[0] - bar) == bar) >= 0.8:
        is_sustained &= stamps[ahead - 1 :] - stamps[: len(is_sustained)] <= (ahead - 1) * bar + 120
    sustained = np.flatnonzero(is_sustained)
    if not len(sustained):
        return stamps
    first, last = stamps[sustained[0]], stamps[sustained[-1] + ahead - 1]
    if last - first < 2 * HOUR:
        return stamps
    if max(first - stamps[0], stamps[-1] - last) < _SHORTEST_BREAK:
        return _without_late_prints(survey, stamps, bar)
    if (_ROUND % bar == 0 or bar % _ROUND == 0) and not (stamps % min(bar, _ROUND)).any():
        # Liquid names are busy before the open and after the close too, but nothing else is as sharp a change.
        step, reach = max(bar, _ROUND), min(3 * HOUR, (last - first) // 3)
        first = _sharpest_change(survey, first - first % _ROUND + np.arange(-HOUR // step, reach // step) * step, bar)
        first += bar * (_at(survey.volume_share, first) < 0.5 * _at(survey.volume_share, first + bar))
        last -= last % _ROUND + (0 if first % _ROUND == bar % _ROUND else bar)  # only an end is stamped at the close
        last = _sharpest_change(survey, last - np.arange(-HOUR // step, reach // step) * step, -bar)
    return np.extract((stamps >= first) & (stamps <= last), stamps)


def _without_late_prints(survey: Survey, stamps: Ints, bar: int) -> Ints:
    """A few patchy minutes after a round time are reports of trades, and not a later close."""
    close = (stamps[-1] - bar) // _SHORTEST_BREAK * _SHORTEST_BREAK
    is_late = stamps > close
    presence = _at(survey.presence, stamps)
    if bar < _ROUND and stamps[-1] - close <= _ROUND and presence[-1] < 0.7 * np.median(presence):
        return np.extract(~is_late, stamps)
    return stamps


def _sharpest_change(survey: Survey, stamps: Ints, inward: int) -> int:
    """The stamp with the most volume just inside it over that outside. ``inward`` is a bar's step into the day."""
    per_round = max(_ROUND // abs(inward), 1)
    # The bar just past a round time may be an auction, so it counts for neither side.
    inside, outside = (
        _at(survey.volume_share, stamps[:, None] + inward * bars).mean(axis=1)
        for bars in (np.arange(max(per_round - 1, 1)), -np.arange(2, 6 * per_round))
    )
    is_half_hour = (stamps + abs(inward)) % 1800 <= abs(inward)
    return int(stamps[((inside - outside) * np.where(is_half_hour, 2, 1)).argmax()])


def _label_by_round_times(runs: list[Session], bar: int) -> str:
    """Sessions open and close at round times, so prefer the label under which these do."""

    def roundness(shift: int) -> int:
        edges = [edge for first, last in runs for edge in (first - shift, last - shift + bar)]
        return sum(edge % unit == 0 for edge in edges for unit in (60, 300, 900, 1800))

    return "end" if roundness(bar) > roundness(0) else "start"


def _tidy(sessions: list[Session], bar: int) -> tuple[Session, ...]:
    """One bar that sticks out of a long day's round open or close is an auction, not a part of the hours."""
    (first, _), (_, last) = sessions[0], sessions[-1]
    if bar <= 300 and 2 * HOUR < last - first < DAY_SECONDS:
        if (first + bar) % 900 == 0:
            sessions[0] = (first + bar, sessions[0][1])
        if (last - bar) % 900 == 0:
            sessions[-1] = (sessions[-1][0], last - bar)
    if last - first == DAY_SECONDS and first < 0:
        return ((first + bar, last + bar),)
    return dated_by_their_end(sessions)


def _label_by_edges(survey: Survey, schedule: Schedule, bar: int) -> str:
    """A row stamped at the open is the first bar only if stamps mark starts; one at the close is the last otherwise."""
    opens, closes = np.array(schedule.sessions).T
    at_open, at_close = _at(survey.presence, opens).sum(), _at(survey.presence, closes).sum()
    if min(at_open, at_close) < 0.8 * max(at_open, at_close):
        return "start" if at_open > at_close else "end"
    first, second = _at(survey.activity, opens[0]), _at(survey.activity, opens[0] + bar)
    return "end" if first < 0.5 * second else "start"


def _bar_starts(survey: Survey, session: Session, bar: int, offset: int) -> Ints:
    """Long bars may keep to the clock instead of the open, so the rows say where the boundaries are."""
    first, last = session
    seconds = np.arange(first, last)
    phase = np.bincount((seconds - first) % bar, weights=_at(survey.presence, seconds + offset)).argmax()
    return np.arange(first - (-int(phase) % bar), last, bar)[: max(1, DAY_SECONDS // bar)]


def _find_auctions(survey: Survey, starts: Ints, bar: int, offset: int) -> dict[int, int]:
    """A bar just outside the hours is an auction if it is there on most days and stands far above its neighbours."""
    if starts[-1] - starts[0] >= DAY_SECONDS - 3 * bar - 2 * _AUCTION_REACH:
        return {}
    usual_presence = np.median(_at(survey.presence, starts + offset))
    usual_share = np.median(_at(survey.volume_share, starts + offset))
    distances = range(bar, _AUCTION_REACH + bar + 1, bar) if bar <= _ROUND else [bar]
    edges = [(0, -bar), (len(starts) - 1, bar)]
    near = [(int(starts[column]) + away * out // bar, column, out) for column, out in edges for away in distances]
    auctions, closing_share = {}, 0.0
    for start, column, outward in near:
        share, beyond = _at(survey.volume_share, np.array([start, start + outward]) + offset)
        inward = 0 if start - outward in starts else _at(survey.volume_share, start - outward + offset)
        is_regular = _at(survey.presence, start + offset) >= 0.5 * usual_presence
        least = 5 if start > starts[-1] + bar else 0.5  # block trades are reported in the minutes after the close
        is_echo = outward > 0 and share <= closing_share  # the auction's trades, reported again
        if is_regular and not is_echo and share > least * usual_share and share > 5 * max(beyond, float(inward)):
            auctions[start] = column
            closing_share = share * (outward > 0)
    return auctions
