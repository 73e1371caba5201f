"""The fill rules and costs, against sums done by hand and against Qlib."""

import json
import math

import numpy as np
import pytest

from tests.execution.support import make, make_earlier, one_day, play

SELL = {"instrument": "A", "date": "2021-03-01", "side": "sell", "amount": 100}
AS_QLIB = {"action": "fraction", "slicing": "even", "impact": "none", "spread_bps": 0, "lot_size": None}


def quantities(env):
    return env.fills()["quantity"].tolist()


def test_square_root_impact_spread_and_fees():
    env = make_earlier(**one_day([10, 11, 12, 13], [2500] * 4), bars_per_step=2, spread_bps=4, fee_bps=1)
    *_, info = play(env, 0.0)
    # 25 shares are 1% of each bar: 0.5 × 2% × 0.1 = 10 bps, with 2 in spread and 1 in fees, on a mean of 11.5.
    assert quantities(env) == pytest.approx([25] * 4)
    assert info["cost_bps"] == pytest.approx(13 * 1.15)
    assert info["avg_price"] == pytest.approx(11.5 * 1.0012)
    assert info["drift_bps"] == pytest.approx(1500)
    assert info["shortfall_bps"] == pytest.approx(1500 + 13 * 1.15)
    assert info["objective_bps"] == info["cost_bps"]
    assert info["pa_bps"] == pytest.approx(-12)


def test_a_sale_gains_from_a_rise_and_still_pays_impact():
    *_, info = play(make_earlier(**one_day([10, 11, 12, 13], [2500] * 4), impact="linear"), 0.0, order=SELL)
    assert info["drift_bps"] == pytest.approx(-1500)
    assert info["cost_bps"] == pytest.approx(1.15)
    assert info["avg_price"] == pytest.approx(11.5 * 0.9999)


def test_fills_are_at_the_vwap_and_arrival_is_the_open():
    *_, info = play(make_earlier(**one_day([10, 10], [999] * 2, open=[8, 10], vwap=[9, 10]), impact="none"), 0.0)
    assert (info["avg_price"], info["drift_bps"]) == pytest.approx((9.5, 1e4 * 1.5 / 8))


def test_quotes_replace_the_spread_where_a_bar_has_them():
    day = one_day([10, 10], [999] * 2, bid=[9.99, np.nan], ask=[10.01, np.nan])
    *_, info = play(make_earlier(**day, impact="none", spread_bps=4), 0.0)
    assert info["cost_bps"] == pytest.approx((10 + 2) / 2)


@pytest.mark.parametrize(
    ("slicing", "expected"),
    [("profile", [0, 10, 40, 50 / 3, 50 / 3, 50 / 3]), ("even", [0, 10, 50 / 3, *[220 / 9] * 3])],
)
def test_what_a_cap_cuts_off_rolls_within_the_step_unless_slices_are_even(slicing, expected):
    env = make_earlier(**one_day([10] * 6, [0, 40, 999, 999, 999, 999]), bars_per_step=3, slicing=slicing)
    play(env, 0.0)
    assert quantities(env) == pytest.approx(expected)


def test_open_shares_are_marked_and_charged_at_the_deadline():
    env = make_earlier(**one_day([10, 20], [100, 100]), impact="none", spread_bps=10, fee_bps=1)
    *_, info = play(env, 0.0)
    assert (info["filled"], info["remaining"], info["ffr"]) == (50, 50, 0.5)
    assert info["unfilled_bps"] == pytest.approx(0.5 * 2 * (5 + 1 + 200))
    assert info["drift_bps"] == pytest.approx(7500)


def test_a_day_without_trades_reports_no_price_advantage():
    env = make_earlier(**one_day([10, 11, 12], [0, 0, 50]))
    *_, info = play(env, 0.0, order=SELL | {"end": "09:32"})
    assert (info["filled"], info["pa_bps"], info["avg_price"]) == (0, 0, 10)


def test_transient_and_permanent_impact():
    day = one_day([10, 10], [999] * 2)
    *_, info = play(make_earlier(**day, impact="transient", impact_half_life_bars=1, permanent_coef=0.2), 0.0)
    # The order is 5% of a day, so all of it moves the price by 5 bps for a while and by 2 for good.
    assert info["cost_bps"] == pytest.approx(5 * (0.5 * 0.25 + 0.5 * (0.25 + 0.25)) + 2 / 2)


def test_risk_is_the_variance_of_what_is_still_open():
    *_, info = play(make_earlier(**one_day([10] * 4, [999] * 4), impact="none", risk_aversion=0.01), 0.0)
    assert info["risk_bps"] == pytest.approx(0.01 * 200**2 / 4 * (9 + 4 + 1) / 16)
    assert info["objective_bps"] == info["risk_bps"]


def test_lots_are_whole_but_for_the_last_odd_one():
    env = make_earlier(**one_day([10] * 4, [999] * 4), lot_size=30)
    play(env, 0.0)
    assert quantities(env) == [30, 30, 30, 10]


@pytest.mark.parametrize(
    ("action", "given", "first"),
    [
        ("pace", -1.0, 0),
        ("pace", 0.0, 25),
        ("pace", math.sqrt(2) - 1, 50),
        ("pace", 1.0, 100),
        ("pace", 7.0, 100),
        ("discrete", 1, 12.5),
        ("discrete", 5, 50),
        ("discrete", 6, 100),
        ("fraction", 0.3, 30),
        ("quarters", 3, 75),
    ],
)
def test_what_each_action_sends(action, given, first):
    env = make_earlier(**one_day([10] * 4, [999] * 4), bars_per_step=1, action=action)
    env.reset()
    _, _, terminated, truncated, info = env.step(given)
    assert info["filled"] == pytest.approx(first)
    assert (terminated, truncated) == (first == 100, False)


def test_masks_leave_one_action_for_each_outcome():
    env = make_earlier(**one_day([10] * 3, [999] * 3), bars_per_step=1, action="quarters")
    env.reset()
    masks = [env.action_masks().tolist()]
    for action in (2, 0):
        env.step(action)
        masks.append(env.action_masks().tolist())
    assert masks == [[True] * 5, [True, True, True, False, False], [False, False, True, False, False]]


def test_qlibs_reward_is_paid_on_fills():
    env = make_earlier(
        **one_day([9, 11], [999] * 2), bars_per_step=1, impact="none", reward="price_advantage", reward_scale="bps"
    )
    _, rewards, _ = play(env, 0.0)
    assert rewards == pytest.approx([500 - 25, -500 - 25])


def test_all_of_qlibs_cases_match(real_data):
    cases = json.loads((real_data / "qlib/cases.json").read_text())
    cases = cases["cases"] if isinstance(cases, dict) else cases
    assert len(cases) == 24
    for case in cases:
        shared = {key: case[key] for key in ("bars_per_step", "participation_cap")}
        env = make(bars=real_data / "qlib/bars.csv", **AS_QLIB, **shared)
        *_, info = play(env, case["fractions"], order=case["order"])
        by_step = np.add.reduceat(quantities(env), range(0, len(quantities(env)), case["bars_per_step"]))
        assert by_step == pytest.approx(case["filled_per_step"], abs=1e-6)
        for key in ("avg_price", "pa_bps", "ffr"):
            assert info[key] == pytest.approx(case[key], abs=1e-6)
