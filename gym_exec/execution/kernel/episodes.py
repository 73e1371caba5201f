"""The kernel's two entry points: begin episodes, and step them."""

import numpy as np
from numpy.typing import NDArray

from gym_exec._jit import kernel
from gym_exec.execution.kernel.agent_view import arrival_price, close_step, observe, open_episode, step_quantity
from gym_exec.execution.kernel.fills import step_end, total, work_step
from gym_exec.execution.kernel.liquidity import unfilled_charge, write_tape
from gym_exec.execution.kernel.projection import objective_to_finish, prepare_shortcuts
from gym_exec.execution.kernel.records import ADVANTAGE, ROUNDING, SHORTFALL, Bars, Floats, Record, Slots

_QLIB_CONCENTRATION_PENALTY = 100.0


@kernel
def begin_episodes(
    bars: Bars,
    all_rules: NDArray[np.void],
    slots: Slots,
    jobs: NDArray[np.void],
    picks: NDArray[np.int64],
    indices: NDArray[np.int64],
) -> None:
    """Start ``jobs[picks[i]]`` in slot ``indices[i]``."""
    rules: Record = all_rules[0]
    for i in range(len(indices)):
        slot = indices[i]
        episode: Record = slots.episodes[slot]
        # The episode before stays readable, since a vector env resets before its user can ask for the fills.
        slots.previous_jobs[slot] = slots.jobs[slot]
        episode.previous_bar, episode.bank = episode.bar, 1 - episode.bank
        slots.jobs[slot] = jobs[picks[i]]
        job: Record = slots.jobs[slot]
        open_episode(bars, rules, job, episode)
        episode.arrival = arrival_price(bars, job)
        episode.mean_price = total(bars.price[job.row][job.first_bar : job.end_bar]) / (job.end_bar - job.first_bar)
        tape, shortcuts, fills = slots.tapes[slot], slots.shortcuts[slot], slots.fills[slot, episode.bank]
        write_tape(bars, rules, job, tape)
        if rules.reward == ADVANTAGE:
            prepare_shortcuts(bars, rules, job, tape, episode.arrival, shortcuts, fills)
            episode.projected = objective_to_finish(bars, rules, job, tape, episode, shortcuts, fills)
        slots.rewards[slot] = 0.0
        _report(bars, rules, job, episode, slots, slot)


@kernel
def step_episodes(
    bars: Bars, all_rules: NDArray[np.void], slots: Slots, actions: Floats, first: int, stop: int
) -> None:
    """Step the slots in a range. One whose episode is over stays as it is."""
    rules: Record = all_rules[0]
    for slot in range(first, stop):
        job: Record = slots.jobs[slot]
        episode: Record = slots.episodes[slot]
        if episode.done:
            continue
        start, left, paid, shortfall = episode.bar, episode.left, episode.paid, _shortfall_and_risk(bars, job, episode)
        tape, fills = slots.tapes[slot], slots.fills[slot, episode.bank]
        _advance(bars, rules, job, tape, episode, step_quantity(rules, job, episode, actions[slot]), fills)

        to_bps = 1e4 / (job.amount * episode.arrival)
        if rules.reward == ADVANTAGE:
            projected = episode.cost + rules.drift_weight * episode.move + episode.risk
            if not episode.done:
                projected += objective_to_finish(bars, rules, job, tape, episode, slots.shortcuts[slot], fills)
            reward = (episode.projected - projected) * to_bps
            episode.projected = projected
        elif rules.reward == SHORTFALL:
            reward = (shortfall - _shortfall_and_risk(bars, job, episode)) * to_bps
        else:
            reward = 1e4 * job.side * (left - episode.left - (episode.paid - paid) / episode.mean_price) / job.amount
            for bar in range(start, episode.bar):
                reward -= _QLIB_CONCENTRATION_PENALTY * (fills[bar] / job.amount) ** 2
            reward -= episode.unfilled * to_bps
        slots.rewards[slot] = reward / job.reward_scale
        _report(bars, rules, job, episode, slots, slot)


@kernel
def _advance(
    bars: Bars, rules: Record, job: Record, tape: Floats, episode: Record, quantity: float, fills: Floats
) -> None:
    shares, episode.rounded_off, episode.standing, paid, cost, move, risk = work_step(
        bars, rules, job, tape, episode.arrival, episode.bar,
        quantity, episode.left, episode.rounded_off, episode.standing, fills,
    )  # fmt: skip
    left = episode.left - shares
    episode.left = left if left > ROUNDING * job.amount else 0.0
    episode.done = episode.left == 0 or step_end(rules, job, episode.bar) == job.end_bar
    if episode.done:
        charge, last_move = unfilled_charge(bars, rules, job, episode.arrival)
        episode.unfilled = episode.left * charge
        cost += episode.unfilled
        move += episode.left * last_move
    episode.paid += paid
    episode.cost += cost
    episode.move += move
    episode.risk += risk
    close_step(bars, rules, job, episode)


@kernel
def _drift(bars: Bars, job: Record, episode: Record) -> float:
    """The adverse move on fills, and on open shares at the latest close."""
    drift: float = episode.move
    if not episode.done and episode.bar > job.first_bar:
        drift += episode.left * job.side * (bars.close[job.row, episode.bar - 1] - episode.arrival)
    return drift


@kernel
def _shortfall_and_risk(bars: Bars, job: Record, episode: Record) -> float:
    return episode.cost + _drift(bars, job, episode) + episode.risk  # type: ignore[no-any-return]


@kernel
def _report(bars: Bars, rules: Record, job: Record, episode: Record, slots: Slots, slot: int) -> None:
    """Write the observation, and the figures that ``INFO_KEYS`` lists."""
    observe(bars, job, episode, slots.observations[slot])
    filled = job.amount - episode.left
    to_bps = 1e4 / (job.amount * episode.arrival)
    average_price = episode.paid / filled if filled > 0 else episode.arrival
    drift = _drift(bars, job, episode)
    info = slots.infos[slot]
    info[0] = filled
    info[1] = episode.left
    info[2] = filled / job.amount
    info[3] = average_price
    info[4] = episode.cost * to_bps
    info[5] = episode.unfilled * to_bps
    info[6] = drift * to_bps
    info[7] = (episode.cost + drift) * to_bps
    info[8] = episode.risk * to_bps
    info[9] = (episode.cost + rules.drift_weight * drift + episode.risk) * to_bps
    info[10] = 1e4 * job.side * (1 - average_price / episode.mean_price) if episode.done and filled > 0 else 0.0
