"""Files as vendors really write them."""

import json

import gymnasium as gym
import pytest

from gym_exec import read_bars
from gym_exec.errors import DataError
from gym_exec.market.bars.load import load_market
from gym_exec.market.bars.options import MarketOptions


def test_every_export_gives_its_expected_answers(real_data):
    answers = json.loads((real_data / "exports" / "expected.json").read_text())
    assert len(answers) >= 17
    for name, expected in answers.items():
        bars = read_bars(real_data / "exports" / name)
        found = {
            "rows": len(bars),
            "first_timestamp": str(bars["datetime"].iloc[0]),
            "last_timestamp": str(bars["datetime"].iloc[-1]),
            "total_volume": pytest.approx(bars["volume"].sum(), rel=1e-12),
            "first_close": pytest.approx(bars["close"].iloc[0], rel=1e-12),
            "days": bars["datetime"].dt.date.nunique(),
            "median_step_seconds": bars["datetime"].diff().median().total_seconds(),
            "zero_volume_rows": (bars["volume"] == 0).sum(),
        }
        assert found == {key: expected[key] for key in found}, name


@pytest.mark.parametrize(
    ("path", "calendar", "hours", "label"),
    [
        ("exports/alphavantage", None, "09:30-16:00", "end"),
        ("exports/lean", None, "09:30-16:00", "start"),
        ("exports/polygon_style", None, "09:30-16:00", "start"),
        ("exports/ninjatrader", "XNYS", "09:30-16:00", "end"),
        ("exports/tradingview", "XNYS", "09:30-16:00", "start"),
        ("exports/joinquant_style", None, "09:30-11:30, 13:00-15:00", "end"),
        ("qlib/layout", None, "09:30-11:30, 13:00-15:00", "start"),
        ("panels/us_av_2020.parquet", None, "09:30-16:00", "end"),
        ("panels/nse_2015.parquet", None, "09:15-15:30", "end"),
        ("panels/cn_index_2015.parquet", None, "09:30-11:30, 13:00-15:00", "end"),
    ],
)
def test_real_files_get_their_exchanges_hours(real_data, path, calendar, hours, label):
    description = load_market(real_data / path, MarketOptions(calendar)).description
    assert description["hours"].removesuffix(" (inferred)") == hours
    assert f"at their {label}" in description["bars"]


@pytest.mark.parametrize(
    ("vendor", "reason"),
    [
        ("stooq", "one bar a day"),
        ("histdata", "no volume"),
        ("metatrader", "no volume"),
        ("ninjatrader", "moves by an hour.*calendar="),
    ],
)
def test_the_env_says_why_it_cannot_use_an_export(real_data, vendor, reason):
    with pytest.raises(DataError, match=reason):
        gym.make("ExecOrder-v0", bars=real_data / "exports" / vendor)


def test_apples_split_of_2014_is_detected(real_data):
    market = load_market(real_data / "exports/lean/equity/usa/minute/aapl", MarketOptions("XNYS"))
    assert any("AAPL on 2014-06-09 (×7)" in note for note in market.notes)
