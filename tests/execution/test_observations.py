"""Each opt-in group, against sums done by hand."""

import math

import numpy as np
import pandas as pd
import pytest

from tests.execution.support import DATES, hours_of, make, play

CLOSES = [100, 101, 101, 99, 99, 99]
VOLUMES = {"A": [200, 0, 50, 100, 100, 100], "B": [800, 400, 100, 100, 100, 100]}
LN2 = math.log(2)


def seen(group, **more):
    """By step, on a day that follows ones with 100 shares in every bar. So 100 is expected, and 600 in the day."""
    rows = []
    for name, volumes in VOLUMES.items():
        for day, date in enumerate(DATES[:4]):
            stamps = date + pd.to_timedelta(570 + np.arange(6), "m")
            today = {"close": CLOSES, "volume": volumes, "alpha": [1, np.nan, 3, 4, 5, 6]}
            earlier = {"close": [100, 100.5] * 2 + [100, 100], "volume": 100, "alpha": -7}
            rows.append(pd.DataFrame({"instrument": name, "datetime": stamps, **(today if day == 3 else earlier)}))
    env = make(bars=pd.concat(rows), **hours_of(6), bars_per_step=1, observations=group, **more)
    order = {"instrument": "A", "date": DATES[3], "side": "sell", "amount": 30}
    table = pd.DataFrame(play(env, 0.0, order=order)[0], columns=env.observation_names)
    return table, env.problem.read_orders([order])["volatility"][0]


def test_volume():
    table, _ = seen("volume")
    assert table["volume_last"][:4].tolist() == pytest.approx([0, LN2, 0, -LN2], abs=1e-6)
    assert table["empty_last"][:4].tolist() == [0, 0, 1, 0]
    # A mean starts from 0 with the weight of half a bar, and an empty bar counts for nothing.
    assert table["volume_day"][:4].tolist() == pytest.approx([0, LN2 / 1.5, LN2 / 1.5, 0], abs=1e-6)
    assert table["volume_2"][3] == pytest.approx((LN2 / 2 - LN2) / (1 / 2 + 1 + 0.5), abs=1e-6)
    assert table["empty_5"][2] == pytest.approx(1 / (0.5**0.2 + 1 + 0.5))
    assert table["volume_lumpiness"].tolist() == pytest.approx([0] * 7, abs=1e-6)


def test_market():
    table, _ = seen("market")
    means = [(LN2 + 3 * LN2) / 2, 2 * LN2, (-LN2 + 0) / 2]  # A does not trade in the second bar
    assert table["market_last"][:4].tolist() == pytest.approx([0, *means], abs=1e-6)
    assert table["market_day"][3] == pytest.approx(sum(means) / 3.5, abs=1e-6)


def test_clock():
    table, _ = seen("clock")
    assert table["on_5_minutes"][:6].tolist() == [1, 0, 0, 0, 0, 1]
    assert table["on_15_minutes"][:6].tolist() == table["on_30_minutes"][:6].tolist() == [1, 0, 0, 0, 0, 0]
    assert table["bars_left"][:6].tolist() == pytest.approx(np.log10([6, 5, 4, 3, 2, 1]))
    assert table["forecast_ratio"][:6].tolist() == pytest.approx([0] * 6, abs=1e-6)


def test_volatility_and_recent_bars():
    table, daily = seen(["volatility", "recent_bars"])
    rise, fall = (np.clip(math.log(ratio) * 6**0.5 / daily, -6, 6) for ratio in (1.01, 99 / 101))
    assert table["move_last"][:5].tolist() == pytest.approx([0, 0, rise, 0, -fall], rel=1e-5)
    assert table["move_5"][3] == pytest.approx(0.5**0.2 * rise / (0.5**0.4 + 0.5**0.2 + 1 + 0.5), rel=1e-5)
    assert table["daily_volatility"][1] == pytest.approx(math.log(daily / 0.02), rel=1e-5)
    after_four = table.iloc[4]
    assert [after_four[f"bar-{age}_return"] for age in (3, 2, 1)] == pytest.approx([-rise, 0, -fall], rel=1e-5)
    assert [after_four[f"bar-{age}_traded"] for age in (5, 4, 3, 2, 1)] == [0, 1, 0, 1, 1]
    assert [after_four[f"bar-{age}_volume"] for age in (4, 3, 2)] == pytest.approx([LN2, 0, -LN2], abs=1e-6)


def test_oracle():
    table, daily = seen("oracle")
    first = table.iloc[0]
    assert first["oracle_volume_next"] == pytest.approx(math.log(2.02), rel=1e-5)
    assert first["oracle_volume_rest"] == pytest.approx(math.log(550 / 600 + 0.02), rel=1e-4)
    assert first["oracle_price_gap"] == pytest.approx(np.clip(-math.log(599 / 600) / daily, -10, 10), rel=1e-4)


def test_a_signal_is_the_last_closed_bars_and_at_first_yesterdays():
    assert seen(None, features="alpha")[0]["alpha"].tolist() == [-7, 1, 1, 3, 4, 5, 6]


def test_a_folder_of_the_same_name_does_not_change_what_a_signal_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "alpha").mkdir()
    assert seen(None, features="alpha")[0]["alpha"][1] == 1


def test_a_users_own_is_lagged_as_ours_are():
    table, _ = seen([lambda bars: {"so_far": bars["volume"].cumsum()}, "clock", np.asarray])
    assert table["so_far"].tolist() == [0, 200, 200, 250, 350, 450, 550]
    assert list(table)[13] == "on_5_minutes"
    assert "asarray_1" in table
