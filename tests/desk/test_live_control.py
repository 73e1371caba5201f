"""A live order under a feed's faults and a trader's changes, and after a crash."""

import contextlib
import itertools
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sb3_contrib import RecurrentPPO

import gym_exec
from gym_exec.desk.live.saves import read_state
from gym_exec.snapshots import write_mlp_snapshot
from tests.desk.live_support import ORDER, jumpy_snapshot, todays, with_auctions, work
from tests.execution.support import DATES, EARLIER, make

FIXTURE = Path(__file__).with_name("live_order_v1.json")
EVEN = {"instrument": "A", "date": DATES[5], "side": "buy", "amount": 1000}


def at(clock, **more):
    return {"datetime": pd.Timestamp(f"{DATES[5]:%F} {clock}"), "open": 100, "close": 100, "volume": 10_000} | more


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    """Ten even bars a day at a price of 100, and the policy that follows the forecast: 100 shares a bar."""
    stamps = (DATES[:5].to_numpy()[:, None] + pd.to_timedelta(570 + np.arange(10), "m").to_numpy()).ravel()
    bars = pd.DataFrame({"instrument": "A", "datetime": stamps, "open": 100.0, "close": 100.0, "volume": 10_000})
    env = make(bars=bars, hours="09:30-09:40", bar_label="start", **EARLIER | {"bars_per_step": 5})
    return write_mlp_snapshot([(np.zeros((1, 12)), None)], tmp_path_factory.mktemp("flat"), env=env), bars


@pytest.fixture
def start(flat):
    return partial(gym_exec.LiveExecution, *flat, bar_label="start")


def fill_all(live, count=10):
    sent = []
    while not live.done and len(sent) < count:
        sent.append(live.quantity)
        live.update(at(f"{live.next_bar:%H:%M}"), live.quantity)
    return sent


def test_a_repeated_bar_counts_once(start):
    live = start(EVEN)
    live.update(at("09:30"), 100)
    for filled in (100, 0):
        with pytest.warns(UserWarning, match="passed already") as caught:
            live.update(at("09:30"), filled)
        assert caught[0].filename == __file__
    with pytest.raises(gym_exec.GymExecError, match="filled=7 is new"):
        live.update(at("09:30"), 7)
    assert (f"{live.next_bar:%H:%M}", live.remaining) == ("09:31", 900)


def test_stamps_of_other_days_and_hours_do_not_move_the_clock(start):
    live = start(EVEN)
    with pytest.raises(gym_exec.GymExecError, match="of the trading day 2021-03-05"):
        live.update(at("09:30", datetime="2021-03-05 09:30"), 0)
    for stamp in ("soon", pd.NaT, 34200, 20210308093000):
        with pytest.raises(gym_exec.GymExecError, match="is not a time"):
            live.update(at("09:30", datetime=stamp), 0)
    with pytest.raises(gym_exec.GymExecError, match=r"outside the trading hours.*time zone"):
        live.update(at("14:30"), 100)
    with pytest.warns(UserWarning, match="outside the trading hours"):
        live.update(at("08:00"), 0)
    assert f"{live.next_bar:%H:%M}" == "09:30"


def test_a_stamp_may_have_a_zone_or_be_an_epoch(start):
    live = start(EVEN, calendar="XNYS")
    for minute, stamp in enumerate(["2021-03-08T14:30:00Z", 1615213860, 1615213920000, "2021-03-08 09:33", "09:34"]):
        live.update({"close": "100", "volume": 10_000}, 100, stamp=stamp)
        assert f"{live.next_bar:%H:%M}" == f"09:3{minute + 1}"


def test_an_order_that_is_done_ignores_the_days_other_bars_unless_they_bring_a_fill(start):
    live = start(EVEN | {"end": "09:35"})
    fill_all(live)
    assert live.update(at("09:36"), 0) == 0
    for bar, filled in ((at("09:36"), 5), (None, 0)):
        with pytest.raises(gym_exec.GymExecError, match="takes no more bars"):
            live.update(bar, filled)
    with pytest.raises(gym_exec.GymExecError, match="of the trading day 2021-03-05"):
        live.update(at("09:36", datetime="2021-03-05 09:36"), 0)


def test_missing_bars_count_as_empty(start):
    live, told = start(EVEN), start(EVEN)
    for _ in range(3):
        told.update(None, 0)
    assert live.update(at("09:33"), 100) == told.update(at("09:33"), 100) == pytest.approx(400)
    for _ in range(2):
        live.update(None, 0)
    with pytest.warns(UserWarning, match="outside"):
        live.update(at("09:45"), 0)
    assert (live.done, live.remaining) == (True, 900)
    assert live.why_short == "900 shares are unfilled. 900 could not be traded by the deadline."


@pytest.mark.filterwarnings("ignore:The bar stamped")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"instrument": "B"}, "is of 'B', but the order is for 'A'"),
        ({"Symbol": "B"}, "is of 'B', but the order is for 'A'"),
        ({"datetime": "2021-03-08T14:31:00Z"}, "exchange's is unknown"),
        ({"datetime": 1615213860}, "exchange's is unknown"),
        ({"datetime": "2021-03-08 09:38"}, "would skip 7 bars"),
        ({"datetime": "2021-03-08 14:31"}, "would skip 9 bars"),
        ({"datetime": "9999-03-08 09:31"}, "is not a time"),
    ],
)
def test_a_bar_that_cannot_be_the_next_is_refused_and_shuts_out_no_other(start, change, message):
    live = start(EVEN)
    live.update(at("09:30"), 100)
    with pytest.raises(gym_exec.GymExecError, match=message):
        live.update(at("09:31") | change, 0)
    assert fill_all(live) == pytest.approx([100] * 9)


@pytest.mark.parametrize(
    "stamp", [{"time": "2021-03-05 09:30"}, {"Date": "2021-03-05", "Time": "09:30"}, {"date": "2021-03-05 09:30"}]
)
def test_a_stamp_is_checked_under_any_name_that_a_file_may_give_it(start, stamp):
    live, bar = start(EVEN), {"close": 100, "volume": 10_000}
    with pytest.raises(gym_exec.GymExecError, match="is of the trading day 2021-03-05"):
        live.update(bar | stamp, 0)
    assert live.update(bar | {"date": DATES[5]}, 100) == pytest.approx(100)


def test_one_past_halt_does_not_let_a_wrong_stamp_through(flat):
    halted = flat[1].assign(volume=np.where(flat[1].index.isin(range(41, 49)), 0, 10_000))
    live = gym_exec.LiveExecution(flat[0], halted, EVEN, bar_label="start")
    with pytest.raises(gym_exec.GymExecError, match="would skip 9 bars"):
        live.update(at("09:39"), 0)


@pytest.mark.parametrize("change", [{"close": 10_000}, {"close": 1, "open": 1}, {"volume": 1e9}])
def test_an_absurd_bar_counts_as_empty_and_its_fill_counts(flat, change):
    live, told = (gym_exec.LiveExecution("tracker", flat[1], EVEN, bar_label="start", bars_per_step=1) for _ in "ab")
    for one in (live, told):
        one.update(at("09:30"), 100)
    with pytest.warns(UserWarning, match="far from the market|whole volume"):
        assert live.update(at("09:31", **change), 100) == told.update(None, 100)
    assert (fill_all(live), live.remaining) == (fill_all(told), 0)


def test_a_price_that_jumps_and_stays_is_believed(start):
    live = start(EVEN)
    live.update(at("09:30"), 100, price=100)
    with pytest.warns(UserWarning, match="far from the market") as caught:
        [live.update(at(f"09:3{minute}", open=50, close=50), 0) for minute in (1, 2, 3)]
    assert len(caught) == 2
    assert live.progress.slippage_vwap_bps == pytest.approx(1e4 * (100 / 75 - 1))


def sent_by(live):
    return [(one.child_id, one.type, pytest.approx(one.quantity)) for one in live.send()]


def test_shares_that_are_not_reported_are_not_sent_again_until_they_are_confirmed_gone(start):
    live = start(EVEN)
    assert (sent_by(live), live.send(), live.quantity) == ([(1, "slice", 100)], [], 0)
    live.update(at("09:30"))
    assert (sent_by(live), live.in_flight) == ([(1, "cancel", 0), (2, "slice", 100)], pytest.approx(200))
    for _ in range(2):
        live.fill(1, 40, fill_id="a")
    live.confirm(1, 0)  # The step's 500 less 40 are for four bars, so this one has 115.
    assert (sent_by(live), live.remaining) == ([(3, "slice", 15)], 960)
    with pytest.raises(gym_exec.GymExecError, match="Leave out filled="):
        live.update(at("09:31"), 115)
    while not live.done:
        live.update(at(f"{live.next_bar:%H:%M}"))
        live.send()
    assert live.in_flight == pytest.approx(960)
    assert "960 are in flight" in live.why_short


def test_a_program_that_sends_quantity_itself_does_not_send_it_again_after_a_crash(flat, start, tmp_path):
    start(EVEN).save(path := tmp_path / "order.json")
    sent, unsent = (gym_exec.LiveExecution.restore(path, *flat, bar_label="start") for _ in range(2))
    assert (sent.quantity, sent.open_children) == (0, {1: pytest.approx(100)})
    assert "children [1] have not been accounted for" in sent.why_short
    assert (sent.update(at("09:30"), 100), sent.in_flight) == (pytest.approx(100), 0)
    unsent.confirm(1, 0)
    assert fill_all(unsent) == pytest.approx([100] * 10)


def test_what_the_bar_of_a_crash_filled_must_be_said_and_is_kept(flat, start, tmp_path):
    start(EVEN).save(path := tmp_path / "order.json")
    live = gym_exec.LiveExecution.restore(path, *flat, bar_label="start")
    with pytest.raises(gym_exec.GymExecError, match="may have been sent before the restore"):
        live.update(at("09:30"))
    live.confirm(1, 0, filled=60)
    with pytest.raises(gym_exec.GymExecError, match="60 were reported"):
        live.update(at("09:30"), 0)
    live.update(at("09:30"))
    live.save(path)
    assert gym_exec.LiveExecution.restore(path, *flat, bar_label="start").remaining == pytest.approx(940)
    assert sum(fill_all(live)) == pytest.approx(940)


@pytest.mark.parametrize(
    ("terms", "message"),
    [({"stop_price": 99}, "stop_price"), ({"order_type": "limit"}, "no limit price"), ({"on_close": True}, "auction")],
)
def test_a_term_that_cannot_be_obeyed_is_refused(start, terms, message):
    with pytest.raises(gym_exec.GymExecError, match=message):
        start(EVEN | terms)


@pytest.mark.parametrize("change", [{"on_close": True}, {"side": "sell"}, {"amount": -500}])
def test_an_amendment_cannot_make_it_another_order(start, change):
    with pytest.raises(gym_exec.GymExecError, match=next(iter(change))):
        start(EVEN).amend(**change)


@pytest.mark.parametrize("order", [EVEN, EVEN | {"start": "09:35"}])
@pytest.mark.filterwarnings("ignore:The bar stamped")
def test_a_program_that_stamps_bars_by_next_bar_works_on_end_labelled_past_days(flat, order):
    snapshot, bars = flat
    live = gym_exec.LiveExecution(snapshot, bars.assign(datetime=bars["datetime"] + pd.Timedelta("1min")), order)
    with pytest.warns(UserWarning, match="these are taken to be"):
        assert sum(fill_all(live, 11)) == pytest.approx(1000)


@pytest.fixture(scope="module")
def opening():
    """End-labelled days whose row of 09:30 is the opening auction, and whose closing auction comes late."""
    arguments = with_auctions(opening=True, label="end")
    bars = arguments["bars"]
    bars.loc[bars["datetime"].dt.strftime("%H:%M") == "09:55", "datetime"] += pd.Timedelta("2min")
    return jumpy_snapshot(**arguments), bars


def sent_when_stamped(live, stamp_of):
    sent = []
    while not live.done and len(sent) < 40:
        sent.append(live.quantity)
        live.update({"close": 50, "volume": 5000}, live.quantity / 2, stamp=stamp_of(live.next_bar))
    return sent


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("in_utc", [False, True])
def test_next_bar_itself_always_stamps_the_bar_that_is_due(opening, in_utc, tmp_path):
    (snapshot, bars), hints = opening, {"bar_label": "end"}
    if in_utc:
        bars = bars.assign(datetime=bars["datetime"].dt.tz_localize("America/New_York").dt.tz_convert(None))
        hints |= {"timezone": "UTC", "calendar": "XNYS"}
    stamped, unstamped = (gym_exec.LiveExecution(snapshot, bars, ORDER, **hints) for _ in range(2))
    assert sent_when_stamped(stamped, lambda start: start) == sent_when_stamped(unstamped, lambda _: None)
    stamped.save(tmp_path / "order.json")
    assert gym_exec.LiveExecution.restore(tmp_path / "order.json", snapshot, bars, **hints).done


@pytest.mark.filterwarnings("ignore:The bar stamped")
def test_a_copy_of_next_bar_is_not_taken_for_the_opening_auction_for_ever(opening, tmp_path):
    live, bar = gym_exec.LiveExecution(*opening, ORDER, bar_label="end"), {"close": 50, "volume": 5000}
    for _ in range(2):  # a vendor may well send the auction twice
        live.update(bar, 10, stamp="09:30")
    assert f"{live.next_bar:%H:%M}" == "09:30"
    with pytest.warns(UserWarning, match="these are taken to be"):
        live.update(bar, 10, stamp="09:30")
    assert (f"{live.next_bar:%H:%M}", live.remaining) == ("09:31", 2190)
    assert len(sent_when_stamped(live, str)) == 24  # the other 23 bars, and the closing auction
    live.save(tmp_path / "order.json")
    assert (
        gym_exec.LiveExecution.restore(tmp_path / "order.json", *opening, bar_label="end").remaining == live.remaining
    )


def test_arguments_of_no_use_are_named(start):
    with pytest.warns(UserWarning, match="no use in a live order, and are ignored: orders, split"):
        start(EVEN, orders=[EVEN], split="test")


@pytest.mark.filterwarnings("error")
def test_an_order_for_the_close_is_amended_and_restored_without_a_warning(opening, tmp_path):
    live = gym_exec.LiveExecution(*opening, ORDER | {"on_close": True}, bar_label="end", auction="separate")
    live.amend(amount=900)
    live.save(tmp_path / "order.json")
    live = gym_exec.LiveExecution.restore(tmp_path / "order.json", *opening, bar_label="end", auction="separate")
    assert live.auction_quantity == 900


def test_fills_beyond_the_bar_or_the_limit_count_and_are_named(start):
    live = start(EVEN | {"limit_price": 101})
    with pytest.warns(UserWarning, match="more than the bar's whole volume, 60"):
        live.update(at("09:30", volume=60), 100)
    with pytest.warns(UserWarning, match="beyond the order's limit"):
        live.update(at("09:31"), 100, price=101.5)
    assert live.remaining == 800


def test_amending_the_amount_deadline_and_limit(start):
    live = start(EVEN)
    fill_all(live, 2)
    assert live.amend(amount=1600) == pytest.approx(200)  # 800 for this step, of which 200 are done
    assert live.amend(amount=1000, end="09:34", limit_price=101) == pytest.approx(400)
    assert (live.order["end"], live.order["limit_price"]) == ("09:34", 101)
    for change, message in (({"amount": 150}, "200 shares are filled"), ({"end": "09:32"}, "no whole bar")):
        with pytest.raises(gym_exec.GymExecError, match=message):
            live.amend(**change)
    live.amend(end=None, limit_price=None)
    assert "limit_price" not in live.order
    assert fill_all(live) == pytest.approx([100] * 8)
    with pytest.raises(gym_exec.GymExecError, match="cannot be changed"):
        live.amend(amount=2000)


def test_a_pause_sends_nothing_and_the_backlog_is_made_up_within_the_largest_child(start):
    live = start(EVEN, max_child=160)
    live.pause()
    assert fill_all(live, 3) == [0, 0, 0]
    assert live.progress.lag == pytest.approx(0.3)
    live.resume()
    assert fill_all(live) == pytest.approx([160, 160, 136, 136, 136, 136, 136])


def test_progress_matches_a_hand_calculation(start):
    plan = pd.DataFrame({"instrument": "A", "datetime": [at("09:30")["datetime"], at("09:35")["datetime"]]})
    live = start(EVEN, plan=plan.assign(quantity=[400, 600], side="buy"))
    assert np.isnan(live.progress.slippage_arrival_bps)
    live.update(at("09:30"), 100, price=100.1)
    live.update(at("09:31", close=101, volume=30_000), 75, price=100.8)
    # 100.4 on average, and a VWAP of 100.75. At a volatility of 2%, 1% of a bar costs 10 bps.
    modelled = (100 * 100 * 10 + 75 * 101 * 5) / (1000 * 100)
    expected = (175, 400, 0.225, 100.4, 40, 1e4 * (100.4 / 100.75 - 1), modelled, 0.4 * 20)
    assert tuple(live.progress) == pytest.approx(expected)
    with pytest.raises(gym_exec.GymExecError, match="no schedule for this order"):
        start(EVEN, plan=plan.assign(quantity=5, side="sell"))


@pytest.mark.parametrize("stamp", ["2021-03-08T14:30:00Z", "20210308-14:30:00"])
def test_a_schedule_in_utc_is_moved_to_the_exchanges_clock(start, stamp):
    plan = pd.DataFrame({"instrument": "A", "datetime": [stamp], "quantity": 400, "side": "buy"})
    live = start(EVEN, plan=plan, timezone="America/New_York")
    live.update(at("09:30"), 100)
    assert live.progress.planned == 400


def test_what_is_in_the_auction_is_firm_after_the_cut_off():
    arguments = with_auctions() | {"auction": "separate", "auction_cutoff_s": 300, "bars_per_step": 1}
    live = gym_exec.LiveExecution(jumpy_snapshot(**arguments), arguments["bars"], ORDER, bar_label="start")
    work(live, todays(arguments["bars"]), until="09:51")
    committed = live.auction_quantity
    for change in ({"end": "09:53"}, {"amount": 2200 - live.remaining + committed / 2}):
        with pytest.raises(gym_exec.GymExecError, match="firm"):
            live.amend(**change)
    live.amend(amount=5000)
    live.pause()
    assert live.auction_quantity == committed > 0


def fails_on_a_huge_bar(bars):
    return 1 / (bars["volume"] < 1e5).astype(int).map({1: 1})


def test_a_failure_in_the_policy_leaves_the_order_as_it_was():
    arguments = with_auctions() | {"observations": [fails_on_a_huge_bar], "bars_per_step": 1}
    snapshot, rows = jumpy_snapshot(**arguments), todays(arguments["bars"])
    live, spared = (
        gym_exec.LiveExecution(snapshot, arguments["bars"], ORDER, bar_label="start", observations=fails_on_a_huge_bar)
        for _ in range(2)
    )
    with pytest.raises(gym_exec.GymExecError, match="fails_on_a_huge_bar gave NaN"):
        live.update({"close": rows[0]["close"], "volume": 1e5}, 10)
    pd.testing.assert_series_equal(work(live, rows), work(spared, rows))


def test_a_restored_order_goes_on_as_if_nothing_had_happened(tmp_path):
    arguments = with_auctions(label="end") | {"auction": "separate", "lot_size": 10, "features": ["alpha"]}
    bars = arguments["bars"]
    bars["alpha"] = np.random.default_rng(0).choice([np.nan, -1, 2], len(bars))
    snapshot, rows, path = jumpy_snapshot(RecurrentPPO, **arguments), todays(bars), tmp_path / "order.json"
    live = gym_exec.LiveExecution(snapshot, bars, ORDER, bar_label="end", max_child=np.int64(900))
    work(live, rows, until="09:35", label="end")
    assert live.quantity == live.amend()  # deciding a step again does not advance the policy's memory
    live.amend(amount=np.int64(3000), limit_price=1)
    live.pause()
    work(live, rows, until="09:38", label="end")
    live.resume()
    work(live, rows, until="09:47", label="end")
    live.save(path)

    restored = gym_exec.LiveExecution.restore(path, snapshot, bars, bar_label="end")
    with pytest.warns(UserWarning, match="passed already"):
        restored.update(rows[0], 0)
    restored.confirm(*restored.open_children, 0)
    assert (restored.progress, restored.order) == (live.progress, live.order)
    pd.testing.assert_series_equal(work(restored, rows, label="end"), work(live, rows, label="end"))
    with pytest.raises(gym_exec.GymExecError, match="same policy, past days and settings"):
        gym_exec.LiveExecution.restore(path, snapshot, bars[bars["datetime"] > DATES[4]], bar_label="end")


def test_a_saved_order_of_version_1_opens(flat):
    live = gym_exec.LiveExecution.restore(FIXTURE, *flat, bar_label="start")
    assert (f"{live.next_bar:%H:%M}", live.remaining, live.paused) == ("09:32", 1500, True)
    assert (live.order["order_id"], live.order["limit_price"], live.progress.avg_price) == ("A7", 101, 100.1)
    assert live.resume() == 200  # 700 in three bars, but for max_child


def test_a_saved_order_of_version_2_opens(flat):
    live = gym_exec.LiveExecution.restore(FIXTURE.with_name("live_order_v2.json"), *flat, bar_label="start")
    assert (live.remaining, live.open_children, live.send()) == (960, {2: pytest.approx(115)}, [])
    live.confirm(2, 0, filled=15)
    assert (live.remaining, live.progress.avg_price, live.order["limit_price"]) == (945, 100.1, 101)


def test_no_bit_of_a_save_can_flip_unnoticed(tmp_path):
    whole, path = FIXTURE.with_name("live_order_v2.json").read_bytes(), tmp_path / "order.json"
    path.write_bytes(whole)
    meant = read_state(path, "ExecOrder-v0")
    with path.open("r+b", buffering=0) as file:
        for place, bit in itertools.product(range(len(whole)), range(8)):
            file.seek(0)
            file.write(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
            with contextlib.suppress(gym_exec.GymExecError):
                assert read_state(path, "ExecOrder-v0") == meant  # as a float's last digit may leave it


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"version": 3}), "newer gym-exec"),
        (lambda text: text.replace('"pause"', '"save"'), "damaged"),
        (lambda text: text.replace('"filled"', '"shares"'), "damaged"),
    ],
)
def test_a_file_that_cannot_be_restored_is_refused(flat, tmp_path, change, message):
    (tmp_path / "order.json").write_text(change(FIXTURE.read_text()))
    with pytest.raises(gym_exec.GymExecError, match=message):
        gym_exec.LiveExecution.restore(tmp_path / "order.json", *flat, bar_label="start")
