"""What ``gym-exec data`` tells people about an order book."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gym_exec.errors import counted
from gym_exec.market.book.book import ASK, BID, MINUTE_US, Book
from gym_exec.market.book.build import build_book_store
from gym_exec.market.book.load import load_book
from gym_exec.market.book.options import BookOptions
from gym_exec.market.book.source import BookSource
from gym_exec.market.hours import clock_text, date_text
from gym_exec.market.loading import is_synthetic, summary_page
from gym_exec.market.orders.on_books import DEFAULT_WINDOW_S, place_orders
from gym_exec.market.orders.tables import read_orders
from gym_exec.market.read.dates import DAY_US
from gym_exec.market.read.report import tally_notes
from gym_exec.market.store import BOOK_STORE

_SHOWN_INSTRUMENTS, _SHOWN_STRETCHES = 20, 3
# A few runs of events, since each place that is touched maps up to megabytes of a store into memory.
_SAMPLED_RUNS, _EVENTS_IN_A_RUN = 16, 128
_LINE = "{:<16}{:>6}{:>14}{:>16}{:>10}{:>10}{:>12}  {}"


def store_book(source: str | list[str], given: dict[str, Any], out: Path, *, progress: bool) -> str:
    """Build a store, and return its summary."""
    book = build_book_store(BookSource(source, BookOptions.from_kwargs(**given)), out, progress=progress)
    return f"{_describe_book(book)}\n"


def check_book(source: str | list[str], given: dict[str, Any], orders: str | None, *, progress: bool) -> Iterator[str]:
    options = BookOptions.from_kwargs(**given)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        if is_synthetic(source) or BOOK_STORE.find(source):
            book = load_book(source, options)
            book.verify()
        else:  # through a store, so that a book of any size fits in memory
            book = build_book_store(BookSource(source, options), Path(scratch) / "store", progress=progress)
        yield _describe_book(book)
        if orders is not None:
            yield _describe_orders(book, orders, options)
        del book  # Windows cannot delete files that are still mapped


def _describe_book(book: Book) -> str:
    dates = np.unique(book.days["date"])
    facts = {
        **book.description,
        "instruments": f"{len(book.instruments):,}",
        "dates": f"{len(dates):,}, from {date_text(dates[0])} to {date_text(dates[-1])}",
        "events": f"{len(book.events):,}, with {counted(book.levels.shape[2], 'level')} a side",
        "exact queue": "possible" if book.is_by_order else "not possible: it needs order-by-order data",
    }
    lines = ["", _LINE.format("instrument", "days", "events", "shares a day", "tick", "lot", "spread", "hours")]
    lines += [_instrument_line(book, name) for name in book.instruments[:_SHOWN_INSTRUMENTS]]
    if len(book.instruments) > _SHOWN_INSTRUMENTS:
        lines.append(f"... and {len(book.instruments) - _SHOWN_INSTRUMENTS:,} more")
    notes = list(book.notes)
    if not book.volumes.any():
        notes.append("There are no trades, so no order can be drawn or filled in a queue. Give the trades too.")
    elif len(dates) == 1:
        notes.append("There is one date, so nothing can be held out: a policy would be tested on what it learned from.")
    if notes:
        lines.append("")
    return summary_page(facts, notes, table=lines)


def _describe_orders(book: Book, source: str, options: BookOptions) -> str:
    options = replace(options, calendar=options.calendar or book.calendar, hours=options.hours or book.hours)
    table, counts = read_orders(source, options.hints, zone=book.timezone), Counter[str]()
    hours, drops = options.schedule(book.days["date"].tolist()), options.hints.on_bad_rows == "drop"
    placed = place_orders(book, table, DEFAULT_WINDOW_S, counts, hours=hours, drops=drops)
    return summary_page({}, tally_notes(counts), table=["", f"Orders that fit the book: {len(placed):,}."])


def _instrument_line(book: Book, name: str) -> str:
    rows = book.rows_of(name)
    days = book.days[rows]
    first, end = days["first_event"][0], days["end_event"][-1]
    starts = np.linspace(first, end, _SAMPLED_RUNS + 2).astype(np.int64)[1:-1]
    sample = np.minimum(starts[:, None] + np.arange(_EVENTS_IN_A_RUN), end - 1).ravel()
    touch = book.levels[sample, :, 0]
    is_two_sided = (touch["size"] > 0).all(axis=1)
    bid, ask = (touch["price"][is_two_sided, side].astype(float) for side in (BID, ASK))
    tick = spread = "-"
    if len(bid):
        tick = f"{np.median(book.events['tick'][sample][is_two_sided]) * days['price_unit'][0]:.6g}"
        spread = f"{np.median(2e4 * (ask - bid) / (ask + bid)):.3g} bps"
    daily_shares = book.volumes[rows]
    hours = _hours_traded(book, rows[daily_shares.sum(axis=1).argmax()])
    counts = f"{len(rows):,}", f"{end - first:,}", f"{daily_shares.sum(dtype=float) / len(rows):,.0f}"
    return _LINE.format(name, *counts, tick, f"{days['lot'][-1]:.6g}", spread, hours)


def _hours_traded(book: Book, day: int) -> str:
    """The day's longest stretches, in order."""
    stretches = book.stretches_of(day)
    lengths = stretches["end"] - stretches["first_trade"]
    longest = np.argsort(-lengths)[:_SHOWN_STRETCHES]
    shown = stretches[np.sort(longest[lengths[longest] > 0])]
    return ", ".join(f"{_to_the_minute(one['first_trade'])}-{_to_the_minute(one['end'])}" for one in shown)


def _to_the_minute(time: int) -> str:
    return clock_text(60 * round(time % DAY_US / MINUTE_US))
