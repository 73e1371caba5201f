"""Live execution, fed a past day bar by bar, must do what the env does."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO

import gym_exec
from gym_exec.snapshots import make_snapshot
from tests.execution.support import DATES, RULE_SETS, make, rough

ORDER = {"instrument": "B", "date": DATES[9], "side": "sell", "amount": 2200}
EVERYTHING = {"observations": ["volume", "market", "clock", "volatility", "recent_bars"], "features": ["alpha"]}


def jumpy_snapshot(algorithm=PPO, **arguments):
    """An untrained policy, with weights large enough that every column of the observation moves its action."""
    policy = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    model = algorithm(policy, gym_exec.make_sb3_env("ExecOrder-v0", **arguments), seed=0)
    with torch.no_grad():
        model.policy.action_net.weight *= 25
    return make_snapshot(model)


def fills_in_the_env(snapshot, order, **arguments):
    env = make(**arguments)
    (observation, _), state, done = env.reset(options={"order": order}), None, False
    while not done:
        masks = env.action_masks() if snapshot.takes_masks else None
        action, state = snapshot.predict(observation, state, action_masks=masks)
        observation, _, done, _, _ = env.step(action)
    return env.fills().set_index("datetime")["quantity"]


def fills_live(live, bars, instrument, fill):
    by_start, fills = dict(list(bars.groupby("datetime"))), {}
    while not live.done:
        rows = by_start.get(live.next_bar, bars[:0]).set_index("instrument")
        bar = rows.loc[instrument] if instrument in rows.index else None
        filled = fills[live.next_bar] = 0 if bar is None else fill(live, bar["volume"])
        live.update(bar, filled, market=rows["volume"].to_dict())
    return pd.Series(fills)


def under_the_cap(live, volume, cap=0.25, lot=None):
    return live.quantity if live.quantity <= cap * volume else cap * volume // lot * lot if lot else cap * volume


def assert_same_fills(live, env):
    assert env.sum() > 0
    np.testing.assert_allclose(*live.align(env, fill_value=0), rtol=1e-12, atol=1e-9)


@pytest.mark.parametrize("window", [{}, {"start": "09:37", "end": "09:50"}])
@pytest.mark.parametrize(
    ("algorithm", "rules"),
    [
        (PPO, {}),
        (PPO, EVERYTHING),
        (RecurrentPPO, RULE_SETS["transient"]),
        (MaskablePPO, RULE_SETS["costs and lots"]),
        (PPO, RULE_SETS["all at once"] | {"slicing": "even"}),
        (PPO, RULE_SETS["linear, even, no cap"]),
    ],
)
def test_live_fills_are_the_envs(algorithm, rules, window):
    arguments, order = rough(3) | rules, ORDER | window
    bars = arguments["bars"] = arguments["bars"].sample(frac=0.9, random_state=0)
    bars["alpha"] = np.random.default_rng(0).choice([np.nan, -1, 2], len(bars))
    snapshot = jumpy_snapshot(algorithm, **arguments)
    live = gym_exec.LiveExecution(snapshot, bars[bars["datetime"] < order["date"]], order, bar_label="start")
    cap, lot = rules.get("participation_cap", 0.25) or 1e9, rules.get("lot_size")
    fills = fills_live(live, bars, "B", partial(under_the_cap, cap=cap, lot=lot))
    assert_same_fills(fills, fills_in_the_env(snapshot, order, **arguments))


@pytest.mark.parametrize("split_day", [6, 9])
@pytest.mark.parametrize("opens_empty", [False, True])
@pytest.mark.parametrize("is_announced", [False, True])
def test_on_and_after_a_stock_split(split_day, opens_empty, is_announced):
    arguments = rough(3, empty=0)
    bars = arguments["bars"].drop(columns="open")
    bars.loc[bars["datetime"] >= DATES[split_day], ["close", "volume"]] *= [0.25, 4]
    bars = arguments["bars"] = bars[(bars["datetime"] != DATES[9] + pd.Timedelta("570min")) | (not opens_empty)]
    table = pd.DataFrame({"instrument": ["B"], "date": DATES[split_day], "ratio": 4})
    splits = {"stock_splits": table} if is_announced else {}
    snapshot = jumpy_snapshot(**arguments, **splits)
    live = gym_exec.LiveExecution(snapshot, bars[bars["datetime"] < DATES[9]], ORDER, bar_label="start", **splits)
    assert_same_fills(
        fills_live(live, bars, "B", under_the_cap), fills_in_the_env(snapshot, ORDER, **arguments, **splits)
    )


@pytest.mark.parametrize("date", ["2020-12-24", "2020-12-29"], ids=["half day", "full day"])
def test_on_real_bars(real_data, date):
    arguments = {"bars": real_data / "panels/us_av_2020.parquet", "calendar": "XNYS", "observations": ["market"]}
    order, snapshot = {"instrument": "AAPL", "date": date, "side": "buy", "amount": 4e6}, jumpy_snapshot(**arguments)
    bars = pd.read_parquet(arguments["bars"])
    live = gym_exec.LiveExecution(snapshot, bars[bars["datetime"] < date], order)
    today = bars[bars["datetime"].dt.normalize() == date].assign(
        datetime=lambda rows: rows["datetime"] - pd.Timedelta("1min")
    )
    assert_same_fills(fills_live(live, today, "AAPL", under_the_cap), fills_in_the_env(snapshot, order, **arguments))


@pytest.mark.parametrize(
    ("bar", "filled", "message"),
    [
        ({"close": 50}, 0, "a close and a volume"),
        ({"close": np.nan, "volume": 5}, 0, "close must be"),
        ({"close": 50, "volume": -5}, 0, "volume must be"),
        ({"close": 50, "volume": 5}, 2201, "only 2200 shares are open"),
        ({"close": 50, "volume": 5}, None, "filled must be"),
    ],
)
def test_a_refused_update_changes_nothing(bar, filled, message):
    arguments = rough(3)
    live = gym_exec.LiveExecution(jumpy_snapshot(**arguments), arguments["bars"], ORDER, bar_label="start")
    before = live.next_bar, live.quantity, live.remaining
    with pytest.raises(gym_exec.GymExecError, match=message):
        live.update(bar, filled)
    assert (live.next_bar, live.quantity, live.remaining) == before


def test_an_order_without_history_and_another_envs_policy_are_refused():
    arguments = rough(3)
    with pytest.raises(gym_exec.GymExecError, match="no bars of 'Z' before"):
        gym_exec.LiveExecution(
            jumpy_snapshot(**arguments), arguments["bars"], ORDER | {"instrument": "Z"}, bar_label="start"
        )
    with pytest.raises(gym_exec.GymExecError, match="trained on ExecOrder-v0"):
        gym_exec.LiveExecution(make_snapshot(PPO("MlpPolicy", "CartPole-v1")), arguments["bars"], ORDER)


def test_settings_markets_and_past_days_that_do_not_fit_are_named():
    arguments = rough(3)
    snapshot = jumpy_snapshot(**arguments, observations="market")
    with pytest.raises(gym_exec.GymExecError, match="trained with action='pace', not 'fraction'"):
        gym_exec.LiveExecution(snapshot, arguments["bars"], ORDER, bar_label="start", action="fraction")
    with pytest.warns(UserWarning, match="end 30 days before"):
        live = gym_exec.LiveExecution(snapshot, arguments["bars"], ORDER | {"date": "2021-04-15"}, bar_label="start")
    for market, message in (({"a": 100}, "such as 'A'"), ([100], "must map"), (5, "must map")):
        with pytest.raises(gym_exec.GymExecError, match=message):
            live.update(None, 0, market=market)
