"""The objective of finishing an order by the forecast, on the day's real bars.

It reads the future, so it may enter a reward and never an observation. The advantage reward needs it after every step.
Under plain rules, a stretch of bars in which no cap binds is priced from sums that were taken once for the order.
"""

import math

import numpy as np

from gym_exec._jit import kernel, summing
from gym_exec.execution.kernel.agent_view import count_steps, feasible, unsent
from gym_exec.execution.kernel.fills import auction_fill, objective_so_far, settle, work_step
from gym_exec.execution.kernel.impact import power
from gym_exec.execution.kernel.liquidity import unfilled_objective
from gym_exec.execution.kernel.records import CURVE, FOLLOW, LINEAR, PROFILE, ROOM, SLICE, Floats, Record, Records

# With a decision every bar, each bar sends its share of all that is left, just as the bars within a step do. So any
# run of them makes a stretch. Otherwise a stretch is a step.
_SINGLE_BARS_IN_A_STRETCH = 16


@kernel
def stretch_bars(bars_per_step: int) -> int:
    return _SINGLE_BARS_IN_A_STRETCH if bars_per_step == 1 else bars_per_step


@kernel
def _is_plain(rules: Record, order: Record) -> bool:
    """Whether a bar's fill is its share of what is unsent, and costs the same whatever came before."""
    has_memory = order.transient > 0 or order.permanent > 0 or rules.risk_aversion > 0
    return rules.slicing == PROFILE and order.lot == 0 and order.cutoff_bar < 0 and not has_memory  # type: ignore[no-any-return]


@kernel
def write_stretches(rules: Record, order: Record, steps: Records, terms: Floats, stretches: Records) -> None:
    """Send one share through each stretch. Fills and costs scale simply, up to the quantity at which a cap binds."""
    length, by_bar = stretch_bars(rules.bars_per_step), rules.bars_per_step == 1
    for index, start in enumerate(range(order.first_bar, order.end_bar if _is_plain(rules, order) else 0, length)):
        stretch: Record = stretches[index]
        stretch.share = 1.0 if by_bar else steps[index]["pace"]
        stretch.limit, stretch.filled, stretch.linear, stretch.curved = math.inf, 0.0, 0.0, 0.0
        for bar in range(start, min(start + length, order.end_bar)):
            terms[FOLLOW, bar] = steps[bar - order.first_bar]["pace"] if by_bar else terms[SLICE, bar]
            if terms[ROOM, bar] > 0:
                fill = (1 - stretch.filled) * terms[FOLLOW, bar]
                stretch.limit = min(stretch.limit, terms[ROOM, bar] / fill)
                stretch.filled += fill
                stretch.linear += fill * terms[LINEAR, bar]
                stretch.curved += fill * terms[CURVE, bar] * power(fill, rules.exponent)


@kernel
def projected_objective(
    rules: Record, order: Record, steps: Records, terms: Floats, stretches: Records, trial: Record, scratch: Floats
) -> float:
    """Of the whole episode. ``trial`` is a copy of it that may be spoiled, and so may ``scratch`` from its bar on."""
    if trial.done:
        return objective_so_far(rules, trial)
    if _is_plain(rules, order):
        return objective_so_far(rules, trial) + _plain_objective(rules, order, terms, stretches, trial, scratch)
    for index in range(trial.step, count_steps(rules, order)):
        step: Record = steps[index]
        left = unsent(rules, trial)
        work_step(rules, order, terms, step, trial, feasible(rules, order, step, left, left * step.pace), scratch)
    scratch[order.end_bar] = auction_fill(order, terms, trial)
    settle(rules, order, terms, trial, scratch)
    return objective_so_far(rules, trial)


@kernel
def _plain_objective(
    rules: Record, order: Record, terms: Floats, stretches: Records, episode: Record, scratch: Floats
) -> float:
    """Fast path for plain rules; gives the same figure as the loop above."""
    length, exponent = stretch_bars(rules.bars_per_step), rules.exponent
    has_linear = rules.drift_weight > 0 or order.fee != 0 or order.pays_spread
    left, objective, start = episode.left, 0.0, episode.bar
    index, into = divmod(start - order.first_bar, length)
    while start < order.end_bar:
        stretch: Record = stretches[index]
        stop, quantity = min(start - into + length, order.end_bar), left * stretch.share
        if into == 0 and quantity <= stretch.limit:
            objective += quantity * (stretch.linear + stretch.curved * power(quantity, exponent))
            left -= quantity * stretch.filled
        else:
            waiting = quantity
            for bar in range(np.uint64(start), np.uint64(stop)):
                share, room = terms[FOLLOW, bar], terms[ROOM, bar]
                scratch[bar] = min(waiting * share, room)
                waiting = max(waiting * (1 - share), waiting - room)  # sooner done than subtracting the fill
            objective += _impact(scratch[start:stop], terms[CURVE][start:stop], exponent)
            if has_linear:
                objective += _dot(scratch[start:stop], terms[LINEAR][start:stop])
            left -= quantity - waiting
        left, index, into, start = max(left, 0.0), index + 1, 0, stop
    return objective + left * unfilled_objective(rules, order)  # type: ignore[no-any-return]


@summing
def _impact(fills: Floats, curves: Floats, exponent: float) -> float:
    result = 0.0
    if exponent == 0.5:  # a loop of its own, which can use vector instructions
        for i in range(len(fills)):
            result += fills[i] * curves[i] * math.sqrt(fills[i])
    else:
        for i in range(len(fills)):
            result += fills[i] * curves[i] * power(fills[i], exponent)
    return result


@summing
def _dot(first: Floats, second: Floats) -> float:
    result = 0.0
    for i in range(len(first)):
        result += first[i] * second[i]
    return result
