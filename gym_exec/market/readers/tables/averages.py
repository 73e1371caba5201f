"""A bar's own average price, and the unit of its volume, from turnover and average-price columns."""

import numpy as np

from gym_exec.market.readers.parsing.dates import DAY_US
from gym_exec.market.readers.report import ReadReport
from gym_exec.market.readers.table import Floats, Ints

_LOT = 100
# Turnover over volume × price: lots, contract sizes, and turnover kept in thousands or ten thousands.
_ROUND_RATIOS = np.array([1e-6, 1e-4, 1e-3, 0.01, 0.1, 1, 5, 10, 15, 20, 30, 50, 100, 200, 300, 500, 1e3, 1e4, 2e4])
_MIN_BARS = 5


class TurnoverUnits:
    """What turnover shows about each instrument's units, settled at its first trades and then kept."""

    def __init__(self, report: ReadReport) -> None:
        self._report = report
        self._ratios: dict[int, float] = {}

    def ratios(self, codes: Ints, bars: dict[str, Floats], names: list[str]) -> Floats:
        """For each row, turnover over volume × price as a round number; NaN if it is none, as for an index."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = bars["turnover"] / (bars["volume"] * bars["close"])
        present, rows = np.unique(codes, return_inverse=True)
        new = np.array([code not in self._ratios for code in present.tolist()], bool)[rows]
        traded = np.flatnonzero(new & np.isfinite(ratio) & (ratio > 0))
        traded = traded[np.argsort(codes[traded], kind="stable")]
        for group in np.split(traded, np.flatnonzero(np.diff(codes[traded])) + 1) if len(traded) else ():
            code = int(codes[group[0]])
            self._ratios[code] = self._settle(float(np.median(ratio[group])), names[code])
        return np.array([self._ratios.get(code, np.nan) for code in present.tolist()])[rows]

    def _settle(self, ratio: float, name: str) -> float:
        nearest = float(_ROUND_RATIOS[np.abs(np.log(_ROUND_RATIOS / ratio)).argmin()])
        if abs(ratio / nearest - 1) > 0.1:
            self._report.tally(
                "Instruments whose turnover does not match price × volume, and gives no vwap", first=name
            )
            return np.nan
        if nearest not in (1, _LOT):
            self._report.tally(
                f"Instruments whose turnover is {nearest:g} × price × volume (if volume is in lots, pass volume_unit=)",
                first=name,
            )
        return nearest


def shares_per_unit(ratios: Floats, report: ReadReport) -> Floats:
    """Only a ratio of 100 is taken for lots. Others may as well be contract sizes, and orders count contracts."""
    in_lots = ratios == _LOT
    if in_lots.any():
        report.note(
            f"Turnover shows that volume is in lots of {_LOT}, so it was turned into shares. To keep it as written, "
            "pass volume_unit=1."
        )
    return np.where(in_lots, float(_LOT), 1.0)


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
    off_running, off_bar = (np.mean(np.abs(average / guess - 1)[~opens_day]) for guess in (running, close))
    is_smoother = np.abs(np.diff(average))[~opens_day[1:]].sum() <= 0.9 * np.abs(np.diff(close))[~opens_day[1:]].sum()
    return bool(off_running < 0.3 * off_bar and is_smoother) if off_bar > 0 or off_running > 0 else None
