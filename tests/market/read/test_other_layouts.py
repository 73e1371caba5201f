"""Trades, quotes, binary files, and headers and spellings beyond the usual."""

import struct

import numpy as np
import pandas as pd
import pytest

from gym_exec import read_bars
from gym_exec.errors import DataError
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.orders.fills import load_fills, read_fills
from gym_exec.market.read.hints import ReadHints
from tests.market.read.support import save
from tests.market.support import SHANGHAI, cells, load, make_bars
from tests.market.vendors.support import zipped

TRADES = """time,price,size
2024-03-04 10:00:01,20.0,100
2024-03-04 10:00:01,20.0,100
2024-03-04 10:00:01,20.3,200
2024-03-04 10:00:40,19.9,100
2024-03-04 10:01:00,20.5,50
"""


@pytest.mark.parametrize(
    "text", [TRADES, TRADES.replace("price,size", "last,volume"), TRADES.replace(":01,20.3", ":01.25,20.3")]
)
def test_trades_become_bars(tmp_path, text):
    bars = read_bars(save(tmp_path / "A.csv", text))
    assert cells(bars, "datetime", "open", "high", "low", "close", "volume") == [
        ["2024-03-04 10:00:00", 20, 20.3, 19.9, 19.9, 500],
        ["2024-03-04 10:01:00", 20.5, 20.5, 20.5, 20.5, 50],
    ]
    assert bars["vwap"].tolist() == pytest.approx([20.1, 20.5])
    assert read_bars(tmp_path / "A.csv", bar_seconds=30)["volume"].tolist() == [400, 100, 50]
    save(tmp_path / "A (1).csv", text)
    assert read_bars(tmp_path)["volume"].tolist() == [500, 50]


@pytest.mark.parametrize("order", ["time", "thing"])
@pytest.mark.parametrize("more", [{}, {"bid": 1.0, "ask": 200.0}])
@pytest.mark.parametrize("names", [("AAA", "BBB"), ("10107", "14593")])
def test_the_trades_of_two_instruments_under_an_unknown_name_are_not_merged(order, more, names):
    times = pd.Timestamp("2024-03-04 09:30") + pd.to_timedelta(np.random.default_rng(0).random(200).cumsum(), "s")
    cents = [number // 2 % 3 / 100 for number in range(200)]
    trades = pd.DataFrame({"time": times, "thing": names * 100, "price": [150, 160] * 100, "size": 10, **more})
    trades = trades.assign(price=trades["price"] + cents)
    trades = trades.sort_values(order, kind="stable")
    with pytest.raises(DataError, match=r"several instruments.*columns=\{'instrument': 'thing'\}"):
        read_bars(trades)
    bars = read_bars(trades, columns={"instrument": "thing"})
    assert bars.groupby("instrument")["volume"].sum().to_dict() == dict.fromkeys(names, 1000)
    assert read_bars(trades.assign(price=150 + trades["price"] % 1))["volume"].sum() == 2000  # the label is a condition


def test_a_thin_stocks_trades_and_a_name_typed_in_two_ways():
    stamps = [f"2024-03-04 10:00:{second:02}" for second in (1, 9, 12, 40, 41)]
    with pytest.warns(UserWarning, match="differ only in how they are typed: 'AB' and 'ab'"):
        bars = read_bars(pd.DataFrame({"symbol": ["AB"] * 4 + ["ab"], "time": stamps, "price": 5, "size": 10}))
    assert bars["volume"].tolist() == [40, 10]


def test_no_error_suggests_dropping_most_of_the_rows(tmp_path):
    path = save(tmp_path / "A.csv", TRADES.replace("price", "close"))
    with pytest.raises(DataError, match="bar_seconds=60") as caught:
        read_bars(path)
    assert "on_bad_rows" not in str(caught.value)
    assert read_bars(path, bar_seconds=60)["volume"].sum() == 550
    with pytest.raises(DataError, match=r"line 2: .*Most rows here are bad") as caught:
        read_bars(save(path, TRADES.replace("2024-03-04", "today")))
    assert "on_bad_rows" not in str(caught.value)


def test_a_bar_length_is_refused_for_bars():
    with pytest.raises(DataError, match="holds bars already"):
        read_bars(make_bars().assign(high=200), bar_seconds=300)


def test_snapshots_with_the_days_volume_so_far():
    stamps = pd.date_range("2024-03-04 10:00", periods=240, freq="500ms")
    with pytest.warns(UserWarning, match="running total"):
        bars = read_bars(pd.DataFrame({"time": stamps, "last": 5.0, "volume": 10 * np.arange(1, 241)}))
    assert bars["volume"].tolist() == [1200, 1200]


@pytest.mark.parametrize(("schema", "first", "second"), [("trades", "41", "62.1"), ("aggTrades", "7,7", "8,9")])
def test_binances_trades(tmp_path, schema, first, second):
    text = f"1,20.5,2,{first},1709546400123,True,True\n2,20.7,3,{second},1709546401456,False,True\n"
    bars = read_bars(save(tmp_path / f"BTCUSDT-{schema}-2024-03-04.csv", text))
    assert cells(bars, "instrument", "datetime", "close", "volume") == [
        ["BTCUSDT", "2024-03-04 10:00:00+00:00", 20.7, 5]
    ]


def test_leans_quotes_give_the_spread(tmp_path):
    folder = tmp_path / "equity/usa/minute/abc"
    trades = "34200000,100000,101000,99000,100500,300\n34320000,100500,101000,99000,100600,200\n"
    quotes = "34200000,1,1,1,100400,5,1,1,1,100600,5\n34260000,1,1,1,100300,5,1,1,1,100500,5\n"
    quotes += "34320000,,,,,0,1,1,1,100700,5\n"
    zipped(folder / "20240304_trade.zip", "20240304_abc_minute_trade.csv", trades)
    zipped(folder / "20240304_quote.zip", "20240304_abc_minute_quote.csv", quotes)
    bars = read_bars(tmp_path)
    np.testing.assert_array_equal(
        bars[["close", "volume", "bid", "ask"]], [[10.05, 300, 10.04, 10.06], [10.06, 200, np.nan, 10.07]]
    )
    with pytest.raises(DataError, match="only quotes"):
        read_bars(folder / "20240304_quote.zip")


def test_trades_take_the_last_quote_of_their_bar(tmp_path):
    save(tmp_path / "A_trades.csv", TRADES)
    save(tmp_path / "A_quotes.csv", "time,bid,ask\n2024-03-04 10:00:02.5,19,21\n2024-03-04 10:00:58,19.8,20\n")
    np.testing.assert_array_equal(read_bars(tmp_path)[["volume", "bid"]], [[500, 19.8], [50, np.nan]])


@pytest.mark.parametrize("expiries", [("202403", "202406"), ("20240315", "20240621")])
def test_leans_futures_are_one_instrument_a_contract(tmp_path, expiries):
    rows = "0,80.5,81,80.25,80.75,10\n60000,80.75,81.5,80.5,81.25,20\n", "60000,82,83,81,82,3\n"
    for expiry, text in zip(expiries, rows, strict=True):
        zipped(tmp_path / "future/cme/minute/zq/20240304_trade.zip", f"20240304_zq_minute_trade_{expiry}.csv", text)
    assert cells(read_bars(tmp_path), "instrument", "datetime", "close", "volume")[1:] == [
        [f"ZQ_{expiries[0]}", "2024-03-04 00:01:00", 81.25, 20],
        [f"ZQ_{expiries[1]}", "2024-03-04 00:01:00", 82, 3],
    ]


@pytest.mark.parametrize("suffix", ["lc1", "lc5"])
def test_tdx(tmp_path, suffix):
    records = b"".join(
        struct.pack("<2H5f2I", 20 * 2048 + 304, m, 10, 10.5, 9.9, 10.01, 10_010, 1000, 0) for m in (571, 572)
    )
    path = save(tmp_path / f"sh600000.{suffix}", records)
    assert cells(read_bars(tmp_path), "instrument", "datetime", "close", "volume") == [
        ["sh600000", f"2024-03-04 09:3{minute}:00", 10.01, 1000] for minute in (1, 2)
    ]
    with pytest.raises(DataError, match="cut off"):
        read_bars(save(path, records[:-1]))


def test_qlibs_usual_directory(tmp_path):
    stamps = make_bars(sessions=SHANGHAI)["datetime"]
    save(tmp_path / "calendars/1min.txt", "\n".join(stamps.astype(str)))
    save(tmp_path / "instruments/all.txt", f"SH600000\t{stamps.min()}\t{stamps.max()}\n")
    fields = {"close.1min": [240, 10.5, np.nan, 11], "volume.1min": [240, 100, np.nan, 300], "close.day": [0, 1]}
    for name, numbers in (fields | {"alpha.1min": [242, 7]}).items():
        save(tmp_path / f"features/sh600000/{name}.bin", np.array(numbers, "<f4").tobytes())
    bars = read_bars(tmp_path, extra_columns=["alpha"]).fillna(0)
    assert cells(bars, "instrument", "datetime", "close", "volume", "alpha") == [
        ["SH600000", "2024-01-09 09:30:00", 10.5, 100, 0],
        ["SH600000", "2024-01-09 09:32:00", 11, 300, 7],
    ]
    save(tmp_path / "calendars/1min.txt", "\n".join(stamps.astype(str)[:241]))
    with pytest.raises(DataError, match="does not belong with the stamps"):
        read_bars(tmp_path)


@pytest.mark.parametrize("trusted", [False, True])
def test_qlibs_own_objects_are_refused_with_what_to_use(tmp_path, trusted):
    with pytest.raises(DataError, match=r"DatasetH.*cannot be read.*calendars/"):
        read_bars(save(tmp_path / "A.pkl", b"\x80\x02cqlib.data.dataset\nDatasetH\n)\x81."), trust_pickles=trusted)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Date,Open,Close,Volume,OpenInterest", "2024-03-04,09:0{},71,71.2,310,0"),
        ("Time,Close,Volume", "2024-03-04,09:0{},71.2,310"),
        ("Symbol;Date;Close;Volume", "A;04.03.2024;09:0{};71,2;310"),
        ("Close,Volume", "2024-03-04 09:0{},71.2,310"),
        ('"datetime","close","volume"', '"{0}","2024-03-04 09:0{0}",71.2,310'),
        ("datetime,close,volume", "2024-03-04 09:0{},A,71.2,310"),
        ("date,ZEDUSD_close,ZEDUSD_volume", "2024-03-04 09:0{},71.2,310"),
        ("date,Close_A,Prev_Close,Volume_A", "2024-03-04 09:0{},71.2,70,310"),
        ("Time,PX_LAST,PX_VOLUME", "2024-03-04 09:0{},71.2,310"),
        ("datetime,close,volume", '"04.03.2024 09:0{}","71,20","0,31K"'),
        ("datetime,close,volume", "20240304-09:0{}:00.000,71.2,0.031万"),
    ],
)
def test_other_headers_and_spellings(tmp_path, header, row):
    bars = read_bars(save(tmp_path / "A.csv", "\n".join([header, row.format(1), row.format(2)])))
    assert cells(bars, "datetime", "close", "volume") == [[f"2024-03-04 09:0{m}:00", 71.2, 310] for m in (1, 2)]


def test_one_number_too_many_is_not_guessed_at(tmp_path):
    with pytest.raises(DataError, match="has 4 field"):
        read_bars(save(tmp_path / "A.csv", "datetime,close,volume\n2024-03-04 09:01,71,2,310\n"))


@pytest.mark.parametrize(
    ("dates", "hints", "first"),
    [
        (["24/03/15", "24/03/18"], {}, "2024-03-15"),
        (["11-03-09", "11-03-10"], {}, "2011-03-09"),
        (["24.03.15", "24.03.18"], {}, "2024-03-15"),
        (["14/03/24", "15/03/24"], {}, "2024-03-14"),
        (["24/03/15"], {"yearfirst": True}, "2024-03-15"),
        (["24/03/15"], {"dayfirst": True}, "2015-03-24"),
    ],
)
def test_the_year_may_come_first(dates, hints, first):
    table = pd.DataFrame({"date": dates, "time": "09:30", "close": 1, "volume": 1})
    assert str(read_bars(table, **hints)["datetime"][0].date()) == first
    if hints:
        with pytest.raises(DataError, match="yearfirst=True"):
            read_bars(table)


def test_sides_as_brokers_write_them():
    sides = {"SS": -1, "BC": 1, "2": -1, "1": 1, "Buy Limit": 1, "SELL_MARKET": -1, "Limit Sell": -1, "Buy (MOC)": 1}
    fills = [{"symbol": "A", "datetime": "2024-03-04 10:00", "side": side, "qty": 5} for side in sides]
    assert read_fills(fills, ReadHints())["side"].tolist() == list(sides.values())


@pytest.mark.parametrize("hour", [19, 10])
def test_fix_stamps_are_in_utc_unless_only_local_time_fits(hour):
    fills = [{"symbol": "A", "TransactTime": f"20240110-{hour}:30:01.123", "side": 2, "LastQty": 5}]
    assert str(read_fills(fills, ReadHints())["datetime"][0]) == f"2024-01-10 {hour}:30:01.123000+00:00"
    market = load(make_bars(), calendar="XNYS")
    assert load_fills(fills, market, MarketOptions(), {})["clock"][0] == {19: 52_201, 10: 37_801}[hour]
