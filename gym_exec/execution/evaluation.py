"""Policies and baselines on the same orders, caps and costs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import ArgumentError, suggest
from gym_exec.evaluation.summary import COST_PARTS, as_text, summarise
from gym_exec.execution import baselines
from gym_exec.execution.cost_parts import cost_parts
from gym_exec.execution.envs.batch import fills_table
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.records import INFO_KEYS
from gym_exec.execution.playback import Player, chunks
from gym_exec.execution.policies import PolicyPlayer
from gym_exec.execution.policy_fit import training_notes
from gym_exec.market.market import clock_text
from gym_exec.market.orders import SPLITS, Orders, order_table
from gym_exec.snapshots.runtime import load_snapshot

FEW_DATES = 10


class Evaluation:
    """What ``evaluate`` returns. Printing it gives the comparison as tables and in words.

    Attributes:
        orders: A row for each policy and order: ``policy``, ``instrument``, ``date``, ``side``, ``amount``, the
            ``info`` keys, and ``start`` and ``end`` if any order has a window.
        summary: A row for each policy: means, GLR, and paired differences in ``objective_bps`` against ``twap``,
            ``vwap`` and ``best_fixed`` as ``vs_NAME_bps``, ``_low``, ``_high`` and ``_verdict``.
        notes: What a reader of the figures should know.
    """

    def __init__(self, problem: Problem, chosen: Orders, players: Mapping[str, Player], notes: list[str]) -> None:
        self._problem, self._jobs = problem, problem.jobs(chosen)
        self._fills: dict[str, np.ndarray] = {}
        described, tables = _describe_orders(problem, chosen), []
        for name, player in players.items():
            figures, fills = [], []
            for jobs in chunks(self._jobs):
                played = player(jobs)
                figures.append(np.hstack([played.infos, cost_parts(problem, jobs, played)]))
                fills.append(played.fills.astype(np.float32))
            self._fills[name] = np.concatenate(fills)
            table = pd.DataFrame(np.concatenate(figures), columns=[*INFO_KEYS, *COST_PARTS[:-1]])
            tables.append(pd.concat([pd.DataFrame({"policy": [name] * len(table)}), described, table], axis=1))
        self._with_parts = pd.concat(tables, ignore_index=True)
        self.orders = self._with_parts.drop(columns=list(COST_PARTS[:-1]))
        self.summary = summarise(self._with_parts)
        self.notes = notes

    def fills(self, row: int) -> pd.DataFrame:
        """The per-bar fills of one row of ``orders``: ``datetime``, ``price``, ``volume`` and ``quantity``."""
        if not isinstance(row, int | np.integer) or not 0 <= row < len(self._with_parts):
            raise ArgumentError(f"row must be an index of .orders, from 0 to {len(self._with_parts) - 1}, not {row!r}.")
        policy, index = divmod(row, len(self._jobs))
        job, fills = self._jobs[index], list(self._fills.values())[policy][index]
        return fills_table(self._problem.market, job, fills[job["first_bar"] : job["end_bar"]].astype(float))

    def __repr__(self) -> str:
        return as_text(self.summary, [name for name in self._fills if not baselines.is_baseline(name)], self.notes)


def evaluate(policies: Any = None, **env_kwargs: Any) -> Evaluation:
    """Play every order of a split once with each policy, and compare them.

    Args:
        policies: One policy, a list, or a dict by name. A policy is a Stable-Baselines3 model, a snapshot or its path,
            a function from one observation to an action, or a baseline: ``"twap"``, ``"vwap"``, ``"pov"``,
            ``"almgren_chriss"``, ``"best_fixed"``, ``"hindsight"`` or ``"adaptive_vwap"``. ``"pov:0.05"`` and
            ``"almgren_chriss:3"`` set the rate and the urgency. If no baseline is named, the first six are added.
        **env_kwargs: The arguments of ExecOrder-v0. ``split`` is ``"test"`` unless ``orders`` is given.
    """
    settings = Settings.from_kwargs(**env_kwargs)
    problem = Problem(settings)
    chosen = problem.select(problem.settings.split, default="test")
    named = _by_name(policies)
    standard = {name: policy for name, policy in named.items() if baselines.is_baseline(policy)}
    loaded = {name: _loaded(policy) for name, policy in named.items() if name not in standard}
    own = {name: PolicyPlayer(problem, name, policy) for name, policy in loaded.items()}
    result = compare(problem, chosen, _training_orders(problem, chosen), own, standard)
    result.notes[:0] = [note for name, policy in loaded.items() for note in training_notes(name, policy, settings)]
    return result


def compare(
    problem: Problem, chosen: Orders, training: Orders, own: Mapping[str, Player], standard: Mapping[str, str]
) -> Evaluation:
    """``standard`` names baselines, and ``training`` is what they are fitted on."""
    if problem.sees_the_future:
        raise ArgumentError(
            "observations holds 'oracle', which shows bars that have not happened. A policy that sees them is a "
            "teacher and cannot be evaluated as a real one. Evaluate its student, without 'oracle'."
        )
    made = baselines.Baselines(problem, training)
    players = {**own, **{name: made[baseline] for name, baseline in standard.items()}}
    fitted = [name for name, baseline in standard.items() if baseline in baselines.FITTED]
    return Evaluation(problem, chosen, players, list(_notes(problem, chosen, training, fitted)))


def _by_name(policies: Any) -> dict[str, Any]:
    if isinstance(policies, Mapping):
        named = {str(name): policy for name, policy in policies.items()}
    else:
        is_many = isinstance(policies, Iterable) and not isinstance(policies, str)
        listed = [] if policies is None else list(policies) if is_many else [policies]
        own = (f"agent_{number}" if number > 1 else "agent" for number in range(1, len(listed) + 1))
        named = {policy if baselines.is_baseline(policy) else next(own): policy for policy in listed}
    for name, policy in named.items():
        if baselines.is_baseline(name) and not (baselines.is_baseline(policy) and policy.startswith(name)):
            raise ArgumentError(
                f"{name!r} is a baseline's name, and others are compared with it. Name yours otherwise."
            )
    if not any(map(baselines.is_baseline, named.values())):
        named |= {name: name for name in baselines.STANDARD}
    return named


def _loaded(policy: Any) -> Any:
    if not isinstance(policy, str | os.PathLike):
        return policy
    if not Path(policy).expanduser().exists():
        raise ArgumentError(
            f"{str(policy)!r} is neither a baseline nor a snapshot. {suggest(str(policy), baselines.NAMES)}"
        )
    return load_snapshot(policy)


def _training_orders(problem: Problem, chosen: Orders) -> Orders:
    """The training split, less any of it that is not earlier than all the chosen orders, if that leaves some."""
    orders, dates = problem.orders, problem.market.days["date"]
    training = orders[orders["split"] == SPLITS.index("train")]
    earlier = training[dates[training["row"]] < dates[chosen["row"]].min()]
    return earlier if len(earlier) else training if len(training) else chosen


def _notes(problem: Problem, chosen: Orders, training: Orders, fitted: list[str]) -> Iterator[str]:
    settings, dates = problem.settings, problem.market.days["date"]
    unset = [name for name in ("spread_bps", "fee_bps", "lot_size") if not getattr(settings, name)]
    if problem.bars.bid.size and "spread_bps" in unset:
        unset.remove("spread_bps")
    if unset:
        yield f"Not set, so left out of the costs: {', '.join(unset)}. Bars do not reveal them."
    if settings.impact != "none" and settings.impact_coef == Settings.impact_coef:
        yield f"Impact is an assumption ({settings.impact}, coefficient 0.5); gym-exec calibrate fits it."
    if settings.reward != "advantage" and settings.drift_weight == 0:
        yield (
            f"reward={settings.reward!r} pays for prices, but the objective, which judges policies, leaves them out. "
            "Set drift_weight=1 to count them."
        )
    if fitted and (seen := np.isin(dates[chosen["row"]], dates[training["row"]])).any():
        yield f"{' and '.join(fitted)} had {seen.mean():.0%} of these orders' dates to fit on: that is in-sample."
    if len(np.unique(dates[chosen["row"]])) < FEW_DATES:
        yield f"There are fewer than {FEW_DATES} dates, so the intervals are rough."
    yield from (f"{count:,} {what}." for what, count in problem.skipped.items() if count)


def _describe_orders(problem: Problem, chosen: Orders) -> pd.DataFrame:
    market = problem.market
    table, days = order_table(market, chosen), market.days[chosen["row"]]
    if (chosen["first_bar"] > days["open_bar"]).any() or (chosen["end_bar"] < days["close_bar"]).any():
        table["start"] = [clock_text(start) for start in market.bar_starts[chosen["first_bar"]]]
        table["end"] = [clock_text(start + market.bar_seconds) for start in market.bar_starts[chosen["end_bar"] - 1]]
    return table
