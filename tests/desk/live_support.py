"""Policies, raw feeds and a router, to work orders live and in the env alike."""

import numpy as np
import pandas as pd
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO

import gym_exec
from gym_exec.snapshots import make_snapshot
from tests.execution.support import DATES, make, rough

ORDER = {"instrument": "B", "date": DATES[9], "side": "sell", "amount": 2200}


def jumpy_snapshot(algorithm=PPO, **arguments):
    """An untrained policy, with weights large enough that every column of the observation moves its action."""
    policy = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    model = algorithm(policy, gym_exec.make_sb3_env("ExecOrder-v0", **arguments), seed=0)
    with torch.no_grad():
        model.policy.action_net.weight *= 25
    return make_snapshot(model)


def fills_in_the_env(snapshot, order, **arguments):
    return fills_in(make(**arguments), snapshot, order)


def fills_in(env, snapshot, order):
    (observation, _), state, done = env.reset(options={"order": order}), None, False
    while not done:
        masks = env.action_masks() if snapshot.takes_masks else None
        action, state = snapshot.predict(observation, state, action_masks=masks)
        observation, _, done, _, _ = env.step(action)
    return env.fills().set_index("datetime")["quantity"]


def assert_same_fills(live, env):
    assert env.sum() > 0
    np.testing.assert_allclose(*live.align(env, fill_value=0), rtol=1e-12, atol=1e-9)


def with_auctions(*, opening=False, label="start"):
    """Rough bars as a vendor sends them: without the empty ones, and with a large row just after each close."""
    arguments = rough(3)
    bars = arguments["bars"]
    clock = bars["datetime"].dt.strftime("%H:%M")
    edges = [("09:53", 1, 6000), *([("09:30", -1, 4000)] if opening else [])]
    auctions = [
        bars[clock == edge].assign(
            datetime=lambda rows, step=step: rows["datetime"] + pd.Timedelta(minutes=step),
            volume=lambda rows, shares=shares: shares + rows["volume"],
        )
        for edge, step, shares in edges
    ]
    bars = pd.concat([bars[bars["volume"] > 0], *auctions]).sort_values("datetime", ignore_index=True)
    bars["datetime"] += pd.Timedelta(minutes=int(label == "end"))
    return arguments | {"bars": bars, "bar_label": label}


def todays(bars, order=ORDER):
    is_own = (bars["instrument"] == order["instrument"]) & (bars["datetime"].dt.normalize() == order["date"])
    return bars[is_own].to_dict("records")


class Router:
    """A broker's child algorithm, written from the manual. It keeps to the cap, the limit and whole lots."""

    def __init__(self, cap=0.25, lot=0, reaction=5 / 60):
        self.cap, self.lot, self.reaction, self.late, self.owed = cap, lot, reaction, 0.0, 0.0

    def __call__(self, live, bar):
        order, lot = live.order, self.lot
        room = min(self.cap, order.get("max_participation", np.inf)) * bar["volume"]
        if (bar["close"] - order.get("limit_price", np.nan)) * (1 if order["side"] == "buy" else -1) > 0:
            room = 0
        asked, is_last = live.quantity, f"{live.next_bar + pd.Timedelta('1min'):%H:%M}" == order["end"]
        if live.rate is not None and not is_last:
            wanted = min(live.rate * bar["volume"], room)
            owed, self.late = (1 - self.reaction) * wanted + self.late + self.owed, self.reaction * wanted
            if owed < asked * (1 - 1e-9):
                asked = min(max(np.floor(owed / lot + 0.5), 0) * lot, asked) if lot else owed
            self.owed = min(owed - asked, lot) if lot else 0.0
        return asked if asked <= room else room // lot * lot if lot else room


def work(live, rows, router=None, *, until=None, label="start"):
    """Feed a day's rows, with None for the bars that it lacks. Returns the fills by the bars' starts."""
    router, fills = router or Router(), {}
    by_start = {row["datetime"] - pd.Timedelta(minutes=int(label == "end")): row for row in rows}
    while not live.done and f"{live.next_bar:%H:%M}" != until:
        bar = by_start.get(live.next_bar)
        filled = fills[live.next_bar] = router(live, bar or {"close": np.nan, "volume": 0})
        live.update(bar, filled, price=bar and bar["close"])
    return pd.Series(fills)
