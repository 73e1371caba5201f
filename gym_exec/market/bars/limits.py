"""Bars that are locked at the exchange's daily price limit, told from the bars themselves.

Fills feed the observation, so a bar is judged by itself and earlier ones alone.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Floats

LIMIT_ROUNDING = 0.02  # of the limit; exchanges round its price to their tick
_USUAL_LIMITS = np.array([0.05, 0.1, 0.2, 0.3])
_LEAST_MOVE = 0.04  # from the last close
_LEAST_TICKS = 4  # a penny stock can move that far in one tick
_LONG_HELD = 10  # bars with trades, in a row; a price that bounces between two ticks seldom lasts so long


def locked_sides(days: NDArray[np.void], columns: Mapping[str, Floats], rows: NDArray[np.int64]) -> NDArray[np.int8]:
    """By row and bar, the side that cannot trade: +1 at the upper limit, -1 at the lower, and otherwise 0."""
    closes, prior_closes = columns["close"][rows], days["prior_close"][rows]
    sides = np.zeros(closes.shape, np.int8)
    farthest = np.maximum(closes.max(axis=1) - prior_closes, prior_closes - closes.min(axis=1))
    for index in np.flatnonzero(farthest >= _LEAST_MOVE * prior_closes):
        bars = np.flatnonzero(columns["volume"][rows[index]] > 0)
        if len(bars):
            sides[index, bars] = _locked_on_one_day(columns, rows[index], bars, prior_closes[index])
    return sides


def _locked_on_one_day(
    columns: Mapping[str, Floats], row: int, bars: NDArray[np.int64], prior_close: float
) -> NDArray[np.float64]:
    """A locked bar trades at one price, which is far from the last close and is the day's extreme so far.

    That price is also at a usual limit, or is the only one of the day so far, or has held for long.
    """
    closes = columns["close"][row, bars]
    highs = np.fmax(closes, columns.get("high", columns["close"])[row, bars])
    lows = np.fmin(closes, columns.get("low", columns["close"])[row, bars])
    moves = np.abs(closes / prior_close - 1)
    if not ((highs == lows) & (moves >= _LEAST_MOVE)).any():
        return np.zeros(len(bars))
    is_up = closes > prior_close
    is_far = (moves >= _LEAST_MOVE) & (moves >= _LEAST_TICKS * _smallest_move(columns["close"][row - 1]))
    highest, lowest = np.maximum.accumulate(highs), np.minimum.accumulate(lows)
    extremes = np.where(is_up, highest, lowest)
    is_extreme = (highs == lows) & (closes == extremes)

    is_at_usual_limit = (np.abs(moves[:, None] / _USUAL_LIMITS - 1) <= LIMIT_ROUNDING).any(axis=1)
    places = np.arange(len(bars))
    has_moved = (highs != lows) | (np.diff(closes, prepend=np.nan) != 0)
    held_for = places - np.maximum.accumulate(places * has_moved)
    is_locked = is_far & is_extreme & (is_at_usual_limit | (highest == lowest) | (held_for >= _LONG_HELD))
    return np.where(is_locked, np.where(is_up, 1.0, -1.0), 0.0)


def _smallest_move(closes: Floats) -> float:
    """Of a day, as a share of the price. It is 0 where the day has too few moves to show its tick."""
    moves = np.abs(np.diff(closes)) / closes[1:]
    moves = moves[moves > 0]
    return float(moves.min()) if len(moves) > _LEAST_TICKS else 0.0
