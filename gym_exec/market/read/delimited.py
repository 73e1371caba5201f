"""CSV and its relatives. Arrow splits each block of lines; a block that it cannot split evenly goes row by row."""

import csv
import dataclasses
import itertools
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gym_exec.errors import DataError
from gym_exec.market.read import limits
from gym_exec.market.read.archives import Member
from gym_exec.market.read.decoding import count_lines
from gym_exec.market.read.header import count_values, find_header, is_remark, with_missing_name
from gym_exec.market.read.names import Vocabulary
from gym_exec.market.read.report import ReadReport
from gym_exec.market.read.table import SAMPLE_ROWS, EmptyError, RawRows, Table, cast_or_none, plain

_MAX_LINES_IN_A_ROW = 100
_ENOUGH_BROKEN_LINES = 10_000
_MAX_THREADS = 4


def delimited_table(
    member: Member, blocks: Iterator[tuple[int, bytes]], vocabulary: Vocabulary, report: ReadReport
) -> Table:
    wanted = limits.MAX_HEADER_ROWS + SAMPLE_ROWS
    opening = b""
    while opening.count(b"\n", 0, 65536) < wanted and len(opening) < 65536 and (block := next(blocks, None)):
        opening += block[1]
    raw_lines = opening.split(b"\n", wanted)[:-1]
    lines = [line.decode() for line in raw_lines]
    delimiter = _delimiter(lines)
    rows = [_split(line, delimiter) or [] for line in lines]
    _split_spaced_header(rows, vocabulary)
    header = find_header(rows, vocabulary)
    if header is None:
        first = next((line.strip() for line in lines if line.strip()), "")
        if not first:
            raise EmptyError(f"{member.name}: is empty.")
        what = "a web page or XML" if re.match(r"<(!doctype|html|\?xml)", first, re.IGNORECASE) else repr(first[:80])
        raise DataError(
            f"{member.name}: no table starts in its first {limits.MAX_HEADER_ROWS} lines. It opens with {what}."
        )
    report.tally("Title and unit rows passed over", header.skipped, member.name)
    data = [row for row in rows[header.start :][:SAMPLE_ROWS] if any(row)]
    names = header.names
    while len(names) > 1 and not names[-1] and not any(any(row[len(names) - 1 :]) for row in data):
        names = names[:-1]  # a separator at the end of each line
    if header.tickers is None:
        names = with_missing_name(names, data, vocabulary)
    width = max(len(names), len(data[0]) if data else 0)
    splitter = _Splitter(
        delimiter, len(names), width, vocabulary.pads_short_rows, vocabulary.hints.on_bad_rows == "drop"
    )
    first_block = header.start + 1, opening[sum(len(line) + 1 for line in raw_lines[: header.start]) :]

    def batches(positions: Sequence[int]) -> Iterator[RawRows]:
        def split(line: int, block: bytes) -> RawRows:
            return splitter.at_once(block, line, positions) or splitter.row_by_row(block, line, positions)

        if first_block[1]:
            yield split(*first_block)
        yield from _in_threads(split, blocks)

    return Table(member.name, member.path, names, batches, "line", header.tickers, delimiter, data)


def _in_threads(split: Callable[[int, bytes], RawRows], blocks: Iterator[tuple[int, bytes]]) -> Iterator[RawRows]:
    """In order, and only a few blocks ahead. Arrow lets go of the interpreter while it parses."""
    n_threads = min(os.cpu_count() or 1, _MAX_THREADS)
    with ThreadPoolExecutor(n_threads) as pool:
        ahead: deque[Future[RawRows]] = deque()
        for line, block in blocks:
            ahead.append(pool.submit(split, line, block))
            if len(ahead) > n_threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


@dataclasses.dataclass(frozen=True)
class _Splitter:
    delimiter: str
    columns: int
    width: int
    """Cells in a line, with the empty ones after the last column."""
    pads_short_rows: bool
    drops_bad_rows: bool

    def at_once(self, block: bytes, line: int, positions: Sequence[int]) -> RawRows | None:
        if self.delimiter == " " or (b'"' in block and self.delimiter.encode() + b' "' in block):
            return None
        names = [str(position) for position in range(self.width)]
        spare = names[self.columns :]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[position] for position in positions] + spare,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if b'"' in block and (table.num_rows != count_lines(block) or block.count(b'"') % 2):
            return None
        if any(pc.any(pc.not_equal(table[name], "")).as_py() for name in spare):
            return None
        columns = {position: plain(table[names[position]]) for position in positions}
        floats = {position: cast_or_none(texts, pa.float64()) for position, texts in columns.items()}
        return RawRows(columns, np.arange(line, line + table.num_rows), floats=floats)

    def row_by_row(self, block: bytes, first_line: int, positions: Sequence[int]) -> RawRows:
        batch = RawRows({}, np.empty(0, np.int64))
        rows, lines = [], []
        for index, row in self._rows(block.decode().split("\n")[:-1]):
            if len(batch.broken) > _ENOUGH_BROKEN_LINES and not self.drops_bad_rows:
                break  # the read will stop at the first of them
            if row is None:
                batch.broken.append((first_line + index, "a quote is opened and never closed"))
            elif len(row) == self.columns or self._fits(row):
                rows.append(row if len(row) >= self.columns else row + [""] * (self.columns - len(row)))
                lines.append(first_line + index)
            elif is_remark(row):
                batch.remarks += 1
            elif any(cell.strip(" \t\x00") for cell in row):
                batch.broken.append((first_line + index, f"has {len(row)} field(s) where the table has {self.columns}"))
        batch.columns = {position: pa.array([row[position] for row in rows], pa.string()) for position in positions}
        batch.lines = np.array(lines, np.int64)
        return batch

    def _fits(self, row: list[str]) -> bool:
        if len(row) < self.columns:
            return self.pads_short_rows and len(row) > 1
        return not any(cell.strip() for cell in row[self.columns :])

    def _rows(self, lines: list[str]) -> Iterator[tuple[int, list[str] | None]]:
        index = 0
        while index < len(lines):
            row, span = _split(lines[index], self.delimiter), 1
            if row is None:
                row, span = self._row_of_several_lines(lines[index : index + _MAX_LINES_IN_A_ROW])
            yield index, row
            index += span

    def _row_of_several_lines(self, lines: list[str]) -> tuple[list[str] | None, int]:
        """A stray quote must spoil its own line only, and not swallow the good ones after it."""
        reader = csv.reader((line + "\n" for line in lines), delimiter=self.delimiter, strict=True)
        try:
            row = next(reader)
        except csv.Error:
            return None, 1
        return (row, reader.line_num) if self.columns <= len(row) <= self.width else (None, 1)


def _split(line: str, delimiter: str) -> list[str] | None:
    """A line's cells, or None if it ends inside quotes."""
    if '"' not in line:
        return line.split(None if delimiter == " " else delimiter)
    reader = csv.reader([line.strip() if delimiter == " " else line, ""], delimiter=delimiter, skipinitialspace=True)
    try:
        row = next(reader)
    except csv.Error:
        return None
    return row if reader.line_num == 1 else None


def _delimiter(lines: list[str]) -> str:
    """The one that cuts the last of these lines, which are past any titles, into the cleanest values."""
    if lines and (told := re.fullmatch(r'"?sep=([,;|\t])"?[,;\s]*', lines[0], re.IGNORECASE)):
        return told[1]
    sample = list(itertools.islice((line for line in reversed(lines) if line.strip(",;|\t ")), 12))
    present = [mark for mark in ",;\t|" if any(mark in line for line in sample)]

    def cleanness(mark: str) -> float:
        rows = [_split(line, mark) or [] for line in sample]
        return sum((count_values(row) + 0.01) / len(row) for row in rows if len(row) > 1)

    if len(present) == 1 and 2 * sum(present[0] in line for line in sample) > len(sample):
        return present[0]
    best = max(present, key=cleanness, default=",")
    return best if cleanness(best) >= 0.2 * cleanness(" ") else " "


def _split_spaced_header(rows: list[list[str]], vocabulary: Vocabulary) -> None:
    """Some terminals line the header up with spaces or tabs, whatever separates the data."""
    for index, (row, following) in enumerate(itertools.pairwise(rows[:5])):
        words = row[0].split() if len(row) == 1 else []
        if len(words) == len(following) > 2 and all(map(vocabulary.role, words[:3])):
            rows[index] = words
