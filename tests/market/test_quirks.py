"""Time zones, nights, auctions, halts, price limits and splits."""

import numpy as np
import pandas as pd
import pytest

from gym_exec.errors import DataError
from tests.market.support import SHANGHAI, WEEK, at, dates_of, load, make_bars, on, play

ACROSS_A_CLOCK_CHANGE = ["2024-03-07", "2024-03-08", "2024-03-11", "2024-03-12"]


def in_utc(bars, zone="America/New_York"):
    return bars.assign(datetime=bars["datetime"].dt.tz_localize(zone).dt.tz_convert("UTC"))


def naive(bars):
    return bars.assign(datetime=bars["datetime"].dt.tz_localize(None))


def assert_holds(market, bars):
    """Every row is in its own cell, and there are no others."""
    np.testing.assert_array_equal(np.concatenate([market.stamps(r) for r in range(len(market.days))]), bars["datetime"])
    np.testing.assert_array_equal(market.columns["close"].ravel(), bars["close"])


def test_utc_stamps_for_a_local_exchange():
    bars = make_bars(ACROSS_A_CLOCK_CHANGE)
    assert_holds(load(in_utc(bars), calendar="XNYS"), bars)
    assert_holds(load(in_utc(bars), timezone="America/New_York"), bars)
    assert_holds(load(naive(in_utc(bars)), calendar="XNYS", timezone="UTC"), bars)


@pytest.mark.parametrize(("header", "hours_behind"), [("Time (UTC)", 8), ("Time (UTC+8)", 0), ("Time (UTC +8)", 0)])
def test_a_header_means_utc_only_without_an_offset(header, hours_behind):
    bars = make_bars(sessions=SHANGHAI)
    written = bars.assign(datetime=bars["datetime"] - pd.Timedelta(hours=hours_behind))
    assert_holds(load(written.rename(columns={"datetime": header}), calendar="XSHG"), bars)


def test_written_offsets_give_the_local_clock(tmp_path):
    bars = make_bars(ACROSS_A_CLOCK_CHANGE)
    bars.assign(datetime=bars["datetime"].dt.tz_localize("America/New_York")).to_csv(tmp_path / "a.csv", index=False)
    assert_holds(load(tmp_path / "a.csv"), bars)


def test_a_day_that_spans_midnight_only_in_utc():
    bars = make_bars(sessions=[("10:00", 360)])
    assert_holds(load(in_utc(bars, "Australia/Sydney"), calendar="XASX"), bars)
    assert dates_of(load(in_utc(bars, "Australia/Sydney"))) == WEEK


def test_an_unknown_zone_is_asked_for():
    utc = in_utc(make_bars(ACROSS_A_CLOCK_CHANGE))
    for bars in (utc, naive(utc)):
        with pytest.raises(DataError, match=r"moves by an hour.*calendar="):
            load(bars)
    with pytest.raises(DataError, match=r"hours later than the exchange's.*timezone='UTC'"):
        load(naive(utc), calendar="XNYS")


def test_a_clock_change_shows_through_patchy_extended_hours():
    quiet = make_bars(ACROSS_A_CLOCK_CHANGE, [("04:00", 330), ("16:00", 240)], volume=10).sample(
        frac=0.5, random_state=0
    )
    with pytest.raises(DataError, match="moves by an hour"):
        load(in_utc(pd.concat([make_bars(ACROSS_A_CLOCK_CHANGE), quiet])))


@pytest.mark.parametrize("options", [{}, {"hours": "18:00-17:00"}])
def test_a_day_that_crosses_midnight_takes_the_date_on_which_it_ends(options):
    bars = make_bars(["2024-01-07", *WEEK[:4]], [("18:00", 23 * 60)])
    market = load(bars, **options)
    assert dates_of(market) == WEEK
    assert_holds(market, bars)

    _, _, fills = play(bars, {"date": WEEK[2], "start": "23:00", "end": "01:00"}, **options)
    assert fills["datetime"].iloc[[0, -1]].astype(str).tolist() == ["2024-01-09 23:00:00", "2024-01-10 00:59:00"]


def test_fridays_night_session_belongs_to_monday():
    nights = make_bars(["2024-01-05", *WEEK[:4]], [("21:00", 120)], volume=500)
    days = make_bars(WEEK, [("09:00", 150), ("13:30", 90)])
    market = load(pd.concat([nights, days]), hours="21:00-23:00,09:00-11:30,13:30-15:00")
    assert dates_of(market) == WEEK
    assert market.columns["volume"].tolist() == [[500] * 120 + [1000] * 240] * 5


@pytest.mark.parametrize("options", [{}, {"calendar": "24/7"}, {"hours": "00:00-24:00"}])
def test_a_24_hour_market_runs_from_midnight_to_midnight_and_through_weekends(options):
    dates = ["2024-01-05", "2024-01-06", "2024-01-07"]
    bars = make_bars(dates, [("00:00", 1440)])
    market = load(in_utc(bars, "UTC"), **options)
    assert dates_of(market) == dates
    assert_holds(market, bars)


def test_the_hour_that_repeats_when_clocks_go_back_loses_no_volume():
    bars = in_utc(make_bars(["2023-11-04", "2023-11-05", "2023-11-06"], [("00:00", 1440)]), "UTC")
    market = load(bars, timezone="America/New_York")
    assert market.days["volume"].sum() == bars["volume"].sum()
    assert market.columns["volume"][dates_of(market).index("2023-11-05"), 60:120].tolist() == [2000] * 60


@pytest.mark.parametrize("calendar", [None, "XNYS"])
@pytest.mark.parametrize("stamp", ["16:00", "16:05"])
def test_a_closing_auction_joins_the_last_bar(calendar, stamp):
    bars = pd.concat([make_bars(), make_bars(sessions=[(stamp, 1)], price=102, volume=9000)])
    market = load(bars.assign(vwap=bars["close"]), calendar=calendar)
    assert market.n_bars == 390
    assert [market.columns[name][0, -1] for name in ("volume", "close", "vwap")] == pytest.approx(
        [10_000, 102, (1000 * 100.1 + 9000 * 102) / 10_000]
    )


def test_the_auction_of_an_early_close_joins_that_days_last_bar():
    bars = make_bars(["2023-11-20", "2023-11-21", "2023-11-22", "2023-11-24"], [("09:30", 391)])
    bars.loc[at(bars, "16:00") | at(bars, "13:00", date="2023-11-24"), "volume"] = 9000
    market = load(bars[~at(bars, "13:01", "16:00", "2023-11-24")], calendar="XNYS")
    assert market.columns["volume"][-1, 208:211].tolist() == [1000, 10_000, 0]


@pytest.mark.parametrize("calendar", [None, "XSHG"])
@pytest.mark.parametrize("stamp", ["09:25", "09:30"])
def test_an_opening_auction_joins_the_first_bar(calendar, stamp):
    auction = make_bars(sessions=[(stamp, 1)], price=99, volume=5000)
    bars = pd.concat([auction, make_bars(sessions=SHANGHAI, label="end")])
    market = load(bars.assign(open=bars["close"]), calendar=calendar)
    assert market.n_bars == 240
    assert [market.columns[name][0, 0] for name in ("open", "close", "volume")] == [99, 100, 6000]


def test_a_halt_is_empty_bars_at_the_last_price_in_which_nothing_fills():
    bars = make_bars()
    bars.loc[at(bars, "11:00", "16:00", WEEK[3]), "close"] = 103.0
    _, info, fills = play(bars[~at(bars, "10:00", "10:59", WEEK[3])], {"date": WEEK[3]})
    halt = fills[at(fills, "10:00", "10:59")]
    assert halt[["price", "volume", "quantity"]].to_numpy() == pytest.approx(np.tile([100.1, 0, 0], (60, 1)))
    assert info["ffr"] == 1


def test_a_late_open_never_takes_its_price_from_later():
    bars = make_bars()
    bars.loc[on(bars, WEEK[3]), "close"] = 110.0
    market = load(bars[~at(bars, "09:30", "09:59", WEEK[3])])
    assert market.columns["close"][3, 29:31] == pytest.approx([100.1, 110])


def test_a_suspension_does_not_dilute_the_trailing_volume():
    bars = make_bars()
    bars.loc[on(bars, WEEK[2]), "volume"] = 0
    market = load(bars[~on(bars, WEEK[3])])
    assert market.days["trailing_volume"][1:].tolist() == [390_000] * 3
    assert "1 instrument-day without any volume, on which no orders are drawn" in market.notes


@pytest.mark.parametrize(("price", "blocked", "free"), [(110.11, "buy", "sell"), (90.09, "sell", "buy")])
def test_a_day_locked_at_its_limit_fills_one_side_only(price, blocked, free):
    bars = make_bars()
    bars.loc[on(bars, WEEK[4]), "close"] = price
    assert any("1 instrument-day locked" in note for note in load(bars).notes)
    for limit in (0.1, "auto"):
        shares = [play(bars, {"date": WEEK[4], "side": side}, price_limit=limit)[1]["ffr"] for side in (blocked, free)]
        assert shares == [0, 1]
    assert play(bars, {"date": WEEK[4], "side": blocked}, price_limit=None)[1]["ffr"] == 1


def split(ratio):
    return pd.concat([make_bars(WEEK[:3]), make_bars(WEEK[3:], price=100 / ratio, volume=1000 * ratio)])


def splits_table(ratio, instrument="A"):
    return pd.DataFrame({"instrument": [instrument], "date": [WEEK[3]], "ratio": [ratio]})


@pytest.mark.parametrize("ratio", [7, 0.1])
def test_a_split_counts_from_its_day_if_announced_and_from_the_next_if_detected(ratio):
    def trailing(**options):
        days = load(split(ratio), **options).days
        assert days["volatility"] == pytest.approx(load(make_bars()).days["volatility"])
        return days["trailing_volume"][2:] / 390_000

    assert trailing(stock_splits=splits_table(ratio)) == pytest.approx([1, ratio, ratio])
    assert trailing() == pytest.approx([1, 1, ratio])
    assert trailing(stock_splits=None) == pytest.approx([1, 1, (3 + ratio) / 4])


def test_a_large_gap_that_is_no_round_ratio_is_not_a_split():
    assert load(split(1.5)).days["trailing_volume"][-1] == pytest.approx(390_000 * 4.5 / 4)


def test_splits_of_unknown_instruments_are_reported():
    notes = load(split(7), stock_splits=splits_table(7, "a")).notes
    assert any("stock_splits" in note and note.endswith(": a") for note in notes)


@pytest.mark.parametrize("stock_splits", ["detect", splits_table(7)], ids=["detected", "announced"])
def test_a_split_is_neither_a_price_move_nor_visible_before_the_first_trade(stock_splits):
    def episode(bars, splits):
        return play(bars[~at(bars, "09:30", "10:09", WEEK[3])], {"date": WEEK[3]}, stock_splits=splits)

    observations, info, _ = episode(split(7), stock_splits)
    unsplit_observations, unsplit_info, _ = episode(make_bars(), "detect")
    assert info["drift_bps"] == pytest.approx(unsplit_info["drift_bps"], abs=0.1)
    if isinstance(stock_splits, str):
        np.testing.assert_array_equal(observations[:2], unsplit_observations[:2])


@pytest.mark.parametrize("label", ["start", "end"])
def test_the_closing_auction_is_also_kept_apart(label):
    auctions = make_bars(WEEK[:4], [("16:00", 1)], label=label, price=102, volume=9000).assign(close=102)
    bars = pd.concat([make_bars(label=label), auctions])
    market = load(bars.assign(vwap=bars["close"] - 0.01), calendar="XNYS", bar_label=label)
    expected = [[9000, 101.99, 100.1, 100.09], [0, float("nan"), 100.1, 100.09]]
    for row, values in zip((0, 4), expected, strict=True):
        assert [column[row] for column in market.auction] == pytest.approx(values, nan_ok=True)
    stamp = auctions["datetime"].iloc[0]
    assert market.locate_bar(stamp)[1:] == (389, True)
    assert market.locate_bar(stamp - pd.Timedelta("1min"))[1:] == (389, False)
    assert market.locate_bar(stamp - pd.Timedelta("3h"), close_bar=210)[1:] == (209, True)
    assert market.locate_bar(stamp + pd.Timedelta("1h"))[1] == -1
    assert load(make_bars(label=label)).auction is None
