"""Policies and baselines on the same orders, under the same rules."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._envs import env_layers
from gym_exec.errors import ArgumentError, suggest
from gym_exec.evaluation.baselines import BEST_RULE, Baselines, describe, is_baseline, play
from gym_exec.evaluation.brief import ANSWER_SENTENCES, brief
from gym_exec.evaluation.contract import TrainedWith, require_spaces
from gym_exec.evaluation.policies import PolicyPlayer, Wrapper, blank_normalizers
from gym_exec.evaluation.predictor import as_it_acts
from gym_exec.evaluation.summary import summarise
from gym_exec.evaluation.verdict import STRESS_PREFIX, verdicts
from gym_exec.order_env import EXEC_ORDER, problem_type
from gym_exec.order_env.interface import Orders, Played, Player, Problem
from gym_exec.order_env.settings import as_list, earlier_defaults_note
from gym_exec.order_env.user_functions import import_function, is_import_path, short_name
from gym_exec.snapshots.runtime import load_snapshot

FEW_DATES = 10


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

    def __init__(
        self,
        problem: Problem,
        orders: Orders,
        players: Mapping[str, Player | str],
        baselines: Baselines,
        against: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> None:
        """A player that is text is the baseline of that name."""
        if problem.sees_the_future:
            raise ArgumentError(
                "observations holds 'oracle', which shows bars that have not happened. A policy that sees them is a "
                "teacher and cannot be evaluated as a real one. Evaluate its student, without 'oracle'."
            )
        kind, described = type(problem), problem.describe(orders)
        own = [name for name, player in players.items() if not isinstance(player, str)]
        judged = [name for name in own if name not in against] or own
        self._problem, self._orders = problem, orders
        self._played: dict[str, Played] = {}
        self.best_rule = baselines.best_rule if BEST_RULE in players else None
        tables = []
        for name, given in players.items():
            player = baselines[given] if isinstance(given, str) else given
            played = play(player, problem, orders)
            is_wide = played.fills.dtype == np.float64  # a value for every bar of every order
            self._played[name] = played._replace(fills=played.fills.astype(np.float32)) if is_wide else played
            columns: dict[str, Any] = played.figures | problem.measures(orders, played)
            if self.best_rule and judged and name in (*judged, BEST_RULE):
                stressed = problem.stress_tests(orders, player, played)
                columns |= {STRESS_PREFIX + label: values for label, values in stressed.items()}
            columns["rule"] = self.best_rule if name == BEST_RULE else ""
            named = pd.DataFrame({"policy": [name] * len(orders)})
            tables.append(pd.concat([named, described, pd.DataFrame(columns)], axis=1))
        self._rows = pd.concat(tables, ignore_index=True)
        self.orders = public_columns(self._rows)
        self.summary = summarise(self._rows, kind, against)
        by_policy = [
            [*verdicts(self._rows, self.summary, kind, name), *kind.remarks(self.summary, name)] for name in judged
        ]
        self.verdict: list[str] = [sentence for sentences in by_policy for sentence in sentences]
        self._answer = self.verdict[:ANSWER_SENTENCES] if len(judged) == 1 else [own[0] for own in by_policy]
        fitted = [name for name, player in players.items() if isinstance(player, str) and baselines.is_fitted(player)]
        self.notes = [*notes, *problem.notes(orders), *_notes(problem, orders, baselines, fitted), *problem.warnings()]

    def fills(self, row: int) -> pd.DataFrame:
        """The fills of one row of ``orders``, as the env's ``fills()`` gives them."""
        if not isinstance(row, int | np.integer) or not 0 <= row < len(self._rows):
            raise ArgumentError(f"row must be an index of .orders, from 0 to {len(self._rows) - 1}, not {row!r}.")
        policy, index = divmod(row, len(self._orders))
        return self._problem.fills_table(self._orders[index], list(self._played.values())[policy].fills[index])

    def _as_text(self, about: Sequence[str], rest_is_in: str) -> str:
        answer = self._answer or ([f"{BEST_RULE} is {self.best_rule}."] if self.best_rule else [])
        return brief(self.summary, type(self._problem), answer, about, self.notes, rest_is_in=rest_is_in)

    def __repr__(self) -> str:
        return self._as_text([data_sentence(self._problem.data_facts)], ".summary and .notes")


def public_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """Without those that only a verdict reads."""
    return rows[[column for column in rows if column != "rule" and not str(column).startswith(STRESS_PREFIX)]]


def data_sentence(facts: Mapping[str, Any]) -> str:
    made_up = " It is made up, so these figures say nothing about any real market." if facts["is_built_in"] else ""
    return f"Data: {facts['source']}.{made_up}"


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
    named = {name: _opened(kind, policy) for name, policy in named.items()}
    earlier, notes = _earlier_defaults(kind, named, env_kwargs, is_wrapped=bool(wrappers))
    problem = kind.from_kwargs(**earlier | env_kwargs)
    orders = problem.select(problem.settings.split, drawn="test")
    players: dict[str, Player | str] = {}
    for name, policy in sorted(named.items(), key=lambda item: is_baseline(kind, item[1])):
        through = () if name in references else as_list(wrappers)
        players[name] = player_of(problem, orders, name, policy, through, notes)
    return Evaluation(problem, orders, players, Baselines.of(problem, orders), references, notes)


def player_of(
    problem: Problem,
    orders: Orders,
    name: str,
    policy: Any,
    wrappers: Sequence[Wrapper],
    notes: list[str],
    run: Mapping[str, Any] | None = None,
) -> Player | str:
    """Refuses a policy that does not fit, and adds to ``notes`` what else differs. ``run`` is its run's record."""
    if is_baseline(type(problem), policy):
        describe(type(problem), policy)
        return str(policy)
    if hasattr(policy, "baseline_name"):  # it is bound to another env, so it is played here as what it stands for
        return str(policy.baseline_name)
    policy = _opened(type(problem), policy)
    if isinstance(policy, pd.DataFrame | Path):
        return problem.player_of_fills(policy)
    trained = TrainedWith.of(policy).with_run(run or {})
    player = PolicyPlayer(name, policy, wrappers)
    trained.require_interface(name, problem.settings)
    env = player.make_env(problem, orders[:1])
    applied = [type(layer).__name__ for layer in env_layers(env)[:-1]]
    trained.require_wrappers(name, applied)
    require_spaces(
        name, as_it_acts(policy), env.observation_space, env.action_space, is_known=trained.env_id is not None
    )
    if blank_normalizers(env):
        if run is None:
            raise ArgumentError(
                f"A new NormalizeObservation lacks the statistics that {name!r} was trained with. In wrappers=, give "
                "a function that sets the wrapper's obs_rms to them, and update_running_mean to False."
            )
        notes.append("NormalizeObservation lost its statistics and starts afresh here. `normalize: true` keeps them.")
    if hasattr(policy, "get_env") or hasattr(policy, "env_spec"):
        notes += trained.notes(name, problem, problem.date_texts(orders), applied)
    return player


def _by_name(kind: type[Problem], policies: Any) -> dict[str, Any]:
    if isinstance(policies, Mapping):
        named = {str(name): policy for name, policy in policies.items()}
    else:
        is_many = isinstance(policies, Iterable) and not isinstance(policies, str | pd.DataFrame)
        listed = [] if policies is None else list(policies) if is_many else [policies]
        own = (f"agent_{number}" if number > 1 else "agent" for number in range(1, len(listed) + 1))
        named = {policy if is_baseline(kind, policy) else next(own): policy for policy in listed}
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


def _add_reference(kind: type[Problem], named: dict[str, Any], other: Any) -> str:
    if isinstance(other, str) and (other in named or is_baseline(kind, other)):
        named.setdefault(other, other)
        return other
    if not (callable(other) or is_import_path(other)):
        raise ArgumentError(f"against names {other!r}, which is not among the policies. {suggest(str(other), named)}")
    if named.setdefault(name := short_name(other), other) is not other:
        raise ArgumentError(f"Two policies would be named {name!r}. Give them names in a dict of policies.")
    return name


def _earlier_defaults(
    kind: type[Problem], named: Mapping[str, Any], given: Mapping[str, Any], *, is_wrapped: bool
) -> tuple[dict[str, Any], list[str]]:
    """Those that a policy of an earlier release knew, for the arguments that were not given; and a note on it."""
    trained = {name: TrainedWith.of(policy) for name, policy in named.items()}
    for name, own in trained.items():
        defaults = own.defaults(kind.settings_type, given, is_wrapped=is_wrapped)
        if not (left_out := {key: value for key, value in defaults.items() if key not in given}):
            continue
        for other in (other for other in trained if (trained[other].settings or {}).get("action") == "tilt"):
            raise ArgumentError(
                f"{name!r} is from before the env's defaults changed, and {other!r} from after, so their actions mean "
                "different things. Evaluate them apart."
            )
        return left_out, [earlier_defaults_note(name, left_out)]
    return {}, []


def _opened(kind: type[Problem], given: Any) -> Any:
    """What a path or a name stands for: a snapshot, a function, or the path of a table of fills."""
    if is_baseline(kind, given) or not isinstance(given, str | os.PathLike):
        return given
    path = Path(given).expanduser()
    if path.is_file() and path.suffix not in (".zip", ".onnx", ".safetensors") and path.name != "snapshot.json":
        return path
    if path.exists():
        return load_snapshot(path)
    if is_import_path(given):
        return import_function(str(given))
    names = [*kind.baselines, BEST_RULE]
    raise ArgumentError(f"{str(given)!r} is neither a baseline nor a snapshot. {suggest(str(given), names)}")


def _notes(problem: Problem, orders: Orders, baselines: Baselines, fitted: list[str]) -> Iterator[str]:
    dates = problem.dates(orders)
    trained, chosen = (np.isin(dates, problem.dates(part)) for part in (baselines.training, baselines.validation))
    if fitted and trained.any():
        yield f"{', '.join(fitted)} had {trained.mean():.0%} of these orders' dates to fit on: that is in-sample."
    elif fitted and chosen.any():
        yield f"{', '.join(fitted)} had {chosen.mean():.0%} of these orders' dates to choose on, which favours them."
    if len(np.unique(dates)) < FEW_DATES:
        yield f"There are fewer than {FEW_DATES} dates, so the intervals are rough."
