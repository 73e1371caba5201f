"""The objective of finishing an order by the forecast, on the day's real bars.

It reads the future, so it may enter a reward and never an observation. The advantage reward needs it after every step;
a step in which no cap binds is priced from sums that were taken once, when the episode began.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gym_exec.execution._jit import kernel
from gym_exec.execution.fills import (
    forecast_between,
    half_spread,
    room_in_bar,
    slice_share,
    step_end,
    temporary_impact,
    unfilled_charge,
    work_step,
)
from gym_exec.execution.records import SQRT, TRANSIENT, Bars, Floats, Record


@kernel
def prepare_shortcuts(bars: Bars, rules: Record, job: Record, arrival: float, shortcuts: NDArray[np.void]) -> None:
    """Send one share through each step. Fills and their costs scale simply until a cap binds."""
    scales_simply = job.lot == 0 and job.permanent == 0 and rules.impact != TRANSIENT and rules.risk_aversion == 0
    for step, start in enumerate(range(job.first_bar, job.end_bar, rules.bars_per_step)):
        shortcut: Record = shortcuts[step]
        stop = step_end(rules, job, start)
        shortcut.weight = forecast_left = forecast_between(bars, job, start, stop)
        shortcut.limit = -1.0
        if not scales_simply:
            continue
        unsent, filled, linear, curved, fullest = 1.0, 0.0, 0.0, 0.0, 0.0
        for bar in range(start, stop):
            share = unsent * slice_share(bars, rules, job, bar, stop, forecast_left)
            forecast_left -= bars.forecast[job.row, bar]
            if bar == job.end_bar - 1:
                share = 1.0 - filled
            room = room_in_bar(bars, rules, job, bar)
            if room > 0 or rules.slices_evenly:
                unsent -= share
            if room > 0 and share > 0:
                price = bars.price[job.row, bar]
                filled += share
                drift = rules.drift_weight * job.side * (price - arrival)
                linear += share * (price * (half_spread(bars, job, bar) + job.fee) + drift)
                curved += share * price * temporary_impact(bars, rules, job, bar, share)
                fullest = max(fullest, share / room)
        shortcut.limit, shortcut.filled, shortcut.linear, shortcut.curved = 1 / fullest, filled, linear, curved


@kernel
def objective_to_finish(
    bars: Bars, rules: Record, job: Record, episode: Record, shortcuts: NDArray[np.void], no_fills: Floats
) -> float:
    left, standing, forecast_left = episode.left, episode.standing, episode.forecast_left
    step = (episode.bar - job.first_bar) // rules.bars_per_step
    total = 0.0
    for start in range(episode.bar, job.end_bar, rules.bars_per_step):
        shortcut: Record = shortcuts[step]
        is_last = start + rules.bars_per_step >= job.end_bar
        quantity = left if is_last else left * (shortcut.weight / forecast_left)
        if quantity <= shortcut.limit:
            growth = math.sqrt(quantity) if rules.impact == SQRT else quantity
            total += quantity * (shortcut.linear + growth * shortcut.curved)
            left = max(left - quantity * shortcut.filled, 0.0)
        else:
            left, standing, _, cost, move, risk = work_step(
                bars, rules, job, episode.arrival, start, shortcut.weight, quantity, left, standing, no_fills
            )
            total += cost + rules.drift_weight * move + risk
        forecast_left -= shortcut.weight
        step += 1
    charge, move = unfilled_charge(bars, rules, job, episode.arrival)
    return total + left * (charge + rules.drift_weight * move)  # type: ignore[no-any-return]
