"""The fill rules: how a step's quantity is worked through its bars, and at what cost."""

import math

import numpy as np
from numpy.typing import NDArray

from gym_exec._jit import kernel, summing
from gym_exec.execution.kernel.liquidity import CURVE, ROOM, SLICE, half_spread, holding_risk, move_per_share
from gym_exec.execution.kernel.records import ROUNDING, SQRT, TRANSIENT, Bars, Floats, Record


@kernel
def step_end(rules: Record, job: Record, start: int) -> int:
    return min(start + rules.bars_per_step, job.end_bar)  # type: ignore[no-any-return]


@summing
def total(values: NDArray[np.floating]) -> float:
    """In double precision, which the built-in sum of a float32 array is not."""
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


@kernel
def child_quantity(owed: float, left: float, lot: float, is_final: bool) -> float:
    """What to ask of a bar: the quantity owed, in whole lots, or all that is left."""
    if is_final or (lot > 0 and owed >= left * (1 - ROUNDING)):
        return left
    if lot > 0:
        return min(max(np.floor(owed / lot + 0.5), 0.0) * lot, left)
    return owed


@kernel
def still_unsent(unsent: float, planned: float, asked: float, filled: float, lot: float, evenly: int) -> float:
    """What the step has left to send after a bar. Unless slices are even, what the bar cut off rolls on."""
    if evenly:
        return unsent - planned
    return unsent - planned + (asked - filled) if lot > 0 else unsent - filled


@kernel
def has_memory(rules: Record, job: Record) -> bool:
    """Whether a bar's objective depends on the fills before it."""
    return rules.impact == TRANSIENT or job.permanent > 0 or rules.risk_aversion > 0  # type: ignore[no-any-return]


@summing
def _sums(fills: Floats, price: Floats, curve: Floats, is_sqrt: bool) -> tuple[float, float, float]:
    shares = value = impact = 0.0
    for i in range(len(fills)):
        shares += fills[i]
        value += fills[i] * price[i]
        impact += fills[i] * curve[i] * (math.sqrt(fills[i]) if is_sqrt else fills[i])
    return shares, value, impact


@kernel
def fill_bars(
    bars: Bars,
    rules: Record,
    job: Record,
    tape: Floats,
    start: int,
    quantity: float,
    left: float,
    rounded_off: float,
    fills: Floats,
) -> tuple[float, float, float, float, float]:
    """Write the ``fills`` of the bars from ``start``.

    Returns their shares and the new ``rounded_off``, then their value, spread and temporary impact.
    """
    stop = start + len(fills)
    slices, room, curve = tape[SLICE][start:stop], tape[ROOM][start:stop], tape[CURVE][start:stop]
    price = bars.price[job.row][start:stop]
    final, lot, evenly, is_sqrt = job.end_bar - 1 - start, job.lot, rules.slices_evenly, rules.impact == SQRT
    unsent, shares = quantity, 0.0
    if lot > 0 or evenly:
        for i in range(len(fills)):
            planned = unsent * slices[i]
            owed = planned + rounded_off
            asked = child_quantity(owed, max(left - shares, 0.0), lot, i == final)
            filled = fills[i] = min(asked, room[i])
            unsent = still_unsent(unsent, planned, asked, filled, lot, evenly)
            rounded_off = owed - asked if lot > 0 else 0.0
            shares += filled
    else:  # the same rules, with each bar waiting on two operations of the bar before and not on six
        for i in range(len(fills)):
            fills[i] = min(unsent * slices[i], room[i])
            unsent = max(unsent * (1 - slices[i]), unsent - room[i])
    shares, value, impact = _sums(fills, price, curve, is_sqrt)

    spread = 0.0 if bars.bid.size else value * job.half_spread
    if bars.bid.size:
        for i in range(len(fills)):
            spread += fills[i] * price[i] * half_spread(bars, job, start + i)
    return shares, rounded_off, value, spread, impact


@kernel
def work_step(
    bars: Bars,
    rules: Record,
    job: Record,
    tape: Floats,
    arrival: float,
    start: int,
    quantity: float,
    left: float,
    rounded_off: float,
    standing: float,
    day_fills: Floats,
) -> tuple[float, float, float, float, float, float, float]:
    """Work ``quantity`` through the step that begins at ``start``, and write its bars of ``day_fills``.

    Returns the shares filled and the new ``rounded_off`` and ``standing``, then the step's paid, cost, move and risk.
    """
    fills = day_fills[start : step_end(rules, job, start)]
    shares, rounded_off, value, spread, impact = fill_bars(
        bars, rules, job, tape, start, quantity, left, rounded_off, fills
    )
    markup, risk = spread + impact, 0.0
    if has_memory(rules, job):
        transient, permanent = move_per_share(rules, job, arrival)
        for i in range(len(fills)):
            half = fills[i] / 2
            markup += fills[i] * (transient * (standing + half) + permanent * (job.amount - left + half))
            left -= fills[i]
            standing = (standing + fills[i]) * rules.decay
            risk += left**2 * holding_risk(bars, rules, job, arrival, start + i)
    paid, cost, move = value + job.side * markup, markup + job.fee * value, job.side * (value - shares * arrival)
    return shares, rounded_off, standing, paid, cost, move, risk
