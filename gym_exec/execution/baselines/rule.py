"""What every baseline but hindsight is: a quantity for each step that is linear in the shares still open.

That one form can be played in a batch, followed in a user's env, and fitted with exact gradients. The rules here
need no fitting, and ``fitted.py`` has the others.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Floats, Ints, Records
from gym_exec.errors import ArgumentError
from gym_exec.execution.envs.batch import CHOICES, ORDER_BYTES, BarBatch, between
from gym_exec.execution.envs.scenario import Scenario
from gym_exec.execution.kernel.agent_view import FLAT_OUT, TILT_SLOPE
from gym_exec.execution.kernel.gradients import MARGINAL, trace_episodes
from gym_exec.execution.kernel.records import EPISODE, PARENT_ORDER, PARTICIPATION, SHARES
from gym_exec.order_env.interface import Played

_MOST_ASKED_BY_RATE = 4  # times what is unsent; shares that are fixed before the bar cannot pass that itself


class Controls(NamedTuple):
    """By order and step. A step asks for shares × what is open − offsets, and for at least its floor."""

    shares: Floats
    offsets: Floats
    floors: Floats | None = None

    def quantities(self, batch: BarBatch) -> Floats:
        at = np.arange(batch.size), batch.slots.episodes["step"]
        floors = 0 if self.floors is None else self.floors[at]
        return np.asarray(np.maximum(self.shares[at] * batch.unsent - self.offsets[at], floors))


class Rule:
    rule_changes: ClassVar[dict[str, Any]] = {}  # how it trades otherwise than the agent

    def controls(self, batch: BarBatch) -> Controls:
        """For a batch that has begun an order in each slot. A step's may use only the bars before it."""
        raise NotImplementedError

    def weights(self, scenario: Scenario, orders: Records) -> Floats | None:
        """By order and bar, if it slices a step by something else than the forecast."""
        return None

    def begin(self, scenario: Scenario, orders: Records) -> BarBatch:
        return BarBatch.of_each(scenario, orders, self.weights(scenario, orders), action=SHARES, **self.rule_changes)

    def __call__(self, scenario: Scenario, orders: Records) -> Played:
        batch = self.begin(scenario, orders)
        controls = self.controls(batch)
        while not batch.done.all():
            batch.step(controls.quantities(batch))
        return batch.played()

    def follower(self, batch: BarBatch) -> Callable[[], NDArray[Any]]:
        """Gives the actions that come nearest to this rule in an env's running episodes."""
        if self.rule_changes.get("slicing") == PARTICIPATION and not batch.follows_volume:
            raise ArgumentError("This baseline follows the volume inside each bar. Use slicing='participation'.")
        known = Controls(*np.zeros((3, *batch.tables.steps[: batch.size].shape)))
        known_for, n_begun = np.zeros(batch.size, PARENT_ORDER), -1

        def actions() -> NDArray[Any]:
            nonlocal known_for, n_begun
            if n_begun != batch.n_begun:
                orders = batch.running_orders
                if (is_new := orders.view(ORDER_BYTES) != known_for.view(ORDER_BYTES)).any():
                    fresh = self.controls(BarBatch.of_each(batch.scenario, orders[is_new], action=SHARES))
                    for table, rows in zip(known, fresh, strict=True):
                        table[is_new] = 0 if rows is None else rows  # type: ignore[index]
                known_for, n_begun = orders, batch.n_begun
            return _nearest_actions(batch, known.quantities(batch), known_for["amount"])

        return actions


def _nearest_actions(batch: BarBatch, quantities: Floats, amounts: Floats) -> NDArray[Any]:
    """The reverse of the kernel's ``step_quantity``."""
    action, unsent, pace = batch.scenario.settings.action, batch.unsent, batch.next_steps["pace"]
    if action in CHOICES:
        unit = pace * unsent if action == "discrete" else amounts
        most = unsent * _MOST_ASKED_BY_RATE if batch.follows_volume else unsent
        sent = np.minimum(np.minimum(CHOICES[action], FLAT_OUT) * unit[:, None], most[:, None])
        misses = np.where(batch.action_masks(), np.abs(sent - quantities[:, None]), np.inf)
        return np.asarray(misses.argmin(axis=1))
    if action == "fraction":
        return np.minimum(quantities / amounts, 1.0)
    shares = quantities / np.maximum(unsent, 1e-300)
    if action == "tilt":
        return np.asarray(np.clip(np.log(np.maximum(shares / pace, 1e-300)) / TILT_SLOPE, -1, 1))
    if batch.follows_volume:
        root = np.sqrt(np.minimum(shares / pace, FLAT_OUT))
        return np.asarray((root - 1) / (root + 1))
    steepness = -np.log2(pace.clip(max=1 - 1e-12))
    return np.where(pace < 1, 2 * np.minimum(shares, 1) ** (1 / steepness) - 1, 0.0)


def mean_objective_and_slopes(batch: BarBatch, controls: Controls) -> tuple[float, Floats, Floats]:
    """In bps, with its derivatives by the shares and by the offsets. The batch's orders lose their lots."""
    batch.tables.orders["lot"] = 0
    scratch = (np.zeros((1, batch.tables.steps.shape[1]), kind) for kind in (EPISODE, MARGINAL))
    objectives, by_share, by_offset = trace_episodes(batch.rules, batch.tables, *controls[:2], *scratch)
    return float(objectives.mean()), by_share / batch.size, by_offset / batch.size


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
        ahead, later = (_over_steps(weights, steps[edge], end) for edge in ("start", "stop"))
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
        weights[slots, orders["cutoff_bar"]] += np.where(orders["cutoff_bar"] >= 0, auctions, 0.0)
        return weights


class PercentOfVolume(Rule):
    """Takes a share of each bar, or of the one before if shares are fixed before the bar. The last step catches up."""

    rule_changes = {"bars_per_step": 1}  # noqa: RUF012

    def __init__(self, rate: float) -> None:
        self._rate = rate

    def controls(self, batch: BarBatch) -> Controls:
        steps, orders = batch.tables.steps, batch.orders
        volume = np.where(steps["stop"] > steps["start"], 1 / np.maximum(steps["rate_per_share"], 1e-300), 0.0)
        if not batch.follows_volume:
            since = steps["start"] - (steps["stop"] - steps["start"])
            seen = _over_steps(batch.scenario.bars.volume[orders["row"]], since.clip(0), steps["start"])
            volume = np.where(since >= orders["open_bar"][:, None], seen, volume)
        last_bar, length = orders["end_bar"] - 1, batch.scenario.settings.bars_per_step
        in_last_step = steps["start"] >= (last_bar - (last_bar - orders["first_bar"]) % length)[:, None]
        return Controls(steps["pace"] * in_last_step, np.zeros_like(volume), self._rate * volume)


def _over_steps(values: Floats, start: Ints, stop: Ints) -> Floats:
    """From values by order and bar to their sums over ranges of bars, by order and step."""
    totals = np.pad(np.cumsum(values, axis=1, dtype=float), ((0, 0), (1, 0)))
    return np.asarray(np.take_along_axis(totals, stop, axis=1) - np.take_along_axis(totals, start, axis=1))
