"""A shortcut for plain rules: each run of bars in which no cap binds is priced from sums that were taken once."""

import math

import numpy as np

from gym_exec._jit import kernel
from gym_exec.execution.kernel.impact import power
from gym_exec.execution.kernel.records import (
    CURVE,
    FOLLOW,
    PRICE,
    PROFILE,
    ROOM,
    SLICE,
    SPREAD,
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
def is_plain(rules: Record, order: Record) -> bool:
    """Whether a bar's fill is its share of what is unsent, and costs the same whatever came before."""
    has_memory = order.transient > 0 or order.permanent > 0 or rules.risk_aversion > 0
    return rules.slicing == PROFILE and order.lot == 0 and order.cutoff_bar < 0 and not has_memory


@kernel
def write_stretches(rules: Record, order: Record, tables: Tables, row: int) -> None:
    """Follow the forecast with a little more than the order. A cap that does not bind then never does with less."""
    steps, terms, segments = tables.steps[row], tables.terms[row], tables.segments[row]
    length, by_bar = stretch_bars(rules.bars_per_step), rules.bars_per_step == 1
    left, count = order.amount, 0
    for index, start in enumerate(range(order.first_bar, order.end_bar if is_plain(rules, order) else 0, length)):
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
                segment.share = segment.price = segment.spread = segment.curve = 0.0
                segment.room, unsent_share, count = room if binds else math.inf, 1.0, count + 1
            segment = segments[count - 1]
            fill = unsent_share * share
            segment.share += fill
            segment.price += fill * terms[PRICE, bar]
            segment.spread += fill * terms[SPREAD, bar]
            segment.curve += fill * terms[CURVE, bar] * power(fill, rules.exponent)
            waiting, unsent_share, in_a_run = waiting - min(waiting * share, room), unsent_share - fill, not binds
        stretch.end_segment = count
        for place in range(stretch.first_segment, count):
            segment = segments[place]
            segment.share = min(segment.share, 1.0)  # against rounding
            segment.price /= segment.share
            segment.spread /= segment.share
            segment.curve /= segment.share * power(segment.share, rules.exponent)
        quantity = left * stretch.share
        left -= quantity - through_segments(segments, stretch, quantity, rules.exponent)[0]


@kernel
def through_segments(segments: Records, stretch: Record, waiting: float, exponent: float) -> tuple[float, float, float]:
    """What a stretch leaves of a quantity; then the value of the rest, and its spread and impact."""
    value = markup = 0.0
    for place in range(np.uint64(stretch.first_segment), np.uint64(stretch.end_segment)):
        segment: Record = segments[place]
        fill = min(waiting * segment.share, segment.room)
        value += fill * segment.price
        markup += fill * (segment.spread + segment.curve * power(fill, exponent))
        waiting = max(waiting * (1 - segment.share), waiting - segment.room)
    return max(waiting, 0.0), value, markup
