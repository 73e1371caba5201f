"""A made-up order book, so that everything works without data. Its signal can be turned off."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Ints
from gym_exec._jit import kernel
from gym_exec.errors import ArgumentError, suggest
from gym_exec.market.book.book import Book
from gym_exec.market.book.build import build_in_memory
from gym_exec.market.book.columns import level_names
from gym_exec.market.book.options import BookOptions
from gym_exec.market.book.source import BookSource

# How much likelier the price is to move toward the thinner touch. At 0, nothing predicts it.
_SIGNALS = {"synthetic": 1.0, "synthetic:no_signal": 0.0}
_DEPTH = 5
_N_DAYS = 30
_HOURS = 2
_LOT = 100
# The first price in ticks, the tick, a level's usual size in lots, and events a second.
_INSTRUMENTS = {"BOOK_A": (1000, 0.01, 40, 0.8), "BOOK_B": (1500, 0.05, 25, 0.6)}
# The shares of events that are sweeps of a whole touch, and smaller trades. The rest add or cancel.
_SWEEPS, _TRADES = 0.02, 0.06


@cache
def synthetic_book(name: str) -> Book:
    """The book that ``book=name`` stands for; always the same one."""
    book = build_in_memory(BookSource(synthetic_table(name), BookOptions(levels=_DEPTH)))
    description = {"source": f"the built-in book {name!r}"}
    return replace(book, description=description, reopen=partial(synthetic_book, name))


def synthetic_table(name: str) -> pd.DataFrame:
    """In the layout of ``read_book``."""
    if name not in _SIGNALS:
        raise ArgumentError(f"book={name!r} is not a built-in book. {suggest(name, _SIGNALS)}")
    opens = np.busday_offset(np.datetime64("2024-01-02"), np.arange(_N_DAYS)) + np.timedelta64(570, "m")
    tables = []
    for seed, (instrument, (first_price, tick, usual_size, rate)) in enumerate(_INSTRUMENTS.items()):
        rng = np.random.default_rng([seed, 16])
        per_day = round(rate * _HOURS * 3600)
        after_open = np.sort(rng.integers(_HOURS * 3_600_000, size=(_N_DAYS, per_day)))
        after_open[:, 0], after_open[:, -1] = 0, _HOURS * 3_600_000
        count = _N_DAYS * per_day
        trades, bids, sizes = np.zeros((count, 2), np.int64), np.zeros(count, np.int64), np.zeros((count, 2, _DEPTH))
        draws = rng.random((count, 4))
        draws[::per_day, 0] = 1  # a day opens with a quote, since a trade would be taken for an auction
        _simulate(draws, _SIGNALS[name], first_price, usual_size, trades, bids, sizes)
        steps = np.arange(_DEPTH)
        prices = np.round(np.stack([bids[:, None] - steps, bids[:, None] + 1 + steps], axis=1) * tick, 2)
        levels = np.stack([prices, sizes * _LOT], axis=3).transpose(0, 2, 1, 3).reshape(count, -1)
        columns = {
            "instrument": instrument,
            "datetime": (opens[:, None] + after_open.astype("m8[ms]")).ravel().astype("M8[us]"),
            "price": np.where(trades[:, 1] > 0, np.round(trades[:, 0] * tick, 2), np.nan),
            "size": np.where(trades[:, 1] > 0, trades[:, 1] * _LOT, np.nan),
        }
        tables.append(pd.DataFrame(columns | dict(zip(level_names(_DEPTH), levels.T, strict=True))))
    return pd.concat(tables, ignore_index=True)


@kernel
def _simulate(draws: Floats, signal: float, bid: int, usual: int, trades: Ints, bids: Ints, sizes: Floats) -> None:
    """The spread is always one tick. The price moves only when a sweep takes a whole touch."""
    for row in range(len(draws)):
        kind, which, where, amount = draws[row, 0], draws[row, 1], draws[row, 2], draws[row, 3]
        book = sizes[row]
        for side in range(2):
            for level in range(_DEPTH):
                book[side, level] = sizes[row - 1, side, level] if row else usual
        side, lots = int(which < 0.5), 1 + int(amount * amount * usual / 2)
        if kind < _SWEEPS:
            imbalance = (book[0, 0] - book[1, 0]) / (book[0, 0] + book[1, 0])
            side = int(which < 0.5 + 0.5 * signal * imbalance)  # 1 lifts the ask
            trades[row, 0], trades[row, 1] = bid + side, book[side, 0]
            for level in range(_DEPTH - 1):
                book[side, level] = book[side, level + 1]
                book[1 - side, _DEPTH - 1 - level] = book[1 - side, _DEPTH - 2 - level]
            book[side, _DEPTH - 1], book[1 - side, 0] = usual, 1 + int(2 * amount * usual)
            bid += 2 * side - 1
        elif kind < _SWEEPS + _TRADES:
            lots = min(lots, int(book[side, 0]) - 1)
            trades[row, 0], trades[row, 1] = bid + side, lots
            book[side, 0] -= lots
        else:
            level = int(where * where * where * _DEPTH)
            # Cancels grow likelier with a level's size, which keeps it near the usual one.
            is_cancel = (2 * which) % 1 < book[side, level] / (book[side, level] + usual * (2 if level == 0 else 1))
            book[side, level] = max(book[side, level] - lots, 1) if is_cancel else book[side, level] + lots
        bids[row] = bid
