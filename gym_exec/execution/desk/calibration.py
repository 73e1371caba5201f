"""Fit the impact coefficient to a desk's own orders, and the spread to their fills."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import stdtrit

from gym_exec.errors import ArgumentError, DataError, counted
from gym_exec.evaluation.policy_settings import warn_of_unused
from gym_exec.evaluation.statistics import CONFIDENCE
from gym_exec.execution.desk.desk_fills import orders_and_fills
from gym_exec.execution.desk.recorded import RecordedPlayer
from gym_exec.execution.envs.batch import BarBatch, price_fills
from gym_exec.execution.envs.scenario import Scenario, market_of
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.records import CURVE, PRICE, VOLUME, Floats, Records
from gym_exec.execution.measures import count_overlapping
from gym_exec.order_env.interface import in_chunks
from gym_exec.order_env.settings import Role

_FEWEST_DATES = 3
_USEFUL_MARGIN = 0.5  # of the coefficient
_COLLINEAR = 1e-3


class Estimate(NamedTuple):
    """With the ends of its interval. None of them is below 0."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Calibration:
    impact: str
    impact_coef: Estimate
    spread_bps: Estimate | None  # None if it cannot be told from impact
    n_orders: int
    n_dates: int
    orders_needed: int  # for the interval to be within half of the coefficient
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"Fitted impact={self.impact} to the shortfall of {self.n_orders:,} orders on {self.n_dates} dates."]
        found = {name: getattr(self, name) for name in ("impact_coef", "spread_bps") if getattr(self, name)}
        for name, (value, low, high) in found.items():
            noise = "" if low > 0 else " It cannot be told from 0."
            lines.append(f"{name}: {value:.3f} ({CONFIDENCE:.0%} interval {low:.3f} to {high:.3f}).{noise}")
        more = f"about {self.orders_needed:,} orders like these"
        if self.impact_coef.low == 0:
            cause = "the price's own moves hide it"
            if self.impact_coef.high == 0:
                cause = "these orders gained on arrival, as those do that rest in the book or trade against the move"
            lines.append(f"The data cannot tell the coefficient: {cause}. Keep the one that you have.")
            lines += [f"It would take {more}."] * (self.impact_coef.high > 0)
        elif self.orders_needed > self.n_orders:
            lines.append(f"The coefficient is rough. To know it to within half its size would take {more}.")
        if advice := " ".join(f"--set {name}={value:.3g}" for name, (value, low, _) in found.items() if low > 0):
            model = f" --set impact={self.impact}" * (self.impact != Settings.impact and self.impact_coef.low > 0)
            lines.append(f"Use: {advice}{model}")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def calibrate(source: Any, fill_hints: Mapping[str, Any], **env_kwargs: Any) -> Calibration:
    """Regress each order's shortfall on what the env would charge it for taking an even share of its window's volume.

    Under square-root impact that is σ × √(size / volume). Arrival comes before the order, so the shortfall holds all
    of its impact, which a fill's own bar does not. The spread is fitted from the fills against their own bars.
    """
    settings = Settings.from_kwargs(**env_kwargs)
    model = settings.impact_model
    if settings.impact_function or not (model.temporary or model.transient):
        raise ArgumentError("This impact has no one coefficient to fit. Choose sqrt, linear, power or transient.")
    warn_of_unused(env_kwargs, ["impact_coef", "order_size", *Settings.names(Role.TRAINING)], "a calibration")
    market = market_of(settings)
    placed, fills = orders_and_fills(source, market, settings, fill_hints)
    if fills.table["price"].isna().all():
        raise DataError("The fills have no prices, and impact is measured on them. Add a `price` column.")
    fills = fills.without(fills.table["price"].isna().to_numpy(), "without a price")
    fills = fills.without(~(market.days["trailing_volume"][fills.table["row"]] > 0), "on days without history")
    used, owners = np.unique(fills.table["order"], return_inverse=True)
    placed, table = placed[used], fills.table.assign(order=owners)
    placed["amount"] = np.bincount(owners, table["quantity"])

    unit = Scenario(market, settings).varied(impact_coef=1.0, fee_bps=0.0)
    orders = unit.parent_orders(placed)
    player = RecordedPlayer(orders, table)
    parts = [_terms(unit, orders[some], player) for some in in_chunks(orders)]
    by_order, by_bar = (pd.concat(tables) for tables in zip(*parts, strict=True))
    if (n_dates := by_order["date"].nunique()) < _FEWEST_DATES:
        raise DataError(
            f"The usable fills cover {counted(n_dates, 'date')}, and an interval needs {_FEWEST_DATES}. Give more."
        )

    spread = _fit_spread(by_bar)
    is_known = orders["half_spread"].any() or unit.bars.bid.size  # then it is among the known costs
    half_spread, its_margin = (0.0, 0.0) if spread is None or is_known else (max(spread[0], 0) / 2e4, spread[1] / 2e4)
    weights = 1 / by_order["noise"].to_numpy()
    impact = by_order["impact"].to_numpy() * weights
    (coef,), (margin,) = _regress(impact[:, None], (by_order["paid"].to_numpy() - half_spread) * weights, by_order)
    margin = math.hypot(margin, its_margin * (impact @ weights) / (impact @ impact))
    # One that does not show may be as large as the margin, and is taken to be no larger than the default.
    size = coef if coef > margin else min(margin, Settings.impact_coef)
    needed = len(by_order) * (margin / (_USEFUL_MARGIN * size or 1)) ** 2
    return Calibration(
        settings.impact,
        _estimate(coef, margin),
        spread and _estimate(*spread),
        len(by_order),
        n_dates,
        math.ceil(float(f"{needed:.2g}")),
        (*fills.notes, *_notes(unit, orders, len(orders) - len(by_order), spread is not None)),
    )


def _terms(unit: Scenario, orders: Records, player: RecordedPlayer) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For each order and for each bar that filled, as shares of the price, with the impact at a coefficient of 1."""
    n_bars, rules = unit.market.n_bars, unit.kernel_rules[0]
    shares, value = player.by_bar(orders, n_bars)
    tables = BarBatch.of_each(unit, orders, bars_per_step=n_bars).tables
    volume, price, amount = tables.terms[:, VOLUME], tables.terms[:, PRICE], orders["amount"]
    even = volume * (amount / volume.sum(axis=1).clip(1e-300))[:, None]
    free = unit.varied(impact_coef=0.0)
    whole, known = (
        price_fills(scenario, scenario.parent_orders(orders), even).figures["cost_bps"] / 1e4
        for scenario in (unit, free)
    )
    # An order bears the price's moves on what is open, and within the bar of each fill.
    inside = np.arange(n_bars + 1) >= orders["first_bar"][:, None]
    exposure = ((1 - shares.cumsum(axis=1) / amount[:, None]) ** 2 * inside).sum(axis=1) + 1
    by_order = pd.DataFrame(
        {
            "date": orders["date_index"],
            "paid": orders["side"] * (value.sum(axis=1) / amount / tables.orders["arrival"] - 1) - known,
            "impact": whole - known,
            "noise": orders["volatility"] * np.sqrt(exposure / n_bars),
        }
    )
    standing = lfilter([0, rules["decay"]], [1, -rules["decay"]], shares)
    markup = tables.terms[:, CURVE] * shares ** rules["exponent"]
    markup += tables.orders["fading_move"][:, None] * (standing + shares / 2)
    cells = slots, _ = np.nonzero((shares > 0) & (volume > 0))
    by_bar = pd.DataFrame(
        {
            "date": orders["date_index"][slots],
            "paid": orders["side"][slots] * (value[cells] / shares[cells] / price[cells] - 1),
            "impact": markup[cells] / price[cells],
            "impact_of_order": (whole - known)[slots],
            "noise": orders["volatility"][slots],
        }
    )
    return by_order.iloc[np.flatnonzero(volume.any(axis=1))], by_bar


def _fit_spread(by_bar: pd.DataFrame) -> tuple[float, float] | None:
    """The part of what fills paid over their bar's price that grows neither with their size nor with their order's."""
    weights = 1 / by_bar["noise"].to_numpy()
    terms = np.column_stack([np.full(len(by_bar), 0.5e-4), by_bar["impact"], by_bar["impact_of_order"]])
    terms *= weights[:, None]
    for some in (terms, terms[:, :2]) if by_bar["date"].nunique() >= _FEWEST_DATES else ():
        if np.linalg.matrix_rank(some / np.linalg.norm(some, axis=0).clip(1e-300), tol=_COLLINEAR) == some.shape[1]:
            estimates, margins = _regress(some, by_bar["paid"].to_numpy() * weights, by_bar)
            return estimates[0], margins[0]
    return None


def _regress(terms: Floats, target: Floats, rows: pd.DataFrame) -> tuple[list[float], list[float]]:
    """Least squares. The margins come from leaving out one date at a time, which holds if a few dates dominate."""
    scale, dates = np.linalg.norm(terms, axis=0), pd.factorize(rows["date"])[0]
    both = np.column_stack([terms / scale, target]).T
    sums = np.array([[np.bincount(dates, one * other) for other in both] for one in both[:-1]]).transpose(2, 0, 1)
    fits = np.concatenate([sums.sum(axis=0, keepdims=True), sums.sum(axis=0) - sums])
    whole, *without_each = (np.linalg.pinv(fits[..., :-1]) @ fits[..., -1:])[..., 0] / scale
    count = len(without_each)
    errors = np.sqrt(((np.array(without_each) - whole) ** 2).sum(axis=0) * (count - 1) / count)
    return whole.tolist(), (errors * stdtrit(count - 1, (1 + CONFIDENCE) / 2)).tolist()


def _estimate(value: float, margin: float) -> Estimate:
    return Estimate(max(0.0, value), max(0.0, value - margin), max(0.0, value + margin))


def _notes(unit: Scenario, orders: Records, n_without_volume: int, has_spread: bool) -> Iterator[str]:
    if n_without_volume:
        yield f"Orders left out because nothing traded in their windows: {n_without_volume:,}."
    if count := count_overlapping(orders):
        yield f"{count:,} orders overlap another in the same instrument, and bear its impact as well as their own."
    if not has_spread:
        yield "The fills' shares of their bars vary too little to tell the spread from impact. Set spread_bps yourself."
    elif "vwap" not in unit.market.columns:
        yield "The bars have no vwap, so the spread is fitted against closes, which is noisier."
    yield "Shortfall also holds any move that the orders foresaw or chased, which this fit takes for impact."
