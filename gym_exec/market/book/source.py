"""Order-book files of any vendor, as a stream of records by instrument and trading date."""

import contextlib
import dataclasses
import io
import itertools
import re
from collections.abc import Generator, Iterator
from typing import IO, Any, cast

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Ints, Records
from gym_exec.errors import ArgumentError, DataError, MissingExtraError
from gym_exec.market.book.columns import BookVocabulary, Layout, looks_like_a_book, recognise_book
from gym_exec.market.book.options import BookOptions, ExchangeClock
from gym_exec.market.book.records import Part
from gym_exec.market.book.rows import is_snapshot, to_records
from gym_exec.market.read import limits
from gym_exec.market.read.archives import Member
from gym_exec.market.read.dates import DAY_US, SECOND_US, plain_days
from gym_exec.market.read.files import day_in_path, find_files, instrument_in_path
from gym_exec.market.read.hints import ReadHints
from gym_exec.market.read.report import ReadReport
from gym_exec.market.read.rows import Rows, TableReader
from gym_exec.market.read.source import TableSource
from gym_exec.market.read.stamps import Stamps
from gym_exec.market.read.table import Table
from gym_exec.market.store import BOOK_STORE, store_format
from gym_exec.market.vendors.files import book_files

_TABLES_LOOKED_AT = 4
MAX_STEP_BACK_US = SECOND_US
_RISES_FOR_EACH_FALL = 100  # at least, in a running total of volume
_UNNAMED = "book"
_KIND_IN_A_NAME = re.compile(
    r"([-_ .](md|book|orderbook|lob|depth|levels|ticks?|l[123]|mbo|bbo|orders|messages))+$", re.I
)


class BookSource(TableSource):
    """Files or a DataFrame that hold quotes, trades or messages."""

    def __init__(self, source: object, options: BookOptions) -> None:
        super().__init__(source, BookVocabulary(options.hints), book_files)
        self.options, self.clock = options, ExchangeClock(options)
        self.kinds: dict[str, None] = {}
        """Each kind of table that was met, in words."""

    def parts(self) -> Iterator[Part]:
        for _, _, table in self.tables():
            layout = recognise_book(table, self.vocabulary, self.options.levels)
            yield from _BookTable(self, table, layout).parts()

    def member_tables(self, member: Member, report: ReadReport) -> Iterator[Table]:
        head = member.stream.peek(4)[:4] if member.format == "text" else b""  # type: ignore[attr-defined]
        if head[:3] == b"DBN" and head[3:] < b"\t":
            member = dataclasses.replace(member, stream=io.BufferedReader(_DbnAsCsv(member.name, member.stream)))
        return super().member_tables(member, report)


def holds_a_book(paths: str | list[str], **hints: Any) -> bool:
    """Whether the first tables look like an order book, and not like bars. Unreadable ones are left to the bars."""
    if kind := store_format(paths):
        return kind is BOOK_STORE
    if hints.get("bar_seconds") is not None:  # it asks for ticks to be made into bars
        return False
    try:
        usable = {field.name for field in dataclasses.fields(ReadHints)} & hints.keys()
        source = BookSource(paths, BookOptions(hints=ReadHints(**{name: hints[name] for name in usable})))
        if len(source.files) < len(find_files(paths)[0]):  # Lean keeps bars beside its ticks
            return False
        with contextlib.closing(cast(Generator[Any, None, None], source.tables())) as tables:
            for _, _, table in itertools.islice(tables, _TABLES_LOOKED_AT):
                if (verdict := looks_like_a_book(table, source.vocabulary)) is not None:
                    return verdict
    except (DataError, ArgumentError):
        pass
    return False


class _DbnAsCsv(io.RawIOBase):
    """Databento's binary format, as the CSV that the vendor would have written."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        try:
            import databento_dbn as dbn
        except ImportError as error:
            raise MissingExtraError(
                f'{name} is in Databento\'s DBN format, which needs an extra: pip install ".[dbn]"'
            ) from error
        self._name, self._stream, self._text, self._waiting = name, stream, io.BytesIO(), memoryview(b"")
        self._transcoder = dbn.Transcoder(self._text, dbn.Encoding.CSV, dbn.Compression.NONE, pretty_ts=False)
        self._damage = dbn.DBNError

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._waiting and (data := self._stream.read(limits.MIB)):
            try:
                self._transcoder.write(data)
                self._transcoder.flush()
            except self._damage as error:
                raise ValueError(str(error)) from error
            self._waiting = memoryview(self._text.getvalue())
            self._text.seek(0)
            self._text.truncate()
        if not self._waiting and self._transcoder.buffer():
            raise EOFError("its last record is not whole")
        size = min(len(buffer), len(self._waiting))
        buffer[:size], self._waiting = self._waiting[:size], self._waiting[size:]
        return size


class _BookTable:
    """Reads one table, and remembers what must be carried from one batch to the next."""

    def __init__(self, source: BookSource, table: Table, layout: Layout) -> None:
        self._source, self._table, self._layout = source, table, layout
        self._reader = TableReader(source, table, layout.columns)
        self._reader.choose_stamp_columns()
        self._name = source.hints.instrument or layout.instrument
        self._latest: dict[tuple[str, int], int] = {}
        self._totals: dict[tuple[str, int], float] = {}
        self._publishers: dict[str, float] = {}
        self._volume_is_total: bool | None = None
        feed = layout.feed
        if layout.note:
            source.report.note(layout.note, is_omission=True)
        what = {"orders": "order by order", "updates": "level by level"}.get(feed.kind, feed.kind)
        source.kinds[f"{what} ({feed.vendor.name})" if feed.vendor.name else what] = None
        if any(table.names):
            source.report.columns |= {ours: table.label(at) for ours, at in self._reader.columns.items()}

    def parts(self) -> Iterator[Part]:
        for batch in self._source.batches(self._table, list(self._reader.columns.values())):
            rows = Rows(self._reader, batch)
            if len(rows):
                yield from self._batch_parts(rows)
            else:
                rows.keep()

    def _batch_parts(self, rows: Rows) -> Iterator[Part]:
        stamps = self._stamps(rows)
        records, volume = to_records(rows, self._layout, self._source.hints)
        records["time"], dates = self._source.clock.place(stamps, self._source.hints.timezone or self._layout.timezone)
        if self._name is None and "instrument" not in rows:
            year = pd.Timestamp(int(dates[0]), unit="D").year
            name = instrument_in_path(self._table.path, year) if self._table.path else _UNNAMED
            self._name = _KIND_IN_A_NAME.sub("", name)
        codes, names = rows.instruments(self._name)
        instrument_and_date = (codes.astype(np.int64) << 32) | (dates & 0xFFFFFFFF)  # as one number, to sort by
        groups = [
            ((str(names[codes[members[0]]]), int(dates[members[0]])), members)
            for members in _groups(instrument_and_date, np.flatnonzero(rows.is_sound()))
        ]
        self._keep_time_moving(rows, records["time"], groups)
        keep = rows.keep()
        publishers = rows.numbers(["publisher"]).get("publisher")
        for key, members in groups:
            members = members if keep is None else members[keep[members]]
            if not len(members):
                continue
            part = records if len(members) == len(records) else records[members]
            if volume is not None:
                self._trades_from_total(key, part, volume[members], has_sizes="size" in rows)
            if publishers is not None:
                self._check_one_venue(key[0], publishers[members])
            self._source.report.rows += len(part)
            yield Part(self._layout.feed, *key, part)

    def _stamps(self, rows: Rows) -> Stamps:
        if self._layout.clock_us:
            days = plain_days(day_in_path(self._table.path) or "")
            if days is None:
                raise self._table.error("its rows hold no date, and nor does its name. Give it the vendor's name back.")
            # LOBSTER's book has no stamps of its own; it takes those of its messages.
            after = rows.numbers(["clock"]).get("clock", np.zeros(len(rows))) * self._layout.clock_us
            bad = ~((after >= 0) & (after <= DAY_US))
            rows.refuse(bad, "clock", "is not a time of day")
            return Stamps(days * DAY_US + np.floor(np.where(bad, 0, after) + 1e-4).astype(np.int64), bad)
        stamps = rows.stamps()
        if "millisecond" in rows:
            stamps.us = stamps.us + 1000 * np.nan_to_num(rows.numbers(["millisecond"])["millisecond"]).astype(np.int64)
        if "received" in rows and "flags" in rows and (in_snapshot := is_snapshot(rows)).any():
            # A snapshot's orders keep the stamps of the days on which they were placed.
            stamps.us = np.where(in_snapshot, rows.stamps("received").us, stamps.us)
        return stamps

    def _keep_time_moving(self, rows: Rows, times: Ints, groups: list[tuple[tuple[str, int], Ints]]) -> None:
        """Rows keep their order. A stamp that is a little early takes the one before it; an earlier one is refused."""
        step_back = np.zeros(len(times), np.int64)
        for key, members in groups:
            own = times[members]
            latest = np.maximum(np.maximum.accumulate(own), self._latest.get(key, own[0]))
            step_back[members], times[members], self._latest[key] = latest - own, latest, latest[-1]
        limit = np.inf if self._layout.feed.vendor.is_sequenced else MAX_STEP_BACK_US
        rows.fault(
            step_back > limit,
            "time runs backward",
            lambda row: f"time runs backward by {step_back[row] / SECOND_US:,.3f} s; a book must be in order",
        )
        if len(moved := np.flatnonzero((step_back > 0) & (step_back <= limit))):
            what = "Stamps that ran backward, and were moved up to the one before"
            self._source.report.tally(what, len(moved), rows.where(rows.lines[moved[0]]))

    def _trades_from_total(self, key: tuple[str, int], records: Records, volume: Floats, *, has_sizes: bool) -> None:
        """Where ``volume`` is the day's running total, its rises are the trades. A size may be a repeat."""
        if self._volume_is_total is None and volume.any():
            self._volume_is_total = self._layout.feed.kind == "quotes" and _is_running_total(volume)
            if self._volume_is_total:
                self._source.report.note("The volume column is a running total, so trades were taken from its rises.")
        if self._volume_is_total:
            first_size = records["size"][0] if has_sizes else 0
            before = self._totals.get(key, volume[0] - first_size)
            totals = np.append(before, volume)
            totals = totals[np.maximum.accumulate(np.where(totals > 0, np.arange(len(totals)), 0))]  # over empty cells
            rises, self._totals[key] = np.diff(totals), totals[-1]
            records["size"] = np.maximum(rises, 0)
            what = "Falls in the running total of volume, which were taken for the start of a new session"
            self._source.report.tally(what, int((rises < 0).sum()), self._table.name)
        if (unpriced := (records["size"] > 0) & (records["price"] <= 0)).any():
            what = "Trades left out for want of a price"
            self._source.report.tally(what, int(unpriced.sum()), self._table.name, is_omission=True)
            records["size"][unpriced] = 0

    def _check_one_venue(self, instrument: str, publishers: Floats) -> None:
        if (publishers != self._publishers.setdefault(instrument, publishers[0])).any():
            raise DataError(
                f"{self._table.name or 'The table'}: {instrument} has orders from more than one publisher_id, and each "
                "venue has a queue of its own. Keep the rows of one."
            )


def _is_running_total(volume: Floats) -> bool:
    told = volume[volume > 0]
    rises = np.diff(told)
    seldom_falls = (rises < 0).sum() <= len(rises) // _RISES_FOR_EACH_FALL
    # Trades of equal size would never fall either, but then a row without a trade would have no volume.
    may_be_equal_trades = len(told) < len(volume) and not rises.any()
    return bool(len(told) > 1 and seldom_falls and not may_be_equal_trades)


def _groups(keys: Ints, rows: Ints) -> list[Ints]:
    """The rows of each distinct key, in their order."""
    keys = keys[rows]
    if not len(rows):
        return []
    if (keys == keys[0]).all():
        return [rows]
    order = np.argsort(keys, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1)
