"""One door for every kind of ``book=``."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Records
from gym_exec.market.book.book import BUYER, OFF_BOOK, SELLER, UNKNOWN, Book
from gym_exec.market.book.build import build_in_memory, gather, open_book_store
from gym_exec.market.book.columns import level_names
from gym_exec.market.book.options import DEFAULT_LEVELS, BookOptions
from gym_exec.market.book.records import quote_record, tells_something
from gym_exec.market.book.source import BookSource
from gym_exec.market.book.synthetic import synthetic_book, synthetic_table
from gym_exec.market.loading import build_once, is_synthetic
from gym_exec.market.store import BOOK_STORE

TAKERS = {BUYER: "buy", SELLER: "sell", OFF_BOOK: "off-book"}


def _reshapes(options: BookOptions) -> bool:
    """Whether the built-in book must be read like any table, for the options to apply."""
    hints = options.hints
    return options.levels != DEFAULT_LEVELS or any((hints.price_scale, hints.volume_unit, hints.timezone))


def load_book(book: Any, options: BookOptions) -> Book:
    if isinstance(book, Book):
        return book
    if is_synthetic(book):
        if not _reshapes(options):
            return synthetic_book(book or "synthetic")
        book = synthetic_table(book or "synthetic")
    if path := BOOK_STORE.find(book):
        return open_book_store(path, options)
    source = BookSource(book, options)
    loaded = build_once(source.files, options, lambda: build_in_memory(source))
    _warn_of_omissions(source)
    return loaded


def _warn_of_omissions(source: BookSource) -> None:
    """``data check`` prints every note. Other callers would not learn that some of their input went unused."""
    source.report.warn_of_bad_rows(source.name)
    for note in source.report.omissions:
        warnings.warn(f"{source.name}: {note}", stacklevel=3)


def read_book(path: Any, **hints: Any) -> pd.DataFrame:
    """An order book of any vendor as one table, with a row for each event.

    The columns are ``instrument``, ``datetime`` (exchange time), the trade's ``price`` and ``size`` (NaN where nothing
    traded), and ``bid_price_1``, ``bid_size_1``, ``ask_price_1``, ``ask_size_1`` and so on for each level. An empty
    level holds zeros. If the source says who took each trade, a last column ``side`` has ``buy``, ``sell`` or
    ``off-book``. Order-by-order data is rebuilt into levels. Crossed and empty books are left as they are, except in a
    store, which holds cleaned ones.

    Args:
        path: A file, folder, glob, store or DataFrame, or ``"synthetic"`` for the built-in book.
        **hints: ``levels`` (the most to keep, 10 by default), ``calendar``, ``hours``, and the hints of ``read_bars``
            that apply, such as ``timezone``, ``price_scale`` and ``columns``.

    Raises:
        DataError: A file cannot be read. The message names the line.
    """
    options = BookOptions.from_kwargs(**hints)
    if is_synthetic(path):
        path = table = synthetic_table(path or "synthetic")
        if not _reshapes(options):
            return table
    if store := BOOK_STORE.find(path):
        book = open_book_store(store, options)
        book.verify()
        return as_table([(book.instruments[day["instrument"]], stored_quotes(book, day)) for day in book.days])
    source = BookSource(path, options)
    feeds, days = gather(source)
    pieces = [(day.instrument, _told(chunk.quotes)) for day in days for chunk in feeds.chunks(day)]
    _warn_of_omissions(source)
    return as_table(pieces)


def _told(quotes: Records) -> Records:
    """Without the messages in the middle of an event, which show no book of their own."""
    is_told = tells_something(quotes)
    return quotes if is_told.all() else quotes.compress(is_told)


def stored_quotes(book: Book, day: np.void) -> Records:
    """A day's cleaned events, in currency and shares."""
    rows = slice(day["first_event"], day["end_event"])
    return as_quotes(book.events[rows], book.levels[rows], day)


def as_quotes(events: Records, levels: Records, units: Any) -> Records:
    """``units`` has a ``price_unit`` and a ``size_unit``."""
    quotes = np.zeros(len(events), quote_record(levels.shape[2]))
    quotes["time"], quotes["taker"] = events["time"], events["taker"]
    for index, name in enumerate(("price", "size")):
        quotes[name] = in_units(events[name], units[f"{name}_unit"])
        quotes["levels"][..., index] = in_units(levels[name], units[f"{name}_unit"])
    return quotes


def in_units(counts: Any, unit: float) -> Any:
    """Divides where it can, so that 857 tenths are 85.7 and not 85.70000000000002."""
    per_one = round(1 / unit)
    counts = np.asarray(counts, float)
    return counts / per_one if abs(per_one * unit - 1) < 1e-12 else counts * unit


def as_table(pieces: list[tuple[str, Records]]) -> pd.DataFrame:
    depth, lengths = max(quotes["levels"].shape[2] for _, quotes in pieces), [len(quotes) for _, quotes in pieces]
    levels = np.zeros((depth, 2, 2, sum(lengths)))
    for (_, quotes), end in zip(pieces, np.cumsum(lengths), strict=True):
        levels[: quotes["levels"].shape[2], ..., end - len(quotes) : end] = quotes["levels"].transpose(2, 1, 3, 0)
    time, price, size, taker = (
        np.concatenate([quotes[name] for _, quotes in pieces]) for name in ("time", "price", "size", "taker")
    )
    names = pd.Categorical([name for name, _ in pieces])
    columns = {
        "instrument": pd.Categorical.from_codes(np.repeat(names.codes, lengths), names.categories),
        "datetime": time.view("M8[us]"),
        "price": np.where(size > 0, price, np.nan),
        "size": np.where(size > 0, size, np.nan),
        **dict(zip(level_names(depth), levels.reshape(4 * depth, -1), strict=True)),
    }
    taker[size <= 0] = UNKNOWN
    if taker.any():
        columns["side"] = pd.Series(taker).map(TAKERS)
    return pd.DataFrame(columns, copy=False)
