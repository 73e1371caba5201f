"""Put bars in order, and settle rows that claim the same instrument and time."""

from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Ints
from gym_exec.errors import DataError
from gym_exec.market.read.hints import RESERVED_NAMES
from gym_exec.market.read.source import TableSource
from gym_exec.market.read.table import Mask

_MOST_WORTH_DROPPING = 0.45  # of the rows


def in_order(frame: pd.DataFrame) -> pd.DataFrame:
    """By instrument and time. Rows that share both stay in the order in which they were read."""
    order = _order(*_keys(frame))
    return (frame if order is None else frame.take(order)).reset_index(drop=True)


def without_repeats(frame: pd.DataFrame, source: TableSource) -> pd.DataFrame:
    """Sorted bars, with exact repeats merged and conflicts refused or dropped."""
    codes, stamps = _keys(frame)
    repeats = np.zeros(len(frame), bool)
    repeats[1:] = (stamps[1:] == stamps[:-1]) & (codes[1:] == codes[:-1])
    return _merge(frame, repeats, source) if repeats.any() else frame


def _keys(frame: pd.DataFrame) -> tuple[Any, Ints]:
    return frame["instrument"].cat.codes.to_numpy(), frame["datetime"].to_numpy("M8[us]").view(np.int64)


def _order(codes: Any, stamps: Ints) -> Ints | None:
    def is_sorted(codes: Any, stamps: Ints) -> bool:
        return not np.any((codes[1:] < codes[:-1]) | ((codes[1:] == codes[:-1]) & (stamps[1:] < stamps[:-1])))

    if is_sorted(codes, stamps):
        return None
    order = np.argsort(codes, kind="stable")  # a radix sort, and enough for files in order of time
    return order if is_sorted(codes[order], stamps[order]) else np.lexsort((stamps, codes))


def _merge(frame: pd.DataFrame, repeats: Mask, source: TableSource) -> pd.DataFrame:
    """Rows agree if every value that two of them know is the same; the merged row has all that any knows."""
    rows = np.flatnonzero(repeats | np.append(repeats[1:], False))
    starts = np.flatnonzero(~repeats[rows])
    sizes = np.diff(starts, append=len(rows))
    conflicts = np.zeros(len(starts), bool)
    for column in frame.columns.difference(list(RESERVED_NAMES), sort=False):
        values = frame[column].to_numpy(copy=True)
        least, most = np.fmin.reduceat(values[rows], starts), np.fmax.reduceat(values[rows], starts)
        differ = most - least > 1e-12 * np.abs(most)  # text may round the last bit
        if differ.any() and source.hints.on_bad_rows == "raise":
            group = int(differ.argmax())
            raise _conflict(
                frame.iloc[rows[starts[group] :][: sizes[group]]], column, source, sizes[differ].sum() / len(frame)
            )
        conflicts |= differ
        values[rows[starts]] = least
        frame[column] = values
    keep = ~repeats
    keep[rows[starts[conflicts]]] = False
    source.report.drop("an exact repeat of another row", int((sizes[~conflicts] - 1).sum()))
    source.report.drop("conflicts with another row for the same bar", int(sizes[conflicts].sum()), bad=True)
    return frame[keep].reset_index(drop=True)


def _conflict(rows: pd.DataFrame, column: str, source: TableSource, share_in_conflict: float) -> DataError:
    ends = sorted([int(np.nanargmin(rows[column])), int(np.nanargmax(rows[column]))])
    first, second = (rows.iloc[position] for position in ends)
    advice = 'Remove one, or pass on_bad_rows="drop" to drop both.'
    if share_in_conflict > _MOST_WORTH_DROPPING:
        advice = f"So are {share_in_conflict:.0%} of the rows."
        advice += "" if "high" in rows else " If they are trades, pass bar_seconds=60 to make them into bars."
    return DataError(
        f"{source.where(first['file'], first['line'])} and {source.where(second['file'], second['line'])} are "
        f"conflicting duplicates: both are {first['instrument']} at {first['datetime']}, but with {column} "
        f"{first[column]:.12g} and {second[column]:.12g}. {advice} If they are different instruments, "
        "name the column that tells them apart with columns={'instrument': ...}."
    )
