"""Users' functions of an instrument-day's bars: their own observations, and their own impact coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import ArgumentError
from gym_exec.execution.kernel.records import Floats, Records
from gym_exec.market.hours import date_text
from gym_exec.market.market import Market
from gym_exec.order_env.user_functions import UserFunction

_PRICES = ("open", "high", "low", "vwap")
_CUTS_AT_FIRST = 48
_CUTS_EACH_DAY = 2


def day_bars(market: Market, row: int, stop: int | None = None) -> pd.DataFrame:
    """A day's bars from its open, indexed by their starts. An empty bar has the last close as all its prices."""
    day = market.days[row]
    bars = slice(day["open_bar"], day["close_bar"] if stop is None else stop)
    columns = {name: matrix[row, bars].astype(float) for name, matrix in market.columns.items()}
    for name in columns.keys() & _PRICES:
        columns[name] = np.where(np.isnan(columns[name]), columns["close"], columns[name])
    table = pd.DataFrame(columns, index=pd.DatetimeIndex(market.stamps(row)[bars], name="datetime"))
    table.attrs["instrument"] = market.instruments[day["instrument"]]
    return table


def _where(market: Market, row: int) -> str:
    day = market.days[row]
    return f" on {market.instruments[day['instrument']]}, {date_text(day['date'])}"


def impact_factors(function: UserFunction, market: Market, orders: Records) -> Floats:
    """By order and bar. They enter costs alone, so they may use the whole day."""
    factors = np.zeros((len(orders), market.n_bars))
    for out, order in zip(factors, orders, strict=True):
        bars, where = day_bars(market, order["row"]), _where(market, order["row"])
        values = function.numbers(function(bars, where=where), len(bars), "bar", where=where)
        if values.min() < 0:
            raise ArgumentError(f"{function.label} gave {values.min():g}{where}. A coefficient must be 0 or more.")
        out[order["open_bar"] :][: len(values)] = values
    return factors


class UserObservation:
    """A value for each bar may use that bar and earlier ones. Lagging alone would not stop one that uses later bars.

    So each day is also computed with its end cut off, and a function whose earlier values change is refused.
    """

    def __init__(self, given: Any, market: Market, sample_row: int) -> None:
        self._function = UserFunction("observation", given)
        self.names: tuple[str, ...] = ()
        self._checked_columns(market, sample_row, None, _CUTS_AT_FIRST)

    def __call__(self, market: Market, closed: int | None, orders: Records) -> list[Floats]:
        """A matrix for each column, by order and bar. On a day that is still going on, only ``closed`` bars count."""
        values = np.zeros((len(self.names), len(orders), market.n_bars))
        for index, order in enumerate(orders):
            if closed is None or closed > order["open_bar"]:
                columns = self._checked_columns(market, order["row"], closed, _CUTS_EACH_DAY if closed is None else 0)
                values[:, index, order["open_bar"] : order["open_bar"] + columns.shape[1]] = columns
        return list(values)

    def _checked_columns(self, market: Market, row: int, stop: int | None, n_cuts: int) -> Floats:
        bars, where = day_bars(market, row, stop), _where(market, row)
        whole = self._columns(bars.copy(), where)
        for cut in 1 + np.random.default_rng(row).permutation(len(bars) - 1)[:n_cuts]:
            part = self._columns(bars.iloc[:cut].copy(), f"{where}, with only its first {cut} bars")
            rounding = 1e-9 * np.abs(whole).max(axis=1, keepdims=True)  # a column may be of any scale
            differs = (np.abs(part - whole[:, :cut]) > rounding).any(axis=0)
            if differs.any():
                start = bars.index[int(differs.argmax())]
                raise ArgumentError(
                    f"{self._function.label} looks ahead: its value for {start:%H:%M}{where} changes when later bars "
                    "are left out. Use only a bar and earlier ones, as cumsum and rolling do."
                )
        return whole

    def _columns(self, bars: pd.DataFrame, where: str) -> Floats:
        function, count = self._function, len(bars)
        returned = function(bars, where=where)
        if isinstance(returned, Mapping | pd.DataFrame):
            named = {str(name): column for name, column in returned.items()}
        elif isinstance(returned, np.ndarray) and returned.ndim == 2 and len(returned) == count:
            named = {f"{function.short_name}_{index}": column for index, column in enumerate(returned.T)}
        else:
            named = {function.short_name: returned}
        self.names = self.names or tuple(named)
        if not named or tuple(named) != self.names:
            raise ArgumentError(
                f"{function.label} must always give the same columns, at least one, and gave {list(named)}{where}."
            )
        return np.array([function.numbers(column, count, "bar", where=where) for column in named.values()])
