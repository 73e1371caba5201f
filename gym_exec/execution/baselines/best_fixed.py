"""The best fixed schedule: one tilt of the forecast's pace for each step, the same for every order.

With a tilt t, the next step weighs exp(t) times its forecast against the steps after it. Where caps or empty
bars leave an order behind that curve, each step also sends a fixed share of the backlog. A schedule is an array of the
tilts, then the log-odds of that share.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from gym_exec._jit import compiled, kernel
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.kernel.fills import step_end, total, work_step
from gym_exec.execution.kernel.liquidity import unfilled_charge
from gym_exec.execution.kernel.records import SHARE_OF_LEFT, Bars, Floats, Record, Slots
from gym_exec.execution.playback import Jobs, Played, at_next_bar, begin, finish

_SMOOTHING_CHOICES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 0.0)
_LARGEST_TILT = 12.0
_TINY = 1e-100
_NUDGE = 1e-7  # of the order, or of the step's quantity


class BestFixed:
    """Minimises the mean objective of ``training``. The last third of its dates chooses how smooth the tilts are."""

    def __init__(self, problem: Problem, training: Jobs) -> None:
        self._problem = problem
        self._n_tilts = max(int(_decisions(problem, training).max()), 1)
        # A market's average drift helps one side and hurts the other, and no policy should get credit for finding it.
        by_side = problem.settings.drift_weight > 0 and len(np.unique(training["side"])) == 2
        groups = [training[training["side"] == side] for side in (-1, 1)] if by_side else [training]
        self.schedules = np.array([self._fit(jobs) for jobs in groups])

    def __call__(self, jobs: Jobs, more_by_bar: Floats | None = None) -> Played:
        """``more_by_bar`` adds a tilt of each job's own to the step that starts at a bar."""
        batch = begin(self._problem, jobs, action=SHARE_OF_LEFT)
        group = (jobs["side"] > 0) * (len(self.schedules) - 1)
        tilts, catch_up = self.schedules[group[:, None], self._places(jobs)], expit(self.schedules[group, -1])
        episodes, planned = batch.slots.episodes, jobs["amount"].copy()

        def act(step: int) -> Floats:
            more = 0.0 if more_by_bar is None else at_next_bar(batch, more_by_bar)
            pace, left = episodes["pace"], episodes["left"] - episodes["rounded_off"]
            kept = (1 - pace) / (pace * np.exp(tilts[:, step] + more) + 1 - pace)
            on_plan = planned / np.maximum(left, np.maximum(planned, _TINY))
            planned[:] *= kept
            return np.asarray(1 - kept * (1 - catch_up + catch_up * on_plan))

        return finish(batch, act)

    def _places(self, jobs: Jobs) -> NDArray[np.int64]:
        """Which tilt each step of each job takes. A shorter window passes through the same tilts, faster."""
        decisions = _decisions(self._problem, jobs)[:, None]
        progress = np.minimum(np.arange(decisions.max() + 1) / np.maximum(decisions - 1, 1), 1)
        places: NDArray[np.int64] = np.rint(progress * (self._n_tilts - 1)).astype(np.int64)
        return places

    def _fit(self, jobs: Jobs) -> Floats:
        schedule, smoothing = np.append(np.zeros(self._n_tilts), -np.log(self._n_tilts / 4)), 0.0
        dates = np.unique(jobs["date_index"])
        if len(dates) >= 3:
            is_held_out = jobs["date_index"] >= dates[len(dates) * 2 // 3]
            fitted, held_out = (
                _MeanObjective(self._problem, jobs[part], self._places(jobs[part]))
                for part in (~is_held_out, is_held_out)
            )
            best = np.inf
            for choice in _SMOOTHING_CHOICES:
                trial = fitted.minimise(schedule, choice)
                if (score := held_out(trial)[0]) > best + 1e-4 * abs(best):
                    break
                best, schedule, smoothing = min(score, best), trial, choice
        return _MeanObjective(self._problem, jobs, self._places(jobs)).minimise(schedule, smoothing)


def _decisions(problem: Problem, jobs: Jobs) -> NDArray[np.int64]:
    """Steps but the last, which asks for all that is left."""
    return np.asarray((jobs["end_bar"] - jobs["first_bar"] - 1) // problem.settings.bars_per_step)


class _MeanObjective:
    def __init__(self, problem: Problem, jobs: Jobs, places: NDArray[np.int64]) -> None:
        self._batch, self._places = begin(problem, jobs, action=SHARE_OF_LEFT), places
        self._batch.slots.jobs["lot"] = 0  # whole lots make the objective a staircase, with no slope to follow

    def __call__(self, schedule: Floats) -> tuple[float, Floats]:
        """In bps, with its gradient."""
        batch = self._batch
        values, by_tilt, by_catch_up = objectives_and_slopes(
            batch.bars, batch.rules, batch.slots, schedule[self._places], schedule[-1]
        )
        gradient = np.bincount(self._places.ravel(), by_tilt.ravel(), len(schedule) - 1)
        return float(values.mean()), np.append(gradient, by_catch_up.sum()) / batch.size

    def minimise(self, start: Floats, smoothing: float) -> Floats:
        # Each tilt moves 1/n of the order, so this scale gives the optimiser a curvature near 1.
        n_tilts = len(start) - 1
        scale = n_tilts / max(abs(self(np.zeros_like(start))[0]), 1e-3)
        weight = smoothing * n_tilts**2

        def penalised(schedule: Floats) -> tuple[float, Floats]:
            value, gradient = self(schedule)
            rises = np.diff(schedule[:-1])
            bends = np.diff(rises, prepend=0.0, append=[0.0, 0.0])
            return scale * value + weight * float(rises @ rises) / 2, scale * gradient - weight * bends

        bounds = [(-_LARGEST_TILT, _LARGEST_TILT)] * len(start)
        return minimize(
            penalised,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"maxiter": 100, "maxfun": 130, "ftol": 1e-8},
        ).x


@kernel
def _step(
    bars: Bars,
    rules: Record,
    job: Record,
    tape: Floats,
    arrival: float,
    start: int,
    quantity: float,
    left: float,
    standing: float,
    scratch: Floats,
) -> tuple[float, float, float]:
    """The step's objective, and the ``left`` and ``standing`` after it."""
    shares, _, standing, _, cost, move, risk = work_step(
        bars, rules, job, tape, arrival, start, quantity, left, 0.0, standing, scratch
    )
    return cost + rules.drift_weight * move + risk, max(left - shares, 0.0), standing


@compiled
def objectives_and_slopes(
    bars: Bars, all_rules: NDArray[np.void], slots: Slots, tilts: Floats, catch_up_odds: float
) -> tuple[Floats, Floats, Floats]:
    """Each slot's objective in bps, and its derivatives by each step's tilt and by the log-odds of catching up.

    A pass forward notes the state before every step. A pass backward nudges each step's inputs and carries back what
    one more open share, one more planned share and one more standing share cost from there on.
    """
    rules: Record = all_rules[0]
    catch_up = 1 / (1 + np.exp(-catch_up_odds))
    values, by_tilt, by_catch_up = np.zeros(len(tilts)), np.zeros(tilts.shape), np.zeros(len(tilts))
    kept, quantities, lefts, plans, standings, costs = np.zeros((6, tilts.shape[1] + 1))
    for slot in range(len(tilts)):
        job: Record = slots.jobs[slot]
        episode: Record = slots.episodes[slot]
        tape, scratch, arrival = slots.tapes[slot], slots.fills[slot, 0], episode.arrival
        starts = range(job.first_bar, job.end_bar, rules.bars_per_step)
        lefts[0], plans[0], standings[0], later = job.amount, job.amount, 0.0, episode.forecast_total
        for k, start in enumerate(starts):
            forecast = total(bars.forecast[job.row][start : step_end(rules, job, start)])
            weight, later = forecast * np.exp(tilts[slot, k]), later - forecast
            kept[k] = later / (weight + later) if k < len(starts) - 1 else 0.0
            quantities[k] = max(lefts[k] - kept[k] * (lefts[k] - catch_up * (lefts[k] - plans[k])), 0.0)
            plans[k + 1] = plans[k] * kept[k]
            costs[k], lefts[k + 1], standings[k + 1] = _step(
                bars, rules, job, tape, arrival, start, quantities[k], lefts[k], standings[k], scratch
            )

        charge, move = unfilled_charge(bars, rules, job, arrival)
        per_left, per_plan, per_standing = charge + rules.drift_weight * move, 0.0, 0.0
        to_bps, nudge = 1e4 / (job.amount * arrival), _NUDGE * job.amount
        values[slot] = (total(costs[: len(starts)]) + lefts[len(starts)] * per_left) * to_bps
        for k in range(len(starts) - 1, -1, -1):
            less = _NUDGE * quantities[k]  # downward, since a step cannot send more than is left
            by_quantity = by_left = by_standing = 0.0
            for nudged in range(3 if rules.decay > 0 else 2):
                cost, left, standing = _step(
                    bars, rules, job, tape, arrival, job.first_bar + k * rules.bars_per_step,
                    quantities[k] - (nudged == 0) * less, lefts[k] + (nudged == 1) * nudge,
                    standings[k] + (nudged == 2) * nudge, scratch,
                )  # fmt: skip
                change = (
                    cost - costs[k] + per_left * (left - lefts[k + 1]) + per_standing * (standing - standings[k + 1])
                )
                if nudged == 0:
                    by_quantity = -change / (less + _TINY)
                elif nudged == 1:
                    by_left = change / nudge
                else:
                    by_standing = change / nudge
            backlog = lefts[k] - plans[k]
            by_kept = per_plan * plans[k] - by_quantity * (lefts[k] - catch_up * backlog)
            by_tilt[slot, k] = -by_kept * kept[k] * (1 - kept[k]) * to_bps
            by_catch_up[slot] += by_quantity * kept[k] * backlog * catch_up * (1 - catch_up) * to_bps
            per_left = by_left + by_quantity * (1 - kept[k] * (1 - catch_up))
            per_plan, per_standing = (per_plan - by_quantity * catch_up) * kept[k], by_standing
    return values, by_tilt, by_catch_up
