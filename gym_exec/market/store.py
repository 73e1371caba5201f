"""The bar store: a market on disk, as raw arrays that processes map and share. ``docs/data.md`` has the format."""

import json
import re
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from gym_exec._atomic import atomic_path
from gym_exec.errors import ArgumentError, DataError
from gym_exec.market.bars.builder import Groups, MarketBuilder
from gym_exec.market.bars.external_sort import ExternalSort
from gym_exec.market.bars.market import DAY, Auction, Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.bars.rows import BarRows
from gym_exec.market.bars.source import BarSource
from gym_exec.market.hours import Hours, Schedule, parse_hours
from gym_exec.market.read import limits

FORMAT_VERSION = 2
_MANIFEST = "bar-store.json"
_DAYS = "days.bin"
_AUCTION = "auction.bin"
_CHECKSUMS = "checksums.bin"
_CHECKED_AT_ONCE_BYTES = 64 << 20  # a larger store's rows are checked as they come into use
_DTYPES: dict[str, np.dtype[Any]] = {"<f4": np.dtype("<f4"), "<f8": np.dtype("<f8")}
_REBUILD = "Copy the store again, or rebuild it with `gym-exec data build`."


def is_store(path: Path) -> bool:
    return (path / _MANIFEST).exists() or (path / _DAYS).exists()


class _FileSink:
    """Plain writes and reads, since pages that are written through a map would count as the builder's memory."""

    def __init__(self, folder: Path) -> None:
        self.layout: dict[str, dict[str, str]] = {}
        self._folder = folder
        self._offsets: dict[str, list[int]] = defaultdict(lambda: [0])
        self._n_bars = 0

    def append(self, name: str, block: NDArray[Any]) -> None:
        # Files are numbered, because a user's column name need not be a safe file name.
        entry = self.layout.setdefault(name, {"file": f"column-{len(self.layout)}.bin", "dtype": f"<f{block.itemsize}"})
        with (self._folder / entry["file"]).open("ab") as file:
            file.write(np.ascontiguousarray(block, entry["dtype"]).data)
        self._offsets[name].append(self._offsets[name][-1] + block.size)
        self._n_bars = block.shape[1]

    def block(self, name: str, index: int) -> NDArray[Any]:
        dtype = np.dtype(self.layout[name]["dtype"])
        start, stop = self._offsets[name][index : index + 2]
        cells = np.fromfile(
            self._folder / self.layout[name]["file"], dtype, stop - start, offset=start * dtype.itemsize
        )
        return cells.reshape(-1, self._n_bars)

    def columns(self) -> dict[str, NDArray[Any]]:
        return {}

    def checksums(self) -> NDArray[np.uint32]:
        """One for each row, over all columns."""
        sums = []
        for index in range(len(self._offsets["close"]) - 1):
            blocks = [self.block(name, index) for name in self.layout]
            sums.append(_row_checksums(blocks, range(len(blocks[0]))))
        return np.concatenate(sums)


def _row_checksums(columns: list[NDArray[Any]], rows: Sequence[int]) -> NDArray[np.uint32]:
    sums = [0] * len(rows)
    for matrix in columns:
        cells, size = matrix.reshape(-1).view(np.uint8).data, matrix.strides[0]
        sums = [
            zlib.crc32(cells[row * size : (row + 1) * size], so_far) for row, so_far in zip(rows, sums, strict=True)
        ]
    return np.array(sums, "<u4")


class _RowChecks:
    """Compares each row with its checksum, the first time that it is asked for."""

    def __init__(self, path: Path, columns: list[NDArray[Any]], checksums: NDArray[np.uint32]) -> None:
        self._path, self._columns, self._checksums = path, columns, checksums
        self._is_sound = np.zeros(len(checksums), bool)

    def __call__(self, rows: NDArray[np.int64]) -> None:
        if self._is_sound[rows].all():
            return
        new = np.unique(rows[~self._is_sound[rows]])
        is_damaged = _row_checksums(self._columns, new.tolist()) != self._checksums[new]
        if is_damaged.any():
            raise DataError(
                f"The store {self._path} is damaged: row {new[is_damaged][0]:,} of its bars does not match its "
                f"checksum. {_REBUILD}"
            )
        self._is_sound[new] = True


@contextmanager
def new_store(out: Path) -> Iterator[Path]:
    """A folder to write a store in. It appears at ``out`` whole or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ArgumentError(f"{out} already exists. Choose another place for the store, or delete that one first.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(out.absolute()) as folder:
            folder.mkdir()
            yield folder
    except OSError as error:
        raise DataError(f"The store {out} could not be written: {error}. Check its space and permissions.") from error


def build_store(rows: BarSource, out: Path, options: MarketOptions, *, progress: bool = False) -> Market:
    with new_store(out) as folder:
        sink = _FileSink(folder)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            market = MarketBuilder(rows, options).build(_sorted_on_disk(rows, Path(scratch), progress), sink)
        tables: dict[str, NDArray[Any]] = {_DAYS: market.days, _CHECKSUMS: sink.checksums()}
        if market.auction is not None:
            tables[_AUCTION] = np.array(market.auction, "<f8")
        for name, table in tables.items():
            table.tofile(folder / name)
        manifest = _manifest(market, sink, options)
        manifest["files"] = {name: zlib.crc32(table.tobytes()) for name, table in tables.items()}
        manifest["checksum"] = _manifest_checksum(manifest)
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    return open_store(out)


def _sorted_on_disk(rows: BarSource, scratch: Path, progress: bool) -> Groups:
    def chunks() -> Iterator[BarRows]:
        with tqdm(desc="reading", total=rows.bytes_total, unit="B", unit_scale=True, disable=not progress) as bar:
            for chunk in rows.chunks(limits.CHUNK_ROWS):
                bar.update(rows.bytes_read - bar.n)
                yield chunk

    on_disk = ExternalSort(scratch, chunks())

    def groups(stage: str) -> Iterator[BarRows]:
        with tqdm(desc=stage, total=rows.report.rows, unit=" rows", unit_scale=True, disable=not progress) as bar:
            for group in on_disk.groups():
                yield rows.tidy(group)
                bar.update(len(group))

    return groups


def _manifest(market: Market, sink: _FileSink, options: MarketOptions) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "built_with": options.built_with(),
        "timezone": market.timezone,
        "description": market.description,
        "notes": market.notes,
        "warnings": market.warnings,
        "hours": {
            "sessions": market.hours.schedule.sessions,
            "bar_label": market.hours.bar_label,
            "stamp_offset": market.hours.stamp_offset,
            "auctions": list(market.hours.auctions.items()),
            "evenings": list(market.hours.evenings.items()),
            "night_dates": market.hours.night_dates,
        },
        "n_days": len(market.days),
        "columns": sink.layout,
        "bar_seconds": market.bar_seconds,
        "bar_starts": market.bar_starts.tolist(),
        "instruments": market.instruments,
    }


def _manifest_checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps({key: value for key, value in manifest.items() if key != "checksum"}).encode())


def read_manifest(file: Path, newest_version: int) -> Any:
    """Of a store of bars or of books. One from a newer release is refused."""
    manifest = json.loads(file.read_text(encoding="utf-8"))
    if manifest["format_version"] > newest_version:
        raise DataError(
            f"The store {file.parent} has format version {manifest['format_version']}, and this gym_exec reads up to "
            f"{newest_version}. Upgrade gym_exec."
        )
    return manifest


def open_store(path: Path, options: MarketOptions | None = None) -> Market:
    try:
        manifest = read_manifest(path / _MANIFEST, FORMAT_VERSION)
        has_checksums = manifest["format_version"] != 1 or "checksum" in manifest
        if has_checksums and manifest["checksum"] != _manifest_checksum(manifest):
            raise DataError(f"{path / _MANIFEST} is damaged: it does not match its checksum. {_REBUILD}")
        shape = (manifest["n_days"], len(manifest["bar_starts"]))
        columns = {
            name: _map(path / Path(entry["file"]).name, _DTYPES[entry["dtype"]], shape)
            for name, entry in manifest["columns"].items()
        }
        layouts = {
            _DAYS: (DAY, shape[:1]),
            _CHECKSUMS: (np.dtype("<u4"), shape[:1]),
            _AUCTION: (_DTYPES["<f8"], (4, shape[0])),
        }
        files = manifest["files"] if has_checksums else {_DAYS: None}
        tables = {name: _map(path / name, *layouts[name], checksum) for name, checksum in files.items()}
        market = Market(
            tuple(manifest["instruments"]),
            np.array(manifest["bar_starts"], dtype=np.int64),
            int(manifest["bar_seconds"]),
            tables[_DAYS],
            {name: columns[name] for name in ("close", "volume", "forecast", *columns)},
            manifest["description"],
            tuple(manifest["notes"]),
            partial(open_store, path.absolute()),
            manifest["timezone"],
            _hours(manifest),
            Auction(*tables[_AUCTION]) if _AUCTION in tables else None,
            tuple(manifest.get("warnings", ())),
            _RowChecks(path, list(columns.values()), tables[_CHECKSUMS]) if has_checksums else None,
            dict(manifest["built_with"]),
        )
    except DataError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"The store {path} is damaged ({type(error).__name__}: {error}). {_REBUILD}") from error
    _check_days(market, path)
    if sum(matrix.nbytes for matrix in columns.values()) <= _CHECKED_AT_ONCE_BYTES:
        market.verify()
    for name, given in (options or MarketOptions()).unmet_by(market.built_with).items():
        raise ArgumentError(
            f"The store {path} was built with {name}={market.built_with.get(name)!r}, so {name}={given!r} cannot "
            "apply. Leave the argument out, or build the store again with it."
        )
    return market


def _hours(manifest: dict[str, Any]) -> Hours | None:
    starts, bar = np.array(manifest["bar_starts"], dtype=np.int64), int(manifest["bar_seconds"])
    if manifest["format_version"] > 1:
        kept = manifest["hours"]
        schedule = Schedule(tuple((first, last) for first, last in kept["sessions"]))
        rules = dict(kept["auctions"]), dict(kept["evenings"]), kept["night_dates"]
        return Hours(schedule, starts, bar, kept["bar_label"], kept["stamp_offset"], *rules)
    # Version 1 has the sessions and the label only in its description, which may show seconds.
    described = manifest["description"]
    sessions = re.fullmatch(r"((?:\d\d:\d\d-\d\d:\d\d(?:, )?)+)(?: \(inferred\))?", described["hours"])
    label = "end" if "stamped at their end" in described["bars"] else "start"
    return Hours(parse_hours(sessions[1]), starts, bar, label, bar * (label == "end")) if sessions else None


def _map(file: Path, dtype: np.dtype[Any], shape: tuple[int, ...], checksum: int | None = None) -> NDArray[Any]:
    found, expected = file.stat().st_size, int(np.prod(shape)) * dtype.itemsize
    if found != expected:
        raise DataError(f"{file} has {found:,} bytes instead of {expected:,}: it is cut off or damaged. {_REBUILD}")
    array = np.asarray(np.memmap(file, dtype, "r", shape=shape))
    if checksum is not None and zlib.crc32(array.reshape(-1).view(np.uint8).data) != checksum:
        raise DataError(f"{file} is damaged: it does not match its checksum. {_REBUILD}")
    return array


def _check_days(market: Market, path: Path) -> None:
    """The kernel indexes by these without bounds checks."""
    days = market.days
    is_valid = (days["open_bar"] >= 0) & (days["open_bar"] < days["close_bar"]) & (days["close_bar"] <= market.n_bars)
    if not (is_valid & (days["instrument"] >= 0) & (days["instrument"] < len(market.instruments))).all():
        raise DataError(f"{path / _DAYS} is damaged: a day lies outside the grid. {_REBUILD}")
