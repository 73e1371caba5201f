"""The reports' pictures. Matplotlib is slow to import, so it loads with the first of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.legend import Legend

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, RED, GREY = "#0072b2", "#d55e00", "#999999"
_COLOURS = {
    "agent": BLUE,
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


def learning_curve(points: Sequence[Mapping[str, Any]], unit: str, *, keeps_the_last: bool) -> Figure:
    from matplotlib.ticker import EngFormatter

    figure, axes = new_chart(f"Validation score in {unit} against training steps", "training steps", unit, wide=True)
    steps, scores = np.array(sorted((point["timestep"], point["score"]) for point in points)).T
    axes.plot(steps, scores, marker=".", color=BLUE)
    kept = -1 if keeps_the_last else scores.argmax()
    axes.plot(steps[kept], scores[kept], "o", markersize=12, fillstyle="none", color="black", label="kept")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False)
    return figure


def returns(values: Array) -> Figure:
    figure, axes = new_chart("The return of each test episode", "episode", "return", wide=True)
    axes.plot(np.arange(1, len(values) + 1), values, "o", color=BLUE)
    return figure


def schedules(curves: Mapping[str, Array], y_label: str) -> Figure:
    """Each curve runs evenly from the start of the window to its end."""
    figure, axes = new_chart(f"Mean schedules: {y_label}", "share of the window gone by", y_label, wide=False)
    for name, curve in curves.items():
        style: dict[str, Any] = {"linewidth": 2.4, "zorder": 3} if name == "agent" else {"linewidth": 1.2}
        axes.plot(np.linspace(0, 1, len(curve)), curve, label=name, color=_COLOURS.get(name.partition(":")[0]), **style)
    in_percent(axes.xaxis)
    in_percent(axes.yaxis)
    _keep_as_text(axes.legend(frameon=False, fontsize="small"))
    return figure


def cost_against_risk(summary: pd.DataFrame) -> Figure:
    """A policy that trades sooner pays more impact, and bears less of the price's moves."""
    figure, axes = new_chart(
        "Mean cost against risk", "risk: standard deviation of the shortfall, in bps", "mean cost in bps", wide=True
    )
    for name, row in summary.drop(index="best_rule", errors="ignore").iterrows():
        style: dict[str, Any] = {"marker": "*", "markersize": 15, "zorder": 3} if name == "agent" else {"marker": "o"}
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
