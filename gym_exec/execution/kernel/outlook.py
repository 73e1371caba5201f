"""The objective of finishing an order with the action 0, on the day's real bars. The advantage reward is its change.

It reads the future, so it may enter a reward and never an observation.

To walk the rest of the day after every step takes time in the square of the day's bars. An estimate serves as well: any
that is exact at the start and at the end gives the same sum of rewards, and so the same best policy. This one has two
parts. A formula covers the fading move and the auction. The rest depends on the open shares alone, and is kept at a few
*nodes* for each step, which one pass backward through the day fills in.
"""

import math

from gym_exec._arrays import Floats, Records
from gym_exec._jit import kernel
from gym_exec.execution.kernel.agent_view import count_steps, feasible, unsent
from gym_exec.execution.kernel.fills import close_episode, objective_so_far, open_episode, work_step
from gym_exec.execution.kernel.impact import power, standing_move
from gym_exec.execution.kernel.records import N_NODES, Record

# The nodes are evenly spaced in the root of the open shares over the usual ones, since a share's cost is near to that.
_FIRST_NODE, _NODE_SPACING = 0.6, 0.4
_LEAST_USUAL_LEFT = 0.25  # of what the forecast leaves, for a day on which the action 0 is done early


@kernel
def _take_action_0(
    rules: Record, order: Record, terms: Records, step: Record, episode: Record, scratch: Floats
) -> None:
    left = unsent(rules, episode)
    work_step(rules, order, terms, step, episode, feasible(rules, order, step, left, left * step.pace), scratch)
    if step.stop == order.end_bar:
        close_episode(rules, order, terms, episode, scratch)


@kernel
def walked_objective(
    rules: Record, order: Record, steps: Records, terms: Records, trial: Record, scratch: Floats
) -> float:
    """Of the whole episode, exactly. ``trial`` is a copy of it that may be spoiled."""
    for number in range(trial.step, count_steps(rules, order)):
        _take_action_0(rules, order, terms, steps[number], trial, scratch)
    return objective_so_far(rules, trial)


@kernel
def outlook_objective(rules: Record, order: Record, terms: Records, outlook: Record, episode: Record) -> float:
    """Of the whole episode, as estimated before the outlook's step."""
    return _estimate(rules, order, terms, outlook, episode) + outlook.offset  # type: ignore[no-any-return]


@kernel
def _estimate(rules: Record, order: Record, terms: Records, outlook: Record, episode: Record) -> float:
    place = (math.sqrt(episode.left / outlook.usual_left) - _FIRST_NODE) / _NODE_SPACING
    node = int(min(max(place, 0.0), N_NODES - 2))
    low, high = outlook.per_share[node], outlook.per_share[node + 1]
    per_share = low + (high - low) * (place - node)
    return _by_formula(rules, order, terms, outlook, episode) + episode.left * per_share  # type: ignore[no-any-return]


@kernel
def _by_formula(rules: Record, order: Record, terms: Records, outlook: Record, episode: Record) -> float:
    """The objective so far, the fading move that the open shares will meet, and the cost of those in the auction."""
    still_open = episode.left + episode.committed
    standing = outlook.standing_weight * episode.standing + outlook.open_weight * still_open
    objective = objective_so_far(rules, episode) + still_open * standing_move(rules, order, standing)
    if episode.committed > 0:
        auction: Record = terms[order.end_bar]
        objective += episode.committed * (auction.linear + auction.curve * power(episode.committed, rules.exponent))
    return objective  # type: ignore[no-any-return]


@kernel
def write_outlooks(
    rules: Record, order: Record, steps: Records, terms: Records, outlooks: Records, path: Records, scratch: Floats
) -> None:
    """Also writes the order's ``forecast_objective``. ``path`` gets the episode of the action 0, before each step."""
    count = count_steps(rules, order)
    open_episode(order, path[0])
    for number in range(count):
        path[number + 1] = path[number]
        _take_action_0(rules, order, terms, steps[number], path[number + 1], scratch)
    order.forecast_objective = objective_so_far(rules, path[count])
    if rules.has_flat_charge:  # the reward then walks the day
        return

    lot, order.lot = order.lot, 0.0  # lots would make the nodes a staircase
    half_decay = rules.decay ** (rules.bars_per_step / 2)
    standing_weight = open_weight = 0.0
    for number in range(count - 1, 0, -1):
        step: Record = steps[number]
        outlook: Record = outlooks[number]
        usual: Record = path[number]
        # The step's own share meets the weights of its middle, and the rest those of the next step.
        now, later = step.pace, 1 - step.pace
        open_weight = now * now / 2 + later * (standing_weight * now * half_decay + later * open_weight)
        standing_weight = now * half_decay + later * standing_weight * half_decay**2
        outlook.standing_weight, outlook.open_weight = standing_weight, open_weight
        outlook.usual_left = max(usual.left, _LEAST_USUAL_LEFT * step.forecast_left * order.amount)

        for node in range(N_NODES):
            path[count] = path[number]
            trial: Record = path[count]
            multiple = (_FIRST_NODE + node * _NODE_SPACING) ** 2
            trial.left = left = multiple * outlook.usual_left
            trial.late, trial.rounded_off = multiple * usual.late, 0.0
            before = _by_formula(rules, order, terms, outlook, trial)
            _take_action_0(rules, order, terms, step, trial, scratch)
            if trial.done:
                after = objective_so_far(rules, trial)
            else:
                after = _estimate(rules, order, terms, outlooks[number + 1], trial)
            outlook.per_share[node] = (after - before) / left
        outlook.offset = order.forecast_objective - _estimate(rules, order, terms, outlook, usual)
    order.lot = lot
