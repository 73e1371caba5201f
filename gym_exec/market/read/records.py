"""Tables that come a row at a time, with typed cells: JSON, JSON lines and workbooks."""

import datetime
import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from gym_exec.errors import DataError
from gym_exec.market.read import limits
from gym_exec.market.read.archives import Member, check_whole_size
from gym_exec.market.read.decoding import Block
from gym_exec.market.read.header import find_header
from gym_exec.market.read.names import Vocabulary
from gym_exec.market.read.report import ReadReport
from gym_exec.market.read.table import SAMPLE_ROWS, EmptyError, RawRows, Table, cell_text, to_arrow

# A row's number, and its cells by position or by name, or else why it has none.
Record = tuple[int, Sequence[Any] | Mapping[str, Any] | str]

_BATCH_RECORDS = 1 << 15
_MAPPINGS = (dict, Mapping)  # a dict is told much sooner


def records_table(
    name: str, path: PurePath | None, records: Iterable[Record], vocabulary: Vocabulary, unit: str = "row"
) -> Table:
    """A table of mappings, or of bare lists. Of a stream, the first batch must show the keys that we know."""
    n_looked_at = None if isinstance(records, list) else _BATCH_RECORDS
    records = iter(records)
    head = list(itertools.islice(records, n_looked_at))
    keys = dict.fromkeys(itertools.chain.from_iterable(row for _, row in head if isinstance(row, _MAPPINGS)))
    width = len(keys) or max((len(row) for _, row in head if not isinstance(row, str)), default=0)
    if not width:
        if head and isinstance(head[0][1], str):
            raise DataError(f"{name}, {unit} {head[0][0]}: {head[0][1]}.".lstrip(", "))
        raise EmptyError(f"{name or 'The list'}: is empty.")

    seen = set(keys)

    def as_list(line: int, row: Sequence[Any] | Mapping[str, Any] | str) -> Sequence[Any] | str:
        if not isinstance(row, _MAPPINGS):
            return "is a list among objects" if keys and not isinstance(row, str) else row
        if not keys:
            return "is an object among lists"
        if not seen.issuperset(row):
            if late := [key for key in row if key not in seen and vocabulary.role(key)]:
                raise DataError(
                    f"{name}, {unit} {line}: has {late[0]!r}, which the first {len(head):,} rows lack. Add it to the "
                    "first row, as null, or save the table as CSV or Parquet."
                )
            seen.update(row)
        return list(map(row.get, keys))

    rows = ((line, as_list(line, row)) for line, row in itertools.chain(head, records))
    return _table(name, path, [str(key) for key in keys] or [""] * width, rows, unit)


def _table(
    name: str, path: PurePath | None, names: list[str], rows: Iterator[tuple[int, Sequence[Any] | str]], unit: str
) -> Table:
    head = list(itertools.islice(rows, SAMPLE_ROWS))

    def batches(positions: Sequence[int]) -> Iterator[RawRows]:
        remaining = itertools.chain(head, rows)
        while some := list(itertools.islice(remaining, _BATCH_RECORDS)):
            good = [(line, row) for line, row in some if not isinstance(row, str)]
            yield RawRows(
                {at: to_arrow([row[at] if at < len(row) else None for _, row in good]) for at in positions},
                np.array([line for line, _ in good], np.int64),
                [(line, row) for line, row in some if isinstance(row, str)],
            )

    sample = [[cell_text(cell) for cell in row] for _, row in head if not isinstance(row, str)]
    return Table(name, path, names, batches, unit, first_rows=sample)


def json_kind(opening: bytes) -> str | None:
    """``"lines"``, ``"document"``, or None if the text is not JSON."""
    opening = opening[: limits.MAX_LINE_BYTES].lstrip()
    if not re.match(rb'\{\s*["}]|\[\s*[\[\]{\d"]', opening):
        return None
    first, _, rest = opening.partition(b"\n")
    row = _json_row(first)
    if isinstance(row, str):  # a first line that is cut short, or the start of a document
        return "lines" if first.startswith(b'{"') and rest.startswith(b'{"') else "document"
    nested = any(isinstance(cell, list | dict) for cell in (row.values() if isinstance(row, dict) else row))
    return "document" if not row or (nested and not rest.strip()) else "lines"


def json_lines_table(member: Member, blocks: Iterator[Block], vocabulary: Vocabulary) -> Table:
    records = (
        (line, _json_row(text))
        for first, block in blocks
        for line, text in enumerate(block.split(b"\n"), first)
        if text.strip()
    )
    return records_table(member.name, member.path, records, vocabulary, "line")


def json_document_table(member: Member, pieces: Iterator[bytes], vocabulary: Vocabulary) -> Table:
    """A list of rows, an object with one such list in it, or an object of columns."""
    text = bytearray()
    for piece in pieces:
        text += piece
        check_whole_size(member.name, len(text))
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(f"{member.name}, line {error.lineno}: is not valid JSON ({error.msg}).") from None
    rows = _json_rows(document)
    if rows is None:
        raise DataError(f"{member.name}: holds no table. JSON should be a list of objects, or one object a line.")
    ticker = document.get("ticker", document.get("symbol")) if isinstance(document, dict) else None
    path = member.path / f"symbol={ticker}" if isinstance(ticker, str) else member.path
    records = enumerate(row if isinstance(row, list | dict) else "is not an object" for row in rows)
    return records_table(member.name, path, list(records), vocabulary)


def _json_row(text: bytes) -> list[Any] | dict[str, Any] | str:
    try:
        row = json.loads(text.decode())
    except (ValueError, RecursionError):
        return "is not valid JSON"
    return row if isinstance(row, (dict, list)) else "is not a JSON object"


def _json_rows(document: Any) -> list[Any] | None:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):  # pandas' "split"
        index = document.get("index") or itertools.repeat(None)
        rows = zip(index, document["data"], strict=False)
        return [{"": key, **dict(zip(document["columns"], row, strict=False))} for key, row in rows]
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    tables = [value for value in lists.values() if value and isinstance(value[0], list | dict)]
    if len(tables) == 1:
        return tables[0]
    if not tables and len(lists) > 1 and len(set(map(len, lists.values()))) == 1:
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if len(document) > 1 and all(isinstance(column, dict) for column in document.values()):  # pandas' default
        keys = dict.fromkeys(key for column in document.values() for key in column)
        return [{"": key, **{name: column.get(key) for name, column in document.items()}} for key in keys]
    return None


def workbook_tables(member: Member, vocabulary: Vocabulary, report: ReadReport) -> Iterator[Table]:
    import openpyxl

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles, which are not read
        book = openpyxl.load_workbook(member.stream, read_only=True, data_only=True)
    try:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        found = [(sheet.title, table) for sheet in sheets if (table := _sheet_table(member, sheet, vocabulary))]
        known = [len(set(map(vocabulary.role, table.names)) & vocabulary.marks) for _, table in found]
        found = [sheet for sheet, marks in zip(found, known, strict=True) if marks or not any(known)]
        if not found:
            raise EmptyError(f"{member.name}: no sheet holds a table.")
        report.tally("Sheets passed over, as hidden or with no such table", len(book.worksheets) - len(found))
        for title, table in found:
            if len(found) > 1:  # a sheet for each instrument, or for each day
                table.name, table.path = f"{member.name} (sheet {title})", member.path / title
            yield table
    finally:
        book.close()


def _sheet_table(member: Member, sheet: Any, vocabulary: Vocabulary) -> Table | None:
    sheet.reset_dimensions()  # many writers state them wrongly
    rows = enumerate(([_cell_value(cell) for cell in row] for row in sheet.iter_rows()), 1)
    head = list(itertools.islice(rows, limits.MAX_HEADER_ROWS + SAMPLE_ROWS))
    grid = [[cell_text(cell) for cell in row] for _, row in head]
    width = max((position + 1 for row in grid for position, cell in enumerate(row) if cell), default=0)
    header = find_header([(row + [""] * width)[:width] for row in grid], vocabulary)
    if header is None:
        return None
    table = _table(member.name, member.path, header.names, itertools.chain(head[header.start :], rows), "row")
    table.tickers = header.tickers
    return table


def _cell_value(cell: Any) -> Any:
    value = cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # the ticker 000001, kept as 1 and shown with its zeros
    if isinstance(value, datetime.datetime) and not 5_000 < value.microsecond < 995_000:
        return (value + datetime.timedelta(milliseconds=5)).replace(microsecond=0)  # sums of day fractions drift
    return value
