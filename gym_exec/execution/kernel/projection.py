"""The objective of finishing an order by the forecast, on the day's real bars.

It reads the future, so it may enter a reward and never an observation. The advantage reward needs it after every step.
Under plain rules, each run of bars in which no cap binds is priced from sums that were taken once for the order.
"""

import math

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
    PROFILE,
    ROOM,
    SLICE,
    Floats,
    Record,
    Records,
    Tables,
)

# With a decision every bar, each bar sends its share of all that is left, just as the bars within a step do. So any
# run of them makes a stretch. Otherwise a stretch is a step.
_SINGLE_BARS_IN_A_STRETCH = 24
_MARGIN = 1.15  # an order that is further behind the forecast than this is priced bar by bar


@kernel
def stretch_bars(bars_per_step: int) -> int:
    return _SINGLE_BARS_IN_A_STRETCH if bars_per_step == 1 else bars_per_step


@kernel
def _is_plain(rules: Record, order: Record) -> bool:
    """Whether a bar's fill is its share of what is unsent, and costs the same whatever came before."""
    has_memory = order.transient > 0 or order.permanent > 0 or rules.risk_aversion > 0
    return rules.slicing == PROFILE and order.lot == 0 and order.cutoff_bar < 0 and not has_memory


@kernel
def write_stretches(rules: Record, order: Record, tables: Tables, row: int) -> None:
    """Follow the forecast with a little more than the order. A cap that does not bind then never does with less."""
    steps, terms, segments = tables.steps[row], tables.terms[row], tables.segments[row]
    length, by_bar = stretch_bars(rules.bars_per_step), rules.bars_per_step == 1
    left, count = order.amount, 0
    for index, start in enumerate(range(order.first_bar, order.end_bar if _is_plain(rules, order) else 0, length)):
        stretch: Record = tables.stretches[row, index]
        stretch.share, stretch.first_segment = 1.0 if by_bar else steps[index]["pace"], count
        stretch.limit = waiting = left * stretch.share * _MARGIN
        unsent_share, in_a_run = 1.0, False
        for bar in range(start, min(start + length, order.end_bar)):
            share = terms[FOLLOW, bar] = steps[bar - order.first_bar]["pace"] if by_bar else terms[SLICE, bar]
            room = terms[ROOM, bar]
            if room == 0:
                continue
            binds = waiting * share > room
            if binds or not in_a_run:
                segment: Record = segments[count]
                segment.share = segment.linear = segment.curve = 0.0
                segment.room, unsent_share, count = room if binds else math.inf, 1.0, count + 1
            segment = segments[count - 1]
            fill = unsent_share * share
            segment.share += fill
            segment.linear += fill * terms[LINEAR, bar]
            segment.curve += fill * terms[CURVE, bar] * power(fill, rules.exponent)
            waiting, unsent_share, in_a_run = waiting - min(waiting * share, room), unsent_share - fill, not binds
        stretch.end_segment = count
        for place in range(stretch.first_segment, count):
            segment = segments[place]
            segment.share = min(segment.share, 1.0)  # against rounding
            segment.linear /= segment.share
            segment.curve /= segment.share * power(segment.share, rules.exponent)
        quantity = left * stretch.share
        left -= quantity - _through_segments(segments, stretch, quantity, rules.exponent)[0]


@kernel
def projected_objective(rules: Record, order: Record, tables: Tables, trial: Record, scratch: Floats) -> float:
    """Of the whole episode. ``trial`` is a copy of it that may be spoiled, and so may ``scratch``."""
    if trial.done:
        return objective_so_far(rules, trial)
    if _is_plain(rules, order):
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
    index, into = divmod(start - order.first_bar, length)
    while start < order.end_bar:
        stretch: Record = tables.stretches[row, index]
        stop, quantity = min(start - into + length, order.end_bar), left * stretch.share
        if into == 0 and quantity <= stretch.limit:
            waiting, cost = _through_segments(tables.segments[row], stretch, quantity, exponent)
        else:
            waiting, cost = fill_plainly(quantity, terms[FOLLOW], terms[ROOM], start, stop, scratch), 0.0
            for bar in range(np.uint64(start), np.uint64(stop)):
                cost += scratch[bar] * (terms[LINEAR, bar] + terms[CURVE, bar] * power(scratch[bar], exponent))
        objective, left = objective + cost, max(left - quantity + waiting, 0.0)
        index, into, start = index + 1, 0, stop
    return objective + left * unfilled_objective(rules, order)  # type: ignore[no-any-return]


@kernel
def _through_segments(segments: Records, stretch: Record, waiting: float, exponent: float) -> tuple[float, float]:
    """What a stretch leaves of a quantity, and what the rest costs."""
    cost = 0.0
    for place in range(np.uint64(stretch.first_segment), np.uint64(stretch.end_segment)):
        segment: Record = segments[place]
        fill = min(waiting * segment.share, segment.room)
        cost += fill * (segment.linear + segment.curve * power(fill, exponent))
        waiting = max(waiting * (1 - segment.share), waiting - segment.room)
    return max(waiting, 0.0), cost
