"""The bar store: equal to the files it was built from, whole or absent, and readable by later releases."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from gym_exec import DailySampler
from gym_exec.errors import ArgumentError, DataError
from gym_exec.market.bars import external_sort
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.bars.synthetic import as_rows, synthetic_market
from gym_exec.market.bars.trading_days import scheduled_bars
from gym_exec.market.read import limits
from tests.book.support import build_store
from tests.market.support import WEEK, dates_of, load, make_bars, play

# Written by the first release. Never rebuild it: a new format gets a new folder beside it.
VERSION_1 = Path(__file__).parent / "store-v1"
# Written once, from the rows that its test describes. Never rebuild it either.
VERSION_2 = Path(__file__).parent / "store-v2"
BOOK_VERSION_1 = Path(__file__).parent / "book/store-v1"


def build(source, out, **given):
    build_store(source, out, **given)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return load(out)


@pytest.fixture
def store(tmp_path):
    return Path(shutil.copytree(VERSION_1, tmp_path / "store"))


def test_a_version_1_store_still_opens():
    market = load(VERSION_1)
    assert (market.instruments, market.timezone) == (("000001", "A"), "America/New_York")
    assert dates_of(market) == WEEK[:3] * 2
    assert (market.bar_seconds, market.bar_starts[0], market.n_bars) == (1800, 34200, 13)
    assert market.columns["close"][3, :2] == pytest.approx([100, 100.1])
    np.testing.assert_array_equal(market.days["trailing_volume"], [np.nan, 6500, 6500, np.nan, 13_000, 13_000])
    _, info, fills = play(VERSION_1, {"date": WEEK[2], "amount": 1300}, bars_per_step=1)
    assert fills["quantity"].to_numpy() == pytest.approx(np.full(13, 100), rel=1e-5)
    assert info["ffr"] == 1


def test_a_version_2_store_still_opens():
    """Half-hour bars stamped at their ends, from Thursday night on, with an auction at 15:00 and one slipped price."""
    with pytest.warns(UserWarning, match="far from those on both sides.*A on 2024-03-11 at 10:00"):
        market = load(VERSION_2)
    assert (market.instruments, market.timezone) == (("000001", "A"), "Asia/Shanghai")
    assert dates_of(market) == ["2024-03-08", "2024-03-11", "2024-03-12"] * 2
    assert (str(market.hours), market.bar_seconds, market.n_bars) == ("21:00-23:00, 09:00-15:00", 1800, 16)
    assert str(market.stamps(1)[0]) == "2024-03-08T21:00:00"  # Friday's night opens Monday
    assert market.locate_bar("2024-03-13 09:30")[1:] == (4, False)
    assert market.locate_bar("2024-03-13 15:30")[1:] == (15, True)
    assert market.columns["close"][4, 4:7] == pytest.approx([100, 100.1, 100])
    assert market.columns["signal"][4].tolist() == [7] * 16
    np.testing.assert_array_equal(market.days["trailing_volume"], [np.nan, 12_500, 12_500, np.nan, 25_000, 25_000])
    assert [part[4] for part in market.auction] == pytest.approx([9000, 102, 100.1, 100.1])
    assert market.fingerprint == "dd825d955c02ad45"
    with pytest.warns(UserWarning, match="far from"):
        assert play(VERSION_2, {"date": "2024-03-12", "amount": 1000}, bars_per_step=1)[1]["ffr"] == 1


def test_a_coming_day_keeps_to_what_its_store_was_built_with(tmp_path):
    market = build(make_bars(["2023-11-20", "2023-11-21"]), tmp_path / "store", calendar="XNYS", stock_splits=None)
    half_day = int(np.datetime64("2023-11-24").astype(int))
    assert scheduled_bars(market, half_day, MarketOptions()) == (0, 210)
    assert not MarketOptions().continuing(market.built_with).detects_splits


def test_arguments_that_the_built_in_market_cannot_honour_are_named():
    with pytest.warns(UserWarning, match="not changed by hours=, volume_unit=.*give bars="):
        assert load(None, hours="10:00-11:00", volume_unit=100).n_bars == 390


@pytest.mark.parametrize("order", ["instrument", "datetime", "close"])
def test_a_store_equals_the_market_in_memory_in_any_order_of_rows(tmp_path, monkeypatch, order):
    bars = as_rows(synthetic_market("synthetic"), 7, 6).sort_values(order, kind="stable")
    rows = pd.concat([bars, bars[:50]]).assign(signal=lambda rows: rows["close"] % 1)
    rows.to_parquet(bars := tmp_path / "bars.parquet", index=False)
    expected = load(bars, extra_columns=["signal"])
    monkeypatch.setattr(limits, "BATCH_ROWS", 1000)
    monkeypatch.setattr(limits, "CHUNK_ROWS", 3000)
    monkeypatch.setattr(external_sort, "_GROUP_ROWS", 4000)

    market = build(bars, tmp_path / "store", extra_columns=["signal"])
    assert (market.instruments, market.notes) == (expected.instruments, expected.notes)
    assert market.description == expected.description
    assert market.days.tobytes() == expected.days.tobytes()
    np.testing.assert_equal(dict(market.columns), dict(expected.columns))
    np.testing.assert_array_equal(play(tmp_path / "store", features="signal")[0], play(bars, features="signal")[0])


@pytest.mark.parametrize("name", ["zoned.parquet", "offsets.csv"])
def test_a_store_keeps_the_local_clock_of_stamps_with_a_zone(tmp_path, name):
    bars = make_bars(["2024-03-08", "2024-03-11"])
    bars["datetime"] = bars["datetime"].dt.tz_localize("America/New_York")
    (bars.to_csv if name.endswith("csv") else bars.to_parquet)(tmp_path / name)
    market = build(tmp_path / name, tmp_path / "store")
    assert (market.bar_starts[0], market.days["volume"].tolist()) == (34200, [390_000] * 2)


def test_files_with_different_columns_make_one_store(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_ROWS", 100)
    monkeypatch.setattr(external_sort, "_GROUP_ROWS", 100)
    make_bars().to_csv(tmp_path / "a.csv", index=False)
    make_bars(name="B").assign(vwap=lambda bars: bars["close"] + 0.5).to_parquet(tmp_path / "b.parquet")
    assert build(tmp_path, tmp_path / "store").fill_price[[0, -1], 0].tolist() == [100, 100.5]
    assert load(tmp_path).instruments == ("A", "B")  # the store among the files is not read as one of them


def test_a_store_keeps_the_auction_the_hours_and_the_fingerprint(tmp_path):
    bars = pd.concat([make_bars(label="end"), make_bars(sessions=[("16:01", 1)], price=102, volume=9000)])
    expected, market = load(bars, calendar="XNYS"), build(bars, tmp_path / "store", calendar="XNYS")
    np.testing.assert_equal(market.auction, expected.auction)
    assert market.locate_bar("2024-01-16 16:01")[1:] == (389, True)
    assert market.fingerprint == expected.fingerprint == load(bars.assign(x=1), extra_columns=["x"]).fingerprint
    for other in (bars.assign(instrument="B"), bars.assign(close=bars["close"] + 0.01), bars[1:]):
        assert load(other, calendar="XNYS").fingerprint != market.fingerprint


def test_a_worker_is_sent_the_stores_path_and_not_its_arrays(tmp_path):
    market = build(make_bars(), tmp_path / "store")
    sent = pickle.dumps(market)
    assert len(sent) < 1000
    np.testing.assert_array_equal(pickle.loads(sent).columns["close"], market.columns["close"])


@pytest.mark.parametrize("name", ["bar-store.json", "days.bin", "column-0.bin"])
@pytest.mark.parametrize("damage", ["cut", "missing"])
def test_a_cut_off_store_is_refused(store, name, damage):
    content = (store / name).read_bytes()
    (store / name).unlink()
    if damage == "cut":
        (store / name).write_bytes(content[:-8])
    with pytest.raises(DataError, match=r"damaged.*gym-exec data build"):
        load(store)


def test_any_flipped_byte_is_found(tmp_path):
    auctions = make_bars(WEEK[:2], [("16:00", 30)], bar_s=1800, volume=9000)
    build(pd.concat([make_bars(WEEK[:2], bar_s=1800), auctions]), tmp_path / "store", calendar="XNYS")
    files = sorted((tmp_path / "store").iterdir())
    assert {"auction.bin", "checksums.bin"} < {file.name for file in files}
    for file in files:
        content = file.read_bytes()
        places = {*range(0, len(content), 23), len(content) - 1, max(content.find(b"2,"), 0)}  # and the version
        for place in (place for place in places if content[place] != ord("\n")):  # which would become a tab
            file.write_bytes(content[:place] + bytes([content[place] ^ 3]) + content[place + 1 :])
            with pytest.raises(DataError, match=r"damaged|Upgrade"):
                load(tmp_path / "store")
        file.write_bytes(content)


def test_a_large_stores_rows_are_checked_as_they_come_into_use(tmp_path, monkeypatch):
    monkeypatch.setattr("gym_exec.market.store.CHECKED_AT_ONCE_BYTES", 0)
    monkeypatch.setattr("gym_exec.market.bars.market._FINGERPRINT_ROWS", 1)
    build(make_bars(), tmp_path / "store")
    with (tmp_path / "store" / "column-0.bin").open("r+b") as file:
        file.seek(-100, 2)
        file.write(b"\1")
    samples = DailySampler(tmp_path / "store").once(split="all")
    assert [str(next(samples).date) for _ in range(3)] == WEEK[1:4]
    with pytest.raises(DataError, match="damaged: row 4"):
        next(samples)
    assert play(tmp_path / "store", {"date": WEEK[2]})[1]["ffr"] == 1
    with pytest.raises(DataError, match="damaged: row 4"):
        play(tmp_path / "store", {"date": WEEK[4]})


def test_a_store_keeps_and_repeats_its_warnings(tmp_path):
    bars = make_bars()
    bars.loc[700, "close"] *= 100
    (sentence,) = build(bars, tmp_path / "store").warnings
    with pytest.warns(UserWarning, match=re.escape(sentence)):
        load(tmp_path / "store")


def test_days_that_point_outside_the_arrays_are_refused(store):
    (store / "days.bin").write_bytes(b"\x7f" * (store / "days.bin").stat().st_size)
    with pytest.raises(DataError, match="outside the grid"):
        load(store)


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize(
    ("env_id", "argument", "other", "message"),
    [
        ("ExecOrder-v0", "bars", BOOK_VERSION_1, "a store of an order book, and not of bars. Open it with book="),
        ("ExecBook-v0", "book", VERSION_1, "a store of bars, and not of an order book. Open it with bars="),
    ],
    ids=["bars", "book"],
)
def test_a_store_of_the_other_kind_is_named_as_such(tmp_path, env_id, argument, other, message, has_manifest):
    store = shutil.copytree(other, tmp_path / "store")
    if not has_manifest:
        next(store.glob("*.json")).unlink()
    with pytest.raises(ArgumentError, match=message):
        gym.make(env_id, **{argument: store})


def test_a_newer_store_is_refused(store):
    (store / "bar-store.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(DataError, match=r"version 99.*Upgrade"):
        load(store)


@pytest.mark.parametrize(
    "given", [{"calendar": "XLON"}, {"hours": "10:00-11:00"}, {"timezone": "UTC"}, {"stock_splits": None}], ids=str
)
def test_an_argument_that_a_store_cannot_honour_is_refused(given):
    with pytest.raises(ArgumentError, match=f"built with {next(iter(given))}="):
        load(VERSION_1, **given)
    assert load(VERSION_1, calendar="XNYS", dayfirst=True).n_bars == 13


def test_a_build_replaces_nothing_and_a_failed_one_leaves_nothing(store, tmp_path):
    with pytest.raises(ArgumentError, match="already exists"):
        build(make_bars(), store)
    assert load(store).n_bars == 13
    with pytest.raises(DataError, match="no volume"):
        build(make_bars(volume=0), tmp_path / "new")
    assert list(tmp_path.iterdir()) == [store]


def test_a_killed_build_leaves_no_store_and_can_be_run_again(tmp_path):
    make_bars().to_csv(tmp_path / "bars.csv", index=False)
    stalls_before_the_end = (
        "import time; from gym_exec.cli import main; from gym_exec.market.bars.assemble import Assembler;"
        "Assembler.finish = lambda self: time.sleep(600); main()"
    )
    command = [sys.executable, "-c", stalls_before_the_end, "data", "build", "bars.csv", "--out", "store"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            while process.poll() is None and not list(tmp_path.glob(".partial-*/column-0.bin")):
                time.sleep(0.05)
            assert process.poll() is None
        finally:
            process.kill()
    assert not (tmp_path / "store").exists()
    assert dates_of(build(tmp_path / "bars.csv", tmp_path / "store")) == WEEK
