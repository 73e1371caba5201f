"""The part of ``gym-exec data check`` and ``data build`` that deals with order books."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from gym_exec.errors import ArgumentError
from gym_exec.market.book.book import Book
from gym_exec.market.book.load import load_book, store_path
from gym_exec.market.book.options import BookOptions
from gym_exec.market.book.source import BookSource
from gym_exec.market.book.store import build_book_store, open_book_store
from gym_exec.market.book.summary import describe_book
from gym_exec.market.book.synthetic import is_synthetic
from gym_exec.market.orders.on_books import DEFAULT_WINDOW_S, place_orders
from gym_exec.market.orders.tables import read_orders
from gym_exec.market.read.report import tally_notes


def check_book(source: Any, given: dict[str, Any], orders: str | None, *, progress: bool) -> None:
    options = BookOptions.from_kwargs(**given)
    if store := store_path(source):
        _show(open_book_store(store, options, verify=True), orders, options)
    elif is_synthetic(source):
        _show(load_book(source, options), orders, options)
    else:  # through a store, so that a book of any size fits in memory
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            rows = BookSource(source, options.hints, options.levels)
            _show(build_book_store(rows, Path(folder) / "store", options, progress=progress), orders, options)


def build_book(source: Any, given: dict[str, Any], out: Path, *, progress: bool) -> None:
    if store_path(source):
        raise ArgumentError(f"{source} is already a store. To change it, build a new one from the original files.")
    options = BookOptions.from_kwargs(**given)
    rows = BookSource(source, options.hints, options.levels)
    book = build_book_store(rows, out.expanduser(), options, progress=progress)
    print(f"{describe_book(book)}\n\nWrote {out}. Open it with book={str(out)!r}.")


def _show(book: Book, orders: str | None, options: BookOptions) -> None:
    print(describe_book(book))
    if orders is not None:
        table, counts = read_orders(orders, options.hints, zone=book.timezone), Counter[str]()
        placed = place_orders(book, table, DEFAULT_WINDOW_S, counts, drops=options.hints.on_bad_rows == "drop")
        print(f"\nOrders that fit the book: {len(placed):,}.")
        for note in tally_notes(counts):
            print(f"- {note}.")
