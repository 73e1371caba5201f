"""Paired differences with intervals. Orders of one date share its market, so dates are what is counted."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from gym_exec._arrays import Floats

CONFIDENCE = 0.95
_NEGLIGIBLE_BPS = 1e-6  # rounding error is steady enough to pass any test


class Difference(NamedTuple):
    mean: float
    low: float = math.nan
    high: float = math.nan

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2

    @property
    def is_sure(self) -> bool:
        return self.verdict in ("cheaper", "dearer")

    @property
    def verdict(self) -> str:
        """For a difference in cost."""
        if math.isnan(self.low):
            return "too few dates"
        if max(abs(self.low), abs(self.high)) < _NEGLIGIBLE_BPS:
            return "same"
        return "cheaper" if self.high < 0 else "dearer" if self.low > 0 else "noise"


def paired_difference(differences: Floats, dates: NDArray[Any]) -> Difference:
    """The mean, with Student's t interval on a standard error clustered by date.

    ``differences`` has a value for each order, or a row of them for each seed. The scatter between seeds is then added
    to the variance, with Satterthwaite's degrees of freedom.
    """
    by_seed = np.atleast_2d(differences)
    mean = float(by_seed.mean())
    date_sums = np.bincount(np.unique(dates, return_inverse=True)[1], by_seed.mean(axis=0) - mean)
    n_dates, (n_seeds, n_orders) = len(date_sums), by_seed.shape
    if n_dates < 2:
        return Difference(mean)
    parts = [(date_sums @ date_sums * n_dates / (n_dates - 1) / n_orders**2, n_dates - 1)]
    if n_seeds > 1:
        parts.append((by_seed.mean(axis=1).var(ddof=1) / n_seeds, n_seeds - 1))
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return Difference(mean, mean, mean)
    freedom = 1 / sum((part / variance) ** 2 / count for part, count in parts)
    margin = float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(variance)
    return Difference(mean, mean - margin, mean + margin)


def with_margin(difference: Difference) -> str:
    """As a cell of a table."""
    if math.isnan(difference.mean):
        return "-"
    margin = "" if math.isnan(difference.low) else f" ±{difference.margin:.2f}"
    return f"{difference.mean:+.2f}{margin}"


def gain_loss_ratio(price_advantages: Floats) -> float:
    """Qlib's GLR: the mean positive PA over the size of the mean negative one. NaN unless there are both."""
    gains, losses = price_advantages[price_advantages > 0], price_advantages[price_advantages < 0]
    return float(gains.mean() / -losses.mean()) if len(gains) and len(losses) else math.nan
