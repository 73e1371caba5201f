"""The spread between bid and ask, estimated from the prices of trades."""

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Floats
from gym_exec.market.bars.forecast import OWN_DAYS
from gym_exec.market.bars.market import Market

_CELLS_AT_ONCE = 2**15  # keeps the temporary arrays in the cache
_CLIPPED_SHARE = 0.1  # of the days, at each end; one bad price would otherwise set the spread for weeks
LONGEST_TELLING_BAR_S = 300  # the price's own moves drown the spread in longer ones,
_LEAST_STANDARD_ERRORS = 3  # so there an estimate counts only if it stands out this far
_OHLC = ("open", "high", "low", "close")


class Spreads:
    """Estimates each day once, when it is first needed, so that a large store still opens at once."""

    def __init__(self, market: Market) -> None:
        self._market = market
        self._squares = np.full(len(market.days), np.nan)  # signed, so that their noise averages out
        self._is_estimated = np.zeros(len(market.days), bool)
        self._trailing = np.full(len(market.days), np.nan)

    def of(self, rows: NDArray[np.int64]) -> Floats:
        """As a share of the price, from the instrument's last days; from the day itself if those say nothing."""
        if "spread" in self._market.known:
            return self._market.known["spread"][rows]
        if len(new := rows[np.isnan(self._trailing[rows])]):
            squares = self._mean_square_up_to(new - 1, self._market.days["instrument"][new])
            if (is_unknown := np.isnan(squares)).any() and self._market.bar_seconds <= LONGEST_TELLING_BAR_S:
                squares[is_unknown] = self._squares_of(new[is_unknown])
            self._trailing[new] = _root(squares)
        return self._trailing[rows]

    def after(self, rows: NDArray[np.int64]) -> Floats:
        """On the day that follows each row."""
        if "spread" in self._market.known:
            return self._market.known["spread"][rows]
        return _root(self._mean_square_up_to(rows, self._market.days["instrument"][rows]))

    def _mean_square_up_to(self, last_rows: NDArray[np.int64], instruments: NDArray[np.int64]) -> Floats:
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
            mean *= (mean > _LEAST_STANDARD_ERRORS * error) & (count > OWN_DAYS // 4)
        return mean[:, 0]

    def _squares_of(self, rows: NDArray[np.int64]) -> Floats:
        if not self._is_estimated[rows].all():
            new = np.unique(rows[~self._is_estimated[rows]])
            self._market.verify(new)
            for block in np.array_split(new, min(-(-len(new) * self._market.n_bars // _CELLS_AT_ONCE), len(new))):
                self._squares[block] = _squared_spreads(self._market, block)
            self._is_estimated[new] = True
        return self._squares[rows]


def _root(squares: Floats) -> Floats:
    return np.sqrt(np.fmax(squares, 0.0))


def _squared_spreads(market: Market, rows: NDArray[np.int64]) -> Floats:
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


def _mean(values: Floats, counts: NDArray[np.bool_]) -> Floats:
    """A column with each row's mean over the values that count; NaN where none does."""
    number = counts.sum(axis=1, keepdims=True)
    return np.asarray(np.where(counts, values, 0.0).sum(axis=1, keepdims=True) / np.where(number > 0, number, np.nan))
