"""A market and the rules of trading in it, ready for the kernel. Every batch and baseline starts from one."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Floats, Records
from gym_exec.execution.envs.observations import FolderGroup, observation_groups
from gym_exec.execution.envs.parent_orders import make_parent_orders, make_rules
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.envs.user_bars import impact_factors
from gym_exec.execution.kernel.agent_view import OBSERVATION_NAMES
from gym_exec.execution.kernel.records import Bars
from gym_exec.market.bars.features import keeping_signals
from gym_exec.market.bars.figures import Spreads, locked_sides, volatility_shape
from gym_exec.market.bars.load import load_market
from gym_exec.market.bars.market import Market
from gym_exec.order_env.user_functions import UserFunction


class Scenario:
    def __init__(self, market: Market, settings: Settings, sample_row: int = 0) -> None:
        """A user's functions are tried on the day in ``sample_row``."""
        self.market, self.spreads = market, Spreads(market)
        self.order_ids: dict[str, int] = {"": 0}  # text cannot go into the kernel's records, so they hold these indices
        self.groups = observation_groups(market, settings, sample_row)
        self.observation_names = (*OBSERVATION_NAMES, *(name for group in self.groups for name in group.names))
        self._use(settings)

    def _use(self, settings: Settings) -> None:
        self.settings = settings.for_bars_of(self.market.bar_seconds)
        self.kernel_rules = make_rules(self.settings, self.market)
        given = settings.impact_function
        self._impact_function = given and UserFunction("impact", given)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "bars"}

    def varied(self, **changes: Any) -> Self:
        """The same market under other rules. Its orders come from ``parent_orders`` again."""
        other = copy.copy(self)
        other._use(replace(self.settings, **changes))
        return other

    @cached_property
    def bars(self) -> Bars:
        return kernel_bars(self.market, volatility_shape(self.market) if self.settings.time_of_day_volatility else None)

    def parent_orders(self, placed: Records) -> Records:
        """From orders on the market's grid, or from parent orders that were made under other rules."""
        for group in self.groups:
            if isinstance(group, FolderGroup):
                group.check(placed["row"])
        orders = make_parent_orders(self.market, placed, self.settings)
        if "id_index" in (placed.dtype.names or ()):
            orders["id_index"] = placed["id_index"]
        elif any(placed["order_id"]):
            orders["id_index"] = [self.order_ids.setdefault(name, len(self.order_ids)) for name in placed["order_id"]]
        return orders

    def half_spreads(self, orders: Records) -> Floats:
        """As shares of the price, for the bars that have no quote."""
        halves: Floats = orders["half_spread"].copy()
        if (is_open := np.isnan(halves)).any():
            halves[is_open] = self.spreads.of(orders["row"][is_open]) / 2
        return halves

    def is_locked(self, orders: Records) -> NDArray[np.bool_]:
        """By order and bar: whether the bars show a daily limit that stops the order's side."""
        if not orders["finds_locks"].any():
            return np.zeros((len(orders), self.market.n_bars), bool)
        sides = locked_sides(self.market.days, self.market.columns, orders["row"])
        return np.asarray(sides == np.where(orders["finds_locks"], orders["side"], np.nan)[:, None])

    def impact_factors(self, orders: Records) -> Floats:
        """By order and bar; without columns where all bars have one coefficient."""
        if not self._impact_function:
            return np.zeros((len(orders), 0))
        return impact_factors(self._impact_function, self.market, orders)


def market_of(settings: Settings) -> Market:
    return load_market(settings.bars, keeping_signals(settings.market_options, settings.features))


def kernel_bars(market: Market, shape: Floats | None) -> Bars:
    columns, absent = market.columns, np.zeros((0, 0))
    has_quotes = "bid" in columns and "ask" in columns
    bid, ask = (columns["bid"], columns["ask"]) if has_quotes else (absent, absent)
    arrays = Bars(
        price=market.fill_price,
        close=columns["close"],
        volume=columns["volume"],
        forecast=columns["forecast"],
        open=columns.get("open", absent),
        bid=bid,
        ask=ask,
        volatility_shape=absent if shape is None else shape,
    )
    return Bars._make(map(_read_only, arrays))


def _read_only(array: Any) -> NDArray[Any]:
    """numba compiles again for every mix of writable and read-only arrays, so make them all alike."""
    view = np.ascontiguousarray(array).view(np.ndarray)
    view.flags.writeable = False
    return view
