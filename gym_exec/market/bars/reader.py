"""From tables of bars, trades or quotes to checked rows, and the facts about them."""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np

from gym_exec._arrays import Array, Floats
from gym_exec.errors import DataError
from gym_exec.market.bars.columns import bar_columns, extra_columns, spare_codes, spare_labels, telling_column
from gym_exec.market.bars.market import OF_THE_BAR_ALONE
from gym_exec.market.bars.rows import BarFacts, BarRows, as_codes
from gym_exec.market.bars.ticks import as_bar_rows
from gym_exec.market.bars.units import TurnoverUnits, is_running_average, vwap_from_turnover, within_range
from gym_exec.market.book.columns import holds_ticks
from gym_exec.market.book.ticks import TickReader
from gym_exec.market.read.dates import SECOND_US
from gym_exec.market.read.files import instrument_in_path
from gym_exec.market.read.names import ORDERS, TRADE_PRICE, VENUE, Vocabulary, normalised
from gym_exec.market.read.rows import Rows, TableReader
from gym_exec.market.read.stamps import Stamps
from gym_exec.market.read.table import RawRows, Table
from gym_exec.market.vendors.entry import NO_VENDOR
from gym_exec.market.vendors.files import VendorFile, VendorSource

Arrays = dict[str, Array]

PRICES = ("close", *OF_THE_BAR_ALONE)
UNNAMED_INSTRUMENT = "asset"
_DEFAULT_BAR_SECONDS = 60
_ROWS_JUDGED = 5000
_VOLUME_IN_UNITS = re.compile(r"手|[万千张張]|\blots?\b|_lots?|000|thousand|million|[(\[][km][)\]]", re.IGNORECASE)
_NAMED_CLOSE = re.compile("^c$|clos|收|終")


class BarReader:
    """One pass over a source. It holds what has to agree between its tables: instrument codes, zone and units."""

    def __init__(self, source: VendorSource, spare_labels: dict[str, bool]) -> None:
        self._ticks, self._spare_labels = TickReader(source, UNNAMED_INSTRUMENT), spare_labels
        self._source, self._hints, self._report = source, source.hints, source.report
        self._codes: dict[str, int] = {}
        self._spellings: dict[str, str] = {}
        self._units = TurnoverUnits(source.report, unit_is_given=source.hints.volume_unit is not None)
        self._running_average: dict[tuple[str, ...], bool] = {}
        self._first_table: str | None = None
        self._table_of_bars: Table | None = None
        self._order_names = Vocabulary(ORDERS, source.hints)
        self._extras = [f"extra {name}" for name in source.hints.extra_columns]
        self._instruments: list[str] = []  # by code
        self._own_zone: str | None = None  # that of the first stamps; all later ones are given in it
        self._vendors: set[str] = set()
        self._implied_zones: set[str | None] = set()
        self._labels: set[str | None] = set()
        self._has_trades = False
        self.has_closes = self.has_depth = False

    def __iter__(self) -> Iterator[Arrays]:
        for index, first_line, table, file in self._source.vendor_tables():
            roles = set(map(self._order_names.role, table.names))
            is_orders = {"side", "amount"} <= roles and "close" not in map(self._source.vocabulary.role, table.names)
            is_ticks = holds_ticks(table, self._ticks.vocabulary, file)
            if is_orders and not is_ticks and len(self._source.files) > 1:
                self._report.tally("Order tables passed over", first=table.name)
                continue
            for arrays in self._read_ticks(table, file) if is_ticks else self._read_table(table, file):
                arrays["file"] = np.full(len(arrays["line"]), index, np.int32)
                arrays["line"] = arrays["line"] + first_line
                yield arrays

    def as_rows(self, arrays: Arrays) -> BarRows:
        """Some of the arrays that were yielded, end to end, with the facts so far."""
        is_present = np.zeros(len(self._instruments), bool)
        is_present[arrays["instrument"]] = True
        present = sorted(np.flatnonzero(is_present).tolist(), key=self._instruments.__getitem__)
        ranks = np.zeros(len(self._instruments), int)
        ranks[present] = np.arange(len(present))
        names = ("datetime", "close", "volume", *PRICES, *self._extras, "utc_offset_s", "trade_rank", "file", "line")
        columns = {name.removeprefix("extra "): arrays[name] for name in names if name in arrays}
        columns["instrument"] = as_codes(ranks, len(present))[arrays["instrument"]]

        label, seconds = _agreed(self._labels) or "auto", None
        if self._has_trades:
            label, seconds = "start", self._hints.bar_seconds or _DEFAULT_BAR_SECONDS
        if self._hints.bar_label != "auto":
            label = self._hints.bar_label
        facts = BarFacts(self._own_zone, _agreed(self._implied_zones), label, seconds)
        return BarRows([self._instruments[code] for code in present], columns, facts)

    def _read_ticks(self, table: Table, file: VendorFile) -> Iterator[Arrays]:
        """A book's own trades, and its best quotes."""
        ticks = self._ticks.open(table, file)
        columns, has_trades = ticks.reader.columns, ticks.feed.kind != "updates" and "price" in ticks.reader.columns
        if ticks.feed.kind == "updates" or not {"datetime", "time", "clock"} & columns.keys():
            self._report.tally("Tables of depth passed over, which hold no trades", first=table.name)
            self.has_depth = True
            return
        positions = list(range(len(table.names)))
        columns |= extra_columns(table, self._hints, PRICES, positions, are_optional=not has_trades)
        if file.vendor is NO_VENDOR:
            self._note_labels(table, list(columns.values()), may_be_trades=True)
        self._describe(ticks.reader, file)
        self._add_facts(ticks.reader, file)
        for batch in ticks.batches():
            bars = as_bar_rows(batch, self._extras)
            if not len(bars["line"]):
                continue
            self._check_zone(batch.stamps.zone, batch.rows.where(bars["line"][0]))
            bars["instrument"] = np.full(len(bars["line"]), self._code(batch.part.instrument), np.int32)
            if not np.isnan(bars["close"]).all():
                self._has_trades = self.has_closes = True
                self._refuse_bars_beside_trades()
            yield bars

    def _read_table(self, table: Table, file: VendorFile) -> Iterator[Arrays]:
        views = []
        for ticker, columns in bar_columns(table, self._source.vocabulary, file.layout.columns):
            reader = TableReader(self._source, table, columns)
            reader.stamps.clock_is_ms = file.layout.clock_us == 1000
            reader.choose_stamp_columns()
            views.append((ticker, reader))
        self._describe(views[0][1], file)
        self._add_facts(views[0][1], file)
        instrument = self._hints.instrument or file.layout.instrument
        used = [at for _, reader in views for at in reader.columns.values()]
        may_be_trades = not _shows_a_range(views[0][1])
        labels = self._note_labels(table, used, may_be_trades=may_be_trades) if len(views) == 1 else []
        if instrument or views[0][0] or "instrument" in views[0][1].columns:
            labels = []
        for number, batch in enumerate(self._source.batches(table, used + labels)):
            if labels and number == 0:
                self._look_for_instruments(views[0][1], batch, labels)
            for ticker, reader in views:
                rows = Rows(reader, batch)
                if not len(rows):
                    rows.keep()
                    continue
                stamps = rows.stamps()
                if instrument is None and ticker is None and "instrument" not in rows and not stamps.bad.all():
                    instrument = self._name_from_path(table, stamps)
                name = ticker if ticker and (len(views) > 1 or not self._hints.instrument) else instrument
                if bars := self._read_rows(rows, stamps, name or UNNAMED_INSTRUMENT, file):
                    self._convert_prices(bars, rows, table, file)
                    self._convert_units(bars, reader)
                    self._look_for_trades(bars, reader)
                    yield bars

    def _note_labels(self, table: Table, used: list[int], *, may_be_trades: bool) -> list[int]:
        """Returns those that hold names. Only the check of trades asks for those that hold numbers."""
        labels = spare_labels(table, used)
        names_instruments = "instrument" in map(self._source.vocabulary.role, table.names)
        codes = spare_codes(table, used) if may_be_trades and not names_instruments else []
        self._spare_labels |= {table.names[at]: at in labels for at in (*labels, *codes)}
        return labels

    def _look_for_instruments(self, reader: TableReader, batch: RawRows, labels: list[int]) -> None:
        """A venue is no instrument."""
        table, close = reader.table, reader.columns.get("close")
        if close is None or self._hints.bar_seconds or not len(batch.lines):
            return
        stamps = Rows(reader, batch).stamps()
        is_named_bars = "high" in reader.columns or _NAMED_CLOSE.search(normalised(table.names[close]))
        if not is_named_bars and (stamps.us[~stamps.bad] % (60 * SECOND_US)).any():  # trades share their stamps anyway
            return
        labels = [at for at in labels if normalised(table.names[at]) not in VENUE.split()]
        if (position := telling_column(batch, stamps, close, labels)) is not None:
            reader.columns["instrument"] = position
            self._report.columns.setdefault("instrument", table.label(position))
            self._report.note(f"Rows share their stamps, so {table.label(position)!r} was taken for the instrument.")

    def _read_rows(self, rows: Rows, stamps: Stamps, name: str, file: VendorFile) -> Arrays | None:
        codes, names = rows.instruments(name)
        numbers = rows.numbers([*PRICES, "volume", "turnover", *self._extras])
        if file.vendor.has_spreads:
            self._source.leave_out_spreads(rows, numbers, codes, names)
        _check(rows, numbers)
        numbers.setdefault("close", np.full(len(rows), np.nan))  # marks the rows of a table of quotes
        bars: Arrays = {"instrument": codes, "datetime": stamps.us, **numbers, "line": rows.lines}
        if stamps.offset_s is not None:
            bars["utc_offset_s"] = stamps.offset_s.astype(np.int32)
        if (keep := rows.keep()) is not None:
            bars = {column: values[keep] for column, values in bars.items()}
        if not len(bars["line"]):
            return None
        self._check_zone(stamps.zone, rows.where(bars["line"][0]))
        bars["instrument"] = np.array([self._code(name) for name in names], np.int32)[bars["instrument"]]
        return bars

    def _convert_prices(self, bars: Arrays, rows: Rows, table: Table, file: VendorFile) -> None:
        """Leave prices in currency, and NaN where they are unknown."""
        scale = self._hints.price_scale or file.layout.price_scale
        if scale is None and "close" in rows and not np.any(bars["close"] % 1):
            raise table.error(
                f"looks like a {file.vendor.name} file, and its prices are whole numbers such as "
                f"{bars['close'][0]:.0f}, so they may be scaled. Pass price_scale=10000 for an equity, or else 1."
            )
        for column in [column for column in PRICES if column in bars]:
            if column != "close" and (zeros := bars[column] == 0).any():
                self._report.tally(f"Bars whose {column} of 0 was taken as unknown", int(zeros.sum()))
                bars[column] = np.where(zeros, np.nan, bars[column])
            if scale not in (1, None):
                bars[column] = bars[column] / scale
        if "high" in bars and "low" in bars:
            outside = (bars["close"] > bars["high"] * 1.0001) | (bars["close"] < bars["low"] * 0.9999)
            first = rows.where(bars["line"][outside.argmax()])
            self._report.tally("Bars kept though they close outside their range", int(outside.sum()), first)

    def _look_for_trades(self, bars: Arrays, reader: TableReader) -> None:
        table, columns = reader.table, reader.columns
        if _shows_a_range(reader):
            self._table_of_bars = table
        elif "close" in columns and "volume" in columns and not self._has_trades:
            price_name = normalised(table.names[columns["close"]])
            self._has_trades = bool(self._hints.bar_seconds) or _look_like_trades(bars, price_name)
        self._refuse_bars_beside_trades()

    def _refuse_bars_beside_trades(self) -> None:
        if self._table_of_bars and self._hints.bar_seconds:
            raise self._table_of_bars.error("holds bars already, and bar_seconds= is for trades. Leave the hint out.")
        if self._table_of_bars and self._has_trades:
            raise self._table_of_bars.error("holds bars, but other files hold trades. Read each kind separately.")

    def _convert_units(self, bars: Arrays, reader: TableReader) -> None:
        """Leave volume in shares, and in ``vwap`` only prices that are the bar's own."""
        table, unit = reader.table, self._hints.volume_unit
        bars.setdefault("volume", np.full(len(bars["close"]), np.nan))
        if "vwap" in bars:
            self._check_average(bars, reader)
        in_units = "volume" in reader.columns and bool(_VOLUME_IN_UNITS.search(table.names[reader.columns["volume"]]))
        shares: Floats | float = unit or 1.0
        if "turnover" in bars:
            ratios, by_turnover = self._units.read(bars, self._instruments)
            if "vwap" not in bars and not np.isnan(ratios).all():
                bars["vwap"] = vwap_from_turnover(bars, ratios)
                self._report.note(
                    "The vwap is turnover over volume, and unknown where that is outside the bar's range."
                )
            shares = unit or by_turnover
            in_units = in_units and bool(np.any((shares == 1) & (ratios != 1) & (bars["volume"] > 0)))
            del bars["turnover"]
        if in_units and unit is None:
            raise table.error(
                f"the column {table.label(reader.columns['volume'])!r} does not count single shares. Pass volume_unit= "
                "with the shares in each unit, such as 100, or 1 to keep it as written."
            )
        if np.any(shares != 1):
            bars["volume"] = bars["volume"] * shares

    def _check_average(self, bars: Arrays, reader: TableReader) -> None:
        layout, label = tuple(reader.table.names), reader.table.label(reader.columns["vwap"])
        if layout not in self._running_average:
            wall_us = bars["datetime"] + bars.get("utc_offset_s", 0) * np.int64(SECOND_US)
            if (running := is_running_average(bars["instrument"], wall_us, bars)) is not None:
                self._running_average[layout] = running
        if self._running_average.get(layout):
            self._report.note(f"{label!r} is the average of the day so far, not of each bar, so it is not the vwap.")
            self._report.columns.pop("vwap", None)
            del bars["vwap"]
        else:
            vwap = within_range(bars["vwap"], bars, slack=0.1, slack_without_range=0.3)
            far = int(np.isnan(vwap).sum() - np.isnan(bars["vwap"]).sum())
            self._report.tally("Bars whose vwap is far from their other prices, and was taken as unknown", far)
            bars["vwap"] = vwap

    def _code(self, name: str | None) -> int:
        if name is not None and name not in self._codes:
            self._codes[name] = len(self._instruments)
            self._instruments.append(name)
            twin = self._spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if twin != name:
                advice = "They were read as different instruments. If they are one, spell it in one way."
                self._report.warn("Some names differ only in how they are typed", f"{twin!r} and {name!r}", advice)
        return -1 if name is None else self._codes[name]

    def _name_from_path(self, table: Table, stamps: Stamps) -> str:
        if table.path is None:
            return UNNAMED_INSTRUMENT
        year = stamps.us[~stamps.bad].min().astype("M8[us]").astype("M8[Y]").astype(int) + 1970
        self._report.note("Rows with no instrument column are named after their path. To name them, pass instrument=.")
        return instrument_in_path(table.path, int(year))

    def _check_zone(self, zone: str | None, where: str) -> None:
        if self._first_table is None:
            self._first_table, self._own_zone = where, zone
        elif (zone is None) != (self._own_zone is None):
            zoned, naive = (where, self._first_table) if zone else (self._first_table, where)
            raise DataError(
                f"The stamps at {zoned} have a time zone or are epoch times, but those at {naive} have none, so they "
                "cannot be put in one order. Write them all in one way, or read the files separately."
            )

    def _describe(self, reader: TableReader, file: VendorFile) -> None:
        table, report = reader.table, self._report
        for ours, position in reader.columns.items():
            report.columns.setdefault(ours.removeprefix("extra "), table.label(position))
        if "volume" not in reader.columns and "close" in reader.columns:
            report.tally("Tables with no volume column (name yours with columns={'volume': ...})", first=table.name)
        if not any(table.names) and file.vendor is NO_VENDOR and not self._hints.columns:
            report.note("There is no header, so the columns were told from their shape. If wrongly, pass columns=.")
        scale = file.layout.price_scale
        if scale not in (1, None) and not self._hints.price_scale:
            report.note(f"Prices were divided by {scale:,.0f}, as {file.vendor.name} stores them multiplied.")

    def _add_facts(self, reader: TableReader, file: VendorFile) -> None:
        table, zone = reader.table, file.layout.timezone
        self._implied_zones.add(zone)
        zones = {known for known in self._implied_zones if known}
        if len(zones) > 1 and self._own_zone is None and self._hints.timezone is None:
            raise table.error(
                f"its vendor's stamps are in {zone}, unlike those of the files before it "
                f"({', '.join(sorted(zones - {zone}))}). Read each vendor's files separately."
            )
        if "close" in reader.columns or file.layout.bar_label:
            self._labels.add(file.layout.bar_label)
        self.has_closes |= "close" in reader.columns
        if file.vendor is not NO_VENDOR:
            self._vendors.add(file.vendor.name)
            self._report.vendor = ", ".join(sorted(self._vendors))


def _agreed(by_table: set[str | None]) -> str | None:
    """A fact holds for a source only if it does for all its tables."""
    return next(iter(by_table)) if len(by_table) == 1 else None


def _look_like_trades(bars: Arrays, price_name: str) -> bool:
    """Trades come at any moment, or several at once. Bars that merely overlap keep to whole minutes."""
    if _NAMED_CLOSE.search(price_name):
        return False
    order = np.lexsort((bars["datetime"][:_ROWS_JUDGED], bars["instrument"][:_ROWS_JUDGED]))
    codes, us, prices, sizes = (bars[name][order] for name in ("instrument", "datetime", "close", "volume"))
    if len(np.unique(us % SECOND_US)) > 1:
        return True
    is_named_price = price_name in TRADE_PRICE.split()
    is_same_instrument = np.diff(codes) == 0
    clashes = is_same_instrument & (np.diff(us) == 0) & ((np.diff(prices) != 0) | (np.diff(sizes) != 0))
    if len(np.unique(us % (60 * SECOND_US))) == 1:
        return bool(is_named_price and clashes.sum() > 0.5 * len(order))
    gaps = np.diff(us)[is_same_instrument]
    is_uneven = len(gaps) > 1 and np.mean(gaps == gaps.min()) < 0.5
    return bool(clashes.sum() > 0.02 * len(order) or (is_named_price and is_uneven))


def _check(rows: Rows, bars: dict[str, Floats]) -> None:
    for ours in (*PRICES, "volume"):
        if ours in bars:
            rows.refuse(bars[ours] < 0, ours, "is negative")
    if "close" not in bars:
        return
    close, volume = bars["close"], bars.get("volume")
    if volume is not None and not (close > 0).all():
        # Vendors pad halts and quiet minutes with rows that have nothing in them.
        traded = [values for ours, values in bars.items() if ours in ("open", "high", "low", "close", "volume")]
        nothing = np.logical_and.reduce([np.isnan(values) | (values == 0) for values in traded])
        rows.skip(nothing & rows.is_sound(), "an empty bar, with no price and no volume")
    rows.refuse(np.isnan(close), "close", "is missing")
    rows.refuse(close == 0, "close", "is zero")
    if volume is not None:
        rows.refuse(np.isnan(volume), "volume", "is missing")
    if "high" in bars and "low" in bars:
        rows.fault(
            (bars["high"] < bars["low"]) & (bars["high"] != 0),
            "high is below low",
            lambda row: f"high ({rows.text('high', row)}) is below low ({rows.text('low', row)})",
        )


def _shows_a_range(reader: TableReader) -> bool:
    """Such a table holds bars, and never trades."""
    return not reader.columns.keys().isdisjoint(("open", "high", "low"))
