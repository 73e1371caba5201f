"""What tables of orders, fills and splits share: they are small, read whole, and name instruments and sides."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import DataError
from gym_exec.market.readers.formats.files import stem
from gym_exec.market.readers.formats.source import TableSource
from gym_exec.market.readers.parsing.names import normalised, require
from gym_exec.market.readers.parsing.paths import partition_instrument
from gym_exec.market.readers.parsing.rows import Rows, TableReader
from gym_exec.market.readers.table import Floats, Ints, Table

Columns = dict[str, Any]

_BUY = "buy b bot bought long bid cover buytocover buytoopen buytoclose 1 +1 + 买 买入 買 買入 買進 证券买入"
_SELL = "sell s sld sold short ask ss sellshort shortsell selltoopen selltoclose -1 - 卖 卖出 賣 賣出 证券卖出"
_SIDES = dict.fromkeys(_BUY.split(), 1) | dict.fromkeys(_SELL.split(), -1)
# Qlib's names for the column in which 0 is a sell. Elsewhere 0 is as often a buy.
_ZERO_SELLS = ("ordertype", "direction")


def parse_side(text: str) -> int | None:
    word = unicodedata.normalize("NFKC", text).casefold().replace("−", "-")
    return _SIDES.get(re.sub(r"[\s_]|\.0*$|(?<=[a-z])-(?=[a-z])", "", word.strip()))


def read_whole(
    source: TableSource, prepare: Callable[[TableReader], None], convert: Callable[[TableReader, Rows], Columns]
) -> pd.DataFrame:
    """All good rows, with ``instrument`` before the columns that ``convert`` gives and ``where`` after them."""
    parts = []
    for _, _, table in source.tables():
        reader = TableReader(source, table, source.vocabulary.match(table))
        _forget_false_side(reader)
        prepare(reader)
        name = _default_instrument(source, table)
        if name is None:
            require(table, reader.columns, "instrument")
        for batch in source.batches(table, list(reader.columns.values())):
            rows = Rows(reader, batch)
            if not len(rows):
                rows.keep()
                continue
            codes, names = rows.instruments(name)
            place = rows.where(0).removesuffix("0")
            where = np.array([f"{place}{line}" for line in rows.lines.tolist()], object)
            part = pd.DataFrame({"instrument": np.array(names, object)[codes], **convert(reader, rows), "where": where})
            keep = rows.keep()
            parts.append(part if keep is None else part[keep])
    if not parts:
        raise DataError(f"There are no rows in {source.name}.")
    if len({str(part["datetime"].dtype) for part in parts if "datetime" in part}) > 1:
        raise DataError(f"The stamps in {source.name} are not all in one time zone. Write them in one way.")
    frame = pd.concat(parts, ignore_index=True).astype({"instrument": str, "where": str})
    frame.attrs["dropped"] = dict(source.report.dropped)
    source.report.warn_of_bad_rows(source.name)
    return frame


def sides_and_sizes(reader: TableReader, rows: Rows, ours: str, signed: Floats) -> tuple[Ints, Floats]:
    """From a side column, or else from the sign. With no side column the side is 0 until ``settle_sides``."""
    rows.refuse(np.isnan(signed), ours, "is missing")
    rows.skip(signed == 0, f"{ours} is 0")
    if "side" not in rows:
        return np.where(signed < 0, -1, 0), np.abs(signed)
    zero_sells = normalised(reader.table.names[reader.columns["side"]]) in _ZERO_SELLS

    def parse(text: str) -> int | None:
        return -1 if zero_sells and text.strip() in ("0", "0.0") else parse_side(text)

    codes, parsed = rows.labels("side", parse, "is neither buy nor sell (write buy, sell, B, S, 1 or -1)")
    sides = np.array([side or 0 for side in parsed])[codes]
    rows.refuse((sides > 0) & (signed < 0), ours, "is negative, but the side is buy")
    return sides, np.abs(signed)


def settle_sides(frame: pd.DataFrame, source: TableSource, ours: str) -> pd.DataFrame:
    """With no side column, positive sizes are buys, but only if a negative one shows that sizes are signed."""
    unsigned = frame["side"] == 0
    if unsigned.any() and not (frame["side"] < 0).any():
        raise DataError(
            f"There is no side column in {source.name}, and no negative {ours} to show that the sign gives the side. "
            "Add a side column, or name yours with columns={'side': ...}."
        )
    frame["side"] = frame["side"].mask(unsigned, 1).astype(np.int64)
    return frame


def _forget_false_side(reader: TableReader) -> None:
    """A column named "type" or "order type" may hold "limit" and "market" instead."""
    position = reader.columns.get("side")
    if position is not None and normalised(reader.table.names[position]) in ("type", "ordertype"):
        cells = reader.table.sample(position)
        if cells and not any(parse_side(cell) or cell.isdigit() for cell in cells):
            del reader.columns["side"]


def _default_instrument(source: TableSource, table: Table) -> str | None:
    if table.path and table.path.name.endswith(".pkl.target"):
        return stem(table.path.name)
    return source.hints.instrument or partition_instrument(table.path)
