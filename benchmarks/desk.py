"""Whether a plan's range and a calibration's interval hold the truth, and how an analysis scales.

python benchmarks/desk.py range PANEL... [--split valid] [--days 20 40]
python benchmarks/desk.py calibration PANEL...
python benchmarks/desk.py scaling
"""

import argparse
import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

import gym_exec
from gym_exec.execution.desk.calibration import calibrate
from gym_exec.market.load import load_market
from gym_exec.market.options import MarketOptions


def orders_with_lasting_impact(market, coef, *, seed, count, exponent=0.5, spread_bps=4.0):
    """The market as it would be with made-up orders in it, and their fills.

    Each takes 5 to 25% of the volume for 10 to 90 bars. It pushes the bars' own prices by the root of its share done,
    and they stay there. Its mean push is coef × σ × (size / volume)^exponent.
    """
    rng, days, volume, parts = np.random.default_rng(seed), market.days, market.columns["volume"], []
    prices = {name: market.columns[name].copy() for name in ("open", "high", "low", "close") if name in market.columns}
    usable = (days["trailing_volume"] > 0) & ((volume > 0).mean(axis=1) > 0.7)
    for row in rng.choice(np.flatnonzero(usable), count, replace=False):
        length, side, rate = rng.integers(10, 90), rng.choice([-1, 1]), rng.uniform(0.05, 0.25)
        bars = np.flatnonzero(volume[row])[rng.integers(0, (volume[row] > 0).sum() - length) :][:length]
        shares = rate * volume[row, bars]
        push = np.sqrt(np.cumsum(np.bincount(bars, shares, market.n_bars)))
        push *= side * coef * days["volatility"][row] * rate**exponent / np.average(push[bars], weights=shares)
        for name, matrix in prices.items():
            matrix[row] *= 1 + (np.append(0, push[:-1]) if name == "open" else push)
        columns = {"datetime": market.stamps(row)[bars] + np.timedelta64(30, "s"), "side": side, "quantity": shares}
        columns["price"] = prices["close"][row, bars] * (1 + side * spread_bps / 2e4)
        parts.append(pd.DataFrame({"instrument": market.instruments[days["instrument"][row]], **columns}))
    return replace(market, columns=dict(market.columns) | prices, reopen=None), pd.concat(parts, ignore_index=True)


def range_holds(market, split, days, policy="on_schedule", **rules):
    """Plan each drawn order of a split from the days before it, and play it on its own day."""
    played = gym_exec.evaluate([policy], bars=market, split=split, **rules).orders
    history = pd.Series(market.days["instrument"]).groupby(market.days["instrument"]).cumcount().to_numpy()
    rows = market.find_rows(played["instrument"], played["date"].to_numpy("datetime64[D]").astype(int))
    played = played[history[rows] >= 2].reset_index()
    planned = gym_exec.plan(played[["instrument", "date", "side", "amount"]], market, policy, days=days, **rules).orders
    cost = played["cost_bps"]
    return {
        "orders": len(cost),
        "within": cost.between(planned["cost_low_bps"], planned["cost_high_bps"]).mean(),
        "above": (cost > planned["cost_high_bps"]).mean(),
        "planned_bps": planned["cost_bps"].mean(),
        "played_bps": cost.mean(),
        "width_bps": (planned["cost_high_bps"] - planned["cost_low_bps"]).mean(),
    }


def analysis_seconds(count):
    """CPU seconds to analyse so many fills of the built-in market, 200 to an order, with the standard baselines."""
    market, rng = load_market("synthetic", MarketOptions()), np.random.default_rng(0)
    order = np.arange(count) // 200
    rows, bars = rng.integers(0, len(market.days), order[-1] + 1)[order], rng.integers(0, market.n_bars, count)
    fills = pd.DataFrame(
        {
            "order_id": order,
            "instrument": np.array(market.instruments)[market.days["instrument"][rows]],
            "datetime": (market.days["date"][rows] * 86400 + market.bar_starts[bars]).astype("datetime64[s]"),
            "side": np.where(order % 2, "buy", "sell"),
            "quantity": 100,
            "price": market.columns["close"][rows, bars],
            "broker": np.array(["A", "B", "C"])[order % 3],
        }
    )
    start = time.process_time()
    gym_exec.analyze(fills, "synthetic")
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["range", "calibration", "scaling"])
    parser.add_argument("panels", nargs="*")
    parser.add_argument("--split", default="test")
    parser.add_argument("--days", type=int, nargs="+", default=[40])
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if given.what == "scaling":
        _, small, large = map(analysis_seconds, (2_000, 100_000, 1_000_000))  # the first loads the kernel
        print(f"100,000 fills: {small:.1f} s. 1,000,000 fills: {large:.1f} s, {large / small:.1f} times as long.")
    for panel in given.panels:
        market = load_market(panel, MarketOptions())
        for days in given.days if given.what == "range" else ():
            print(
                panel,
                days,
                {key: round(float(value), 3) for key, value in range_holds(market, given.split, days).items()},
            )
        if given.what == "calibration":
            made = (orders_with_lasting_impact(market, 0.8, seed=seed, count=400) for seed in range(20))
            value, low, high = np.transpose([calibrate(fills, {}, bars=bars).impact_coef for bars, fills in made])
            held, margin = ((low < 0.8) & (high > 0.8)).sum(), (high - low).mean() / 2
            print(f"{panel}: 0.8 is held in {held} of 20 seeds; the mean fit is {value.mean():.3f} ±{margin:.3f}")


if __name__ == "__main__":
    main()
