"""Builds a ``Book`` from any source, a chunk at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from gym_exec._arrays import Records
from gym_exec.errors import DataError
from gym_exec.market.book import records as kinds
from gym_exec.market.book.book import DAY, FILLS_FOLLOW, MINUTE_US, MINUTES, REMOVAL, STRETCH, Book, array_forms
from gym_exec.market.book.clean import MAX_PRICE, Cleaner, Grid, find_stretches, finest_price_unit
from gym_exec.market.book.feeds import Day, Feeds
from gym_exec.market.book.options import BookOptions, ExchangeClock
from gym_exec.market.book.records import OFF_BOOK, PRICE, SIZE, Part
from gym_exec.market.book.source import BookSource
from gym_exec.market.hours import date_text
from gym_exec.market.read.dates import DAY_US
from gym_exec.market.read.report import ReadReport

_ROUND_LOT_SHARE = 0.8  # of the sizes at the touch; the rest are put down to odd lots


class Sink(Protocol):
    def append(self, name: str, block: NDArray[Any]) -> None: ...

    def finish(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """All that was appended under the name; ``shape`` is that of one row."""


class MemorySink:
    def __init__(self) -> None:
        self._bytes: dict[str, bytearray] = defaultdict(bytearray)  # grows in place, so nothing is held twice

    def append(self, name: str, block: NDArray[Any]) -> None:
        self._bytes[name] += block.reshape(-1).view(np.uint8).data

    def finish(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        return np.frombuffer(self._bytes[name], dtype).reshape(-1, *shape)


class _Units:
    """What an instrument's prices and sizes are counted in."""

    def __init__(self) -> None:
        self._prices, self._sizes, self._typical_price = Grid(), Grid(), 0.0

    def observe(self, part: Part) -> None:
        records = part.records
        if part.feed.kind == "trades":
            return
        if part.feed.kind == "quotes":
            pairs = records["levels"].reshape(len(records), -1, 2)
            prices, sizes = pairs[..., PRICE], pairs[..., SIZE]
        else:
            prices = records["price"] * np.isin(records["action"], (kinds.ADD, kinds.MODIFY, kinds.SET_LEVEL))
            sizes = records["size"]
        self._prices.observe(prices)
        self._sizes.observe(sizes)
        sample = prices[:: max(len(prices) // 100, 1)]
        if sample.any():
            self._typical_price = max(self._typical_price, float(np.median(sample[sample > 0])))

    @property
    def price(self) -> float:
        return max(self._prices.step, finest_price_unit(self._typical_price or self._prices.step))

    @property
    def size(self) -> float:
        return self._sizes.step


def gather(
    source: BookSource,
    options: BookOptions,
    scratch: Path | None = None,
    observe: Callable[[Part], None] = lambda part: None,
) -> tuple[Feeds, list[Day], ExchangeClock]:
    """Read the whole source."""
    feeds, clock = Feeds(scratch, options.levels, source.report), ExchangeClock(options)
    for part in source.parts(clock):
        feeds.add(part)
        observe(part)
    if len(clock.zones) > 1:
        raise DataError(
            f"The stamps in {source.name} are not all in one time zone, or only some name theirs. Pass calendar= or "
            "timezone= to say which is the exchange's."
        )
    if not source.report.rows:
        raise DataError(f"There are no usable rows in {source.name}.")
    if not (days := feeds.days()):
        raise DataError(f"There are trades but no quotes in {source.name}. Give the files of quotes too.")
    return feeds, days, clock


def build_book(
    source: BookSource, options: BookOptions, sink: Sink, scratch: Path | None = None, *, progress: bool = False
) -> Book:
    units: dict[str, _Units] = defaultdict(_Units)
    with tqdm(desc="reading", total=source.bytes_total, unit="B", unit_scale=True, disable=not progress) as bar:

        def observe(part: Part) -> None:
            units[part.instrument].observe(part)
            bar.update(source.bytes_read - bar.n)

        feeds, days, clock = gather(source, options, scratch, observe)
    writer = _Writer(sink, days, source.report)
    for day in tqdm(days, desc="writing", unit=" days", disable=not progress):
        writer.write(day, feeds, units[day.instrument], day.date * DAY_US + clock.day_begins_us)
    if not writer.stretches:
        raise DataError(
            f"Every book in {source.name} is empty or crossed. Check that the bid and ask columns are not swapped."
        )
    zone = clock.zones.pop()
    return Book(
        writer.instruments,
        **writer.arrays(),
        description=_describe(source, zone),
        notes=(*source.report.notes, *_dropped(source.report)),
        timezone=zone,
        calendar=options.calendar,
        hours=options.hours,
    )


class _Writer:
    def __init__(self, sink: Sink, days: list[Day], report: ReadReport) -> None:
        self._sink, self._report = sink, report
        self.instruments = tuple(dict.fromkeys(day.instrument for day in days))
        self._codes = {name: code for code, name in enumerate(self.instruments)}
        self._depth, self._is_by_order = max(day.depth for day in days), all(day.is_by_order for day in days)
        self._days: list[tuple[Any, ...]] = []
        self.stretches: list[tuple[int, ...]] = []
        self._n_events = 0

    def write(self, day: Day, feeds: Feeds, units: _Units, begins: int) -> None:
        cleaner, first_event = Cleaner(self._depth, units.price, units.size), self._n_events
        volumes, roundness = np.zeros(MINUTES), Counter[float]()
        stretches: list[list[int]] = []
        for quotes, removed, halted in feeds.chunks(day):
            events, levels = cleaner.clean(quotes, halted)
            self._sink.append("events", events)
            self._sink.append("levels", levels)
            if self._is_by_order and removed is not None:
                self._sink.append("removals", _removals(removed, units))
            self._n_events += len(events)
            trades = events[(events["size"] > 0) & (events["taker"] != OFF_BOOK)]
            volumes += np.bincount((trades["time"] - begins) // MINUTE_US, trades["size"] * units.size, MINUTES)
            find_stretches(events, levels, stretches)
            roundness.update(_roundness(levels, units.size))
        self._sink.append("volumes", volumes.astype("<f4"))
        name = f"{day.instrument} on {date_text(day.date)}"
        for what, count in cleaner.counts.items():
            self._report.tally(what, count, name)
        self._report.tally("Gaps of over 5 minutes, across which no order is worked", max(len(stretches) - 1, 0), name)
        self._report.tally("Days with quotes but no trades on the book", not volumes.any(), name)
        self.stretches += [(len(self._days), start, trade or end, end) for start, trade, end in stretches]
        round_lots = [lot for lot, count in roundness.items() if count >= _ROUND_LOT_SHARE * roundness[0] > 0]
        facts = begins, day.depth, units.price, units.size, max([units.size, *round_lots])
        self._days.append((self._codes[day.instrument], day.date, first_event, self._n_events, *facts))

    def arrays(self) -> dict[str, Any]:
        self._sink.append("days", np.array(self._days, DAY))
        self._sink.append("stretches", np.array(self.stretches, STRETCH))
        return {name: self._sink.finish(name, *form) for name, form in array_forms(self._depth).items()}


def _removals(removed: Records, units: _Units) -> Records:
    removals = np.zeros(len(removed), REMOVAL)
    removals["joined"], removals["size"] = np.maximum(removed["joined"], -1), np.rint(removed["size"] / units.size)
    removals["traded"] = np.where(removed["traded"] < 0, FILLS_FOLLOW, np.rint(removed["traded"] / units.size))
    removals["price"] = np.rint(removed["price"] / units.price).clip(-MAX_PRICE, MAX_PRICE)
    return removals


def _roundness(levels: Records, unit: float) -> dict[float, int]:
    """How many sizes at the touch each power of ten divides; under 0, how many there are."""
    sizes = levels["size"][:: max(len(levels) // 2000, 1), :, 0].astype(float)
    shares = sizes[sizes > 0] * unit
    lots = [10.0**power for power in range(math.ceil(math.log10(unit)), 5)]
    return {0: len(shares)} | {lot: int((np.abs(shares / lot - np.rint(shares / lot)) < 1e-6).sum()) for lot in lots}


def _describe(source: BookSource, zone: str | None) -> dict[str, str]:
    columns = source.report.columns.items()
    shown = [(ours, theirs) for ours, theirs in columns if not ours[-1].isdigit() or ours.endswith("_1")]
    names = [ours if ours == theirs else f"{ours} = {theirs}" for ours, theirs in shown]
    return {
        "source": source.name,
        "tables": "; ".join(source.kinds),
        **({"columns": ", ".join(names)} if names else {}),
        "time zone": zone or "not named; the stamps' own clock is taken as the exchange's",
    }


def _dropped(report: ReadReport) -> Iterable[str]:
    return (f"Rows dropped ({reason}): {count:,}." for reason, count in report.dropped.most_common())
