"""A policy's score on a frozen task: 0 for the action 0, and 1 for the task's best rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Array, Floats
from gym_exec.errors import ArgumentError, suggest
from gym_exec.evaluation.compare import CONFIDENCE, Difference, paired_difference
from gym_exec.evaluation.evaluate import Evaluation, evaluate
from gym_exec.evaluation.opening import AGENT
from gym_exec.evaluation.players import Wrapper
from gym_exec.order_env import problem_type
from gym_exec.order_env.settings import Role
from gym_exec.order_env.tasks import TASK_BY_ID

TASKS = tuple(TASK_BY_ID)
"""The ids of the frozen tasks, each registered with Gymnasium."""

_ZERO, _RULE = "action_0", "task_rule"


@dataclass(frozen=True)
class Score:
    """What ``score`` returns. It prints with its evaluation's notes, such as that the policy saw the test orders.

    Attributes:
        task: The task's id.
        score: The share of the best rule's saving against the action 0 that the policy makes. With seeds, their mean.
        low: The start of its 95% interval, over dates and seeds.
        high: The end of that interval.
        evaluation: The policy as ``agent``, beside ``action_0`` and ``task_rule``, as ``evaluate`` gives them.
    """

    task: str
    score: float
    low: float
    high: float
    evaluation: Evaluation

    def __repr__(self) -> str:
        line = f"{self.task}: score {self.score:.3f} ({CONFIDENCE:.0%} interval {self.low:.3f} to {self.high:.3f})"
        return "\n".join([line, *self.evaluation.notes])


class Scale:
    """From the objectives of a task's test orders to a score."""

    def __init__(self, task: str, evaluation: Evaluation) -> None:
        self._objective = problem_type(task).objective
        rows = evaluation.orders
        zero = rows[rows["policy"] == _ZERO]
        self._dates = zero["date"].to_numpy()
        self._zero, self._rule = zero[self._objective].to_numpy(), self._objectives(rows, _RULE)[0]

    def _objectives(self, rows: pd.DataFrame, policy: str) -> Floats:
        """By seed and order."""
        return rows.loc[rows["policy"] == policy, self._objective].to_numpy(float).reshape(-1, len(self._dates))

    def score(self, rows: pd.DataFrame) -> Difference:
        """Of the agent in these rows. It is a ratio of two means, so its interval is by the delta method."""
        savings, rules = self._zero - self._objectives(rows, AGENT), self._zero - self._rule
        ratio = float(savings.mean() / rules.mean())
        margin = paired_difference((savings - ratio * rules) / rules.mean(), self._dates).margin
        return Difference(ratio, ratio - margin, ratio + margin)


def score(policy: Any, task: str, *, wrappers: Sequence[Wrapper] = ()) -> Score:
    """Play a task's test orders, and place the policy between the action 0 and the task's best rule.

    The score is a ratio of two mean savings, so its interval is by the delta method.

    Args:
        policy: As ``evaluate`` takes one, or a list of seeds. It must have the task's action, observations and steps.
        task: One of ``TASKS``.
        wrappers: Those that the policy was trained through.
    """
    evaluation = play_with_anchors(task, {AGENT: policy}, wrappers)
    return Score(task, *Scale(task, evaluation).score(evaluation.orders), evaluation)


def checked_task(task: str) -> str:
    if task not in TASKS:
        raise ArgumentError(f"{task!r} is not a task of the benchmark. {suggest(str(task), TASKS)}")
    return task


def play_with_anchors(task: str, policies: Mapping[str, Any], wrappers: Sequence[Wrapper] = ()) -> Evaluation:
    frozen, kind = TASK_BY_ID[checked_task(task)], problem_type(task)
    # Named in full, so that a policy with observations of its own is refused and not played with them.
    interface = {name: getattr(kind.settings_type, name) for name in kind.settings_type.names(Role.INTERFACE)}
    anchors = {_ZERO: _Zero(), _RULE: frozen.best_rule, "best_rule": "best_rule"}
    arguments = {**interface, **frozen.arguments}
    return evaluate({**policies, **anchors}, env=task, against=[_RULE, _ZERO], wrappers=wrappers, **arguments)


class _Zero:
    def predict(self, observations: Array) -> Array:
        return np.zeros(len(observations))
