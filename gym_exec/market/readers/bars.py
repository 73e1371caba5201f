"""Bars from files or a DataFrame, as validated chunks."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import DataError
from gym_exec.market.readers.hints import ReadHints
from gym_exec.market.readers.report import ReadReport


def load(path: Path) -> pd.DataFrame:
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, dtype={"instrument": str})


class BarSource:
    def __init__(self, source: Any, hints: ReadHints) -> None:
        self.hints, self.report = hints, ReadReport()
        self._frame = source if isinstance(source, pd.DataFrame) else None
        self.files: list[Path] = []
        for item in [] if self._frame is not None else source if isinstance(source, list) else [source]:
            found = sorted(Path(item).iterdir() if Path(item).is_dir() else map(Path, glob.glob(str(item))))  # noqa: PTH207
            if not found:
                raise DataError(f"{item}: no such file.")
            self.files += found
        self.bytes_read, self.bytes_total = 0, sum(path.stat().st_size for path in self.files)

    def where(self, file: int, line: int) -> str:
        return f"{self.files[file]}, line {line}" if self.files else f"row {line}"

    def chunks(self) -> Iterator[pd.DataFrame]:
        if self._frame is not None:
            yield self._clean(self._frame.reset_index(), 0, "bars")
        for file, path in enumerate(self.files):
            self.bytes_read += path.stat().st_size
            yield self._clean(load(path), file, path.stem)

    def _clean(self, raw: pd.DataFrame, file: int, name: str) -> pd.DataFrame:
        for column in ("datetime", "close", "volume"):
            if column not in raw:
                raise DataError(f"{name}: there is no {column} column.")
        numbers = ["close", "volume", "open", "high", "low", "vwap", "bid", "ask", *self.hints.extra_columns]
        out = raw[[column for column in dict.fromkeys(numbers) if column in raw]].astype("float64")
        out.insert(0, "datetime", pd.to_datetime(raw["datetime"]).dt.as_unit("us"))
        out.insert(0, "instrument", raw["instrument"].astype(str) if "instrument" in raw else name)
        out["instrument"] = out["instrument"].astype("category")
        out["file"], out["line"] = np.int32(file), np.arange(len(out)) + (2 if self.files else 0)
        bad = ~((out["close"] > 0) & (out["volume"] >= 0))
        if bad.any():
            raise DataError(f"{self.where(file, out['line'][bad].iloc[0])}: bad close or volume.")
        self.report.rows += len(out)
        return out

    def sorted_unique(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.astype({"instrument": "category"}).sort_values(["instrument", "datetime"], ignore_index=True)
        if frame.duplicated(["instrument", "datetime"]).any():
            raise DataError("Duplicate bars.")
        return frame
