"""The baselines by name. All go through the kernel, on the same orders, caps and costs as any policy."""

import math
from functools import cached_property, partial

import numpy as np

from gym_exec.errors import ArgumentError, DataError, suggest
from gym_exec.execution.baselines import schedules
from gym_exec.execution.baselines.adaptive import AdaptiveVwap
from gym_exec.execution.baselines.best_fixed import BestFixed
from gym_exec.execution.baselines.hindsight import hindsight
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.playback import Jobs, Player
from gym_exec.market.orders import Orders

STANDARD = ("twap", "vwap", "pov", "almgren_chriss", "best_fixed", "hindsight")
NAMES = (*STANDARD, "adaptive_vwap")
FITTED = ("best_fixed", "adaptive_vwap")
POV_RATE = 0.1
URGENCY = 1.0
_LARGEST_PARAMETER = {"pov": 1.0, "almgren_chriss": 20.0}
_MOST_FITTED_ORDERS = 4096  # more no longer move a fit of this size


def is_baseline(name: object) -> bool:
    return isinstance(name, str) and name.partition(":")[0] in NAMES


class Baselines:
    """Makes players, and fits each at most once. ``"pov:0.05"`` and ``"almgren_chriss:3"`` set a rate or urgency."""

    def __init__(self, problem: Problem, training: Orders) -> None:
        self._problem, self._training = problem, training
        self._players: dict[str, Player] = {}

    def __getitem__(self, name: str) -> Player:
        if name not in self._players:
            self._players[name] = self._make(*_parse(name))
        return self._players[name]

    @cached_property
    def _training_jobs(self) -> Jobs:
        if not len(self._training):
            raise DataError("There are no training orders to fit the baselines on.")
        count = min(len(self._training), _MOST_FITTED_ORDERS)
        return self._problem.jobs(self._training[np.linspace(0, len(self._training) - 1, count).round().astype(int)])

    @cached_property
    def _best_fixed(self) -> BestFixed:
        return BestFixed(self._problem, self._training_jobs)

    def _make(self, name: str, parameter: float | None) -> Player:
        problem = self._problem
        match name:
            case "pov":
                return partial(schedules.pov, problem, parameter or POV_RATE)
            case "almgren_chriss":
                return partial(schedules.almgren_chriss, problem, parameter or URGENCY)
            case "best_fixed":
                return self._best_fixed
            case "adaptive_vwap":
                return AdaptiveVwap(problem, self._training_jobs, self._best_fixed)
        return partial({"twap": schedules.twap, "vwap": schedules.vwap, "hindsight": hindsight}[name], problem)


def describe(name: str) -> str:
    """A few words for a report."""
    kind, parameter = _parse(name)
    return {
        "twap": "even by bar",
        "vwap": "follows the volume forecast",
        "pov": f"{100 * (parameter or POV_RATE):g}% of the last bar's volume; catches up in the last step",
        "almgren_chriss": f"front-loaded with urgency {parameter or URGENCY:g}, in volume time",
        "best_fixed": "the best fixed curve and rate of catching up with it, fitted on the training orders",
        "adaptive_vwap": "best_fixed, tilted by a regression on past volume surprises",
        "hindsight": "the least objective with the whole day known; a floor, not a policy",
    }[kind]


def _parse(text: str) -> tuple[str, float | None]:
    name, colon, given = text.partition(":")
    if name not in NAMES:
        raise ArgumentError(f"{text!r} is not a baseline. {suggest(name, NAMES)}")
    if not colon:
        return name, None
    if name not in _LARGEST_PARAMETER:
        raise ArgumentError(f"{name} takes no number, so write {name!r} and not {text!r}.")
    try:
        parameter = float(given)
    except ValueError:
        parameter = math.nan
    if not 0 < parameter <= _LARGEST_PARAMETER[name]:
        raise ArgumentError(f"The number in {text!r} must be above 0 and at most {_LARGEST_PARAMETER[name]:g}.")
    return name, parameter
