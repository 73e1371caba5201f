"""VWAP that leans into volume: a three-term regression on past volume surprises tilts the best fixed schedule."""

import numpy as np

from gym_exec.execution.baselines.best_fixed import BestFixed
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.envs.signals import fading_mean, sum_ahead
from gym_exec.execution.kernel.records import Floats
from gym_exec.execution.playback import Jobs, Played, between
from gym_exec.market.cross_section import volume_residuals

_MIDDLE_HALF_LIFE_BARS = 10
_GAINS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5)


class AdaptiveVwap:
    """Predicts the next step's mean log volume surprise less that of the steps after it; empty bars count for nothing.

    It starts from ``best_fixed``, and the training orders choose how much of the prediction to follow. So a learned
    policy gets no credit for a schedule and a regression put together.
    """

    def __init__(self, problem: Problem, training: Jobs, schedule: BestFixed) -> None:
        self._problem, self._length, self._schedule = problem, problem.settings.bars_per_step, schedule
        residuals, is_known = volume_residuals(problem.market, training["row"])
        in_window = between(training["first_bar"], training["end_bar"], residuals)
        weights = (is_known & in_window).astype(float)
        count_next, sum_next = (sum_ahead(values, self._length) for values in (weights, weights * residuals))
        count_later, sum_later = sum_ahead(weights) - count_next, sum_ahead(weights * residuals) - sum_next
        starts_step = (np.arange(residuals.shape[1]) - training["first_bar"][:, None]) % self._length == 0
        used = in_window & starts_step & (count_next > 0) & (count_later > 0)
        target = sum_next[used] / count_next[used] - sum_later[used] / count_later[used]
        terms = self._terms(training)
        fitted = np.linalg.lstsq(terms[used], target)[0]
        objectives = [schedule(training, terms @ fitted * gain).figure("objective_bps").mean() for gain in _GAINS]
        self.coefficients = fitted * _GAINS[int(np.argmin(objectives))]

    def __call__(self, jobs: Jobs) -> Played:
        return self._schedule(jobs, self._terms(jobs) @ self.coefficients)

    def _terms(self, jobs: Jobs) -> Floats:
        """The surprise of about the last step, of a longer stretch, and of the day so far, as known before each bar."""
        residuals, is_known = volume_residuals(self._problem.market, jobs["row"])
        half_lives = (self._length / 3, _MIDDLE_HALF_LIFE_BARS + self._length, np.inf)
        means = np.stack([fading_mean(residuals, is_known, half_life) for half_life in half_lives], axis=-1)
        return np.pad(means[:, :-1], ((0, 0), (1, 0), (0, 0)))
