"""The comparison in words. It leads with the best rule, and says when a difference does not stand up."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats
from gym_exec.evaluation.baselines import BEST_RULE
from gym_exec.evaluation.statistics import CONFIDENCE, paired_difference
from gym_exec.evaluation.summary import by_seed, references
from gym_exec.order_env.interface import Problem

STRESS_PREFIX = "under "  # of the columns that hold the objective under other assumptions
_LEAST_KEPT = 0.25  # of a difference, under each check, unless it is to be called fragile
_MEDIAN = "on the median order"
_PHRASES = {
    "cheaper": "is cheaper than {other} by {size} bps ({interval})",
    "dearer": "is dearer than {other} by {size} bps ({interval})",
    "noise": "cannot be told from {other}: it costs {size} bps {way}, which is noise ({interval})",
    "same": "has the same objective as {other}",
    "too few dates": "costs {size} bps {way} than {other}, but one date gives no interval, so that proves nothing",
}


def verdicts(rows: pd.DataFrame, summary: pd.DataFrame, kind: type[Problem], policy: str) -> Iterator[str]:
    """``rows`` are those that ``summary`` was made from."""
    row = summary.loc[policy].to_dict()
    if BEST_RULE not in summary.index:
        yield f"{BEST_RULE} was not played, so this does not say whether {policy} beats a broker's algorithm."
    for other in (other for other in references(summary) if other != policy):
        mean, low, high, verdict = (row[f"vs_{other}_{part}"] for part in ("bps", "low", "high", "verdict"))
        is_sure = verdict in ("cheaper", "dearer")
        near, far = (f"{end:.3f}" for end in sorted((abs(low), abs(high))))
        ends = f"{near} to {far}" if is_sure else f"{-low:.3f} less to {high:.3f} more"
        words = {
            "other": f"{other} ({rule_names(rows)})" if other == BEST_RULE else other,
            "size": f"{abs(mean):.3f}",
            "way": "less" if mean < 0 else "more",
            "interval": f"{CONFIDENCE:.0%} interval {ends}",
        }
        sentence = f"{policy} {_PHRASES[verdict].format(**words)}"
        if other != BEST_RULE or verdict == "same":
            yield f"{sentence}."
            continue
        gap = Gap(rows, kind, policy)
        weaknesses = gap.weaknesses() if is_sure else ""
        yield f"{sentence}, but this is fragile: {weaknesses}." if weaknesses else f"{sentence}."
        yield from gap.sentences()


def rule_names(rows: pd.DataFrame) -> str:
    """A sweep's windows may each have chosen another."""
    return " or ".join(rows.loc[rows["policy"] == BEST_RULE, "rule"].unique())


class Gap:
    """A policy's difference from the best rule, taken apart and tried in other ways.

    It is a saving or an extra cost, whichever the mean is. A figure below 0 therefore goes against the mean.
    """

    def __init__(self, rows: pd.DataFrame, kind: type[Problem], policy: str) -> None:
        own, rule = (rows[rows["policy"] == name] for name in (policy, BEST_RULE))
        is_saving = own[kind.objective].mean() <= rule[kind.objective].mean()
        self._name = "saving" if is_saving else "extra cost"

        def by_seeds(column: str) -> Floats:
            return (by_seed(rule, column) - by_seed(own, column)) * (1 if is_saving else -1) + 0.0  # never -0.0

        gaps = by_seeds(kind.objective).mean(axis=0)
        self._mean = float(gaps.mean())
        self._parts = {words: float(by_seeds(column).mean()) for column, words in kind.cost_parts.items()}
        self._checks = {_MEDIAN: float(np.median(gaps))}
        names, codes = np.unique(rule["instrument"].to_numpy()[: len(gaps)].astype(str), return_inverse=True)
        if len(names) > 1:
            without = (gaps.sum() - np.bincount(codes, gaps)) / (len(gaps) - np.bincount(codes))
            self._checks[f"without {names[without.argmin()]}, the most influential instrument"] = float(without.min())
        self._margins = {}
        for column in (str(column) for column in rows if str(column).startswith(STRESS_PREFIX)):
            mean, _, high = paired_difference(by_seeds(column), rule["date"].to_numpy()[: len(gaps)])
            self._checks[column], self._margins[column] = mean, "" if np.isnan(high) else f" ±{high - mean:.3f}"

    def weaknesses(self) -> str:
        """A small median is none, since a sound gain often comes from the minority of orders that are hard."""
        checks = self._checks.items()
        found = {
            "it reverses": [how for how, gap in checks if gap < 0],
            "less than a quarter of it is left": [
                how for how, gap in checks if 0 <= gap < _LEAST_KEPT * self._mean and how != _MEDIAN
            ],
        }
        return "; ".join(f"{what} {' and '.join(hows)}" for what, hows in found.items() if hows)

    def sentences(self) -> Iterator[str]:
        parts = {words: gap for words, gap in self._parts.items() if gap or "impact" in words or "unfilled" in words}
        if self._parts and abs(rest := self._mean - sum(self._parts.values())) > 1e-9:
            parts["risk and drift"] = rest
        if len(parts) > 1:
            listed = ", ".join(f"{gap:.3f} is {words}" for words, gap in parts.items())
            yield f"Of that {self._name} of {self._mean:.3f} bps, {listed}."
        checks = (f"{gap:.3f}{self._margins.get(how, '')} {how}" for how, gap in self._checks.items())
        yield f"The {self._name} is {'; '.join(checks)}."
