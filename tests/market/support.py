"""Hand-made bars, and a few ways to look at what becomes of them."""

import gymnasium as gym
import numpy as np
import pandas as pd

from gym_exec.market.bars.load import load_market
from gym_exec.market.bars.options import MarketOptions

NEW_YORK = [("09:30", 390)]
SHANGHAI = [("09:30", 120), ("13:00", 120)]
WEEK = ["2024-01-08", "2024-01-09", "2024-01-10", "2024-01-11", "2024-01-12"]


def make_bars(dates=WEEK, sessions=NEW_YORK, *, name="A", bar_s=60, label="start", price=100.0, volume=1000.0):
    """A row for every bar of sessions, which are a start and a length in minutes. The price ticks up and down."""
    spans = [(pd.Timedelta(f"{start}:00").seconds, 60 * minutes) for start, minutes in sessions]
    clock = np.concatenate([np.arange(first, first + length, bar_s) for first, length in spans])
    clock += bar_s * (label == "end")
    stamps = (np.array(dates, "datetime64[us]")[:, None] + clock.astype("timedelta64[s]")).ravel()
    close = price * (1 + 0.001 * (np.arange(len(stamps)) % 2))
    return pd.DataFrame({"instrument": name, "datetime": stamps, "close": close, "volume": volume})


def at(bars, first, last=None, date=None):
    """Which rows are stamped from one time of day to another, both included."""
    clock = bars["datetime"].dt.floor("min") - bars["datetime"].dt.normalize()
    return clock.between(f"{first}:00", f"{last or first}:00") & (on(bars, date) if date else True)


def on(bars, date):
    return bars["datetime"].dt.normalize() == date


def cells(table, *columns):
    """The rows of some columns, with stamps as text."""
    rows = table[list(columns)].to_numpy()
    return [[str(cell) if isinstance(cell, pd.Timestamp) else cell for cell in row] for row in rows]


def load(bars, **options):
    return load_market(bars, MarketOptions.from_kwargs(**options))


def dates_of(market):
    return market.days["date"].astype("datetime64[D]").astype(str).tolist()


def play(bars, order=None, **arguments):
    """One episode at the forecast's pace: its observations, last info and fills."""
    with gym.make("ExecOrder-v0", bars=bars, **arguments) as env:
        options = order and {"order": {"instrument": "A", "side": "buy", "amount": 3900} | order}
        observations, done = [env.reset(seed=0, options=options)[0]], False
        while not done:
            observation, _, done, _, info = env.step(np.zeros(1, np.float32))
            observations.append(observation)
        return np.array(observations), info, env.unwrapped.fills()


def write_qlib(root, *, day_key=lambda day: day.date(), width=2880, seed=0):
    """Two instruments in Qlib's layout, with orders in train and test. Each has an order of 0 on its first day."""
    rng, days = np.random.default_rng(seed), pd.to_datetime(WEEK)
    for folder in ("backtest", "feature", "order/train", "order/test"):
        (root / folder).mkdir(parents=True)
    for name, price in (("SH600000", 10.0), ("SZ000001", 20.0)):
        bars = make_bars(sessions=SHANGHAI, name=name, price=price)
        keys = [day_key(day) for day in days]
        bars = bars.assign(date=[key for key in keys for _ in range(240)], vwap=bars["close"] + 0.005)
        bars = bars.set_index(["instrument", "datetime", "date"]).rename(columns="${}0".format)
        bars.to_pickle(root / "backtest" / f"{name}.pkl.backtest")

        index = pd.MultiIndex.from_product([keys, [name]], names=["date", "instrument"])
        orders = pd.DataFrame({"amount": [0.0, 1000, 2000, 3000, 4000], "order_type": [0, 1, 0, 1, 0]}, index)
        orders[:3].to_pickle(root / "order/train" / f"{name}.pkl.target")
        orders[3:].to_pickle(root / "order/test" / f"{name}.pkl.target")

        index = pd.MultiIndex.from_product([[name], keys], names=["instrument", "datetime"])
        features = pd.DataFrame(rng.uniform(1, 2, (len(days), width)).astype(np.float32), index)
        features.add_prefix("FEATURE_").to_pickle(root / "feature" / f"{name}.pkl")
    return root
