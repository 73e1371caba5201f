"""Before the trade: ``plan``, and its result as tables, words and files."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gym_exec._arguments import as_list, whole_number
from gym_exec._atomic import free_folder, new_folder
from gym_exec.desk.live.policy import Folder
from gym_exec.desk.replay import RANGE, REPLAYED_DAYS, OrderPlan, Replay
from gym_exec.errors import ArgumentError
from gym_exec.evaluation.baselines import BEST_RULE
from gym_exec.evaluation.opening import AGENT, OpenedPolicy
from gym_exec.evaluation.players import Wrapper
from gym_exec.evaluation.report import Report, Section, data_sentence
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.experiments.reports.page import write_page, write_tables
from gym_exec.experiments.reports.sections import BLUE, GREY, RED, in_percent, new_chart
from gym_exec.experiments.training.run_folder import open_policy_or_run
from gym_exec.order_env.settings import Role

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ORDERS_PRINTED, _ORDERS_LISTED, _ORDERS_DRAWN = 20, 200, 6
_FEWEST_FOR_A_LINE = 9  # a schedule of fewer bars gets a dot for each


class UnfinishedWarning(UserWarning):
    """An order may well not finish."""


class Plan:
    """What ``plan`` returns. Printing it gives the expected costs as a table and in words.

    Attributes:
        orders: A row for each order: ``cost_bps``, its 80% range ``cost_low_bps`` to ``cost_high_bps``, and more.
        schedule: The ``quantity`` that each order is expected to fill in each bar. Under ``auction="merged"``, the
            last bar's includes the closing auction's.
        windows: The figures of ``orders`` for other deadlines, with a row for each order and ``end``.
        policy: The name of the baseline that was replayed, or ``"agent"``.
        warnings: A sentence for each order that may well not finish.
        notes: What else a reader of the figures should know.
    """

    def __init__(self, replay: Replay) -> None:
        self.orders = pd.concat([one.row for one in replay.plans], ignore_index=True)
        self.schedule = pd.concat([one.schedule for one in replay.plans], ignore_index=True)
        self.windows = pd.concat([one.windows for one in replay.plans], ignore_index=True)
        self.policy, self.warnings, self.notes = replay.policy, replay.warnings, replay.notes
        self._replay = replay

    def __repr__(self) -> str:
        return _report(self._replay, self.orders).as_text()


def plan(
    orders: Any,
    bars: Any,
    policy: Any = BEST_RULE,
    *,
    days: int = REPLAYED_DAYS,
    wrappers: Sequence[Wrapper] = (),
    out: Folder = None,
    **env_kwargs: Any,
) -> Plan:
    """Say how orders on a day still to come should be worked, and what they will cost.

    Args:
        orders: A table of orders, or one as a dict.
        bars: Recent days of their instruments, in any form that the env takes.
        policy: A baseline's name, a run's folder, or any policy that ``evaluate`` takes. A trained one brings the
            settings that it was trained with.
        days: On how many recent days each order is replayed.
        wrappers: Those that a model was trained through, as in ``evaluate``.
        out: A new folder, for ``schedule.csv``, ``orders.csv``, ``windows.csv`` and ``report.html``.
        **env_kwargs: Arguments of ExecOrder-v0, such as its costs and ``calendar``.
    """
    if orders is None:
        raise ArgumentError("orders must be a table of orders, or one order as a dict.")
    days = whole_number("days", days, least=1)
    folder = None if out is None else free_folder(out)
    given = {"bars": bars, "orders": orders} | env_kwargs
    opened, settings = policy_and_settings(BEST_RULE if policy is None else policy, wrappers, given)
    replay = Replay(settings, opened, days)
    result = Plan(replay)
    for sentence in result.warnings:
        warnings.warn(sentence, UnfinishedWarning, stacklevel=2)
    if folder is not None:
        with new_folder(folder) as partial:
            write_tables(partial, orders=result.orders, schedule=result.schedule, windows=result.windows)
            write_page(partial, _report(replay, result.orders))
    return result


def policy_and_settings(policy: Any, wrappers: Any, given: Mapping[str, Any]) -> tuple[OpenedPolicy, Settings]:
    """The settings that were given, over those that the policy was trained with."""
    if given["bars"] is None:
        raise ArgumentError("bars must be a file, a folder, a store or a DataFrame, or 'synthetic'.")
    for name in Settings.names(Role.TRAINING):
        if name in given:
            raise ArgumentError(f"{name} is for training, and has no use here. Leave it out.")
    opened = open_policy_or_run(policy, ExecOrderProblem, as_list(wrappers))
    return opened, Settings.from_kwargs(**opened.env_arguments(Settings, given, Role.INTERFACE, Role.COSTS))


def _report(replay: Replay, orders: pd.DataFrame) -> Report:
    who = "The trained policy" if replay.policy == AGENT else replay.policy
    cost, value = np.average(orders["cost_bps"], weights=orders["value"]), orders["value"].sum()
    what = "this order" if len(orders) == 1 else f"these {len(orders):,} orders"
    answer = (
        f"{who} is expected to cost {cost:.2f} bps on {what}, or {cost * value / 1e4:,.0f} on a value of {value:,.0f}."
    )

    if alpha := np.average(orders["alpha_cost_bps"], weights=orders["value"]):
        answer += f" The move that is expected {'adds' if alpha > 0 else 'saves'} {abs(alpha):.2f} bps."

    dearest = sorted((orders["cost_bps"] * orders["value"]).nlargest(_ORDERS_DRAWN).index)
    by_order = [_order_section(replay.plans[at]) for at in dearest]
    if len(orders) == 1:
        by_order = [replace(section, printed=section.table) for section in by_order]
    problem = replay.problem
    return Report(
        title="Plan",
        about=[data_sentence(problem.data_facts)],
        verdict=[answer, *replay.warnings],
        notes=replay.notes,
        sections=[_orders_section(orders), *by_order],
        settings={"policy": replay.policy, "env": problem.settings.as_json(Role.INTERFACE, Role.COSTS)},
    )


def _orders_section(orders: pd.DataFrame) -> Section:
    caption = (
        f"Modelled, in bps. The range holds the cost on {RANGE:.0%} of days. Risk is one standard deviation of the "
        "cost with the price's own move."
    )
    details = (
        f"The range leaves that move out. Each order was replayed on up to {orders['days'].max()} recent days. Size "
        "is a share of a usual day's volume. An order finishes if 99% of it fills."
    )
    if len(orders) > _ORDERS_DRAWN:
        details += f" The {_ORDERS_DRAWN} that cost the most money are shown below, and the CSV files have all."
    listed, cells = orders.head(_ORDERS_LISTED), []
    for row in listed.to_dict("records"):
        order = f"{row['side']} {row['amount']:,.10g} {row['instrument']}"
        terms = {"order": order, "window": f"{row['start']}-{row['end']}", "size": f"{row['size']:.1%}"}
        cells.append(terms | _figures_as_text(row))
    table = pd.DataFrame(cells, index=list(listed["order_id"]))
    return Section("Orders", caption, table, table.head(_ORDERS_PRINTED), details)


def _order_section(plan: OrderPlan) -> Section:
    order, cells = plan.row.iloc[0], {}
    for row in plan.windows.to_dict("records"):
        name = f"until {row['end']} (planned)" if row["is_planned"] else f"until {row['end']}"
        cells[name] = {"minutes": f"{row['minutes']:g}"} | _figures_as_text(row)
    return Section(
        f"{order['order_id']}: {order['amount']:,.10g} shares",
        "A shorter window bears less of the price's move, and pays more impact.",
        pd.DataFrame.from_dict(cells, orient="index"),
        charts=lambda: [_schedule(plan.schedule, order["amount"]), _by_window(plan.windows)],
    )


def _figures_as_text(row: Mapping[Any, Any]) -> dict[str, str]:
    return {
        "cost": f"{row['cost_bps']:.2f}",
        "range": f"{row['cost_low_bps']:.2f} to {row['cost_high_bps']:.2f}",
        "risk": f"{row['shortfall_std_bps']:.0f}",
        "filled": f"{row['ffr']:.1%}",
        "finishes": f"{row['finish_chance']:.0%}",
    }


def _schedule(schedule: pd.DataFrame, amount: float) -> "Figure":
    from matplotlib.dates import DateFormatter

    figure, axes = new_chart("The expected schedule", "exchange time", "share of the order filled", wide=False)
    marker = "o" if len(schedule) < _FEWEST_FOR_A_LINE else ""
    axes.plot(schedule["datetime"], schedule["quantity"].cumsum() / amount, color=BLUE, marker=marker)
    axes.set_ylim(0, 1.03)
    axes.xaxis.set_major_formatter(DateFormatter("%H:%M"))  # type: ignore[no-untyped-call]
    in_percent(axes.yaxis)
    return figure


def _by_window(windows: pd.DataFrame) -> "Figure":
    figure, axes = new_chart("Cost and risk against the window's length", "window, in minutes", "bps", wide=False)
    minutes = windows["minutes"]
    axes.fill_between(minutes, windows["cost_low_bps"], windows["cost_high_bps"], color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(minutes, windows["cost_bps"], marker="o", color=BLUE, label=f"cost, with its {RANGE:.0%} range")
    axes.plot(minutes, windows["shortfall_std_bps"], marker="s", color=RED, label="risk")
    axes.axvline(minutes[windows["is_planned"]].iloc[0], color=GREY, linestyle=":", label="planned")
    axes.set_ylim(bottom=min(0, windows["cost_low_bps"].min()))
    axes.legend(frameon=False, fontsize="small")
    return figure
