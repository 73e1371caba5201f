"""The report's sections on why the agent acts as it does."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from gymnasium import spaces

from gym_exec._arrays import Floats
from gym_exec.errors import UsageError, counted
from gym_exec.evaluation.baselines import BEST_RULE
from gym_exec.evaluation.compare import CONFIDENCE, Difference, paired_difference
from gym_exec.evaluation.describe import with_margin
from gym_exec.evaluation.explain import actions_when_shown, explanation, objectives_on_handing_over, part_of, replay
from gym_exec.evaluation.opening import AGENT
from gym_exec.evaluation.play import Plays, Run
from gym_exec.evaluation.report import Section
from gym_exec.experiments.reports.sections import BLUE, GREY, RED, in_percent, new_chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PARTS_OF_THE_WINDOW = 13  # half hours, on a US exchange
# The orders are played again and again, so these keep a report to a few seconds.
_MOST_ORDERS, _FEWEST_ORDERS, _MOST_STEPS = 1024, 32, 2_000_000
_MOST_RESPONSE_ORDERS = 128
_SHOWN_COLUMNS, _RESPONSES = 12, 3
_QUANTILES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)
_NEGLIGIBLE_BPS = 0.005


def explanation_sections(plays: Plays) -> list[Section]:
    (run,) = plays.runs[AGENT]
    timing = [_when_it_saves(run, plays.runs[BEST_RULE][0])] if BEST_RULE in plays.runs else []
    steps_per_order = run.problem.steps_per_episode(run.orders) * len(run.problem.observation_names)
    some = part_of(run, int(np.clip(_MOST_STEPS / steps_per_order, _FEWEST_ORDERS, _MOST_ORDERS)))
    try:
        table = explanation(AGENT, [some])
    except UsageError as error:
        return [*timing, Section("What it rests on", str(error))]
    return [*timing, _what_it_rests_on(table, len(some.orders)), _how_it_responds(some, list(table.index[:_RESPONSES]))]


def _when_it_saves(run: Run, rule: Run) -> Section:
    run, rule = part_of(run, _MOST_ORDERS), part_of(rule, _MOST_ORDERS)
    shares, dates = np.linspace(0, 1, _PARTS_OF_THE_WINDOW + 1), run.problem.dates(run.orders)
    objectives = objectives_on_handing_over(run, rule.player, shares.tolist())
    so_far = np.array([paired_difference(objectives[0] - later, dates) for later in objectives])
    caption = (
        f"The agent works the start of the window, and {BEST_RULE} takes over from there. The line is what that saves "
        f"against {BEST_RULE} alone, and the bars are what each part adds. Over {counted(len(run.orders), 'order')}, "
        f"with {CONFIDENCE:.0%} intervals."
    )
    if abs(handicap := float((objectives[0] - rule.objectives).mean())) > _NEGLIGIBLE_BPS:
        way = "more" if handicap > 0 else "less"
        caption += f" Here the rule is held to the agent's actions, with which it costs {abs(handicap):.2f} bps {way}."

    def draw() -> list[Figure]:
        label = f"The saving against {BEST_RULE} through the window"
        figure, axes = new_chart(label, "share of the window that the agent works", "saving in bps", wide=True)
        means, lows, highs = so_far.T
        added, width = np.diff(means), 1 / _PARTS_OF_THE_WINDOW
        axes.bar(shares[:-1] + width / 2, added, 0.8 * width, color=np.where(added < 0, RED, BLUE), alpha=0.6)
        axes.fill_between(shares, lows, highs, color=GREY, alpha=0.2, linewidth=0)
        axes.plot(shares, means, marker=".", color="black")
        axes.axhline(0, color=GREY, linewidth=0.8)
        in_percent(axes.xaxis)
        return [figure]

    return Section("When it saves", caption, charts=draw)


def _what_it_rests_on(table: pd.DataFrame, n_orders: int) -> Section:
    shown = table.head(_SHOWN_COLUMNS)
    extra_costs = [with_margin(Difference(*row)) for row in shown.iloc[:, :3].itertuples(index=False)]
    cells = pd.DataFrame({"extra cost": extra_costs, "held at": shown["mean"].map("{:.3g}".format)})
    caption = (
        "What the agent's objective rises by when it is shown one column at its mean, in bps. Over "
        f"{counted(n_orders, 'order')}, with {CONFIDENCE:.0%} intervals."
    )
    if len(shown) < len(table):
        caption += f" These are the first {len(shown)} of {len(table)} columns."
    return Section("What it rests on", caption, cells)


def _how_it_responds(run: Run, names: list[str]) -> Section:
    run = part_of(run, _MOST_RESPONSE_ORDERS)

    def draw() -> list[Figure]:
        seen = np.concatenate([step.observations for step in replay(run)])
        columns = (run.problem.observation_names.index(name) for name in names)
        return [_response(run, column, np.unique(np.quantile(seen[:, column], _QUANTILES))) for column in columns]

    caption = (
        "The action that the agent would take, over the steps of its own episodes, if one column had another value "
        "and all else stayed. The values span what it meets."
    )
    return Section("How it responds", caption, charts=draw)


def _response(run: Run, column: int, values: Floats) -> Figure:
    name, space = run.problem.observation_names[column], run.problem.action_space
    chosen = [actions_when_shown(run, column, value) for value in values.tolist()]
    if isinstance(space, spaces.Discrete):
        y_label = "share of the steps"
        curves = [np.bincount(each, minlength=int(space.n)) / len(each) for each in chosen]
    else:
        y_label = "mean action"
        curves = [np.atleast_1d(each.mean(axis=0)) for each in chosen]
    figure, axes = new_chart(f"The action against {name}", name, y_label, wide=False)
    axes.xaxis.label.set_parse_math(False)  # users name their features
    for curve, label in zip(np.transpose(curves), run.problem.action_names, strict=True):
        axes.plot(values, curve, marker=".", label=label)
    if len(run.problem.action_names) > 1:
        figure.legend(frameon=False, fontsize="small", loc="outside right center")
    return figure
