"""What ``gym-exec data check`` says of an order book."""

import numpy as np

from gym_exec.errors import counted
from gym_exec.market.book.book import Book
from gym_exec.market.book.records import ASK, BID
from gym_exec.market.hours import clock_text, date_text
from gym_exec.market.read.dates import DAY_US, SECOND_US

_SHOWN_INSTRUMENTS = 20
# A few runs of events, since each place that is touched maps up to megabytes of a store into memory.
_SAMPLED_RUNS, _EVENTS_IN_A_RUN = 16, 128
_LINE = "{:<16}{:>6}{:>14}{:>16}{:>10}{:>10}{:>12}  {}"


def describe_book(book: Book) -> str:
    dates = np.unique(book.days["date"])
    facts = {
        **book.description,
        "instruments": f"{len(book.instruments):,}",
        "dates": f"{len(dates):,}, from {date_text(dates[0])} to {date_text(dates[-1])}",
        "events": f"{len(book.events):,}, with {counted(book.levels.shape[2], 'level')} a side",
        "exact queue": "possible" if book.is_by_order else "not possible: it needs order-by-order data",
    }
    lines = [f"{name:<12} {text}" for name, text in facts.items()]
    lines += ["", _LINE.format("instrument", "days", "events", "shares a day", "tick", "lot", "spread", "hours")]
    lines += [_instrument_line(book, code) for code in range(min(len(book.instruments), _SHOWN_INSTRUMENTS))]
    if len(book.instruments) > _SHOWN_INSTRUMENTS:
        lines.append(f"... and {len(book.instruments) - _SHOWN_INSTRUMENTS:,} more")
    notes = list(book.notes)
    if not book.volumes.any():
        notes.append("There are no trades, so no order can be drawn or filled in a queue. Give the trades too.")
    elif len(dates) == 1:
        notes.append("There is one date, so nothing can be held out: a policy would be tested on what it learned from.")
    return "\n".join([*lines, *([""] if notes else []), *(f"- {note}" for note in notes)])


def _instrument_line(book: Book, code: int) -> str:
    rows = np.flatnonzero(book.days["instrument"] == code)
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
    stretches = book.stretches[book.stretches["day"] == rows[book.volumes[rows].sum(axis=1).argmax()]]
    longest = np.sort(np.sort(stretches, order="start")[np.argsort(stretches["first_trade"] - stretches["end"])[:3]])
    hours = ", ".join(
        "-".join(clock_text(round(stretch[name] % DAY_US / SECOND_US / 60) * 60) for name in ("first_trade", "end"))
        for stretch in longest
        if stretch["first_trade"] < stretch["end"]
    )
    shares = book.volumes[rows].sum(dtype=float) / len(rows)
    counts = f"{len(rows):,}", f"{end - first:,}", f"{shares:,.0f}"
    return _LINE.format(book.instruments[code], *counts, tick, f"{days['lot'][-1]:.6g}", spread, hours)
