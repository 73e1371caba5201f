"""The default cost model, against sums done by hand and against published figures."""

import numpy as np
import pandas as pd
import pytest

import gym_exec
from gym_exec.execution.kernel.impact import fading_cost
from gym_exec.execution.kernel.records import PARENT_ORDER, RULES
from tests.execution.support import DATES, at_random, hours_of, make, one_day, play, rough

BUY = {"instrument": "A", "date": "2021-03-01", "side": "buy", "amount": 100}
BY_SHARES = {"action": "fraction", "bars_per_step": 1, "spread_bps": 0, "lot_size": None, "participation_cap": None}
# Almgren, Thum, Hauptmann and Li (2005), for two stocks: the volatility, the order's share of the day, and its bps.
ALMGREN = [
    (0.0157, 0.1, 32),
    (0.0157, 0.2, 25),
    (0.0157, 0.5, 18),
    (0.0226, 0.1, 43),
    (0.0226, 0.2, 32),
    (0.0226, 0.5, 23),
]


def lasting_bps(standing, shares):
    """On ``one_day``, of an order of 100 shares: σ is 200 bps, and the daily volume 2,000."""
    return 0.5 * 200 * 2 / 3 * ((standing + shares) ** 1.5 - standing**1.5) / 2000**0.5 / 100


def even_days(volatility):
    """A million shares a day at one price, after a day whose 26 quarters of an hour each moved alike."""
    steps = np.resize([1, -1], 26).repeat(15) * volatility / 26**0.5 * np.resize([0] * 14 + [1], 390)
    stamps = (DATES[:2].to_numpy()[:, None] + pd.to_timedelta(570 + np.arange(390), "m").to_numpy()).ravel()
    closes = np.append(100 * np.exp(steps.cumsum()), np.full(390, 100.0))
    return pd.DataFrame({"instrument": "A", "datetime": stamps, "close": closes, "volume": 1e6 / 390})


def test_a_fill_pays_the_spread_a_temporary_part_and_the_mean_of_the_lasting_move():
    env = make(**one_day([10, 10], [400, 1600]), **BY_SHARES | {"spread_bps": 4}, impact_half_life_bars=1)
    observations, _, info = play(env, [0.36, 0.64])
    temporary = 0.1 * 200 * (0.36 * (36 / 400) ** 0.5 + 0.64 * (64 / 1600) ** 0.5)
    assert info["cost_bps"] == pytest.approx(2 + temporary + lasting_bps(0, 36) + lasting_bps(18, 64))
    assert observations[1, -1] == pytest.approx(0.18)


def even_cost_bps(volatility, share_of_day):
    """Of a tenth of the day's volume, without the spread."""
    end = DATES[1] + pd.Timedelta(minutes=570 + 390 * share_of_day)
    orders = pd.DataFrame([BUY | {"date": DATES[1], "amount": 100_000, "end": f"{end:%H:%M}"}])
    rules = {"spread_bps": 0, "participation_cap": None, **hours_of(390)}
    return gym_exec.evaluate("twap", bars=even_days(volatility), orders=orders, **rules).summary["cost_bps"].item()


@pytest.mark.parametrize(("volatility", "share_of_day", "published_bps"), ALMGREN)
def test_default_costs_are_near_almgrens_fit_to_real_orders(volatility, share_of_day, published_bps):
    assert even_cost_bps(volatility, share_of_day) == pytest.approx(published_bps, rel=0.25)


def test_the_half_life_is_an_hour_whatever_the_bars():
    bars = even_days(0.02).iloc[::5]
    for table, per_hour in ((even_days(0.02), 60), (bars, 12)):
        given = {"bars": table, **hours_of(390), "split": "all"}
        costs = [play(make(**given, impact_half_life_bars=life), 0.0)[2]["cost_bps"] for life in (None, per_hour, 30)]
        assert costs[0] == costs[1] != costs[2]


def test_transient_impact_is_of_the_propagators_size():
    given = {"bars": even_days(0.02), **hours_of(390), "order_size": 0.05, "split": "all", "spread_bps": 0}
    own, transient = (play(make(**given, impact=name), 0.0)[2]["cost_bps"] for name in ("propagator", "transient"))
    assert transient == pytest.approx(own, rel=0.2)


def test_splitting_a_fill_changes_nothing_in_the_lasting_part():
    env = make(**one_day([10] * 8, [500] * 8), **BY_SHARES, temporary_coef=0, impact_half_life_bars=1e15)
    for seed in range(20):
        shares = np.random.default_rng(seed).dirichlet(np.full(8, 0.3))
        assert play(env, shares.tolist())[2]["cost_bps"] == pytest.approx(lasting_bps(0, 100))


@pytest.mark.parametrize("decay", [0.0, 0.5, 0.99, 1.0])
def test_no_round_trip_gains(decay):
    """An order has one side, so the kernel's cost is continued to sales: each way from 0 the move has that sign."""
    rules, order, rng = np.zeros(1, RULES)[0], np.zeros(1, PARENT_ORDER)[0], np.random.default_rng(0)
    rules["exponent"], order["fading_move"] = 0.5, 1.0
    for _ in range(300):
        trades = rng.standard_cauchy(rng.integers(1, 30)) + rng.normal()
        standing = paid = 0.0
        for trade in [*trades, -trades.sum()]:
            paid += fading_cost(rules, order, abs(standing), abs(standing + trade) - abs(standing))
            standing = (standing + trade) * decay
        assert paid >= -1e-6


def test_unfilled_shares_pay_twice_for_a_fill_in_an_average_minute():
    env = make(**one_day([10, 10], [144, 0]), action="fraction", bars_per_step=1, spread_bps=4, fee_bps=1)
    *_, info = play(env, [0.36, 0.0])
    temporary, whole_orders_move = 0.1 * 200 * (64 / 1000) ** 0.5, 0.5 * 200 * (100 / 2000) ** 0.5
    per_share = 2 * (2 + temporary) + 1 + whole_orders_move
    assert info["unfilled_bps"] == pytest.approx(0.64 * per_share + lasting_bps(36 * 0.5 ** (2 / 60), 64))


def test_hindsight_leaves_no_share_open_where_there_is_room():
    assert gym_exec.evaluate("hindsight", order_size=(0.01, 0.03)).orders["ffr"].min() > 0.9995


def test_the_orders_own_move_shifts_the_vwap_and_the_close():
    day = one_day([10] * 3, [100, 300, 600]) | {"orders": pd.DataFrame([BUY | {"end": "09:32"}])}
    rules = BY_SHARES | {"temporary_coef": 0, "impact_half_life_bars": 1}
    for side, sign in (("buy", 1), ("sell", -1)):
        day["orders"]["side"] = side
        row = gym_exec.evaluate([lambda _: 1.0, "twap"], **day, **rules).orders.iloc[0]
        paid, after_a_bar, at_the_close = lasting_bps(0, 100), 100 * (50 / 2000) ** 0.5, 100 * (25 / 2000) ** 0.5
        for name, moved in (("arrival", 0), ("vwap", paid / 4 + after_a_bar * 3 / 4), ("close", at_the_close)):
            assert row[f"slippage_{name}_bps"] == pytest.approx((paid - moved) / (1 + sign * moved / 1e4))


def test_a_limit_lets_through_what_keeps_the_orders_own_move_within_it():
    # 100 shares would move the price by 22 bps, and the limit is 10 bps away. 20 standing shares make 10.
    env = make(**one_day([10] * 4, [999] * 4), **BY_SHARES, temporary_coef=0, impact_half_life_bars=1)
    play(env, 1.0, order=BUY | {"limit_price": 10.01})
    assert env.fills()["quantity"].tolist() == pytest.approx([20, 10, 10, 10])


@pytest.mark.parametrize("rules", [{}, {"bars_per_step": 1}, {"order_size": (0.1, 0.2)}], ids=str)
def test_the_default_reward_is_near_the_advantage_that_playing_on_would_show(rules):
    """The exact advantage of a step is found by playing the episode again, with the action 0 from there on."""
    env, correlations = make(**rough(1, bars=120, days=8, empty=0.05) | rules, reward_scale="bps"), []
    for episode in range(5):
        actions = np.random.default_rng(episode).normal(0, 0.3, 120).tolist()
        _, rewards, _ = play(env, actions, seed=episode)
        order = env.order
        costs = [play(env, actions[:k] + [0.0] * 120, order=order)[2]["cost_bps"] for k in range(len(rewards) + 1)]
        correlations.append(np.corrcoef(rewards, -np.diff(costs))[0, 1])
    assert np.median(correlations) > 0.75


def test_a_flat_charge_keeps_the_exact_advantage():
    env = make(**rough(1), unfilled_coef=1.0, reward_scale="bps")
    actions = [at_random(env, seed)(None) for seed in range(5)]
    rewards, order = play(env, actions, seed=0)[1], env.order
    costs = [play(env, actions[:k] + [0.0] * 5, order=order)[2]["cost_bps"] for k in range(len(rewards) + 1)]
    assert rewards == pytest.approx(-np.diff(costs))
