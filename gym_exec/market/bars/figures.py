"""Figures that are worked out from bars on the grid: spreads, locks at price limits, and the whole market's moves."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from gym_exec._arrays import Flags, Floats, Ints, Records
from gym_exec.market.bars.history import OWN_DAYS, POOLED_DAYS, trailing_sum
from gym_exec.market.bars.market import Market

_CELLS_AT_ONCE = 2**15  # keeps the temporary arrays in the cache
_CLIPPED_SHARE = 0.1  # of the days, at each end; one bad price would otherwise set the spread for weeks
LONGEST_TELLING_BAR_S = 300  # the price's own moves drown the spread in longer ones,
_LEAST_STANDARD_ERRORS = 3  # so there an estimate counts only if it stands out this far
_OHLC = ("open", "high", "low", "close")

LIMIT_ROUNDING = 0.02  # of the limit; exchanges round its price to their tick
_USUAL_LIMITS = np.array([0.05, 0.1, 0.2, 0.3])
_LEAST_MOVE = 0.04  # from the last close
_LEAST_TICKS = 4  # a penny stock can move that far in one tick
_LONG_HELD = 10  # bars with trades, in a row; a price that bounces between two ticks seldom lasts so long

_BLOCK_ROWS = 2048
_LARGEST_MOVE = 6.0  # in bar volatilities; one jump must not set a minute's volatility for weeks


class Spreads:
    """The spread between bid and ask, from the prices of trades.

    Each day is estimated once, when it is first needed, so that a large store still opens at once.
    """

    def __init__(self, market: Market) -> None:
        self._market = market
        self._squares = np.full(len(market.days), np.nan)  # signed, so that their noise averages out
        self._is_estimated = np.zeros(len(market.days), bool)
        self._trailing = np.full(len(market.days), np.nan)

    def of(self, rows: Ints) -> Floats:
        """As a share of the price, from the instrument's last days; from the day itself if those say nothing."""
        if "spread" in self._market.known:
            return self._market.known["spread"][rows]
        if len(new := rows[np.isnan(self._trailing[rows])]):
            squares = self._mean_square_up_to(new - 1, self._market.days["instrument"][new])
            if (is_unknown := np.isnan(squares)).any() and self._market.bar_seconds <= LONGEST_TELLING_BAR_S:
                squares[is_unknown] = self._squares_of(new[is_unknown])
            self._trailing[new] = _root(squares)
        return self._trailing[rows]

    def after(self, rows: Ints) -> Floats:
        """On the day that follows each row."""
        if "spread" in self._market.known:
            return self._market.known["spread"][rows]
        return _root(self._mean_square_up_to(rows, self._market.days["instrument"][rows]))

    def _mean_square_up_to(self, last_rows: Ints, instruments: Ints) -> Floats:
        recent = last_rows[:, None] - np.arange(OWN_DAYS)
        is_own = (recent >= 0) & (self._market.days["instrument"][recent.clip(0)] == instruments[:, None])
        squares = np.full(recent.shape, np.nan)
        squares[is_own] = self._squares_of(recent[is_own])
        is_known = ~np.isnan(squares)
        count, ranked = is_known.sum(axis=1, keepdims=True), np.sort(squares, axis=1)
        n_clipped = np.minimum(np.ceil(_CLIPPED_SHARE * count), (count - 1) // 2).astype(int)
        low, high = (np.take_along_axis(ranked, rank, axis=1) for rank in (n_clipped, count - 1 - n_clipped))
        mean = _mean(squares.clip(low, high), is_known)
        if self._market.bar_seconds > LONGEST_TELLING_BAR_S:
            error = np.sqrt(_mean((squares - mean) ** 2, is_known) / np.maximum(count - 1, 1))
            stands_out = (mean > _LEAST_STANDARD_ERRORS * error) & (count > OWN_DAYS // 4)
            mean[~stands_out & ~np.isnan(mean)] = 0
        return mean[:, 0]

    def _squares_of(self, rows: Ints) -> Floats:
        if not self._is_estimated[rows].all():
            new = np.unique(rows[~self._is_estimated[rows]])
            self._market.verify(new)
            n_blocks = math.ceil(len(new) * self._market.n_bars / _CELLS_AT_ONCE)
            for block in np.array_split(new, min(n_blocks, len(new))):
                self._squares[block] = _squared_spreads(self._market, block)
            self._is_estimated[new] = True
        return self._squares[rows]


def _root(squares: Floats) -> Floats:
    return np.sqrt(np.fmax(squares, 0.0))


def _squared_spreads(market: Market, rows: Ints) -> Floats:
    """By EDGE, and by Roll's estimator on a day whose bars show no range. NaN where too little traded."""
    has_traded = market.columns["volume"][rows] > 0
    traded_first = np.argsort(~has_traded, axis=1, kind="stable")
    is_kept = np.take_along_axis(has_traded, traded_first, axis=1)

    def log_prices(name: str) -> Floats:
        prices = np.take_along_axis(market.columns[name][rows], traded_first, axis=1)
        return np.log(np.where(is_kept, prices, np.nan))

    with np.errstate(all="ignore"):
        squares = np.full(len(rows), np.nan)
        if market.columns.keys() >= set(_OHLC):
            squares = _edge(*map(log_prices, _OHLC))
        if not (is_found := np.isfinite(squares)).all():
            squares = np.where(is_found, squares, _roll(log_prices("close")))
    return squares


def _edge(opens: Floats, highs: Floats, lows: Floats, closes: Floats) -> Floats:
    """Ardia, Guidotti and Kroencke (2024). A trade at the bid or the ask makes the moves around it opposite."""
    middles = (highs + lows) / 2
    high_before, low_before, close_before, middle_before = (prices[:, :-1] for prices in (highs, lows, closes, middles))
    opens, highs, lows, middles = (prices[:, 1:] for prices in (opens, highs, lows, middles))
    is_known = ~np.isnan(opens + middles + close_before + middle_before)
    has_moved = ((highs != lows) | (lows != close_before)).astype(float)

    def mean(values: Floats) -> Floats:
        return _mean(values, is_known)

    def without_trend(returns: Floats) -> Floats:
        return np.asarray(returns - has_moved * (mean(returns) / mean(has_moved)))

    # How often an open or a close is not the bar's extreme. The estimate is scaled up for the times that it is.
    open_inside = mean(has_moved * (opens != highs) + has_moved * (opens != lows))
    close_inside = mean(has_moved * (close_before != high_before) + has_moved * (close_before != low_before))
    from_open = without_trend(middles - opens) * (-4 / open_inside)
    to_close = (close_before - middle_before) * (-4 / close_inside)
    gap = opens - close_before
    by_middles = from_open * (opens - middle_before) + without_trend(middles - close_before) * to_close
    by_gaps = from_open * gap + without_trend(gap) * to_close

    # Two estimates, of which the steadier weighs more.
    first, second = mean(by_middles), mean(by_gaps)
    first_variance, second_variance = mean(by_middles**2) - first**2, mean(by_gaps**2) - second**2
    variances = first_variance + second_variance
    weight = np.where(variances > 0, second_variance / variances, 0.5)
    return np.asarray((weight * first + (1 - weight) * second)[:, 0])


def _roll(closes: Floats) -> Floats:
    """Roll (1984). The bounce gives successive returns a covariance of minus a quarter of the spread's square."""
    returns = np.diff(closes, axis=1)
    products = returns[:, 1:] * returns[:, :-1]
    return -4 * _mean(products, ~np.isnan(products))[:, 0]


def _mean(values: Floats, counts: Flags) -> Floats:
    """A column with each row's mean over the values that count; NaN where none does."""
    number = counts.sum(axis=1, keepdims=True)
    return np.asarray(np.where(counts, values, 0.0).sum(axis=1, keepdims=True) / np.where(number > 0, number, np.nan))


def locked_sides(days: Records, columns: Mapping[str, Floats], rows: Ints) -> NDArray[np.int8]:
    """By row and bar, the side that cannot trade: +1 at the upper daily price limit, -1 at the lower, and otherwise 0.

    Fills feed the observation, so a bar is judged by itself and earlier ones alone.
    """
    closes, prior_closes = columns["close"][rows], days["prior_close"][rows]
    sides = np.zeros(closes.shape, np.int8)
    farthest = np.maximum(closes.max(axis=1) - prior_closes, prior_closes - closes.min(axis=1))
    for index in np.flatnonzero(farthest >= _LEAST_MOVE * prior_closes):
        bars = np.flatnonzero(columns["volume"][rows[index]] > 0)
        if len(bars):
            sides[index, bars] = _locked_on_one_day(columns, rows[index], bars, prior_closes[index])
    return sides


def _locked_on_one_day(columns: Mapping[str, Floats], row: int, bars: Ints, prior_close: float) -> Floats:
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


def volume_residuals(market: Market, rows: Ints) -> tuple[Floats, Flags]:
    """log(volume / the typical volume forecast for the bar), and where that is defined; 0 elsewhere."""
    market.verify(rows)
    days = market.days[rows]
    level = days["trailing_volume"] * days["typical_bar_ratio"] * (days["close_bar"] - days["open_bar"]) / market.n_bars
    expected, volume = market.columns["forecast"][rows] * level[:, None], market.columns["volume"][rows]
    is_known = (volume > 0) & (expected > 0)
    return np.log(np.divide(volume, expected, where=is_known, out=np.ones_like(volume))), is_known


def scaled_returns(market: Market, rows: Ints) -> Floats:
    """Each bar's log return in trailing bar volatilities; 0 up to and including the day's first trade."""
    market.verify(rows)
    logs = np.log(market.columns["close"][rows])
    has_traded = np.logical_or.accumulate(market.columns["volume"][rows] > 0, axis=1)
    returns = np.zeros_like(logs)
    returns[:, 1:] = np.diff(logs, axis=1) * has_traded[:, :-1]
    scaled: Floats = returns * np.sqrt(market.n_bars) / market.days["volatility"][rows, None]
    return np.clip(scaled, -_LARGEST_MOVE, _LARGEST_MOVE)


def market_volume(market: Market, rows: Ints) -> Floats:
    """The mean volume residual of those of ``rows`` that traded in each bar. It is known when that bar closes."""
    total, count = np.zeros((2, len(market.dates), market.n_bars))
    for block, dates in _blocks(market, rows):
        residuals, is_known = volume_residuals(market, block)
        np.add.at(total, dates, residuals)
        np.add.at(count, dates, is_known.astype(float))
    return total / np.maximum(count, 1)


def volatility_shape(market: Market) -> Floats:
    """Each bar's volatility relative to the day's, from earlier dates alone. Its mean square is 1."""
    total, count = np.zeros((2, len(market.dates), market.n_bars))
    for block, dates in _blocks(market, np.arange(len(market.days))):
        traded = market.columns["volume"][block] > 0
        traded[:, 0] = False
        np.add.at(total, dates, scaled_returns(market, block) ** 2)
        np.add.at(count, dates, traded.astype(float))
    width = 2 * (market.n_bars // 80) + 1
    total, count = (uniform_filter1d(trailing_sum(sums, POOLED_DAYS), width, mode="nearest") for sums in (total, count))
    variance = (total + 1) / (count + 1)
    shape: Floats = np.sqrt(variance / variance.mean(axis=1, keepdims=True))
    return shape


def _blocks(market: Market, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        yield block, np.searchsorted(market.dates, market.days["date"][block])
