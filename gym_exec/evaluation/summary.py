"""The comparison of policies: one row each, as a table and in words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.evaluation.statistics import CONFIDENCE, gain_loss_ratio, paired_difference

REFERENCES = ("twap", "vwap", "best_fixed", "adaptive_vwap")
COST_PARTS = ("impact_bps", "spread_bps", "fee_bps", "unfilled_bps")
_MEANS = ("cost_bps", *COST_PARTS, "drift_bps", "shortfall_bps", "risk_bps", "objective_bps", "pa_bps", "ffr")
_PHRASES = {
    "cheaper": "is cheaper than {other} by {size:.3f} bps ({interval})",
    "dearer": "is dearer than {other} by {size:.3f} bps ({interval})",
    "noise": "cannot be told from {other}: the difference of {mean:+.3f} bps is noise ({interval})",
    "same": "has the same objective as {other}",
    "too few dates": "differs from {other} by {mean:+.3f} bps, but one date gives no interval, so that proves nothing",
}


def summarise(orders: pd.DataFrame) -> pd.DataFrame:
    """Means over orders, and paired differences in ``objective_bps``.

    Every policy must have the same orders in the same sequence. With a ``seed`` column, a policy may have them once for
    each seed.
    """
    tables = dict(list(orders.groupby("policy", sort=False)))
    objectives = {
        name: table["objective_bps"]
        .to_numpy()
        .reshape(table["seed"].nunique(dropna=False) if "seed" in table else 1, -1)
        for name, table in tables.items()
    }
    rows = {}
    for name, table in tables.items():
        dates = table["date"].to_numpy()[: objectives[name].shape[1]]
        row: dict[str, Any] = {"orders": len(dates), "dates": len(np.unique(dates))}
        row |= {column: table[column].mean() for column in _MEANS if column in table}
        rows[name] = row | {"glr": gain_loss_ratio(table["pa_bps"].to_numpy())}
        for other in (other for other in REFERENCES if other in tables):
            difference = paired_difference(objectives[name] - objectives[other], dates)
            columns = (f"vs_{other}_{part}" for part in ("bps", "low", "high", "verdict"))
            rows[name] |= dict(zip(columns, (*difference, difference.verdict), strict=True))
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("policy")


def references(summary: pd.DataFrame) -> list[str]:
    return [other for other in REFERENCES if f"vs_{other}_bps" in summary]


def figures_table(summary: pd.DataFrame) -> pd.DataFrame:
    """The means as text, without the columns that the settings leave at 0."""
    optional = ("spread_bps", "fee_bps", "risk_bps")
    shown = [name for name in (*_MEANS, "glr") if name in summary and (name not in optional or summary[name].any())]
    if np.allclose(summary["objective_bps"], summary["cost_bps"]):
        shown.remove("objective_bps")
    table = summary[shown].map(lambda value: "-" if np.isnan(value) else f"{value:.2f}")
    table["ffr"] = summary["ffr"].map("{:.1%}".format)
    names = {"pa_bps": "PA", "ffr": "FFR", "glr": "GLR"}
    return table.rename(columns=lambda name: names.get(name, name.removesuffix("_bps")))


def differences_table(summary: pd.DataFrame) -> pd.DataFrame:
    def cell(row: pd.Series, other: str) -> str:
        mean, low, high, verdict = (row[f"vs_{other}_{part}"] for part in ("bps", "low", "high", "verdict"))
        if row.name == other:
            return ""
        return f"{mean:+.2f} {verdict}" if np.isnan(low) else f"{mean:+.2f} ±{(high - low) / 2:.2f} {verdict}"

    cells = {f"vs {other}": [cell(row, other) for _, row in summary.iterrows()] for other in references(summary)}
    return pd.DataFrame(cells, index=summary.index)


def verdicts(summary: pd.DataFrame, policy: str) -> Iterator[str]:
    row = summary.loc[policy].to_dict()
    for other in references(summary):
        mean, low, high, verdict = (row[f"vs_{other}_{part}"] for part in ("bps", "low", "high", "verdict"))
        interval = f"{CONFIDENCE:.0%} interval {low:+.3f} to {high:+.3f}"
        yield f"{policy} {_PHRASES[verdict].format(other=other, mean=mean, size=abs(mean), interval=interval)}."


def as_text(summary: pd.DataFrame, own_policies: list[str], notes: list[str]) -> str:
    n_orders, n_dates = summary["orders"].iloc[0], summary["dates"].iloc[0]
    blocks = [
        f"Means over {n_orders:,} orders on {n_dates} dates, in bps. Positive is a cost, except for PA.",
        figures_table(summary).to_string(index_names=False),
    ]
    if references(summary):
        blocks += [
            f"Paired differences in the objective, with {CONFIDENCE:.0%} intervals clustered by {n_dates} dates.",
            differences_table(summary).to_string(index_names=False),
        ]
    blocks.append("\n".join(sentence for policy in own_policies for sentence in verdicts(summary, policy)))
    blocks.append("\n".join(f"Note: {note}" for note in notes))
    return "\n\n".join(filter(None, blocks))
