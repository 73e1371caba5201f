"""A first look at the rows: how long a bar is, and at which times of day there is trading."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec.errors import DataError
from gym_exec.market.hours import DAY_SECONDS

RUSH_SECONDS = 900
SLOT_SECONDS = 300
SLOTS = DAY_SECONDS // SLOT_SECONDS
_ENOUGH_DAYS = 500  # instrument-days sampled from each batch of rows


class Survey:
    """Statistics by second of the day, gathered over batches of rows that are sorted by instrument and time."""

    def __init__(self) -> None:
        self.presence = np.zeros(DAY_SECONDS)  # instrument-days with a row stamped then
        self.activity = np.zeros(DAY_SECONDS)  # the same, but a row far below its day's busy bars counts for less
        self.volume_share = np.zeros(DAY_SECONDS)
        self.rushes = np.zeros(DAY_SECONDS // RUSH_SECONDS)  # instrument-days whose volume leapt then
        self.day_spans: Counter[tuple[int, int]] = Counter()  # first and last stamps of instrument-days
        self.rows_by_date: Counter[int] = Counter()
        self.has_volume = False
        self._gaps: Counter[int] = Counter()
        self._slot_volume: dict[int, NDArray[np.float64]] = {}

    def add(self, instruments: NDArray[Any], seconds: NDArray[np.int64], volume: NDArray[np.float64]) -> None:
        dates = seconds // DAY_SECONDS
        clock = seconds - dates * DAY_SECONDS
        same_instrument = instruments[1:] == instruments[:-1]
        firsts = np.flatnonzero(np.append(True, ~same_instrument | (dates[1:] != dates[:-1])))
        lengths = np.diff(firsts, append=len(seconds))
        for date, length in zip(dates[firsts].tolist(), lengths.tolist(), strict=True):
            self.rows_by_date[date] += length
        self.day_spans.update(zip(clock[firsts].tolist(), clock[firsts + lengths - 1].tolist(), strict=True))
        self._gaps.update(pd.Series(np.diff(seconds)[same_instrument]).value_counts().to_dict())  # type: ignore[arg-type]
        self.has_volume |= bool((volume > 0).any())

        unique_dates, date_codes = np.unique(dates[firsts], return_inverse=True)
        cells = np.repeat(date_codes * SLOTS, lengths) + clock // SLOT_SECONDS
        by_date = np.bincount(cells, volume, len(unique_dates) * SLOTS).astype(np.float64).reshape(-1, SLOTS)
        for date, slots in zip(unique_dates.tolist(), by_date, strict=True):
            self._slot_volume[date] = self._slot_volume.get(date, 0.0) + slots

        stride = -(-len(firsts) // _ENOUGH_DAYS)
        for first, length in zip(firsts[::stride], lengths[::stride], strict=True):
            stamps, volumes = clock[first : first + length], volume[first : first + length]
            self.presence[stamps] += stride
            traded = np.sort(volumes[volumes > 0])
            if len(traded):
                self.activity[stamps] += stride * np.minimum(volumes / traded[len(traded) * 3 // 4], 1)
                self.volume_share[stamps] += stride * volumes / traded.sum()
                self.rushes[_rush(stamps, volumes)] += stride

    def volume_by_date(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The calendar dates with volume, and all instruments' volume in each five minutes of them."""
        dates = sorted(date for date, slots in self._slot_volume.items() if slots.any())
        return np.array(dates), np.stack([self._slot_volume[date] for date in dates])

    def count_as_regular(self, seconds: slice) -> None:
        """Scale up a part of the day that only some dates have."""
        factor = self.presence.max() / max(self.presence[seconds].max(), 1)
        for statistic in (self.presence, self.activity, self.volume_share):
            statistic[seconds] *= factor

    def bar_seconds(self, name: str) -> int:
        """The shortest gap between stamps that is common."""
        total = self._gaps.total()
        common = [gap for gap, count in self._gaps.items() if count >= 0.02 * total]
        if not total or min(common or self._gaps) >= DAY_SECONDS / 2:
            raise DataError(
                f"{name} holds at most one bar a day. An order is worked within a day, so it needs intraday bars, "
                "such as one a minute."
            )
        # Stamps in the same second are ticks, unless they are the hour that repeats when clocks go back.
        if not common or min(common) <= 0:
            raise DataError(
                f"{name}: the stamps are not evenly spaced, or are under a second apart. If the rows are trades, "
                "pass bar_seconds=60 to resample them to bars."
            )
        return min(common)


def _rush(clock: NDArray[np.int64], volume: NDArray[np.float64]) -> int:
    """The quarter hour in which volume rises the most: the open, or the run into the close."""
    totals = np.bincount(clock // RUSH_SECONDS, volume)
    return int(np.diff(totals, prepend=totals[0]).argmax())
