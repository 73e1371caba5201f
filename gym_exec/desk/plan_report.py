"""A plan as files."""

from pathlib import Path

import pandas as pd
from matplotlib.dates import DateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gym_exec.desk.planning import RANGE, Plan, costs_table
from gym_exec.evaluation.comparison import data_sentence
from gym_exec.experiments.reports.charts import new_chart
from gym_exec.experiments.reports.page import Section, write_csv, write_report
from gym_exec.order_env.settings import Role

_ORDERS_LISTED, _ORDERS_DRAWN = 200, 6
_BLUE, _ORANGE = "#0072b2", "#d55e00"


def write_plan(folder: Path, plan: Plan) -> None:
    for name in ("orders", "schedule", "windows"):
        write_csv(folder / f"{name}.csv", getattr(plan, name))
    orders = plan.orders
    caption = (
        f"All figures are modelled, in bps, from replaying each order on up to {orders['days'].max()} recent days. "
        f"The range holds the cost on {RANGE:.0%} of days. It leaves out the price's own move: risk is one standard "
        "deviation with that move. Size is a share of a usual day's volume. An order finishes if 99% of it fills."
    )
    if len(orders) > _ORDERS_DRAWN:
        caption += f" The {_ORDERS_DRAWN} that cost the most money are shown below, and the CSV files have all."
    sections = [Section("Orders", caption, costs_table(orders.head(_ORDERS_LISTED)))]
    for at in sorted((orders["cost_bps"] * orders["value"]).nlargest(_ORDERS_DRAWN).index):
        order, (_, schedule, windows) = orders.iloc[at], plan._by_order[at]
        title = f"{order['order_id']}: {order['amount']:,.10g} shares"
        words = "A shorter window bears less of the price's move, and pays more impact."
        pictures = [_schedule(schedule, order["amount"]), _by_window(windows)]
        sections.append(Section(title, words, costs_table(windows), pictures))
    problem = plan._problem
    settings = {"policy": plan.policy, "env": problem.settings.as_json(Role.INTERFACE, Role.COSTS)}
    data = data_sentence(problem.data_facts)
    write_report(folder / "report.html", "Plan", data, plan._verdict(), plan.notes, sections, settings)


def _schedule(schedule: pd.DataFrame, amount: float) -> Figure:
    figure, axes = new_chart("The expected schedule", "exchange time", "share of the order filled", wide=False)
    axes.plot(
        schedule["datetime"], schedule["quantity"].cumsum() / amount, color=_BLUE, marker="o" * (len(schedule) < 9)
    )
    axes.set_ylim(0, 1.03)
    axes.xaxis.set_major_formatter(DateFormatter("%H:%M"))  # type: ignore[no-untyped-call]
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _by_window(windows: pd.DataFrame) -> Figure:
    figure, axes = new_chart("Cost and risk against the window's length", "window, in minutes", "bps", wide=False)
    minutes = windows["minutes"]
    axes.fill_between(minutes, windows["cost_low_bps"], windows["cost_high_bps"], color=_BLUE, alpha=0.15, linewidth=0)
    axes.plot(minutes, windows["cost_bps"], marker="o", color=_BLUE, label=f"cost, with its {RANGE:.0%} range")
    axes.plot(minutes, windows["shortfall_std_bps"], marker="s", color=_ORANGE, label="risk")
    axes.axvline(minutes[windows["is_planned"]].iloc[0], color="#999999", linestyle=":", label="planned")
    axes.set_ylim(bottom=min(0, windows["cost_low_bps"].min()))
    axes.legend(frameon=False, fontsize="small")
    return figure
