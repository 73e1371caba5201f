"""Fit the impact coefficient to a desk's own fills."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gym_exec.errors import ArgumentError, DataError
from gym_exec.evaluation.statistics import CONFIDENCE
from gym_exec.execution.envs.scenario import market_of
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.records import Floats
from gym_exec.market.cross_section import volatility_shape
from gym_exec.market.desk_trades import load_fills
from gym_exec.market.market import Market

_FEWEST_DATES = 3
_LARGEST_MISS = 0.2  # a fill this far from its bar's price is in other units, or across a split


@dataclass(frozen=True)
class Calibration:
    """Each estimate comes with the ends of its interval."""

    impact: str
    impact_coef: tuple[float, float, float]
    spread_bps: tuple[float, float, float]
    n_bars: int
    n_dates: int
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"Fitted impact={self.impact} to fills in {self.n_bars:,} bars on {self.n_dates} dates."]
        for name in ("impact_coef", "spread_bps"):
            value, low, high = getattr(self, name)
            noise = " It cannot be told from 0." if low <= 0 <= high else ""
            lines.append(f"{name}: {value:.3f} ({CONFIDENCE:.0%} interval {low:.3f} to {high:.3f}).{noise}")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def calibrate(fills: Any, fill_hints: Mapping[str, Any], **env_kwargs: Any) -> Calibration:
    """Regress what each bar's fills paid over the bar's own price on the env's impact term and a constant half spread.

    Bars are weighted by their precision, 1 / σ², and the intervals are clustered by date.
    """
    settings = Settings.from_kwargs(**env_kwargs)
    if settings.impact == "none":
        raise ArgumentError("impact='none' has no coefficient. Choose 'sqrt', 'linear' or 'transient'.")
    market, left_out = market_of(settings), Counter[str]()
    bars = _by_bar(load_fills(fills, market, settings.market_options, fill_hints), market, left_out)
    days = market.days[bars["row"].to_numpy()]
    dates = np.unique(days["date"], return_inverse=True)[1]
    if (n_dates := len(set(dates))) < _FEWEST_DATES:
        raise DataError(f"The usable fills cover {n_dates} date(s), and an interval needs {_FEWEST_DATES}. Give more.")
    paid = bars["side"].to_numpy() * (bars["value"] / bars["quantity"] / bars["bar_price"] - 1).to_numpy()
    terms = np.column_stack([_impact_term(bars, market, settings), np.full(len(bars), 0.5e-4)])
    estimates, margins = _regress(terms / days["volatility"][:, None], paid / days["volatility"], dates)
    coef, spread = ((value, value - margin, value + margin) for value, margin in zip(estimates, margins, strict=True))
    notes = [f"{count:,} {what} were left out." for what, count in left_out.items() if count]
    if "vwap" not in market.columns:
        notes.append("The bars have no vwap, so fills are compared with closes, which is noisier.")
    notes.append("A bar's price already holds some of your own impact, so the true cost may be higher.")
    return Calibration(settings.impact, coef, spread, len(bars), n_dates, tuple(notes))


def _by_bar(fills: pd.DataFrame, market: Market, left_out: Counter[str]) -> pd.DataFrame:
    """Quantity and value for each day, side and bar, in that order."""
    if "price" not in fills or fills["price"].isna().all():
        raise DataError("The fills have no prices, and impact is measured on them. Add a `price` column.")
    if (fills["row"] < 0).all():
        first = fills.iloc[0]
        raise market.explain_missing(first["where"], first["instrument"], first["date"])
    fills["bar"] = np.maximum(np.searchsorted(market.bar_starts, fills["clock"], side="right") - 1, 0)
    cells = fills["row"].to_numpy(), fills["bar"].to_numpy()
    fills["bar_price"], fills["bar_volume"] = market.fill_price[cells], market.columns["volume"][cells]
    faults = {
        "fills on days without bars": fills["row"] < 0,
        "fills without a price": fills["price"].isna(),
        "fills on days without history": ~(market.days["trailing_volume"][cells[0]] > 0),
        "fills in bars without volume": fills["bar_volume"] == 0,
        "fills over 20% from their bar's price": (fills["price"] / fills["bar_price"] - 1).abs() > _LARGEST_MISS,
    }
    is_kept = np.ones(len(fills), bool)
    for what, is_faulty in faults.items():
        left_out[what] = int((is_faulty & is_kept).sum())
        is_kept &= ~np.asarray(is_faulty)
    if not is_kept.any():
        what, count = left_out.most_common(1)[0]
        raise DataError(f"No fill can be used: there are {count:,} {what}. Check that the bars are the fills' own.")
    kept = fills[is_kept].assign(value=lambda table: table["price"] * table["quantity"])
    sums = {"quantity": "sum", "value": "sum", "bar_price": "first", "bar_volume": "first"}
    return kept.groupby(["row", "side", "bar"], as_index=False).agg(sums)


def _impact_term(bars: pd.DataFrame, market: Market, settings: Settings) -> Floats:
    """What the env would charge each bar's fills, as a share of the price, at a coefficient of 1."""
    days, quantity = market.days[bars["row"].to_numpy()], bars["quantity"].to_numpy()
    if settings.impact == "transient":
        decay, standing = 0.5 ** (1 / settings.impact_half_life_bars), np.zeros(len(bars))
        goes_on = (bars[["row", "side"]].diff() == 0).all(axis=1).to_numpy()
        fading = decay ** np.where(goes_on, bars["bar"].diff(), np.inf)
        for index in np.flatnonzero(goes_on):
            standing[index] = (standing[index - 1] + quantity[index - 1]) * fading[index]
        return np.asarray(days["volatility"] * (standing + quantity / 2) / days["trailing_volume"])
    term: Floats = days["volatility"] * (quantity / bars["bar_volume"].to_numpy()) ** (
        0.5 if settings.impact == "sqrt" else 1
    )
    if settings.time_of_day_volatility:
        term *= volatility_shape(market)[np.searchsorted(market.dates, days["date"]), bars["bar"].to_numpy()]
    return term


def _regress(terms: Floats, target: Floats, clusters: np.ndarray) -> tuple[list[float], list[float]]:
    """Least squares, and each estimate's margin from the sandwich estimator with Student's t."""
    if np.linalg.matrix_rank(terms / np.abs(terms).max(axis=0), tol=1e-6) < terms.shape[1]:
        raise DataError("All fills take the same share of their bars, so impact cannot be told from the spread.")
    bread = np.linalg.inv(terms.T @ terms)
    estimates = bread @ terms.T @ target
    scores = np.column_stack([np.bincount(clusters, column * (target - terms @ estimates)) for column in terms.T])
    count = len(scores)
    errors = np.sqrt(((scores @ bread) ** 2).sum(axis=0) * count / (count - 1))
    return estimates.tolist(), (errors * stdtrit(count - 1, (1 + CONFIDENCE) / 2)).tolist()
