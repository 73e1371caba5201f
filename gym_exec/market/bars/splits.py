"""Tables of stock splits."""

import re
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import DataError
from gym_exec.market.read.dates import DAY_US
from gym_exec.market.read.hints import ReadHints
from gym_exec.market.read.names import SPLITS, Vocabulary, require
from gym_exec.market.read.rows import Rows, TableReader
from gym_exec.market.read.small_tables import Columns, read_whole
from gym_exec.market.read.source import TableSource

_NUMBER = r"(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
_RATIO = re.compile(rf"{_NUMBER}(?:\s*(?:[:/：]|[- ]?for[- ]?|-to-| to )\s*{_NUMBER})?", re.IGNORECASE)  # noqa: RUF001


def read_splits(source: Any, hints: ReadHints) -> pd.DataFrame:
    """Splits: ``instrument``, ``date`` (the first day at the new price), ``ratio`` and ``where``.

    The ratio is new shares per old one, written as 7, "7:1", "7/1" or "7-for-1". A split listed twice counts once.
    """
    frame = read_whole(TableSource(source, Vocabulary(SPLITS, hints)), _prepare, _convert)
    frame = frame.drop_duplicates(["instrument", "date", "ratio"], ignore_index=True)
    clashes = frame[frame.duplicated(["instrument", "date"], keep=False)].sort_values(["instrument", "date"])
    if len(clashes):
        first, second = clashes.iloc[0], clashes.iloc[1]
        raise DataError(
            f"{first['where']} and {second['where']} give {first['instrument']} different ratios on "
            f"{first['date']:%Y-%m-%d} ({first['ratio']:g} and {second['ratio']:g}). Remove one."
        )
    return frame


def _prepare(reader: TableReader) -> None:
    require(reader.table, reader.columns, "date", "ratio")


def _convert(reader: TableReader, rows: Rows) -> Columns:
    midnight = rows.stamps("date").wall_us() // DAY_US * DAY_US
    codes, ratios = rows.labels("ratio", _ratio, 'is not new shares per old one, such as 7, "7:1" or "1-for-10"')
    return {"date": midnight.view("M8[us]"), "ratio": np.array(ratios, float)[codes]}


def _ratio(text: str) -> float | None:
    match = _RATIO.fullmatch(text.strip())
    if not match or re.search(r"(?<![\d.,])[1-9]\d{0,2},\d{3}(?!\d)", text):  # 1,000 could be one or a thousand
        return None
    new, old = (float(part.replace(",", ".")) for part in match.groups("1"))
    return new / old if 0 < new < np.inf and 0 < old < np.inf else None
