"""What a broker's algorithm would do. Each rule sees what the agent sees, and chooses among the agent's actions."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec.book.envs.batch import BookBatch
from gym_exec.book.kernel.agent import OBSERVATION_NAMES
from gym_exec.book.kernel.records import REST, REST_INSIDE, TAKE_A_LOT, TAKE_ON_SCHEDULE, WITHDRAW
from gym_exec.order_env.interface import Baseline, Fitting, Orders, Played, play_to_the_end

_NEVER = 10.0  # no score comes near it
_MOST_TUNING_ORDERS = 10_000
_SMALLEST_GAIN = 2e-4  # of the cost; less is not worth a move in tuning


@dataclass(frozen=True)
class Rule:
    """Rests at the touch, unless one of two scores says otherwise.

    Its *urge* is the imbalance, plus weights times the lag, the flow and the last move. Above ``improves_above`` it
    rests inside a wide spread, and above ``takes_above`` it takes the far touch of a narrow one.

    Its *doubt* is the share of the queue that is ahead, plus a weight times the imbalance. Above ``waits_above`` it
    withdraws: an order at the back of a long queue fills mostly when the price is about to go through it.
    """

    usually: int = REST
    takes_above: float = _NEVER
    improves_above: float = _NEVER
    waits_above: float = _NEVER
    lag: float = 0.0
    flow: float = 0.0
    move: float = 0.0
    imbalance_in_doubt: float = 0.0

    def actions(self, observations: NDArray[np.float32]) -> NDArray[np.int64]:
        seen = dict(zip(OBSERVATION_NAMES, observations.T, strict=False))
        urge = seen["imbalance"] + self.lag * seen["lag"] + self.flow * seen["flow"] + self.move * seen["move"]
        doubt = seen["queue_share"] + self.imbalance_in_doubt * seen["imbalance"]
        is_narrow = seen["spread_ticks"] == 0
        rests = np.where(urge > self.improves_above, REST_INSIDE, self.usually)
        waits = np.where(is_narrow & (doubt > self.waits_above), WITHDRAW, rests)
        return np.where(is_narrow & (urge > self.takes_above), TAKE_A_LOT, waits)

    def follower(self, batch: BookBatch) -> Callable[[], NDArray[Any]]:
        """Gives its actions for the episodes of an env, in that env's form."""
        if batch.is_discrete:
            return lambda: self.actions(batch.observations)
        return lambda: self._continuous_actions(batch)

    def _continuous_actions(self, batch: BookBatch) -> NDArray[np.float64]:
        seen = dict(zip(OBSERVATION_NAMES, batch.observations.T, strict=False))
        choice = self.actions(batch.observations)
        behind = seen["lag"] + batch.next_slices()
        to_catch_up = behind / np.maximum(seen["room_ahead"], 1e-6)
        takes = np.where(choice == TAKE_ON_SCHEDULE, to_catch_up, choice == TAKE_A_LOT)
        rests = np.where(np.isin(choice, (WITHDRAW, TAKE_ON_SCHEDULE)), -1, 0)
        return np.stack([takes.clip(0, 1), choice == REST_INSIDE, rests], axis=1)

    def __call__(self, problem: Any, orders: Orders) -> Played:
        batch = BookBatch(problem.venue, len(orders), orders, is_discrete=True)
        batch.begin(np.arange(len(orders)), orders)
        return play_to_the_end(problem, batch, lambda step: self.actions(batch.observations))


def _tuning_orders(fitting: Fitting) -> Orders:
    """More of the same days and split than the usual sample, whose noise would leave a rule a little dearer."""
    orders, sample = fitting.problem.select("all"), fitting.training
    orders = orders[np.isin(orders["row"], sample["row"]) & np.isin(orders["split"], sample["split"])]
    stride = math.ceil(len(orders) / _MOST_TUNING_ORDERS)
    chosen: Orders = orders[np.arange(len(orders)) // 2 % stride == 0]  # a drawn buy keeps its sell
    return chosen


def tuned(start: Rule, strides: Mapping[str, float], fitting: Fitting) -> Rule:
    """A search along one number at a time, on the training orders: once in long strides, and once in short ones."""
    problem, orders = fitting.problem, _tuning_orders(fitting)
    batch, slots = BookBatch(problem.venue, len(orders), orders, is_discrete=True), np.arange(len(orders))
    known: dict[Rule, float] = {}

    def cost(rule: Rule) -> float:
        if rule not in known:
            batch.begin_own(slots, slots)
            while not batch.done.all():
                batch.step(rule.actions(batch.observations).astype(float))
            known[rule] = float(batch.figures()[problem.objective].mean())
        return known[rule]

    def walk(rule: Rule, name: str, step: float) -> Rule:
        """As far as each step gains enough."""
        while True:
            moved = replace(rule, **{name: round(getattr(rule, name) + step, 6)})
            if not cost(moved) < cost(rule) - _SMALLEST_GAIN * abs(cost(rule)):
                return rule
            rule = moved

    best = start
    for scale in (1.0, 0.5):
        for name, stride in strides.items():
            raised = walk(best, name, scale * stride)
            best = raised if raised != best else walk(best, name, -scale * stride)
    return best


def _imbalance(fitting: Fitting) -> Rule:
    return tuned(Rule(takes_above=1.0, lag=2.0), {"takes_above": 0.2, "lag": 0.8}, fitting)


def _queue_aware(fitting: Fitting) -> Rule:
    plain: Any = fitting.baseline("imbalance")
    start = replace(plain, improves_above=-0.3, waits_above=0.95, imbalance_in_doubt=0.5, flow=0.5, move=0.3)
    strides = {"waits_above": 0.1, "imbalance_in_doubt": 0.25, "takes_above": 0.15, "lag": 0.6}
    return tuned(start, strides | {"flow": 0.4, "move": 0.3, "improves_above": 0.4}, fitting)


BASELINES = {
    "market_twap": Baseline("market orders, on schedule", lambda fitting: Rule(TAKE_ON_SCHEDULE)),
    "peg": Baseline("rests at the touch, follows it, and crosses only at the band's edge", lambda fitting: Rule()),
    "imbalance": Baseline("peg, but takes when the far touch is thin or it is behind", _imbalance, is_fitted=True),
    "queue_aware": Baseline(
        "imbalance, but stays off the back of a long queue, rests inside a wide spread, and heeds recent trades",
        _queue_aware,
        is_fitted=True,
    ),
}
