"""The kernel's entry points: write orders' tables, begin episodes, and step them."""

import numpy as np
from numpy.typing import NDArray

from gym_exec._jit import kernel, prefetch
from gym_exec.execution.kernel.agent_view import (
    arrival_price,
    count_steps,
    observe,
    step_quantity,
    write_steps,
    write_views,
)
from gym_exec.execution.kernel.fills import (
    add_fills,
    auction_fill,
    fill_plainly,
    objective_so_far,
    open_episode,
    pay_for_fills,
    settle,
    work_step,
)
from gym_exec.execution.kernel.liquidity import write_slices, write_terms
from gym_exec.execution.kernel.projection import projected_objective
from gym_exec.execution.kernel.records import (
    CURVE,
    EVEN,
    PRICE,
    ROOM,
    SLICE,
    SPREAD,
    Bars,
    Floats,
    Record,
    Records,
    Slots,
    Tables,
)
from gym_exec.execution.kernel.rewards import ADVANTAGE, PRICE_ADVANTAGE, drift, step_reward
from gym_exec.execution.kernel.stretches import is_plain, stretch_bars, through_segments, write_stretches

Indices = NDArray[np.int64]
_MOST_FETCHED = 48


@kernel
def write_tables(
    bars: Bars, all_rules: Records, tables: Tables, rows: Indices, weights: Floats, factors: Floats
) -> None:
    """For the orders in these rows. ``weights`` slice a step, and ``factors`` scale impact; both are by bar."""
    rules: Record = all_rules[0]
    for index in range(len(rows)):
        row = rows[index]
        order: Record = tables.orders[row]
        steps, terms = tables.steps[row], tables.terms[row]
        order.arrival, order.forecast_objective = arrival_price(bars, order), np.nan
        write_steps(bars, rules, order, steps)
        write_views(bars, rules, order, steps, tables.views[row], tables.marks[row])
        write_terms(bars, rules, order, factors[index], terms)
        for number in range(count_steps(rules, order)):
            start, stop = steps[number]["start"], steps[number]["stop"]
            last_factor = 1 - order.auction_forecast if stop == order.end_bar else 1.0
            write_slices(weights[index, start:stop], last_factor, rules.slicing == EVEN, terms[SLICE][start:stop])
        if rules.reward == ADVANTAGE or _has_shortcuts(rules, order):
            write_stretches(rules, order, tables, row)


@kernel
def begin_episodes(all_rules: Records, tables: Tables, slots: Slots, indices: Indices, rows: Indices) -> None:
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
def step_episodes(all_rules: Records, tables: Tables, slots: Slots, actions: Floats, first: int, stop: int) -> None:
    """Step the slots in a range. One whose episode is over stays as it is."""
    rules: Record = all_rules[0]
    before, trial, scratch = slots.spare[first, 0], slots.spare[first, 1], slots.scratch[first]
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
        slots.spare[first, 0] = episode
        quantity = step_quantity(rules, order, step, episode, actions[slot])
        if _has_shortcuts(rules, order) and 0 < quantity <= tables.stretches[row, episode.step]["limit"]:
            stretch: Record = tables.stretches[row, episode.step]
            waiting, value, markup = through_segments(tables.segments[row], stretch, quantity, rules.exponent)
            add_fills(order, episode, quantity - waiting, value, markup)
            slots.deferred[slot, episode.bank, episode.step] = quantity
        else:
            work_step(rules, order, terms, step, episode, quantity, fills)
            slots.deferred[slot, episode.bank, episode.step] = 0.0
        episode.step, episode.bar = episode.step + 1, step.stop
        if step.stop == order.end_bar or episode.left + episode.committed == 0:
            fills[order.end_bar] = auction_fill(order, terms, episode)
            settle(rules, order, terms, episode, fills)
        if rules.reward == ADVANTAGE:
            # The first step of an order that is new to its table has the start to project as well.
            for which in range(0 if np.isnan(before["projected"]) else 1, 2):
                slots.spare[first, 1] = episode if which else before
                episode.projected = projected_objective(rules, order, tables, trial, scratch)
                if which == 0:
                    order.forecast_objective = before["projected"] = episode.projected
        reward = step_reward(rules, order, before, episode, tables.marks[row], fills)
        slots.rewards[slot] = reward / order.reward_scale
        _report(rules, tables, slots, slot)


@kernel
def _fetch_ahead(rules: Record, tables: Tables, slots: Slots, slot: int) -> None:
    """A large batch's tables do not fit the cache, so ask now for what the next two slots will read."""
    later: Record = slots.episodes[slot + 2]
    row = later.table
    prefetch(tables.orders, row, row + 1)
    prefetch(tables.steps[row], later.step, later.step + 2)
    prefetch(tables.views[row, min(later.step + 1, tables.views.shape[1] - 1)], 0, tables.views.shape[2])
    prefetch(tables.marks[row], later.step, later.step + 2)
    prefetch(tables.stretches[row], 0, tables.stretches.shape[1])
    coming: Record = slots.episodes[slot + 1]
    row = coming.table
    if not _has_shortcuts(rules, tables.orders[row]):
        for term in (PRICE, ROOM, SPREAD, CURVE, SLICE):
            prefetch(tables.terms[row, term], coming.bar, coming.bar + min(rules.bars_per_step, _MOST_FETCHED))
    stretches = tables.stretches[row]
    index = min(coming.step * rules.bars_per_step // stretch_bars(rules.bars_per_step), len(stretches) - 1)
    first, end = stretches[index]["first_segment"], stretches[-1 if rules.reward == ADVANTAGE else index]["end_segment"]
    prefetch(tables.segments[row], first, min(end, first + _MOST_FETCHED))


@kernel
def _has_shortcuts(rules: Record, order: Record) -> bool:
    """Whether a step is a stretch, and nothing needs its fills before someone asks for them."""
    return rules.bars_per_step > 1 and rules.reward != PRICE_ADVANTAGE and is_plain(rules, order)


@kernel
def write_deferred_fills(all_rules: Records, tables: Tables, rows: Indices, deferred: Floats, fills: Floats) -> None:
    """The last two have a row for each of the tables in ``rows``."""
    for index in range(len(rows)):
        terms = tables.terms[rows[index]]
        for number in range(count_steps(all_rules[0], tables.orders[rows[index]])):
            step: Record = tables.steps[rows[index], number]
            if deferred[index, number] > 0:
                fill_plainly(deferred[index, number], terms[SLICE], terms[ROOM], step.start, step.stop, fills[index])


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
    info = slots.infos[slot]
    info[0] = filled if has_filled else 0.0
    info[1] = remaining
    info[2] = info[0] / order.amount
    info[3] = average_price
    info[4] = episode.cost * to_bps
    info[5] = episode.unfilled * to_bps
    info[6] = moved * to_bps
    info[7] = (episode.cost + moved) * to_bps
    info[8] = episode.risk * to_bps
    info[9] = (objective_so_far(rules, episode) + rules.drift_weight * (moved - episode.move)) * to_bps
    info[10] = 1e4 * order.side * (1 - average_price / order.mean_price) if episode.done and has_filled else 0.0
