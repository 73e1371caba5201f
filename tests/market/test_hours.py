"""Trading hours, bar lengths and labels: inferred, given, or from a calendar."""

import numpy as np
import pandas as pd
import pytest

from gym_exec.errors import ArgumentError, DataError
from tests.market.support import NEW_YORK, SHANGHAI, WEEK, at, dates_of, load, make_bars, on, play


@pytest.mark.parametrize("label", ["start", "end"])
@pytest.mark.parametrize("bar_s", [15, 60, 300])
@pytest.mark.parametrize(
    ("sessions", "calendar", "hours"),
    [
        (NEW_YORK, "XNYS", "09:30-16:00"),
        (SHANGHAI, "XSHE", "09:30-11:30, 13:00-15:00"),
        ([("09:15", 375)], "XNSE", "09:15-15:30"),
    ],
)
def test_hours_length_and_label_are_found_with_or_without_a_calendar(sessions, calendar, hours, bar_s, label):
    bars = make_bars(WEEK[:2], sessions, bar_s=bar_s, label=label)
    starts = make_bars(WEEK[:1], sessions, bar_s=bar_s)["datetime"]
    for market in (load(bars), load(bars, calendar=calendar)):
        assert market.description["hours"].removesuffix(" (inferred)") == hours
        np.testing.assert_array_equal(market.stamps(0), starts)
        np.testing.assert_array_equal(market.columns["close"].ravel(), bars["close"])


@pytest.mark.parametrize("bar_s", [900, 1800, 3600])
def test_long_bars_take_their_label_from_a_calendar_or_a_hint(bar_s):
    bars = make_bars(sessions=SHANGHAI, bar_s=bar_s, label="end")
    for market in (load(bars, calendar="XSHG"), load(bars, bar_label="end")):
        assert (market.bar_starts[0], market.n_bars) == (34200, 4 * 3600 // bar_s)
        assert (market.columns["volume"] == 1000).all()


def test_hourly_bars_may_keep_to_the_clock_instead_of_the_open():
    market = load(make_bars(sessions=[("09:00", 420)], bar_s=3600), calendar="XNYS")
    assert market.columns["volume"].tolist() == [[1000] * 7] * 5


def test_stamps_at_a_bars_last_second():
    bars = make_bars()
    market = load(bars.assign(datetime=bars["datetime"] + pd.Timedelta("59s")))
    np.testing.assert_array_equal(market.stamps(0), bars["datetime"][:390])


@pytest.mark.parametrize("label", ["start", "end"])
@pytest.mark.parametrize("bar_s", [60, 300])
def test_extended_hours_are_left_out_even_where_they_are_busy(label, bar_s):
    parts = [("04:00", 270, 10), ("08:30", 60, 400), ("09:30", 30, 3000), ("10:00", 330, 1000), ("15:30", 30, 3000)]
    parts += [("16:00", 15, 800), ("16:15", 225, 10)]
    bars = pd.concat([make_bars(WEEK, [part[:2]], volume=part[2], label=label, bar_s=bar_s) for part in parts])
    market = load(bars)
    assert market.description["hours"] == "09:30-16:00 (inferred)"
    assert market.days["volume"].tolist() == [(60 * 3000 + 330 * 1000) * 60 / bar_s] * 5
    assert f"{5 * 570 * 60 // bar_s:,} rows dropped outside the trading hours" in market.notes


def test_given_hours_narrow_the_day():
    with pytest.warns(UserWarning, match="69% of the volume lies outside"):
        market = load(make_bars(), hours="10:00-11:00,14:00-15:00", bar_label="start")
    assert market.bar_starts[[0, 59, 60, -1]].tolist() == [36000, 39540, 50400, 53940]


@pytest.mark.filterwarnings("ignore:.*28% of the volume")
def test_only_a_calendar_foresees_an_early_close():
    bars = make_bars(["2023-11-21", "2023-11-22", "2023-11-23", "2023-11-24"])
    bars = bars[~at(bars, "13:00", "16:00", "2023-11-24")]
    assert dates_of(load(bars, calendar="XNYS")) == ["2023-11-21", "2023-11-22", "2023-11-24"]  # less Thanksgiving

    _, foreseen, fills = play(bars, {"date": "2023-11-24"}, calendar="XNYS")
    assert (len(fills), foreseen["ffr"]) == (210, 1)
    _, unforeseen, fills = play(bars, {"date": "2023-11-24"})
    assert (len(fills), unforeseen["ffr"]) == (390, pytest.approx(210 / 390, rel=0.01))


def test_an_orders_window_in_another_zone_is_moved_to_the_exchanges():
    order = {"instrument": "A", "date": WEEK[2], "side": "buy", "amount": 100, "start": "15:00Z", "end": "16:00Z"}
    _, _, fills = play(make_bars(), orders=[order], calendar="XNYS")
    assert fills["datetime"].iloc[[0, -1]].dt.strftime("%H:%M").tolist() == ["10:00", "10:59"]


def test_a_stray_date_is_named_or_dropped_and_allocates_nothing(tmp_path):
    bars = make_bars()
    bars.loc[7, "datetime"] = pd.Timestamp("1970-01-01 09:37")
    bars.to_csv(tmp_path / "bars.csv", index=False)
    with pytest.raises(DataError, match=r"bars.csv, line 9: the date 1970-01-01"):
        load(tmp_path / "bars.csv")
    with pytest.warns(UserWarning, match="1 row dropped for a date"):
        assert dates_of(load(tmp_path / "bars.csv", on_bad_rows="drop")) == WEEK


def test_bad_rows_that_are_dropped_are_counted_once():
    bars = make_bars()
    bars = pd.concat([bars, bars[:1].assign(close=5.0), bars[1:2].assign(volume=-1.0)])
    with pytest.warns(UserWarning, match="1 row dropped: volume is negative; 2 rows dropped: conflicts"):
        assert load(bars, on_bad_rows="drop").days["volume"][0] == 389_000


def test_the_limit_on_a_grid_that_is_nearly_empty():
    names = [f"S{number}" for number in range(600)]
    bars = make_bars(WEEK[:1], [("12:00", 1)], bar_s=1)[:3].drop(columns="instrument")
    bars = pd.DataFrame({"instrument": names}).merge(bars, how="cross")
    with pytest.raises(DataError, match="a grid of 51,840,000 cells"):
        load(bars, hours="00:00-24:00")


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (lambda bars: bars[at(bars, "15:59")], {}, DataError, "at most one bar a day"),
        (lambda bars: bars.drop(columns="volume"), {}, DataError, "no volume"),
        (lambda bars: bars.assign(volume=0), {}, DataError, "no volume"),
        (lambda bars: bars[on(bars, WEEK[0])].assign(datetime=lambda b: b["datetime"] - pd.Timedelta(days=2)),
         {"calendar": "XNYS"}, DataError, "calendar="),
        (lambda bars: bars, {"calendar": "XNSY"}, ArgumentError, "not a known exchange"),
        (lambda bars: bars, {"hours": "9.30 to 4"}, ArgumentError, "09:30-11:30"),
        (lambda bars: bars, {"hours": "13:00-15:00,09:30-14:00"}, ArgumentError, "more than 24 hours"),
    ],
    ids=["daily", "no volume column", "all volume 0", "a Saturday", "calendar", "hours", "long hours"],
)  # fmt: skip
def test_what_cannot_be_used_is_refused_with_the_reason(change, options, error, message):
    with pytest.raises(error, match=message):
        load(change(make_bars()), **options)


def test_closes_at_odd_moments_are_not_taken_for_bars():
    bars = make_bars()
    jitter = pd.to_timedelta(np.random.default_rng(0).integers(0, 60_000, len(bars)), unit="ms")
    with pytest.raises(DataError, match=r"(?i)resample"):
        load(bars.assign(datetime=bars["datetime"] + jitter))
