"""A day that has not yet happened, as a market whose bars are written in as they close."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec.errors import DataError
from gym_exec.market.build.builder import split_ratios
from gym_exec.market.build.calendars import day_bars
from gym_exec.market.forecast import POOLED_DAYS, VolumeForecaster
from gym_exec.market.history import describe_history, detect_splits, restate_last_close
from gym_exec.market.market import DAY, Market, date_text
from gym_exec.market.options import MarketOptions
from gym_exec.market.readers import read_splits


class OpenDay:
    """Two rows for each instrument: its last day before ``date``, and ``date`` itself, which starts empty.

    The forecast and the trailing figures come from the code that makes them for the env. Days of ``past`` from ``date``
    on are ignored.
    """

    def __init__(self, past: Market, date: int, instruments: Sequence[str], options: MarketOptions) -> None:
        self._past, self._date, self._options = past, date, options
        self._is_earlier = past.days["date"] < date
        has_table = options.stock_splits is not None and not options.detects_splits
        splits = read_splits(options.stock_splits, options.hints) if has_table else None
        self._splits = {} if splits is None else dict(list(splits.groupby("instrument")))
        self._day = self._empty_day()
        self._forecaster = self._fit_forecaster()
        codes = {name: code for code, name in enumerate(past.instruments)}
        pairs = [self._two_days(name, codes.get(name, -1)) for name in instruments]
        days = np.concatenate([days for days, _ in pairs])
        days["instrument"] = np.arange(len(days)) // 2
        self.columns = {name: np.concatenate([columns[name] for _, columns in pairs]) for name in past.columns}
        views = {name: matrix.view() for name, matrix in self.columns.items()}  # a market makes its arrays read-only
        self.market = Market(tuple(instruments), past.bar_starts, past.bar_seconds, days, views)

    def write(self, instrument: int, bar: int, values: Mapping[str, float]) -> None:
        """A close or a signal stands until the next one, as it does in the env's bars."""
        for name, value in values.items():
            self.columns[name][2 * instrument + 1, bar : bar + 1 if name in ("volume", "open") else None] = value

    def restate_for_a_split(self) -> float:
        """Call when the first instrument's first trade has closed. Returns the last close, in today's shares."""
        day, columns = self.market.days[1:2].copy(), {name: matrix[1:2] for name, matrix in self.columns.items()}
        if self._options.detects_splits:
            restate_last_close(day, columns, detect_splits(day, columns["close"], columns["volume"]))
        return float(day["prior_close"][0])

    def _empty_day(self) -> NDArray[np.void]:
        day = np.zeros(1, DAY)
        day["date"] = self._date
        day["open_bar"], day["close_bar"] = day_bars(self._past, self._date, self._options)
        return day

    def _fit_forecaster(self) -> VolumeForecaster:
        past, forecaster = self._past, VolumeForecaster(self._past.n_bars)
        is_recent = np.isin(past.days["date"], past.dates[past.dates < self._date][-POOLED_DAYS:])
        rows = np.flatnonzero(is_recent)
        for block in np.split(rows, np.flatnonzero(np.diff(past.days["instrument"][rows])) + 1):
            forecaster.add(past.days[block], past.columns["volume"][block])
        forecaster.add(self._day, np.zeros((1, past.n_bars)))
        return forecaster

    def _two_days(self, name: str, code: int) -> tuple[NDArray[np.void], dict[str, NDArray[Any]]]:
        past = self._past
        rows = np.flatnonzero((past.days["instrument"] == code) & self._is_earlier)
        if not len(rows):
            raise DataError(
                f"The past days hold no bars of {name!r} before {date_text(self._date)}. Give at least one."
            )
        days = np.concatenate([past.days[rows], self._day])
        columns = {
            column: np.pad(matrix[rows], ((0, 1), (0, 0)), constant_values=0 if column == "volume" else np.nan)
            for column, matrix in past.columns.items()
        }
        announced = split_ratios(self._splits, name, days["date"])
        columns["close"][-1] = days["prior_close"][-1] = columns["close"][-2, -1] / announced[-1]
        columns["forecast"][-1] = self._forecaster.forecast(days, columns["volume"])[-1]
        detected = np.ones(len(days))
        if self._options.detects_splits:  # from the closes, since the past days' prior closes are restated already
            days["prior_close"] = np.append(np.nan, columns["close"][:-1, -1]) / announced
            detected = detect_splits(days, columns["close"], columns["volume"])
        describe_history(days, columns, past.bar_seconds, announced, detected)
        return days[-2:], {column: matrix[-2:] for column, matrix in columns.items()}
