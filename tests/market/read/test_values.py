"""Stamps, numbers and units: the right value, or a question."""

import numpy as np
import pandas as pd
import pytest

from gym_exec import read_bars
from gym_exec.errors import ArgumentError, DataError
from tests.market.read.support import save


@pytest.fixture
def read(tmp_path):
    return lambda *lines, **hints: read_bars(save(tmp_path / "ACME.csv", "\n".join(lines)), **hints)


@pytest.mark.parametrize(
    "written",
    [
        *("2024-01-16T14:05:00", "2024/1/16 14:05", "2024.01.16 14:05", "20240116 140500", "202401161405"),
        *("20240116140500", "20240116140500000", "1/16/2024 2:05 PM", "16/01/2024 14:05", "16.01.2024 14:05:00"),
        *("16-Jan-24 14:05", '"Jan 16, 2024 2:05:00 pm"', "Tue Jan 16 14:05:00 2024", "2024年1月16日 下午2:05"),
        *("16JAN2024 14:05", "2024-Jan-16 14:05", '"Tuesday, January 16th, 2024 14:05"', "2024. 1. 16. 14:05"),
        "45307.586805556",
    ],
)
def test_naive_stamps(read, written):
    assert str(read("datetime,close,volume", f"{written},10,5")["datetime"][0]) == "2024-01-16 14:05:00"


@pytest.mark.parametrize(
    "written",
    [
        *("1705413900", "1705413900000", "1705413900000000", "1705413900000000000", "1705413900.0"),
        *("2024-01-16T14:05:00Z", "2024-01-16 09:05:00-05:00", "2024-01-16 19:35 +0530", "2024-01-16 09:05 EST"),
    ],
)
def test_stamps_with_a_zone_come_in_utc(read, written):
    assert str(read("datetime,close,volume", f"{written},10,5")["datetime"][0]) == "2024-01-16 14:05:00+00:00"


@pytest.mark.parametrize("written", ["2024-01-16,09:05", "20240116,905", "20240116,90500", "01/16/2024,9:05:00 AM"])
def test_date_and_time_apart(read, written):
    assert str(read("date,time,close,volume", f"{written},10,5")["datetime"][0]) == "2024-01-16 09:05:00"


def test_offsets_that_change_with_daylight_saving(read):
    bars = read("datetime,close,volume", "2024-03-08 09:30:00-05:00,10,5", "2024-03-11 09:30:00-04:00,10,5")
    assert bars["datetime"].dt.strftime("%d %H:%M").tolist() == ["08 14:30", "11 13:30"]


def test_day_or_month_first_is_asked_unless_a_later_date_shows_it(read):
    lines = ["datetime,close,volume", "01/02/2024 09:30,10,5"]
    with pytest.raises(DataError, match=r"ACME.csv, line 2: .*ambiguous.*dayfirst="):
        read(*lines)
    assert read(*lines, dayfirst=True)["datetime"][0].month == 2
    assert read(*lines, dayfirst=False)["datetime"][0].month == 1
    assert read(*lines, "13/02/2024 09:30,10,5")["datetime"][0].month == 2
    with pytest.raises(DataError, match="opposite orders"):
        read(*lines, "13/02/2024 09:30,10,5", "02/14/2024 09:30,10,5")


def test_another_file_can_settle_the_order_of_day_and_month(tmp_path):
    save(tmp_path / "A.csv", "datetime,close,volume\n01/02/2024 09:30,10,5")
    save(tmp_path / "B.csv", "datetime,close,volume\n13/02/2024 09:30,10,5")
    assert read_bars(tmp_path)["datetime"].dt.month.tolist() == [2, 2]


def test_a_zone_name_of_several_places_is_asked_about(read):
    with pytest.raises(DataError, match=r"line 2: 'CST'.*timezone="):
        read("datetime,close,volume", "2024-01-16 09:30 CST,10,5")


def test_a_number_that_reads_two_ways_is_asked_about(read):
    lines = ["datetime;close;volume", "2024-01-16 09:30;1,234;5"]
    with pytest.raises(DataError, match=r"line 2: .*'1,234' is ambiguous.*decimal="):
        read(*lines)
    assert [read(*lines, decimal=mark)["close"][0] for mark in ".,"] == [1234, 1.234]


def test_an_open_of_zero_is_unknown(read):
    bars = read("datetime,open,close,volume", "2024-01-16 09:30,0,10,5", "2024-01-16 09:31,10,11,5")
    np.testing.assert_array_equal(bars["open"], [np.nan, 10])


def test_turnover_gives_the_vwap_and_shows_volume_in_lots(read):
    lines = [
        "时间,最高,最低,收盘,成交量,成交额",
        "2024-01-16 09:31,10.2,10,10.1,5,5025",
        "2024-01-16 09:32,10.3,10,10.2,2,2030",
    ]
    bars = read(*lines)
    assert bars["volume"].tolist() == [500, 200]
    assert bars["vwap"].tolist() == pytest.approx([10.05, 10.15])
    assert read(*lines, volume_unit=1)["volume"].tolist() == [5, 2]


def test_volume_in_unstated_lots_is_asked_about(read):
    lines = ["datetime,close,成交量(手)", "2024-01-16 09:31,10,5"]
    with pytest.raises(DataError, match="volume_unit="):
        read(*lines)
    assert read(*lines, volume_unit=100)["volume"][0] == 500


def test_an_average_of_the_day_so_far_is_not_a_bars_vwap():
    close, volume = np.linspace(10, 10.5, 30), np.arange(1.0, 31)
    bars = pd.DataFrame(
        {"time": pd.date_range("2024-01-16 09:31", periods=30, freq="min"), "close": close, "v": volume}
    )
    assert "vwap" not in read_bars(bars.assign(均价=np.cumsum(close * volume) / np.cumsum(volume)))
    np.testing.assert_array_equal(read_bars(bars.assign(均价=close - 0.01))["vwap"], close - 0.01)


def test_the_instrument_comes_from_the_path_or_a_hint(read):
    lines = ["datetime,close,volume", "2024-01-16 09:30,10,5"]
    assert [read(*lines)["instrument"][0], read(*lines, instrument="007")["instrument"][0]] == ["ACME", "007"]


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({"day_first": True}, "Did you mean 'dayfirst'"),
        ({"timezone": "America/NewYork"}, "America/New_York"),
        ({"on_bad_rows": "skip"}, "drop, raise"),
        ({"trust_pickles": "no"}, "True or False"),
        ({"price_scale": 0}, "above 0"),
        ({"price_scale": True}, "finite number"),
        ({"bar_seconds": True}, "whole number"),
        ({"columns": {"Last": "close"}}, "our names to yours"),
    ],
)
def test_wrong_hints(read, hints, message):
    with pytest.raises(ArgumentError, match=message):
        read("datetime,close,volume", "2024-01-16 09:30,10,5", **hints)
