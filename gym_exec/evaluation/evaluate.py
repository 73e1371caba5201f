"""``evaluate``: open the policies, play them, compare them and describe the result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arguments import as_list
from gym_exec.errors import ArgumentError, suggest
from gym_exec.evaluation.baselines import BEST_RULE, BaselinePolicy, Baselines, is_baseline
from gym_exec.evaluation.compare import Comparison
from gym_exec.evaluation.describe import ANSWER_SENTENCES, on_one_screen, verdict_on
from gym_exec.evaluation.explain import explanation, steps_table, with_actions
from gym_exec.evaluation.opening import AGENT, open_policy
from gym_exec.evaluation.play import Plays, Run, Seat, play_all, public_columns
from gym_exec.evaluation.players import Wrapper
from gym_exec.evaluation.report import Report, data_sentence
from gym_exec.evaluation.seating import Seating
from gym_exec.order_env import EXEC_ORDER, arguments_of, problem_type
from gym_exec.order_env.interface import Problem
from gym_exec.order_env.user_functions import is_import_path, short_name


class Evaluation:
    """What ``evaluate`` returns. Printing it gives the verdict and the costs, on one screen.

    Attributes:
        orders: A row for each policy and order: ``policy``, the order itself, the ``info`` keys and further measures.
            Where seeds were given, each has its own rows, and ``seed`` is its place in the list.
        summary: A row for each policy: means, dispersions, and paired differences in the objective against each
            reference, as ``vs_NAME_bps``, ``_low``, ``_high`` and ``_verdict``.
        best_rule: The name of the baseline that ``best_rule`` stands for, or ``None`` if it was not played.
        verdict: The comparison in sentences.
        notes: What a reader of the figures should know.
    """

    def __init__(self, plays: Plays, comparison: Comparison, notes: Sequence[str]) -> None:
        self._plays, self._comparison = plays, comparison
        self._verdicts = [verdict_on(name, comparison) for name in plays.judged]
        self.orders = public_columns(plays.rows)
        self.summary = comparison.summary
        self.best_rule = plays.best_rule
        self.verdict: list[str] = [sentence for sentences in self._verdicts for sentence in sentences]
        self.notes = [*notes, *plays.notes]

    def fills(self, row: int) -> pd.DataFrame:
        """The fills of one row of ``orders``, as the env's ``fills()`` gives them."""
        plays = self._plays
        if not isinstance(row, int | np.integer) or not 0 <= row < len(plays.rows):
            raise ArgumentError(f"row must be an index of .orders, from 0 to {len(plays.rows) - 1}, not {row!r}.")
        number, index = divmod(row, len(plays.orders))
        run = [run for seeds in plays.runs.values() for run in seeds][number]
        return run.problem.fills_table(run.orders[index], run.played.fills[index])

    def steps(self, name: str = AGENT) -> pd.DataFrame:
        """A row for each order and step: ``order``, ``step``, ``action``, ``reward`` and the observation's columns.

        All are as the env has them, under any wrappers and before any normalisation. ``order`` counts from 0 within the
        policy's rows of ``orders``. A baseline takes the actions that come nearest to it, as ``baseline`` gives them.
        """
        tables = [steps_table(with_actions(name, run)) for run in self._runs(name)]
        if len(tables) == 1:
            return tables[0]
        return pd.concat(tables, keys=range(len(tables)), names=["seed"]).reset_index("seed").reset_index(drop=True)

    def explain(self, name: str = AGENT) -> pd.DataFrame:
        """A row for each of the observation's columns, with the one that the policy needs most first.

        ``extra_cost_bps`` is what its objective rises by when it is shown that column's ``mean`` at every step.
        ``extra_cost_low`` and ``extra_cost_high`` are the 95% interval. All orders are played again for each column.
        """
        return explanation(name, self._runs(name))

    def _runs(self, name: str) -> Sequence[Run]:
        if name not in self._plays.runs:
            raise ArgumentError(f"No policy here is named {name!r}. {suggest(str(name), self._plays.runs)}")
        return self._plays.runs[name]

    def __repr__(self) -> str:
        if len(self._verdicts) == 1:
            answer = self.verdict[:ANSWER_SENTENCES]
        elif self._verdicts:
            answer = [sentences[0] for sentences in self._verdicts]
        else:
            answer = [f"{BEST_RULE} is {self.best_rule}."] if self.best_rule else []
        report = Report("Evaluation", [data_sentence(self._plays.problem.data_facts)], answer, self.notes, [])
        return on_one_screen(report, self._comparison, rest_is_in=".summary and .notes").as_text()


def evaluate(
    policies: Any = None,
    *,
    env: str = EXEC_ORDER,
    against: Sequence[str] | str = (),
    wrappers: Sequence[Wrapper] | Mapping[str, Sequence[Wrapper]] = (),
    **env_kwargs: Any,
) -> Evaluation:
    """Play every order of a split once with each policy, and compare them.

    Args:
        policies: One policy, a list, or a dict by name. A policy is a Stable-Baselines3 model, a snapshot or its path,
            a function from one observation to an action or its import path, an object with ``reset()`` and ``act()``,
            a table of fills, or a baseline's name. If no baseline is named, the env's standard ones are added.
            In a dict, a list holds the seeds of one policy. A folder of snapshots stands for its best, and
            ``model.policy`` for its model.
        env: ``"ExecOrder-v0"``, ``"ExecBook-v0"`` or a task of the benchmark.
        against: Names of further policies that all are compared with. Each gets its ``vs_NAME_*`` columns.
        wrappers: The Gymnasium wrappers that the policies were trained through, innermost first. Each is a class or a
            function that takes an env and returns one. Baselines and references play without them. A dict gives
            each policy its own, by name. ``NormalizeObservation`` takes its statistics from the model's env. If that
            is gone, give a function that sets ``obs_rms`` and turns ``update_running_mean`` off.
        **env_kwargs: The env's arguments. ``split`` is ``"test"`` unless ``orders`` is given. With a policy of release
            0.1 or 0.2, those that are left out have that release's defaults. A model or snapshot keeps the action,
            observations and step length that it was trained with.
    """
    kind, env_kwargs = problem_type(env), {**arguments_of(env), **env_kwargs}
    named = _by_name(kind, policies)
    references = [_add_reference(kind, named, other) for other in as_list(against)]
    own_wrappers = _wrappers_by_name(wrappers, named, references)
    opened = {
        name: [open_policy(seed, kind, own_wrappers.get(name, ())) for seed in _seeds(kind, name, policy)]
        for name, policy in sorted(named.items(), key=lambda item: is_baseline(kind, item[1]))
    }
    seating = Seating(kind, opened, env_kwargs, references)
    problem, orders = seating.of_baselines
    players: dict[str, str | list[Seat]] = {
        name: seating.seats.get(name) or seeds[0].policy for name, seeds in opened.items()
    }
    plays = play_all(problem, orders, players, Baselines.of(problem, orders), references)
    return Evaluation(plays, Comparison(plays.rows, kind, references), seating.notes)


def _seeds(kind: type[Problem], name: str, policy: Any) -> Sequence[Any]:
    if not isinstance(policy, list | tuple):
        return [policy]
    if not policy or any(is_baseline(kind, seed) or isinstance(seed, BaselinePolicy) for seed in policy):
        raise ArgumentError(f"The list under {name!r} must hold the seeds of one policy, and no baseline.")
    return policy


def _wrappers_by_name(given: Any, named: Mapping[str, Any], references: Sequence[str]) -> dict[str, list[Wrapper]]:
    if not isinstance(given, Mapping):
        return {name: as_list(given) for name in named if name not in references}
    for name in given:
        if name not in named:
            raise ArgumentError(
                f"wrappers names {name!r}, which is not among the policies. {suggest(str(name), named)}"
            )
    return {name: as_list(wrappers) for name, wrappers in given.items()}


def _by_name(kind: type[Problem], policies: Any) -> dict[str, Any]:
    if isinstance(policies, Mapping):
        named = {str(name): policy for name, policy in policies.items()}
    elif isinstance(policies, Iterable) and not isinstance(policies, str | pd.DataFrame):
        named = _numbered(kind, policies)
    else:
        named = _numbered(kind, [] if policies is None else [policies])
    for name, policy in named.items():
        is_compared_with = name.partition(":")[0] in (BEST_RULE, *kind.references, "hindsight")
        if is_compared_with and not (is_baseline(kind, policy) and policy.startswith(name)):
            raise ArgumentError(
                f"{name!r} is a baseline's name, and others are compared with it. Name yours otherwise."
            )
    if any(isinstance(policy, str) and policy == BEST_RULE for policy in named.values()):
        named.setdefault(BEST_RULE, BEST_RULE)  # the verdict looks for it by this name
    if not any(is_baseline(kind, policy) for policy in named.values()):
        named |= {name: name for name in kind.standard_baselines if name not in named}
    return named


def _numbered(kind: type[Problem], policies: Iterable[Any]) -> dict[str, Any]:
    """Baselines go by their own names, and the rest as agent, agent_2 and so on."""
    named, count = {}, 0
    for policy in policies:
        if is_baseline(kind, policy):
            named[policy] = policy
        else:
            count += 1
            named[AGENT if count == 1 else f"{AGENT}_{count}"] = policy
    return named


def _add_reference(kind: type[Problem], named: dict[str, Any], other: Any) -> str:
    if isinstance(other, str) and (other in named or is_baseline(kind, other)):
        named.setdefault(other, other)
        return other
    if not (callable(other) or is_import_path(other)):
        raise ArgumentError(f"against names {other!r}, which is not among the policies. {suggest(str(other), named)}")
    name = short_name(other)
    if named.setdefault(name, other) is not other:
        raise ArgumentError(f"Two policies would be named {name!r}. Give them names in a dict of policies.")
    return name
