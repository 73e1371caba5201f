"""From a table of bars to checked arrays."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np

from gym_exec._arrays import Floats
from gym_exec.errors import DataError
from gym_exec.market.bars import trades, units
from gym_exec.market.bars.columns import bar_columns
from gym_exec.market.read.files import instrument_in_path
from gym_exec.market.read.names import ORDERS, TRADE_PRICE, Vocabulary, normalised
from gym_exec.market.read.rows import Rows, TableReader
from gym_exec.market.read.source import TableSource
from gym_exec.market.read.stamps import Stamps
from gym_exec.market.read.table import Table
from gym_exec.market.vendors.layouts import Vendor, recognise

Arrays = dict[str, Any]

PRICES = ("close", "open", "high", "low", "vwap", "bid", "ask")
UNNAMED_INSTRUMENT = "asset"
_VOLUME_IN_UNITS = re.compile(r"手|[万千张張]|\blots?\b|_lots?|000|thousand|million|[(\[][km][)\]]", re.IGNORECASE)
_UTC_IN_NAME = re.compile(r"(?<![a-z])(utc|gmt)(?![-+a-z\d])", re.IGNORECASE)


class BarReader:
    """One pass over a source. It holds what has to agree between its tables: instrument codes, zone and units."""

    def __init__(self, source: TableSource) -> None:
        self._source, self._hints, self._report = source, source.hints, source.report
        self._codes: dict[str, int] = {}
        self._spellings: dict[str, str] = {}
        self._units = units.TurnoverUnits(source.report, unit_is_given=source.hints.volume_unit is not None)
        self._running_average: dict[tuple[str, ...], bool] = {}
        self._first_table: str | None = None
        self._table_of_bars: Table | None = None
        self._facts: set[tuple[str | None, str | None, str | None]] = set()
        self._order_names = Vocabulary(ORDERS, source.hints)
        self.instruments: list[str] = []
        """By code."""
        self.zone: str | None = None
        """That of the first stamps. All later ones are given in it."""

    def __iter__(self) -> Iterator[Arrays]:
        for file, first_line, table in self._source.tables():
            roles = set(map(self._order_names.role, table.names))
            is_orders = {"side", "amount"} <= roles and "close" not in map(self._source.vocabulary.role, table.names)
            if is_orders and len(self._source.files) > 1:
                self._report.tally("Order tables passed over", first=table.name)
                continue
            for arrays in self._read_table(table):
                arrays["file"] = np.full(len(arrays["line"]), file, np.int32)
                arrays["line"] = arrays["line"] + first_line
                yield arrays

    def _read_table(self, table: Table) -> Iterator[Arrays]:
        vendor, vendor_instrument = recognise(table)
        views = []
        for ticker, columns in bar_columns(table, self._source.vocabulary, vendor):
            reader = TableReader(self._source, table, columns)
            reader.stamps.clock_is_ms = vendor is not None and vendor.clock_is_ms
            reader.choose_stamp_columns()
            views.append((ticker, reader))
        self._describe(views[0][1], vendor)
        instrument = self._hints.instrument or vendor_instrument
        for batch in self._source.batches(table, [at for _, reader in views for at in reader.columns.values()]):
            for ticker, reader in views:
                rows = Rows(reader, batch)
                if not len(rows):
                    rows.keep()
                    continue
                stamps = rows.stamps()
                if instrument is None and ticker is None and "instrument" not in rows and not stamps.bad.all():
                    instrument = self._name_from_path(table, stamps)
                name = ticker if ticker and (len(views) > 1 or not self._hints.instrument) else instrument
                if arrays := self._read_rows(rows, stamps, name or UNNAMED_INSTRUMENT, table, vendor):
                    self._convert_units(arrays, reader)
                    self._look_for_trades(arrays, reader, vendor)
                    yield arrays

    def _read_rows(self, rows: Rows, stamps: Stamps, name: str, table: Table, vendor: Vendor | None) -> Arrays | None:
        codes, names = rows.instruments(name)
        bars = rows.numbers([*PRICES, "volume", "turnover", *(f"extra {name}" for name in self._hints.extra_columns)])
        _check(rows, bars)
        bars.setdefault("close", np.full(len(rows), np.nan))  # marks the rows of a table of quotes
        arrays: Arrays = {"instrument": codes, "datetime": stamps.us, **bars, "line": rows.lines}
        if stamps.offset_s is not None:
            arrays["utc_offset_s"] = stamps.offset_s.astype(np.int32)
        if (keep := rows.keep()) is not None:
            arrays = {column: values[keep] for column, values in arrays.items()}
        if not len(arrays["line"]):
            return None
        self._check_zone(stamps.zone, rows.where(arrays["line"][0]))
        arrays["instrument"] = np.array([self._code(name) for name in names], np.int32)[arrays["instrument"]]
        scale = self._hints.price_scale or (vendor.price_scale if vendor else 1)
        if scale is None and vendor and "close" in rows and not np.any(arrays["close"] % 1):
            raise table.error(
                f"looks like a {vendor.name} file, and its prices are whole numbers such as {arrays['close'][0]:.0f}, "
                "so they may be scaled. Pass price_scale= (10000 for Lean's equities, 1e9 for Databento), or 1."
            )
        for column in PRICES:
            if column in arrays:
                arrays[column] = self._known_prices(column, arrays[column], scale or 1)
        if "high" in arrays and "low" in arrays:
            outside = (arrays["close"] > arrays["high"] * 1.0001) | (arrays["close"] < arrays["low"] * 0.9999)
            first = rows.where(arrays["line"][outside.argmax()])
            self._report.tally("Bars kept though they close outside their range", int(outside.sum()), first)
        return arrays

    def _look_for_trades(self, bars: Arrays, reader: TableReader, vendor: Vendor | None) -> None:
        table, columns = reader.table, reader.columns
        if not columns.keys().isdisjoint(("open", "high", "low")):
            self._table_of_bars = table
        elif "close" in columns and "volume" in columns and not self._report.has_trades:
            label = normalised(table.names[columns["close"]])
            self._report.has_trades = bool(self._hints.bar_seconds or (vendor and vendor.has_trades)) or (
                not re.search("^c$|clos|收|終", label)
                and trades.look_like_trades(
                    *(bars[name] for name in ("instrument", "datetime", "close", "volume")),
                    is_named_price=label in TRADE_PRICE.split(),
                )
            )
        if self._table_of_bars and self._hints.bar_seconds:
            raise self._table_of_bars.error("holds bars already, and bar_seconds= is for trades. Leave the hint out.")
        if self._table_of_bars and self._report.has_trades:
            raise self._table_of_bars.error("holds bars, but other files hold trades. Read each kind separately.")

    def _known_prices(self, column: str, prices: Floats, scale: float) -> Floats:
        if column != "close" and (zeros := prices == 0).any():
            self._report.tally(f"Bars whose {column} of 0 was taken as unknown", int(zeros.sum()))
            prices = np.where(zeros, np.nan, prices)
        return prices if scale == 1 else prices / scale

    def _convert_units(self, bars: Arrays, reader: TableReader) -> None:
        """Leave volume in shares, and in ``vwap`` only prices that are the bar's own."""
        table, unit = reader.table, self._hints.volume_unit
        bars.setdefault("volume", np.full(len(bars["close"]), np.nan))
        if "vwap" in bars:
            self._check_average(bars, reader)
        in_units = "volume" in reader.columns and bool(_VOLUME_IN_UNITS.search(table.names[reader.columns["volume"]]))
        shares: Floats | float = unit or 1.0
        if "turnover" in bars:
            ratios, by_turnover = self._units.read(bars, self.instruments)
            if "vwap" not in bars and not np.isnan(ratios).all():
                bars["vwap"] = units.vwap_from_turnover(bars, ratios)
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
            wall_us = bars["datetime"] + bars.get("utc_offset_s", 0) * np.int64(1_000_000)
            if (running := units.is_running_average(bars["instrument"], wall_us, bars)) is not None:
                self._running_average[layout] = running
        if self._running_average.get(layout):
            self._report.note(f"{label!r} is the average of the day so far, not of each bar, so it is not the vwap.")
            self._report.columns.pop("vwap", None)
            del bars["vwap"]
        else:
            vwap = units.within_range(bars["vwap"], bars, slack=0.1, slack_without_range=0.3)
            far = int(np.isnan(vwap).sum() - np.isnan(bars["vwap"]).sum())
            self._report.tally("Bars whose vwap is far from their other prices, and was taken as unknown", far)
            bars["vwap"] = vwap

    def _code(self, name: str | None) -> int:
        if name is not None and name not in self._codes:
            self._codes[name] = len(self.instruments)
            self.instruments.append(name)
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
            self._first_table, self.zone = where, zone
        elif (zone is None) != (self.zone is None):
            zoned, naive = (where, self._first_table) if zone else (self._first_table, where)
            raise DataError(
                f"The stamps at {zoned} have a time zone or are epoch times, but those at {naive} have none, so they "
                "cannot be put in one order. Write them all in one way, or read the files separately."
            )

    def _describe(self, reader: TableReader, vendor: Vendor | None) -> None:
        table, report = reader.table, self._report
        for ours, position in reader.columns.items():
            if ours != "vwap" or not self._running_average.get(tuple(table.names)):
                report.columns.setdefault(ours.removeprefix("extra "), table.label(position))
        if "volume" not in reader.columns and "close" in reader.columns:
            report.tally("Tables with no volume column (name yours with columns={'volume': ...})", first=table.name)
        if not any(table.names) and not vendor and not self._hints.columns:
            report.note("There is no header, so the columns were told from their shape. If wrongly, pass columns=.")
        if vendor and vendor.price_scale not in (1, None) and not self._hints.price_scale:
            report.note(f"Prices were divided by {vendor.price_scale:,}, as {vendor.name} stores them multiplied.")
        stamp_names = " ".join(
            table.names[reader.columns[ours]] for ours in ("datetime", "time") if ours in reader.columns
        )
        zone = "UTC" if _UTC_IN_NAME.search(stamp_names) else vendor.timezone if vendor else None
        self._facts.add((vendor.name if vendor else None, zone, vendor.bar_label if vendor else None))
        vendors, zones, labels = (set(values) for values in zip(*self._facts, strict=True))
        if len(zones - {None}) > 1 and self.zone is None and self._hints.timezone is None:
            raise table.error(
                f"its vendor's stamps are in {zone}, unlike those of the files before it "
                f"({', '.join(sorted(zones - {None, zone}))}). Read each vendor's files separately."
            )
        report.vendor = ", ".join(sorted(vendors - {None})) or None
        report.timezone, report.bar_label = (
            next(iter(facts)) if len(facts) == 1 else None for facts in (zones, labels)
        )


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
