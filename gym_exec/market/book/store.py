"""A book as a store: a file for each of its arrays."""

import zlib
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.market import store
from gym_exec.market.book.book import Book, array_forms
from gym_exec.market.book.build import assemble_book, write_book
from gym_exec.market.book.options import BookOptions, ExchangeClock
from gym_exec.market.book.source import BookSource
from gym_exec.market.store import BOOK_STORE

_INDEXES = ("days", "stretches")  # they point into the other arrays, so they are checked however large they are


def build_book_store(source: BookSource, out: Path, *, progress: bool = False) -> Book:
    files: dict[str, Json] = defaultdict(lambda: {"bytes": 0, "crc32": 0})
    with store.new_store(out) as (folder, scratch):

        def append(name: str, block: Array) -> None:
            store.append_array(folder / f"{name}.bin", block)
            files[name]["bytes"] += block.nbytes
            files[name]["crc32"] = zlib.crc32(store.raw_bytes(block), files[name]["crc32"])

        facts = write_book(source, append, scratch, progress=progress)
        BOOK_STORE.write_manifest(folder, facts | {"files": files})
    return open_book_store(out)


def open_book_store(path: Path, options: BookOptions | None = None, *, verify: bool = False) -> Book:
    """``verify`` also checks the checksums of the large files."""
    with BOOK_STORE.opening(path) as manifest:
        arrays = {}
        for name, (dtype, _) in array_forms(manifest["depth"]).items():
            entry = manifest["files"][name]
            is_checked = verify or name in _INDEXES or entry["bytes"] <= store.CHECKED_AT_ONCE_BYTES
            checksum = entry["crc32"] if is_checked else None
            arrays[name] = store.map_array(path / f"{name}.bin", dtype, (entry["bytes"] // dtype.itemsize,), checksum)
        book = assemble_book(manifest, arrays)
    _check_sizes(book, path)
    if options is not None:
        _check_options(book, path, options, manifest["built_with"])
    return replace(book, reopen=partial(open_book_store, path.absolute()))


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
        raise store.damaged(path / BOOK_STORE.manifest, "it does not describe the files beside it")


def _check_options(book: Book, path: Path, options: BookOptions, built_with: Json) -> None:
    """Other hours may be asked of a store, unless they would move its stamps or its dates."""
    unmet = options.unmet_by(built_with)
    clock = ExchangeClock(options, int(book.days["date"][0]))
    if clock.day_begins_us == book.day_begins_us:
        unmet.pop("hours", None)
        if book.timezone in (None, clock.exchange_zone):
            unmet.pop("calendar", None)
    store.refuse_unmet(path, unmet, built_with)
