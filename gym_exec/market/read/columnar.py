"""Tables whose columns come typed: DataFrames, Parquet and Feather."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from gym_exec.market.read import limits
from gym_exec.market.read.archives import Member
from gym_exec.market.read.names import Vocabulary
from gym_exec.market.read.table import RawRows, Table, cell_text, plain, to_arrow

_UNNAMED = re.compile(r"__index_level_\d+__")
_TWO_LEVELS = re.compile(r"\('(.*)', '(.*)'\)")


def frame_table(frame: pd.DataFrame, vocabulary: Vocabulary, name: str = "", path: PurePath | None = None) -> Table:
    """A DataFrame's columns, then the levels of its index. It is sliced, never copied whole or changed."""
    index, width = frame.index, frame.shape[1]
    labels: list[Any] = list(frame.columns)
    if labels == list(range(width)):
        labels = [""] * width
    levels = [] if isinstance(index, pd.RangeIndex) else [None if level in labels else level for level in index.names]
    names, tickers = _names_and_tickers([*labels, *levels], vocabulary)

    def column(position: int, rows: slice) -> pa.Array:
        if position < width:
            return to_arrow(frame.iloc[rows, position])
        if not isinstance(index, pd.MultiIndex):
            return to_arrow(index[rows])
        codes = np.asarray(index.codes[position - width][rows])
        return to_arrow(index.levels[position - width]).take(pa.array(codes, mask=codes < 0))

    def pieces(positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        for start in range(0, len(frame), limits.BATCH_ROWS):
            yield [column(position, slice(start, start + limits.BATCH_ROWS)) for position in positions]

    return Table(name, path, names, _numbered(pieces), tickers=tickers)


def parquet_table(member: Member, vocabulary: Vocabulary) -> Table:
    # With a buffer and no read-ahead, even one huge row group is read a page at a time.
    file = pyarrow.parquet.ParquetFile(member.stream, buffer_size=limits.MIB, pre_buffer=False)
    fields = file.schema_arrow.names

    def pieces(positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        wanted = [fields[position] for position in positions]
        for batch in file.iter_batches(limits.BATCH_ROWS, columns=wanted, use_threads=False):
            yield [batch[name] for name in wanted]

    return _arrow_table(member, fields, pieces, vocabulary)


def feather_table(member: Member, vocabulary: Vocabulary) -> Table:
    file = pa.ipc.open_file(member.stream, options=pa.ipc.IpcReadOptions(use_threads=False))

    def pieces(positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        for batch in map(file.get_batch, range(file.num_record_batches)):
            batch.validate(full=True)  # unlike Parquet, its buffers are used as they lie in the file
            for start in range(0, batch.num_rows, limits.BATCH_ROWS):
                yield [batch[position].slice(start, limits.BATCH_ROWS) for position in positions]

    return _arrow_table(member, file.schema.names, pieces, vocabulary)


_Pieces = Callable[[Sequence[int]], Iterable[list[pa.Array]]]


def _arrow_table(member: Member, fields: list[str], pieces: _Pieces, vocabulary: Vocabulary) -> Table:
    # pandas stores two levels of column names as the text of a tuple.
    labels = [pair.groups() if (pair := _TWO_LEVELS.fullmatch(name)) else _UNNAMED.sub("", name) for name in fields]
    names, tickers = _names_and_tickers(labels, vocabulary)
    return Table(member.name, member.path, names, _numbered(pieces), tickers=tickers)


def _numbered(pieces: _Pieces) -> Callable[[Sequence[int]], Iterator[RawRows]]:
    def batches(positions: Sequence[int]) -> Iterator[RawRows]:
        row = 0
        for arrays in pieces(positions):
            end = row + len(arrays[0])
            yield RawRows(dict(zip(positions, map(plain, arrays), strict=True)), np.arange(row, end))
            row = end

    return batches


def _names_and_tickers(labels: list[Any], vocabulary: Vocabulary) -> tuple[list[str], list[str] | None]:
    """Split labels of two levels, in either order, into the field and the instrument."""
    pairs = [
        [cell_text(part).strip() for part in (label if isinstance(label, tuple) else (label, ""))] for label in labels
    ]
    full = [pair for pair in pairs if pair[0] and pair[-1]]
    if not full:
        return [pair[0] or pair[-1] for pair in pairs], None
    known = [len({vocabulary.role(pair[level]) for pair in full if len(pair[level]) > 1} - {None}) for level in (0, -1)]
    field, ticker = (0, -1) if known[0] >= known[1] else (-1, 0)
    return [pair[field] or pair[ticker] for pair in pairs], [
        pair[ticker] if pair[field] and pair[ticker] else "" for pair in pairs
    ]
