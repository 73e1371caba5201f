"""Records wait here, by instrument and date, until all files are read. Then each day's feeds are joined into one."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gym_exec._arrays import Flags, Records
from gym_exec.errors import DataError
from gym_exec.market.book.records import SIZE, TRADE_RECORD, Feed, Part
from gym_exec.market.hours import date_text
from gym_exec.market.read import limits
from gym_exec.market.read.report import ReadReport
from gym_exec.market.store import append_array
from gym_exec.market.vendors.table import LOBSTER

if TYPE_CHECKING:
    from gym_exec.market.book.rebuild import Rebuilder

_PREFERRED = ("orders", "updates", "quotes")


class Chunk(NamedTuple):
    """Consecutive quotes with their trades, as the feed told them."""

    quotes: Records
    removals: Records | None = None
    halted: Flags | None = None


@dataclasses.dataclass(eq=False)
class _Spooled:
    """One table's records of one day, in memory or in a file."""

    feed: Feed
    dtype: np.dtype[Any]
    first_time: int
    file: Path | None
    last_time: int = 0
    count: int = 0
    has_trades: bool = False
    blocks: list[Records] = dataclasses.field(default_factory=list)

    def append(self, records: Records) -> None:
        self.last_time, self.count = int(records["time"][-1]), self.count + len(records)
        self.has_trades |= self.feed.kind == "orders" or (self.feed.kind != "updates" and bool(records["size"].any()))
        if self.file is None:
            self.blocks.append(records)
        else:
            append_array(self.file, records)

    def read(self, start: int, count: int) -> Records:
        if self.file is not None:
            offset = start * self.dtype.itemsize
            return np.fromfile(self.file, self.dtype, min(count, self.count - start), offset=offset)
        if len(self.blocks) > 1:
            self.blocks = [np.concatenate(self.blocks, dtype=self.dtype)]
        return self.blocks[0][start : start + count]

    def starts(self) -> range:
        return range(0, self.count, limits.BATCH_ROWS)


def _blocks(feeds: list[_Spooled]) -> Iterator[Records]:
    return (one.read(start, limits.BATCH_ROWS) for one in feeds for start in one.starts())


@dataclasses.dataclass
class Day:
    instrument: str
    date: int
    name: str  # for notes
    depth: int
    is_by_order: bool
    book: list[_Spooled]
    trades: list[_Spooled]
    lobster_book: list[_Spooled]


class Feeds:
    def __init__(self, folder: Path | None, max_depth: int, report: ReadReport) -> None:
        """With a ``folder`` the records wait in files, so that memory holds only a chunk of them at a time."""
        self._folder, self._max_depth, self._report = folder, max_depth, report
        self._days: dict[tuple[str, int], dict[Feed, _Spooled]] = defaultdict(dict)
        self._numbers = itertools.count()
        self._rebuilder: tuple[str, Rebuilder] | None = None

    def add(self, part: Part) -> None:
        feeds = self._days[part.instrument, part.date]
        if part.feed not in feeds:
            file = self._folder and self._folder / f"{next(self._numbers)}.bin"
            feeds[part.feed] = _Spooled(part.feed, part.records.dtype, int(part.records["time"][0]), file)
        feeds[part.feed].append(part.records)

    def days(self) -> list[Day]:
        """The days that have a book, by instrument and then date."""
        days = (self._choose(*key, list(feeds.values())) for key, feeds in sorted(self._days.items()))
        return [day for day in days if day is not None]

    def _choose(self, instrument: str, date: int, feeds: list[_Spooled]) -> Day | None:
        name = f"{instrument} on {date_text(date)}"
        lobster_book = [one for one in feeds if (one.feed.vendor, one.feed.kind) == (LOBSTER, "quotes")]
        books = [one for one in feeds if one.feed.kind != "trades" and one not in lobster_book]
        if lobster_book and [one.count for one in lobster_book] != [one.count for one in books]:
            raise DataError(
                f"{lobster_book[0].feed.name}: a LOBSTER book has no times, so it needs its file of messages, row for "
                f"row. It has {lobster_book[0].count:,} rows for {sum(one.count for one in books):,} messages. Give "
                "the folder that holds both, whole."
            )
        if not books:
            self._report.tally("Days left out because they have trades but no quotes", first=name, is_omission=True)
            return None

        def rank(one: _Spooled) -> tuple[int, int]:
            return _PREFERRED.index(one.feed.kind), -one.feed.depth

        best = min(map(rank, books))
        book = [one for one in books if rank(one) == best]
        trades = [one for one in feeds if one.feed.kind == "trades" and not any(part.has_trades for part in book)]
        for one in feeds:
            if one not in (*book, *trades, *lobster_book):
                what = "Tables passed over because a fuller one tells the same day"
                self._report.tally(what, first=one.feed.name, is_omission=True)
        depth = (lobster_book or book)[0].feed.depth or self._max_depth
        is_by_order = book[0].feed.kind == "orders"
        if not lobster_book:
            book = _in_order(book, name)
        return Day(instrument, date, name, depth, is_by_order, book, _in_order(trades, name), lobster_book)

    def chunks(self, day: Day) -> Iterator[Chunk]:
        """The day's events in order. Days must be asked for in order, and each only once."""
        if day.book[0].feed.kind != "quotes":
            chunks = self._rebuilt(day)
        else:
            chunks = map(Chunk, _blocks(day.book))
            if day.book[0].feed.vendor.quotes_one_side:
                chunks = _with_both_sides(chunks)
        yield from _with_trades(chunks, _blocks(day.trades)) if day.trades else chunks
        for one in self._days.pop((day.instrument, day.date)).values():
            one.blocks.clear()
            if one.file is not None:
                one.file.unlink()

    def _rebuilt(self, day: Day) -> Iterator[Chunk]:
        from gym_exec.market.book.rebuild import Rebuilder  # slow to load, and most books need no rebuilding

        if self._rebuilder is None or self._rebuilder[0] != day.instrument:
            self._rebuilder = day.instrument, Rebuilder()
        rebuilder = self._rebuilder[1]
        rebuilder.begin_day(day.book[0].feed)
        for index, one in enumerate(day.book):
            for start in one.starts():
                count = min(limits.BATCH_ROWS, one.count - start)
                chunk = Chunk(*rebuilder.replay(one.read(start, count + 1), count, one.feed, day.depth))
                if day.lobster_book:
                    chunk.quotes["levels"] = day.lobster_book[index].read(start, count)["levels"]
                if len(chunk.quotes):
                    yield chunk
        for what, count in rebuilder.take_counts().items():
            self._report.tally(what, count, day.name)


def _in_order(feeds: list[_Spooled], name: str) -> list[_Spooled]:
    feeds = sorted(feeds, key=lambda one: one.first_time)
    for earlier, later in itertools.pairwise(feeds):
        if later.first_time < earlier.last_time:
            raise DataError(
                f"{earlier.feed.name} and {later.feed.name} both hold {earlier.feed.kind} of {name}, for the same "
                "time. Leave one out, or give each its own instrument."
            )
    return feeds


def _with_both_sides(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Lean's rows tell one side, and leave the other as it was."""
    before = np.zeros((1, 2, 1, 2))
    for chunk in chunks:
        levels = np.concatenate([before, chunk.quotes["levels"]])
        for side in range(2):
            told = np.where(levels[:, side, 0, SIZE] > 0, np.arange(len(levels)), 0)
            levels[:, side] = levels[np.maximum.accumulate(told), side]
        chunk.quotes["levels"], before = levels[1:], levels[-1:]
        yield chunk


def _with_trades(chunks: Iterable[Chunk], blocks: Iterator[Records]) -> Iterator[Chunk]:
    """At equal times the trade comes first, since the quote is its result. Its row repeats the book before it."""
    waiting, last = np.zeros(0, TRADE_RECORD), None
    for chunk in chunks:
        quotes = chunk.quotes
        while not len(waiting) or waiting["time"][-1] <= quotes["time"][-1]:
            block = next(blocks, None)
            if block is None:
                break
            waiting = np.concatenate([waiting, block], dtype=TRADE_RECORD)
        count = np.searchsorted(waiting["time"], quotes["time"][-1], side="right")
        yield Chunk(_merged(np.zeros(1, quotes.dtype) if last is None else last, quotes, waiting[:count]))
        waiting, last = waiting[count:], quotes[-1:]
    for trades in itertools.chain([waiting], blocks):
        if len(trades) and last is not None:
            yield Chunk(_merged(last, last[:0], trades))


def _merged(before: Records, quotes: Records, trades: Records) -> Records:
    places = np.searchsorted(quotes["time"], trades["time"])
    rows = np.concatenate([before, quotes], dtype=quotes.dtype)[places]
    for name in ("time", "price", "size", "taker"):
        rows[name] = trades[name]
    return np.insert(quotes, places, rows)
