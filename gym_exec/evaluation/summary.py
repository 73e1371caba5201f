"""The comparison of policies as a table, with a row for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats
from gym_exec.evaluation.baselines import BEST_RULE
from gym_exec.evaluation.statistics import gain_loss_ratio, paired_difference
from gym_exec.order_env.interface import Problem

_DESK_MEASURES = ("cost_bps", "shortfall_bps", "slippage_arrival_bps", "slippage_vwap_bps", "slippage_close_bps")
_SHOWN_IF_ANY = ("spread_bps", "fee_bps", "risk_bps")
_ABBREVIATIONS = {"pa_bps": "PA", "ffr": "FFR", "glr": "GLR"}


def by_seed(rows: pd.DataFrame, column: str) -> Floats:
    """One policy's column, with a row for each seed."""
    return rows[column].to_numpy(float).reshape(rows["seed"].nunique(dropna=False) if "seed" in rows else 1, -1)


def summarise(orders: pd.DataFrame, kind: type[Problem], against: Sequence[str] = ()) -> pd.DataFrame:
    """Means over orders, and paired differences in the objective.

    Every policy must have the same orders in the same sequence. With a ``seed`` column, a policy may have them once for
    each seed.
    """
    tables = dict(list(orders.groupby("policy", sort=False)))
    objectives = {name: by_seed(table, kind.objective) for name, table in tables.items()}
    others = [other for other in dict.fromkeys((BEST_RULE, *against, *kind.references)) if other in tables]
    rows = {}
    for name, table in tables.items():
        dates = table["date"].to_numpy()[: objectives[name].shape[1]]
        row: dict[str, Any] = {"orders": len(dates), "dates": len(np.unique(dates))}
        row |= {column: table[column].mean() for column in kind.means if column in table}
        if "pa_bps" in table:
            row["glr"] = gain_loss_ratio(table["pa_bps"].to_numpy())
        for column in (column for column in _DESK_MEASURES if column in table and "value" in table):
            weights = table["value"].where(table[column].notna())
            row[f"weighted_{column}"] = (table[column] * weights).sum() / (weights.sum() or np.nan)
        row |= {f"{measure}_std_bps": table[f"{measure}_bps"].std() for measure in ("cost", "shortfall")}
        for other in others:
            difference = paired_difference(objectives[name] - objectives[other], dates)
            columns = (f"vs_{other}_{part}" for part in ("bps", "low", "high", "verdict"))
            row |= dict(zip(columns, (*difference, difference.verdict), strict=True))
        rows[name] = row
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("policy")


def references(summary: pd.DataFrame) -> list[str]:
    return [column[3:-8] for column in map(str, summary) if column.startswith("vs_") and column.endswith("_verdict")]


def figures_table(summary: pd.DataFrame, kind: type[Problem]) -> pd.DataFrame:
    """The means as text, without the columns that the settings leave at 0."""
    shown = [name for name in (*kind.means, "glr") if name in summary and not name.startswith("slippage_")]
    shown = [name for name in shown if name not in _SHOWN_IF_ANY or summary[name].any()]
    if "objective_bps" in shown and np.allclose(summary["objective_bps"], summary["cost_bps"]):
        shown.remove("objective_bps")
    table = pd.DataFrame({name: _as_text(summary[name], name) for name in shown})
    return table.rename(columns=lambda name: _ABBREVIATIONS.get(name, name.removesuffix("_bps")))


def desk_table(summary: pd.DataFrame) -> pd.DataFrame:
    """Each measure's plain mean, with the mean weighted by value in brackets, and then the dispersion."""
    cells = {
        name.removesuffix("_bps").replace("slippage_", "against "): (
            _as_text(summary[name], name) + " (" + _as_text(summary[f"weighted_{name}"], name) + ")"
        )
        for name in _DESK_MEASURES
        if f"weighted_{name}" in summary
    }
    spreads = {f"{name} std": _as_text(summary[f"{name}_std_bps"], "_bps") for name in ("cost", "shortfall")}
    return pd.DataFrame(cells | spreads)


def differences_table(summary: pd.DataFrame) -> pd.DataFrame:
    def cell(row: pd.Series, other: str) -> str:
        mean, low, high, verdict = (row[f"vs_{other}_{part}"] for part in ("bps", "low", "high", "verdict"))
        if row.name == other:
            return ""
        return f"{mean:+.2f} {verdict}" if np.isnan(low) else f"{mean:+.2f} ±{(high - low) / 2:.2f} {verdict}"

    cells = {f"vs {other}": [cell(row, other) for _, row in summary.iterrows()] for other in references(summary)}
    return pd.DataFrame(cells, index=summary.index)


def _as_text(values: pd.Series, name: str) -> pd.Series:
    """A column that is not in bps is a share, but for GLR."""
    form = "{:.2f}" if name.endswith("_bps") or name == "glr" else "{:.1%}"
    return values.map(lambda value: "-" if np.isnan(value) else form.format(value))
