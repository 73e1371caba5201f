"""Made-up markets: two that look like liquid and thin US stocks, and plain ones whose best schedule is known."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats
from gym_exec._fading import faded_sums
from gym_exec.errors import ArgumentError, suggest
from gym_exec.market.bars.assemble import Assembler, MemorySink
from gym_exec.market.bars.market import DAY, Auction, Market

N_BARS = 390
PLAIN_VOLATILITY = 0.02
PLAIN_BAR_VOLUME = 10_000.0
PLANTED_DRIFT_BPS = 100.0  # over a day, in the direction of the signal

_HALF_HOUR_VOLUME = [18.1, 10.5, 8.3, 7.1, 6.2, 5.5, 5.0, 4.7, 4.8, 4.8, 5.2, 5.9, 13.9]
_HALF_HOUR_VOLATILITY = [1.99, 1.31, 1.08, 0.96, 0.87, 0.76, 0.71, 0.68, 0.70, 0.71, 0.71, 0.72, 0.96]
_COARSE_BARS = 13  # few enough for a learner to decide on every one, as the closed forms do
_EDGE_MINUTE_VOLUME = 2.2  # per cent of the day, in the first minute and in the last
_AUCTION_SHARE = 0.6  # of the last minute's volume
_SPREAD_AT_A_MILLION = 4e-4  # of a stock that trades a million shares a day; busier ones have less

Days = dict[str, Floats]


@cache
def synthetic_market(name: str) -> Market:
    """The market that ``bars=name`` stands for; always the same one."""
    if name not in _PRESETS:
        raise ArgumentError(f"bars={name!r} is not a built-in market. {suggest(name, _PRESETS)}")
    make_days, n_instruments, n_days, n_bars = _PRESETS[name]
    bar_seconds = 60 * N_BARS // n_bars
    dates = np.busday_offset(np.datetime64("2024-01-02"), np.arange(n_days)).astype(np.int64)
    sink = MemorySink()
    assembler = Assembler(sink, n_bars, bar_seconds, detects_splits=False)
    for index in range(n_instruments):
        columns = make_days(np.random.default_rng([2024, index]), n_days, n_bars)
        days = np.zeros(n_days, DAY)
        days["date"], days["close_bar"], days["volume"] = dates, n_bars, columns["volume"].sum(axis=1)
        days["prior_close"] = np.append(np.nan, columns["close"][:-1, -1])
        assembler.add(f"SYN{index:02}", days, columns, np.ones(n_days))
    days, matrices = assembler.finish(), sink.columns()
    auction = None
    if make_days in (_realistic_days, _thin_days):
        close, volume = matrices["close"][:, -1].copy(), np.floor(_AUCTION_SHARE * matrices["volume"][:, -1])
        auction = Auction(volume, np.where(volume > 0, close, np.nan), close, close)
        usual_volumes = days["volume"].reshape(n_instruments, n_days).mean(axis=1).repeat(n_days)
        known = {"spread": _SPREAD_AT_A_MILLION * (1e6 / usual_volumes) ** 0.25}
    else:  # a closed form needs the true volatility, no spread, and shares that can be divided
        days["volatility"] = PLAIN_VOLATILITY
        known = {"volatility": days["volatility"], "spread": np.zeros(len(days)), "whole": np.zeros(len(days), bool)}
    grid = tuple(assembler.instruments), 34200 + bar_seconds * np.arange(n_bars), bar_seconds
    description = {"source": f"the built-in market {name!r}"}
    reopen = partial(synthetic_market, name)
    return Market(*grid, days, matrices, description, reopen=reopen, auction=auction, known=known)


def as_rows(market: Market, n_instruments: int, n_days: int) -> pd.DataFrame:
    """The first days of the first instruments as a table of bars, stamped at their starts."""
    last_date = market.dates[:n_days][-1]
    rows = np.flatnonzero((market.days["instrument"] < n_instruments) & (market.days["date"] <= last_date))
    table = pd.DataFrame(
        {
            "instrument": np.array(market.instruments)[market.days["instrument"][rows]].repeat(market.n_bars),
            "datetime": np.concatenate([market.stamps(row) for row in rows.tolist()]),
            **{name: matrix[rows].ravel() for name, matrix in market.columns.items() if name != "forecast"},
        }
    )
    return table[table["volume"] > 0].reset_index(drop=True)


def _autoregression(rng: np.random.Generator, shape: tuple[int, ...], persistence: float) -> Floats:
    """Stationary with unit variance along the last axis."""
    shocks = rng.standard_normal(shape)
    shocks[..., 1:] *= np.sqrt(1 - persistence**2)
    return faded_sums(shocks, persistence)


def _by_minute(half_hours: Any) -> Floats:
    """A smooth curve whose sum over each half hour is the given one."""
    from scipy.interpolate import PchipInterpolator  # slow to import, and users' own bars do not need it

    cumulative = PchipInterpolator(np.arange(0, N_BARS + 1, 30), np.append(0, np.cumsum(half_hours)))
    return np.diff(cumulative(np.arange(N_BARS + 1)))


def _realistic_days(
    rng: np.random.Generator,
    n_days: int,
    n_bars: int,
    log_volumes: tuple[float, float] = (5.7, 7.2),
    empty_at_noon: tuple[float, float] = (0, 0.06),
) -> Days:
    """A stock draws its usual daily volume, as a power of 10, and its share of empty bars at the quietest time."""
    shape = (n_days, n_bars)
    edges = np.zeros(len(_HALF_HOUR_VOLUME))
    edges[[0, -1]] = _EDGE_MINUTE_VOLUME - 0.6
    profile = _by_minute(_HALF_HOUR_VOLUME - edges)
    profile[[0, -1]] += edges[0]

    # Volume and volatility share their bursts, and large moves come with large volume.
    shocks = rng.standard_t(14, shape) / np.sqrt(14 / 12)
    bursts = 0.26 * _autoregression(rng, shape, 0.7) + 0.30 * _autoregression(rng, shape, 0.985)
    size_of_move = (np.abs(shocks) - np.abs(shocks).mean()) / np.abs(shocks).std()
    busy_day = 0.38 * _autoregression(rng, (n_days,), 0.55)[:, None]
    residual = bursts + 0.09 * size_of_move + 0.52 * rng.standard_normal(shape)
    volume = np.ceil(10 ** rng.uniform(*log_volumes) * profile / 100 * np.exp(busy_day + residual))
    volume[rng.random(shape) < rng.uniform(*empty_at_noon) * (profile.min() / profile) ** 2] = 0

    volatility = rng.uniform(4e-4, 9e-4) * _by_minute(30 * np.array(_HALF_HOUR_VOLATILITY))
    returns = volatility * np.exp(0.5 * busy_day + 0.85 * bursts) * shocks * (volume > 0)
    overnight = np.zeros(shape)
    overnight[:, 0] = rng.normal(0, 0.006, n_days)
    close = rng.uniform(20, 300) * np.exp(np.cumsum(returns + overnight).reshape(shape))
    return {"open": np.round(close * np.exp(-returns), 4), "close": np.round(close, 4), "volume": volume}


def _thin_days(rng: np.random.Generator, n_days: int, n_bars: int) -> Days:
    return _realistic_days(rng, n_days, n_bars, log_volumes=(4.3, 5.0), empty_at_noon=(0.5, 0.9))


def _plain_days(
    rng: np.random.Generator, n_days: int, n_bars: int, *, noise: float = 0.0, drift_bps: float = 0.0
) -> Days:
    """Even volume, and a price that opens at 100 every day and walks with the given noise and signalled drift."""
    signal = rng.choice([-1.0, 1.0], n_days + 1)
    moves = rng.normal(0, noise / np.sqrt(n_bars), (n_days, n_bars)) + signal[:-1, None] * drift_bps / 1e4 / n_bars
    close = 100 * (1 + np.cumsum(moves, axis=1))
    days = {"open": close - 100 * moves, "close": close, "volume": np.full_like(close, PLAIN_BAR_VOLUME)}
    if drift_bps:
        # A signal is seen one bar late, so a day's last bar announces the next day's.
        days["signal"] = np.hstack([signal[:-1, None].repeat(n_bars - 1, axis=1), signal[1:, None]])
    return days


# By name: what makes the days, and the numbers of instruments, days and bars.
_PRESETS: dict[str, tuple[Callable[[np.random.Generator, int, int], Days], int, int, int]] = {
    "synthetic": (_realistic_days, 20, 120, N_BARS),
    "synthetic:thin": (_thin_days, 20, 120, N_BARS),
    "synthetic:almgren_chriss": (_plain_days, 2, 40, _COARSE_BARS),
    "synthetic:obizhaeva_wang": (_plain_days, 2, 40, 2 * _COARSE_BARS),
    "synthetic:null": (partial(_plain_days, noise=PLAIN_VOLATILITY), 10, 200, N_BARS),
    "synthetic:signal": (
        partial(_plain_days, noise=PLAIN_VOLATILITY / 4, drift_bps=PLANTED_DRIFT_BPS),
        10,
        200,
        N_BARS,
    ),
}
