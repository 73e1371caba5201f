"""Baselines that need no fitting."""

import numpy as np

from gym_exec._arrays import Floats, Records
from gym_exec.execution.baselines.rule import Controls, Rule, over_steps
from gym_exec.execution.envs.batch import BarBatch, between
from gym_exec.execution.envs.scenario import Scenario


class OnSchedule(Rule):
    def controls(self, batch: BarBatch) -> Controls:
        steps = batch.tables.steps
        planned = batch.orders["amount"][:, None] * steps["forecast_left"] * (1 - steps["pace"])
        return Controls(np.ones_like(planned), planned)


class Vwap(OnSchedule):
    """Spreads a backlog over the day, as the action 0 does. A rate that did so would end short on every quiet day."""

    def controls(self, batch: BarBatch) -> Controls:
        pace = batch.tables.steps["pace"].copy()
        return super().controls(batch) if batch.follows_volume else Controls(pace, np.zeros_like(pace))


class Twap(Rule):
    """Follows weights of its own. It spreads a backlog over the day, or under participation sends it at once."""

    def weights(self, scenario: Scenario, orders: Records) -> Floats:
        return np.ones((len(orders), scenario.market.n_bars))

    def _weights_as_sent(self, scenario: Scenario, orders: Records) -> Floats:
        return self.weights(scenario, orders)

    def controls(self, batch: BarBatch) -> Controls:
        steps, weights = batch.tables.steps, self._weights_as_sent(batch.scenario, batch.orders)
        end = np.broadcast_to(batch.orders["end_bar"][:, None], steps.shape)
        ahead, later = (over_steps(weights, steps[edge], end) for edge in ("start", "stop"))
        if batch.follows_volume:
            return Controls(np.ones_like(later), batch.orders["amount"][:, None] * later / ahead[:, :1])
        return Controls(1 - later / np.maximum(ahead, 1e-300), np.zeros_like(later))


class AlmgrenChriss(Twap):
    """Holds sinh(urgency × (1 − t)) / sinh(urgency) of the order, with t the share of the forecast volume gone by."""

    def __init__(self, urgency: float) -> None:
        self._urgency = urgency

    def weights(self, scenario: Scenario, orders: Records) -> Floats:
        forecast = scenario.bars.forecast[orders["row"]].astype(float)
        forecast *= between(orders["first_bar"], orders["end_bar"], forecast)
        forecast /= forecast.sum(axis=1, keepdims=True)
        time_left = 1 - forecast.cumsum(axis=1) + forecast / 2
        return np.asarray(np.cosh(self._urgency * time_left) * np.sinh(self._urgency * forecast / 2))

    def _weights_as_sent(self, scenario: Scenario, orders: Records) -> Floats:
        """A separate auction's part of the last bar is sent at the cut-off, or not at all."""
        weights, slots = self.weights(scenario, orders), np.arange(len(orders))
        auctions = weights[slots, orders["end_bar"] - 1] * orders["auction_forecast"]
        weights[slots, orders["end_bar"] - 1] -= auctions
        weights[slots, orders["cutoff_bar"]] += auctions * (orders["cutoff_bar"] >= 0)
        return weights


class PercentOfVolume(Rule):
    """Takes a share of each bar, or of the one before if shares are fixed before the bar. The last step catches up."""

    rule_changes = {"bars_per_step": 1}  # noqa: RUF012

    def __init__(self, rate: float) -> None:
        self._rate = rate

    def controls(self, batch: BarBatch) -> Controls:
        steps, orders = batch.tables.steps, batch.orders
        volume = 1 / np.maximum(steps["rate_per_share"], 1e-300) * (steps["stop"] > steps["start"])
        if not batch.follows_volume:
            since = 2 * steps["start"] - steps["stop"]
            seen = over_steps(batch.scenario.bars.volume[orders["row"]], since.clip(0), steps["start"])
            volume = np.where(since >= orders["open_bar"][:, None], seen, volume)
        last_bar, length = orders["end_bar"] - 1, batch.scenario.settings.bars_per_step
        in_last_step = steps["start"] >= (last_bar - (last_bar - orders["first_bar"]) % length)[:, None]
        return Controls(steps["pace"] * in_last_step, np.zeros_like(volume), self._rate * volume)
