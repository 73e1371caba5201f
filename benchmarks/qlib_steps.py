"""Times ``qlib.rl`` for env_speed.py, under the Python of Qlib's own venv.

It steps the simple simulator with Qlib's stock interpreters and reward, on made-up days of 240 bars. For each line on
its input, a number of seconds, it steps for that long and answers with its steps per second.
"""

import itertools
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from qlib.backtest.decision import Order
from qlib.rl.data.pickle_styled import PickleProcessedDataProvider
from qlib.rl.order_execution import (
    CategoricalActionInterpreter,
    FullHistoryStateInterpreter,
    PAPenaltyReward,
    SingleAssetOrderExecutionSimple,
)
from qlib.rl.utils.env_wrapper import EnvWrapper

DAYS = pd.bdate_range("2021-03-01", periods=20)
MINUTES = pd.to_timedelta([*range(570, 690), *range(780, 900)], "m")


def write_days(folder):
    rng = np.random.default_rng(0)
    stamps = pd.DatetimeIndex([day + minute for day in DAYS for minute in MINUTES])
    close = 10 + rng.normal(0, 0.01, len(stamps)).cumsum()
    index = pd.MultiIndex.from_arrays(
        [["A"] * len(stamps), stamps, stamps.normalize()], names=["instrument", "datetime", "date"]
    )
    bars = pd.DataFrame({"$close0": close, "$vwap0": close, "$volume0": rng.uniform(1e4, 5e4, len(stamps))}, index)
    days = pd.MultiIndex.from_product([["A"], DAYS], names=["instrument", "datetime"])
    features = pd.DataFrame(rng.normal(size=(len(DAYS), 2880)), days).add_prefix("FEATURE_")
    for name, table in (("backtest/A.pkl.backtest", bars), ("feature/A.pkl", features)):
        (folder / name).parent.mkdir()
        table.to_pickle(folder / name)


def make_env(folder):
    orders = (Order("A", 1e5, Order.BUY, day + MINUTES[0], day + pd.Timedelta("15h")) for day in itertools.cycle(DAYS))
    return EnvWrapper(
        lambda order: SingleAssetOrderExecutionSimple(order, folder),
        FullHistoryStateInterpreter(8, 240, 6, PickleProcessedDataProvider(folder / "feature")),
        CategoricalActionInterpreter(8, max_step=8),
        orders,
        PAPenaltyReward(),
    )


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        write_days(Path(name))
        env = make_env(Path(name))
        for line in sys.stdin:
            steps, started = 0, time.perf_counter()
            while time.perf_counter() - started < float(line):
                env.reset()
                done = False
                while not done:
                    done, steps = env.step(1)[2], steps + 1
            print(steps / (time.perf_counter() - started), flush=True)


if __name__ == "__main__":
    main()
