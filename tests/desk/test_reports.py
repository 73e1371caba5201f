"""An analysis must not depend on how often a broker reports, on its clock, or on the night before."""

import numpy as np
import pandas as pd
import pytest

import gym_exec
from tests.execution.support import DATES, hours_of, make, play, rough_bars

BARS = rough_bars(instruments="A", days=4, bars=120, empty=0.1)
DAY = BARS[(BARS["datetime"] >= DATES[3]) & (BARS["volume"] > 0)]
ORDER = {"instrument": "A", "date": DATES[3], "side": "buy"}
HOURS = hours_of(120)


def fills_in(bars):
    stamps, shares = bars["datetime"] + pd.Timedelta("30s"), bars["volume"] / 20
    return pd.DataFrame(
        {"instrument": "A", "datetime": stamps, "side": "buy", "quantity": shares, "price": bars["close"]}
    )


def desk(fills, bars=BARS, **more):
    return gym_exec.analyze(fills, bars, baselines="twap", **HOURS | more).orders.iloc[0]


def summed(fills, minutes, stamp_s):
    starts = fills["datetime"].dt.floor(f"{minutes}min")
    values = fills.assign(price=fills["price"] * fills["quantity"])[["quantity", "price"]]
    reports = values.groupby(starts + pd.Timedelta(seconds=stamp_s)).sum().reset_index()
    return reports.assign(instrument="A", side="buy", price=reports["price"] / reports["quantity"])


EVERY_MINUTE = fills_in(DAY[DAY["datetime"].dt.strftime("%H:%M").between("10:00", "10:59")])
GIVEN = [ORDER | {"amount": EVERY_MINUTE["quantity"].sum(), "start": "10:00", "end": "11:00"}]


@pytest.mark.parametrize("orders", [None, GIVEN], ids=["rebuilt", "given"])
def test_how_often_a_broker_reports_does_not_change_its_cost(orders):
    ways = [(5, 300), (5, 299), (5, 240), (5, 0), (2, 120), (15, 903)]  # the minutes, and the stamp's second in them
    costs = {way: desk(summed(EVERY_MINUTE, *way), orders=orders)["cost_bps"] for way in ways}
    assert costs == pytest.approx(dict.fromkeys(ways, desk(EVERY_MINUTE, orders=orders)["cost_bps"]), rel=2e-3)


def test_two_reports_and_reports_of_several_rows_are_sums_too():
    halves, five = summed(EVERY_MINUTE, 30, 1799), summed(EVERY_MINUTE, 5, 290)
    five = five.assign(quantity=five["quantity"] / 2)
    in_two_rows = pd.concat([five, five.assign(datetime=five["datetime"] + pd.Timedelta("3s"))])
    costs = [desk(fills, orders=GIVEN)["cost_bps"] for fills in (halves, in_two_rows)]
    assert costs == pytest.approx([desk(EVERY_MINUTE, orders=GIVEN)["cost_bps"]] * 2, rel=2e-3)


def test_the_last_report_of_an_order_does_not_go_to_the_next():
    reports, half = summed(EVERY_MINUTE, 5, 300), EVERY_MINUTE["datetime"].dt.minute < 30
    orders = [
        ORDER | {"amount": EVERY_MINUTE["quantity"][rows].sum(), "start": start, "end": end}
        for rows, start, end in [(half, "10:00", "10:30"), (~half, "10:30", "11:00")]
    ]
    table = gym_exec.analyze(reports, BARS, orders=orders, baselines="twap", **HOURS).orders
    assert table["ffr"].iloc[:2].tolist() == pytest.approx([1, 1])


def test_one_fill_that_is_larger_than_its_bar_sums_up_its_order():
    one = summed(EVERY_MINUTE, 60, 3599)
    assert desk(one, orders=GIVEN)["cost_bps"] == pytest.approx(desk(EVERY_MINUTE, orders=GIVEN)["cost_bps"])


@pytest.mark.parametrize("places", [[30], [3, 20, 24, 41, 70, 79, 100]])
def test_blocks_at_uneven_times_are_priced_in_their_own_bars(places):
    bars = BARS.assign(open=100.0, close=100.0, volume=10_000)
    fills = fills_in(bars[bars["datetime"] >= DATES[3]].iloc[places])
    assert desk(fills, bars, impact="sqrt", spread_bps=0)["cost_bps"] == pytest.approx(0.5 * 200 * 0.05**0.5)


def test_prices_tell_sums_from_blocks_that_were_traded_every_five_minutes():
    bars = BARS.drop(columns="open").assign(close=100 + 0.01 * (np.arange(len(BARS)) % 7), volume=10_000)
    fills = fills_in(bars.iloc[-90:-30])
    sums, blocks = summed(fills.assign(quantity=100), 5, 270), fills.iloc[4::5]
    spread_out, at_once = (desk(table, bars, impact="sqrt", spread_bps=0)["cost_bps"] for table in (sums, blocks))
    assert at_once / spread_out == pytest.approx(5**0.5, rel=1e-3)


@pytest.mark.parametrize("factor", [1, 1.08, 1 / 1.5])
@pytest.mark.parametrize("has_opens", [False, True])
def test_the_nights_gap_is_no_slippage_and_no_drift(factor, has_opens):
    bars = rough_bars(instruments="A", days=4, bars=120, empty=0).assign(open=100.0, close=100.0)
    today = bars.index[bars["datetime"] >= DATES[3]]
    bars.loc[today, ["open", "close"]] *= factor
    bars = bars.drop(today[:7]) if has_opens else bars.drop(columns="open")
    fills, order = fills_in(bars.loc[today[7:10]]).assign(price=100.1 * factor), ORDER | {"amount": 500}
    row = desk(fills, bars, orders=[order])
    assert row[["slippage_arrival_bps", "drift_bps"]].tolist() == pytest.approx([10, 0], abs=1e-6)
    env = make(bars=bars, impact="none", spread_bps=0, price_limit=None, **HOURS)
    seen, _, info = play(env, 0.0, order=order)
    assert not seen[:, env.observation_names.index("price_move")].any()
    assert (info["drift_bps"], info["pa_bps"]) == pytest.approx((0, 0), abs=1e-6)


def test_nor_is_the_gap_over_a_break():
    bars = BARS.drop(columns="open").assign(volume=1000)
    is_afternoon = bars["datetime"].dt.strftime("%H:%M") >= "10:30"
    bars = bars.assign(close=100.0 + is_afternoon, datetime=bars["datetime"] + pd.to_timedelta(2 * is_afternoon, "h"))
    fills = fills_in(bars.iloc[[-60]]).assign(price=101.101)
    assert desk(fills, bars, hours="09:30-10:30,12:30-13:30")["slippage_arrival_bps"] == pytest.approx(10)


def test_fills_in_utc_need_the_zone_of_the_bars():
    in_utc = EVERY_MINUTE["datetime"].dt.tz_localize("America/New_York").dt.tz_convert("UTC")
    ways = [
        (in_utc, {}),
        (in_utc.dt.strftime("%Y%m%d-%H:%M:%S"), {}),
        (in_utc.dt.tz_localize(None), {"timezone": "UTC"}),
    ]
    for stamps, hints in ways:
        fills = EVERY_MINUTE.assign(datetime=stamps)
        with pytest.raises(gym_exec.GymExecError, match="stamped in UTC, and the bars' zone is unknown"):
            desk(fills, fill_hints=hints)
        row = desk(fills, fill_hints=hints, timezone="America/New_York")
        assert row["slippage_arrival_bps"] == desk(EVERY_MINUTE)["slippage_arrival_bps"]


def test_fix_stamps_follow_a_hint_of_their_own_unless_their_header_says_utc():
    zone, local = "America/New_York", EVERY_MINUTE["datetime"]
    in_utc = local.dt.tz_localize(zone).dt.tz_convert("UTC")
    for name, stamps in {"TransactTime": local, "Time (UTC)": in_utc}.items():
        fills = EVERY_MINUTE.drop(columns="datetime").assign(**{name: stamps.dt.strftime("%Y%m%d-%H:%M:%S")})
        row = desk(fills, fill_hints={"timezone": zone}, timezone=zone)
        assert row["slippage_arrival_bps"] == desk(EVERY_MINUTE)["slippage_arrival_bps"]


def test_an_export_in_local_time_is_not_taken_for_utc_beside_one_with_fix_stamps(tmp_path):
    EVERY_MINUTE[:2].to_csv(tmp_path / "local.csv", index=False)
    EVERY_MINUTE[2:].to_csv(tmp_path / "fix.csv", index=False, date_format="%Y%m%d-%H:%M:%S")
    with pytest.raises(gym_exec.GymExecError, match="not all in one time zone"):
        desk(tmp_path, timezone="Europe/Berlin")


@pytest.mark.parametrize(("minutes", "words"), [(30, "0.5 h earlier"), (-30, "0.5 h later")])
def test_fills_on_another_clock_are_told_by_their_prices(minutes, words):
    fills = EVERY_MINUTE.assign(price=EVERY_MINUTE["price"] * 1.0005)
    with pytest.raises(gym_exec.GymExecError, match=f"those of the bars {words}"):
        desk(fills.assign(datetime=fills["datetime"] + np.timedelta64(minutes, "m")))
    named = {"fill_hints": {"timezone": "America/New_York"}}  # a zone that is named is believed
    assert desk(fills.assign(datetime=fills["datetime"] + np.timedelta64(minutes, "m")), **named)["filled"] > 0
    assert desk(fills.assign(price=DAY["close"].iloc[-1]))["filled"] == pytest.approx(fills["quantity"].sum())
