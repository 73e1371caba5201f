"""Policies and baselines work the same orders, under the same rules."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats
from gym_exec.errors import ArgumentError
from gym_exec.evaluation.baselines import BEST_RULE, Baselines, play
from gym_exec.evaluation.report import Kind, Note
from gym_exec.order_env.interface import Orders, Played, Player, Problem

FEW_DATES = 10
STRESS_PREFIX = "under "  # of the columns that hold the objective under other assumptions; sweeps store them so


class Seat(NamedTuple):
    """A player, with the env's settings that it is played under and the orders as that env has them."""

    player: Player
    problem: Problem
    orders: Orders


class Run(NamedTuple):
    """How a seat fared."""

    player: Player
    problem: Problem
    orders: Orders
    played: Played

    @property
    def objectives(self) -> Floats:
        return self.played.figures[self.problem.objective]


@dataclass(frozen=True)
class Plays:
    """How every player fared on every order."""

    problem: Problem  # that of the baselines
    orders: Orders
    runs: Mapping[str, Sequence[Run]]  # by name, one for each seed
    rows: pd.DataFrame  # one for each run and order
    judged: Sequence[str]  # the players that get a verdict
    best_rule: str | None  # the baseline that it stands for, if it was played
    notes: Sequence[str]

    @property
    def played(self) -> dict[str, Played]:
        """By name, of the first seed."""
        return {name: seeds[0].played for name, seeds in self.runs.items()}


def play_all(
    problem: Problem,
    orders: Orders,
    players: Mapping[str, Player | str | list[Seat]],
    baselines: Baselines,
    against: Sequence[str] = (),
    play: Callable[[Player, Any, Orders], Played] = play,
) -> Plays:
    """Text is the baseline of that name, and a list holds seeds. Those in ``against`` are there to be compared with."""
    own = [name for name, player in players.items() if not isinstance(player, str)]
    judged = [name for name in own if name not in against] or own
    best_rule = baselines.best_rule if BEST_RULE in players else None
    stressed = (*judged, BEST_RULE) if best_rule and judged else ()

    runs, tables, env_notes = {}, [], [*problem.notes(orders), *problem.warnings()]
    described = problem.describe(orders)
    by_best_rule: Played | None = None
    has_seeds = any(isinstance(given, list) and len(given) > 1 for given in players.values())
    for name, given in players.items():
        given = baselines[given] if isinstance(given, str) else given
        seats = given if isinstance(given, list) else [Seat(given, problem, orders)]
        runs[name] = seeds = list[Run]()
        for seed, seat in enumerate(seats):
            _refuse_the_future(seat.problem)
            if best_rule is not None and seat.player is baselines[best_rule] and seat.problem is problem:
                played = by_best_rule = by_best_rule or play(*seat)  # it has two names
            else:
                played = play(*seat)
            columns = _measure(seat, played, is_stressed=name in stressed)
            seeds.append(Run(*seat, _in_less_memory(played)))
            labels = pd.DataFrame({"policy": [name] * len(orders)})
            if has_seeds:
                labels["seed"] = pd.Series(seed if len(seats) > 1 else None, labels.index, dtype="Int64")
            columns["rule"] = best_rule if name == BEST_RULE else ""
            tables.append(pd.concat([labels, described, pd.DataFrame(columns)], axis=1))
            if seat.problem is not problem:
                env_notes += seat.problem.warnings()

    fitted = [name for name, player in players.items() if isinstance(player, str) and baselines.is_fitted(player)]
    notes = [*dict.fromkeys(env_notes), *_notes_on_dates(problem, orders, baselines, fitted)]
    return Plays(problem, orders, runs, pd.concat(tables, ignore_index=True), judged, best_rule, notes)


def _refuse_the_future(problem: Problem) -> None:
    if problem.sees_the_future:
        raise ArgumentError(
            "observations holds 'oracle', which shows bars that have not happened. A policy that sees them is a "
            "teacher and cannot be evaluated as a real one. Evaluate its student, without 'oracle'."
        )


def _measure(seat: Seat, played: Played, *, is_stressed: bool) -> dict[str, Any]:
    player, problem, orders = seat
    columns: dict[str, Any] = played.figures | problem.measures(orders, played)
    if is_stressed:
        for assumption, objectives in problem.stress_tests(orders, player, played).items():
            columns[STRESS_PREFIX + assumption] = objectives
    return columns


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
