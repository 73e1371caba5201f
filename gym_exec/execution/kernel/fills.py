"""The fill rules: how a step's quantity is worked through its bars, and at what cost."""

import numpy as np

from gym_exec._jit import kernel
from gym_exec.execution.kernel.impact import power
from gym_exec.execution.kernel.records import (
    CURVE,
    EVEN,
    PARTICIPATION,
    PRICE,
    PROFILE,
    RISK,
    ROOM,
    ROUNDING,
    SLICE,
    SPREAD,
    VOLUME,
    Floats,
    Record,
)


@kernel
def child_quantity(owed: float, left: float, lot: float, is_final: bool) -> float:
    """What to ask of a bar: the quantity owed, in whole lots, or all that is left."""
    if is_final or (lot > 0 and owed >= left * (1 - ROUNDING)):
        return left
    return min(max(np.floor(owed / lot + 0.5), 0.0) * lot if lot > 0 else owed, left)


@kernel
def within_room(asked: float, room: float, lot: float) -> float:
    """A child order that the bar cannot take whole is cut to whole lots."""
    return np.floor(room / lot) * lot if lot > 0 and asked > room else min(asked, room)


@kernel
def still_unsent(unsent: float, planned: float, asked: float, filled: float, lot: float, is_even: bool) -> float:
    """What the step has left to send after a bar. Unless slices are even, what the bar cut off rolls on."""
    if is_even:
        return unsent - planned
    return unsent - planned + (asked - filled) if lot > 0 else unsent - filled


@kernel
def commit_to_auction(order: Record, step: Record, episode: Record, quantity: float) -> float:
    """Set the auction's share of a step's quantity aside, and return the rest."""
    episode.committed = child_quantity(quantity * step.auction_share, episode.left, order.lot, False)
    episode.left -= episode.committed
    return max(quantity - episode.committed, 0.0)


@kernel
def work_step(
    rules: Record, order: Record, terms: Floats, step: Record, episode: Record, quantity: float, fills: Floats
) -> None:
    """Work a quantity through a step: write its bars of ``fills``, and bring the episode up to date."""
    rate = quantity * step.rate_per_share
    if step.auction_share > 0:
        quantity = commit_to_auction(order, step, episode, quantity)
    if rules.slicing == PROFILE and order.lot == 0:
        fill_plainly(quantity, terms[SLICE], terms[ROOM], step.start, step.stop, fills)
    else:
        _fill_bars(rules, order, terms, step, episode, quantity, rate, fills)
    pay_for_fills(rules, order, terms, episode, fills, step.start, step.stop)


@kernel
def _fill_bars(
    rules: Record,
    order: Record,
    terms: Floats,
    step: Record,
    episode: Record,
    quantity: float,
    rate: float,
    fills: Floats,
) -> None:
    follows_volume, is_even = rules.slicing == PARTICIPATION, rules.slicing == EVEN
    left, rounded_off, late, lot = episode.left, episode.rounded_off, episode.late, order.lot
    final = np.uint64(order.end_bar - 1)
    for bar in range(np.uint64(step.start), np.uint64(step.stop)):
        if follows_volume:
            wanted = min(rate * terms[VOLUME, bar], terms[ROOM, bar])
            planned, late = (1 - rules.reaction) * wanted + late, rules.reaction * wanted
        else:
            planned = quantity * terms[SLICE, bar]
        asked = child_quantity(planned + rounded_off, left, lot, bar == final)
        filled = within_room(asked, terms[ROOM, bar], lot)
        if lot > 0:
            rounded_off = min(planned + rounded_off - asked, lot)
        quantity = still_unsent(quantity, planned, asked, filled, lot, is_even)
        fills[bar], left = filled, left - filled
    episode.rounded_off, episode.late = rounded_off, late


@kernel
def fill_plainly(waiting: float, shares: Floats, rooms: Floats, start: int, stop: int, fills: Floats) -> float:
    """Fast path for slices by the forecast without lots; gives the same fills as the loop above. Returns what waits."""
    for bar in range(np.uint64(start), np.uint64(stop)):
        fills[bar] = min(waiting * shares[bar], rooms[bar])
        waiting = max(waiting * (1 - shares[bar]), waiting - rooms[bar])  # need not wait for the fill
    return waiting


@kernel
def pay_for_fills(
    rules: Record, order: Record, terms: Floats, episode: Record, fills: Floats, start: int, stop: int
) -> None:
    """Take the fills of some bars off what is left, and add what they cost."""
    has_memory = order.fading_move > 0 or order.lasting_move > 0 or rules.risk_aversion > 0 or rules.decay > 0
    shares = value = markup = 0.0
    for bar in range(np.uint64(start), np.uint64(stop)):
        fill = fills[bar]
        each = terms[SPREAD, bar] + terms[CURVE, bar] * power(fill, rules.exponent)
        if has_memory:
            still_open = episode.left + episode.committed - shares
            each += order.fading_move * (episode.standing + fill / 2)
            each += order.lasting_move * (order.amount - still_open + fill / 2)
            episode.standing = (episode.standing + fill) * rules.decay
            episode.risk += (still_open - fill) ** 2 * terms[RISK, bar]
        shares, value, markup = shares + fill, value + fill * terms[PRICE, bar], markup + fill * each
    add_fills(order, episode, shares, value, markup)


@kernel
def add_fills(order: Record, episode: Record, shares: float, value: float, markup: float) -> None:
    """``value`` is at the bars' prices, and ``markup`` is the spread and impact on top."""
    left = episode.left - shares
    episode.left = left if left > ROUNDING * order.amount else 0.0
    episode.paid += value + order.side * markup
    episode.cost += markup + order.fee * value
    episode.move += order.side * (value - shares * order.arrival)


@kernel
def auction_fill(order: Record, terms: Floats, episode: Record) -> float:
    return within_room(episode.committed, terms[ROOM, order.end_bar], order.lot)


@kernel
def settle(rules: Record, order: Record, terms: Floats, episode: Record, fills: Floats) -> None:
    """At the deadline: pay for the auction's fill, and charge what is still open."""
    episode.left, episode.committed = episode.left + episode.committed, 0.0
    if fills[order.end_bar] > 0:
        pay_for_fills(rules, order, terms, episode, fills, order.end_bar, order.end_bar + 1)
    episode.unfilled = episode.left * order.unfilled_charge
    episode.cost += episode.unfilled
    episode.move += episode.left * order.side * (order.last_price - order.arrival)
    episode.done = True


@kernel
def objective_so_far(rules: Record, episode: Record) -> float:
    return episode.cost + rules.drift_weight * episode.move + episode.risk  # type: ignore[no-any-return]


@kernel
def open_episode(order: Record, episode: Record) -> None:
    episode.step, episode.bar, episode.done, episode.left = 0, order.first_bar, False, order.amount
    episode.committed = episode.rounded_off = episode.late = episode.standing = 0.0
    episode.paid = episode.cost = episode.unfilled = episode.move = episode.risk = 0.0
    episode.projected = order.forecast_objective
