"""Whose file this is, and which files and folders of a vendor's download hold what."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from gym_exec.market.read.files import is_hidden, stem, without_qlib_extras
from gym_exec.market.read.table import Table
from gym_exec.market.vendors.table import LEAN_BESIDE_TICKS, NO_VENDOR, VENDORS, YFINANCE, BarLayout, BookLayout, Vendor

_LONGEST_SHAPE = 1000  # characters; the patterns could take long over more


class BarFile(NamedTuple):
    vendor: Vendor = NO_VENDOR
    layout: BarLayout = BarLayout()
    instrument: str | None = None
    """Where the vendor's way of naming files gives it."""


def recognise_bars(table: Table) -> BarFile:
    if table.path is None:
        return BarFile()
    if table.tickers and table.names[0] in ("Datetime", "Date") and {"Close", "Volume"} <= set(table.names):
        return BarFile(YFINANCE, YFINANCE.bars[0])
    shape = ",".join(table.names if any(table.names) else next(iter(table.first_rows or []), [])).lower()
    if len(shape) >= _LONGEST_SHAPE:
        return BarFile()
    path = table.path.as_posix()
    for vendor in VENDORS:
        for layout in vendor.bars:
            if re.fullmatch(layout.shape, shape) and (match := re.search(layout.path, path)):
                instrument = match.groupdict().get("instrument")
                if contract := match.groupdict().get("contract"):
                    instrument = f"{instrument}{contract}"
                    table.path = table.path.with_name(table.path.name.replace(contract, ""))  # an expiry is no date
                return BarFile(
                    vendor, layout, instrument.upper() if instrument and instrument.islower() else instrument
                )
    return BarFile()


def recognise_bare_book(table: Table) -> tuple[Vendor, BookLayout] | None:
    """For a table with no header."""
    if table.path is None:
        return None
    name = re.sub(r" \(\d+\)$", "", stem(table.path.name))  # a browser numbers a second download
    for vendor in VENDORS:
        if layout := vendor.book_layout(table.path, name, len(table.names)):
            return vendor, layout
    return None


def vendor_of_book(normalised_names: list[str]) -> Vendor:
    for vendor in VENDORS:
        if vendor.book_header and set(vendor.book_header) <= set(normalised_names):
            return vendor
    return NO_VENDOR


def bar_files(files: list[Path]) -> list[Path]:
    """Without what vendors keep beside their bars."""
    bars = [path for path in files if not any(vendor.is_beside_bars(path) for vendor in VENDORS)]
    return without_qlib_extras(bars or files)


def book_files(files: list[Path]) -> list[Path]:
    """Without what Lean keeps beside its ticks."""
    has_ticks = any(path.parent.parent.name == "tick" for path in files)
    return [path for path in files if not (has_ticks and LEAN_BESIDE_TICKS & set(path.parts[-3:-1]))]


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
        if root / usual in found:
            return root / usual
        return found[0] if len(found) == 1 else None

    backtest = the_one(holding("*.pkl.backtest"), "backtest")
    orders = [
        folder for folder in holding("*.pkl.target", "*/*.pkl.target") if folder.name not in ("train", "valid", "test")
    ]
    if backtest is None and root / "order" not in orders:
        return None
    return QlibFolders(backtest, the_one(orders, "order"))
