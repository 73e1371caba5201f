"""The report of a policy that executes orders."""

from pathlib import Path

import numpy as np
import pandas as pd

from gym_exec.errors import counted
from gym_exec.evaluation.baselines import BEST_RULE, describe, is_baseline
from gym_exec.evaluation.comparison import Evaluation
from gym_exec.evaluation.statistics import CONFIDENCE
from gym_exec.evaluation.summary import desk_table, differences_table, figures_table, references
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.reports import charts
from gym_exec.experiments.reports.page import History, Section, write_report
from gym_exec.order_env.interface import Problem

_SCHEDULE_POINTS = 79
_FAR_FROM_THE_REST = ("twap", "pov", "almgren_chriss")


def write_order_report(path: Path, config: RunConfig, about: str, result: Evaluation, history: History) -> None:
    kind = type(result._problem)
    sections = comparison_sections(result.summary, kind)
    if history.validation:
        unit = f"bps saved against {kind.benchmark}"
        curve = charts.learning_curve(history.validation, unit, keeps_the_last=config.keeps_the_last)
        sections.append(Section("Learning curve", "On the validation orders.", charts=[curve]))
    sections += [
        schedules_section(result),
        _by_side_and_size(result),
        _examples(result),
        glossary(result.summary, kind),
    ]
    write_report(path, config.title, about, result.verdict, result.notes, sections, config.as_json())


def comparison_sections(summary: pd.DataFrame, kind: type[Problem]) -> list[Section]:
    orders, dates = counted(summary["orders"].iloc[0], "order"), counted(summary["dates"].iloc[0], "date")
    means = f"Means over {orders} on {dates}, in bps of the order's value. {kind.caption}"
    paired = (
        f"In the objective, order by order, in bps, with {CONFIDENCE:.0%} intervals clustered by date ({dates}). "
        "An interval that holds 0 is noise."
    )
    desk = (
        "In bps, and positive is a cost. Each mean has the mean weighted by the orders' value in brackets. Slippage "
        "is that of the average fill price. The last columns are standard deviations between orders."
    )
    return [
        Section("Costs", means, figures_table(summary, kind)),
        *([Section("Differences", paired, differences_table(summary))] if references(summary) else []),
        Section("Slippage and risk", desk, desk_table(summary), [charts.cost_against_risk(summary)]),
    ]


def glossary(summary: pd.DataFrame, kind: type[Problem]) -> Section:
    rules = {name: describe(kind, name) for name in summary.index if is_baseline(kind, name)}
    return Section(
        "Baselines", "All work the same orders, under the same caps and costs.", pd.DataFrame({"rule": rules})
    )


def schedules_section(result: Evaluation) -> Section:
    problem = result._problem
    curves = {
        name: problem.share_done(result._orders, played, _SCHEDULE_POINTS).mean(axis=0)
        for name, played in result._played.items()
        if name != BEST_RULE
    }
    pictures = [charts.schedules(curves, "share of the order filled")]
    if problem.benchmark in curves:
        near = {name: curve for name, curve in curves.items() if name.partition(":")[0] not in _FAR_FROM_THE_REST}
        leads = {name: curve - curves[problem.benchmark] for name, curve in near.items()}
        pictures.append(charts.schedules(leads, f"share of the order ahead of {problem.benchmark}"))
    return Section("Mean schedules", "How much of the order is done as its window passes.", charts=pictures)


def _by_side_and_size(result: Evaluation) -> Section:
    orders = result.orders.iloc[: len(result._orders)]
    size, is_buy = orders["size"].to_numpy(), (orders["side"] == "buy").to_numpy()
    groups = {"buys": is_buy, "sells": ~is_buy}
    quarter = np.searchsorted(np.quantile(size, [0.25, 0.5, 0.75]), size)
    for members in (quarter == index for index in np.unique(quarter)):
        groups[f"{size[members].min():.1%} to {size[members].max():.1%}"] = members
    costs = result.orders["cost_bps"].to_numpy().reshape(-1, len(orders))
    columns = {
        f"{name} ({members.sum():,})": [f"{cost:.2f}" for cost in costs[:, members].mean(axis=1)]
        for name, members in groups.items()
        if members.any()
    }
    caption = "Mean cost in bps. Sizes are shares of the usual volume; the number of orders is in brackets."
    return Section("Cost by side and size", caption, pd.DataFrame(columns, index=result.summary.index))


def _examples(result: Evaluation) -> Section:
    problem, orders, played = result._problem, result._orders, result._played
    other = next(name for name in (BEST_RULE, problem.benchmark, list(played)[-1]) if name in played)
    differences = played["agent"].figures[problem.objective] - played[other].figures[problem.objective]
    ranked = np.argsort(differences, kind="stable")
    chosen = dict.fromkeys(ranked[np.rint(np.linspace(0, len(orders) - 1, 4)).astype(int)])
    caption = f"The agent's fills, from its best order against {other} to its worst, evenly by rank."
    return Section(
        "Example orders", caption, charts=[problem.draw(orders[at], played["agent"].fills[at]) for at in chosen]
    )
