"""Policies and baselines work the same orders, under the same rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import ArgumentError
from gym_exec.evaluation.baselines import BEST_RULE, Baselines, play
from gym_exec.evaluation.report import Kind, Note
from gym_exec.order_env.interface import Orders, Played, Player, Problem

FEW_DATES = 10
STRESS_PREFIX = "under "  # of the columns that hold the objective under other assumptions; sweeps store them so


@dataclass(frozen=True)
class Plays:
    """How every player fared on every order."""

    problem: Problem
    orders: Orders
    played: Mapping[str, Played]  # by player
    rows: pd.DataFrame  # one for each player and order
    judged: Sequence[str]  # the players that get a verdict
    best_rule: str | None  # the baseline that it stands for, if it was played
    notes: Sequence[str]


def play_all(
    problem: Problem,
    orders: Orders,
    players: Mapping[str, Player | str],
    baselines: Baselines,
    against: Sequence[str] = (),
) -> Plays:
    """A player that is text is the baseline of that name. Those in ``against`` are there to be compared with."""
    if problem.sees_the_future:
        raise ArgumentError(
            "observations holds 'oracle', which shows bars that have not happened. A policy that sees them is a "
            "teacher and cannot be evaluated as a real one. Evaluate its student, without 'oracle'."
        )
    own = [name for name, player in players.items() if not isinstance(player, str)]
    judged = [name for name in own if name not in against] or own
    best_rule = baselines.best_rule if BEST_RULE in players else None
    stressed = (*judged, BEST_RULE) if best_rule and judged else ()

    described, by_player, tables = problem.describe(orders), {}, []
    for name, given in players.items():
        player = baselines[given] if isinstance(given, str) else given
        played = play(player, problem, orders)
        by_player[name] = _in_less_memory(played)
        columns: dict[str, Any] = played.figures | problem.measures(orders, played)
        if name in stressed:
            for assumption, objectives in problem.stress_tests(orders, player, played).items():
                columns[STRESS_PREFIX + assumption] = objectives
        columns["rule"] = best_rule if name == BEST_RULE else ""
        names = pd.DataFrame({"policy": [name] * len(orders)})
        tables.append(pd.concat([names, described, pd.DataFrame(columns)], axis=1))

    fitted = [name for name, player in players.items() if isinstance(player, str) and baselines.is_fitted(player)]
    notes = [*problem.notes(orders), *_notes_on_dates(problem, orders, baselines, fitted), *problem.warnings()]
    return Plays(problem, orders, by_player, pd.concat(tables, ignore_index=True), judged, best_rule, notes)


def stress_columns(rows: pd.DataFrame) -> list[str]:
    return [column for column in map(str, rows) if column.startswith(STRESS_PREFIX)]


def public_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """Without those that only a verdict reads."""
    return rows.drop(columns=["rule", *stress_columns(rows)], errors="ignore")


def _in_less_memory(played: Played) -> Played:
    """On bars, the fills hold a value for every bar of every order."""
    if played.fills.dtype == np.float64:
        return played._replace(fills=played.fills.astype(np.float32))
    return played


def _notes_on_dates(problem: Problem, orders: Orders, baselines: Baselines, fitted: list[str]) -> Iterator[str]:
    dates, names = problem.dates(orders), ", ".join(fitted)
    trained = np.isin(dates, problem.dates(baselines.training))
    chosen = np.isin(dates, problem.dates(baselines.validation))
    if fitted and trained.any():
        yield f"{names} had {trained.mean():.0%} of these orders' dates to fit on: that is in-sample."
    elif fitted and chosen.any():
        yield f"{names} had {chosen.mean():.0%} of these orders' dates to choose on, which favours them."
    if len(np.unique(dates)) < FEW_DATES:
        yield Note(f"There are fewer than {FEW_DATES} dates, so the intervals are rough.", Kind.FEW_DATES)
