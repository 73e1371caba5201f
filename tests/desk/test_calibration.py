"""Calibration must find the impact that orders really had, and say so when it cannot."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gym_exec
from gym_exec.cli import app
from gym_exec.desk.calibration import calibrate
from gym_exec.market.bars.synthetic import synthetic_market
from tests.desk.support import FILL_COLUMNS, orders_under_the_propagator, orders_with_lasting_impact
from tests.execution.support import hours_of, make, rough


def fills_from_the_env(**arguments):
    """A row for each bar that filled, at the price that the env reports."""
    env, rows = make(**arguments | {"bars_per_step": 1}, sampling="sequential", impact_coef=0.8, spread_bps=6), []
    for _ in range(env.n_orders):
        (_, before), done, paid = env.reset(), False, []
        while not done:
            _, _, done, _, info = env.step(0.0)
            if (quantity := info["filled"] - before["filled"]) > 1e-6:
                price = (info["avg_price"] * info["filled"] - before["avg_price"] * before["filled"]) / quantity
                paid.append((quantity, price))
            before = info
        order, stamps = env.order, env.fills().query("quantity > 1e-6")["datetime"] + pd.Timedelta("20s")
        rows += [(order["instrument"], stamp, order["side"], *fill) for stamp, fill in zip(stamps, paid, strict=True)]
    return pd.DataFrame(rows, columns=FILL_COLUMNS)


@pytest.fixture(scope="module")
def market():
    return rough(days=16)


@pytest.fixture(scope="module")
def fills(market):
    return fills_from_the_env(**market)


@pytest.mark.filterwarnings("ignore:These arguments have no use")
@pytest.mark.parametrize(
    ("rules", "tolerance"),
    [
        ({}, 0.01),
        ({"impact": "sqrt"}, 1e-6),
        ({"impact": "linear", "time_of_day_volatility": True}, 1e-6),
        ({"impact": "transient"}, 0.03),
    ],
)
def test_recovers_the_spread_that_the_env_charged(market, rules, tolerance):
    found = calibrate(fills_from_the_env(**market, **rules), {}, **market, **rules)
    assert found.spread_bps.value == pytest.approx(6, rel=tolerance)


@pytest.fixture(scope="module")
def flat():
    market = synthetic_market("synthetic")
    prices = np.full_like(market.columns["close"], 100.0)
    return replace(market, columns=dict(market.columns) | {"open": prices, "close": prices})


@pytest.mark.parametrize("exponent", [0.5, 0.7])
def test_without_noise_the_coefficient_is_exact(flat, exponent):
    bars, fills = orders_with_lasting_impact(flat, 0.8, seed=0, count=40, exponent=exponent)
    found = calibrate(fills, {}, bars=bars, impact="power", impact_exponent=exponent)
    assert (found.impact_coef.value, found.spread_bps.value) == pytest.approx((0.8, 4), rel=2e-3)
    assert re.search(r"Use: --set impact_coef=0.(8|799) --set spread_bps=4 --set impact=power", str(found))


def test_the_interval_holds_a_lasting_impact_under_noise():
    market, held = synthetic_market("synthetic"), 0
    for seed in range(20):
        bars, fills = orders_with_lasting_impact(market, 0.8, seed=seed, count=200)
        _, low, high = calibrate(fills, {}, bars=bars, impact="sqrt").impact_coef
        assert high - low < 0.6
        held += low < 0.8 < high
    assert held >= 17


@pytest.mark.parametrize("bars_hold_the_move", [True, False])
def test_without_noise_both_parts_of_the_propagator_are_exact(flat, bars_hold_the_move):
    bars, fills = orders_under_the_propagator(flat, 0.8, 0.2, seed=0, count=40)
    found = calibrate(fills, {}, bars=bars if bars_hold_the_move else flat)
    values = found.impact_coef.value, found.temporary_coef.value, found.spread_bps.value
    assert values == pytest.approx((0.8, 0.2, 4), rel=0.01)


def test_the_interval_holds_the_propagators_lasting_part_under_noise():
    market, held = synthetic_market("synthetic"), 0
    for seed in range(20):
        bars, fills = orders_under_the_propagator(market, 0.8, 0.2, seed=seed, count=400)
        _, low, high = calibrate(fills, {}, bars=bars).impact_coef
        assert high - low < 1
        held += low < 0.8 < high
    assert held >= 17


def test_arguments_that_choose_no_fills_are_named(market, fills):
    with pytest.warns(UserWarning, match="no use in a calibration, and are ignored: impact_coef, split"):
        calibrate(fills, {}, **market, impact_coef=2)


def test_few_orders_cannot_tell_and_no_value_is_negative():
    market = synthetic_market("synthetic")
    bars, fills = orders_with_lasting_impact(market, 0.1, seed=1, count=12)
    found = calibrate(fills, {}, bars=bars, impact="sqrt")
    assert re.search(r"cannot tell.*\nIt would take about [\d,]+ orders", str(found))
    assert found.orders_needed > 24
    assert "--set impact_coef" not in str(found)

    bars, fills = orders_with_lasting_impact(market, -2.0, seed=1, count=60, spread_bps=-4)
    found = calibrate(fills, {}, bars=bars, impact="sqrt")
    assert (*found.impact_coef, *found.spread_bps) == (0,) * 6
    assert "cannot tell" in str(found)
    assert "Use:" not in str(found)


def test_the_command_reads_files_and_counts_what_it_leaves_out(market, fills, tmp_path):
    market["bars"].to_csv(tmp_path / "bars.csv", index=False)
    pd.concat([fills, fills[:3].assign(instrument="Z")]).to_csv(tmp_path / "fills.csv", index=False)
    settings = [f"--set={name}={value}" for name, value in hours_of(24).items()]
    result = CliRunner().invoke(
        app, ["calibrate", str(tmp_path / "fills.csv"), "--bars", str(tmp_path / "bars.csv"), *settings]
    )
    assert re.search(r"Use: --set temporary_coef=0.1 --set spread_bps=(6|5.9\d)\b", result.output)
    assert "3 fills on days without bars" in result.output


@pytest.mark.filterwarnings("ignore:These arguments have no use")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda fills: fills.drop(columns="price"), "no prices"),
        (lambda fills: fills[:10], "1 date"),
        (lambda fills: fills.assign(price=fills["price"] * 100), "over 20%"),
        (lambda fills: fills.assign(instrument="Z"), "no bars for instrument 'Z'"),
        (lambda fills: fills.assign(datetime=fills["datetime"] + pd.Timedelta("5h")), "another zone"),
    ],
)
def test_unusable_fills_are_refused(market, fills, change, message):
    with pytest.raises(gym_exec.GymExecError, match=message):
        calibrate(change(fills), {}, **market)
