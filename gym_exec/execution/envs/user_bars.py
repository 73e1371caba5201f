"""Users' functions of an instrument-day's bars: their own observations, and their own impact coefficients."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Records
from gym_exec.errors import ArgumentError
from gym_exec.market.bars.market import OF_THE_BAR_ALONE, Market
from gym_exec.market.hours import date_text
from gym_exec.order_env.user_functions import UserFunction

_PRICES = ("open", "high", "low", "vwap")
_CUTS_AT_FIRST = 48
_MOST_COLUMNS_FOLLOWED = 8  # on one day
# Factors on the later bars' prices, volumes and other columns, as on a day of news.
_SHOCKS = ((1.25, 1000.0, 1000.0), (0.8, 0.001, -1000.0))
_SHOCKED_CUTS = 4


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

    So each day is also computed with its end cut off, and a function whose earlier values change is refused. A look at
    a rare event shows only just before one. So the cuts go where the bars or the values are unusual, and the first
    day is also given made-up events.
    """

    def __init__(self, given: Any, market: Market, sample_row: int) -> None:
        self._function = UserFunction("observation", given)
        self.names: tuple[str, ...] = ()
        self._checked_rows: set[int] = set()
        bars, where = day_bars(market, sample_row), _where(market, sample_row)
        whole = self._columns(bars.copy(), where)
        cuts = 1 + np.random.default_rng(sample_row).permutation(len(bars) - 1)
        self._check_cuts(bars, whole, cuts[:_CUTS_AT_FIRST].tolist(), where)
        self._check_shocks(bars, whole, cuts[:_SHOCKED_CUTS].tolist(), where)

    def __call__(self, market: Market, closed: int | None, orders: Records) -> list[Floats]:
        """A matrix for each column, by order and bar. On a day that is still going on, only ``closed`` bars count."""
        values = np.zeros((len(self.names), len(orders), market.n_bars))
        for index, (row, open_bar) in enumerate(orders[["row", "open_bar"]].tolist()):
            if closed is not None and closed <= open_bar:
                continue
            bars, where = day_bars(market, row, closed), _where(market, row)
            columns = self._columns(bars.copy(), where)
            if closed is None and row not in self._checked_rows:
                self._check_cuts(bars, columns, _telling_cuts(bars, columns, np.random.default_rng(row)), where)
                self._checked_rows.add(row)
            values[:, index, open_bar : open_bar + len(bars)] = columns
        return list(values)

    def _check_cuts(self, bars: pd.DataFrame, whole: Floats, cuts: list[int], where: str) -> None:
        for cut in cuts:
            part = self._columns(bars.iloc[:cut].copy(), f"{where}, with only its first {cut} bars")
            self._require_same(bars, whole, part, cut, f"{where} changes when later bars are left out")

    def _check_shocks(self, bars: pd.DataFrame, whole: Floats, cuts: list[int], where: str) -> None:
        for cut in cuts:
            for shock in _SHOCKS:
                shocked = whole
                with suppress(ArgumentError), np.errstate(all="ignore"):  # it need not cope with made-up bars
                    shocked = self._columns(_shocked(bars, cut, *shock), where)
                self._require_same(bars, whole, shocked, cut, f"{where} changes when later bars are changed")

    def _require_same(self, bars: pd.DataFrame, whole: Floats, other: Floats, cut: int, how: str) -> None:
        largest = np.maximum(np.abs(whole).max(axis=1), np.abs(other[:, :cut]).max(axis=1))
        differs = (np.abs(other[:, :cut] - whole[:, :cut]) > 1e-9 * largest[:, None]).any(axis=0)  # at any scale
        if differs.any():
            raise ArgumentError(
                f"{self._function.label} looks ahead: its value for {bars.index[int(differs.argmax())]:%H:%M}{how}. "
                "Use only a bar and earlier ones, as cumsum and rolling do."
            )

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


def _telling_cuts(bars: pd.DataFrame, columns: Floats, rng: np.random.Generator) -> list[int]:
    """How many bars to keep: up to each column's largest rise and fall, up to the day's events, and one at random."""
    if len(bars) < 2:
        return []
    changes = np.diff(columns[rng.permutation(len(columns))[:_MOST_COLUMNS_FOLLOWED]], axis=1)
    after_changes = [*(changes.argmax(axis=1) + 2), *(changes.argmin(axis=1) + 2)]
    surprises = (bars["volume"] / bars["forecast"].clip(lower=1e-12)).to_numpy()
    quietest = rng.choice(np.flatnonzero(surprises == surprises.min()))  # one of the empty bars, if it has any
    others = bars.drop(columns=["volume", "forecast", *OF_THE_BAR_ALONE], errors="ignore").to_numpy()
    jumps = np.nan_to_num(np.abs(np.diff(others, axis=0))).argmax(axis=0) + 1
    at_events = [surprises[1:].argmax() + 1, quietest, quietest + 1, *jumps]
    cuts = {*after_changes, *at_events, rng.integers(1, len(bars))}
    return sorted(int(cut) for cut in cuts if 0 < cut < len(bars))


def _shocked(bars: pd.DataFrame, cut: int, on_prices: float, on_volume: float, on_others: float) -> pd.DataFrame:
    own = {"volume": on_volume, "forecast": 1.0} | dict.fromkeys(("close", *OF_THE_BAR_ALONE), on_prices)
    shocked = bars.copy()
    shocked.iloc[cut:] *= np.array([own.get(name, on_others) for name in bars.columns])
    shocked.iloc[cut:] += np.array([0.0 if name in own else on_others for name in bars.columns])  # a flag is mostly 0
    return shocked
