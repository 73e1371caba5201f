"""The fill rules: how a step's quantity is sliced over its bars, what fills, and at what cost."""

import math

from gym_exec.execution._jit import kernel
from gym_exec.execution.records import LINEAR, ROUNDING, SQRT, TRANSIENT, Bars, Floats, Record


@kernel
def step_end(rules: Record, job: Record, start: int) -> int:
    return min(start + rules.bars_per_step, job.end_bar)  # type: ignore[no-any-return]


@kernel
def forecast_between(bars: Bars, job: Record, start: int, stop: int) -> float:
    total = 0.0
    for bar in range(start, stop):
        total += bars.forecast[job.row, bar]
    return total


@kernel
def slice_share(bars: Bars, rules: Record, job: Record, bar: int, stop: int, forecast_left: float) -> float:
    """The bar's share of what its step has not yet sent. ``forecast_left`` sums the step's forecast from this bar."""
    if rules.slices_evenly or bar == stop - 1:
        return 1.0 / (stop - bar)
    return min(float(bars.forecast[job.row, bar]) / forecast_left, 1.0)


@kernel
def child_quantity(job: Record, bar: int, owed: float, left: float) -> float:
    """What to ask of a bar: the quantity owed in whole lots, or all that is left at the end."""
    if bar == job.end_bar - 1 or owed >= left - ROUNDING * job.amount:
        return left
    if job.lot > 0:
        return min(max(math.floor(owed / job.lot + 0.5), 0) * job.lot, left)  # type: ignore[no-any-return]
    return max(owed, 0.0)


@kernel
def room_in_bar(bars: Bars, rules: Record, job: Record, bar: int) -> float:
    """The most that the bar can fill."""
    volume = bars.volume[job.row, bar]
    if volume <= 0 or job.side * bars.price[job.row, bar] >= job.lock:
        return 0.0
    room: float = rules.participation_cap * volume
    if job.lot > 0 and room < math.inf:
        room = math.floor(room / job.lot) * job.lot
    return room


@kernel
def half_spread(bars: Bars, job: Record, bar: int) -> float:
    """As a share of the price: the quoted one where the bar has a sound quote."""
    spread: float = job.half_spread
    if bars.bid.size and 0 < bars.bid[job.row, bar] <= bars.ask[job.row, bar]:
        bid, ask = bars.bid[job.row, bar], bars.ask[job.row, bar]
        spread = (ask - bid) / (ask + bid)
    return spread


@kernel
def relative_volatility(bars: Bars, job: Record, bar: int) -> float:
    return bars.volatility_shape[job.date_index, bar] if bars.volatility_shape.size else 1.0


@kernel
def temporary_impact(bars: Bars, rules: Record, job: Record, bar: int, quantity: float) -> float:
    """Per share, as a share of the bar's price."""
    if rules.impact != SQRT and rules.impact != LINEAR:
        return 0.0
    participation = quantity / bars.volume[job.row, bar]
    size: float = job.impact * relative_volatility(bars, job, bar)
    return size * (math.sqrt(participation) if rules.impact == SQRT else participation)


@kernel
def move_per_share(rules: Record, job: Record, arrival: float) -> tuple[float, float]:
    """How far one share moves the price for a while, and for good. Tied to arrival, which keeps the cost convex."""
    per_share = arrival / job.trailing_volume
    return (job.impact * per_share if rules.impact == TRANSIENT else 0.0), job.permanent * per_share


@kernel
def risk_per_square_share(bars: Bars, rules: Record, job: Record, arrival: float) -> float:
    """The risk term, in money, of holding shares over one bar, divided by their number squared."""
    variance_bps = (1e4 * job.volatility) ** 2 / bars.volume.shape[1]
    return rules.risk_aversion * variance_bps * arrival / (1e4 * job.amount)  # type: ignore[no-any-return]


@kernel
def unfilled_charge(bars: Bars, rules: Record, job: Record, arrival: float) -> tuple[float, float]:
    """For each share open at the deadline: its charge, and the adverse move to the last price."""
    last_price = bars.close[job.row, job.end_bar - 1]
    charge = half_spread(bars, job, job.end_bar - 1) + job.fee + rules.unfilled_coef * job.volatility
    return last_price * charge, job.side * (last_price - arrival)


@kernel
def work_step(
    bars: Bars,
    rules: Record,
    job: Record,
    arrival: float,
    start: int,
    forecast_left: float,
    quantity: float,
    left: float,
    standing: float,
    fills: Floats,
) -> tuple[float, float, float, float, float, float]:
    """Work ``quantity`` through the step that begins at ``start``, writing to ``fills`` unless that is empty.

    Returns the new ``left`` and ``standing``, then the step's paid, cost, move and risk.
    """
    stop = step_end(rules, job, start)
    transient, permanent = move_per_share(rules, job, arrival)
    unsent, rounded_off, left_before = quantity, 0.0, left
    value = markup = squares = 0.0
    for bar in range(start, stop):
        planned = unsent * slice_share(bars, rules, job, bar, stop, forecast_left)
        forecast_left -= bars.forecast[job.row, bar]
        asked = child_quantity(job, bar, planned + rounded_off, left)
        filled = min(asked, room_in_bar(bars, rules, job, bar))
        unsent, rounded_off = after_fill(rules, job, unsent, rounded_off, planned, asked, filled)
        if filled > 0:
            price = bars.price[job.row, bar]
            value += filled * price
            markup += filled * (
                price * (half_spread(bars, job, bar) + temporary_impact(bars, rules, job, bar, filled))
                + transient * (standing + filled / 2)
                + permanent * (job.amount - left + filled / 2)
            )
        left -= filled
        standing = (standing + filled) * rules.decay
        squares += (left * relative_volatility(bars, job, bar)) ** 2
        if fills.size:
            fills[bar] = filled
    move = job.side * (value - (left_before - left) * arrival)
    risk = squares * risk_per_square_share(bars, rules, job, arrival)
    return left, standing, value + job.side * markup, markup + job.fee * value, move, risk


@kernel
def after_fill(
    rules: Record, job: Record, unsent: float, rounded_off: float, planned: float, asked: float, filled: float
) -> tuple[float, float]:
    """What the step has still to send, and what rounding to lots owes the next bar."""
    if job.lot > 0:
        return unsent - planned + (0.0 if rules.slices_evenly else asked - filled), rounded_off + planned - asked
    return unsent - (planned if rules.slices_evenly else filled), 0.0
