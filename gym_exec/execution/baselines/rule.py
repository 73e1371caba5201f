"""What every baseline but hindsight is: a quantity for each step that is linear in the shares still open.

That one form can be played in a batch, followed in a user's env, and fitted with exact gradients.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from gym_exec._arrays import Floats, Records
from gym_exec.errors import ArgumentError
from gym_exec.execution.envs.actions import nearest_actions
from gym_exec.execution.envs.batch import BarBatch
from gym_exec.execution.envs.scenario import Scenario
from gym_exec.execution.kernel.gradients import MARGINAL, trace_episodes
from gym_exec.execution.kernel.records import EPISODE, PARTICIPATION, SHARES
from gym_exec.order_env.interface import Played

_ORDER_KEY = ["row", "first_bar", "end_bar", "side", "amount", "on_close"]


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
        known_for = np.zeros_like(batch.running_orders[_ORDER_KEY])

        def actions() -> NDArray[Any]:
            orders = batch.running_orders
            if (is_new := orders[_ORDER_KEY] != known_for).any():
                fresh = self.controls(BarBatch.of_each(batch.scenario, orders[is_new], action=SHARES))
                for table, rows in zip(known, fresh, strict=True):
                    table[is_new] = 0 if rows is None else rows  # type: ignore[index]
                known_for[:] = orders[_ORDER_KEY]
            masks = batch.action_masks if batch.scenario.settings.action in ("discrete", "quarters") else None
            wanted, steps = known.quantities(batch), batch.next_steps
            return nearest_actions(batch.scenario.settings, wanted, batch.unsent, orders["amount"], steps, masks)

        return actions


def mean_objective_and_slopes(batch: BarBatch, controls: Controls) -> tuple[float, Floats, Floats]:
    """In bps, with its derivatives by the shares and by the offsets. The batch's orders lose their lots."""
    batch.tables.orders["lot"] = 0
    scratch = (np.zeros((1, batch.tables.steps.shape[1]), kind) for kind in (EPISODE, MARGINAL))
    objectives, by_share, by_offset = trace_episodes(batch.rules, batch.tables, *controls[:2], *scratch)
    return float(objectives.mean()), by_share / batch.size, by_offset / batch.size


def minimise(
    function: Callable[[Floats], tuple[float, Floats]], start: Floats, bounds: list[tuple[float, float]], calls: int
) -> Floats:
    """``function`` gives an objective and its gradient. It stops within a hundredth of a per cent of the least."""
    scale: list[float] = []

    def scaled(parameters: Floats) -> tuple[float, Floats]:
        value, gradient = function(parameters)
        scale[:] = scale or [len(start) / max(abs(value), 1e-3)]  # which gives the optimiser a curvature near 1
        return value * scale[0], gradient * scale[0]

    options = {"maxfun": calls, "maxiter": calls, "ftol": 1e-5}
    return minimize(scaled, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x  # type: ignore[call-overload, no-any-return]


def over_steps(values: Floats, start: NDArray[np.int64], stop: NDArray[np.int64]) -> Floats:
    """From values by order and bar to their sums over ranges of bars, by order and step."""
    totals = np.pad(np.cumsum(values, axis=1, dtype=float), ((0, 0), (1, 0)))
    return np.asarray(np.take_along_axis(totals, stop, axis=1) - np.take_along_axis(totals, start, axis=1))


def before_steps(values: Floats, steps: Records) -> Floats:
    """From values by order and bar to that of the bar before each step, or 0 at the day's first bar."""
    return np.take_along_axis(np.pad(values, ((0, 0), (1, 0))), steps["start"], axis=1)
