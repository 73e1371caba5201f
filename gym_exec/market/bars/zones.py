"""Notice stamps that are not on the exchange's clock, and find the zone that they are written in."""

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Ints
from gym_exec.errors import DataError
from gym_exec.market.bars.survey import RUSH_SECONDS, SLOT_SECONDS, SLOTS, Survey
from gym_exec.market.hours import DAY_SECONDS, HOUR, Session, parse_hours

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


class ZoneFit:
    """How much of each date's trading would lie within some hours, if the stamps were in one zone or another."""

    def __init__(self, survey: Survey, sessions: tuple[Session, ...], bar: int, read_as: str) -> None:
        self._dates, activity = _activity(survey)
        inside = np.zeros(SLOTS)
        for first, last in sessions:  # a long bar may start before the open
            inside[np.arange(first - max(bar - SLOT_SECONDS, 0), last + 1, SLOT_SECONDS) // SLOT_SECONDS % SLOTS] = 1
        by_lead = np.stack([np.roll(inside, lead) for lead in range(SLOTS)], axis=1)
        self._shares: Floats = activity @ by_lead
        self._read_as = read_as

    def best(self) -> tuple[str, float]:
        """The likeliest zone of those that fit best, and the share of trading that it brings within the hours."""
        zones = ["UTC", *self._own_fixed_zones(), *_USUAL_ZONES.split(), *_FIXED_ZONES]
        shares = np.array([self._inside(self._leads(zone)).mean() for zone in zones])
        best = int((shares > shares.max() - 0.005).argmax())
        return zones[best], float(shares[best])

    def without_daylight_saving(self) -> str | None:
        """The zone of stamps that fit the hours in one season, and are an hour off in the other."""
        for zone in self._own_fixed_zones():
            leads = self._leads(zone)
            if leads.any() and not leads.all():
                gain = self._inside(np.full_like(leads, leads[leads != 0][0])) - self._shares[:, 0]
                if np.median(gain[leads != 0]) > 0.05 and np.median(gain[leads == 0]) < -0.02:
                    return zone
        return None

    def _inside(self, leads: Ints) -> Floats:
        return self._shares[np.arange(len(leads)), leads // SLOT_SECONDS % SLOTS]

    def _leads(self, zone: str) -> Ints:
        return _utc_offsets(self._dates, zone) - _utc_offsets(self._dates, self._read_as)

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
    noon = pd.DatetimeIndex((dates * DAY_SECONDS + DAY_SECONDS // 2).astype("datetime64[s]"))
    return (noon.tz_localize("UTC").tz_convert(zone).tz_localize(None) - noon).total_seconds().to_numpy(np.int64)


def day_moves_by_an_hour(survey: Survey, *, by_volume: bool) -> bool:
    """Extended hours blur a day's first and last stamps, so for UTC data the daily rush is a second witness."""
    (first, last), count = survey.day_spans.most_common(1)[0]
    spans = survey.day_spans
    # Where the ends of the day merely wander, one moves alone at least as often as both do together.
    span_moved = any(
        spans[first + shift, last + shift]
        > max(0.02 * count, 2 * spans[first + shift, last], 2 * spans[first, last + shift])
        for shift in (-HOUR, HOUR)
    )
    rushes = np.append(0, survey.rushes[1:])  # the first stands for days with no rise at all
    usual = int(rushes.argmax())
    rush_moved = any(
        rushes[other] > max(0.1 * rushes[usual], *3 * rushes.take([other - 1, other + 1], mode="wrap"))
        for other in (usual + np.array([-HOUR, HOUR]) // RUSH_SECONDS) % len(rushes)
    )
    return bool((span_moved and count >= 0.25 * spans.total()) or (by_volume and rush_moved))


def volume_moves_with_the_clocks(survey: Survey) -> bool:
    """Whether the days after some weekend in spring or autumn are the days before it, an hour apart."""
    dates, activity = _activity(survey)
    months = dates.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    is_new_week = np.diff((dates + 4) // 7, prepend=(dates[0] + 4) // 7) > 0
    for row in np.flatnonzero(is_new_week & np.isin(months, (3, 4, 10, 11))):
        before, after = activity[max(row - 3, 0) : row], activity[row : row + 3]
        overlaps = [
            np.minimum(before[:, None], np.roll(after, hours * HOUR // SLOT_SECONDS, axis=1)).sum(axis=2)
            for hours in (0, -1, 1)
        ]
        if overlaps[0].size >= 4 and max((shifted - overlaps[0]).min() for shifted in overlaps[1:]) > 0.05:
            return True
    return False


def explain_moving_day(survey: Survey, bar: int, *, has_zone: bool) -> str:
    """What to do about a trading day that moves with the seasons, when no calendar is named."""
    fits = {
        code: ZoneFit(survey, parse_hours(hours).sessions, bar, zone).best()
        for code, (zone, hours) in _EXCHANGES.items()
    }
    # Longer hours take in more of any data.
    lengths = {code: np.ptp(parse_hours(hours).sessions) / HOUR for code, (_, hours) in _EXCHANGES.items()}
    code = max(fits, key=lambda code: fits[code][1] - 0.03 * lengths[code])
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
    best = covered.argmax()
    # If no shift brings most of the trading inside, the hours are merely narrow, and the volume dropped will say so.
    if covered[best] - covered[0] > 0.1 and abs(shifts[best]) > bar and (covered[best] > 0.7 or covered[0] < 0.2):
        zone, share = ZoneFit(survey, sessions, bar, read_as).best() if read_as else ("", 0.0)
        advice = (
            f"Pass the zone that the stamps are written in (timezone={zone!r} fits), or check calendar= and hours=."
            if share > max(0.5, covered[best] - 0.1)
            else "Check calendar= and hours=. Stamps in another zone need both calendar= and timezone=."
        )
        direction = "later" if shifts[best] > 0 else "earlier"
        raise DataError(
            f"{name}: trading runs about {abs(shifts[best]) / HOUR:g} hours {direction} than the exchange's hours. "
            + advice
        )
