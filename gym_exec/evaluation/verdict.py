"""The comparison in words. It leads with the best rule, and says when a difference does not stand up."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from gym_exec.evaluation.baselines import BEST_RULE
from gym_exec.evaluation.statistics import CONFIDENCE, Floats, paired_difference
from gym_exec.evaluation.summary import by_seed, desk_table, differences_table, figures_table, references
from gym_exec.order_env.interface import Problem

STRESS_PREFIX = "under "  # of the columns that hold the objective under other assumptions
_PHRASES = {
    "cheaper": "is cheaper than {other} by {size:.3f} bps ({interval})",
    "dearer": "is dearer than {other} by {size:.3f} bps ({interval})",
    "noise": "cannot be told from {other}: the difference of {mean:+.3f} bps is noise ({interval})",
    "same": "has the same objective as {other}",
    "too few dates": "differs from {other} by {mean:+.3f} bps, but one date gives no interval, so that proves nothing",
}


def verdicts(rows: pd.DataFrame, summary: pd.DataFrame, kind: type[Problem], policy: str) -> Iterator[str]:
    """``rows`` are those that ``summary`` was made from."""
    row = summary.loc[policy].to_dict()
    if BEST_RULE not in summary.index:
        yield f"{BEST_RULE} was not played, so this does not say whether {policy} beats a broker's algorithm."
    for other in (other for other in references(summary) if other != policy):
        mean, low, high, verdict = (row[f"vs_{other}_{part}"] for part in ("bps", "low", "high", "verdict"))
        is_sure = verdict in ("cheaper", "dearer")  # the word then gives the sign
        ends = "{:.3f} to {:.3f}".format(*sorted((abs(low), abs(high)))) if is_sure else f"{low:+.3f} to {high:+.3f}"
        interval = f"{CONFIDENCE:.0%} interval {ends}"
        label = f"{other} ({rule_names(rows)})" if other == BEST_RULE else other
        sentence = f"{policy} {_PHRASES[verdict].format(other=label, mean=mean, size=abs(mean), interval=interval)}"
        if other != BEST_RULE or verdict == "same":
            yield f"{sentence}."
            continue
        gain = Gain(rows, kind, policy)
        reversals = gain.reversals() if is_sure else []
        yield (
            f"{sentence}, but this is fragile: it reverses {' and '.join(reversals)}." if reversals else f"{sentence}."
        )
        yield from gain.sentences()


def rule_names(rows: pd.DataFrame) -> str:
    """A sweep's windows may each have chosen another."""
    return " or ".join(rows.loc[rows["policy"] == BEST_RULE, "rule"].unique())


class Gain:
    """What a policy saves against the best rule, taken apart and tried in other ways."""

    def __init__(self, rows: pd.DataFrame, kind: type[Problem], policy: str) -> None:
        own, rule = (rows[rows["policy"] == name] for name in (policy, BEST_RULE))

        def saved(column: str) -> Floats:
            return np.asarray(by_seed(rule, column).mean(axis=0) - by_seed(own, column).mean(axis=0))

        gains = saved(kind.objective)
        self.mean = float(gains.mean())
        self.parts = {words: float(saved(column).mean()) for column, words in kind.cost_parts.items()}
        self.checks = {"on the median order": float(np.median(gains))}
        names, codes = np.unique(rule["instrument"].to_numpy()[: len(gains)].astype(str), return_inverse=True)
        if len(names) > 1:
            without = (gains.sum() - np.bincount(codes, gains)) / (len(gains) - np.bincount(codes))
            weakest = int((without * np.sign(self.mean)).argmin())
            self.checks[f"without {names[weakest]}, the most influential instrument"] = float(without[weakest])
        self._margins = {}
        for column in (str(column) for column in rows if str(column).startswith(STRESS_PREFIX)):
            by_seeds = by_seed(rule, column) - by_seed(own, column)
            mean, _, high = paired_difference(by_seeds, rule["date"].to_numpy()[: len(gains)])
            self.checks[column], self._margins[column] = mean, "" if np.isnan(high) else f" ±{high - mean:.3f}"

    def reversals(self) -> list[str]:
        return [how for how, gain in self.checks.items() if gain * self.mean < 0]

    def sentences(self) -> Iterator[str]:
        parts = {words: gain for words, gain in self.parts.items() if gain or "impact" in words or "unfilled" in words}
        if self.parts and abs(rest := self.mean - sum(self.parts.values())) > 1e-9:
            parts["risk and drift"] = rest
        if len(parts) > 1:
            listed = ", ".join(f"{gain:+.3f} is {words}" for words, gain in parts.items())
            yield f"Of its gain of {self.mean:+.3f} bps on that rule, {listed}."
        checks = (f"{gain:+.3f}{self._margins.get(how, '')} {how}" for how, gain in self.checks.items())
        yield f"The gain is {'; '.join(checks)}."


def as_text(summary: pd.DataFrame, kind: type[Problem], sentences: Sequence[str], notes: Sequence[str]) -> str:
    n_orders, n_dates = summary["orders"].iloc[0], summary["dates"].iloc[0]
    but_for_pa = ", except for PA" if "pa_bps" in summary else ""
    blocks = [
        f"Means over {n_orders:,} orders on {n_dates} dates, in bps. Positive is a cost{but_for_pa}.",
        figures_table(summary, kind).to_string(index_names=False),
        "Means, with those weighted by value in brackets, and the spread between orders.",
        desk_table(summary).to_string(index_names=False),
    ]
    if references(summary):
        blocks += [
            f"Paired differences in the objective, with {CONFIDENCE:.0%} intervals clustered by {n_dates} dates.",
            differences_table(summary).to_string(index_names=False),
        ]
    blocks += ["\n".join(sentences), "\n".join(f"Note: {note}" for note in notes)]
    return "\n\n".join(filter(None, blocks))
