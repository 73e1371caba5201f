"""The sections of the reports on policies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._json import Json
from gym_exec.errors import counted
from gym_exec.evaluation.baselines import BEST_RULE, describe, is_baseline
from gym_exec.evaluation.compare import DESK_MEASURES, Comparison
from gym_exec.evaluation.describe import column_as_text, costs_section, differences_table
from gym_exec.evaluation.opening import AGENT
from gym_exec.evaluation.play import Plays
from gym_exec.evaluation.report import Section
from gym_exec.evaluation.statistics import CONFIDENCE
from gym_exec.experiments.reports import charts

_SCHEDULE_POINTS = 79
_FAR_FROM_THE_REST = ("twap", "pov", "almgren_chriss")
_EXAMPLES = 4


def comparison_sections(comparison: Comparison) -> list[Section]:
    return [costs_section(comparison), *differences(comparison), _slippage_and_risk(comparison)]


def differences(comparison: Comparison) -> list[Section]:
    """None, if nothing was played that others are compared with."""
    caption = (
        f"In the objective, order by order, in bps, with {CONFIDENCE:.0%} intervals clustered by date "
        f"({counted(comparison.n_dates, 'date')}). An interval that holds 0 is noise."
    )
    table = differences_table(comparison, comparison.references)
    return [Section("Differences", caption, table)] if comparison.references else []


def _slippage_and_risk(comparison: Comparison) -> Section:
    summary, cells = comparison.summary, {}
    for name in DESK_MEASURES:
        if f"weighted_{name}" in summary:
            title = name.removesuffix("_bps").replace("slippage_", "against ")
            cells[title] = column_as_text(summary, name) + " (" + column_as_text(summary, f"weighted_{name}") + ")"
    for name in ("cost", "shortfall"):
        cells[f"{name} std"] = column_as_text(summary, f"{name}_std_bps")
    caption = (
        "In bps, and positive is a cost. Each mean has the mean weighted by the orders' value in brackets. Slippage "
        "is that of the average fill price. The last columns are standard deviations between orders."
    )
    return Section(
        "Slippage and risk", caption, pd.DataFrame(cells), charts=lambda: [charts.cost_against_risk(summary)]
    )


def glossary(comparison: Comparison) -> Section:
    rules = {
        name: describe(comparison.kind, name) for name in comparison.policies if is_baseline(comparison.kind, name)
    }
    caption = "All work the same orders, under the same caps and costs."
    return Section("Baselines", caption, pd.DataFrame({"rule": rules}))


def learning_curve(points: Sequence[Json], unit: str, *, keeps_the_last: bool) -> list[Section]:
    """None, if the training is not known."""

    def draw() -> list[Any]:
        return [charts.learning_curve(points, unit, keeps_the_last=keeps_the_last)]

    return [Section("Learning curve", "On the validation data.", charts=draw)] if points else []


def mean_schedules(plays: Plays) -> Section:
    def draw() -> list[Any]:
        problem, benchmark = plays.problem, plays.problem.benchmark
        curves = {
            name: problem.share_done(plays.orders, played, _SCHEDULE_POINTS).mean(axis=0)
            for name, played in plays.played.items()
            if name != BEST_RULE
        }
        pictures = [charts.schedules(curves, "share of the order filled")]
        if benchmark in curves:
            near = [name for name in curves if name.partition(":")[0] not in _FAR_FROM_THE_REST]
            leads = {name: curves[name] - curves[benchmark] for name in near}
            pictures.append(charts.schedules(leads, f"share of the order ahead of {benchmark}"))
        return pictures

    return Section("Mean schedules", "How much of the order is done as its window passes.", charts=draw)


def by_side_and_size(plays: Plays) -> Section:
    orders = plays.rows.iloc[: len(plays.orders)]
    size, is_buy = orders["size"].to_numpy(), (orders["side"] == "buy").to_numpy()
    groups = {"buys": is_buy, "sells": ~is_buy}
    quartiles = np.searchsorted(np.quantile(size, [0.25, 0.5, 0.75]), size)
    for quartile in np.unique(quartiles):
        members = quartiles == quartile
        groups[f"{size[members].min():.1%} to {size[members].max():.1%}"] = members
    costs = plays.rows["cost_bps"].to_numpy().reshape(-1, len(orders))
    columns = {
        f"{name} ({members.sum():,})": [f"{cost:.2f}" for cost in costs[:, members].mean(axis=1)]
        for name, members in groups.items()
        if members.any()
    }
    caption = "Mean cost in bps. Sizes are shares of the usual volume; the number of orders is in brackets."
    return Section("Cost by side and size", caption, pd.DataFrame(columns, index=list(plays.played)))


def example_orders(plays: Plays) -> Section:
    problem, orders, played = plays.problem, plays.orders, plays.played
    other = next(name for name in (BEST_RULE, problem.benchmark, list(played)[-1]) if name in played)
    gaps = played[AGENT].figures[problem.objective] - played[other].figures[problem.objective]
    ranks = np.unique(np.rint(np.linspace(0, len(orders) - 1, _EXAMPLES)).astype(int))
    chosen = np.argsort(gaps, kind="stable")[ranks]
    caption = f"The agent's fills, from its best order against {other} to its worst, evenly by rank."
    return Section(
        "Example orders", caption, charts=lambda: [problem.draw(orders[at], played[AGENT].fills[at]) for at in chosen]
    )
