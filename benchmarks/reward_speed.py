"""What the default reward costs: steps under it, against those under reward="objective".

    python benchmarks/reward_speed.py

1,024 envs on one thread, through whole episodes with their resets. A few days' tables are all kept. Those of many days
outgrow that memory, and are written anew for each episode. The two rewards take turns, and each ratio is the median.
"""

import statistics
import time

import gymnasium as gym
import numpy as np
import pandas as pd

import gym_exec  # noqa: F401
from gym_exec.market.bars.load import load_market
from gym_exec.market.bars.options import MarketOptions

BATCH, ROUNDS, DAY_S = 1024, 5, 23_400
SIZES = [(390, 200), (390, 12_000), (3900, 200), (3900, 3000)]  # bars a day, and instrument-days


def random_market(n_bars, n_rows):
    rng, seconds, n_days = np.random.default_rng(0), DAY_S // n_bars, 100
    opens = pd.bdate_range("2024-01-02", periods=n_days).to_numpy("datetime64[s]") + 34_200
    stamps = (opens[:, None] + seconds * np.arange(n_bars)).ravel()
    tables = (
        pd.DataFrame(
            {
                "instrument": f"S{number}",
                "datetime": stamps,
                "close": 50 * np.exp(np.cumsum(rng.normal(0, 0.015 / n_bars**0.5, len(stamps)))),
                "volume": np.ceil(seconds * rng.lognormal(4, 0.8, len(stamps))),
            }
        )
        for number in range(n_rows // n_days)
    )
    return load_market(pd.concat(tables), MarketOptions.from_kwargs(bar_label="start"))


def timed_episodes(market, **arguments):
    envs = gym.make_vec("ExecOrder-v0", BATCH, bars=market, split="all", **arguments)
    n_steps = -(-market.n_bars // envs.unwrapped.problem.settings.bars_per_step) + 1
    actions = np.random.default_rng(0).normal(0, 0.5, (64, BATCH, 1)).astype(np.float32)
    envs.reset(seed=0)

    def rate():
        started = time.process_time()
        for step in range(n_steps):
            envs.step(actions[step % len(actions)])
        return n_steps * BATCH / (time.process_time() - started)

    for _ in range(-(-len(market.days) // BATCH)):  # every order has come up once
        rate()
    return rate


def main():
    for n_bars, n_rows in SIZES:
        market = random_market(n_bars, n_rows)
        for step in ({}, {"bars_per_step": 1}):
            default, objective = timed_episodes(market, **step), timed_episodes(market, reward="objective", **step)
            pairs = [(default(), objective()) for _ in range(ROUNDS)]
            ratio, rate = statistics.median(a / b for a, b in pairs), statistics.median(a for a, _ in pairs)
            print(
                f"{n_bars:,} bars, {n_rows:,} days, {step or 'default step'}: {rate:,.0f} steps/s, {ratio:.2f}×",
                flush=True,
            )


if __name__ == "__main__":
    main()
