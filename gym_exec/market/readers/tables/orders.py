"""Tables of parent orders, and single orders."""

import datetime
import difflib
import functools
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import ArgumentError, DataError
from gym_exec.market.readers.formats.source import TableSource
from gym_exec.market.readers.hints import ReadHints
from gym_exec.market.readers.parsing.dates import DAY_US, SECOND_US, parse_clock, plain_days
from gym_exec.market.readers.parsing.names import ORDERS, Vocabulary, require
from gym_exec.market.readers.parsing.rows import ADVICE, Rows, TableReader, clean_name
from gym_exec.market.readers.parsing.stamps import Stamps
from gym_exec.market.readers.table import Floats, Ints, Table
from gym_exec.market.readers.tables.qlib import qlib_folders
from gym_exec.market.readers.tables.small_tables import Columns, parse_side, read_whole, settle_sides, sides_and_sizes

_SPLITS = {"": "", "train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("valid", "validation", "val", "dev"), "valid"
)
_KEYS = frozenset(("instrument", "date", "side", "amount", "start", "end", "split", "where"))
_THE_ORDER = "the order"
# A Friday's night session trades for the Monday.
_MAX_DAYS_FROM_DATE = 3


def read_orders(source: Any, hints: ReadHints, *, zone: str | None = None) -> pd.DataFrame:
    """Orders from a file, a folder, a Qlib root, a DataFrame or a list of dicts, in the order given.

    The columns are ``instrument``, ``date``, ``side`` (+1 buy, -1 sell), ``amount`` (positive), ``start`` and ``end``
    (seconds after midnight, or NaN), ``split`` and ``where``. Orders of 0 are skipped. ``zone`` is the exchange's: a
    start or end that has a zone of its own is moved to it.
    """
    if isinstance(source, str | os.PathLike) and (qlib := qlib_folders(source)):
        if qlib.order is None:
            raise DataError(f"{source}: has no one folder of .pkl.target files. Give the folder of orders itself.")
        source = qlib.order
    root = Path(source).expanduser().absolute() if isinstance(source, str | os.PathLike) else None
    tables = TableSource([source] if isinstance(source, Mapping) else source, Vocabulary(ORDERS, hints), _order_files)
    frame = read_whole(tables, _prepare, functools.partial(_convert, zone=zone, root=root))
    if frame.empty:
        raise DataError(f"There are no orders in {tables.name}: every row is blank, bad or has an amount of 0.")
    return settle_sides(frame, tables, "amount").astype({"split": str})


def parse_order(order: Mapping[str, Any], hints: ReadHints | None = None, *, zone: str | None = None) -> dict[str, Any]:
    """One order, with the keys of ``read_orders``. Plainly written ones take microseconds."""
    if not isinstance(order, Mapping | pd.Series):
        raise ArgumentError(f"An order is a dict with instrument, date, side and amount, not {order!r:.80}.")
    order = dict(order)
    if parsed := _plain_order(order):
        return parsed
    vocabulary = Vocabulary(ORDERS, ReadHints())
    absent = _KEYS - {vocabulary.role(str(key)) for key in order}
    for key in order:
        if (
            key not in _KEYS
            and not vocabulary.role(str(key))
            and (near := difflib.get_close_matches(str(key), absent, 1, 0.75))
        ):
            raise ArgumentError(f"The order has the unknown key {key!r}. Did you mean {near[0]!r}?")
    given = hints or ReadHints()
    strict = ReadHints(dayfirst=given.dayfirst, decimal=given.decimal, instrument=given.instrument)
    try:
        row = read_orders([order], strict, zone=zone).iloc[0]
    except DataError as error:
        missing = [key for key in ("instrument", "date", "side", "amount") if key in absent]
        cause = str(error).removeprefix("row 0: ").removesuffix(f" {ADVICE}")
        cause = f"it has no {missing[0]}." if missing else "its amount is 0." if "no orders" in cause else cause
        raise DataError(f"The order {order!r:.200} cannot be used: {cause}") from None
    numbers = {key: float(row[key]) for key in ("amount", "start", "end")}
    return {str(key): value for key, value in row.items()} | numbers | {"side": int(row["side"]), "where": _THE_ORDER}


def _plain_order(order: dict[str, Any]) -> dict[str, Any] | None:
    """The common case without tables. None sends anything else, right or wrong, the long way."""
    name, date, amount = order.get("instrument"), order.get("date"), order.get("amount")
    if not (order.keys() <= _KEYS and isinstance(name, str) and isinstance(amount, int | float | np.integer)):
        return None
    if isinstance(date, datetime.date) and getattr(date, "tzinfo", None) is None:
        date = str(date)[:10]
    days = plain_days(date) if isinstance(date, str) else None
    side, start, end = (
        parse_side(str(order.get("side"))),
        _plain_time(order.get("start")),
        _plain_time(order.get("end")),
    )
    name, split = clean_name(name), _SPLITS.get(str(order.get("split", "")))
    if None in (name, side, start, end, split) or days is None or not 0 < days < 80_000:
        return None
    if not 0 < amount < math.inf or isinstance(amount, bool):
        return None
    return {
        "instrument": name,
        "date": pd.Timestamp(np.datetime64(days * DAY_US, "us")),
        "side": side,
        "amount": float(amount),
        "start": start,
        "end": end,
        "split": split,
        "where": _THE_ORDER,
    }


def _plain_time(value: object) -> float | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return math.nan
    text = str(value)
    clock = parse_clock(text) if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", text) else None
    return clock.us / SECOND_US if clock else None


def _order_files(files: list[Path]) -> list[Path]:
    targets = [path for path in files if path.name.endswith(".pkl.target")]
    # Qlib's own script writes every order to "all" as well as to its split.
    in_splits = [path for path in targets if path.parent.name != "all"]
    return in_splits or targets or files


def _prepare(reader: TableReader) -> None:
    columns = reader.columns
    if "datetime" in columns:  # one stamp gives the date, and the start unless that has its own column
        position = columns.pop("datetime")
        columns.setdefault("date", position)
        if any(re.search(r"\d:\d\d", cell.replace("00:00", "")) for cell in reader.table.sample(position)):
            columns.setdefault("start", position)
    if "date" not in columns and "start" in columns and not reader.is_clock("start"):
        columns["date"] = columns["start"]
    require(reader.table, columns, "date", "amount")


def _convert(reader: TableReader, rows: Rows, *, zone: str | None, root: Path | None) -> Columns:
    dates = rows.stamps("date")
    is_start = reader.columns["date"] == reader.columns.get("start")
    midnight = dates.wall_us(zone if is_start else None) // DAY_US * DAY_US
    sides, amounts = sides_and_sizes(reader, rows, "amount", rows.numbers(["amount"])["amount"])
    split: Any = _folder_split(reader.table, root)
    if "split" in rows:
        codes, names = rows.labels(
            "split", lambda text: _SPLITS.get(text.strip().lower()), "is not train, valid or test"
        )
        split = np.array(names, object)[codes]
    days = Stamps(midnight, dates.bad)
    window = {ours: _seconds(reader, rows, ours, days, zone) for ours in ("start", "end")}
    return {"date": midnight.view("M8[us]"), "side": sides, "amount": amounts, **window, "split": split}


def _seconds(reader: TableReader, rows: Rows, ours: str, days: Stamps, zone: str | None) -> Floats:
    """Seconds after midnight, from times of day or full stamps, which one column may mix."""
    seconds = np.full(len(rows), np.nan)
    if ours not in rows:
        return seconds
    unread = ~rows.is_empty(ours) & ~days.bad
    for full in (False, True):
        if not unread.any():
            break
        stamps = rows.read_stamps(ours) if full else rows.read_clocks(ours, days)
        read = unread & ~stamps.bad
        if stamps.odd is not None:
            rows.refuse(read & stamps.odd, ours, "has a time zone where others have none, or the reverse")
        if zone is None and stamps.zone == "UTC" and stamps.offset_s is None:
            rows.refuse(read, ours, "is in UTC, and the exchange's zone is unknown (write its local time)")
        after: Ints = stamps.wall_us(zone) - days.us
        rows.refuse(read & (np.abs(after // DAY_US) > _MAX_DAYS_FROM_DATE), ours, "is not on the order's date")
        seconds[read] = np.where(after == DAY_US, DAY_US if ours == "end" else 0, after % DAY_US)[read] / SECOND_US
        unread &= ~read
    rows.refuse(unread, ours, "is not a time of day, such as 10:00")
    return seconds


def _folder_split(table: Table, root: Path | None) -> str:
    """Only folders below the one given count: asked for order/test alone, the orders are simply all there are."""
    if table.path is None or root is None or not table.path.is_relative_to(root):
        return ""
    return next((_SPLITS[part] for part in table.path.relative_to(root).parts[:-1] if part in _SPLITS), "")
