"""The report of a policy that executes orders."""

from pathlib import Path

import numpy as np
import pandas as pd

from gym_exec.evaluation.statistics import CONFIDENCE
from gym_exec.evaluation.summary import differences_table, figures_table, references, verdicts
from gym_exec.execution import baselines
from gym_exec.execution.envs.render import draw_episode
from gym_exec.execution.evaluation import Evaluation
from gym_exec.execution.kernel.records import Floats
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.reports import charts
from gym_exec.experiments.reports.page import Section, write_report
from gym_exec.experiments.training.task import History

_SCHEDULE_POINTS = 79
_CLOSE_TO_VWAP = ("agent", "vwap", "best_fixed", "adaptive_vwap", "hindsight")


def write_order_report(path: Path, config: RunConfig, result: Evaluation, history: History) -> None:
    sections = comparison_sections(result.summary)
    if history.validation:
        curve = charts.learning_curve(
            history.validation, "bps saved against vwap", keeps_the_last=config.keeps_the_last
        )
        sections.append(Section("Learning curve", "On the validation orders.", charts=[curve]))
    sections += [_schedules(result), _by_side_and_size(result), _examples(result), glossary(result.summary)]
    write_report(path, config, list(verdicts(result.summary, "agent")), result.notes, sections)


def comparison_sections(summary: pd.DataFrame) -> list[Section]:
    n_orders, n_dates = summary["orders"].iloc[0], summary["dates"].iloc[0]
    means = (
        f"Means over {n_orders:,} orders on {n_dates} dates, in bps of the order's value. Cost is the sum of "
        "the parts beside it, and shortfall adds the price's drift. PA is the price advantage over the window's mean "
        "price, FFR the share filled, and GLR the mean gain in PA over the mean loss."
    )
    paired = (
        f"In the objective, order by order, in bps, with {CONFIDENCE:.0%} intervals clustered by date ({n_dates} "
        "dates). An interval that holds 0 is noise."
    )
    sections = [Section("Costs", means, figures_table(summary))]
    return [*sections, Section("Differences", paired, differences_table(summary))] if references(summary) else sections


def glossary(summary: pd.DataFrame) -> Section:
    rules = {name: baselines.describe(name) for name in summary.index if baselines.is_baseline(name)}
    return Section(
        "Baselines", "All work the same orders, under the same caps and costs.", pd.DataFrame({"rule": rules})
    )


def _schedules(result: Evaluation) -> Section:
    jobs = result._jobs
    lengths = jobs["end_bar"] - jobs["first_bar"]
    bars = jobs["first_bar"][:, None] + np.rint(lengths[:, None] * np.linspace(0, 1, _SCHEDULE_POINTS)).astype(int)

    def mean_share_done(fills: Floats) -> Floats:
        done = np.pad(fills.cumsum(axis=1), ((0, 0), (1, 0)))
        return np.asarray((np.take_along_axis(done, bars, axis=1) / jobs["amount"][:, None]).mean(axis=0))

    curves = {name: mean_share_done(fills) for name, fills in result._fills.items()}
    pictures = [charts.schedules(curves, "share of the order filled")]
    if "vwap" in curves:
        leads = {name: curve - curves["vwap"] for name, curve in curves.items() if name in _CLOSE_TO_VWAP}
        pictures.append(charts.schedules(leads, "share of the order ahead of vwap"))
    return Section("Mean schedules", "How much of the order is done as its window passes.", charts=pictures)


def _by_side_and_size(result: Evaluation) -> Section:
    jobs = result._jobs
    size = jobs["amount"] / jobs["trailing_volume"]
    groups = {"buys": jobs["side"] > 0, "sells": jobs["side"] < 0}
    quarter = np.searchsorted(np.quantile(size, [0.25, 0.5, 0.75]), size)
    for members in (quarter == index for index in np.unique(quarter)):
        groups[f"{size[members].min():.1%} to {size[members].max():.1%}"] = members
    costs = result.orders["cost_bps"].to_numpy().reshape(-1, len(jobs))
    columns = {
        f"{name} ({members.sum():,})": [f"{cost:.2f}" for cost in costs[:, members].mean(axis=1)]
        for name, members in groups.items()
        if members.any()
    }
    caption = "Mean cost in bps. Sizes are shares of trailing daily volume; the number of orders is in brackets."
    return Section("Cost by side and size", caption, pd.DataFrame(columns, index=result.summary.index))


def _examples(result: Evaluation) -> Section:
    jobs, names = result._jobs, list(result.summary.index)
    objectives = result.orders["objective_bps"].to_numpy().reshape(-1, len(jobs))
    other = "vwap" if "vwap" in names else names[-1]
    ranked = np.argsort(objectives[names.index("agent")] - objectives[names.index(other)], kind="stable")
    pictures = []
    for index in dict.fromkeys(ranked[np.rint(np.linspace(0, len(jobs) - 1, 4)).astype(int)]):
        job = jobs[index]
        fills = result._fills["agent"][index, job["first_bar"] : job["end_bar"]]
        pictures.append(draw_episode(result._problem.market, job, fills))
    caption = f"The agent's fills, from its best order against {other} to its worst, evenly by rank."
    return Section("Example orders", caption, charts=pictures)
