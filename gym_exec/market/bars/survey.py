"""A first look at the rows: how long a bar is, when there is trading, and whether that is on the exchange's clock."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Ints
from gym_exec.errors import DataError, ReadError
from gym_exec.market.bars.rows import BarRows
from gym_exec.market.hours import DAY_SECONDS, HOUR, Session, parse_hours
from gym_exec.market.read.dates import DAY_US, SECOND_US
from gym_exec.market.read.stamps import Stamps

_RUSH_SECONDS = 900
SLOT_SECONDS = 300
SLOTS = DAY_SECONDS // SLOT_SECONDS
_COMMON_GAP = 0.02  # of the gaps between stamps
_ENOUGH_DAYS = 500  # instrument-days sampled from each batch of rows

_FIXED_ZONES = ["UTC", *(f"Etc/GMT{-hours:+d}" for hours in range(-12, 15) if hours)]
_USUAL_ZONES = (
    "America/New_York America/Chicago America/Los_Angeles Europe/London Europe/Berlin Europe/Athens Europe/Moscow "
    "Asia/Kolkata Asia/Shanghai Asia/Tokyo Australia/Sydney"
)
# To make a suggestion where no calendar is named: the large exchanges whose clocks change.
_EXCHANGES = {
    "XNYS": ("America/New_York", "09:30-16:00"),
    "XASX": ("Australia/Sydney", "10:00-16:00"),
    "XLON": ("Europe/London", "08:00-16:30"),
    "XETR": ("Europe/Berlin", "09:00-17:30"),
}
_CLOCK_CHANGE_MONTHS = (3, 4, 10, 11)
# Shares of a day's trading:
_EQUAL_FIT = 0.005  # zones that bring this nearly as much within the hours fit as well
_SEASON_GAIN, _SEASON_LOSS = 0.05, 0.02  # what an hour's shift must bring in in one season, and push out in the other
_BY_EACH_HOUR = 0.03  # what an exchange's hours take in of any data, merely by being an hour longer
_CLEAR_GAIN = 0.1  # what a shift must bring within the hours to be held against the stamps


class Sample(NamedTuple):
    """One instrument's rows, in the order of their stamps."""

    stamps: Ints
    close: Floats
    files: Ints
    lines: Ints


class Survey:
    """Statistics by second of the day, gathered over batches of rows that are sorted by instrument and time."""

    def __init__(self) -> None:
        self.presence = np.zeros(DAY_SECONDS)  # instrument-days with a row stamped then
        self.activity = np.zeros(DAY_SECONDS)  # the same, but a row far below its day's busy bars counts for less
        self.volume_share = np.zeros(DAY_SECONDS)
        self.rushes = np.zeros(DAY_SECONDS // _RUSH_SECONDS)  # instrument-days whose volume leapt then
        self.day_spans: Counter[tuple[int, int]] = Counter()  # first and last stamps of instrument-days
        self.span_dates: dict[tuple[int, int], set[int]] = defaultdict(set)
        self.rows_by_date: Counter[int] = Counter()
        self.has_volume = False
        self.column_names: dict[str, None] = {}  # of the values that any row has
        self.places: dict[int, tuple[int, int]] = {}  # by date, the file and line of each batch's first and last row
        self.sample = Sample(*np.zeros((4, 0), np.int64))  # the instrument with the most rows
        self._gaps: Counter[int] = Counter()
        self._slot_volume: dict[int, Floats] = {}

    def add(self, rows: BarRows, seconds: Ints, volume: Floats) -> None:
        """``seconds`` are the rows' stamps on the exchange's clock, and ``volume`` is each bar's own."""
        self.column_names |= {name: None for name, column in rows.values.items() if not np.isnan(column).all()}
        for row in (int(seconds.argmin()), int(seconds.argmax())):
            self.places[int(seconds[row]) // DAY_SECONDS] = rows.place(row)
        longest = max(rows.by_instrument().values(), key=lambda part: part.stop - part.start)
        if longest.stop - longest.start > len(self.sample.stamps):
            columns = (seconds, *(rows.columns[name] for name in ("close", "file", "line")))
            self.sample = Sample(*(column[longest].copy() for column in columns))

        dates = seconds // DAY_SECONDS
        clock = seconds - dates * DAY_SECONDS
        same_instrument = rows.codes[1:] == rows.codes[:-1]
        firsts = np.flatnonzero(np.append(True, ~same_instrument | (dates[1:] != dates[:-1])))
        lengths = np.diff(firsts, append=len(seconds))
        for date, length in zip(dates[firsts].tolist(), lengths.tolist(), strict=True):
            self.rows_by_date[date] += length
        spans = list(zip(clock[firsts].tolist(), clock[firsts + lengths - 1].tolist(), strict=True))
        self.day_spans.update(spans)
        for span, date in zip(spans, dates[firsts].tolist(), strict=True):
            self.span_dates[span].add(date)
        self._gaps.update(pd.Series(np.diff(seconds)[same_instrument]).value_counts().to_dict())  # type: ignore[arg-type]
        self.has_volume |= bool((volume > 0).any())

        unique_dates, date_codes = np.unique(dates[firsts], return_inverse=True)
        cells = np.repeat(date_codes * SLOTS, lengths) + clock // SLOT_SECONDS
        by_date = np.bincount(cells, volume, len(unique_dates) * SLOTS).astype(np.float64).reshape(-1, SLOTS)
        for date, slots in zip(unique_dates.tolist(), by_date, strict=True):
            self._slot_volume[date] = self._slot_volume.get(date, 0.0) + slots

        stride = math.ceil(len(firsts) / _ENOUGH_DAYS)
        for first, length in zip(firsts[::stride], lengths[::stride], strict=True):
            stamps, volumes = clock[first : first + length], volume[first : first + length]
            self.presence[stamps] += stride
            traded = np.sort(volumes[volumes > 0])
            if len(traded):
                self.activity[stamps] += stride * np.minimum(volumes / traded[len(traded) * 3 // 4], 1)
                self.volume_share[stamps] += stride * volumes / traded.sum()
                self.rushes[_rush(stamps, volumes)] += stride

    def volume_by_date(self) -> tuple[Ints, Floats]:
        """The calendar dates with volume, and all instruments' volume in each five minutes of them."""
        dates = sorted(date for date, slots in self._slot_volume.items() if slots.any())
        return np.array(dates), np.stack([self._slot_volume[date] for date in dates])

    def count_as_regular(self, seconds: slice) -> None:
        """Scale up a part of the day that only some dates have."""
        factor = self.presence.max() / max(self.presence[seconds].max(), 1)
        for statistic in (self.presence, self.activity, self.volume_share):
            statistic[seconds] *= factor

    def bar_seconds(self, name: str) -> int:
        """The shortest gap between stamps that is common."""
        total = self._gaps.total()
        common = [gap for gap, count in self._gaps.items() if count >= _COMMON_GAP * total]
        if not total or min(common or self._gaps) >= DAY_SECONDS / 2:
            raise DataError(
                f"{name} holds at most one bar a day. An order is worked within a day, so it needs intraday bars, "
                "such as one a minute."
            )
        # Stamps in the same second are ticks, unless they are the hour that repeats when clocks go back.
        if not common or min(common) <= 0:
            raise ReadError(
                f"{name}: the stamps are not evenly spaced, or are under a second apart. If the rows are trades, "
                "pass bar_seconds=60 to resample them to bars."
            )
        return min(common)


def _rush(clock: Ints, volume: Floats) -> int:
    """The quarter hour in which volume rises the most: the open, or the run into the close."""
    totals = np.bincount(clock // _RUSH_SECONDS, volume)
    return int(np.diff(totals, prepend=totals[0]).argmax())


class ZoneFit:
    """How much of each date's trading would lie within some hours, if the stamps were in one zone or another."""

    def __init__(self, survey: Survey, sessions: tuple[Session, ...], bar: int, read_as: str) -> None:
        self._dates, activity = _activity(survey)
        inside = np.zeros(SLOTS)
        for first, last in sessions:  # a long bar may start before the open
            inside[np.arange(first - max(bar - SLOT_SECONDS, 0), last + 1, SLOT_SECONDS) // SLOT_SECONDS % SLOTS] = 1
        by_lead = np.stack([np.roll(inside, lead) for lead in range(SLOTS)], axis=1)
        self._shares: Floats = activity @ by_lead
        self._read_as, self._offsets_as_read = read_as, _utc_offsets(self._dates, read_as)

    def best(self) -> tuple[str, float]:
        """The likeliest zone of those that fit best, and the share of trading that it brings within the hours."""
        zones = ["UTC", *self._own_fixed_zones(), *_USUAL_ZONES.split(), *_FIXED_ZONES]
        shares = np.array([self._inside(self._leads(zone)).mean() for zone in zones])
        best = int((shares > shares.max() - _EQUAL_FIT).argmax())
        return zones[best], float(shares[best])

    def without_daylight_saving(self) -> str | None:
        """The zone of stamps that fit the hours in one season, and are an hour off in the other."""
        for zone in self._own_fixed_zones():
            leads = self._leads(zone)
            is_off = leads != 0
            if is_off.any() and not is_off.all():
                gain = self._inside(np.full_like(leads, leads[is_off][0])) - self._shares[:, 0]
                if np.median(gain[is_off]) > _SEASON_GAIN and np.median(gain[~is_off]) < -_SEASON_LOSS:
                    return zone
        return None

    def _inside(self, leads: Ints) -> Floats:
        return self._shares[np.arange(len(leads)), leads // SLOT_SECONDS % SLOTS]

    def _leads(self, zone: str) -> Ints:
        """By date, the seconds that the zone's clock is ahead of the one that the stamps were read by."""
        return _utc_offsets(self._dates, zone) - self._offsets_as_read

    def _own_fixed_zones(self) -> list[str]:
        """The zone's winter time and its summer time, each kept all year."""
        offsets = np.unique(_utc_offsets(self._dates[-1] - np.arange(0, 365, 30), self._read_as)).tolist()
        hours = [offset // HOUR for offset in offsets if not offset % HOUR]
        return [f"Etc/GMT{-hour:+d}" if hour else "UTC" for hour in hours] if len(offsets) > 1 else []


def _activity(survey: Survey) -> tuple[Ints, Floats]:
    """Each date's trading as shares by slot. An auction counts no more than another busy slot."""
    dates, volume = survey.volume_by_date()
    n_slots = (volume > 0).sum(axis=1)
    is_whole = n_slots >= 0.25 * np.median(n_slots)  # and not the end of Friday, on Saturday's date
    dates, volume = dates[is_whole], volume[is_whole]
    activity = np.minimum(volume, np.nanquantile(np.where(volume > 0, volume, np.nan), 0.9, axis=1)[:, None])
    return dates, activity / activity.sum(axis=1, keepdims=True)


def _utc_offsets(dates: Ints, zone: str) -> Ints:
    noon = Stamps(dates * DAY_US + DAY_US // 2, np.zeros(len(dates), bool), "UTC")
    return (noon.wall_us(zone) - noon.us) // SECOND_US


def day_moves_by_an_hour(survey: Survey, *, by_volume: bool) -> bool:
    """Extended hours blur a day's first and last stamps, so for UTC data the daily rush is a second witness."""
    return _span_moves(survey.day_spans, survey.span_dates) or (by_volume and _rush_moves(survey.rushes))


def _span_moves(spans: Counter[tuple[int, int]], dates: dict[tuple[int, int], set[int]]) -> bool:
    """Whether the day has a usual first and last stamp, and on some days both lie an hour off."""
    (first, last), n_usual = spans.most_common(1)[0]
    if n_usual < 0.25 * spans.total():
        return False
    for shift in (-HOUR, HOUR):
        n_moved = spans[first + shift, last + shift]
        # Where the ends of the day merely wander, one moves alone at least as often as both do together.
        n_one_end_moved = max(spans[first + shift, last], spans[first, last + shift])
        # On the very same dates, it is other instruments that keep other hours.
        moved_dates = dates[first + shift, last + shift]
        is_seasonal = 2 * len(moved_dates & dates[first, last]) < len(moved_dates)
        if n_moved > 0.02 * n_usual and n_moved > 2 * n_one_end_moved and is_seasonal:
            return True
    return False


def _rush_moves(rushes: Floats) -> bool:
    """Whether the quarter hour in which volume usually leaps has a twin, an hour away."""
    n_days = np.append(0, rushes[1:])  # the first stands for days with no rise at all
    usual = int(n_days.argmax())
    for shift in (-HOUR, HOUR):
        twin = usual + shift // _RUSH_SECONDS
        before, at_twin, after = n_days.take([twin - 1, twin, twin + 1], mode="wrap")
        is_common = at_twin > 0.1 * n_days[usual]
        stands_out = at_twin > 3 * max(before, after)
        if is_common and stands_out:
            return True
    return False


def volume_moves_with_the_clocks(survey: Survey) -> bool:
    """Whether the days after some weekend in spring or autumn are the days before it, an hour apart."""
    dates, activity = _activity(survey)
    months = dates.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    weeks = (dates + 4) // 7  # from Sunday
    for row in np.flatnonzero((np.diff(weeks, prepend=weeks[0]) > 0) & np.isin(months, _CLOCK_CHANGE_MONTHS)):
        before, after = activity[max(row - 3, 0) : row], activity[row : row + 3]
        if len(before) * len(after) < 4:  # too few pairs of days to tell
            continue
        for shift in (-HOUR, HOUR):
            gains = _overlaps(before, np.roll(after, shift // SLOT_SECONDS, axis=1)) - _overlaps(before, after)
            if gains.min() > _SEASON_GAIN:
                return True
    return False


def _overlaps(days: Floats, other_days: Floats) -> Floats:
    """For each pair of days, the share of their trading that falls at the same times."""
    return np.asarray(np.minimum(days[:, None], other_days).sum(axis=2))


def explain_moving_day(survey: Survey, bar: int, *, has_zone: bool) -> str:
    """What to do about a trading day that moves with the seasons, when no calendar is named."""
    fits, scores = {}, {}
    for code, (zone, hours) in _EXCHANGES.items():
        sessions = parse_hours(hours).sessions
        fits[code] = ZoneFit(survey, sessions, bar, zone).best()
        scores[code] = fits[code][1] - _BY_EACH_HOUR * (np.ptp(sessions) / HOUR)
    code = max(scores, key=lambda code: scores[code])
    zone, share = fits[code]
    advice = "Pass the exchange's code, such as calendar='XNYS'."
    if not has_zone and share > 0.6:
        advice = (
            f"Pass the exchange's code and the stamps' zone. For example, calendar={code!r}, timezone={zone!r} fits."
        )
    return (
        f"the trading day moves by an hour between dates, so the stamps are not in the exchange's time zone. {advice}"
    )


def refuse_wrong_zone(survey: Survey, sessions: tuple[Session, ...], bar: int, name: str, read_as: str | None) -> None:
    """``read_as`` is the zone that stamps without one were taken to be in."""
    inside = np.zeros(DAY_SECONDS)
    for first, last in sessions:
        inside[np.arange(first, last + 1) % DAY_SECONDS] = 1
    shifts = np.array(sorted(range(-12 * HOUR, 12 * HOUR, 900), key=abs))
    stamps = np.flatnonzero(survey.activity)
    covered = np.array([inside[(stamps - shift) % DAY_SECONDS] @ survey.activity[stamps] for shift in shifts])
    covered /= survey.activity.sum()
    shift, as_written, at_best = shifts[covered.argmax()], covered[0], covered.max()
    if at_best - as_written <= _CLEAR_GAIN or abs(shift) <= bar:
        return
    # If no shift brings most of the trading inside, the hours are merely narrow, and the volume dropped will say so.
    if at_best <= 0.7 and as_written >= 0.2:
        return
    advice = "Check calendar= and hours=. Stamps in another zone need both calendar= and timezone=."
    if read_as:
        zone, share = ZoneFit(survey, sessions, bar, read_as).best()
        if share > max(0.5, at_best - _CLEAR_GAIN):
            advice = (
                f"Pass the zone that the stamps are written in (timezone={zone!r} fits), or check calendar= and hours=."
            )
    direction = "later" if shift > 0 else "earlier"
    raise ReadError(
        f"{name}: trading runs about {abs(shift) / HOUR:g} hours {direction} than the exchange's hours. {advice}"
    )
