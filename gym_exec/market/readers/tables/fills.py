"""A desk's past fills."""

from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import DataError
from gym_exec.market.readers.formats.source import TableSource
from gym_exec.market.readers.hints import ReadHints
from gym_exec.market.readers.parsing.names import FILLS, Vocabulary, require
from gym_exec.market.readers.parsing.rows import Rows, TableReader, clean_name
from gym_exec.market.readers.tables.small_tables import Columns, read_whole, settle_sides, sides_and_sizes


def read_fills(source: Any, hints: ReadHints) -> pd.DataFrame:
    """Fills in the order given: ``instrument``, ``datetime``, ``side``, ``quantity`` and ``where``.

    ``price`` (NaN if unknown) and ``order_id`` (text, empty if unknown) are there if the table has them. Stamps are
    as written, like those of bars. Fills of 0 are skipped.
    """
    tables = TableSource(source, Vocabulary(FILLS, hints))
    frame = read_whole(tables, _prepare, _convert)
    if frame.empty:
        raise DataError(f"There are no fills in {tables.name}: every row is blank, bad or has a quantity of 0.")
    if "order_id" in frame:
        frame["order_id"] = frame["order_id"].fillna("").astype(str)
    return settle_sides(frame, tables, "quantity")


def _prepare(reader: TableReader) -> None:
    reader.choose_stamp_columns()
    require(reader.table, reader.columns, *(() if "time" in reader.columns else ("datetime",)), "quantity")


def _convert(reader: TableReader, rows: Rows) -> Columns:
    stamps = rows.stamps()
    index = pd.DatetimeIndex(np.where(stamps.bad, 0, stamps.us).view("M8[us]"))
    numbers = rows.numbers(["quantity", "price"])
    sides, sizes = sides_and_sizes(reader, rows, "quantity", numbers["quantity"])
    when = index.tz_localize("UTC").tz_convert(stamps.zone) if stamps.zone else index
    columns: Columns = {"datetime": when, "side": sides, "quantity": sizes}
    if "price" in numbers:
        rows.refuse(numbers["price"] <= 0, "price", "is not positive")
        columns["price"] = numbers["price"]
    if "order_id" in rows:
        codes, names = rows.labels("order_id", lambda text: clean_name(text) if text.strip() else "", "is not usable")
        columns["order_id"] = np.array(names, object)[codes]
    return columns
