"""A desk's past fills."""

import re
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import DataError
from gym_exec.market.read.hints import ReadHints
from gym_exec.market.read.names import AVERAGE_PRICE, FILLS, Vocabulary, normalised, require
from gym_exec.market.read.rows import Rows, TableReader
from gym_exec.market.read.small_tables import Columns, Keep, read_whole, settle_sides, sides_and_sizes
from gym_exec.market.read.source import TableSource
from gym_exec.market.read.stamps import datetime_column


def read_fills(source: Any, hints: ReadHints, *, keep: Keep = ()) -> pd.DataFrame:
    """Fills in the order given: ``instrument``, ``datetime``, ``side``, ``quantity`` and ``where``.

    ``price`` (NaN if unknown) and ``order_id`` (text, empty if unknown) are there if the table has them. Stamps are
    as written, except that those with offsets are in UTC, beside ``utc_offset_s``. Fills of 0 are skipped. ``keep``
    adds further columns, as text.
    """
    tables = TableSource(source, Vocabulary(FILLS, hints))
    frame = read_whole(tables, _prepare, _convert, keep)
    if frame.empty:
        raise DataError(f"There are no fills in {tables.name}: every row is blank, bad or has a quantity of 0.")
    if "order_id" in frame:
        frame["order_id"] = frame["order_id"].fillna("").astype(str)
    frame.attrs["has_fix_stamps"] = tables.report.timezone == "UTC"
    return settle_sides(frame, tables, "quantity")


def _prepare(reader: TableReader) -> None:
    names = [normalised(name) for name in reader.table.names]
    # Beside a running quantity, an average price is of the order so far, and "price" is the fill's own.
    has_running_average = {"cumqty", "price"} <= set(names) and names[reader.columns["price"]] in AVERAGE_PRICE.split()
    if has_running_average and "price" not in (reader.source.hints.columns or {}):
        reader.columns["price"] = names.index("price")
    reader.choose_stamp_columns()
    cells = reader.table.sample(reader.columns["datetime"]) if "datetime" in reader.columns else []
    if cells and re.fullmatch(r"\d{8}-\d\d:\d\d:\d\d(\.\d+)?", cells[0]):
        reader.source.report.timezone = "UTC"
    require(reader.table, reader.columns, *(() if "time" in reader.columns else ("datetime",)), "quantity")


def _convert(reader: TableReader, rows: Rows) -> Columns:
    stamps = rows.stamps()
    numbers = rows.numbers(["quantity", "price"])
    sides, sizes = sides_and_sizes(reader, rows, "quantity", numbers["quantity"])
    when = datetime_column(np.where(stamps.bad, 0, stamps.us), stamps.zone)
    columns: Columns = {"datetime": when, "side": sides, "quantity": sizes}
    if stamps.offset_s is not None:
        columns["utc_offset_s"] = stamps.offset_s
    if "price" in numbers:
        rows.refuse(numbers["price"] <= 0, "price", "is not positive")
        columns["price"] = numbers["price"]
    if "order_id" in rows:
        columns["order_id"] = rows.words("order_id")
    return columns
