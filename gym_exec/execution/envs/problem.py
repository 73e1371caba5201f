"""A market, its orders and the rules, ready for the kernel. Every env, baseline and evaluation starts from one."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_exec.execution.envs.observations import observation_groups, signal_columns
from gym_exec.execution.envs.parent_orders import make_jobs, make_rules
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.agent_view import OBSERVATION_BOUND, OBSERVATION_NAMES
from gym_exec.execution.kernel.records import Bars
from gym_exec.market.cross_section import volatility_shape
from gym_exec.market.load import load_market
from gym_exec.market.market import Market
from gym_exec.market.orders import Orders, load_orders, place_orders, select_split
from gym_exec.market.readers import parse_order


class Problem:
    def __init__(self, settings: Settings) -> None:
        self.market, options = market_of(settings), settings.market_options
        self.orders_are_given = settings.orders is not None
        self.skipped: Counter[str] = Counter()
        self.orders = load_orders(self.market, settings.orders, settings.order_size, options.hints, self.skipped)
        self.settings = replace(settings, bars=None, orders=None)  # the tables are no longer needed, and may be large
        self.rules = make_rules(settings)
        self.groups = observation_groups(self.market, settings)
        self.observation_names = (*OBSERVATION_NAMES, *(name for group in self.groups for name in group.names))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "bars"}

    def __deepcopy__(self, memo: Any) -> "Problem":
        return self

    @cached_property
    def bars(self) -> Bars:
        shape = volatility_shape(self.market) if self.settings.time_of_day_volatility else None
        return kernel_bars(self.market, shape)

    @property
    def sees_the_future(self) -> bool:
        return any(group.sees_the_future for group in self.groups)

    def observation_space(self) -> spaces.Box:
        bounds = [OBSERVATION_BOUND] * len(OBSERVATION_NAMES) + [
            group.bound for group in self.groups for _ in group.names
        ]
        high = np.array(bounds, dtype=np.float32)
        return spaces.Box(-high, high, dtype=np.float32)

    def select(self, split: Any, *, default: str) -> Orders:
        if split is None:
            split = "all" if self.orders_are_given else default
        return select_split(self.market, self.orders, split)

    def jobs(self, orders: Orders) -> NDArray[np.void]:
        for group in self.groups:
            group.check(orders["row"])
        return make_jobs(self.market, orders, self.settings)

    def jobs_for(self, orders: list[Mapping[str, Any]]) -> NDArray[np.void]:
        """Jobs for orders that a user spelled out."""
        parsed = [parse_order(order, self.settings.market_options.hints, zone=self.market.timezone) for order in orders]
        return self.jobs(place_orders(self.market, {name: [order[name] for order in parsed] for name in parsed[0]}))


def market_of(settings: Settings) -> Market:
    options = settings.market_options
    extra_columns = (*options.hints.extra_columns, *signal_columns(settings.features))
    return load_market(settings.bars, replace(options, hints=replace(options.hints, extra_columns=extra_columns)))


def kernel_bars(market: Market, shape: NDArray[np.float64] | None) -> Bars:
    columns, absent = market.columns, np.zeros((0, 0))
    has_quotes = "bid" in columns and "ask" in columns
    bid, ask = (columns["bid"], columns["ask"]) if has_quotes else (absent, absent)
    return read_only(
        Bars(
            price=market.fill_price,
            close=columns["close"],
            volume=columns["volume"],
            forecast=columns["forecast"],
            open=columns.get("open", absent),
            bid=bid,
            ask=ask,
            volatility_shape=absent if shape is None else shape,
        )
    )


def read_only(bars: Bars) -> Bars:
    """numba compiles again for every mix of writable and read-only arrays, so make them all alike."""
    views = [np.ascontiguousarray(array).view() for array in bars]
    for view in views:
        view.flags.writeable = False
    return Bars._make(views)
