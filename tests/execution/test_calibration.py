"""Calibration must find the costs that the env charged."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gym_exec
from gym_exec.cli import app
from gym_exec.execution.desk.calibration import calibrate
from tests.execution.support import hours_of, make, rough


def fills_from_the_env(**arguments):
    """A row for each bar that filled, at the price that the env reports."""
    env, rows = make(**arguments | {"bars_per_step": 1}, sampling="sequential", impact_coef=0.8, spread_bps=6), []
    for _ in range(env.n_orders):
        (_, before), done = env.reset(), False
        while not done:
            _, _, done, _, info = env.step(0.0)
            if (quantity := info["filled"] - before["filled"]) > 1e-6:
                price = (info["avg_price"] * info["filled"] - before["avg_price"] * before["filled"]) / quantity
                stamp = env.fills()["datetime"].iloc[-1] + pd.Timedelta("20s")
                rows.append((env.order["instrument"], stamp, env.order["side"], quantity, price))
            before = info
    return pd.DataFrame(rows, columns=["instrument", "datetime", "side", "quantity", "price"])


@pytest.fixture(scope="module")
def market():
    return rough(days=16)


@pytest.fixture(scope="module")
def fills(market):
    return fills_from_the_env(**market)


@pytest.mark.parametrize(
    ("rules", "tolerance"),
    [({}, 1e-6), ({"impact": "linear", "time_of_day_volatility": True}, 1e-6), ({"impact": "transient"}, 0.03)],
)
def test_recovers_the_coefficient_and_the_spread(market, rules, tolerance):
    found = calibrate(fills_from_the_env(**market, **rules), {}, **market, **rules)
    assert (found.impact_coef[0], found.spread_bps[0]) == pytest.approx((0.8, 6), rel=tolerance)


def test_the_interval_covers_the_truth_about_as_often_as_it_says(market, fills):
    rng, dates, covered = np.random.default_rng(0), fills["datetime"].dt.date.factorize()[0], 0
    for _ in range(40):
        noise = rng.normal(0, 1e-3, len(fills)) + rng.normal(0, 1e-3, 15)[dates]
        _, low, high = calibrate(fills.assign(price=fills["price"] * (1 + noise)), {}, **market).impact_coef
        assert high - low < 1.6
        covered += low < 0.8 < high
    assert covered >= 35


def test_the_command_reads_files_and_counts_what_it_leaves_out(market, fills, tmp_path):
    market["bars"].to_csv(tmp_path / "bars.csv", index=False)
    pd.concat([fills, fills[:3].assign(instrument="Z")]).to_csv(tmp_path / "fills.csv", index=False)
    settings = [f"--set={name}={value}" for name, value in hours_of(24).items()]
    result = CliRunner().invoke(
        app, ["calibrate", str(tmp_path / "fills.csv"), "--bars", str(tmp_path / "bars.csv"), *settings]
    )
    assert "impact_coef: 0.800 (95% interval 0.800 to 0.800)" in result.output
    assert "3 fills on days without bars" in result.output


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
