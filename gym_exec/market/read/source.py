"""The tables in a source, whatever their formats, and the way back from a row to its place in a file."""

import contextlib
import dataclasses
import itertools
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gym_exec.errors import DataError, GymExecError
from gym_exec.market.read import columnar, records
from gym_exec.market.read.archives import Member, Unpacker, check_whole_size
from gym_exec.market.read.dates import DayOrder
from gym_exec.market.read.decoding import line_blocks, utf8_pieces
from gym_exec.market.read.delimited import delimited_table
from gym_exec.market.read.files import find_files
from gym_exec.market.read.names import Vocabulary
from gym_exec.market.read.pickles import load_frame
from gym_exec.market.read.report import ReadReport
from gym_exec.market.read.table import EmptyError, RawRows, Table, distinct

# A file can hold many tables (members, sheets). The bits of a line number above these say which.
LINE_BITS = 40

_YEAR_LAST = r"^\s*(?:[A-Za-z]+,? )?(?P<day>\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d))\b"
_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, TypeError, IndexError, SyntaxError, NotImplementedError),
    *(RecursionError, pa.ArrowException, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)


class TableSource:
    """Files, a DataFrame or a list of dicts, as a series of tables."""

    def __init__(
        self, source: object, vocabulary: Vocabulary, choose: Callable[[list[Path]], list[Path]] = list
    ) -> None:
        self.vocabulary, self.hints, self.report = vocabulary, vocabulary.hints, ReadReport()
        self.files: list[Path] = []
        self._passed_over: list[Path] = []
        self._frame = source if isinstance(source, pd.DataFrame) else None
        self._dicts = source if isinstance(source, list | tuple) and source and isinstance(source[0], Mapping) else None
        if self._frame is None and self._dicts is None:
            found, self._passed_over = find_files(source)
            self.files = choose(found)
            self._passed_over += sorted(set(found) - set(self.files))
        self._sizes = [path.stat().st_size for path in self.files]
        # Data in memory counts a byte a row.
        self.bytes_total = sum(self._sizes) if self.files else len(source)  # type: ignore[arg-type]
        self.bytes_read = 0
        self._bytes_of_earlier_files = 0
        self._open_file: Member | None = None
        self._places: dict[tuple[int, int], tuple[str, str]] = {}
        self.day_order = DayOrder(self.hints, self.report, self._dates_ahead)

    @property
    def name(self) -> str:
        if not self.files:
            return "the table"
        return str(self.files[0]) if len(self.files) == 1 else f"{self.files[0]} and {len(self.files) - 1:,} more"

    def where(self, file: int, line: int) -> str:
        part, line = divmod(int(line), 1 << LINE_BITS)
        name, unit = self._places.get((int(file), part), (str(self.files[file]), "line") if self.files else ("", "row"))
        return f"{name}, {unit} {line}" if name else f"{unit} {line}"

    def tables(self) -> Iterator[tuple[int, int, Table]]:
        """Each table, after its file's index and the number to add to its lines. Starts the report afresh."""
        self.report.reset()
        self.day_order = DayOrder(self.hints, self.report, self._dates_ahead)
        self.bytes_read = self._bytes_of_earlier_files = 0
        if self._passed_over:
            self.report.tally("Files passed over as other data", len(self._passed_over), str(self._passed_over[0]))
        if not self.files:
            yield 0, 0, _guarded(self._in_memory())
        for file, (path, size) in enumerate(zip(self.files, self._sizes, strict=True)):
            with opened(path) as member:
                self._open_file = member
                for part, table in enumerate(self._file_tables(member, size, self.report)):
                    if (table.name, table.unit) != (member.name, "line"):
                        self._places[file, part] = table.name, table.unit
                    yield file, part << LINE_BITS, _guarded(table)
            self._bytes_of_earlier_files += size
            self.bytes_read = self._bytes_of_earlier_files
        self.bytes_read = self.bytes_total

    def batches(self, table: Table, positions: Sequence[int]) -> Iterator[RawRows]:
        for batch in table.batches(sorted(set(positions))):
            self.bytes_read = min(max(self.bytes_read, self._position(batch)), self.bytes_total)
            yield batch

    def _position(self, batch: RawRows) -> int:
        if self._open_file is None:
            return int(batch.lines.max(initial=0))
        stream = self._open_file.stream
        return self._bytes_of_earlier_files + (0 if stream.closed else stream.tell())

    def _in_memory(self) -> Table:
        if self._frame is not None:
            return columnar.frame_table(self._frame, self.vocabulary)
        rows = (row if isinstance(row, Mapping) else "is not a dict" for row in self._dicts or ())
        return records.records_table("", None, list(enumerate(rows)), self.vocabulary)

    def _file_tables(self, file: Member, size: int, report: ReadReport) -> Iterator[Table]:
        for member in Unpacker(file.path, size).members(file):
            try:
                yield from self.member_tables(member, report)
            except EmptyError:
                if len(self.files) == 1 and member.name == file.name:
                    raise
                report.tally("Empty files passed over", first=member.name)

    def member_tables(self, member: Member, report: ReadReport) -> Iterator[Table]:
        if member.format == "workbook":
            yield from records.workbook_tables(member, self.vocabulary, report)
        elif member.format == "parquet":
            yield columnar.parquet_table(member, self.vocabulary)
        elif member.format == "feather":
            yield columnar.feather_table(member, self.vocabulary)
        elif member.format == "tdx":
            yield columnar.tdx_table(member)
        elif member.format == "qlib":
            yield columnar.qlib_table(member)
        elif member.format == "pickle":
            frame = load_frame(member, trusted=self.hints.trust_pickles)
            yield columnar.frame_table(frame, self.vocabulary, member.name, member.path)
        else:
            yield self._text_table(member, report)

    def _text_table(self, member: Member, report: ReadReport) -> Table:
        pieces = utf8_pieces(member, self.hints.encoding, report)
        opening = next(pieces, b"")
        pieces = itertools.chain([opening], pieces)
        kind = records.json_kind(opening)
        if kind == "document":
            if member.stream.seekable():
                check_whole_size(member.name, Path(member.path).stat().st_size)
            return records.json_document_table(member, pieces, self.vocabulary)
        blocks = line_blocks(pieces, member.name)
        if kind == "lines":
            return records.json_lines_table(member, blocks, self.vocabulary)
        return delimited_table(member, blocks, self.vocabulary, report)

    def _dates_ahead(self) -> Iterator[str]:
        """A second pass, made only if the first dates do not show whether the day or the month comes first."""
        if not self.files:
            yield from _year_last_dates(self._in_memory(), self.vocabulary)
        for path, size in zip(self.files, self._sizes, strict=True):
            with opened(path) as member:
                yield from re.findall(r"(?<!\d)\d\d[-.]\d\d[-.]\d{4}(?!\d)", path.name)
                for table in self._file_tables(member, size, ReadReport()):
                    yield from _year_last_dates(table, self.vocabulary)


def _year_last_dates(table: Table, vocabulary: Vocabulary) -> Iterator[str]:
    positions = [
        position
        for position, name in enumerate(table.names)
        if (not name or vocabulary.role(name) in ("datetime", "date", "time", "start", "end"))
        and any(re.match(_YEAR_LAST, cell) for cell in table.sample(position))
    ]
    for batch in table.batches(positions) if positions else ():
        for column in batch.columns.values():
            if column.type == pa.string():
                yield from distinct(pc.extract_regex(column, _YEAR_LAST).flatten()[0])[1]


def _guarded(table: Table) -> Table:
    """Damage shows when cells are read, which may be as early as a look at the first few."""

    def batches(positions: Sequence[int]) -> Iterator[RawRows]:
        with _reading(table.name):
            yield from table.batches(positions)

    return dataclasses.replace(table, batches=batches)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Member]:
    with _reading(str(path)), path.open("rb") as stream:
        yield Member(str(path), path.absolute(), stream)


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    """Turn what the libraries raise on a damaged file into one error that names it."""
    try:
        yield
    except GymExecError:
        raise
    except MemoryError:
        raise DataError(
            f"{name or 'The table'}: does not fit in memory. Save it as CSV or Parquet, and read it with "
            "`gym-exec data build`."
        ) from None
    except _DAMAGE as error:
        if isinstance(error, PermissionError | FileNotFoundError):
            raise DataError(f"{name}: cannot be opened ({error.strerror}).") from error
        if not name:
            raise DataError(f"The table cannot be read ({error!s:.200}).") from error
        raise DataError(f"{name}: is cut off or damaged ({error!s:.200}). Download or save it again.") from error
