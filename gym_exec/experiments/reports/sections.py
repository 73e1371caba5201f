"""The sections of the reports on policies. Matplotlib is slow to import, so it loads with the first chart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.errors import counted
from gym_exec.evaluation.baselines import BEST_RULE, describe, is_baseline
from gym_exec.evaluation.compare import CONFIDENCE, DESK_MEASURES, Comparison
from gym_exec.evaluation.describe import column_as_text, costs_section, differences_table
from gym_exec.evaluation.opening import AGENT
from gym_exec.evaluation.play import Plays
from gym_exec.evaluation.report import Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend

_SCHEDULE_POINTS = 79
_FAR_FROM_THE_REST = ("twap", "pov", "almgren_chriss")
_EXAMPLES = 4
# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, RED, GREY = "#0072b2", "#d55e00", "#999999"
_COLOURS = {
    AGENT: BLUE,
    "desk": "#c1121f",
    "twap": GREY,
    "vwap": "#e69f00",
    "pov": "#cc79a7",
    "almgren_chriss": "#56b4e9",
    "best_fixed": "#009e73",
    "adaptive_vwap": RED,
    "on_schedule": "#8c6d31",
    "tracker": "#6a3d9a",
    "hindsight": "#000000",
}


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
    return Section("Slippage and risk", caption, pd.DataFrame(cells), charts=lambda: [_cost_against_risk(summary)])


def glossary(comparison: Comparison) -> Section:
    kind = comparison.kind
    rules = {name: describe(kind, name) for name in comparison.policies if is_baseline(kind, name)}
    caption = "All work the same orders, under the same caps and costs."
    return Section("Baselines", caption, pd.DataFrame({"rule": rules}))


def learning_curve(points: Sequence[Json], unit: str, *, keeps_the_last: bool) -> list[Section]:
    """None, if the training is not known."""

    def draw() -> list[Figure]:
        from matplotlib.ticker import EngFormatter

        label = f"Validation score in {unit} against training steps"
        figure, axes = new_chart(label, "training steps", unit, wide=True)
        steps, scores = np.array(sorted((point["timestep"], point["score"]) for point in points)).T
        axes.plot(steps, scores, marker=".", color=BLUE)
        kept = -1 if keeps_the_last else scores.argmax()
        axes.plot(steps[kept], scores[kept], "o", markersize=12, fillstyle="none", color="black", label="kept")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend(frameon=False)
        return [figure]

    return [Section("Learning curve", "On the validation data.", charts=draw)] if points else []


def returns(values: Array) -> Section:
    def draw() -> list[Figure]:
        figure, axes = new_chart("The return of each test episode", "episode", "return", wide=True)
        axes.plot(np.arange(1, len(values) + 1), values, "o", color=BLUE)
        return [figure]

    return Section("Returns", "Of each test episode.", charts=draw)


def mean_schedules(plays: Plays) -> Section:
    def draw() -> list[Figure]:
        problem, benchmark = plays.problem, plays.problem.benchmark
        curves = {
            name: problem.share_done(plays.orders, played, _SCHEDULE_POINTS).mean(axis=0)
            for name, played in plays.played.items()
            if name != BEST_RULE
        }
        pictures = [_schedules(curves, "share of the order filled")]
        if benchmark in curves:
            near = [name for name in curves if name.partition(":")[0] not in _FAR_FROM_THE_REST]
            leads = {name: curves[name] - curves[benchmark] for name in near}
            pictures.append(_schedules(leads, f"share of the order ahead of {benchmark}"))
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


def new_chart(label: str, x_label: str, y_label: str, *, wide: bool) -> tuple[Figure, Axes]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3) if wide else (5.6, 3.8), layout="constrained")
    figure.set_label(label)
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    return figure, axes


def _schedules(curves: Mapping[str, Array], y_label: str) -> Figure:
    """Each curve runs evenly from the start of the window to its end."""
    figure, axes = new_chart(f"Mean schedules: {y_label}", "share of the window gone by", y_label, wide=False)
    for name, curve in curves.items():
        style: dict[str, Any] = {"linewidth": 2.4, "zorder": 3} if name == AGENT else {"linewidth": 1.2}
        axes.plot(np.linspace(0, 1, len(curve)), curve, label=name, color=_COLOURS.get(name.partition(":")[0]), **style)
    in_percent(axes.xaxis)
    in_percent(axes.yaxis)
    _keep_as_text(axes.legend(frameon=False, fontsize="small"))
    return figure


def _cost_against_risk(summary: pd.DataFrame) -> Figure:
    """A policy that trades sooner pays more impact, and bears less of the price's moves."""
    figure, axes = new_chart(
        "Mean cost against risk", "risk: standard deviation of the shortfall, in bps", "mean cost in bps", wide=True
    )
    for name, row in summary.drop(index=BEST_RULE, errors="ignore").iterrows():
        style: dict[str, Any] = {"marker": "*", "markersize": 15, "zorder": 3} if name == AGENT else {"marker": "o"}
        colour = _COLOURS.get(str(name).partition(":")[0])
        axes.plot(row["shortfall_std_bps"], row["cost_bps"], linestyle="", label=name, color=colour, **style)
    _keep_as_text(figure.legend(frameon=False, fontsize="small", loc="outside right center"))
    return figure


def in_percent(axis: Axis) -> None:
    from matplotlib.ticker import PercentFormatter

    axis.set_major_formatter(PercentFormatter(1))


def _keep_as_text(legend: Legend) -> None:
    """Users name their policies, and matplotlib would take what stands between two $ for a formula."""
    for text in legend.get_texts():
        text.set_parse_math(False)
