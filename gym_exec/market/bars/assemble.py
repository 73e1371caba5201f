"""Dense days into a market: gathers them, then adds the forecast and the trailing figures."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Floats
from gym_exec.errors import counted
from gym_exec.market.bars.forecast import VolumeForecaster
from gym_exec.market.bars.history import changes_of_unit, describe_history, detect_splits, restate_last_close
from gym_exec.market.bars.limits import locked_sides
from gym_exec.market.hours import date_text
from gym_exec.market.read.report import tally_notes

_SPLITS_NAMED = 20


class ColumnSink(Protocol):
    """Where the matrices go, one instrument's block at a time: memory or a store's files."""

    def append(self, name: str, block: NDArray[Any]) -> None: ...

    def block(self, name: str, index: int) -> NDArray[Any]: ...

    def columns(self) -> dict[str, NDArray[Any]]:
        """The whole matrices, if they are in memory."""


class MemorySink:
    def __init__(self) -> None:
        self._blocks: dict[str, list[NDArray[Any]]] = defaultdict(list)

    def append(self, name: str, block: NDArray[Any]) -> None:
        self._blocks[name].append(block)

    def block(self, name: str, index: int) -> NDArray[Any]:
        return self._blocks[name][index]

    def columns(self) -> dict[str, NDArray[Any]]:
        return {name: np.concatenate(self._blocks.pop(name)) for name in list(self._blocks)}


class Assembler:
    """Two passes, since an instrument's forecast draws on the earlier days of all the others."""

    def __init__(self, sink: ColumnSink, n_bars: int, bar_seconds: int, *, detects_splits: bool) -> None:
        self.instruments: list[str] = []
        self.notes: list[str] = []
        self._sink, self._bar_seconds, self._detects_splits = sink, bar_seconds, detects_splits
        self._forecaster = VolumeForecaster(n_bars)
        self._days: list[NDArray[np.void]] = []
        self._splits: list[tuple[Floats, Floats]] = []  # announced and detected
        self._n_locked_days = 0

    def add(self, instrument: str, days: NDArray[np.void], columns: Mapping[str, Floats], splits: Floats) -> None:
        days["instrument"] = len(self.instruments)
        self.instruments.append(instrument)
        self._days.append(days)
        detected = np.ones(len(days))
        if self._detects_splits:
            detected = detect_splits(days, columns["close"], columns["volume"])
            restate_last_close(days, columns, detected)
        self._splits.append((splits, detected))
        is_locked = locked_sides(days, columns, np.arange(len(days))) != 0
        is_locked_all_day = (is_locked | (columns["volume"] == 0)).all(axis=1) & (days["volume"] > 0)
        self._n_locked_days += int(is_locked_all_day.sum())
        self._forecaster.add(days, columns["volume"])
        for name, block in columns.items():
            self._sink.append(name, block)

    def finish(self) -> NDArray[np.void]:
        """Write the forecast to the sink and return every day's record."""
        counts: Counter[str] = Counter()
        splits = []
        for index, (days, (announced, detected)) in enumerate(zip(self._days, self._splits, strict=True)):
            close, volume = self._sink.block("close", index), self._sink.block("volume", index)
            forecast = self._forecaster.forecast(days, volume)
            self._sink.append("forecast", forecast)
            columns = {"close": close, "volume": volume, "forecast": forecast}
            describe_history(days, columns, self._bar_seconds, announced, detected)
            is_split = (detected != 1) & ~changes_of_unit(days, detected)
            splits += [
                f"{self.instruments[index]} on {date_text(days['date'][row])} (×{detected[row]:.4g})"
                for row in np.flatnonzero(is_split)
            ]
            counts.update(_count_oddities(days, volume, forecast))
        counts["instrument-days locked at a price limit, against which nothing fills"] = self._n_locked_days
        self.notes += tally_notes(counts)
        if splits:
            self.notes.append(
                f"{counted(len(splits), 'price jump')} taken for unadjusted splits "
                "(stock_splits= takes a table, or None): " + ", ".join(splits[:_SPLITS_NAMED])
            )
        return np.concatenate(self._days)


def _count_oddities(days: NDArray[np.void], volume: Floats, forecast: NDArray[Any]) -> dict[str, int]:
    return {
        "empty bars, given the last price and no volume": int(((volume == 0) & (forecast > 0)).sum()),
        "instrument-days without any volume, on which no orders are drawn": int((days["volume"] == 0).sum()),
    }
