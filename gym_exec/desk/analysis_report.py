"""An analysis of a desk's fills as files. What was measured comes first, and apart from what was modelled."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gym_exec.desk.analysis import Analysis
from gym_exec.desk.slippage import GROUPS_SHOWN, shown_groups, slippage_table
from gym_exec.evaluation.comparison import data_sentence
from gym_exec.evaluation.statistics import CONFIDENCE
from gym_exec.execution.measures import SLIPPAGES
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.experiments.reports.charts import new_chart
from gym_exec.experiments.reports.order_report import comparison_sections, glossary, schedules_section
from gym_exec.experiments.reports.page import Section, write_csv, write_report
from gym_exec.order_env.settings import Role

_CAPTIONS = {
    "all": f"Real fill prices against each benchmark, in bps, with {CONFIDENCE:.0%} intervals clustered by date. "
    "Positive is a cost. No cost model enters these tables. The last column has the same three means, weighted by "
    "value. Arrival and the close hold the price's own move, so they are far noisier than VWAP.",
    "size": "As a share of a usual day's volume.",
}


def write_analysis(folder: Path, analysis: Analysis) -> None:
    write_csv(folder / "orders.csv", analysis.orders)
    write_csv(folder / "slippage.csv", analysis.slippage)
    write_csv(folder / "summary.csv", analysis.summary.reset_index())
    caption = (
        "From here on, no fill's real price is used. Each schedule, the desk's too, is priced by the cost model, in "
        "bps of the order's value. Cost is the sum of the parts beside it, and FFR is the share filled."
    )
    compared = comparison_sections(analysis._modelled.summary, ExecOrderProblem)
    modelled = [
        Section("Costs", caption, analysis._costs_table()),
        *(section for section in compared if section.title == "Differences"),
        schedules_section(analysis._modelled),
    ]
    is_measured = analysis.slippage[SLIPPAGES[0]].notna().any()
    sections = [
        *(_measured(analysis.slippage, by) for by in analysis.slippage["by"].unique() if is_measured),
        *(replace(section, title=f"Modelled: {section.title.lower()}") for section in modelled),
        glossary(analysis.summary, ExecOrderProblem),
    ]
    problem = analysis._problem
    settings = {"env": problem.settings.as_json(Role.INTERFACE, Role.COSTS)}
    data = data_sentence(problem.data_facts)
    write_report(folder / "report.html", "Cost analysis", data, analysis.verdict, analysis.notes, sections, settings)


def _measured(slippage: pd.DataFrame, by: str) -> Section:
    caption, rows = _CAPTIONS.get(by, ""), shown_groups(slippage, by)
    if (count := (slippage["by"] == by).sum()) > GROUPS_SHOWN:
        caption = f"The {GROUPS_SHOWN} of {count:,} with the most value. slippage.csv has all."
    pictures = [_intervals(rows, name) for name in ("arrival", "vwap") if by == "size" and len(rows) > 1]
    title = "Measured: slippage" + ("" if by == "all" else f" by {by}")
    return Section(title, caption, slippage_table(slippage, by), pictures)


def _intervals(rows: pd.DataFrame, benchmark: str) -> Figure:
    label = f"bps against {benchmark.replace('vwap', 'VWAP')}"
    figure, axes = new_chart(f"Measured slippage by size, in {label}", "size of the order", label, wide=False)
    mean = rows[f"slippage_{benchmark}_bps"]
    axes.axhline(0, color="#999999", linewidth=1)
    axes.errorbar(np.arange(len(rows)), mean, rows[f"slippage_{benchmark}_high"] - mean, fmt="o", color="#0072b2")
    axes.set_xticks(np.arange(len(rows)), list(rows["group"]))
    axes.set_xlim(-0.5, len(rows) - 0.5)
    return figure
