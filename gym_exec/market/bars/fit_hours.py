"""Fit a grid to the stamps: the regular hours if nobody gave them, the bar label, and the auctions."""

import numpy as np

from gym_exec._arrays import Floats, Ints
from gym_exec.market.bars.survey import Survey
from gym_exec.market.bars.trading_days import find_lengthenings, open_on_sunday_evening, with_shorter_past
from gym_exec.market.hours import DAY_SECONDS, HOUR, QUARTER_HOUR, Hours, Schedule, Session, dated_by_their_end

ALL_DAY = 20 * HOUR
_HALF_HOUR, _NOON = 1800, 12 * HOUR
_ROUND = 300  # exchanges open and close at multiples of this
_SHORTEST_BREAK = QUARTER_HOUR
_SHORTEST_DAY = 2 * HOUR
_MANY_BARS = 30  # beside this many in a row, a lone one is an auction
_AUCTION_REACH = 600  # an auction may print some minutes before or after continuous trading
_AUCTION_TIMES = 5  # the volume of the bars beside it
_REGULAR, _OCCASIONAL = 0.2, 0.02  # how often a stamp is there, over how often the commonest is
_BUSY = 0.3  # of the activity of the day's busy bars


def fit_hours(survey: Survey, schedule: Schedule | None, bar: int, label: str) -> Hours:
    changes = find_lengthenings(survey, bar)
    early_by = 0
    if bar >= 60 and survey.presence[59::60].sum() > survey.presence.sum() / 2:
        label, early_by = "end", 1  # some vendors stamp a bar with its last second
    if schedule is None:
        runs = [(first + early_by, last + early_by) for first, last in _regular_stamps(survey, bar)]
        label = _label_by_round_times(runs, bar) if label == "auto" else label
        shift = bar if label == "end" else 0
        schedule = Schedule(_tidy([(first - shift, last - shift + bar) for first, last in runs], bar))
        if schedule.sessions[-1][1] - schedule.sessions[0][0] == DAY_SECONDS:
            schedule = open_on_sunday_evening(survey, schedule, shift)
    elif label == "auto":
        label = _label_by_edges(survey, schedule, bar)
    offset = bar - early_by if label == "end" else 0
    starts = np.concatenate([_bar_starts(survey, session, bar, offset) for session in schedule.sessions])
    hours = Hours(schedule, starts, bar, label, offset, _find_auctions(survey, starts, bar, offset))
    return hours if schedule.by_date or schedule.sessions[0][0] < 0 else with_shorter_past(hours, survey, changes)


def _at(statistic: Floats, stamps: Ints | int) -> Floats:
    return np.asarray(statistic[np.asarray(stamps) % DAY_SECONDS])


def _stamps_and_gaps(survey: Survey, least_presence: float) -> tuple[Ints, Ints]:
    """The times of day that have a row at least so often, and the gap from each to the next, round the clock."""
    stamps = np.flatnonzero(survey.presence >= least_presence * survey.presence.max())
    return stamps, np.diff(stamps, append=stamps[0] + DAY_SECONDS)


def _starting_at(stamps: Ints, index: int) -> Ints:
    """The same times of day, with those before ``index`` on the next day."""
    return np.append(stamps[index:], stamps[:index] + DAY_SECONDS)


def _regular_stamps(survey: Survey, bar: int) -> list[Session]:
    """The first and last stamp of each unbroken run of regular trading."""
    stamps, gaps = _stamps_and_gaps(survey, _REGULAR)
    pause = gaps.max() - bar
    # A short daily pause may move with the seasons, and then there is no time of day without trading.
    if pause < _SHORTEST_BREAK or (pause <= HOUR and _stamps_and_gaps(survey, _OCCASIONAL)[1].max() == bar):
        first = int(stamps[0]) % bar
        return [(first, first + DAY_SECONDS - bar)]
    stamps = _starting_at(stamps, (int(gaps.argmax()) + 1) % len(stamps))
    if (night := _night_starts(stamps, bar)) is not None:
        stamps = _starting_at(stamps, night)
    elif stamps[-1] - stamps[0] < ALL_DAY:
        stamps = _without_extended_hours(survey, stamps, bar)
    is_break = np.diff(stamps) >= bar + _SHORTEST_BREAK
    if len(stamps) >= _MANY_BARS:  # any gap sets the first or the last bar apart
        is_break[[0, -1]] |= np.diff(stamps)[[0, -1]] > bar
    runs = np.split(stamps, np.flatnonzero(is_break) + 1)
    if max(map(len, runs)) >= _MANY_BARS:
        runs = [run for run in runs if len(run) > 1]
    return [(int(run[0]), int(run[-1])) for run in runs]


def _night_starts(stamps: Ints, bar: int) -> int | None:
    """Where a night session begins, if there is one: it lies hours from the day session, or runs past midnight."""
    pauses, resumes = np.diff(stamps) - bar, stamps[1:]
    is_apart = pauses >= 4 * HOUR
    opens_in_the_morning = 6 * HOUR <= stamps[0] < _NOON
    if not is_apart.any() and opens_in_the_morning and stamps[-1] > DAY_SECONDS:
        is_apart = (pauses >= _HALF_HOUR) & (resumes >= 15 * HOUR) & (resumes < DAY_SECONDS)
    if not is_apart.any():
        return None
    later = int(np.where(is_apart, pauses, 0).argmax()) + 1
    shorter_part = min(later, len(stamps) - later) * bar
    if shorter_part < 0.75 * max(HOUR, 2 * bar):  # stray prints, and no session
        return None
    return later if stamps[0] < _NOON else 0


def _without_extended_hours(survey: Survey, stamps: Ints, bar: int) -> Ints:
    first, last = _sustained_trading(survey, stamps, bar)
    if last - first < _SHORTEST_DAY:
        return stamps
    if max(first - stamps[0], stamps[-1] - last) < _SHORTEST_BREAK:
        return _without_late_prints(survey, stamps, bar)
    keeps_to_round_times = (_ROUND % bar == 0 or bar % _ROUND == 0) and not (stamps % min(bar, _ROUND)).any()
    if keeps_to_round_times:
        first, last = _sharpest_edges(survey, first, last, bar)
    return np.extract((stamps >= first) & (stamps <= last), stamps)


def _sustained_trading(survey: Survey, stamps: Ints, bar: int) -> Session:
    """Its first and last stamp. A stray print can be as large as any bar, but trading goes on without a pause."""
    activity = _at(survey.activity, stamps)
    is_busy = activity >= _BUSY * np.quantile(activity, 0.85)
    least_bars = 3 if bar < _HALF_HOUR else 2
    n_bars = min(max(least_bars, _ROUND // bar), len(stamps))
    is_sustained = np.convolve(is_busy, np.ones(n_bars), "valid") == n_bars
    firsts, lasts = stamps[: len(is_sustained)], stamps[n_bars - 1 :]
    has_few_gaps = np.mean(np.diff(stamps, prepend=stamps[0] - bar) == bar) >= 0.8
    if has_few_gaps:  # so a gap of over two minutes is a pause
        is_sustained &= lasts - firsts <= (n_bars - 1) * bar + 120
    if not is_sustained.any():
        return 0, 0
    return int(firsts[is_sustained][0]), int(lasts[is_sustained][-1])


def _without_late_prints(survey: Survey, stamps: Ints, bar: int) -> Ints:
    """A few patchy minutes after a round time are reports of trades, and not a later close."""
    close = (stamps[-1] - bar) // QUARTER_HOUR * QUARTER_HOUR
    presence = _at(survey.presence, stamps)
    is_patchy = presence[-1] < 0.7 * np.median(presence)
    if bar < _ROUND and stamps[-1] - close <= _ROUND and is_patchy:
        return np.extract(stamps <= close, stamps)
    return stamps


def _sharpest_edges(survey: Survey, first: int, last: int, bar: int) -> Session:
    """Liquid names are busy before the open and after the close too, but nothing else is as sharp a change."""
    step, reach = max(bar, _ROUND), min(3 * HOUR, (last - first) // 3)
    inward = np.arange(-HOUR // step, reach // step) * step
    first = _sharpest_change(survey, first - first % _ROUND + inward, bar)
    if _at(survey.volume_share, first) < 0.5 * _at(survey.volume_share, first + bar):
        first += bar  # the bar that is stamped at the open ends there
    last -= last % _ROUND
    if first % _ROUND != bar % _ROUND:
        last -= bar  # only an end is stamped at the close
    return first, _sharpest_change(survey, last - inward, -bar)


def _sharpest_change(survey: Survey, stamps: Ints, inward: int) -> int:
    """The stamp with the most volume just inside it over that outside. ``inward`` is a bar's step into the day."""

    def mean_share(bars_in: Ints) -> Floats:
        return np.asarray(_at(survey.volume_share, stamps[:, None] + inward * bars_in).mean(axis=1))

    per_round = max(_ROUND // abs(inward), 1)
    # The bar just past a round time may be an auction, so it counts for neither side.
    change = mean_share(np.arange(max(per_round - 1, 1))) - mean_share(-np.arange(2, 6 * per_round))
    is_half_hour = (stamps + abs(inward)) % _HALF_HOUR <= abs(inward)
    change[is_half_hour] *= 2  # most exchanges open and close then
    return int(stamps[change.argmax()])


def _label_by_round_times(runs: list[Session], bar: int) -> str:
    """Sessions open and close at round times, so prefer the label under which these do."""

    def roundness(shift: int) -> int:
        edges = [edge for first, last in runs for edge in (first - shift, last - shift + bar)]
        return sum(edge % unit == 0 for edge in edges for unit in (60, _ROUND, QUARTER_HOUR, _HALF_HOUR))

    return "end" if roundness(bar) > roundness(0) else "start"


def _tidy(sessions: list[Session], bar: int) -> tuple[Session, ...]:
    """One bar that sticks out of a long day's round open or close is an auction, not a part of the hours."""
    (first, _), (_, last) = sessions[0], sessions[-1]
    if bar <= _ROUND and _SHORTEST_DAY < last - first < DAY_SECONDS:
        if (first + bar) % QUARTER_HOUR == 0:
            sessions[0] = (first + bar, sessions[0][1])
        if (last - bar) % QUARTER_HOUR == 0:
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
    auctions = {}
    for column, outward in ((0, -1), (len(starts) - 1, 1)):
        closing_share = 0.0
        for distance in distances:
            start = int(starts[column]) + outward * distance
            inner, share, outer = _at(survey.volume_share, start + offset + outward * np.array([-bar, 0, bar]))
            neighbour = outer if distance == bar else max(inner, outer)  # the day's own bars do not count
            is_late = outward > 0 and distance > bar  # block trades are reported in the minutes after the close
            is_large = share > (_AUCTION_TIMES if is_late else 0.5) * usual_share
            is_regular = _at(survey.presence, start + offset) >= 0.5 * usual_presence
            is_echo = outward > 0 and share <= closing_share  # the auction's trades, reported again
            if is_regular and is_large and share > _AUCTION_TIMES * neighbour and not is_echo:
                auctions[start] = column
                closing_share = share
    return auctions
