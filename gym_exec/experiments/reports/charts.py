"""The reports' pictures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.ticker import EngFormatter, PercentFormatter
from numpy.typing import NDArray

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
_COLOURS = {
    "agent": "#0072b2",
    "desk": "#c1121f",
    "twap": "#999999",
    "vwap": "#e69f00",
    "pov": "#cc79a7",
    "almgren_chriss": "#56b4e9",
    "best_fixed": "#009e73",
    "adaptive_vwap": "#d55e00",
    "on_schedule": "#8c6d31",
    "tracker": "#6a3d9a",
    "hindsight": "#000000",
}


def new_chart(label: str, x_label: str, y_label: str, *, wide: bool) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(10, 3) if wide else (5.6, 3.8), layout="constrained")
    figure.set_label(label)
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    return figure, axes


def learning_curve(points: Sequence[Mapping[str, Any]], unit: str, *, keeps_the_last: bool) -> Figure:
    figure, axes = new_chart(f"Validation score in {unit} against training steps", "training steps", unit, wide=True)
    steps, scores = np.array(sorted((point["timestep"], point["score"]) for point in points)).T
    axes.plot(steps, scores, marker=".", color=_COLOURS["agent"])
    kept = -1 if keeps_the_last else scores.argmax()
    axes.plot(steps[kept], scores[kept], "o", markersize=12, fillstyle="none", color="black", label="kept")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False)
    return figure


def returns(values: NDArray[Any]) -> Figure:
    figure, axes = new_chart("The return of each test episode", "episode", "return", wide=True)
    axes.plot(np.arange(1, len(values) + 1), values, "o", color=_COLOURS["agent"])
    return figure


def schedules(curves: Mapping[str, NDArray[Any]], y_label: str) -> Figure:
    """Each curve runs evenly from the start of the window to its end."""
    figure, axes = new_chart(f"Mean schedules: {y_label}", "share of the window gone by", y_label, wide=False)
    for name, curve in curves.items():
        style: dict[str, Any] = {"linewidth": 2.4, "zorder": 3} if name == "agent" else {"linewidth": 1.2}
        axes.plot(np.linspace(0, 1, len(curve)), curve, label=name, color=_COLOURS.get(name.partition(":")[0]), **style)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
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


def _keep_as_text(legend: Legend) -> None:
    """Users name their policies, and matplotlib would take what stands between two $ for a formula."""
    for text in legend.get_texts():
        text.set_parse_math(False)
