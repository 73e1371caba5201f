"""The kernel's entry points: write orders' tables, begin episodes, and step them."""

from gym_exec._arrays import Floats, Ints, Records
from gym_exec._jit import kernel, prefetch
from gym_exec.execution.kernel.agent_view import (
    arrival_price,
    count_steps,
    first_priced_bar,
    observe,
    step_quantity,
    write_steps,
    write_views,
)
from gym_exec.execution.kernel.fills import (
    close_episode,
    objective_so_far,
    open_episode,
    pay_for_fills,
    settle,
    work_step,
)
from gym_exec.execution.kernel.liquidity import follow_own_volume, write_slices, write_terms
from gym_exec.execution.kernel.outlook import outlook_objective, walked_objective, write_outlooks
from gym_exec.execution.kernel.records import Bars, ByBar, Record, Slots, Tables
from gym_exec.execution.kernel.rewards import ADVANTAGE, drift, step_reward

_MOST_BARS_FETCHED = 32


@kernel
def write_tables(bars: Bars, all_rules: Records, tables: Tables, slots: Slots, rows: Ints, by_bar: ByBar) -> None:
    """For the orders in these rows."""
    rules: Record = all_rules[0]
    for index in range(len(rows)):
        row = rows[index]
        order: Record = tables.orders[row]
        steps, terms = tables.steps[row], tables.terms[row]
        order.priced_from = first_priced_bar(bars, order)
        order.arrival = arrival_price(bars, order)
        write_steps(bars, rules, order, steps)
        write_views(bars, rules, order, steps, tables.views[row], tables.marks[row])
        write_terms(bars, rules, order, by_bar.impact_factors[index], by_bar.is_locked[index], terms)
        for number in range(count_steps(rules, order)):
            write_slices(rules, order, steps[number], by_bar.weights[index], terms)
            if not order.has_history:
                follow_own_volume(steps[number], terms)
        if rules.reward == ADVANTAGE:
            write_outlooks(rules, order, steps, terms, tables.outlooks[row], slots.path, slots.scratch[0])


@kernel
def begin_episodes(all_rules: Records, tables: Tables, slots: Slots, indices: Ints, rows: Ints) -> None:
    """Start the order of table ``rows[i]`` in slot ``indices[i]``."""
    rules: Record = all_rules[0]
    for i in range(len(indices)):
        slot = indices[i]
        episode: Record = slots.episodes[slot]
        order: Record = tables.orders[rows[i]]
        episode.table, episode.bank, episode.previous_bar = rows[i], 1 - episode.bank, episode.bar
        open_episode(order, episode)
        slots.rewards[slot] = 0.0
        _report(rules, tables, slots, slot)


@kernel
def step_episodes(
    all_rules: Records, tables: Tables, slots: Slots, trials: Records | None, actions: Floats, first: int, stop: int
) -> None:
    """Step the slots in a range. One whose episode is over stays as it is.

    ``trials`` are spare episodes, for a reward that walks the rest of the day. Without them, that is not compiled.
    """
    rules: Record = all_rules[0]
    before = slots.spare[first]
    for slot in range(first, stop):
        episode: Record = slots.episodes[slot]
        if slot + 2 < stop:
            _fetch_ahead(rules, tables, slots, slot)
        if episode.done:
            continue
        row, fills = episode.table, slots.fills[slot, episode.bank]
        order: Record = tables.orders[row]
        steps, terms = tables.steps[row], tables.terms[row]
        step: Record = steps[episode.step]
        slots.spare[first] = episode  # copies it into ``before``
        quantity = step_quantity(rules, order, step, episode, actions[slot])
        work_step(rules, order, terms, step, episode, quantity, fills)
        episode.step, episode.bar = episode.step + 1, step.stop
        if step.stop == order.end_bar or episode.left + episode.committed == 0:
            close_episode(rules, order, terms, episode, fills)
        if rules.reward == ADVANTAGE:
            if episode.done:
                episode.projected = objective_so_far(rules, episode)
            elif trials is not None:
                trials[first] = episode
                episode.projected = walked_objective(rules, order, steps, terms, trials[first], slots.scratch[first])
            else:
                episode.projected = outlook_objective(rules, order, terms, tables.outlooks[row, episode.step], episode)
        reward = step_reward(rules, order, before, episode, tables.marks[row], fills)
        slots.rewards[slot] = reward / order.reward_scale
        _report(rules, tables, slots, slot)


@kernel
def _fetch_ahead(rules: Record, tables: Tables, slots: Slots, slot: int) -> None:
    """A large batch's tables do not fit the cache, so ask now for what a later slot will read."""
    later: Record = slots.episodes[slot + 2]
    row = later.table
    prefetch(tables.orders, row, row + 1)
    prefetch(tables.steps[row], later.step, later.step + 2)
    prefetch(tables.views[row, min(later.step + 1, tables.views.shape[1] - 1)], 0, tables.views.shape[2])
    prefetch(tables.marks[row], later.step, later.step + 2)
    prefetch(tables.outlooks[row], later.step + 1, min(later.step + 2, tables.outlooks.shape[1]))
    prefetch(tables.terms[row], later.bar, later.bar + min(rules.bars_per_step, _MOST_BARS_FETCHED))
    prefetch(slots.fills[slot + 2, later.bank], later.bar, later.bar + min(rules.bars_per_step, _MOST_BARS_FETCHED))


@kernel
def settle_fills(all_rules: Records, tables: Tables, slots: Slots) -> None:
    """End episodes that have just begun with the fills that their slots hold, whatever the caps."""
    rules: Record = all_rules[0]
    for slot in range(len(slots.episodes)):
        episode: Record = slots.episodes[slot]
        order: Record = tables.orders[episode.table]
        terms, fills = tables.terms[episode.table], slots.fills[slot, episode.bank]
        pay_for_fills(rules, order, terms, episode, fills, order.first_bar, order.end_bar)
        episode.step, episode.bar = count_steps(rules, order), order.end_bar
        settle(rules, order, terms, episode, fills)
        _report(rules, tables, slots, slot)


@kernel
def _report(rules: Record, tables: Tables, slots: Slots, slot: int) -> None:
    """Write the observation, and the figures that ``INFO_KEYS`` lists."""
    episode: Record = slots.episodes[slot]
    row = episode.table
    order: Record = tables.orders[row]
    observe(order, tables.steps[row, episode.step], tables.views[row, episode.step], episode, slots.observations[slot])
    remaining, slots.done[slot] = episode.left + episode.committed, episode.done
    filled, to_bps = order.amount - remaining, 1e4 / (order.amount * order.arrival)
    has_filled = filled > 1e-12 * order.amount and episode.paid != 0
    average_price = episode.paid / filled if has_filled else order.arrival
    moved = drift(order, episode, tables.marks[row])
    info = slots.infos[:, slot]
    info[0] = filled if has_filled else 0.0
    info[1] = remaining
    info[2] = info[0] / order.amount  # ffr
    info[3] = average_price
    info[4] = episode.cost * to_bps
    info[5] = episode.unfilled * to_bps
    info[6] = moved * to_bps  # drift_bps
    info[7] = (episode.cost + moved) * to_bps  # shortfall_bps
    info[8] = episode.risk * to_bps
    info[9] = (objective_so_far(rules, episode) + rules.drift_weight * (moved - episode.move)) * to_bps
    info[10] = (
        1e4 * order.side * (1 - average_price / order.mean_price) if episode.done and has_filled else 0.0
    )  # pa_bps
    info[11] = episode.alpha_cost * to_bps
