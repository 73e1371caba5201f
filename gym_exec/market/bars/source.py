"""Bars from files or a DataFrame: as checked chunks of bounded size, or all at once."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import DataError
from gym_exec.market.bars.reader import BarReader
from gym_exec.market.bars.rows import BarRows, tidy
from gym_exec.market.read.hints import COLUMN_NAMES, ReadHints
from gym_exec.market.read.names import BARS, Vocabulary
from gym_exec.market.read.stamps import datetime_column
from gym_exec.market.read.table import ColumnBuffer
from gym_exec.market.vendors.files import VendorSource, qlib_folders


def read_bars(path: Any, **hints: Any) -> pd.DataFrame:
    """Read bars as they were downloaded or saved. Trades are made into bars, and tables of quotes give a bid and ask.

    Args:
        path: A file, a folder, a glob, a list of those, a Qlib data folder or a DataFrame.
        **hints: Only for what the files leave open, such as ``dayfirst``; an error names the one that it needs. The
            manual's page "Reading files" lists them.

    Returns:
        Every bar, sorted by ``instrument`` and ``datetime``, with ``close``, ``volume`` and, where known, ``open``,
        ``high``, ``low``, ``vwap``, ``bid`` and ``ask``. Stamps are as written: naive ones stay naive, and those with
        offsets or in epoch time are in UTC. ``attrs["dropped"]`` counts the rows left out, by reason, and
        ``attrs["notes"]`` says what was assumed or converted.

    Raises:
        DataError: A file cannot be read, is ambiguous or has a bad row. The message names the file and the line.
    """
    source = BarSource(path, ReadHints.from_kwargs(**hints))
    rows = source.all_rows()
    if not len(rows):
        raise source.no_bars_error()
    keys = {
        "instrument": pd.Index(rows.instruments).array.take(rows.codes),
        "datetime": datetime_column(rows.us, rows.facts.own_zone),
    }
    frame = pd.DataFrame({**keys, **rows.values}, copy=False)
    frame.attrs = {"dropped": dict(source.report.dropped), "notes": source.report.notes}
    for sentence in source.warnings:
        warnings.warn(sentence, stacklevel=2)
    source.report.warn_of_bad_rows(source.name if source.files else "the table")
    return frame


class BarSource(VendorSource):
    """A file, folder, glob, list of those, Qlib folder or DataFrame of bars."""

    def __init__(self, source: Any, hints: ReadHints) -> None:
        self._as_given = str(source) if isinstance(source, str | os.PathLike) else None
        if isinstance(source, str | os.PathLike) and (qlib := qlib_folders(source)) and qlib.backtest:
            source = qlib.backtest
        super().__init__(source, Vocabulary(BARS, hints), for_bars=True)
        self.spare_labels: dict[str, bool] = {}
        """The columns of text that were not read, any of which might tell instruments apart."""

    @property
    def name(self) -> str:
        """The source as the user knows it, to open a message with."""
        return self._as_given or (super().name if self.files else "The table of bars")

    @property
    def warnings(self) -> list[str]:
        return [*self.report.warnings, *(f"{self.name}: {note}" for note in self.report.omissions)]

    def chunks(self, rows: int | None) -> Iterator[BarRows]:
        """Checked rows in the order of the files, about ``rows`` at a time. Each pass starts the report afresh.

        A column that only some files have may be absent from a chunk. The last chunk's facts hold for them all.
        """
        reader, pending = BarReader(self, self.spare_labels), ColumnBuffer()
        for arrays in reader:
            if rows is not None and pending.size >= rows:
                yield reader.as_rows(pending.columns())
                pending = ColumnBuffer()
            self.report.rows += len(arrays["line"])
            pending.append(arrays, 2 * rows if rows else self._expected_rows())
        if not reader.has_closes and (pending.size or reader.has_depth):
            raise DataError(f"{self.name}: holds only quotes. Read them together with the bars or trades.")
        if not pending.size:
            raise self.no_bars_error()
        yield reader.as_rows(pending.columns())

    def all_rows(self) -> BarRows:
        return self.tidy(next(self.chunks(rows=None)))

    def _expected_rows(self) -> int:
        """A generous guess from the share read so far, within bounds in case the first file is unlike the others."""
        return min(int(1.5 * self.report.rows * self.bytes_total / max(self.bytes_read, 1)), self.bytes_total, 1 << 25)

    def tidy(self, rows: BarRows) -> BarRows:
        """All rows of some instruments, as one row for each bar, by instrument and time."""
        if self.left_out:
            rows = rows.take(~np.isin(rows.instruments, list(self.left_out))[rows.codes])
        return tidy(rows, self, self.spare_labels)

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


def _rank(column: str) -> int:
    return (*COLUMN_NAMES, column).index(column)
