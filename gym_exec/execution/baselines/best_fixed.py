"""The best fixed schedule: one curve for all orders, and one rate of catching up with it.

With a tilt t, a step weighs exp(t) times its forecast against the steps after it. Where caps or empty bars leave an
order behind that curve, each step also sends a fixed share of the backlog. With no tilts, catching up none of it is
``vwap`` and catching up all of it is ``on_schedule``.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Floats, Records
from gym_exec.execution.baselines.rule import Controls, Rule, mean_objective_and_slopes, minimise
from gym_exec.execution.envs.batch import BarBatch
from gym_exec.execution.envs.scenario import Scenario

_PLAIN_PACES = (1.0, 1.25, 1.5, 2.0, 3.0)
_KNOT_COUNTS = (1, 5, 13)
_MOST_FREE_TILTS = 40  # up to this many steps, each may also have a tilt of its own
_LARGEST_TILT = 12.0


class Schedule(NamedTuple):
    tilts: Floats  # from the window's first decision to its last; a shorter window passes through them faster
    catch_up: float


class BestFixed(Rule):
    def __init__(self, buys: Schedule, sells: Schedule | None = None) -> None:
        self.buys, self.sells = buys, sells or buys

    @classmethod
    def fit(cls, scenario: Scenario, training: Records, validation: Records) -> "BestFixed":
        """Curves of several smoothnesses are fitted in training. Validation chooses among those and the plain ones."""
        # A market's average drift helps one side and hurts the other, and no policy should get credit for finding it.
        has_both_sides = all(len(np.unique(orders["side"])) == 2 for orders in (training, validation))
        sides = [(1,), (-1,)] if scenario.settings.drift_weight > 0 and has_both_sides else [(1, -1)]
        chosen = []
        for side in sides:
            fitted_on, chosen_on = (orders[np.isin(orders["side"], side)] for orders in (training, validation))
            members = list(_family(Rule().begin(scenario, fitted_on)))
            objectives = [cls(member)(scenario, chosen_on).figures["objective_bps"].mean() for member in members]
            chosen.append(members[int(np.argmin(objectives))])
        return cls(*chosen)

    def controls(self, batch: BarBatch, more_tilts: Floats | float = 0.0) -> Controls:
        is_buy = batch.orders["side"][:, None] > 0
        buys, sells = (side.tilts[_places(batch, len(side.tilts))] for side in (self.buys, self.sells))
        catch_up = np.where(is_buy, self.buys.catch_up, self.sells.catch_up)
        kept, planned = _curve(batch.tables.steps["pace"], np.exp(np.where(is_buy, buys, sells) + more_tilts))
        return Controls(1 - kept * (1 - catch_up), catch_up * planned * batch.orders["amount"][:, None])


def _curve(pace: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The share of the plan that each step keeps for later, and the share of the order that is planned after it."""
    kept = (1 - pace) / (pace * weights + (1 - pace))
    return kept, np.cumprod(kept, axis=1, dtype=np.float64)


def _decisions(batch: BarBatch) -> NDArray[np.int64]:
    """Steps but the last, which asks for all that is left."""
    return np.asarray((batch.orders["end_bar"] - batch.orders["first_bar"] - 1) // batch.rules["bars_per_step"][0])


def _places(batch: BarBatch, n_tilts: int) -> NDArray[np.int64]:
    """Which tilt each step of each order takes."""
    progress = np.arange(batch.tables.steps.shape[1]) / np.maximum(_decisions(batch)[:, None] - 1, 1)
    return np.asarray(np.rint(np.minimum(progress, 1) * (n_tilts - 1)), np.int64)


def _family(batch: BarBatch) -> Iterator[Schedule]:
    yield Schedule(np.zeros(1), 0.0)
    yield from (Schedule(np.log([pace]), 1.0) for pace in _PLAIN_PACES)
    n_tilts = max(int(_decisions(batch).max()), 1)
    counts = {min(count, n_tilts) for count in _KNOT_COUNTS} | ({n_tilts} if n_tilts <= _MOST_FREE_TILTS else set())
    schedule = Schedule(np.zeros(n_tilts), 0.5)
    for count in sorted(counts):
        # The knots crowd toward the ends, where the best curves bend.
        spread = (1 - np.cos(np.linspace(0, np.pi, count))) / 2 * (n_tilts - 1)
        knots = np.arange(n_tilts) if count == n_tilts else np.unique(np.rint(spread).astype(int))
        schedule = _fit_knots(batch, knots, schedule)
        yield schedule


def _fit_knots(batch: BarBatch, knots: NDArray[np.int64], start: Schedule) -> Schedule:
    n_tilts = len(start.tilts)
    basis = np.column_stack([np.interp(np.arange(n_tilts), knots, unit) for unit in np.eye(len(knots))])
    places, pace, amounts = _places(batch, n_tilts), batch.tables.steps["pace"].copy(), batch.orders["amount"][:, None]

    def objective(parameters: Floats) -> tuple[float, Floats]:
        catch_up = parameters[-1]
        kept, planned = _curve(pace, np.exp(basis @ parameters[:-1])[places])
        planned *= amounts
        value, by_share, by_offset = mean_objective_and_slopes(
            batch, Controls(1 - kept * (1 - catch_up), catch_up * planned)
        )
        by_share *= kept
        by_offset *= planned
        # A step's tilt lowers the plan of every later step too.
        by_tilt = (1 - kept) * ((1 - catch_up) * by_share - catch_up * np.cumsum(by_offset[:, ::-1], axis=1)[:, ::-1])
        by_knot = np.bincount(places.ravel(), by_tilt.ravel(), n_tilts) @ basis
        return value, np.append(by_knot, by_share.sum() + by_offset.sum())

    bounds = [(-_LARGEST_TILT, _LARGEST_TILT)] * len(knots) + [(0.0, 1.0)]
    calls = 100 if n_tilts <= _MOST_FREE_TILTS else 12  # with few steps a call costs little
    best = minimise(objective, np.append(start.tilts[knots], start.catch_up), bounds, calls)
    return Schedule(basis @ best[:-1], float(best[-1]))
