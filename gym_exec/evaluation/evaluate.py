"""``evaluate``: open the policies, play them, compare them and describe the result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arguments import as_list
from gym_exec.errors import ArgumentError, suggest
from gym_exec.evaluation.baselines import BEST_RULE, Baselines, is_baseline
from gym_exec.evaluation.compare import Comparison
from gym_exec.evaluation.describe import ANSWER_SENTENCES, on_one_screen, verdict_on
from gym_exec.evaluation.opening import AGENT, OpenedPolicy, open_policy
from gym_exec.evaluation.play import Plays, play_all, public_columns
from gym_exec.evaluation.players import Wrapper
from gym_exec.evaluation.report import Report, data_sentence
from gym_exec.order_env import EXEC_ORDER, problem_type
from gym_exec.order_env.interface import Player, Problem
from gym_exec.order_env.settings import earlier_defaults_note
from gym_exec.order_env.user_functions import is_import_path, short_name


class Evaluation:
    """What ``evaluate`` returns. Printing it gives the verdict and the costs, on one screen.

    Attributes:
        orders: A row for each policy and order: ``policy``, the order itself, the ``info`` keys and further measures.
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
        policy, index = divmod(row, len(plays.orders))
        return plays.problem.fills_table(plays.orders[index], list(plays.played.values())[policy].fills[index])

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
    wrappers: Sequence[Wrapper] = (),
    **env_kwargs: Any,
) -> Evaluation:
    """Play every order of a split once with each policy, and compare them.

    Args:
        policies: One policy, a list, or a dict by name. A policy is a Stable-Baselines3 model, a snapshot or its path,
            a function from one observation to an action or its import path, an object with ``reset()`` and ``act()``,
            a table of fills, or a baseline's name. If no baseline is named, the env's standard ones are added.
        env: ``"ExecOrder-v0"`` or ``"ExecBook-v0"``.
        against: Names of further policies that all are compared with. Each gets its ``vs_NAME_*`` columns.
        wrappers: The Gymnasium wrappers that the policies were trained through, innermost first. Each is a class or a
            function that takes an env and returns one. Baselines and references play without them.
        **env_kwargs: The env's arguments. ``split`` is ``"test"`` unless ``orders`` is given. With a policy of release
            0.1 or 0.2, those that are left out have that release's defaults.
    """
    kind = problem_type(env)
    named = _by_name(kind, policies)
    references = [_add_reference(kind, named, other) for other in as_list(against)]
    opened = {
        name: open_policy(policy, kind, () if name in references else as_list(wrappers))
        for name, policy in sorted(named.items(), key=lambda item: is_baseline(kind, item[1]))
    }
    earlier, notes = _earlier_defaults(kind, opened, env_kwargs)
    problem = kind.from_kwargs(**earlier | env_kwargs)
    orders = problem.select(problem.settings.split, drawn="test")
    players: dict[str, Player | str] = {}
    for name, policy in opened.items():
        players[name], own_notes = policy.player(name, problem, orders)
        notes += own_notes
    plays = play_all(problem, orders, players, Baselines.of(problem, orders), references)
    return Evaluation(plays, Comparison(plays.rows, kind, references), notes)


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


def _earlier_defaults(
    kind: type[Problem], opened: Mapping[str, OpenedPolicy], given: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Those that a policy of an earlier release knew, for the arguments that were not given; and a note on it."""
    later = [name for name, policy in opened.items() if (policy.trained.settings or {}).get("action") == "tilt"]
    for name, policy in opened.items():
        defaults = policy.trained.defaults(kind.settings_type, given, is_wrapped=bool(policy.wrappers))
        left_out = {key: value for key, value in defaults.items() if key not in given}
        if left_out and later:
            raise ArgumentError(
                f"{name!r} is from before the env's defaults changed, and {later[0]!r} from after, so their actions "
                "mean different things. Evaluate them apart."
            )
        if left_out:
            return left_out, [earlier_defaults_note(name, left_out)]
    return {}, []
