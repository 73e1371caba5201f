"""Rows in any order come back grouped by instrument, by way of the disk, in a bounded amount of memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

_GROUP_ROWS = 1_000_000


def join_chunks(chunks: list[pd.DataFrame]) -> pd.DataFrame:
    """One frame whose ``instrument`` is still categorical."""
    names = sorted({name for chunk in chunks for name in chunk["instrument"].cat.categories})
    alike = [chunk.assign(instrument=chunk["instrument"].cat.set_categories(names)) for chunk in chunks]
    return pd.concat(alike, ignore_index=True)


class Spool:
    """Each chunk is a file sorted by instrument, so a run of instruments is one slice of each file."""

    def __init__(self, folder: Path, chunks: Iterable[pd.DataFrame]) -> None:
        self._files: list[tuple[Path, list[str], list[int]]] = []
        self._rows: Counter[str] = Counter()
        for chunk in chunks:
            names = sorted(chunk["instrument"].cat.categories)
            instrument = chunk["instrument"].cat.reorder_categories(names)
            codes = instrument.cat.codes.to_numpy()
            counts = np.bincount(codes, minlength=len(names))
            path = folder / f"{len(self._files)}.arrow"
            _write(path, chunk.assign(instrument=instrument).take(np.argsort(codes, kind="stable")))
            self._files.append((path, names, [0, *np.cumsum(counts).tolist()]))
            self._rows.update(dict(zip(names, counts.tolist(), strict=True)))

    def groups(self) -> Iterator[pd.DataFrame]:
        """All rows of a few instruments at a time, in the order of their names."""
        names = sorted(+self._rows)
        first, rows = 0, 0
        for index, name in enumerate(names):
            rows += self._rows[name]
            if rows >= _GROUP_ROWS or index == len(names) - 1:
                yield self._read(names[first], name)
                first, rows = index + 1, 0

    def _read(self, first: str, last: str) -> pd.DataFrame:
        pieces = []
        for path, names, offsets in self._files:
            start, stop = offsets[np.searchsorted(names, first)], offsets[np.searchsorted(names, last, side="right")]
            if stop > start:
                with pa.memory_map(str(path)) as file:
                    pieces.append(pa.ipc.open_file(file).read_all().slice(start, stop - start).to_pandas().copy())
        return join_chunks(pieces)


def _write(path: Path, frame: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
