"""The book store: a book on disk, as raw arrays that processes map and share. ``docs/book-data.md`` has the format."""

import json
import tempfile
import zlib
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError, DataError
from gym_exec.market.book.book import Book, array_forms
from gym_exec.market.book.build import build_book
from gym_exec.market.book.options import BookOptions, ExchangeClock
from gym_exec.market.book.source import STORE_MANIFEST, BookSource
from gym_exec.market.read import limits
from gym_exec.market.store import new_store, read_manifest

FORMAT_VERSION = 1
_REBUILD = "Copy the store again, or rebuild it with `gym-exec data build`."
# A larger file would take seconds to read, so only ``gym-exec data check`` verifies it.
_VERIFIED_ON_OPENING_BYTES = 64 * limits.MIB


def is_book_store(path: Path) -> bool:
    return (path / STORE_MANIFEST).exists() or (path / "stretches.bin").exists()


class _FileSink:
    """Plain writes, since pages that are written through a map would count as the builder's memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.files: dict[str, dict[str, int]] = defaultdict(lambda: {"bytes": 0, "crc32": 0})

    def append(self, name: str, block: NDArray[Any]) -> None:
        data, entry = block.reshape(-1).view(np.uint8).data, self.files[name]
        with (self._folder / f"{name}.bin").open("ab") as file:
            file.write(data)
        entry.update(bytes=entry["bytes"] + len(data), crc32=zlib.crc32(data, entry["crc32"]))

    def finish(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        self.append(name, empty := np.zeros((0, *shape), dtype))
        return empty


def build_book_store(source: BookSource, out: Path, options: BookOptions, *, progress: bool = False) -> Book:
    with new_store(out) as folder:
        sink = _FileSink(folder)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            book = build_book(source, options, sink, Path(scratch), progress=progress)
        manifest = {
            "format_version": FORMAT_VERSION,
            "built_with": _built_in(options),
            **{name: getattr(book, name) for name in ("instruments", "timezone", "description", "notes")},
            "depth": book.levels.shape[2],
            "files": sink.files,
        }
        (folder / STORE_MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    return open_book_store(out)


def _built_in(options: BookOptions) -> dict[str, Any]:
    """The arguments that a finished store can no longer apply, and the hours that it hands on as the default."""
    hints = {name: getattr(options.hints, name) for name in ("timezone", "price_scale", "volume_unit")}
    return {"calendar": options.calendar, "hours": options.hours, "levels": options.levels, **hints}


def open_book_store(path: Path, options: BookOptions | None = None, *, verify: bool = False) -> Book:
    """``verify`` also checks the checksums of the large files."""
    try:
        manifest = read_manifest(path / STORE_MANIFEST, FORMAT_VERSION)
        arrays = {
            name: _map(path / f"{name}.bin", manifest["files"][name], dtype, verify).reshape(-1, *shape)
            for name, (dtype, shape) in array_forms(manifest["depth"]).items()
        }
        built_with = dict(manifest["built_with"])
        book = Book(
            tuple(manifest["instruments"]),
            **arrays,
            description=dict(manifest["description"]),
            notes=tuple(manifest["notes"]),
            timezone=manifest["timezone"],
            calendar=built_with["calendar"],
            hours=built_with["hours"],
            reopen=partial(open_book_store, path.absolute()),
        )
    except DataError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"The store {path} is damaged ({type(error).__name__}: {error}). {_REBUILD}") from error
    _check_sizes(book, path)
    if options is not None:
        _check_options(book, path, options, built_with)
    return book


def _map(file: Path, entry: dict[str, int], dtype: np.dtype[Any], verify: bool) -> NDArray[Any]:
    found, expected = file.stat().st_size, entry["bytes"]
    if found != expected:
        raise DataError(f"{file} has {found:,} bytes instead of {expected:,}: it is cut off or damaged. {_REBUILD}")
    if verify or found <= _VERIFIED_ON_OPENING_BYTES or file.stem in ("days", "stretches"):
        checksum = 0
        with file.open("rb") as stream:
            while data := stream.read(limits.TEXT_BLOCK_BYTES):
                checksum = zlib.crc32(data, checksum)
        if checksum != entry["crc32"]:
            raise DataError(f"{file} is damaged: its checksum has changed since it was written. {_REBUILD}")
    return np.asarray(np.memmap(file, dtype, "r")) if found else np.zeros(0, dtype)


def _check_sizes(book: Book, path: Path) -> None:
    """The kernel indexes by these without bounds checks."""
    days, n_events = book.days, len(book.events)
    if not (
        len(book.levels) == n_events == days["end_event"].max(initial=0)
        and len(book.removals) in (0, n_events)
        and len(book.volumes) == len(days)
        and days["depth"].max(initial=0) <= book.levels.shape[2]
        and days["instrument"].max(initial=0) == len(book.instruments) - 1
    ):
        raise DataError(f"{path / STORE_MANIFEST} is damaged: it does not describe the files beside it. {_REBUILD}")


def _check_options(book: Book, path: Path, options: BookOptions, built_with: dict[str, Any]) -> None:
    """Other hours may be asked of a store, unless they would move its stamps or its dates."""
    differing = {
        name: given
        for name, given in _built_in(options).items()
        if given not in (_built_in(BookOptions())[name], built_with.get(name))
    }
    clock = ExchangeClock(options, int(book.days["date"][0]))
    if clock.day_begins_us == book.day_begins_us:
        differing.pop("hours", None)
        if book.timezone in (None, clock.exchange_zone):
            differing.pop("calendar", None)
    for name, given in differing.items():
        raise ArgumentError(
            f"The store {path} was built with {name}={built_with.get(name)!r}, so {name}={given!r} cannot apply. "
            "Leave the argument out, or build the store again with it."
        )
