"""Bars as dense arrays: a row for each instrument and day, a column for each bar of the trading hours."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec.errors import DataError, suggest

DAY = np.dtype(
    [
        ("instrument", "<i8"),  # index into Market.instruments
        ("date", "<i8"),  # days since 1970
        ("open_bar", "<i8"),  # with close_bar, the day's scheduled hours as a range of columns
        ("close_bar", "<i8"),
        ("volume", "<f8"),  # the day's own total; every field below is known before the open
        ("prior_close", "<f8"),  # NaN on an instrument's first day
        ("trailing_volume", "<f8"),  # NaN without history
        ("volatility", "<f8"),  # of a whole day, as a share of the price
        ("typical_bar_ratio", "<f8"),  # the geometric mean of traded bars' volume over its forecast
    ]
)


@dataclass(frozen=True, eq=False)
class Market:
    """Read-only bars on a grid. Rows are sorted by instrument, then date.

    ``columns`` always has ``close`` and ``volume``, and ``forecast``: the share of the day's volume expected in each
    bar, from earlier days alone. An empty bar has volume 0 and repeats the last close.
    """

    instruments: tuple[str, ...]
    bar_starts: NDArray[np.int64]  # seconds after the trading date's midnight; negative on the evening before
    bar_seconds: int
    days: NDArray[np.void]
    columns: Mapping[str, NDArray[Any]]
    description: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what was dropped, filled or assumed
    reopen: Callable[[], "Market"] | None = None  # lets another process map or make the arrays instead of copying
    timezone: str | None = None  # of the exchange's clock, where known

    def __post_init__(self) -> None:
        for array in (self.days, *self.columns.values()):
            array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        if self.reopen is not None:
            return self.reopen, ()
        return Market, tuple(getattr(self, member.name) for member in fields(self))

    def __deepcopy__(self, memo: Any) -> "Market":
        return self

    def __repr__(self) -> str:
        return f"<Market: {len(self.instruments)} instruments, {len(self.days)} instrument-days>"

    @property
    def n_bars(self) -> int:
        return len(self.bar_starts)

    @property
    def fill_price(self) -> NDArray[np.float64]:
        return self.columns.get("vwap", self.columns["close"])

    @cached_property
    def dates(self) -> NDArray[np.int64]:
        return np.unique(self.days["date"])

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.instruments)}

    @cached_property
    def _keys(self) -> NDArray[np.int64]:
        return _day_keys(self.days["instrument"], self.days["date"])

    def find_rows(self, instruments: Any, dates: NDArray[np.int64]) -> NDArray[np.int64]:
        """The row of each instrument and date, or -1 where there are no bars."""
        keys = _day_keys(np.array([self._codes.get(name, -1) for name in instruments], dtype=np.int64), dates)
        rows = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        return np.where(self._keys[rows] == keys, rows, -1)

    def explain_missing(self, where: str, instrument: str, date: int) -> DataError:
        """The error for something that needs bars of a day that has none."""
        if instrument not in self._codes:
            advice = suggest(instrument, self.instruments[:1000]) if len(self.instruments) <= 1000 else ""
            return DataError(f"{where}: there are no bars for instrument {instrument!r}. {advice}".strip())
        known = self.days["date"][self.days["instrument"] == self._codes[instrument]]
        nearest = known[np.abs(known - date).argmin()]
        return DataError(
            f"{where}: {instrument} has no bars on {date_text(date)} (its nearest day is {date_text(nearest)}). "
            "Correct the date, or add that day's bars."
        )

    def stamps(self, row: int) -> NDArray[np.datetime64]:
        """When each bar of a row starts, in exchange time."""
        seconds: NDArray[np.int64] = self.days["date"][row] * 86400 + self.bar_starts
        return seconds.astype("datetime64[s]")


def _day_keys(instruments: NDArray[np.int64], dates: NDArray[np.int64]) -> NDArray[np.int64]:
    return instruments * 2**32 + dates


def date_text(date: int) -> str:
    return str(np.datetime64(int(date), "D"))


def clock_text(seconds: float) -> str:
    minutes, rest = divmod(int(seconds) % 86400, 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{rest:02}" if rest else "")
