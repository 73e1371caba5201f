"""Baselines that react to the volume that they have seen."""

import numpy as np
from scipy.signal import lfilter

from gym_exec._arrays import Floats, Records
from gym_exec.execution.baselines.best_fixed import BestFixed
from gym_exec.execution.baselines.rule import Controls, Rule, before_steps, mean_objective_and_slopes, minimise
from gym_exec.execution.envs.batch import BarBatch, between
from gym_exec.execution.envs.scenario import Scenario
from gym_exec.execution.envs.signals import fading_mean, sum_ahead
from gym_exec.execution.kernel.agent_view import OBSERVATION_NAMES
from gym_exec.execution.kernel.records import PARTICIPATION
from gym_exec.market.bars.figures import volume_residuals

_MIDDLE_HALF_LIFE_BARS = 10
_GAINS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5)
_LEVEL_HALF_LIFE_BARS = 90
_LEVEL_PRIOR = 0.03  # of a day's volume, seen and expected alike, so that the first bars do not decide the level
_AUCTION_TERM = 3.0  # it acts in one step alone, so this gives its number as much pull as the others have
_OPENING_TERM, _OPENING_BARS = 3.0, 10
_TERMS = ("constant", "quietness", "lateness", "auction", "opening", "size", "last_surprise")
_LARGEST_WEIGHT = 3.0


class AdaptiveVwap(Rule):
    """Predicts the next step's mean log volume surprise less that of the steps after it; empty bars count for nothing.

    It starts from ``best_fixed``, and the training orders choose how much of the prediction to follow. So a learned
    policy gets no credit for a schedule and a regression put together.
    """

    def __init__(self, scenario: Scenario, training: Records, schedule: BestFixed) -> None:
        self._schedule, length = schedule, scenario.settings.bars_per_step
        batch = self.begin(scenario, training)
        steps, terms = batch.tables.steps, self._terms(batch)
        residuals, is_known = volume_residuals(scenario.market, training["row"])
        weights = (is_known & between(training["first_bar"], training["end_bar"], residuals)).astype(float)

        def next_and_later(values: Floats) -> tuple[Floats, Floats]:
            at = steps["start"].clip(max=values.shape[1] - 1)
            near, whole = (np.take_along_axis(sum_ahead(values, count), at, axis=1) for count in (length, None))
            return near, whole - near

        (count_next, count_later), (sum_next, sum_later) = next_and_later(weights), next_and_later(weights * residuals)
        used = (steps["stop"] > steps["start"]) & (count_next > 0) & (count_later > 0)
        target = sum_next[used] / count_next[used] - sum_later[used] / count_later[used]
        fitted = np.linalg.lstsq(terms[used], target)[0]
        tilts = terms @ fitted
        objectives = [mean_objective_and_slopes(batch, schedule.controls(batch, tilts * gain))[0] for gain in _GAINS]
        self.coefficients = fitted * _GAINS[int(np.argmin(objectives))]

    def controls(self, batch: BarBatch) -> Controls:
        return self._schedule.controls(batch, self._terms(batch) @ self.coefficients)

    def _terms(self, batch: BarBatch) -> Floats:
        """The surprise of about the last step, of a longer stretch, and of the day so far, as each step starts."""
        residuals, is_known = volume_residuals(batch.scenario.market, batch.orders["row"])
        length = batch.scenario.settings.bars_per_step
        means = (
            fading_mean(residuals, is_known, life) for life in (length / 3, _MIDDLE_HALF_LIFE_BARS + length, np.inf)
        )
        return np.stack([before_steps(mean, batch.tables.steps) for mean in means], axis=-1)


class Tracker(Rule):
    """Participates inside the bar at the rate k × what is open / (the forecast volume left × level^w).

    The level is the volume seen over the volume expected, with both sums fading. The training orders choose k and w.
    Further terms in the rate's logarithm are used if the validation orders gain by them. One lets k grow as the
    forecast runs out. Under the propagator, three more follow the start of the order, its size and the last step's
    volume. Where there is a separate auction, one scales what is committed to it.
    """

    rule_changes = {"slicing": PARTICIPATION}  # noqa: RUF012

    def __init__(self, parameters: Floats) -> None:
        """A weight for each of ``_TERMS``."""
        self.parameters = parameters

    @classmethod
    def fit(cls, scenario: Scenario, training: Records, validation: Records) -> "Tracker":
        start = cls(np.pad([0.1, 0.9], (0, len(_TERMS) - 2)))
        batch = start.begin(scenario, training)
        terms, pace = start._terms(batch), batch.tables.steps["pace"].copy()

        def fitted(names: list[str], rule: Tracker, calls: int, held: str | None = None) -> Tracker:
            used = sorted(map(_TERMS.index, names))
            own_terms, parameters = terms[..., used], rule.parameters.copy()

            def objective(weights: Floats) -> tuple[float, Floats]:
                shares = pace * np.exp(own_terms @ weights)
                value, by_share, _ = mean_objective_and_slopes(batch, Controls(shares, np.zeros_like(shares)))
                return value, np.tensordot(by_share * shares, own_terms, 2)

            bounds = [(0.0, 0.0) if _TERMS[term] == held else (-_LARGEST_WEIGHT, _LARGEST_WEIGHT) for term in used]
            parameters[used] = minimise(objective, parameters[used], bounds, calls)
            return cls(parameters)

        names = ["constant", "quietness", "lateness", *["auction"] * bool((training["cutoff_bar"] >= 0).any())]
        rules = [fitted(names, start, 12, held="lateness")]
        rules.append(fitted(names, rules[-1], 12))
        if scenario.settings.impact == "propagator":
            rules.append(fitted([*names, "opening", "size", "last_surprise"], rules[-1], 25))
        return min(rules, key=lambda rule: rule(scenario, validation).figures["objective_bps"].mean())

    def controls(self, batch: BarBatch) -> Controls:
        shares = batch.tables.steps["pace"] * np.exp(self._terms(batch) @ self.parameters)
        return Controls(shares, np.zeros_like(shares))

    def _terms(self, batch: BarBatch) -> Floats:
        """By order, step and term."""
        orders, bars, steps = batch.orders, batch.scenario.bars, batch.tables.steps
        fading, day_volume = [1, -(0.5 ** (1 / _LEVEL_HALF_LIFE_BARS))], orders["day_volume"][:, None]
        seen, expected = (
            before_steps(lfilter([1], fading, shares), steps) + _LEVEL_PRIOR
            for shares in (bars.volume[orders["row"]] / day_volume, bars.forecast[orders["row"]].astype(float))
        )
        has_history = orders["has_history"][:, None]  # without it there is no volume to expect
        since_start = np.maximum(steps["start"] - orders["first_bar"][:, None], 0)
        terms = {
            "constant": np.ones_like(seen),
            "quietness": np.log(expected / seen) * has_history,
            "lateness": -np.log(steps["forecast_left"] + 0.01) / 3,
            "auction": _AUCTION_TERM * (steps["auction_share"] > 0),
            "opening": _OPENING_TERM * np.exp(-since_start / _OPENING_BARS),
            "size": batch.tables.views[..., OBSERVATION_NAMES.index("order_size")],
            "last_surprise": batch.tables.views[..., OBSERVATION_NAMES.index("surprise_last")] * has_history,
        }
        return np.stack([terms[name] for name in _TERMS], axis=-1)
