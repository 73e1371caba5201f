"""Figures pooled over all instruments, with a row for each of the market's dates."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from gym_exec._arrays import Floats
from gym_exec.market.bars.forecast import POOLED_DAYS, trailing_sum
from gym_exec.market.bars.market import Market

_BLOCK_ROWS = 2048
_LARGEST_MOVE = 6.0  # in bar volatilities; one jump must not set a minute's volatility for weeks


def volume_residuals(market: Market, rows: NDArray[np.int64]) -> tuple[Floats, NDArray[np.bool_]]:
    """log(volume / the typical volume forecast for the bar), and where that is defined; 0 elsewhere."""
    market.verify(rows)
    days = market.days[rows]
    level = days["trailing_volume"] * days["typical_bar_ratio"] * (days["close_bar"] - days["open_bar"]) / market.n_bars
    expected, volume = market.columns["forecast"][rows] * level[:, None], market.columns["volume"][rows]
    is_known = (volume > 0) & (expected > 0)
    return np.log(np.divide(volume, expected, where=is_known, out=np.ones_like(volume))), is_known


def scaled_returns(market: Market, rows: NDArray[np.int64]) -> Floats:
    """Each bar's log return in trailing bar volatilities; 0 up to and including the day's first trade."""
    market.verify(rows)
    logs = np.log(market.columns["close"][rows])
    has_traded = np.logical_or.accumulate(market.columns["volume"][rows] > 0, axis=1)
    returns = np.zeros_like(logs)
    returns[:, 1:] = np.diff(logs, axis=1) * has_traded[:, :-1]
    scaled: Floats = returns * np.sqrt(market.n_bars) / market.days["volatility"][rows, None]
    return np.clip(scaled, -_LARGEST_MOVE, _LARGEST_MOVE)


def market_volume(market: Market, rows: NDArray[np.int64]) -> Floats:
    """The mean volume residual of those of ``rows`` that traded in each bar. It is known when that bar closes."""
    total, count = np.zeros((2, len(market.dates), market.n_bars))
    for block, dates in _blocks(market, rows):
        residuals, is_known = volume_residuals(market, block)
        np.add.at(total, dates, residuals)
        np.add.at(count, dates, is_known.astype(float))
    mean: Floats = total / np.maximum(count, 1)
    return mean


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


def _blocks(market: Market, rows: NDArray[np.int64]) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        yield block, np.searchsorted(market.dates, market.days["date"][block])
