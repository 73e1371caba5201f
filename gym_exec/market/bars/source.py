"""Bars from files or a DataFrame: as checked chunks of bounded size, or all at once."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import DataError
from gym_exec.market.bars import duplicates, trades
from gym_exec.market.bars.qlib import qlib_folders
from gym_exec.market.bars.rows import PRICES, Arrays, BarReader
from gym_exec.market.read.hints import COLUMN_NAMES, ReadHints
from gym_exec.market.read.names import BARS, Vocabulary
from gym_exec.market.read.source import TableSource
from gym_exec.market.read.stamps import datetime_column
from gym_exec.market.read.table import ColumnBuffer
from gym_exec.market.vendors.layouts import bar_files


def read_bars(path: Any, **hints: Any) -> pd.DataFrame:
    """Read bars as they were downloaded or saved. Trades are made into bars, and tables of quotes give a bid and ask.

    Args:
        path: A file, a folder, a glob, a list of those, a Qlib data folder or a DataFrame.
        **hints: Only for what the files leave open; an error names the one that it needs. They are ``dayfirst``,
            ``yearfirst``, ``decimal``, ``encoding``, ``columns``, ``instrument``, ``price_scale``, ``volume_unit``,
            ``bar_seconds``, ``extra_columns``, ``on_bad_rows``, ``trust_pickles``, ``timezone`` and ``bar_label``.

    Returns:
        Every bar, sorted by ``instrument`` and ``datetime``, with ``close``, ``volume`` and, where known, ``open``,
        ``high``, ``low``, ``vwap``, ``bid`` and ``ask``. Stamps are as written: naive ones stay naive, and those with
        offsets or in epoch time are in UTC. ``attrs["dropped"]`` counts the rows left out, by reason, and
        ``attrs["notes"]`` says what was assumed or converted.

    Raises:
        DataError: A file cannot be read, is ambiguous or has a bad row. The message names the file and the line.
    """
    source = BarSource(path, ReadHints.from_kwargs(**hints))
    frame = source.tidy(next(source.chunks(rows=None)))
    if frame.empty:
        raise source.no_bars_error()
    frame = frame.drop(columns=["file", "line", "utc_offset_s"], errors="ignore")
    names = frame["instrument"].cat
    frame["instrument"] = names.categories.array.take(names.codes.to_numpy())
    frame.attrs = {"dropped": dict(source.report.dropped), "notes": source.report.notes}
    for sentence in source.report.warnings:
        warnings.warn(sentence, stacklevel=2)
    source.report.warn_of_bad_rows(source.name if source.files else "the table")
    return frame


class BarSource:
    """A file, folder, glob, list of those, Qlib folder or DataFrame of bars."""

    def __init__(self, source: Any, hints: ReadHints) -> None:
        as_given = str(source) if isinstance(source, str | os.PathLike) else None
        if isinstance(source, str | os.PathLike) and (qlib := qlib_folders(source)) and qlib.backtest:
            source = qlib.backtest
        self._tables = TableSource(source, Vocabulary(BARS, hints), bar_files)
        self.hints = hints
        self.files: list[Path] = self._tables.files
        self.name = as_given or (self._tables.name if self.files else "The table of bars")
        """The source as the user knows it, to open a message with."""
        self.report = self._tables.report
        self.bytes_total = self._tables.bytes_total

    @property
    def bytes_read(self) -> int:
        return self._tables.bytes_read

    def where(self, file: int, line: int) -> str:
        """A row's place, for an error, from its ``file`` and ``line``."""
        return self._tables.where(file, line)

    def chunks(self, rows: int | None) -> Iterator[pd.DataFrame]:
        """Checked bars in the order of the files, about ``rows`` at a time. Each pass starts the report afresh.

        All chunks have the same zone. A column that only some files have may be absent from a chunk.
        """
        reader, pending = BarReader(self._tables), ColumnBuffer()
        for arrays in reader:
            self.report.rows += len(arrays["line"])
            pending.append(arrays, 2 * rows if rows else self._expected_rows())
            if rows is not None and pending.size >= rows:
                yield self._frame(pending.columns(), reader)
                pending = ColumnBuffer()
        if not self.report.rows:
            raise self.no_bars_error()
        if pending.size:
            yield self._frame(pending.columns(), reader)

    def _expected_rows(self) -> int:
        """A generous guess from the share read so far, within bounds in case the first file is unlike the others."""
        return min(int(1.5 * self.report.rows * self.bytes_total / max(self.bytes_read, 1)), self.bytes_total, 1 << 25)

    @property
    def trade_bar_seconds(self) -> int | None:
        """The length of the bars, if they are made from trades."""
        return (self.hints.bar_seconds or trades.DEFAULT_BAR_SECONDS) if self.report.has_trades else None

    def tidy(self, frame: pd.DataFrame) -> pd.DataFrame:
        """All rows of some instruments, as one row for each bar, by instrument and time."""
        frame, quotes = duplicates.in_order(frame), None
        if "bid" in frame and (is_quote := frame["close"].isna()).any():
            if "close" not in self.report.columns:
                raise DataError(f"{self.name}: holds only quotes. Read them together with the bars or trades.")
            frame, quotes = frame[~is_quote].reset_index(drop=True), frame[is_quote]
        if (seconds := self.trade_bar_seconds) and len(frame):
            self.report.bar_label = label = "end" if self.hints.bar_label == "end" else "start"
            frame = trades.as_bars(frame, seconds, label, self.report)
            quotes = None if quotes is None else quotes.assign(datetime=trades.bar_stamps(quotes, seconds, label))
        else:
            frame = duplicates.without_repeats(frame, self._tables)
        return frame if quotes is None else trades.with_quotes(frame, quotes, self.report)

    def describe(self) -> dict[str, str]:
        """What has been read so far, for people."""
        report = self.report
        return {
            "source": self.name + (f" ({report.vendor} layout)" if report.vendor else ""),
            "rows": f"{report.rows:,}",
            "columns": ", ".join(
                ours if ours == theirs else f"{ours} = {theirs}"
                for ours, theirs in sorted(report.columns.items(), key=lambda item: _rank(item[0]))
            ),
        }

    def no_bars_error(self) -> DataError:
        dropped = "; ".join(f"{reason}: {count:,}" for reason, count in self.report.dropped.most_common())
        return DataError(f"{self.name} holds no bars" + (f": every row was left out ({dropped})." if dropped else "."))

    def _frame(self, arrays: Arrays, reader: BarReader) -> pd.DataFrame:
        codes = arrays["instrument"]
        is_present = np.zeros(len(reader.instruments), bool)
        is_present[codes] = True
        present = sorted(np.flatnonzero(is_present).tolist(), key=reader.instruments.__getitem__)
        ranks = np.zeros(len(reader.instruments), np.min_scalar_type(-len(present) - 1))
        ranks[present] = np.arange(len(present))
        columns = {
            "instrument": pd.Categorical.from_codes(ranks[codes], pd.Index([reader.instruments[c] for c in present])),
            "datetime": datetime_column(arrays["datetime"], reader.zone),
        }
        extras = (f"extra {name}" for name in self.hints.extra_columns)
        names = ("close", "volume", *PRICES, *extras, "utc_offset_s", "file", "line")
        columns |= {name.removeprefix("extra "): arrays[name] for name in names if name in arrays}
        return pd.DataFrame(columns, copy=False)


def _rank(column: str) -> int:
    return (*COLUMN_NAMES, column).index(column)
