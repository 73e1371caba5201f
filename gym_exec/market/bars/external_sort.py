"""Rows in any order come back grouped by instrument, by way of the disk, in a bounded amount of memory."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gym_exec.market.bars.rows import BarRows, as_codes
from gym_exec.market.read.table import ColumnBuffer

_GROUP_ROWS = 1_000_000


class _Run(NamedTuple):
    """One chunk's rows in the file, sorted by instrument."""

    position: int
    dtype: np.dtype[Any]
    names: list[str]
    first_rows: list[int]  # of each name, and then the number of rows


class ExternalSort:
    """A group of instruments is one slice of each run.

    With a file for each day, slices number runs × groups, the square of the size. So they are raw records, which cost
    next to nothing to open.
    """

    def __init__(self, folder: Path, chunks: Iterable[BarRows]) -> None:
        self._path = folder / "rows.bin"
        self._runs: list[_Run] = []
        self._rows: Counter[str] = Counter()
        with self._path.open("wb") as file:
            for chunk in chunks:
                self._facts, names, codes = chunk.facts, chunk.instruments, chunk.codes
                columns = {name: column for name, column in chunk.columns.items() if name != "instrument"}
                order, counts = np.argsort(codes, kind="stable"), np.bincount(codes, minlength=len(names))
                records = np.empty(len(chunk), [(name, column.dtype) for name, column in columns.items()])
                for name, column in columns.items():
                    records[name] = column[order]
                self._runs.append(_Run(file.tell(), records.dtype, names, [0, *np.cumsum(counts).tolist()]))
                self._rows.update(dict(zip(names, counts.tolist(), strict=True)))
                file.write(records.view(np.uint8).data)

    def groups(self) -> Iterator[BarRows]:
        """All rows of a few instruments at a time, in the order of their names."""
        names = sorted(self._rows)
        first, rows = 0, 0
        for index, name in enumerate(names):
            rows += self._rows[name]
            if rows >= _GROUP_ROWS or index == len(names) - 1:
                yield self._read(names[first : index + 1], rows)
                first, rows = index + 1, 0

    def _read(self, names: list[str], n_rows: int) -> BarRows:
        codes, buffer = {name: code for code, name in enumerate(names)}, ColumnBuffer()
        with self._path.open("rb") as file:
            for run in self._runs:
                first, stop = bisect_left(run.names, names[0]), bisect_right(run.names, names[-1])
                if stop > first:
                    counts = np.diff(run.first_rows[first : stop + 1])
                    file.seek(run.position + run.first_rows[first] * run.dtype.itemsize)
                    records = np.frombuffer(file.read(counts.sum() * run.dtype.itemsize), run.dtype)
                    piece = {name: records[name] for name in run.dtype.names or ()}
                    own_codes = np.array([codes[name] for name in run.names[first:stop]])
                    piece["instrument"] = as_codes(own_codes, len(names)).repeat(counts)
                    buffer.append(piece, n_rows)
        return BarRows(names, buffer.columns(), self._facts)
