"""An order's tape: what each of its bars can fill and what that costs, worked out once when the episode begins."""

import math

import numpy as np
from numpy.typing import NDArray

from gym_exec._jit import kernel
from gym_exec.execution.kernel.records import LINEAR, SQRT, TRANSIENT, Bars, Floats, Record

# The tape's rows, each with a column for every bar of the day.
SLICE = 0  # the bar's share of what its step has not yet sent
ROOM = 1  # the most that it can fill
CURVE = 2  # q shares cost CURVE × q^1.5 in square-root impact, or CURVE × q² in linear impact
TAPE_ROWS = 3


@kernel
def write_tape(bars: Bars, rules: Record, job: Record, tape: Floats) -> None:
    first, end = job.first_bar, job.end_bar
    for start in range(first, end, rules.bars_per_step):
        stop = min(start + rules.bars_per_step, end)
        write_slices(bars.forecast[job.row][start:stop], rules.slices_evenly, tape[SLICE][start:stop])

    price, volume = bars.price[job.row][first:end], bars.volume[job.row][first:end]
    room, curve = tape[ROOM][first:end], tape[CURVE][first:end]
    side, lock, cap, is_sqrt = job.side, job.lock, rules.participation_cap, rules.impact == SQRT
    impact = job.impact if is_sqrt or rules.impact == LINEAR else 0.0
    for i in range(len(volume)):
        depth = math.sqrt(volume[i]) if is_sqrt else volume[i]
        room[i] = cap * volume[i] if (volume[i] > 0) & (side * price[i] < lock) else 0.0
        curve[i] = impact * price[i] / depth if volume[i] > 0 else 0.0
    if job.lot > 0:
        for i in range(len(room)):
            room[i] = np.floor(room[i] / job.lot) * job.lot
    if bars.volatility_shape.size:
        for i in range(len(curve)):
            curve[i] *= bars.volatility_shape[job.date_index, first + i]


@kernel
def write_slices(forecast: NDArray[np.float32], evenly: int, out: Floats) -> None:
    ahead = 0.0
    for i in range(len(out)):
        bar = np.uint64(len(out) - 1 - i)  # unsigned, which spares the test for a negative index
        weight = 1.0 if evenly else np.float64(forecast[bar])
        ahead += weight
        out[bar] = weight / ahead


@kernel
def half_spread(bars: Bars, job: Record, bar: int) -> float:
    """As a share of the price: the quoted one where the bar has a sound quote."""
    spread: float = job.half_spread
    if bars.bid.size and 0 < bars.bid[job.row, bar] <= bars.ask[job.row, bar]:
        bid, ask = bars.bid[job.row, bar], bars.ask[job.row, bar]
        spread = (ask - bid) / (ask + bid)
    return spread


@kernel
def move_per_share(rules: Record, job: Record, arrival: float) -> tuple[float, float]:
    """How far one share moves the price for a while, and for good. Tied to arrival, which keeps the cost convex."""
    per_share = arrival / job.trailing_volume
    return (job.impact * per_share if rules.impact == TRANSIENT else 0.0), job.permanent * per_share


@kernel
def holding_risk(bars: Bars, rules: Record, job: Record, arrival: float, bar: int) -> float:
    """The risk term, in money, of the shares still open after a bar, divided by their number squared."""
    shape = bars.volatility_shape[job.date_index, bar] if bars.volatility_shape.size else 1.0
    variance_bps = (1e4 * job.volatility * shape) ** 2 / bars.volume.shape[1]
    return rules.risk_aversion * variance_bps * arrival / (1e4 * job.amount)  # type: ignore[no-any-return]


@kernel
def unfilled_charge(bars: Bars, rules: Record, job: Record, arrival: float) -> tuple[float, float]:
    """For each share open at the deadline: its charge, and the adverse move to the last price."""
    last_price = bars.close[job.row, job.end_bar - 1]
    charge = half_spread(bars, job, job.end_bar - 1) + job.fee + rules.unfilled_coef * job.volatility
    return last_price * charge, job.side * (last_price - arrival)
