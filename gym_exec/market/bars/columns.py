"""Which column of a table of bars is which: by name, by vendor, or by shape where there is no header."""

import re
from collections.abc import Callable, Container, Mapping

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats
from gym_exec.market.read.dates import looks_like_day
from gym_exec.market.read.header import count_values
from gym_exec.market.read.hints import IfPresent, ReadHints
from gym_exec.market.read.names import UNNAMED, VENUE, Vocabulary, find_column, missing_column, normalised, require
from gym_exec.market.read.sides import parse_side
from gym_exec.market.read.stamps import Stamps
from gym_exec.market.read.table import RawRows, Table, distinct

_STAMPS = {"datetime", "date", "time"}
_EPOCH = re.compile(r"[1-4]\d{9}(\d{3}){0,3}(\.\d+)?|(19|20)\d{10}(\d\d)?")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?")
_AFFIXED = (
    re.compile(r"(?P<owner>.+)[-_ .:](?P<field>[^\W_]+)"),
    re.compile(r"(?P<field>[^\W_]+)[-_ .:](?P<owner>.+)"),
)
_QUALIFIER = re.compile(r"(?i)(?<![a-z])(prev(ious)?|pre|prior|adj(usted)?|bid|ask|time|date|change|chg|pct)(?![a-z])")
_MOSTLY_ONE_A_STAMP = 0.95  # distinct stamps over rows; fewer repeats are slips, and no second instrument
_PRICE_ORDERS = (("open", "high", "low", "close"), ("open", "close", "high", "low"))


def bar_columns(
    table: Table, vocabulary: Vocabulary, known: Mapping[str, int]
) -> list[tuple[str | None, dict[str, int]]]:
    """The positions of our columns. A table with instruments side by side has a set of them for each.

    ``known`` has a vendor's columns, where its header is missing or would mislead.
    """
    _split_prefixes(table, vocabulary)
    everything = list(range(len(table.names)))
    tickers = table.tickers or [""] * len(everything)
    views: list[tuple[str | None, dict[str, int]]] = []
    for ticker in [ticker for ticker in dict.fromkeys(tickers) if ticker] or [""]:
        positions = [position for position in everything if tickers[position] in (ticker, "")]
        found = vocabulary.match(table, positions)
        if not any(table.names) and "close" not in found:
            guessed = known or _by_shape(table)
            found = {ours: at for ours, at in guessed.items() if at not in found.values()} | found
        elif known and any(table.names):
            found = {**known, **{ours: at for ours, at in found.items() if ours in (vocabulary.hints.columns or {})}}
        else:
            _add_unnamed(table, found, positions, wants_instrument=not ticker)
        is_quotes = {"bid", "ask"} <= found.keys() and not found.keys() & {"close", "volume"}
        needed = [] if is_quotes else ["close"]
        if _STAMPS.isdisjoint(found):
            needed.insert(0, "datetime")
        require(table, found, *needed)
        found |= extra_columns(table, vocabulary.hints, found, positions, are_optional=is_quotes)
        views.append((ticker or None, found))
    return views


def extra_columns(
    table: Table, hints: ReadHints, found: Container[str], positions: list[int], *, are_optional: bool
) -> dict[str, int]:
    extras = {}
    for name in hints.extra_columns:
        position = find_column(table, name, positions)
        if position is None and not (name in found or isinstance(name, IfPresent) or are_optional):
            raise missing_column(table, name, "extra_columns")
        if position is not None and (name not in found or name == "turnover"):
            extras[f"extra {name}"] = position
    return extras


def spare_labels(table: Table, used: Container[int]) -> list[int]:
    """The columns that are not read, and that hold names or venues."""

    def holds_labels(position: int) -> bool:
        if normalised(table.names[position]) in (*VENUE.split(), "publisherid"):
            return True
        cells = table.sample(position)
        return _mostly(cells, _is_name) and not _mostly(cells, parse_side)

    spare = [at for at, name in enumerate(table.names) if name and at not in used]
    return [at for at in spare if table.may_hold_text(at) and holds_labels(at)]


def spare_codes(table: Table, used: Container[int]) -> list[int]:
    """The columns that are not read, and that hold whole numbers which recur, as a security's id does."""
    samples = {at: table.sample(at) for at, name in enumerate(table.names) if name and at not in used}
    return [at for at, cells in samples.items() if all(map(str.isdecimal, cells)) and len(set(cells)) < len(cells) / 2]


def telling_column(batch: RawRows, stamps: Stamps, close: int, labels: list[int]) -> int | None:
    """The column of labels that tells instruments apart: rows share their stamps, but not within one label."""
    if len(np.unique(stamps.us)) > _MOSTLY_ONE_A_STAMP * len(stamps.us):
        return None
    rows = pd.DataFrame({at: distinct(batch.columns[at])[0] for at in (close, *labels)})
    rows = rows.assign(stamp=stamps.us)[~stamps.bad].drop_duplicates()
    if not rows.drop_duplicates(["stamp", close]).duplicated("stamp").any():
        return None
    recurring = [at for at in labels if rows[at].nunique() < len(rows)]  # and no row's own id
    return next((at for at in recurring if not rows.duplicated(["stamp", at]).any()), None)


def _split_prefixes(table: Table, vocabulary: Vocabulary) -> None:
    """Where no column is the close, ``BTCUSD_close`` or ``Close_AAPL`` is, for the instrument that it names."""
    if table.tickers or "close" in map(vocabulary.role, table.names) or "close" in (vocabulary.hints.columns or {}):
        return
    for pattern in _AFFIXED:
        matches = [None if vocabulary.role(name) else pattern.fullmatch(name) for name in table.names]
        owners = {m["owner"] for m in matches if m and vocabulary.role(m["field"]) == "close"}
        owners = {owner for owner in owners if not _QUALIFIER.search(owner)}
        if owners:
            matches = [m if m and m["owner"] in owners and vocabulary.role(m["field"]) else None for m in matches]
            table.names = [m["field"] if m else name for m, name in zip(matches, table.names, strict=True)]
            if len(owners) > 1 or not owners.pop().islower():  # "bar_close" names no instrument
                table.tickers = [m["owner"] if m else "" for m in matches]
            return


def _add_unnamed(table: Table, found: dict[str, int], positions: list[int], *, wants_instrument: bool) -> None:
    """An index that was saved without its name holds the stamps, or the instruments."""
    for position in positions:
        if position in found.values() or not UNNAMED.fullmatch(normalised(table.names[position])):
            continue
        if "datetime" in found and ("instrument" in found or not wants_instrument):
            return
        cells = table.sample(position)
        if _mostly(cells, _is_stamp):
            if "datetime" not in found:
                found["date" if "time" in found and "date" not in found else "datetime"] = position
        elif wants_instrument and table.names[position].lower() != "x" and _mostly(cells, _is_name):
            found.setdefault("instrument", position)


def _by_shape(table: Table) -> dict[str, int]:
    """A name and the stamp in either order, then four prices and the volume. The highs and lows must bear it out."""
    samples = [table.sample(position) for position in range(len(table.names))]
    found: dict[str, int] = {}
    numbers: list[int] = []
    for position, cells in enumerate(samples):
        follows_date = position - 1 == found.get("date")
        is_clock = _mostly(cells, _CLOCK.fullmatch) or (follows_date and _is_digit_clock(samples, position))
        is_repeated_code = position == 0 and len(set(cells)) < len(cells)
        if not numbers and "date" not in found and _mostly(cells, _is_stamp):
            found["date"] = position
        elif not numbers and is_clock:
            found.setdefault("time", position)
        elif _mostly(cells, _is_name) or (is_repeated_code and _mostly(samples[1], _is_stamp)):
            found.setdefault("instrument", position)
        elif cells and found.keys() & _STAMPS:
            numbers.append(position)
    values = _numbers(table, numbers[:5])
    if len(numbers) < 4 or not len(values):
        return found
    for order in _PRICE_ORDERS:
        prices = dict(zip(order, values.T, strict=False))
        inner = np.stack([np.where(prices["open"] == 0, prices["close"], prices["open"]), prices["close"]])
        if np.mean((prices["high"] >= inner.max(axis=0)) & (prices["low"] <= inner.min(axis=0))) >= 0.8:
            if len(numbers) > 5 and np.all(np.abs(values[:, 4] / np.maximum(prices["close"], 1e-12) - 0.8) < 0.25):
                return found  # a fifth price, such as an adjusted close: the volume could be anywhere
            return found | dict(zip((*order, "volume"), numbers, strict=False))
    return found


def _numbers(table: Table, positions: list[int]) -> Floats:
    rows = []
    columns = [table.sample(position) for position in positions]
    whole_rows = [[row[at] for at in positions] for row in table.first_rows or () if len(row) >= len(table.names)]
    for cells in whole_rows or zip(*columns, strict=False):
        try:
            rows.append([float(_with_point(cell)) for cell in cells])
        except ValueError:
            continue
    return np.array(rows)


def _with_point(cell: str) -> str:
    """Good enough to compare the prices of one row, which are all written alike."""
    cell = re.sub(r"[\s'$]", "", cell)
    return re.sub(r"[.,](?=.*[.,])", "", cell).replace(",", ".")


def _mostly(cells: list[str], test: Callable[[str], object]) -> bool:
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)


def _is_stamp(cell: str) -> bool:
    return bool(_EPOCH.fullmatch(cell)) or looks_like_day(cell)


def _is_name(cell: str) -> bool:
    return not count_values([cell]) or bool(re.fullmatch(r"\d+\.[A-Za-z]+|0\d{3,5}", cell))


def _is_digit_clock(samples: list[list[str]], position: int) -> bool:
    """0930 or 93000 after a date. A daily file has a new date on each row, and a price there."""
    dates, cells = samples[position - 1 : position + 1]
    if any(":" in date or len(date) > len("2024-01-31") for date in dates):  # they have their times already
        return False
    repeats = len(set(dates)) < len(dates) or (len(dates) == 1 and len(samples) > 6)
    return repeats and _mostly(cells, re.compile(r"\d{1,9}").fullmatch)
