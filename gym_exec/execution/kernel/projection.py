"""The objective of finishing an order by the forecast, on the day's real bars.

It reads the future, so it may enter a reward and never an observation. The advantage reward needs it after every step.
"""

import numpy as np

from gym_exec._jit import kernel
from gym_exec.execution.kernel.agent_view import count_steps, feasible, unsent
from gym_exec.execution.kernel.fills import auction_fill, fill_plainly, objective_so_far, settle, work_step
from gym_exec.execution.kernel.impact import power
from gym_exec.execution.kernel.liquidity import unfilled_objective
from gym_exec.execution.kernel.records import (
    CURVE,
    FOLLOW,
    LINEAR,
    ROOM,
    Floats,
    Record,
    Tables,
)
from gym_exec.execution.kernel.stretches import is_plain, stretch_bars, through_segments


@kernel
def projected_objective(rules: Record, order: Record, tables: Tables, trial: Record, scratch: Floats) -> float:
    """Of the whole episode. ``trial`` is a copy of it that may be spoiled, and so may ``scratch``."""
    if trial.done:
        return objective_so_far(rules, trial)
    if is_plain(rules, order):
        return objective_so_far(rules, trial) + _plain_objective(rules, order, tables, trial, scratch)
    terms = tables.terms[trial.table]
    for index in range(trial.step, count_steps(rules, order)):
        step: Record = tables.steps[trial.table, index]
        left = unsent(rules, trial)
        work_step(rules, order, terms, step, trial, feasible(rules, order, step, left, left * step.pace), scratch)
    scratch[order.end_bar] = auction_fill(order, terms, trial)
    settle(rules, order, terms, trial, scratch)
    return objective_so_far(rules, trial)


@kernel
def _plain_objective(rules: Record, order: Record, tables: Tables, episode: Record, scratch: Floats) -> float:
    """Fast path for plain rules; gives the same figure as the loop above."""
    row, length, exponent = episode.table, stretch_bars(rules.bars_per_step), rules.exponent
    left, objective, start, terms = episode.left, 0.0, episode.bar, tables.terms[row]
    drift_weight = rules.drift_weight * order.side
    index, into = divmod(start - order.first_bar, length)
    while start < order.end_bar:
        stretch: Record = tables.stretches[row, index]
        stop, quantity = min(start - into + length, order.end_bar), left * stretch.share
        if into == 0 and quantity <= stretch.limit:
            waiting, value, markup = through_segments(tables.segments[row], stretch, quantity, exponent)
            cost = markup + order.fee * value + drift_weight * (value - (quantity - waiting) * order.arrival)
        else:
            waiting, cost = fill_plainly(quantity, terms[FOLLOW], terms[ROOM], start, stop, scratch), 0.0
            for bar in range(np.uint64(start), np.uint64(stop)):
                cost += scratch[bar] * (terms[LINEAR, bar] + terms[CURVE, bar] * power(scratch[bar], exponent))
        objective, left = objective + cost, max(left - quantity + waiting, 0.0)
        index, into, start = index + 1, 0, stop
    return objective + left * unfilled_objective(rules, order)  # type: ignore[no-any-return]
