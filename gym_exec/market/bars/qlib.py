"""Qlib's daily order data: where its folders are, and its features. Its bars and orders are read like any table."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec.errors import DataError
from gym_exec.market.read.archives import Member
from gym_exec.market.read.columnar import frame_table
from gym_exec.market.read.dates import DAY_US
from gym_exec.market.read.files import find_files, is_hidden, stem
from gym_exec.market.read.hints import ReadHints
from gym_exec.market.read.names import SPLITS, Vocabulary
from gym_exec.market.read.pickles import load_frame
from gym_exec.market.read.rows import Rows, TableReader
from gym_exec.market.read.source import TableSource, opened


class QlibFolders(NamedTuple):
    backtest: Path | None
    order: Path | None
    """Holds ``.pkl.target`` files, or the folders ``train``, ``valid`` and ``test`` that do."""


def qlib_folders(root: str | os.PathLike[str]) -> QlibFolders | None:
    """The folders of a Qlib root: one whose sub-folders hold ``.pkl.backtest`` or ``.pkl.target`` files."""
    root = Path(os.path.expanduser(root))  # noqa: PTH111
    try:
        folders = sorted(path for path in root.iterdir() if path.is_dir() and not is_hidden(path.name))
    except (OSError, ValueError):
        return None

    def holding(*patterns: str) -> list[Path]:
        return [folder for folder in folders if any(next(folder.glob(pattern), None) for pattern in patterns)]

    def the_one(found: list[Path], usual: str) -> Path | None:
        return root / usual if root / usual in found else found[0] if len(found) == 1 else None

    backtest = the_one(holding("*.pkl.backtest"), "backtest")
    orders = [
        folder for folder in holding("*.pkl.target", "*/*.pkl.target") if folder.name not in ("train", "valid", "test")
    ]
    if backtest is None and root / "order" not in orders:
        return None
    return QlibFolders(backtest, the_one(orders, "order"))


def read_qlib_features(
    folder: str | os.PathLike[str], hints: ReadHints, zone: str | None
) -> Iterator[tuple[str, NDArray[np.datetime64], NDArray[np.float32]]]:
    """For each instrument: its name, its stamps in order, and a row of features for each. NaN is left as it is.

    The stamps are days, or times if there is a row for each bar. Times are moved to ``zone``, the exchange's, as the
    bars' are.
    """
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


def _features(
    frame: pd.DataFrame, member: Member, hints: ReadHints, zone: str | None
) -> Iterator[tuple[str, NDArray[np.datetime64], NDArray[np.float32]]]:
    vocabulary = Vocabulary(
        {ours: SPLITS[ours] for ours in ("instrument", "date")},
        ReadHints(dayfirst=hints.dayfirst, yearfirst=hints.yearfirst, timezone=hints.timezone),
    )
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
    if "date" not in columns and table.names and not table.names[-1]:  # an index with no names: the day comes last
        columns = {"date": len(table.names) - 1} | ({"instrument": 0} if len(table.names) > 1 else {})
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
