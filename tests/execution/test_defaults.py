"""What ExecOrder-v0 takes from the data when it is given no arguments."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import PPO

import gym_exec
from tests.execution.support import DATES, hours_of, make, one_day, play, rough, with_auctions

HOURS = hours_of(390)


def traded_bars(days=6, *, spread_bps=0.0, volatility=0.01, name="A", seed=0):
    """Twenty trades a minute, each at the bid or the ask of a random walk."""
    rng, shape = np.random.default_rng(seed), (days * 390, 20)
    middles = np.cumsum(rng.normal(0, volatility / (390 * 20) ** 0.5, shape)).reshape(shape)
    prices = 50 * np.exp(middles + rng.choice([-1, 1], shape) * spread_bps / 2e4)
    stamps = (DATES[:days].to_numpy()[:, None] + pd.to_timedelta(570 + np.arange(390), "m").to_numpy()).ravel()
    columns = {"open": prices[:, 0], "high": prices.max(axis=1), "low": prices.min(axis=1), "close": prices[:, -1]}
    return pd.DataFrame({"instrument": name, "datetime": stamps, **columns, "volume": 2000.0})


def order_on(day, **terms):
    return {"instrument": "A", "date": DATES[day], "side": "buy", "amount": 30_000} | terms


def row_of(bars, order, policy="vwap", **rules):
    return gym_exec.evaluate(policy, bars=bars, orders=pd.DataFrame([order]), **HOURS, **rules).orders.iloc[0]


def test_one_set_of_defaults():
    settings = make().problem.settings
    assert (settings.impact, settings.impact_coef, settings.temporary_coef) == ("propagator", 0.5, 0.1)
    assert (settings.slicing, settings.action, settings.unfilled_coef) == ("participation", "tilt", None)
    assert [make(action=name).problem.settings.slicing for name in ("fraction", "quarters")] == ["profile"] * 2
    assert gym_exec.evaluate("vwap").summary["spread_bps"].item() > 0.5


@pytest.mark.parametrize(("action", "multiple"), [(-9, 0.25), (-1, 0.25), (0, 1), (0.5, 2), (1, 4)])
def test_a_tilt_multiplies_the_forecasts_rate(action, multiple):
    env = make(**one_day([10] * 4, [400] * 4), bars_per_step=1, reaction_s=0)
    env.reset()
    assert env.step(action)[4]["filled"] == 20 * multiple


def test_sparse_bars_of_a_second_cost_what_their_minutes_do():
    stamps = (DATES[:4].to_numpy()[:, None] + pd.to_timedelta(34_200 + np.arange(3600), "s").to_numpy()).ravel()
    ticks = pd.DataFrame({"datetime": stamps, "close": 10.0, "volume": 100}).sample(frac=0.2, random_state=0)
    costs = []
    for length in ("1s", "1min"):
        bars = ticks.groupby(ticks["datetime"].dt.floor(length)).agg({"close": "last", "volume": "sum"}).reset_index()
        given = {"bars": bars.assign(instrument="A"), **hours_of(60), "split": [DATES[3]] * 2}
        row = gym_exec.evaluate("vwap", **given).summary.iloc[0]
        assert row["ffr"] > 0.99
        costs.append(row["cost_bps"])
    assert costs[0] == pytest.approx(costs[1], rel=0.2)


@pytest.mark.parametrize("columns", [["open", "high", "low"], []], ids=["EDGE", "Roll"])
@pytest.mark.parametrize("day", [0, 5])
def test_the_spread_is_estimated_from_the_bars(columns, day):
    bars = traded_bars(spread_bps=20)[["instrument", "datetime", "close", "volume", *columns]]
    assert row_of(bars, order_on(day))["spread_bps"] == pytest.approx(10, rel=0.12)


def test_the_spread_comes_from_earlier_days_and_gives_way_to_quotes_and_to_a_number():
    bars = traded_bars(spread_bps=20)
    bars.iloc[-390:] = traded_bars(spread_bps=200).iloc[-390:]
    assert row_of(bars, order_on(5))["spread_bps"] == pytest.approx(10, rel=0.1)
    assert row_of(bars, order_on(5), spread_bps={"A": 6, "*": "auto"})["spread_bps"] == pytest.approx(3, rel=0.05)
    quoted = bars.assign(bid=bars["close"] * 0.9999, ask=bars["close"] * 1.0001)
    assert row_of(quoted, order_on(5))["spread_bps"] == pytest.approx(1, rel=0.05)


def test_one_bad_price_does_not_set_the_spread_of_later_days():
    bars = traded_bars(spread_bps=4)
    clean = row_of(bars, order_on(5))["spread_bps"]
    bars.loc[900, ["high", "close"]] *= 1.06
    assert row_of(bars, order_on(5))["spread_bps"] == pytest.approx(clean, rel=0.05)


@pytest.mark.parametrize(("spread_bps", "expected"), [(2, 0), (200, 100)])
def test_long_bars_give_a_spread_only_where_it_stands_out(spread_bps, expected):
    bars = traded_bars(30, spread_bps=spread_bps)[["instrument", "datetime", "close", "volume"]].iloc[::30]
    result = gym_exec.evaluate("vwap", bars=bars, **HOURS)
    assert result.summary["spread_bps"].item() == pytest.approx(expected, rel=0.2)
    assert "Set spread_bps" in str(result)


def test_the_estimate_is_that_of_the_authors_own_code():
    bidask = pytest.importorskip("bidask")
    bars = traded_bars(2, spread_bps=7).sample(frac=0.8, random_state=0).sort_index()
    first = bars[bars["datetime"] < DATES[1]]
    bars.loc[bars["datetime"] >= DATES[1], ["open", "high", "low", "close"]] = first["close"].iloc[-1]
    row = row_of(bars, order_on(1, amount=100))
    expected = bidask.edge(first["open"], first["high"], first["low"], first["close"])
    assert row["spread_bps"] == pytest.approx(1e4 * expected / 2)


def test_shares_are_whole_where_volumes_are():
    for extra, is_whole in ((0, True), (0.5, False)):
        arguments = rough()
        arguments["bars"]["volume"] += extra
        env = make(**arguments)
        play(env, 0.3, seed=0)
        assert (env.order["amount"] % 1 == 0) == is_whole
        assert (env.fills()["quantity"] % 1 == 0).all() == is_whole


def test_bars_of_a_few_contracts_still_fill():
    bars = traded_bars().assign(volume=lambda table: np.resize([1, 2, 3], len(table)))
    assert row_of(bars, order_on(5, amount=40))["ffr"] == 1


def test_almgren_chriss_without_urgency_is_vwap_also_with_an_auction():
    arguments = with_auctions(rough(empty=0)) | {"auction_cutoff_s": 420, "bars_per_step": 1}
    costs = gym_exec.evaluate(["almgren_chriss:0.001", "vwap"], **arguments).summary["cost_bps"]
    assert costs.iloc[0] == pytest.approx(costs.iloc[1], rel=1e-3)


def test_an_order_that_fills_in_the_auction_alone_has_the_close_as_its_price():
    orders = pd.DataFrame([order_on(3, amount=100, order_type="MOC")])
    row = gym_exec.evaluate("vwap", **with_auctions(rough()), orders=orders).orders.iloc[0]
    assert (row["ffr"], row["slippage_close_bps"]) == pytest.approx((1, 0))
    assert row["cost_bps"] > 1


def test_an_auction_is_separate_on_the_days_that_show_one():
    env = make(**with_auctions(rough(empty=0)), auction_cutoff_s=300)
    for day, has_one in ((3, True), (4, False), (5, True)):
        *_, info = play(env, 0.0, order=order_on(day, amount=60))
        assert ("is_auction" in env.fills()) == has_one
        assert info["ffr"] == 1
        play(env, 0.0, order=order_on(day, amount=5, order_type="MOC"))
        assert env.fills()["quantity"].iloc[-1] == 5


@pytest.mark.parametrize("volatility", [0.004, 0.06])
@pytest.mark.parametrize("amount", [300, 100_000])
@pytest.mark.parametrize("rules", [{}, {"impact": "sqrt"}, {"impact": "transient"}, {"risk_aversion": 0.01}], ids=str)
def test_a_day_without_history_costs_what_it_does_with_it(volatility, amount, rules):
    bars, order = traded_bars(volatility=volatility), order_on(5, amount=amount)
    alone, known = (row_of(given, order, "twap", spread_bps=0, **rules) for given in (bars.iloc[-390:], bars))
    assert alone["objective_bps"] == pytest.approx(known["objective_bps"], rel=0.35)
    assert alone["size"] == pytest.approx(known["size"])


def test_a_price_that_never_moved_is_named():
    bars = traded_bars(volatility=0)
    assert "never moved" in str(gym_exec.evaluate("twap", bars=bars, **HOURS))
    assert "never moved" not in str(gym_exec.evaluate("twap", bars=traded_bars(), **HOURS))


def held_at(move, since, until=390):
    """The last day's bars trade at one price from one bar until another, and before that near the last close."""
    bars, prices = traded_bars(), ["open", "high", "low", "close"]
    first = len(bars) - 390
    bars.loc[first + since : first + until - 1, prices] = bars["close"][first - 1] * (1 + move)
    return bars


def filled_bars(bars, side):
    env = make(bars=bars, **HOURS, slicing="profile", bars_per_step=1)
    play(env, 0.0, order=order_on(5, side=side))
    return np.flatnonzero(env.fills()["quantity"] > 0).tolist()


@pytest.mark.parametrize(
    ("move", "since", "until", "first_locked"),
    [(0.1, 0, 390, 0), (-0.073, 0, 390, 0), (0.2, 100, 390, 100), (-0.0993, 100, 150, 100), (0.073, 100, 390, 110)],
)
def test_nothing_fills_against_a_locked_bar(move, since, until, first_locked):
    bars, (blocked, free) = held_at(move, since, until), ("buy", "sell") if move > 0 else ("sell", "buy")
    assert filled_bars(bars, blocked) == [*range(first_locked), *range(until, 390)]
    assert filled_bars(bars, free) == list(range(390))


def test_a_gap_a_small_move_and_a_penny_stocks_tick_are_no_locks():
    gapped, penny = traded_bars(), traded_bars()[["instrument", "datetime", "volume"]]
    gapped.loc[len(gapped) - 390 :, ["open", "high", "low", "close"]] *= 1.1
    penny["close"] = np.append(np.resize([0.11, 0.1], len(penny) - 390), np.full(390, 0.11))
    pinned = held_at(0.25, 0)[["instrument", "datetime", "close", "volume"]]
    pinned.loc[len(pinned) - 390 :, "close"] += np.resize([0, 0.01, 0.01], 390)
    assert filled_bars(pinned, "buy") == list(range(1, 390))
    for bars in (gapped, held_at(0.02, 0), penny):
        assert filled_bars(bars, "buy") == list(range(390))


def test_a_lock_is_told_from_the_bars_so_far():
    seen = [play(make(bars=held_at(0.073, 0, until), **HOURS), 0.0, order=order_on(5))[0] for until in (390, 10)]
    np.testing.assert_array_equal(seen[0][:3], seen[1][:3])


def test_a_real_lock_is_found_and_the_us_panel_has_next_to_none(real_data):
    trades = pd.read_parquet(real_data / "books/taiwan_2023", filters=[("instrument", "==", "3105")]).dropna(
        subset="size"
    )
    minutes = trades.groupby(trades["datetime"].dt.floor("min"))
    bars = minutes["price"].ohlc().assign(volume=minutes["size"].sum(), instrument="3105").reset_index()
    # The data lacks the days before the lock. The exchange's limit of 177 was 10% over 161.
    bars.loc[bars.index[bars["datetime"] < "2023-06-07"][-1], ["open", "high", "low", "close"]] = 161.0
    env = make(bars=bars, bar_label="start", hours="09:00-13:25", slicing="profile")
    play(env, 0.0, order={"instrument": "3105", "date": "2023-06-07", "side": "buy", "amount": 500_000})
    fills = env.fills().merge(bars, on="datetime")
    locked = fills[fills["low"] == fills["high"].max()]
    assert len(locked) == 28
    assert locked["quantity"].sum() == 0

    panel = {"bars": real_data / "panels/us_av_2020.parquet", "calendar": "XNYS", "split": "all"}
    auto, off = (gym_exec.evaluate("vwap", **panel, price_limit=limit).orders["cost_bps"] for limit in ("auto", None))
    assert (auto != off).sum() <= 2


@pytest.mark.slow
def test_stock_ppo_soon_beats_the_action_0():
    model = PPO("MlpPolicy", gym.make("ExecOrder-v0"), seed=0).learn(20_000)
    costs = gym_exec.evaluate({"ppo": model, "zero": lambda _: 0.0, "vwap": "vwap"}).summary["cost_bps"]
    assert costs["ppo"] < 0.95 * costs["zero"]
