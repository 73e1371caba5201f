"""The least objective that any fills could have had under the same caps, with the whole day known."""

import numpy as np
from numpy.typing import NDArray

from gym_exec._jit import compiled
from gym_exec.execution.baselines.interior_point import Program, solve
from gym_exec.execution.envs.batch import Batch
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.kernel.liquidity import CURVE, ROOM, half_spread, holding_risk, move_per_share, unfilled_charge
from gym_exec.execution.kernel.records import FRACTION, SQRT, Bars, Floats, Record, Slots
from gym_exec.execution.playback import Jobs, Played, at_next_bar, begin, finish

_TOLERANCE = 1e-8  # of the order


def hindsight(problem: Problem, jobs: Jobs) -> Played:
    """Decides every bar and ignores lots, so it is a floor under all policies and not one that could be run."""
    batch = _begin(problem, jobs)
    program = _program(batch)
    shares = solve(program)
    best = _play(batch, shares)

    # The last bar is offered all that is left, so shares can stay open only if it is full. Where the solution breaks
    # that rule, the best that keeps it either leaves nothing open or fills that bar.
    last_bar = jobs["end_bar"] - 1
    spare = (program.room - shares)[np.arange(len(jobs)), last_bar]
    rows = np.flatnonzero((shares[:, -1] > _TOLERANCE) & (spare > _TOLERANCE))
    for column, sign in ((-1, 1), (last_bar[rows], -1)) if len(rows) else ():
        forced = program.rows(rows)
        forced.linear[np.arange(len(rows)), column] += sign * _steepest_slope(forced)
        played = _play(_begin(problem, jobs[rows]), solve(forced))
        is_better = played.figure("objective_bps") < best.figure("objective_bps")[rows]
        best.infos[rows[is_better]], best.fills[rows[is_better]] = played.infos[is_better], played.fills[is_better]
    return best


def _begin(problem: Problem, jobs: Jobs) -> Batch:
    batch = begin(problem, jobs, action=FRACTION, bars_per_step=1)
    batch.slots.jobs["lot"] = 0  # after the tape is written, so that caps stay whole lots
    return batch


def _play(batch: Batch, shares: Floats) -> Played:
    return finish(batch, lambda step: at_next_bar(batch, shares))


def _steepest_slope(program: Program) -> Floats:
    """A price per share that outweighs every other."""
    own = np.abs(program.linear) + 2 * program.curve * program.room ** (program.power - 1) + program.quadratic
    return np.asarray(4 * (own.max(axis=1) + program.transient + program.risk.sum(axis=1)) + 1)


def _program(batch: Batch) -> Program:
    room, linear, curve, quadratic, risk, transient = _terms(batch.bars, batch.rules, batch.slots)
    power = 1.5 if batch.rules["impact"][0] == SQRT else 2.0
    even = room[:, :-1] / room[:, :-1].sum(axis=1, keepdims=True).clip(1.0)
    typical = (np.abs(linear[:, :-1]) * even + curve[:, :-1] * even**power + risk[:, :-1] / 3).sum(axis=1)
    scale = np.maximum(typical + transient + quadratic[:, -1], 1e-3 * np.abs(linear[:, -1]) + 1e-12)[:, None]
    linear, curve, quadratic, risk = (terms / scale for terms in (linear, curve, quadratic, risk))
    return Program(room, linear, curve, quadratic, risk, transient / scale[:, 0], power, batch.rules["decay"][0])


@compiled
def _terms(
    bars: Bars, all_rules: NDArray[np.void], slots: Slots
) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats]:
    """The kernel's costs for each share of the order, as ``Program`` takes them."""
    rules: Record = all_rules[0]
    room, linear, curve, quadratic, risk = np.zeros((5, len(slots.jobs), slots.tapes.shape[2] + 1))
    transient = np.zeros(len(slots.jobs))
    for slot in range(len(slots.jobs)):
        job: Record = slots.jobs[slot]
        episode: Record = slots.episodes[slot]
        arrival, amount = episode.arrival, job.amount
        for bar in range(job.first_bar, job.end_bar):
            price = bars.price[job.row, bar]
            room[slot, bar] = min(slots.tapes[slot, ROOM, bar] / amount, 2.0)
            linear[slot, bar] = price * (half_spread(bars, job, bar) + job.fee)
            linear[slot, bar] += rules.drift_weight * job.side * (price - arrival)
            curve[slot, bar] = slots.tapes[slot, CURVE, bar] * (np.sqrt(amount) if rules.impact == SQRT else amount)
            risk[slot, bar] = holding_risk(bars, rules, job, arrival, bar) * amount
        fading, lasting = move_per_share(rules, job, arrival)
        charge, move = unfilled_charge(bars, rules, job, arrival)
        transient[slot] = fading * amount
        # Permanent impact costs lasting × filled² / 2 on any schedule, so it depends on the unfilled share alone.
        room[slot, -1], quadratic[slot, -1] = 2.0, lasting * amount
        linear[slot, -1] = charge + rules.drift_weight * move - lasting * amount
    return room, linear, curve, quadratic, risk, transient
