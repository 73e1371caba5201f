"""Users' own columns of the observation, each from a function of a day's events."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec._arguments import as_list
from gym_exec._arrays import Floats, Ints, Records
from gym_exec.errors import ArgumentError
from gym_exec.market.book.book import Book
from gym_exec.market.book.load import TAKERS, as_table, stored_quotes
from gym_exec.market.hours import date_text
from gym_exec.order_env.user_columns import UserColumns
from gym_exec.order_env.user_functions import UserFunction, is_function

_SIDES = (1, -1)


def event_table(instrument: str, quotes: Records) -> pd.DataFrame:
    """As ``read_book`` gives it, but indexed by time, and with ``side`` whether or not any trade has one."""
    table = as_table([(instrument, quotes)]).drop(columns="instrument")
    table["side"] = pd.Series(quotes["taker"]).map(TAKERS)
    table.attrs["instrument"] = instrument
    return table.set_index("datetime")


class UserFunctions:
    """One that has a parameter ``side`` is given the order's: 1 for a buy, and -1 for a sell."""

    def __init__(self, given: Any) -> None:
        self.by_side: dict[int, list[UserColumns]] = {side: [] for side in _SIDES}
        for one in as_list(given):
            if not is_function(one):
                raise ArgumentError(f"observations holds {one!r}. ExecBook-v0 has no groups, and takes only functions.")
            function = UserFunction("observation", one)
            takes_side = "side" in inspect.signature(function.function).parameters
            for_both = None if takes_side else UserColumns(function, "event")
            for side, columns in self.by_side.items():
                columns.append(for_both or UserColumns(function, "event", side=side))

    def __iter__(self) -> Iterator[UserColumns]:
        """Each once."""
        return iter(dict.fromkeys(columns for side in _SIDES for columns in self.by_side[side]))

    def latest(self, table: pd.DataFrame, side: int) -> Floats:
        return np.concatenate([columns(table, " on the events so far")[:, -1] for columns in self.by_side[side]])


class UserObservations:
    """A day's values are worked out and checked once, when an order first needs them."""

    def __init__(self, given: Any, book: Book, sample_row: int) -> None:
        self._functions, self._book = UserFunctions(given), book
        table, where = self._day(sample_row)
        for columns in self._functions:
            columns.check_first_day(table, _shocked, sample_row, where)
        self.names = tuple(name for columns in self._functions.by_side[1] for name in columns.names)
        self._forget()

    def _forget(self) -> None:
        self._is_known = np.zeros(len(self._book.days), bool)
        self._values = np.zeros((len(_SIDES), len(self._book.events), len(self.names)), np.float32)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_is_known", "_values")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def at(self, rows: Ints, events: Ints, sides: Floats) -> NDArray[np.float32]:
        """By episode and column."""
        for row in dict.fromkeys(rows[~self._is_known[rows]].tolist()):
            self._work_out(row)
        return np.asarray(self._values[(sides < 0).view(np.int8), events])

    def _day(self, row: int) -> tuple[pd.DataFrame, str]:
        day = self._book.days[row]
        self._book.verify(np.array([row]))
        instrument = self._book.instruments[day["instrument"]]
        return event_table(instrument, stored_quotes(self._book, day)), f" on {instrument}, {date_text(day['date'])}"

    def _work_out(self, row: int) -> None:
        table, where = self._day(row)
        values = {columns: columns(table, where) for columns in self._functions}
        for columns, whole in values.items() if len(table) > 1 else ():
            columns.check_day(table, whole, _unusual_events(table), np.random.default_rng(row), where)
        events = slice(*self._book.days[["first_event", "end_event"]][row].item())
        for place, side in enumerate(_SIDES):
            self._values[place, events] = np.concatenate([values[one] for one in self._functions.by_side[side]]).T
        self._is_known[row] = True


def _unusual_events(table: pd.DataFrame) -> list[int]:
    """The largest trade, the longest silence's end, and the largest change of each best price and size."""
    touch = table[["bid_price_1", "bid_size_1", "ask_price_1", "ask_size_1"]].to_numpy()
    jumps = np.abs(np.diff(touch, axis=0)).argmax(axis=0) + 1
    return [int(table["size"].fillna(0).argmax()), int(np.diff(table.index).argmax()) + 1, *jumps]


def _shocked(table: pd.DataFrame, cut: int, on_prices: float, on_sizes: float, on_others: float) -> pd.DataFrame:
    is_later = np.arange(len(table)) >= cut
    factors = {name: on_prices if "price" in name else on_sizes for name in table.columns.drop("side")}
    return table.assign(**{name: table[name] * np.where(is_later, factor, 1) for name, factor in factors.items()})
