"""Episodes whose numbers the first release fixed. Commit 6d8b1f9 wrote rollouts.npz; never write it again."""

import gymnasium as gym
import numpy as np

from tests.execution.support import EARLIER

GROUPS = ["volume", "market", "clock", "volatility", "recent_bars", "oracle"]
CASES = {
    "every group": {"observations": GROUPS, "bars_per_step": 45},
    "a signal": {"bars": "synthetic:signal", "features": ["signal"], "drift_weight": 1, "reward": "shortfall"},
    "every bar": {"bars_per_step": 1, "order_size": (0.1, 0.2), "spread_bps": 4, "fee_bps": 1},
    "memory": {"impact": "transient", "permanent_coef": 0.2, "risk_aversion": 0.001, "time_of_day_volatility": True},
    "qlib": {"slicing": "even", "impact": "linear", "reward": "price_advantage", "bars_per_step": 7, "lot_size": 100},
}
WINDOW = {"instrument": "SYN04", "date": "2024-03-05", "side": "buy", "amount": 9000, "start": "10:07", "end": "11:40"}


def rollout(arguments):
    """A row for each of some steps of a drawn order and of a given one: the observation, the reward and the info."""
    env, rng, rows = gym.make("gym_exec:ExecOrder-v0", **EARLIER | arguments), np.random.default_rng(0), []
    for options in (None, {"order": WINDOW}):
        (observation, info), reward, done = env.reset(seed=1, options=options), 0.0, False
        rows.append([*observation, reward, *info.values()])
        while not done:
            observation, reward, done, _, info = env.step(rng.normal(0, 0.1, 1).astype(np.float32))
            rows.append([*observation, reward, *info.values()])
    return np.array(rows)[:: -1 - len(rows) // 40]
