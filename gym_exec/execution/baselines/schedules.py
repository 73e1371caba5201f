"""Baselines that need no fitting."""

from typing import Any

import numpy as np

from gym_exec.execution.envs.problem import Problem, read_only
from gym_exec.execution.kernel.records import FRACTION, PACE, Floats
from gym_exec.execution.playback import Jobs, Played, at_next_bar, begin, between, finish


def vwap(problem: Problem, jobs: Jobs) -> Played:
    return finish(begin(problem, jobs, action=PACE), lambda step: np.zeros(len(jobs)))


def twap(problem: Problem, jobs: Jobs) -> Played:
    return _follow(problem, jobs, np.ones((len(jobs), problem.market.n_bars)))


def almgren_chriss(problem: Problem, urgency: float, jobs: Jobs) -> Played:
    """Holds sinh(urgency × (1 − t)) / sinh(urgency) of the order, with t the share of the forecast volume gone by."""
    forecast = problem.bars.forecast[jobs["row"]].astype(float)
    forecast *= between(jobs["first_bar"], jobs["end_bar"], forecast)
    forecast /= forecast.sum(axis=1, keepdims=True)
    time_left = 1 - forecast.cumsum(axis=1) + forecast / 2
    return _follow(problem, jobs, np.cosh(urgency * time_left) * np.sinh(urgency * forecast / 2))


def pov(problem: Problem, rate: float, jobs: Jobs) -> Played:
    """Asks each bar for a share of the one before, since its own volume is not yet known. The last step catches up."""
    rows, length = jobs["row"], problem.settings.bars_per_step
    seen = np.roll(problem.bars.volume[rows], 1, axis=1)
    seen[np.arange(len(jobs)), jobs["open_bar"]] = problem.bars.forecast[rows, jobs["open_bar"]] * jobs["day_volume"]
    last_step_from = jobs["end_bar"] - 1 - (jobs["end_bar"] - 1 - jobs["first_bar"]) % length
    batch = begin(problem, jobs, action=FRACTION, bars_per_step=1)
    episodes = batch.slots.episodes

    def act(step: int) -> Floats:
        catch_up = episodes["left"] * episodes["pace"] * (episodes["bar"] >= last_step_from)
        return np.asarray(np.maximum(rate * at_next_bar(batch, seen), catch_up) / jobs["amount"])

    return finish(batch, act)


def _follow(problem: Problem, jobs: Jobs, weights: Floats) -> Played:
    """``vwap`` with other weights in the forecast's place, so that steps, slices and caps all work alike."""
    by_row = {name: array for name, array in problem.bars._asdict().items() if name != "volatility_shape"}
    gathered: dict[str, Any] = {name: array[jobs["row"]] for name, array in by_row.items() if array.size}
    gathered["forecast"] = weights.astype(np.float32)
    bars = read_only(problem.bars._replace(**gathered))
    renumbered = jobs.copy()
    renumbered["row"] = np.arange(len(jobs))
    return finish(begin(problem, renumbered, bars=bars, action=PACE), lambda step: np.zeros(len(jobs)))
