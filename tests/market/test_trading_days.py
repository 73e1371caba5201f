"""Nights, weekends, stray prints, daylight saving, new hours, and calendars that end."""

import functools
import warnings

import numpy as np
import pandas as pd
import pytest
from exchange_calendars.exchange_calendar_xshg import XSHGExchangeCalendar

from gym_exec.errors import DataError
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.bars.trading_days import scheduled_bars
from tests.market.support import SHANGHAI, WEEK, dates_of, load, make_bars

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

DAYS = ["2024-03-05", "2024-03-06", "2024-03-07", "2024-03-08", "2024-03-11", "2024-03-12", "2024-03-13"]
FUTURES_DAY = [("09:00", 75), ("10:30", 60), ("13:30", 90)]


def weekdays(first, count):
    return pd.bdate_range(first, periods=count).strftime("%Y-%m-%d").tolist()


def day_number(date):
    return int(np.datetime64(date, "D").astype(int))


@functools.cache
def futures(night_minutes, dating="clock", days=tuple(DAYS), no_night=(), bar_s=900):
    """Trading day k trades 100 × k a bar, at prices that move on from bar to bar."""
    parts = []
    for k, (evening, day) in enumerate(zip(["2024-03-04", *days], days, strict=False), 1):
        night = make_bars([evening], [("21:00", night_minutes)], bar_s=bar_s, volume=100 * k)
        if dating != "clock":
            midnight = pd.Timestamp(day if dating == "trading_day" else evening)
            night["datetime"] = midnight + (night["datetime"] - night["datetime"].dt.normalize())
        parts += [night] * (day not in no_night) + [make_bars([day], FUTURES_DAY, bar_s=bar_s, volume=100 * k)]
    bars = pd.concat(parts, ignore_index=True)
    return bars.assign(close=5000.0 + np.arange(len(bars)))


@pytest.mark.parametrize("hints", ["", "hours", "hours calendar"])
@pytest.mark.parametrize("is_sorted", [False, True], ids=["as traded", "by stamp"])
@pytest.mark.parametrize(
    ("minutes", "ends", "dating"),
    [(120, "23:00", "clock"), (120, "23:00", "trading_day"), (330, "02:30", "clock"), (240, "01:00", "trading_day"),
     (240, "01:00", "evening")],
)  # fmt: skip
def test_a_night_belongs_to_the_next_trading_day(minutes, ends, dating, is_sorted, hints):
    bars, hours = futures(minutes, dating), f"21:00-{ends},09:00-10:15,10:30-11:30,13:30-15:00"
    options = {name: value for name, value in {"hours": hours, "calendar": "XSHG"}.items() if name in hints}
    market = load(bars.sort_values("datetime") if is_sorted else bars, **options)
    assert dates_of(market) == DAYS
    np.testing.assert_array_equal(market.columns["close"].ravel(), bars["close"])
    assert market.days["volume"][3] == 400 * (minutes // 15 + 15)
    np.testing.assert_array_equal(
        np.concatenate([market.stamps(row) for row in range(7)]), futures(minutes)["datetime"]
    )


def test_one_session_through_midnight_may_be_dated_by_its_trading_day():
    bars = pd.concat(make_bars([day], [("18:00", 360), ("00:00", 1020)], bar_s=900) for day in DAYS)
    bars["close"] = 5000.0 + np.arange(len(bars))
    market = load(bars.sort_values("datetime"))
    assert dates_of(market) == DAYS
    np.testing.assert_array_equal(market.columns["close"].ravel(), bars["close"])


def test_nights_around_holidays():
    days = ["2024-03-05", "2024-03-06", "2024-03-11", "2024-03-12", "2024-03-14"]
    market = load(futures(120, days=tuple(days), no_night=("2024-03-14",), bar_s=60))
    assert dates_of(market) == days
    assert str(market.stamps(2)[0]) == "2024-03-06T21:00:00"
    assert market.days["open_bar"].tolist() == [0, 0, 0, 0, 120]


def test_nights_whose_dates_cannot_be_told_are_warned_of():
    bars = futures(120, "trading_day").sort_values("datetime").assign(close=5000.0)
    with pytest.warns(UserWarning, match="night_dates='trading_day'"):
        load(bars)
    assert dates_of(load(bars, night_dates="trading_day")) == DAYS


def test_a_night_that_a_calendar_drops_is_warned_of_with_the_hours_that_keep_it():
    with pytest.warns(UserWarning, match="43% of the volume.*hours='21:00-23:00,09:00-10:15,10:30-11:30,13:30-15:00'"):
        load(futures(120), calendar="XSHG")


def test_hours_win_over_a_calendar_but_keep_its_short_days():
    bars = make_bars(["2023-11-21", "2023-11-22", "2023-11-24"], [("09:00", 450)])
    market = load(bars, calendar="XNYS", hours="09:00-16:30")
    assert market.days[["open_bar", "close_bar"]].tolist() == [(0, 450), (0, 450), (0, 240)]


@pytest.mark.parametrize("bar_s", [3600, 300])
def test_sunday_evening_opens_monday(bar_s):
    days, minutes = weekdays("2024-02-26", 20), 23 * 60
    bars = make_bars(pd.to_datetime(days) - pd.Timedelta(days=1), [("18:00", minutes)], bar_s=bar_s)
    market = load(bars.assign(datetime=bars["datetime"].dt.tz_localize("America/New_York").dt.tz_convert("UTC")))
    assert dates_of(market) == days
    assert set(market.days["volume"]) == {1000 * minutes * 60 / bar_s}


def test_a_week_without_a_daily_pause_turns_its_days_at_sundays_hour():
    market = load(make_bars(["2024-01-07", *WEEK[:4]], [("17:00", 1440)], bar_s=300))
    assert (dates_of(market), set(market.days["volume"])) == (WEEK, {288_000})


@pytest.mark.parametrize("bar_s", [60, 300])
@pytest.mark.parametrize("has_thin_bars", [True, False])
def test_stray_prints_do_not_stretch_the_day(bar_s, has_thin_bars):
    prints = [(time, bar_s // 60) for time in ("16:10", "18:30", "19:00")]
    parts = [(prints, 9000), ([("16:00", bar_s // 60)], 20_000), ([("09:30", 390)], 2000)]
    parts += [([("04:00", 960)], 1)] * has_thin_bars
    bars = pd.concat(make_bars(WEEK, sessions, bar_s=bar_s, volume=volume) for sessions, volume in parts)
    market = load(bars.drop_duplicates("datetime"))
    assert market.description["hours"] == "09:30-16:00 (inferred)"
    assert set(market.auction.volume) == {20_000}


@pytest.mark.parametrize(
    ("calendar", "zone", "session", "first", "fixed"),
    [
        ("XNYS", "America/New_York", ("09:30", 390), "2024-03-05", "Etc/GMT+5"),
        ("XNYS", "America/New_York", ("09:30", 390), "2023-10-24", "Etc/GMT+4"),
        ("XLON", "Europe/London", ("08:00", 510), "2023-10-18", "UTC"),
    ],
)
def test_stamps_that_ignore_daylight_saving(calendar, zone, session, first, fixed):
    bars = make_bars(weekdays(first, 10), [session], bar_s=900)
    written = bars.assign(datetime=bars["datetime"].dt.tz_localize(zone).dt.tz_convert(fixed).dt.tz_localize(None))
    hint = f"timezone={fixed!r}".replace("+", r"\+")
    with pytest.warns(UserWarning, match=f"ignore daylight saving.*{hint}"):
        np.testing.assert_array_equal(load(written, calendar=calendar).columns["close"].ravel(), bars["close"])
    with pytest.raises(DataError, match=f"calendar={calendar!r}, {hint}"):
        load(written)
    assert set(load(written, calendar=calendar, timezone=fixed).days["volume"]) == {1000 * session[1] / 15}


def test_daylight_saving_is_noticed_where_only_the_volume_moves():
    parts = [("00:00", 570, 1), ("09:30", 390, 1000), ("16:00", 480, 1)]
    bars = pd.concat(make_bars(weekdays("2024-02-12", 23), [part[:2]], bar_s=300, volume=part[2]) for part in parts)
    stamps = bars["datetime"].dt.tz_localize("America/New_York").dt.tz_convert("Etc/GMT+5").dt.tz_localize(None)
    with pytest.warns(UserWarning, match=r"moves by an hour.*calendar='XNYS', timezone='Etc/GMT\+5'"):
        load(bars.assign(datetime=stamps)[stamps.dt.hour.between(4, 19)])


def test_the_zone_that_an_error_suggests_is_one_that_fits():
    bars = make_bars()
    with pytest.raises(DataError, match="timezone='America/Chicago' fits"):
        load(bars.assign(datetime=bars["datetime"] - pd.Timedelta("1h")), calendar="XNYS")


@pytest.mark.parametrize("calendar", ["XTKS", None])
@pytest.mark.parametrize("has_auctions", [False, True])
def test_an_exchange_that_lengthens_its_hours_keeps_the_new_bars(calendar, has_auctions):
    holidays = ("2024-09-16", "2024-09-23", "2024-10-14", "2024-11-04")
    days = [day for day in weekdays("2024-09-02", 48) if day not in holidays]
    old, new = days[:-2], days[-2:]
    parts = [make_bars(old, [("09:00", 150), ("12:30", 150)]), make_bars(new, [("09:00", 150), ("12:30", 180)])]
    if has_auctions:
        parts += [make_bars(old, [("15:00", 1)], volume=30_000), make_bars(new, [("15:30", 1)], volume=30_000)]
    market = load(pd.concat(parts), calendar=calendar)
    assert market.days["close_bar"][-3:].tolist() == [300, 330, 330]
    assert (market.days["volume"][-3:] - 30_000 * has_auctions).tolist() == [300_000, 330_000, 330_000]


def test_a_calendar_serves_its_last_day_and_goes_on_past_it():
    last = np.datetime64(XSHGExchangeCalendar.bound_max(), "D")
    known, later = (np.busday_offset(last, days, roll="backward").astype(str).tolist() for days in ([-1, 0], [2, 3]))
    past = load(make_bars(known, SHANGHAI), calendar="XSHG")
    assert dates_of(past) == known
    with pytest.warns(UserWarning, match=f"no holidays or early closes after {last}") as caught:
        market = load(make_bars(known + later, SHANGHAI), calendar="XSHG")
    assert (len(caught), dates_of(market), set(market.days["volume"])) == (1, known + later, {240_000})

    options = MarketOptions("XSHG")
    assert scheduled_bars(market, day_number(later[1]) + 1, options) == (0, 240)  # it has warned already
    with pytest.warns(UserWarning, match="no holidays"):
        assert scheduled_bars(past, day_number(later[0]), options) == (0, 240)
    with warnings.catch_warnings(action="ignore"):
        assert load(make_bars(weekdays(str(last + 400), 2), SHANGHAI), calendar="XSHG").n_bars == 240


def test_a_calendar_knows_dates_of_long_ago():
    bars = make_bars(["2001-09-10", "2001-09-17"])
    with pytest.raises(DataError, match="shut on 2001-09-12"):
        scheduled_bars(load(bars, calendar="XNYS"), day_number("2001-09-12"), MarketOptions("XNYS"))


def test_a_coming_day_may_be_short_or_shut():
    past, options = load(make_bars(["2023-11-20", "2023-11-21"]), calendar="XNYS"), MarketOptions("XNYS")
    assert scheduled_bars(past, day_number("2023-11-24"), options) == (0, 210)
    with pytest.raises(DataError, match="shut on 2023-11-23"):
        scheduled_bars(past, day_number("2023-11-23"), options)
