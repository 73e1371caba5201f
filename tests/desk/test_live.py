"""Live execution, fed a past day bar by bar, must do what the env does."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO

import gym_exec
from gym_exec.evaluation.baselines import Baselines
from gym_exec.execution.baselines import BASELINES
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.market.orders.record import split_by_date
from gym_exec.snapshots import make_snapshot, write_mlp_snapshot
from tests.desk.live_support import (
    ORDER,
    Router,
    assert_same_fills,
    fills_in,
    fills_in_the_env,
    jumpy_snapshot,
    todays,
    with_auctions,
    work,
)
from tests.execution.support import DATES, RULE_SETS, make, rough

SHARES_FIXED = {"slicing": "profile", "action": "pace", "lot_size": None, "auction": "merged"}
EVERYTHING = {"observations": ["volume", "market", "clock", "volatility", "recent_bars"], "features": ["alpha"]}


def fills_live(live, bars, instrument, fill):
    by_start, fills = dict(list(bars[bars["datetime"] >= ORDER["date"]].groupby("datetime"))), {}
    while not live.done:
        rows = by_start.get(live.next_bar, bars[:0]).set_index("instrument")
        bar = rows.loc[instrument] if instrument in rows.index else None
        filled = fills[live.next_bar] = 0 if bar is None else fill(live, bar["volume"])
        live.update(bar, filled, market=rows["volume"].to_dict())
    return pd.Series(fills)


def under_the_cap(live, volume, cap=0.25, lot=None):
    return live.quantity if live.quantity <= cap * volume else cap * volume // lot * lot if lot else cap * volume


@pytest.mark.filterwarnings("ignore:filled=.* whole volume")
@pytest.mark.parametrize(
    ("algorithm", "rules"),
    [
        (PPO, SHARES_FIXED),
        (PPO, SHARES_FIXED | EVERYTHING),
        (RecurrentPPO, RULE_SETS["transient"]),
        (MaskablePPO, RULE_SETS["costs and lots"]),
        (PPO, RULE_SETS["all at once"] | {"slicing": "even"}),
        (PPO, RULE_SETS["linear, even, no cap"]),
    ],
)
def test_live_fills_are_the_envs(algorithm, rules):
    arguments = rough(3) | rules
    bars = arguments["bars"] = arguments["bars"].sample(frac=0.9, random_state=0)
    bars["alpha"] = np.random.default_rng(0).choice([np.nan, -1, 2], len(bars))
    snapshot = jumpy_snapshot(algorithm, **arguments)
    cap, lot = rules.get("participation_cap", 0.25) or 1e9, rules.get("lot_size")
    for order in (ORDER, ORDER | {"start": "09:37", "end": "09:50"}):
        live = gym_exec.LiveExecution(snapshot, bars[bars["datetime"] < order["date"]], order, bar_label="start")
        fills = fills_live(live, bars, "B", partial(under_the_cap, cap=cap, lot=lot))
        assert_same_fills(fills, fills_in_the_env(snapshot, order, **arguments))


@pytest.mark.parametrize("split_day", [6, 9])
@pytest.mark.parametrize("opens_empty", [False, True])
@pytest.mark.parametrize("is_announced", [False, True])
def test_on_and_after_a_stock_split(split_day, opens_empty, is_announced):
    arguments = rough(3, empty=0) | SHARES_FIXED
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


@pytest.mark.parametrize("columns", [[], ["open"]], ids=["opens", "no opens"])
@pytest.mark.parametrize("window", [{}, {"start": "09:33"}], ids=str)
def test_on_a_day_that_opens_late_after_a_gap(columns, window):
    arguments, order = rough(3) | SHARES_FIXED | EVERYTHING, ORDER | window
    bars = arguments["bars"].assign(alpha=1.0)
    bars.loc[bars["datetime"] >= DATES[9], ["open", "close"]] *= 1.04
    is_early = bars["datetime"].between(DATES[9], DATES[9] + pd.Timedelta("09:41:00"))
    bars = arguments["bars"] = bars[~is_early].drop(columns=columns)
    snapshot = jumpy_snapshot(**arguments)
    live = gym_exec.LiveExecution(snapshot, bars[bars["datetime"] < DATES[9]], order, bar_label="start")
    assert_same_fills(fills_live(live, bars, "B", under_the_cap), fills_in_the_env(snapshot, order, **arguments))


@pytest.mark.parametrize(
    ("rules", "terms"),
    [
        ({"slicing": "participation"}, {}),
        ({"slicing": "participation", "reaction_s": 30, "lot_size": 25, "bars_per_step": 1}, {"end": "09:50"}),
        ({"slicing": "participation", "action": "discrete"}, {"max_participation": 0.1, "order_id": "A-7"}),
        ({"impact": "none", "spread_bps": 0}, {"limit_price": "the median"}),
        ({"auction": "separate", "auction_cutoff_s": 420}, {}),
        ({"auction": "separate", "auction_cutoff_s": 0, "lot_size": 10, "slicing": "even"}, {"start": "09:33"}),
        ({"auction": "separate", "slicing": "participation", "bars_per_step": 1}, {"amount": 6000}),
        ({"auction": "separate"}, {"start": "09:50"}),
        ({"auction": "separate"}, {"on_close": True}),
        ({"auction": "separate", "slicing": "participation"}, {"on_close": True, "amount": 900}),
    ],
    ids=str,
)
def test_under_a_desks_rules(rules, terms):
    arguments, order = with_auctions(label="end") | SHARES_FIXED | rules, ORDER | terms
    rows, snapshot = todays(arguments["bars"]), jumpy_snapshot(**arguments)
    if "limit_price" in terms:
        order |= {"limit_price": float(np.median([row["close"] for row in rows])), "end": "09:52"}
    if "auction" not in rules:
        order.setdefault("end", "09:53")
    live = gym_exec.LiveExecution(snapshot, arguments["bars"], order, bar_label="end")
    router = Router(lot=rules.get("lot_size", 0), reaction=rules.get("reaction_s", 5) / 60)
    assert_same_fills(work(live, rows, router, label="end"), fills_in_the_env(snapshot, order, **arguments))
    assert live.order.get("order_id") == terms.get("order_id")


def test_under_the_defaults_a_router_that_follows_rates_gets_the_envs_fills():
    arguments = with_auctions(label="end")
    snapshot, env, bars = jumpy_snapshot(**arguments), make(**arguments), arguments["bars"]
    for terms in ({}, {"amount": 6000}, {"start": "09:35", "end": "09:50"}, {"on_close": True}):
        live = gym_exec.LiveExecution(snapshot, bars, ORDER | terms, bar_label="end", slicing="participation")
        assert_same_fills(work(live, todays(bars), Router(lot=1), label="end"), fills_in(env, snapshot, ORDER | terms))


def work_with_a_prompt_broker(live, rows):
    """As ``work``, but with the children of ``send``."""
    router, fills, types, by_start = Router(lot=1), {}, {}, {row["datetime"]: row for row in rows}
    while not live.done:
        start, bar = live.next_bar, by_start.get(live.next_bar)
        filled = fills[start] = router(live, bar or {"close": np.nan, "volume": 0})
        kind = "auction" if live.in_auction else "slice"
        types |= {one.child_id: one.type for one in live.send()}
        for child in [child for child in live.open_children if types[child] == kind]:
            live.confirm(child, 0, filled=filled)
        live.update(bar)
    return pd.Series(fills)


@pytest.mark.parametrize("rules", [{"slicing": "participation"}, {"slicing": "profile", "action": "pace"}], ids=str)
def test_with_a_prompt_broker_the_children_of_send_get_the_envs_fills(rules):
    arguments = with_auctions() | rules
    snapshot = jumpy_snapshot(**arguments)
    live = gym_exec.LiveExecution(snapshot, arguments["bars"], ORDER, bar_label="start")
    fills = work_with_a_prompt_broker(live, todays(arguments["bars"]))
    assert_same_fills(fills, fills_in_the_env(snapshot, ORDER, **arguments))


@pytest.mark.parametrize("slicing", ["participation", "profile"])
def test_every_baseline_gets_its_fills_in_the_env(slicing):
    arguments = with_auctions() | {"slicing": slicing}
    problem, order = ExecOrderProblem.from_kwargs(**arguments), ORDER | {"risk_aversion": 0.001, "alpha_bps": 5}
    drawn, orders = problem.select("all"), problem.read_orders([order])
    earlier = drawn[problem.dates(drawn) < problem.dates(orders)[0]]
    is_training = split_by_date(problem.dates(earlier)) == 0
    baselines, bars = Baselines(problem, earlier[is_training], earlier[~is_training]), arguments.pop("bars")
    # Under "profile" a live order gives no rate, which ``tracker`` has in the env all the same.
    left_out = {"hindsight", "tracker" if slicing == "profile" else None}
    for name in (*(name for name in BASELINES if name not in left_out), "pov:0.05", "best_rule"):
        fills = problem.fills_table(orders[0], baselines[name](problem, orders).fills[0])
        live = gym_exec.LiveExecution(name, bars, order, **arguments)
        assert_same_fills(work_with_a_prompt_broker(live, todays(bars)), fills.set_index("datetime")["quantity"])
    with pytest.raises(gym_exec.GymExecError, match="knows the whole day"):
        gym_exec.LiveExecution("hindsight", bars, ORDER, **arguments)


def test_a_run_and_its_rules_need_no_torch():
    run = str(Path(__file__).parents[1] / "released/0.2.0/desk")
    order = {"instrument": "SYN03", "date": "2024-06-18", "side": "buy", "amount": 20_000}
    code = (
        "import sys, gym_exec; "
        f"lives = [gym_exec.LiveExecution(policy, 'synthetic', {order}, run=run) for policy, run in "
        f"[({run!r}, None), ('best_rule', {run!r})]]; "
        "print([0 < live.rate < 1 for live in lives], 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[True, True] False\n"


@pytest.mark.filterwarnings("ignore:filled=.* whole volume")
def test_a_router_that_named_no_rates_is_never_told_to_send_all_at_once(tmp_path):
    arguments = rough(3, empty=0)
    arguments["bars"]["volume"] = 1000.0
    snapshot = write_mlp_snapshot([(np.zeros((1, 12)), None)], tmp_path / "flat", env=make(**arguments))
    live, sent = gym_exec.LiveExecution(snapshot, arguments["bars"], ORDER | {"amount": 2400}, bar_label="start"), []
    for row in todays(arguments["bars"]):
        assert live.rate is None
        sent.append(live.quantity)
        live.update(row, live.quantity)
    assert sent == [100] * 24

    live = gym_exec.LiveExecution(snapshot, arguments["bars"], ORDER | {"amount": 2400}, bar_label="start")
    assert [live.update(None, 0), live.update(None, 30), live.update(None, 270)] == [200, 270, 100]  # it catches up


def test_the_auction_is_joined_by_the_cut_off():
    arguments = with_auctions() | {"auction": "separate", "auction_cutoff_s": 300, "bars_per_step": 1}
    snapshot, rows = jumpy_snapshot(**arguments), todays(arguments["bars"])
    live = gym_exec.LiveExecution(snapshot, arguments["bars"], ORDER, bar_label="start")
    work(live, rows, until="09:48")
    assert live.auction_quantity == 0
    work(live, rows, until="09:49")
    committed = live.auction_quantity
    work(live, rows, until="09:54")
    assert (live.in_auction, live.quantity, live.auction_quantity) == (True, committed, committed)
    assert committed > 0
    on_close = gym_exec.LiveExecution(snapshot, arguments["bars"], ORDER | {"on_close": True}, bar_label="start")
    assert (on_close.auction_quantity, on_close.quantity) == (2200, 0)


@pytest.mark.parametrize("label", ["start", "end"])
@pytest.mark.parametrize("amount", [2200, 50_000])
def test_fed_the_raw_feed_it_ends_as_the_env_does(label, amount):
    arguments, order = with_auctions(opening=True, label=label) | SHARES_FIXED, ORDER | {"amount": amount}
    snapshot, rows = jumpy_snapshot(**arguments), todays(arguments["bars"])
    live, sent = gym_exec.LiveExecution(snapshot, arguments["bars"], order, bar_label=label), []
    for row in rows:
        sent.append((live.quantity, live.remaining))
        live.update(row, min(live.quantity, 0.25 * row["volume"]))
    assert live.done
    assert amount - live.remaining == pytest.approx(fills_in_the_env(snapshot, order, **arguments).sum())
    assert sent[-2][0] < 0.25 * sent[-2][1]  # the last minute is not sent the auction's share


def range_and_vwap(bars):
    return {"range": (bars["high"] / bars["low"] - 1) * 300, "gap": (bars["close"] / bars["vwap"] - 1).cumsum() * 300}


def test_a_users_observation_is_passed_again_and_sees_every_column():
    arguments = with_auctions() | SHARES_FIXED | {"observations": [range_and_vwap], "auction": "separate"}
    bars = arguments["bars"]
    bars["high"], bars["low"] = (getattr(bars[["open", "close"]], edge)(axis=1) for edge in ("max", "min"))
    bars["vwap"] = (bars["high"] + bars["low"]) / 2
    snapshot = jumpy_snapshot(**arguments)
    with pytest.raises(gym_exec.GymExecError, match="never imports code"):
        gym_exec.LiveExecution(snapshot, bars, ORDER, bar_label="start")
    start = partial(gym_exec.LiveExecution, snapshot, bars, ORDER, bar_label="start", observations=[range_and_vwap])
    assert_same_fills(work(start(), todays(bars)), fills_in_the_env(snapshot, ORDER, **arguments))
    with pytest.warns(UserWarning, match="lacks .*high"):
        start().update({"close": 50, "volume": 5}, 0)


class Bonus(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 1, *rest


def test_only_wrappers_that_leave_observations_and_actions_alone_are_taken():
    arguments = rough(3) | SHARES_FIXED

    def start(wrap, **more):
        snapshot = make_snapshot(PPO("MlpPolicy", wrap(gym.make("ExecOrder-v0", **arguments)), seed=0))
        return snapshot, gym_exec.LiveExecution(snapshot, arguments["bars"], ORDER, bar_label="start", **more)

    for snapshot, live in (
        start(lambda env: gym.wrappers.NormalizeReward(gym.wrappers.ClipReward(env, -1, 1))),
        start(Bonus, reward_wrappers=["Bonus"]),
    ):
        assert_same_fills(work(live, todays(arguments["bars"])), fills_in_the_env(snapshot, ORDER, **arguments))
    with pytest.raises(gym_exec.GymExecError, match=r"reward_wrappers=\['Bonus'\]"):
        start(Bonus)
    with pytest.raises(gym_exec.GymExecError, match="NormalizeObservation, which live execution cannot repeat"):
        start(gym.wrappers.NormalizeObservation, reward_wrappers=["NormalizeObservation"])


@pytest.mark.filterwarnings("ignore:The bar stamped")
def test_on_a_real_raw_feed_of_a_half_day_and_a_full_day(real_data):
    arguments = {"bars": real_data / "panels/us_av_2020.parquet", "calendar": "XNYS", "observations": ["market"]}
    arguments |= SHARES_FIXED
    snapshot, bars, env = jumpy_snapshot(**arguments), pd.read_parquet(arguments["bars"]), make(**arguments)
    for date in ("2020-12-24", "2020-12-29"):
        order = {"instrument": "AAPL", "date": date, "side": "buy", "amount": 4e6}
        live, fills = gym_exec.LiveExecution(snapshot, bars[bars["datetime"] < date], order), {}
        today = bars[bars["datetime"].dt.normalize() == date]
        volumes = today.set_index("instrument").groupby("datetime")["volume"]
        for bar in today[today["instrument"] == "AAPL"].to_dict("records"):
            start = bar["datetime"] - pd.Timedelta("1min")
            filled = fills[start] = live.next_bar == start and under_the_cap(live, bar["volume"])
            live.update(bar, filled, market=volumes.get_group(bar["datetime"]))
        assert live.done
        assert_same_fills(pd.Series(fills, dtype=float), fills_in(env, snapshot, order))


def test_a_refused_update_changes_nothing():
    arguments = rough(3)
    live = gym_exec.LiveExecution(jumpy_snapshot(**arguments), arguments["bars"], ORDER, bar_label="start")
    before = live.next_bar, live.quantity, live.remaining
    for bar, filled, message in [
        ({"close": 50}, 0, "a close and a volume"),
        ({"close": np.nan, "volume": 5}, 0, "close must be"),
        ({"close": 50, "volume": -5}, 0, "volume must be"),
        ({"close": 50, "volume": 5}, 2201, "only 2200 shares are open"),
        ({"close": 50, "volume": 5}, None, "filled must be"),
    ]:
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
    with pytest.raises(gym_exec.GymExecError, match="trained with action='tilt', not 'fraction'"):
        gym_exec.LiveExecution(snapshot, arguments["bars"], ORDER, bar_label="start", action="fraction")
    with pytest.warns(UserWarning, match="end 30 days before"):
        live = gym_exec.LiveExecution(snapshot, arguments["bars"], ORDER | {"date": "2021-04-15"}, bar_label="start")
    for market, message in (({"a": 100}, "such as 'A'"), ([100], "must map"), (5, "must map")):
        with pytest.raises(gym_exec.GymExecError, match=message):
            live.update(None, 0, market=market)
