"""How a live order is going: what it has cost, and how far it is behind its plan."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gym_exec._arrays import Floats, Records
from gym_exec.desk.live.working_order import WorkingOrder
from gym_exec.errors import DataError
from gym_exec.execution.envs.batch import price_fills
from gym_exec.execution.measures import benchmark_prices, slippages
from gym_exec.market.bars.market import Market
from gym_exec.market.orders.fills import read_fills
from gym_exec.market.read.dates import SECOND_US
from gym_exec.market.read.hints import ReadHints
from gym_exec.market.read.stamps import Stamps


class Progress(NamedTuple):
    """Costs are in bps, and positive is a cost.

    Attributes:
        filled: The shares so far.
        planned: The shares that the plan would have filled by now.
        lag: ``planned`` less ``filled``, as a share of the order. Positive is behind.
        avg_price: Measured, over the fills that came with a ``price``. NaN without any, as are the slippages.
        slippage_arrival_bps: Of that price, against arrival.
        slippage_vwap_bps: Of that price, against the VWAP of the window so far.
        cost_bps: Modelled: what the env would charge for these fills, as a part of the whole order's value.
        planned_cost_bps: Modelled: the same for the plan's fills, in the same bars.
    """

    filled: float
    planned: float
    lag: float
    avg_price: float
    slippage_arrival_bps: float
    slippage_vwap_bps: float
    cost_bps: float
    planned_cost_bps: float


def progress_of(work: WorkingOrder, fills: Floats, average: float, plan: Floats | None) -> Progress:
    """``fills`` and ``plan`` have the shares for each bar. Without a plan, it is to follow the volume forecast."""
    scenario, orders = work.scenario, work.parent_orders()
    amount, end = orders["amount"][0], orders["end_bar"][0]
    if plan is None:
        plan = _following_the_forecast(work, orders)
    is_auction_over = work.bar >= end and work.done
    n_closed = work.bar + 1 if is_auction_over else work.bar
    plan = np.where(np.arange(len(plan)) < n_closed, plan, 0.0)
    both = np.stack([fills, plan])
    if not orders["auction_volume"][0]:  # the auction, if there was one, is part of the last bar
        both[:, end - 1], both[:, end] = both[:, end - 1] + both[:, end], 0.0
    figures = price_fills(scenario, orders.repeat(2), both).figures
    measured = slippages(benchmark_prices(scenario, orders), orders["side"], np.array([average]))
    filled, planned = fills.sum(), plan.sum()
    cost, planned_cost = figures["cost_bps"] - figures["unfilled_bps"]
    arrival, vwap = measured["slippage_arrival_bps"][0], measured["slippage_vwap_bps"][0]
    lag = (planned - filled) / amount
    return Progress(*map(float, (filled, planned, lag, average, arrival, vwap, cost, planned_cost)))


def _following_the_forecast(work: WorkingOrder, orders: Records) -> Floats:
    order, end = orders[0], orders["end_bar"][0]
    plan = np.zeros_like(work.fills)
    plan[order["first_bar"] : end] = work.scenario.market.columns["forecast"][1, order["first_bar"] : end]
    plan *= order["amount"] / plan.sum()
    if work.has_auction:
        share = 1.0 if order["on_close"] else work.auction_share
        plan[end - 1], plan[end] = plan[end - 1] * (1 - share), plan[end - 1] * share
    return plan


def planned_shares(plan: Any, today: Market, order: np.void) -> Floats:
    """By bar, with the auction's after the last. From what ``plan`` returned, its folder, or a schedule."""
    source = getattr(plan, "schedule", plan)
    if isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir():
        source = Path(source) / "schedule.csv"
    table = read_fills(source, ReadHints())  # a schedule has the columns of fills
    stamps = Stamps.of(table).wall_us(today.timezone) // SECOND_US
    (dates, clock), names = today.hours.on_trading_clock(stamps), table["instrument"].str.removeprefix("'")
    is_own = (dates == today.days["date"][1]) & (names == today.instruments[0]) & (table["side"] == order["side"])
    if "order_id" in table and table["order_id"][is_own].nunique() > 1:
        is_own &= table["order_id"].str.removeprefix("'") == order["order_id"]
    if not is_own.any():
        raise DataError(
            f"The plan has no schedule for this order in {today.instruments[0]}. Its date and side must be the plan's, "
            "and so must its order_id where the plan has several such orders."
        )
    close_bar = today.days["close_bar"][1]
    bars = np.searchsorted(today.hours.bar_ends, clock[is_own], side="right").clip(max=close_bar)
    return np.bincount(bars, table["quantity"][is_own], today.n_bars + 1).astype(float)
