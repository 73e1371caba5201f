"""The built-in observation groups, as one matrix a column: a row for each order, and a value for each bar."""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from gym_exec._arrays import Floats, Records
from gym_exec.market.bars.figures import scaled_returns, volume_residuals
from gym_exec.market.bars.market import Market

_VOLUME_HALF_LIVES = (2, 6, 20, 60)
_SLOW_HALF_LIVES = (5, 30)
_CLOCK_MINUTES = (5, 15, 30)

VOLUME = (
    *("volume_last", *(f"volume_{bars}" for bars in _VOLUME_HALF_LIVES), "volume_day"),
    *("empty_last", *(f"empty_{bars}" for bars in _SLOW_HALF_LIVES), "volume_lumpiness"),
)
MARKET = ("market_last", *(f"market_{bars}" for bars in _SLOW_HALF_LIVES), "market_day")
CLOCK = (*(f"on_{minutes}_minutes" for minutes in _CLOCK_MINUTES), "forecast_ratio", "bars_left")
VOLATILITY = ("move_last", *(f"move_{bars}" for bars in _SLOW_HALF_LIVES), "daily_volatility")
BAR = ("return", "volume", "traded")
ORACLE = ("oracle_volume_share", "oracle_volume_next", "oracle_volume_rest", "oracle_price_gap")


def fading_mean(values: Floats, counts: NDArray[np.bool_] | float, half_life: float) -> Floats:
    """Up to and including each bar. It starts from 0, with the weight of half a bar."""
    feedback = [1, -(0.5 ** (1 / half_life))]
    weights = np.broadcast_to(counts, values.shape).astype(float)
    return np.asarray(lfilter([1], feedback, values * weights) / (lfilter([1], feedback, weights) + 0.5))


def _each_bar(market: Market, values: Floats) -> Floats:
    return np.broadcast_to(values[:, None], (len(values), market.n_bars))


def volume(market: Market, orders: Records) -> list[Floats]:
    residuals, is_known = volume_residuals(market, orders["row"])
    is_empty = (market.columns["volume"][orders["row"]] == 0).astype(float)
    return [
        residuals,
        *(fading_mean(residuals, is_known, half_life) for half_life in (*_VOLUME_HALF_LIVES, np.inf)),
        is_empty,
        *(fading_mean(is_empty, 1.0, half_life) for half_life in _SLOW_HALF_LIVES),
        _each_bar(market, -np.log(orders["typical_bar_ratio"])),
    ]


def market_wide(by_date: Floats, orders: Records) -> list[Floats]:
    residuals = by_date[orders["date_index"]]
    return [
        residuals,
        *(fading_mean(residuals, residuals != 0, half_life) for half_life in (*_SLOW_HALF_LIVES, np.inf)),
    ]


def volatility(market: Market, orders: Records) -> list[Floats]:
    moves = np.abs(scaled_returns(market, orders["row"]))
    level = _each_bar(market, np.log(orders["volatility"] / 0.02))
    return [moves, *(fading_mean(moves, 1.0, half_life) for half_life in _SLOW_HALF_LIVES), level]


def bar(market: Market, orders: Records) -> list[Floats]:
    residuals, is_known = volume_residuals(market, orders["row"])
    return [scaled_returns(market, orders["row"]) * orders["side"][:, None], residuals, is_known.astype(float)]


def clock(market: Market, orders: Records) -> list[Floats]:
    """Known before the open."""
    bars_left = np.maximum(orders["end_bar"][:, None] - np.arange(market.n_bars), 1)
    forecast = _within_window(market.columns["forecast"][orders["row"]], orders)
    ratio = (forecast * bars_left + 1e-9) / (sum_ahead(forecast) + 1e-9)
    on_the_clock = [market.bar_starts % (60 * minutes) == 0 for minutes in _CLOCK_MINUTES]
    return [
        *(np.broadcast_to(flags, ratio.shape).astype(float) for flags in on_the_clock),
        np.log(ratio),
        np.log10(bars_left),
    ]


def oracle(market: Market, bars_per_step: int, orders: Records) -> list[Floats]:
    """The coming step against the rest of the window: volume over its forecast, and price. For teachers only."""
    rows = orders["row"]
    forecast = _within_window(market.columns["forecast"][rows], orders) * orders["day_volume"][:, None]
    traded = _within_window(market.columns["volume"][rows], orders)
    prices = forecast * market.fill_price[rows]

    def step_and_rest(above: Floats, below: Floats) -> list[Floats]:
        return [(sum_ahead(above, n) + 1e-9) / (sum_ahead(below, n) + 1e-9) for n in (bars_per_step, None)]

    volume_next, volume_rest = (np.log(ratio + 0.02) for ratio in step_and_rest(traded, forecast))
    price_next, price_rest = step_and_rest(prices, forecast)
    gap = (orders["side"] / orders["volatility"])[:, None] * np.log(price_rest / price_next)
    return [volume_next - volume_rest, volume_next, volume_rest, gap]


def _within_window(values: Floats, orders: Records) -> Floats:
    return np.where(np.arange(values.shape[1]) < orders["end_bar"][:, None], values, 0.0).astype(float)


def sum_ahead(values: Floats, count: int | None = None) -> Floats:
    """The sum of ``count`` bars from each bar on, or of all."""
    totals: Floats = np.cumsum(values[:, ::-1], axis=1)[:, ::-1]
    if count is None:
        return totals
    later = np.zeros_like(totals)
    later[:, : max(values.shape[1] - count, 0)] = totals[:, count:]
    return totals - later
