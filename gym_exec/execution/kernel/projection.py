"""The objective of finishing an order by the forecast, on the day's real bars.

It reads the future, so it may enter a reward and never an observation. The advantage reward needs it after every step;
a step in which no cap binds is priced from sums that were taken once, when the episode began.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gym_exec._jit import kernel
from gym_exec.execution.kernel.fills import fill_bars, has_memory, step_end, total, work_step
from gym_exec.execution.kernel.liquidity import ROOM, unfilled_charge
from gym_exec.execution.kernel.records import SQRT, Bars, Floats, Record

_PROBE = 2.0**-100  # a quantity too small for any cap to bind


@kernel
def prepare_shortcuts(
    bars: Bars, rules: Record, job: Record, tape: Floats, arrival: float, shortcuts: NDArray[np.void], scratch: Floats
) -> None:
    """Send a probe through each step. Its fills and costs scale simply, up to the quantity at which a cap binds."""
    scales_simply = job.lot == 0 and not has_memory(rules, job)
    for step, start in enumerate(range(job.first_bar, job.end_bar, rules.bars_per_step)):
        shortcut: Record = shortcuts[step]
        stop = step_end(rules, job, start)
        shortcut.weight, shortcut.limit = total(bars.forecast[job.row][start:stop]), -1.0
        if not scales_simply:
            continue
        fills, room = scratch[start:stop], tape[ROOM][start:stop]
        shares, _, value, spread, impact = fill_bars(bars, rules, job, tape, start, _PROBE, _PROBE, 0.0, fills)
        shortcut.filled = shares / _PROBE
        shortcut.linear = (
            spread + job.fee * value + rules.drift_weight * job.side * (value - shares * arrival)
        ) / _PROBE
        shortcut.curved = impact / (_PROBE * _growth(rules, _PROBE))
        fullest = 0.0
        for i in range(len(fills)):
            fullest = max(fullest, fills[i] / (room[i] + _PROBE))
        shortcut.limit = _PROBE / fullest


@kernel
def _growth(rules: Record, quantity: float) -> float:
    return math.sqrt(quantity) if rules.impact == SQRT else quantity


@kernel
def objective_to_finish(
    bars: Bars, rules: Record, job: Record, tape: Floats, episode: Record, shortcuts: NDArray[np.void], scratch: Floats
) -> float:
    """``scratch`` is overwritten from the episode's next bar on."""
    left, rounded_off, standing = episode.left, episode.rounded_off, episode.standing
    forecast_left = episode.forecast_left
    step = (episode.bar - job.first_bar) // rules.bars_per_step
    objective = 0.0
    for start in range(episode.bar, job.end_bar, rules.bars_per_step):
        shortcut: Record = shortcuts[step]
        is_last = start + rules.bars_per_step >= job.end_bar
        quantity = max(left - rounded_off, 0.0) * (1.0 if is_last else shortcut.weight / forecast_left)
        if quantity <= shortcut.limit:
            shares = quantity * shortcut.filled
            objective += quantity * (shortcut.linear + _growth(rules, quantity) * shortcut.curved)
        else:
            shares, rounded_off, standing, _, cost, move, risk = work_step(
                bars, rules, job, tape, episode.arrival, start, quantity, left, rounded_off, standing, scratch
            )
            objective += cost + rules.drift_weight * move + risk
        left = max(left - shares, 0.0)
        forecast_left -= shortcut.weight
        step += 1
    charge, move = unfilled_charge(bars, rules, job, episode.arrival)
    return objective + left * (charge + rules.drift_weight * move)  # type: ignore[no-any-return]
