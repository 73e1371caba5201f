"""Orders with a known impact, and plans that are held against their days. ``benchmarks/desk.py`` uses these too."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import gym_exec
from gym_exec.market.orders.terms import AIMS

FILL_COLUMNS = ["instrument", "datetime", "side", "quantity", "price"]


def orders_with_lasting_impact(market, coef, *, seed, count, exponent=0.5, spread_bps=4.0):
    """The market as it would be with made-up orders in it, and their fills.

    Each takes 5 to 25% of the volume for 10 to 90 bars. It pushes the bars' own prices by the root of its share done,
    and they stay there. Its mean push is coef × σ × (size / volume)^exponent.
    """

    def impact(row, shares, rate):
        push = np.sqrt(shares.cumsum())
        return push * coef * market.days["volatility"][row] * rate**exponent / np.average(push, weights=shares), 0.0

    return _with_orders(market, impact, seed, count, spread_bps)


def orders_under_the_propagator(market, coef, temporary_coef, *, seed, count, spread_bps=4.0):
    """The same orders. The bars' prices hold the lasting move, and the fills pay the temporary part on top."""

    def impact(row, shares, rate):
        volatility, sizes = market.days["volatility"][row], shares / market.days["trailing_volume"][row]
        decay = 0.5 ** (market.bar_seconds / 3600)
        standing = lfilter([0, decay], [1, -decay], sizes)  # before each bar
        push = np.divide(2 / 3 * ((standing + sizes) ** 1.5 - standing**1.5), sizes, where=sizes > 0, out=standing**0.5)
        return coef * volatility * push, temporary_coef * volatility * rate**0.5

    return _with_orders(market, impact, seed, count, spread_bps)


def _with_orders(market, impact, seed, count, spread_bps):
    """``impact`` gives the push on each bar's prices, and what fills pay beyond that."""
    rng, days, volume, parts = np.random.default_rng(seed), market.days, market.columns["volume"], []
    prices = {name: market.columns[name].copy() for name in ("open", "high", "low", "close") if name in market.columns}
    usable = (days["trailing_volume"] > 0) & ((volume > 0).mean(axis=1) > 0.7)
    for row in rng.choice(np.flatnonzero(usable), count, replace=False):
        length, side, rate = rng.integers(10, 90), rng.choice([-1, 1]), rng.uniform(0.05, 0.25)
        bars = np.flatnonzero(volume[row])[rng.integers(0, (volume[row] > 0).sum() - length) :][:length]
        shares = rate * volume[row, bars]
        push, markup = impact(row, np.bincount(bars, shares, market.n_bars), rate)
        for name, matrix in prices.items():
            matrix[row] *= 1 + side * (np.append(0, push[:-1]) if name == "open" else push)
        instrument, stamps = market.instruments[days["instrument"][row]], market.stamps(row)[bars]
        paid = prices["close"][row, bars] * (1 + side * (spread_bps / 2e4 + markup))
        parts.append(np.broadcast_arrays(instrument, stamps + np.timedelta64(30, "s"), side, shares, paid))
    fills = pd.DataFrame(dict(zip(FILL_COLUMNS, map(np.concatenate, zip(*parts, strict=True)), strict=True)))
    return replace(market, columns=dict(market.columns) | prices, reopen=None), fills


def range_holds(market, split, days, policy="on_schedule", order_terms=None, **rules):
    """Plan each drawn order of a split from the days before it, and play it on its own day."""
    played = gym_exec.evaluate([policy], bars=market, split=split, order_terms=order_terms, **rules).orders
    history = pd.Series(market.days["instrument"]).groupby(market.days["instrument"]).cumcount().to_numpy()
    rows = market.find_rows(played["instrument"], played["date"].to_numpy("datetime64[D]").astype(int))
    played = played[history[rows] >= 2].reset_index()
    orders = played.filter(["instrument", "date", "side", "amount", *AIMS])
    planned = gym_exec.plan(orders, market, policy, days=days, **rules).orders
    cost = played["cost_bps"]
    return {
        "orders": len(cost),
        "within": cost.between(planned["cost_low_bps"], planned["cost_high_bps"]).mean(),
        "above": (cost > planned["cost_high_bps"]).mean(),
        "planned_bps": planned["cost_bps"].mean(),
        "played_bps": cost.mean(),
        "width_bps": (planned["cost_high_bps"] - planned["cost_low_bps"]).mean(),
    }
