"""CSV and its relatives. Arrow splits each block of lines; a block that it cannot split evenly goes row by row.

Arrow is given blocks, and not the stream, because it cannot find its way back from an unclosed quote, and numbers
rows where our errors name lines.
"""

import csv
import dataclasses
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
from gym_exec.market.read.decoding import Block, count_lines, last_line
from gym_exec.market.read.header import best_known_row, count_values, find_header, is_remark, with_missing_name
from gym_exec.market.read.names import Vocabulary
from gym_exec.market.read.report import ReadReport
from gym_exec.market.read.table import SAMPLE_ROWS, EmptyError, RawRows, Table, cast_or_none, plain

_DELIMITERS = ",;\t|"
_DECLARED_DELIMITER = re.compile(r'"?sep=([,;|\t])"?[,;\s]*', re.IGNORECASE)  # a first line that Excel obeys
_MARKUP = re.compile(r"<(!doctype|html|\?xml)", re.IGNORECASE)
_OPEN_QUOTE = "a quote is opened and never closed"
_OPENING_LINES = limits.MAX_HEADER_ROWS + SAMPLE_ROWS
_OPENING_BYTES = 65_536
_DIALECT_LINES = 12
_MAX_LINES_IN_A_ROW = 100
_ENOUGH_BROKEN_LINES = 10_000
_MAX_THREADS = 4


def delimited_table(member: Member, blocks: Iterator[Block], vocabulary: Vocabulary, report: ReadReport) -> Table:
    opening = b""
    for block in blocks:
        opening += block.text
        if len(opening) >= _OPENING_BYTES or opening.count(b"\n") >= _OPENING_LINES:
            break
    lines = [line.decode() for line in opening.split(b"\n", _OPENING_LINES)[:-1]]
    delimiter = _delimiter(lines, vocabulary)
    lines = _with_wrapped_names_joined(lines, delimiter)
    # A row with an unclosed quote must still be seen as a row here, or it could be passed over as a title.
    rows = [_split(line, delimiter) or _split(line.replace('"', ""), delimiter) or [] for line in lines]
    header = find_header(rows, vocabulary)
    if header is None:
        raise _no_table(member.name, lines)
    header_lines = () if header.row is None else range(header.row, header.start)
    for index in header_lines:
        if _split(lines[index], delimiter) is None:
            raise DataError(f"{member.name}, line {index + 1}: {_OPEN_QUOTE}. Close it, or take it out.")
    while header.start < len(lines) and not lines[header.start]:  # such as the rest of a wrapped name
        header.start += 1
    report.tally("Title and unit rows passed over", header.skipped, member.name)

    first_rows = [row for row in rows[header.start :][:SAMPLE_ROWS] if any(row)]
    names = header.names
    while len(names) > 1 and not names[-1] and not any(any(row[len(names) - 1 :]) for row in first_rows):
        names = names[:-1]  # a separator at the end of each line
    if header.tickers is None:
        names = with_missing_name(names, first_rows, vocabulary)
    width = max(len(names), len(first_rows[0])) if first_rows else len(names)
    drops_bad_rows = vocabulary.hints.on_bad_rows == "drop"
    splitter = _Splitter(delimiter, len(names), width, vocabulary.pads_short_rows, drops_bad_rows)
    first_block = Block(header.start + 1, opening.split(b"\n", header.start)[-1])

    def batches(positions: Sequence[int]) -> Iterator[RawRows]:
        def split(block: Block) -> RawRows:
            return splitter.at_once(block, positions) or splitter.row_by_row(block, positions)

        if first_block.text:
            yield split(first_block)
        yield from _in_threads(split, blocks)

    return Table(member.name, member.path, names, batches, "line", header.tickers, delimiter, first_rows)


def _no_table(name: str, lines: list[str]) -> DataError:
    first = next((line.strip() for line in lines if line.strip()), "")
    if not first:
        return EmptyError(f"{name}: is empty.")
    what = "a web page or XML" if _MARKUP.match(first) else repr(first[:80])
    return DataError(f"{name}: no table starts in its first {limits.MAX_HEADER_ROWS} lines. It opens with {what}.")


def _with_wrapped_names_joined(lines: list[str], delimiter: str) -> list[str]:
    """A spreadsheet's header may have a line break in a cell. Its second line is left blank, so that none moves."""
    joined = list(lines)
    for index in range(min(len(lines) - 1, limits.MAX_HEADER_ROWS)):
        if _split(joined[index], delimiter) is None:
            both = f"{joined[index]} {joined[index + 1]}"
            has_data = count_values(both.replace('"', "").split(delimiter)) > 0
            if not has_data and _split(both, delimiter) is not None:
                joined[index : index + 2] = both, ""
    return joined


def _delimiter(lines: list[str], vocabulary: Vocabulary) -> str:
    """That of the last of these lines, which are past any titles. A space stands for any run of white space."""
    if lines and (declared := _DECLARED_DELIMITER.fullmatch(lines[0])):
        return declared[1]
    filled = [line for line in lines if line.strip(_DELIMITERS + " ") and not line.startswith(("# ", "//"))]
    later_half = filled[len(filled) // 2 :]
    sample = later_half[-_DIALECT_LINES:]
    present = [mark for mark in _DELIMITERS if any(mark in line for line in sample)]
    common = [mark for mark in present if sum(mark in line for line in sample) > len(sample) / 2]
    if not present:
        return " "
    if len(present) == len(common) == 1:
        return present[0]
    # Cells may hold commas, but only the true separator parts the header into names that we know.
    opening = lines[: limits.MAX_HEADER_ROWS]
    by_names = [
        mark for mark in common if best_known_row([line.split(mark) for line in opening], vocabulary) is not None
    ]
    if len(by_names) == 1:
        return by_names[0]
    import clevercsv  # it takes a quarter of a second to load, so it is asked only if there is a choice

    text = re.sub("['\0]", "", "\n".join(sample))  # it would take 1'234 for a quote, and it refuses a NUL
    dialect = clevercsv.Detector().detect(text, delimiters=present if common else [*present, " "])
    return str(dialect.delimiter) if dialect and dialect.delimiter else ","


def _in_threads(split: Callable[[Block], RawRows], blocks: Iterator[Block]) -> Iterator[RawRows]:
    """In order, and only a few blocks ahead. Splitting is most of a large file's time, and Arrow frees the GIL."""
    n_threads = min(os.cpu_count() or 1, _MAX_THREADS)
    with ThreadPoolExecutor(n_threads) as pool:
        ahead: deque[Future[RawRows]] = deque()
        for block in blocks:
            ahead.append(pool.submit(split, block))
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

    def at_once(self, block: Block, positions: Sequence[int]) -> RawRows | None:
        """None unless each line is one row of the table."""
        line, text = block
        has_quotes = b'"' in text
        if self.delimiter == " " or (has_quotes and self.delimiter.encode() + b' "' in text):
            return None  # Arrow does not skip spaces
        names = [str(position) for position in range(self.width)]
        spare = names[self.columns :]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    include_columns=[names[position] for position in positions] + spare,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        # Arrow lets an unclosed quote swallow the lines after it, and does not say so.
        if has_quotes and (table.num_rows != count_lines(text) or self._ends_in_quotes(text)):
            return None
        if any(pc.any(pc.not_equal(table[name], "")).as_py() for name in spare):
            return None
        columns = {position: plain(table[names[position]]) for position in positions}
        floats = {position: cast_or_none(texts, pa.float64()) for position, texts in columns.items()}
        return RawRows(columns, np.arange(line, line + table.num_rows), floats=floats)

    def row_by_row(self, block: Block, positions: Sequence[int]) -> RawRows:
        rows, lines, broken, n_remarks = [], [], [], 0
        for line, row in self._rows(block):
            if row is None:
                broken.append((line, _OPEN_QUOTE))
            elif len(row) == self.columns or self._fits(row):
                row += [""] * (self.columns - len(row))
                rows.append(row)
                lines.append(line)
            elif is_remark(row):
                n_remarks += 1
            elif any(cell.strip(" \t\x00") for cell in row):
                broken.append((line, f"has {len(row)} field(s) where the table has {self.columns}"))
            if len(broken) > _ENOUGH_BROKEN_LINES and not self.drops_bad_rows:
                break  # the read will stop at the first of them
        columns = {position: pa.array([row[position] for row in rows], pa.string()) for position in positions}
        return RawRows(columns, np.array(lines, np.int64), broken, n_remarks)

    def _ends_in_quotes(self, text: bytes) -> bool:
        return _split(last_line(text).decode(), self.delimiter) is None

    def _fits(self, row: list[str]) -> bool:
        if len(row) < self.columns:
            return self.pads_short_rows and len(row) > 1
        return not any(cell.strip() for cell in row[self.columns :])

    def _rows(self, block: Block) -> Iterator[tuple[int, list[str] | None]]:
        lines = block.text.decode().split("\n")[:-1]
        index = 0
        while index < len(lines):
            row, span = _split(lines[index], self.delimiter), 1
            if row is None:
                row, span = self._row_of_several_lines(lines[index : index + _MAX_LINES_IN_A_ROW])
            yield block.first_line + index, row
            index += span

    def _row_of_several_lines(self, lines: list[str]) -> tuple[list[str] | None, int]:
        """A stray quote must spoil its own line only, and not swallow the good ones after it."""
        reader = csv.reader((line + "\n" for line in lines), delimiter=self.delimiter, strict=True)
        try:
            row = next(reader)
        except csv.Error:
            return None, 1
        # Two stray quotes, such as ditto marks, would make one cell of the rows between them.
        n_whole_rows = sum(line.count(self.delimiter) + 1 >= self.columns for line in lines[: reader.line_num])
        is_one_row = n_whole_rows <= 1 and self.columns <= len(row) <= self.width
        return (row, reader.line_num) if is_one_row else (None, 1)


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
