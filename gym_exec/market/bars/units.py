"""What a table's volume and average price really count: shares or lots, and one bar or the day so far."""

import numpy as np

from gym_exec._arrays import Array, Flags, Floats, Ints
from gym_exec.market.hours import DAY_SECONDS, date_text
from gym_exec.market.read.dates import DAY_US
from gym_exec.market.read.report import ReadReport

_LOT = 100
# Turnover over volume × price: lots, contract sizes, and turnover kept in thousands or ten thousands.
_ROUND_RATIOS = np.array([1e-6, 1e-4, 1e-3, 0.01, 0.1, 1, 5, 10, 15, 20, 30, 50, 100, 200, 300, 500, 1e3, 1e4, 2e4])
_NEAR, _VERY_NEAR = 0.1, 0.015  # the second is for contract sizes, which lie close together
_MIN_BARS = 5
_RISES_PER_FALL = 2.5  # the least for a running total
_DAYS_GROWTH = 5  # a running total ends a day at least this many times as high as it began, if it has bars enough
_IN_SHARES = "It was turned into shares. To keep it as written, pass volume_unit=1."


class TurnoverUnits:
    """What turnover shows about each instrument's units, settled at its first trades and then kept."""

    def __init__(self, report: ReadReport, *, unit_is_given: bool) -> None:
        self._report, self._unit_is_given = report, unit_is_given
        self._settled: dict[int, tuple[float, float]] = {}

    def read(self, bars: dict[str, Array], names: list[str]) -> tuple[Floats, Floats]:
        """For each row: turnover over volume × price, NaN unless that is a round number; and the shares in a unit."""
        codes = bars["instrument"]
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = bars["turnover"] / (bars["volume"] * bars["close"])
        is_known = np.isfinite(ratio) & (ratio > 0)
        present, rows = np.unique(codes, return_inverse=True)
        new = np.array([code not in self._settled for code in present.tolist()], bool)[rows]
        for group in _groups(np.flatnonzero(new & is_known), codes):
            code, middle = int(codes[group[0]]), np.quantile(ratio[group], 0.5, method="lower")
            self._settled[code] = self._settle(float(middle), names[code])
        ratios, shares = np.array([self._settled.get(code, (np.nan, 1)) for code in present.tolist()])[rows].T
        if not self._unit_is_given:
            # A vendor may count lots on some days and shares on others.
            other = np.select([ratios == 1, ratios == _LOT], [_LOT, 1], np.nan)
            for day in _days_mostly(np.abs(ratio / other - 1) < _NEAR, is_known, bars):
                ratios[day] = shares[day] = other[day]
                case = f"{names[codes[day[0]]]} on {date_text(bars['datetime'][day[0]] // DAY_US)}"
                self._report.warn("Turnover shows that volume changes between lots and shares", case, _IN_SHARES)
            if (shares == _LOT).any():
                self._report.note(f"Turnover shows that volume is in lots of {_LOT}. {_IN_SHARES}")
        return ratios, shares

    def _settle(self, ratio: float, name: str) -> tuple[float, float]:
        """Only about 100 is taken for lots. Other round ratios may be contract sizes, and orders count contracts."""
        nearest = float(_ROUND_RATIOS[np.abs(np.log(_ROUND_RATIOS / ratio)).argmin()])
        tolerance = _NEAR if nearest <= 1 or nearest == _LOT else _VERY_NEAR
        is_round = abs(ratio / nearest - 1) <= tolerance
        if not is_round:
            self._report.tally(
                "Instruments whose turnover does not match price × volume, and gives no vwap", first=name
            )
        elif nearest not in (1, _LOT):
            self._report.tally(
                f"Instruments whose turnover is {nearest:g} × price × volume (if volume is in lots, pass volume_unit=)",
                first=name,
            )
        # Prices adjusted for later dividends and splits are lower than those paid, which lifts the ratio above 100.
        is_adjusted = not is_round and _LOT < ratio < 4.5 * _LOT
        may_be_adjusted = _LOT < nearest <= 5 * _LOT or (not is_round and ratio > 3)
        if is_adjusted and not self._unit_is_given:
            self._report.warn(f"Turnover shows adjusted prices beside volume in lots of {_LOT}", name, _IN_SHARES)
        elif may_be_adjusted and not self._unit_is_given:
            self._report.warn(
                "Turnover is many times price × volume, so volume may be in lots beside adjusted prices",
                f"{name} (×{ratio:.4g})",
                "It is kept as written. Pass volume_unit=100 if it counts lots, or 1 for shares or contracts.",
            )
        is_in_lots = is_adjusted or (is_round and nearest == _LOT)
        return nearest if is_round else np.nan, _LOT if is_in_lots else 1


def _days_mostly(flags: Flags, counts: Flags, bars: dict[str, Array]) -> list[Ints]:
    """The rows of each instrument-day on which several are flagged, and most of those that count."""
    if not flags.any():
        return []
    keys = bars["instrument"].astype(np.int64) << 32 | (bars["datetime"] // DAY_US + 2**20)
    days = _groups(np.flatnonzero(np.isin(keys, keys[flags])), keys)
    return [day for day in days if flags[day].sum() > max(0.5 * counts[day].sum(), 1)]


def _groups(rows: Ints, keys: Ints) -> list[Ints]:
    rows = rows[np.argsort(keys[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1) if len(rows) else []


def vwap_from_turnover(bars: dict[str, Floats], ratios: Floats) -> Floats:
    """Turnover is rounded, and so are lots, so a result outside the bar's range is not trusted."""
    with np.errstate(divide="ignore", invalid="ignore"):
        vwap = bars["turnover"] / (bars["volume"] * ratios)
    return within_range(vwap, bars, slack=1e-4, slack_without_range=0.02)


def within_range(price: Floats, bars: dict[str, Floats], *, slack: float, slack_without_range: float) -> Floats:
    """The price, or NaN where it lies too far outside the bar's low and high, or from its close if it has none."""
    close, unknown = bars["close"], np.full(len(price), np.nan)
    low, high = bars.get("low", unknown), bars.get("high", unknown)
    low = np.where(np.isnan(low), close * (1 - slack_without_range), np.minimum(low, close) * (1 - slack))
    high = np.where(np.isnan(high), close * (1 + slack_without_range), np.maximum(high, close) * (1 + slack))
    return np.where((price >= low) & (price <= high), price, np.nan)


def is_running_average(codes: Ints, wall_us: Ints, bars: dict[str, Floats]) -> bool | None:
    """Whether the average price follows the day so far more closely than its own bar. None if too few bars tell."""
    rows = np.flatnonzero((bars["volume"] > 0) & (bars["vwap"] > 0))
    rows = rows[np.lexsort((wall_us[rows], codes[rows]))]
    average, close, volume = bars["vwap"][rows], bars["close"][rows], bars["volume"][rows]
    opens_day = np.ones(len(rows), bool)
    opens_day[1:] = (np.diff(codes[rows]) != 0) | (np.diff(wall_us[rows] // DAY_US) != 0)
    if np.count_nonzero(~opens_day) < _MIN_BARS:
        return None
    # Predict each running average from the one before, so that an error early in the day does not carry on.
    total = np.cumsum(volume)
    so_far = total - (total - volume)[opens_day][np.cumsum(opens_day) - 1]
    before = np.roll(average, 1)
    running = before + (close - before) * volume / so_far
    off_running = np.mean(np.abs(average / running - 1)[~opens_day])
    off_bar = np.mean(np.abs(average / close - 1)[~opens_day])
    if not (off_bar > 0 or off_running > 0):
        return None
    within_day = ~opens_day[1:]
    is_smoother = np.abs(np.diff(average))[within_day].sum() <= 0.9 * np.abs(np.diff(close))[within_day].sum()
    return bool(off_running < 0.3 * off_bar and is_smoother)


def undo_running_total(seconds: Ints, volume: Floats, least_rises: int = 20) -> Floats | None:
    """One instrument's volume by row, if on all days or on some it is written as the total so far; else None.

    A bar's own volume falls about as often as it rises. A total falls once a day, and by a long way.
    """
    n_rises = np.count_nonzero(volume[1:] > volume[:-1])
    drops = np.flatnonzero((volume[1:] < volume[:-1]) & (volume[1:] > 0))
    if n_rises < least_rises:
        return None
    if n_rises < _RISES_PER_FALL * len(drops) and np.diff(drops, prepend=-1, append=len(volume)).max() < least_rises:
        return None  # it falls often, and never goes long without a fall
    rows = np.flatnonzero(volume > 0)
    total = volume[rows]
    rises, falls = np.append(False, total[1:] > total[:-1]), np.append(False, total[1:] < total[:-1])
    is_new_date = np.append(True, np.diff(seconds[rows] // DAY_SECONDS) != 0)
    falls_about_daily = falls.sum() <= 1.2 * is_new_date.sum() + 0.01 * rises.sum()
    if falls_about_daily and rises.sum() >= _RISES_PER_FALL * falls.sum():
        is_added_up = _added_up_throughout(total, rises, falls, is_new_date)
    else:
        is_added_up = _added_up_on_some_days(total, rises, falls, is_new_date, least_rises)
    if is_added_up is None:
        return None
    own = volume.copy()
    own[rows] = np.where(is_added_up, np.maximum(np.diff(total, prepend=0), 0), total)
    return own


def _added_up_throughout(total: Floats, rises: Flags, falls: Flags, is_new_date: Flags) -> Flags | None:
    """The rows that include the one before, if the total grows enough between the times when it starts again."""
    # It starts again at the open, which for a night session is not where the date changes.
    is_reset = np.append(True, total[1:] < 0.75 * total[:-1])
    if falls[is_new_date].sum() > 0.5 * (is_new_date.sum() - 1):
        is_reset |= is_new_date
    firsts = np.flatnonzero(is_reset)
    growth = np.median(np.maximum.reduceat(total, firsts) / total[firsts])
    rises_a_day = rises.sum() / len(firsts)
    least_growth = np.clip(rises_a_day / 4, 1.8, _DAYS_GROWTH)
    return ~is_reset if rises_a_day >= 2 and growth >= least_growth else None


def _added_up_on_some_days(
    total: Floats, rises: Flags, falls: Flags, is_new_date: Flags, least_rises: int
) -> Flags | None:
    """The rows that include the one before, on the dates when volume never falls, if there are any."""
    firsts = np.flatnonzero(is_new_date)
    lengths = np.diff(firsts, append=len(total))
    n_rises = np.add.reduceat(rises & ~is_new_date, firsts, dtype=np.int64)
    n_falls = np.add.reduceat(falls & ~is_new_date, firsts, dtype=np.int64)
    growth = total[firsts + lengths - 1] / total[firsts]
    is_total = (n_rises >= least_rises) & (n_falls == 0) & (growth >= _DAYS_GROWTH)
    return is_total.repeat(lengths) & ~is_new_date if is_total.any() else None
