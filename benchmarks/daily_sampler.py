"""``DailySampler`` against reading each day from Qlib's pickles with ``.loc``.

    python benchmarks/daily_sampler.py [--instruments 20] [--days 250]

The baseline gets every advantage: its frames are loaded beforehand, have sorted indexes, and are read in order.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import gym_exec

ROUNDS, ROUND_S = 7, 0.3
MINUTES = pd.to_timedelta([*range(570, 690), *range(780, 900)], unit="min")
FILES = ("backtest/{}.pkl.backtest", "order/{}.pkl.target", "feature/{}.pkl")


def write_layout(root, names, n_days):
    rng, days = np.random.default_rng(0), pd.bdate_range("2023-01-02", periods=n_days)
    dates = days.repeat(len(MINUTES))
    for name in names:
        close = 20 + rng.normal(0, 0.05, len(dates))
        keys = {"instrument": name, "datetime": dates + np.tile(MINUTES, n_days), "date": dates}
        bars = pd.DataFrame(keys | {"$close0": close, "$vwap0": close, "$volume0": rng.lognormal(7, 0.7, len(dates))})
        orders = pd.DataFrame({"date": days, "instrument": name, "amount": 1e4, "order_type": 1})
        index = pd.MultiIndex.from_product([[name], days], names=["instrument", "datetime"])
        features = pd.DataFrame(rng.random((n_days, 2880), np.float32), index).add_prefix("FEATURE_")
        frames = bars.set_index(list(keys)), orders.set_index(["date", "instrument"]), features
        for file, frame in zip(FILES, frames, strict=True):
            (root / file).parent.mkdir(exist_ok=True)
            frame.to_pickle(root / file.format(name))


def with_loc(frames):
    for name, (bars, orders, features) in itertools.cycle(frames.items()):
        for day in orders.index.get_level_values("date"):
            order = orders.loc[(day, name)]
            yield name, day, bars.loc[(name, day)], features.loc[(name, day)], order["amount"], order["order_type"]


def rate(samples):
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < ROUND_S:
        count += sum(1 for _ in itertools.islice(samples, 50))
    return count / elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--instruments", type=int, default=20)
    parser.add_argument("--days", type=int, default=250)
    arguments = parser.parse_args()
    names, make_sampler = [f"SH{600000 + number}" for number in range(arguments.instruments)], gym_exec.DailySampler
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_layout(root, names, arguments.days)
        start = time.perf_counter()
        frames = {name: [pd.read_pickle(root / file.format(name)) for file in FILES] for name in names}
        for loaded in frames.values():
            loaded[0] = loaded[0].reorder_levels(["instrument", "date", "datetime"]).sort_index()
        middle = time.perf_counter()
        sampler = make_sampler(root, root / "order", root / "feature")
        end = time.perf_counter()
    print(f"Loading {len(names) * arguments.days:,} days: pandas {middle - start:.2f} s, sampler {end - middle:.2f} s")
    streams = with_loc(frames), sampler.stream(seed=0)
    rounds = [[rate(samples) for samples in streams] for _ in range(ROUNDS)]
    baseline, ours = map(statistics.median, zip(*rounds, strict=True))
    print(f".loc {baseline:,.0f} samples/s, DailySampler {ours:,.0f}: {ours / baseline:.0f}x")


if __name__ == "__main__":
    main()
