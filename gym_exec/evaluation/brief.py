"""A comparison on one screen, with the answer first."""

from collections.abc import Sequence

import pandas as pd

from gym_exec.errors import counted
from gym_exec.evaluation.baselines import BEST_RULE, is_baseline
from gym_exec.evaluation.statistics import CONFIDENCE
from gym_exec.evaluation.summary import differences_table, figures_table, references
from gym_exec.order_env.interface import Problem

ANSWER_SENTENCES = 3  # of one policy's verdict: the difference from the best rule, its parts and its checks
_MOST_LINES = 22  # which leaves a command three of its own
_MOST_SENTENCES = 4
_MOST_NOTES = 6


def brief(
    summary: pd.DataFrame,
    kind: type[Problem],
    sentences: Sequence[str],
    about: Sequence[str],
    notes: Sequence[str],
    *,
    rest_is_in: str,
) -> str:
    """``about`` says what the figures are of. Where room is short, baselines give way to notes."""
    opening = [*sentences[:_MOST_SENTENCES], ""] if sentences else []
    closing = ["", *about, *_cut([f"Note: {note}" for note in notes], _MOST_NOTES, f"notes are in {rest_is_in}")]
    orders, dates = counted(summary["orders"].iloc[0], "order"), counted(summary["dates"].iloc[0], "date")
    caption = f"Mean costs of {orders} on {dates}, in bps. Differences are paired, with {CONFIDENCE:.0%} intervals."
    room = _MOST_LINES - len(opening) - len(closing) - 2  # the caption and the header
    shown = summary.index if len(summary) <= room else _foremost(summary, kind, room - 1)
    table = _table(summary, kind).loc[shown].to_string(index_names=False).splitlines()
    more = [f"{len(summary) - len(shown)} more policies are in {rest_is_in}."] if len(shown) < len(summary) else []
    return "\n".join([*opening, caption, *table, *more, *closing]).rstrip()


def _cut(lines: list[str], most: int, rest: str) -> list[str]:
    return lines if len(lines) <= most else [*lines[: most - 1], f"{len(lines) - most + 1} more {rest}."]


def _foremost(summary: pd.DataFrame, kind: type[Problem], count: int) -> pd.Index:
    """The best rule, the user's own, and then the cheapest baselines; in the summary's order."""

    def rank(name: str) -> tuple[bool, bool, float]:
        return name != BEST_RULE, is_baseline(kind, name), float(summary[kind.objective][name])

    return summary.index[summary.index.isin(sorted(summary.index, key=rank)[:count])]


def _table(summary: pd.DataFrame, kind: type[Problem]) -> pd.DataFrame:
    """The cost and its parts, and the differences from the best rule and from the user's own references."""
    figures = summary.columns.intersection(["cost_bps", *kind.cost_parts, "objective_bps", "passive", "ffr"])
    others = [name for at, name in enumerate(references(summary)) if at == 0 or not is_baseline(kind, name)]
    return figures_table(summary[figures], kind).join(differences_table(summary)[[f"vs {name}" for name in others]])
