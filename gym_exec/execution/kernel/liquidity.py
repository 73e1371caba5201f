"""An order's terms: what each of its bars can fill, and what that costs. They know the whole day."""

import math

import numpy as np
from numpy.typing import NDArray

from gym_exec._jit import kernel
from gym_exec.execution.kernel.impact import power
from gym_exec.execution.kernel.records import CURVE, LINEAR, PRICE, RISK, ROOM, SPREAD, VOLUME, Bars, Floats, Record


@kernel
def write_terms(bars: Bars, rules: Record, order: Record, factors: Floats, terms: Floats) -> None:
    """``factors`` scale each bar's temporary impact, unless they are empty."""
    row, first, end = order.row, order.first_bar, order.end_bar
    per_share = order.arrival / order.trailing_volume  # tied to arrival, which keeps the cost convex
    order.fading_move, order.lasting_move = order.transient * per_share, order.permanent * per_share
    order.last_price = bars.close[row, end - 1]
    charge = _half_spread(bars, order, end - 1) + order.fee + rules.unfilled_coef * order.volatility
    order.unfilled_charge = order.last_price * charge
    variance_bps = (1e4 * order.volatility) ** 2 / bars.volume.shape[1]
    risk = rules.risk_aversion * variance_bps * order.arrival / (1e4 * order.amount)
    auction_cap = np.fmin(rules.auction_cap, order.max_participation)

    price_sum = 0.0
    for column in range(first, end + 1):
        bar, is_auction = min(column, end - 1), column == end
        price, volume, cap = bars.price[row, bar], bars.volume[row, bar], order.cap
        price_sum += 0.0 if is_auction else price
        if is_auction:
            price, volume = order.auction_price if order.auction_volume > 0 else price, order.auction_volume
            cap = auction_cap
        elif bar == end - 1 and order.auction_volume > 0:
            price, volume = order.continuous_price, max(volume - order.auction_volume, 0.0)
        shape = bars.volatility_shape[order.date_index, bar] if bars.volatility_shape.size else 1.0
        spread = 0.0 if is_auction else price * _half_spread(bars, order, bar)
        curve = room = 0.0
        if volume > 0:
            curve = (
                order.temporary * price / power(volume, rules.exponent) * shape * (factors[bar] if factors.size else 1)
            )
            room = cap * volume if order.side * price < order.lock else 0.0
        if not math.isnan(order.limit_price):
            room = min(room, _room_within_limit(rules, order, price, spread, curve))
        terms[PRICE, column], terms[VOLUME, column], terms[ROOM, column] = price, volume, room
        terms[SPREAD, column], terms[CURVE, column] = spread, curve
        terms[RISK, column] = 0.0 if is_auction else risk * shape**2
        terms[LINEAR, column] = spread + order.fee * price + rules.drift_weight * order.side * (price - order.arrival)
    order.mean_price = price_sum / (end - first)


@kernel
def _room_within_limit(rules: Record, order: Record, price: float, spread: float, curve: float) -> float:
    """The most shares whose price, with spread and impact, is within the limit.

    Impact that outlasts a bar counts at its largest, that of the whole order, so that the room depends on no fill.
    """
    headroom = (
        order.side * (order.limit_price - price) - spread - (order.fading_move + order.lasting_move) * order.amount
    )
    return 0.0 if headroom < 0 else (headroom / curve) ** (1 / rules.exponent) if curve > 0 else math.inf


@kernel
def _half_spread(bars: Bars, order: Record, bar: int) -> float:
    """As a share of the price: the quoted one where the bar has a sound quote."""
    spread: float = order.half_spread
    if bars.bid.size and 0 < bars.bid[order.row, bar] <= bars.ask[order.row, bar]:
        bid, ask = bars.bid[order.row, bar], bars.ask[order.row, bar]
        spread = (ask - bid) / (ask + bid)
    return spread


@kernel
def write_slices(weights: NDArray[np.floating], last_factor: float, is_even: bool, out: Floats) -> None:
    """Each bar's share of its own weight and that of the later ones. ``last_factor`` scales the last weight."""
    ahead = 0.0
    for i in range(len(out)):
        bar = np.uint64(len(out) - 1 - i)  # unsigned, which spares the test for a negative index
        weight = 1.0 if is_even else np.float64(weights[bar]) * (last_factor if i == 0 else 1.0)
        ahead += weight
        out[bar] = weight / ahead


@kernel
def unfilled_objective(rules: Record, order: Record) -> float:
    """Of each share that is open at the deadline."""
    return order.unfilled_charge + rules.drift_weight * order.side * (order.last_price - order.arrival)  # type: ignore[no-any-return]
