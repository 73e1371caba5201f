"""Users' files in, clean rows out: bars, orders, fills, splits and Qlib's pickles.

``formats`` turns the bytes of any file into tables of raw cells. ``parsing`` turns cells into stamps, numbers and
names, and deals with bad rows. ``tables`` says what each kind of table must hold.
"""

from gym_exec.market.readers.hints import ReadHints
from gym_exec.market.readers.report import ReadReport
from gym_exec.market.readers.tables.bars import BarSource, read_bars
from gym_exec.market.readers.tables.fills import read_fills
from gym_exec.market.readers.tables.orders import parse_order, read_orders
from gym_exec.market.readers.tables.qlib import read_qlib_features
from gym_exec.market.readers.tables.small_tables import Keep
from gym_exec.market.readers.tables.splits import read_splits

__all__ = [
    "BarSource",
    "Keep",
    "ReadHints",
    "ReadReport",
    "parse_order",
    "read_bars",
    "read_fills",
    "read_orders",
    "read_qlib_features",
    "read_splits",
]
