"""Users' files in, clean rows out: bars, orders, fills, splits and Qlib's pickles."""

from gym_exec.market.readers.bars import BarSource
from gym_exec.market.readers.hints import ReadHints
from gym_exec.market.readers.orders import parse_order, read_orders
from gym_exec.market.readers.report import ReadReport

__all__ = ["BarSource", "ReadHints", "ReadReport", "parse_order", "read_orders"]
