"""Best schedules that are known exactly, in the env's own units. They hold for even volume and no cap."""

import math
from typing import NamedTuple

import numpy as np

from gym_exec._arguments import above_zero, at_least_zero, whole_number
from gym_exec._arrays import Floats
from gym_exec.errors import ArgumentError


class Optimum(NamedTuple):
    shares: Floats  # of the order, for each bar
    objective_bps: float


def almgren_chriss(*, n_bars: int, size: float, volatility: float, impact_coef: float, risk_aversion: float) -> Optimum:
    """Linear impact against the variance of what is still open (Almgren and Chriss, 2000), for ``impact="linear"``.

    ``size`` is the order as a share of the day's volume, and ``volatility`` that of a day, such as 0.02.
    """
    _require_positive(n_bars=n_bars, size=size, volatility=volatility, impact_coef=impact_coef)
    at_least_zero("risk_aversion", risk_aversion)
    impact = 1e4 * impact_coef * volatility * size * n_bars
    risk = risk_aversion * (1e4 * volatility) ** 2 / n_bars
    rate, bars = max(2 * math.asinh(math.sqrt(risk / impact) / 2), 1e-200), np.arange(n_bars + 1)
    held = np.exp(-rate * bars) * np.expm1(-2 * rate * (n_bars - bars)) / math.expm1(-2 * rate * n_bars)  # sinh / sinh
    shares = -np.diff(held)
    return Optimum(shares, impact * float(shares[0]))


def obizhaeva_wang(
    *, n_bars: int, size: float, volatility: float, impact_coef: float, impact_half_life_bars: float
) -> Optimum:
    """Impact that decays (Obizhaeva and Wang, 2013), for ``impact="transient"``: a block, an even flow, and a block."""
    _require_positive(n_bars=n_bars, size=size, volatility=volatility, impact_half_life_bars=impact_half_life_bars)
    decay = 0.5 ** (1 / impact_half_life_bars)
    weights = np.full(n_bars, 1 - decay)
    weights[0] += decay
    weights[-1] += decay
    total = float(weights.sum())
    return Optimum(weights / total, 1e4 * impact_coef * volatility * size * (1 + decay) / (2 * total))


def signal_value_bps(*, n_steps: int, size: float, volatility: float, impact_coef: float, drift_bps: float) -> float:
    """What knowing the sign of a steady drift saves against an even schedule, with ``n_steps`` equal steps.

    It is for ``impact="linear"`` and ``drift_weight=1``. ``drift_bps`` is the whole day's.
    """
    _require_positive(n_steps=n_steps, size=size, volatility=volatility, impact_coef=impact_coef)
    even_cost = 1e4 * impact_coef * volatility * size
    if abs(drift_bps) * (1 - 1 / n_steps) > 4 * even_cost:
        raise ArgumentError("The drift is so strong that the best schedule would trade backwards. Raise impact_coef.")
    return drift_bps**2 * (1 - 1 / n_steps**2) / (48 * even_cost)


def _require_positive(**values: float) -> None:
    for name, value in values.items():
        if name.startswith("n_"):
            whole_number(name, value, least=1)
        above_zero(name, value)
