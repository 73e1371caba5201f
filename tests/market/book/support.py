"""Small books that a reader can follow by eye."""

import numpy as np
import pandas as pd

from gym_exec.market.book.load import load_book
from gym_exec.market.book.options import BookOptions

OPEN = pd.Timestamp("2024-03-04 10:00")


def quote(second, bids, asks, trade=(np.nan, np.nan), *, depth=3):
    """``bids`` and ``asks`` map prices to sizes, best first."""
    row = {"instrument": "X", "datetime": OPEN + pd.Timedelta(seconds=second), "price": trade[0], "size": trade[1]}
    sides = {"bid": list(bids.items()), "ask": list(asks.items())}
    for level in range(depth):
        for name, levels in sides.items():
            price, size = levels[level] if level < len(levels) else (0, 0)
            row |= {f"{name}_price_{level + 1}": float(price), f"{name}_size_{level + 1}": float(size)}
    return row


def messages(*rows):
    """Each is a second, an action, an order's id, its side, a price and a size."""
    table = pd.DataFrame(rows, columns=["datetime", "action", "order_id", "side", "price", "size"])
    return table.assign(datetime=OPEN + pd.to_timedelta(table["datetime"], unit="s"), instrument="X")


def built(source, **options):
    source = pd.DataFrame(source) if isinstance(source, list) else source
    return load_book(source, BookOptions.from_kwargs(**options))


def touch(table):
    return table[["bid_price_1", "bid_size_1", "ask_price_1", "ask_size_1"]].to_numpy().tolist()


def count_in_notes(book, words):
    (note,) = (note for note in book.notes if words in note)
    return int(note.partition(" (first")[0].rpartition(": ")[2].rstrip(".").replace(",", ""))
