"""Qlib's feature folders: a row for each instrument and day, or for each bar. A day's must be masked while it runs."""

import functools
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec._arguments import as_list
from gym_exec._arrays import Ints
from gym_exec.errors import ArgumentError, DataError
from gym_exec.market.bars.market import Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.hours import date_text
from gym_exec.market.read.archives import Member
from gym_exec.market.read.columnar import frame_table
from gym_exec.market.read.dates import DAY_US
from gym_exec.market.read.files import find_files, stem
from gym_exec.market.read.hints import RESERVED_NAMES, IfPresent, ReadHints
from gym_exec.market.read.names import SPLITS, Vocabulary
from gym_exec.market.read.pickles import load_frame
from gym_exec.market.read.rows import Rows, TableReader
from gym_exec.market.read.source import TableSource, opened

_QLIB_FIELDS = 6
_Features = tuple[str, NDArray[np.datetime64], NDArray[np.float32]]  # an instrument, its stamps and a row for each


@dataclass(frozen=True)
class FeatureFolder:
    path: Path
    matrix: NDArray[np.float32]
    index: Ints  # for each of the market's rows, its row of the matrix, or -1
    n_fields: int | None  # of each bar, if known; a row goes by day (today first), bar and field

    def rows(self, market: Market, rows: Ints) -> Ints:
        index = self.index[rows]
        if (index < 0).any():
            day = market.days[rows[index.argmin()]]
            raise DataError(
                f"{self.path} has no features for {market.instruments[day['instrument']]} on {date_text(day['date'])}. "
                "Add them, or leave out that day's order."
            )
        return index

    def visible_from(self, n_bars: int) -> Ints | None:
        """For each column, how many of today's bars must have closed before it shows; None if that cannot be told."""
        width = self.matrix.shape[1]
        if width % n_bars:
            return None
        # Unless told, it may be today alone, or today and any number of earlier days: hide what any of these would.
        per_bar = width // n_bars
        layouts = [self.n_fields] if self.n_fields else [n for n in range(1, per_bar + 1) if per_bar % n == 0]
        bars = np.array([np.arange(width) // n_fields for n_fields in layouts])
        return np.asarray(np.where(bars < n_bars, bars + 1, 0).max(axis=0))


def is_folder(feature: Any, market: Market | None = None) -> bool:
    """Otherwise it is the name of a column of the bars. A column that ``market`` has wins over a folder of its name."""
    if not isinstance(feature, str):
        return True
    is_column = market is not None and feature in market.columns and feature != "forecast"
    return not is_column and (_is_path(feature) or Path(feature).is_dir())


def keeping_signals(options: MarketOptions, features: Any) -> MarketOptions:
    """The options under which the bars keep the columns that ``features`` names."""
    names = [feature for feature in as_list(features) if isinstance(feature, str) and not _is_path(feature)]
    signals = [
        IfPresent(name) if is_folder(name) else name
        for name in names
        if not (is_folder(name) and name in RESERVED_NAMES)
    ]
    return replace(options, hints=replace(options.hints, extra_columns=(*options.hints.extra_columns, *signals)))


def _is_path(text: str) -> bool:
    return "/" in text or os.sep in text


def load_feature_folder(market: Market, feature: Any, hints: ReadHints) -> FeatureFolder:
    """``feature`` is a path, or ``{"path": ..., "shape": [days, bars, fields]}``."""
    given = feature if isinstance(feature, Mapping) else {"path": feature}
    if given.keys() - {"shape"} != {"path"} or not isinstance(given["path"], str | os.PathLike):
        raise ArgumentError(
            f"features holds {feature!r}. Give a column's name, a folder, or {{'path': ..., 'shape': [2, 240, 6]}}."
        )
    path = Path(given["path"]).expanduser()
    index, blocks, count = np.full(len(market.days), -1), [], 0
    shape = given.get("shape")
    hints = replace(hints, timezone=hints.timezone or market.built_with.get("timezone"))
    for instrument, dates, matrix in _read_folder(path, hints, market.timezone):
        if dates.dtype != "datetime64[D]":
            shape = shape or [1, market.n_bars, matrix.shape[1]]
            dates, matrix = _by_day(market, dates, matrix, path)
        rows = market.find_rows([instrument] * len(dates), dates.astype(np.int64))
        blocks.append(np.nan_to_num(matrix[rows >= 0], nan=0.0, posinf=0.0, neginf=0.0))
        index[rows[rows >= 0]] = count + np.arange(len(blocks[-1]))
        count += len(blocks[-1])
    if not count:
        raise DataError(f"{path} has no features for any instrument and day of the bars. Check the folder.")
    if len({block.shape[1] for block in blocks}) > 1:
        raise DataError(f"{path}: some files have a row for each day, and others one for each bar. Give one kind.")
    matrix = np.concatenate(blocks)
    matrix.flags.writeable = False
    return FeatureFolder(path, matrix, index, _count_fields(shape, matrix.shape[1], market.n_bars, path))


def _by_day(
    market: Market, stamps: NDArray[np.datetime64], matrix: NDArray[np.float32], path: Path
) -> tuple[NDArray[np.datetime64], NDArray[np.float32]]:
    """Rows that are stamped as the bars are, as one row a day. Of several in one bar, the last stands."""
    places = market.hours.locate(stamps.astype(np.int64))
    is_inside = places.bars >= 0
    # Stamped at their ends beside bars stamped at their starts, rows would show late; the other way round, too early.
    if market.hours.bar_label == "end" and is_inside.any() and not (places.bars == market.n_bars - 1).any():
        earlier = market.hours.locate(stamps.astype(np.int64) + market.bar_seconds)
        if (earlier.bars >= 0).sum() > is_inside.sum():
            raise DataError(
                f"{path}: its rows are stamped at their starts, and the bars at their ends. Stamp both alike."
            )
    dates, rows = np.unique(places.dates[is_inside], return_inverse=True)
    days = np.zeros((len(dates), market.n_bars, matrix.shape[1]), np.float32)
    days[rows, places.bars[is_inside]] = matrix[is_inside]
    return dates.astype("datetime64[D]"), days.reshape(len(dates), market.n_bars * matrix.shape[1])


def _count_fields(given: Any, width: int, n_bars: int, path: Path) -> int | None:
    if given is None:
        return _QLIB_FIELDS if width == 2 * n_bars * _QLIB_FIELDS else None
    is_sound = isinstance(given, list | tuple) and len(given) == 3 and all(isinstance(size, int) for size in given)
    if not is_sound or given[1] != n_bars or np.prod(given) != width or min(given) < 1:
        raise ArgumentError(
            f"{path}: shape={given!r} must be [days, {n_bars}, fields], with a product of {width}, the row's width."
        )
    return int(given[2])


def warn_of_unknown_layout(folder: FeatureFolder, n_bars: int) -> None:
    width = folder.matrix.shape[1]
    if folder.n_fields is None and width != n_bars:
        remedy = (
            f"the previous day's row is shown. To see today's past, give a row for the {n_bars} bars of the day"
            if width % n_bars
            else "it is taken to go by day (today first), bar and field (in another order it would show the future), "
            "and some of the past is hidden too. To see all of it, pass "
            f"features={{'path': ..., 'shape': [days, {n_bars}, fields]}}"
        )
        warnings.warn(
            f"{folder.path}: a row of {width} features does not say which bars it describes, so {remedy}.",
            stacklevel=2,
        )


def _read_folder(folder: Path, hints: ReadHints, zone: str | None) -> Iterator[_Features]:
    """The stamps are days, or times if there is a row for each bar. Times are moved to ``zone``, the exchange's."""
    files = [path for path in find_files(folder)[0] if path.suffix in (".pkl", ".pickle")]
    if not files:
        raise DataError(f"{folder}: holds no feature files, which are named <instrument>.pkl.")
    seen: dict[str, Path] = {}
    width = None
    for path in files:
        with opened(path) as member:
            frame = load_frame(member, trusted=hints.trust_pickles)
        for name, days, matrix in _features(frame, member, hints, zone) if len(frame) else ():
            if name in seen:
                raise DataError(f"{path}: holds features of {name}, and so does {seen[name]}. Give one folder of them.")
            width = matrix.shape[1] if width is None else width
            if matrix.shape[1] != width:
                other = next(iter(seen.values()))
                raise DataError(f"{path}: has {matrix.shape[1]} features in a row, but {other} has {width}.")
            seen[name] = path
            yield name, days, matrix


def _features(frame: pd.DataFrame, member: Member, hints: ReadHints, zone: str | None) -> Iterator[_Features]:
    on_stamps = ReadHints(dayfirst=hints.dayfirst, yearfirst=hints.yearfirst, timezone=hints.timezone)
    vocabulary = Vocabulary({ours: SPLITS[ours] for ours in ("instrument", "date")}, on_stamps)
    labels = frame.columns.tolist()
    key_labels = [label for label in labels if label in ("instrument", "datetime", "date")]
    names, days = _keys(frame[key_labels], member, vocabulary, zone)
    features = sorted((label for label in labels if label not in key_labels), key=_natural)
    if not features:
        raise DataError(f"{member.name}: has no feature columns.")
    try:
        with np.errstate(over="ignore"):
            matrix = (frame if features == labels else frame[features]).to_numpy(np.float32, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise DataError(f"{member.name}: a feature is not a number ({error!s:.100}).") from None
    for name in np.unique(names):
        rows = np.flatnonzero(names == name)
        rows = rows[np.argsort(days[rows], kind="stable")]
        if (twice := days[rows][1:] == days[rows][:-1]).any():
            first, second = rows[twice.argmax() :][:2]
            raise DataError(f"{member.name}, rows {first} and {second}: both are {name} on {days[first]}. Remove one.")
        yield str(name), days[rows], np.ascontiguousarray(matrix[rows])


def _keys(
    keys: pd.DataFrame, member: Member, vocabulary: Vocabulary, zone: str | None
) -> tuple[NDArray[np.str_], NDArray[np.datetime64]]:
    source, table = TableSource(keys, vocabulary), frame_table(keys, vocabulary, member.name, member.path)
    columns = vocabulary.match(table)
    if "datetime" in table.names and table.names.count("date") == 1:  # indexed like the bars: by both
        columns["date"] = table.names.index("datetime")
    if "date" not in columns:
        raise table.error("has no days. Index it by instrument and datetime, with a row a day.")
    reader, names, parts = TableReader(source, table, columns), [], []
    for batch in source.batches(table, list(columns.values())):
        rows = Rows(reader, batch)
        stamps = rows.stamps("date")
        codes, texts = rows.instruments(stem(member.path.name))
        if stamps.bad.any() or None in texts:
            row = int((~rows.is_sound()).argmax())
            raise DataError(f"{rows.where(rows.lines[row])}: the day or the instrument is missing or unreadable.")
        names.append(np.array(texts)[codes])
        parts.append(stamps)
    us = np.concatenate([stamps.wall_us() for stamps in parts])
    has_bars = len(np.unique(us % DAY_US)) > 1
    if has_bars:
        us = np.concatenate([stamps.exchange_us(vocabulary.hints.timezone, zone) for stamps in parts])
    return np.concatenate(names), us.astype("M8[us]").astype("M8[s]" if has_bars else "M8[D]")


@functools.lru_cache(maxsize=1 << 16)  # every file has the same thousands of names
def _natural(label: object) -> tuple[int, ...]:
    """Sorts FEATURE_2 before FEATURE_10. Columns that are not numbered so keep their order."""
    match = re.fullmatch(r"(?:feature_?)?(\d+)", str(label), re.IGNORECASE)
    return (0, int(match[1])) if match else (1,)
