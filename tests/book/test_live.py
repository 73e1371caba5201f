"""Live placement repeats the env, and is safe to use."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO

import gym_exec
from gym_exec.book.baselines import BASELINES
from gym_exec.book.problem import ExecBookProblem
from gym_exec.errors import ArgumentError, DataError
from gym_exec.evaluation.baselines import Baselines
from gym_exec.experiments.config.schema import problem_of
from gym_exec.experiments.training.run_folder import RunFolder
from gym_exec.snapshots import make_snapshot, write_snapshot
from tests.book.support import DEEPER, INSIDE, env_on, order, random_orders
from tests.market.book.support import OPEN, quote

RULES = {"step_s": 4, "band": 0.3, "lot_size": 1}
FIXTURE = Path(__file__).with_name("live_placement_v2.json")
BIDS, ASKS = {100: 10, 99: 20}, {101: 5, 102: 6}


def snapshot_of(folder, action, *, always=None):
    """An untrained network, whose large weights make it choose all kinds of actions."""
    env = gym_exec.make_sb3_env("ExecBook-v0", 1, book=random_orders(0), orders=[order(9)], action=action, **RULES)
    model = (MaskablePPO if action == "discrete" else PPO)("MlpPolicy", env, seed=1)
    model.policy.action_net.weight.data *= 100 if always is None else 0
    if always is not None:
        model.policy.action_net.bias.data[always] = 1
    write_snapshot(model, folder / action)
    return folder / action


@pytest.fixture(scope="module")
def pegging(tmp_path_factory):
    return snapshot_of(tmp_path_factory.mktemp("live"), "discrete", always=0)


def at(second):
    return OPEN + pd.Timedelta(seconds=second)


def placement(policy, **arguments):
    return gym_exec.LivePlacement(policy, None, order(100), expected_volume=1000, **arguments)


def start(policy="peg", parent=None, **arguments):
    """100 shares in 40 s, on a feed that does not show them. The band lets 40 rest in the first step."""
    arguments = {"expected_volume": 1000, "book_shows_own_orders": False, **RULES} | arguments
    live = gym_exec.LivePlacement(policy, None, order(100) | (parent or {}), **arguments)
    live.update(quote(-1, BIDS, ASKS))
    return live


def said(instructions):
    """Each as its child, type, price and quantity."""
    return [(one.child_id, one.type, None if np.isnan(one.price) else one.price, one.quantity) for one in instructions]


def with_a_prompt_broker(live, events, fills, latency_ms=0, restart=lambda live: live):
    """It reports the env's fills as they happen, and answers each instruction on its arrival."""
    sent, fills, answers, latency = [], list(fills.itertuples()), [], pd.Timedelta(milliseconds=latency_ms)
    for event in events.to_dict("records"):
        while True:
            due, newest = live.next_time or pd.Timestamp.max, max((one.child_id for one in sent), default=0)
            answer_at = answers[0].datetime + latency if answers else pd.Timestamp.max
            is_filled = fills and fills[0].child_id <= newest and fills[0].datetime <= min(due, answer_at)
            if is_filled and fills[0].datetime < event["datetime"]:
                live.fill(fills[0].child_id, fills.pop(0).quantity)
            elif answer_at <= due and answer_at < event["datetime"]:
                one = answers.pop(0)
                keeps = one.quantity if one.type == "cancel" else 0
                live.confirm(one.child_id, min(live.open_children.get(one.child_id, 0), keeps))
            elif due < event["datetime"]:
                live = restart(live)
                sent += (new := live.advance(due))
                answers += [one for one in new if one.type != "limit"]
            else:
                break
        assert not live.update(event)
    assert live.done
    return pd.DataFrame(sent), live.remaining


def played(env, policy):
    (observation, _), state, done = env.reset(), None, False
    while not done:
        masks = {"action_masks": env.action_masks()} if policy.takes_masks else {}
        action, state = policy.predict(observation, state, deterministic=True, **masks)
        observation, _, done, _, info = env.step(action)
    return info


@pytest.mark.parametrize("action", ["discrete", "continuous"])
def test_fed_a_recorded_day_it_repeats_the_env(tmp_path, action):
    policy, types = gym_exec.load_snapshot(snapshot_of(tmp_path, action)), set()
    for seed, side, latency_ms in [(1, "buy", 0), (2, "sell", 300), (3, "buy", 900)]:
        book, parent = random_orders(seed, 200), order(120, side, start=70, seconds=100)
        info = played(env := env_on(book, parent, action=action, latency_ms=latency_ms, queue="ahead", **RULES), policy)
        live = gym_exec.LivePlacement(policy, book, parent, latency_ms=latency_ms, book_shows_own_orders=False)
        sent, remaining = with_a_prompt_broker(live, gym_exec.read_book(book), env.fills(), latency_ms)
        pd.testing.assert_frame_equal(sent, env.child_orders(), check_dtype=False)
        assert remaining == info["remaining"]
        types |= set(sent["type"])
    assert types == {"limit", "ioc", "market", "cancel"}


def test_a_runs_baselines_send_what_they_sent_in_the_run():
    run = Path(__file__).parents[1] / "released/0.2.0/book"
    config = RunFolder(run).config()
    problem = problem_of(config)
    training, validation, test = map(problem.select, (config.splits.train, config.splits.valid, config.splits.test))
    baselines, parent = Baselines(problem, training, validation), problem.spell_out(test[0])
    events = gym_exec.read_book("synthetic").query(f"instrument == 'BOOK_A' and '{parent['date']}' < datetime")
    for name in (*BASELINES, "best_rule"):
        (history,) = baselines[name](problem, test[:1]).fills
        live = gym_exec.LivePlacement(name, "synthetic", parent, run=run, book_shows_own_orders=False)
        sent, remaining = with_a_prompt_broker(live, events[:2500], problem.fills_table(test[0], history))
        pd.testing.assert_frame_equal(sent, problem.child_orders(test[0], history), check_dtype=False, obj=name)
        assert remaining == 0, name


@pytest.mark.filterwarnings("error:An event of")
@pytest.mark.parametrize(("name", "side"), [("peg", "buy"), ("market_twap", "sell"), ("a policy", "sell")])
def test_on_a_real_day_it_sends_what_the_env_sent(real_data, tmp_path, name, side):
    rows = pd.read_parquet(real_data / "books/taiwan_2023/2388.parquet").query("'2023-05-23' < datetime < '2023-05-27'")
    parent = {"instrument": "2388", "date": "2023-05-26", "side": side, "amount": 60_000, "start": "09:02"}
    settings = {"latency_ms": 50, "impact": "none", "queue": "ahead", **RULES, "lot_size": 1000}
    problem = ExecBookProblem.from_kwargs(book=rows, orders=[parent], **settings)
    orders = problem.select("all")
    if name in BASELINES:
        (history,) = Baselines(problem, orders, orders)[name](problem, orders).fills
        fills, expected = problem.fills_table(orders[0], history), problem.child_orders(orders[0], history)
    else:
        name, env = snapshot_of(tmp_path, "discrete"), env_on(rows, parent, **settings)
        played(env, gym_exec.load_snapshot(name))
        fills, expected = env.fills(), env.child_orders()
    live = gym_exec.LivePlacement(name, rows, parent, book_shows_own_orders=False, **settings)
    events = gym_exec.read_book(rows).query("'2023-05-26' < datetime < '2023-05-26 09:15'")
    sent, _ = with_a_prompt_broker(live, events, fills, 50)
    assert len(fills) > 5
    pd.testing.assert_frame_equal(sent, expected, check_dtype=False)


def test_a_baseline_is_fitted_on_the_days_before_the_order():
    parent = {"instrument": "BOOK_A", "date": "2024-01-05", "side": "buy", "amount": 2000, "start": "10:00"}
    book = gym_exec.read_book("synthetic").query("instrument == 'BOOK_A' and datetime < '2024-01-10'")
    pasts = book, book.query("datetime < '2024-01-05'")
    with_later_days, without = (gym_exec.LivePlacement("imbalance", past, parent)._decider for past in pasts)
    assert with_later_days == without
    with pytest.raises(ArgumentError, match="fitted on past_days"):
        start("imbalance")


def trades(events):
    return events["size"].fillna(0).cumsum() / 100


def test_restored_before_each_step_it_still_repeats_the_env(tmp_path):
    book, parent = random_orders(2, 200), order(120, "sell", start=70, seconds=100)
    env, path = env_on(book, parent, latency_ms=300, observations=[trades], **RULES), tmp_path / "order.json"
    model = RecurrentPPO("MlpLstmPolicy", env, seed=1, policy_kwargs={"lstm_hidden_size": 8})
    model.policy.action_net.weight.data *= 100
    played(env, policy := make_snapshot(model))

    def restart(live):
        live.save(path)
        live = gym_exec.LivePlacement.restore(path, policy, None, observations=[trades])
        live._ledger.load(json.loads(path.read_text())["ledger"])  # as if the broker had confirmed all as it stands
        return live

    live = gym_exec.LivePlacement(policy, book, parent, observations=[trades], book_shows_own_orders=False)
    sent, _ = with_a_prompt_broker(live, gym_exec.read_book(book), env.fills(), 300, restart)
    pd.testing.assert_frame_equal(sent, env.child_orders(), check_dtype=False)


def test_a_saved_order_of_version_2_sends_nothing_until_its_children_are_accounted_for():
    live = gym_exec.LivePlacement.restore(FIXTURE, "peg", None, **RULES)
    assert (live.remaining, live.open_children, live.order["limit_price"]) == (90, {1: 30}, 101)
    assert live.advance(at(5)) == []
    assert "children [1] have not been accounted for" in live.why_short
    live.confirm(1, 0, filled=25)
    assert said(live.advance(live.next_time)) == [(2, "limit", 100, 25)]  # the band allows 50 by now
    with pytest.raises(DataError, match="saved with step_s=4"):
        gym_exec.LivePlacement.restore(FIXTURE, "peg", None)
    with pytest.raises(DataError, match=r"LivePlacement\.restore"):
        gym_exec.LiveExecution.restore(FIXTURE, "vwap", "synthetic")


def test_market_orders_that_are_never_reported_are_not_sent_again():
    live, sent = start("market_twap"), []
    while not live.done:
        sent += live.advance(live.next_time)
    assert [(one.type, one.quantity) for one in sent] == [("market", 10)] * 10
    assert (live.remaining, live.in_flight) == (100, 100)
    assert "100 are in flight" in live.why_short


def test_reports_may_repeat_and_overtake_each_other():
    live = start()
    live.advance(at(0))
    live.confirm(1, 0, filled=15)
    for fill_id, shares in (("b", 5), ("a", 10), ("b", 5)):
        live.fill(1, shares, fill_id=fill_id)
    live.confirm(1, 40, filled=0)  # the broker's acceptance
    assert (live.remaining, live.in_flight) == (85, 0)


@pytest.mark.parametrize(("second", "last"), [(40.9, [(2, "market", None, 90)]), (41, [])])
def test_the_last_order_waits_for_its_cancels_but_not_past_the_grace(second, last):
    live = start(band=None)
    live.advance(at(0))
    assert said(live.advance(at(40))) == [(1, "cancel", 100, 0)]
    assert (live.next_time, live.done) == (at(41), False)
    live.confirm(1, 0, filled=10)
    assert said(live.advance(at(second))) == last


def test_an_order_whose_cancel_is_never_confirmed_ends_short_with_a_warning():
    live = start(band=None)
    live.advance(at(0))
    live.advance(at(40))
    with pytest.warns(UserWarning, match=r"ended short.*until confirm\(\)"):
        assert (live.advance(live.next_time), live.done) == ([], True)


def test_a_rejected_last_order_is_tried_three_times():
    live, sent = start(band=None), []
    while not live.done:
        for one in live.advance(live.next_time):
            sent.append(one.type)
            live.confirm(one.child_id, 0)
    assert (sent.count("market"), live.remaining) == (3, 100)


def test_a_cancel_without_an_answer_is_sent_again():
    live = moved_to_101("peg", late_s=0)
    live.confirm(1, 40)
    assert said(live.advance(at(8)))[0] == (1, "cancel", 100, 0)


def test_amending_pausing_and_resuming():
    live = start(max_child=30)
    assert said(live.advance(at(0))) == [(1, "limit", 100, 30)]
    with pytest.raises(ArgumentError, match="30 shares are filled or in flight"):
        live.amend(amount=20)
    live.amend(limit_price=99, max_child=None)
    assert said(live.advance(live.next_time)) == [(1, "cancel", 100, 0)]
    live.confirm(1, 0)
    assert said(live.advance(at(4))) == [(2, "limit", 99, 50)]
    live.pause()
    assert said(live.advance(at(9))) == [(2, "cancel", 99, 0)]
    live.confirm(2, 0)
    live.amend(amount=20, end="10:00:12", limit_price=None)
    live.resume()
    assert said(live.advance(live.next_time)) == [(3, "market", None, 14), (4, "limit", 100, 6)]
    assert said(live.advance(at(12))) == [(4, "cancel", 100, 0)]


@pytest.mark.parametrize(
    ("stamp", "message"), [(at(35), "after advance\\(\\) was due"), (at(-86_400), "of a day before the order's")]
)
def test_a_wild_stamp_neither_moves_the_clock_nor_blinds_the_order(stamp, message):
    live = placement("peg", **RULES)
    with pytest.raises(ArgumentError, match=message):
        live.update(quote(0, {90: 5}, {91: 5}) | {"datetime": stamp})
    for second, bids in ((-50, {90: 5}), (-5, {95: 5}), (-49, BIDS)):  # one that is a little late does no harm either
        live.update(quote(second, bids, ASKS))
    assert said(live.advance(at(0))) == [(1, "limit", 100, 40)]


def test_a_stamp_alone_neither_starts_the_order_after_a_silence_nor_ends_it_short():
    live = placement("market_twap", **RULES)
    live.update(quote(-1800, BIDS, ASKS))
    for second, clock in ((1, 37), (43, 40)):
        with pytest.raises(ArgumentError, match="with your own clock"):
            live.update(quote(second, BIDS, ASKS))
        live.advance(at(clock))
    assert live.in_flight == 100


def test_an_event_with_more_levels_than_the_first_is_seen_whole():
    seen = {}
    for name, first in (("shallow", ({100: 10}, {101: 5})), ("deep", (BIDS, ASKS))):
        live = placement("peg", **RULES)
        event = quote(-1, *first)
        live.update({key: value for key, value in event.items() if value or name == "deep"})
        live.advance(at(0))
        live.update(quote(1, BIDS, ASKS))
        seen[name] = live._book.levels["size"][0, 1, :2].tolist()
    assert seen == {"shallow": [5, 6], "deep": [5, 6]}


@pytest.mark.parametrize("book", [({1: 5}, {1.01: 5}), ({1e4: 5}, {10_100: 5}), (BIDS, {99_999: 5}), ({}, {1e12: 1})])
def test_an_absurd_quote_is_ignored(book):
    live = start()
    with pytest.warns(UserWarning, match="far from the market"):
        assert live.update(quote(1, *book)) == []
    assert said(live.advance(at(0))) == [(1, "limit", 100, 40)]


@pytest.mark.parametrize("trade", [{"price": 101, "size": 1e9}, {"price": 1, "size": 500}, {"price": 999, "size": 500}])
def test_a_false_print_does_not_lift_the_cap(trade):
    live = start("market_twap", {"max_participation": 0.1})
    live.advance(at(0))
    live.update(quote(1, BIDS, ASKS) | {"price": 101, "size": 90})
    with pytest.warns(UserWarning, match="far from the market"):
        live.update(quote(2, BIDS, ASKS) | trade)
    assert said(live.advance(at(39))) == [(1, "market", None, 9)]


@pytest.mark.parametrize(("first_quote_s", "sent"), [(29, [("market", 50), ("limit", 50)]), (99, [])])
def test_the_clock_goes_on_while_there_is_no_book(first_quote_s, sent):
    live = placement("peg", **RULES)
    while not live.done and live.next_time < at(first_quote_s):
        assert live.advance(live.next_time) == []
    live.update(quote(first_quote_s, BIDS, ASKS))
    assert [(one.type, one.quantity) for one in live.advance(at(first_quote_s))] == sent
    assert live.done == (not sent)


def test_a_restore_needs_the_same_schedule_and_latency(tmp_path):
    parent = {"instrument": "BOOK_A", "date": "2024-01-10", "side": "buy", "amount": 2000, "start": "10:00"}
    settings, path = {"schedule": "volume", "latency_ms": 200}, tmp_path / "order.json"
    gym_exec.LivePlacement("peg", "synthetic", parent, **settings).save(path)
    assert gym_exec.LivePlacement.restore(path, "peg", "synthetic", **settings).remaining == 2000
    for change, message in [({"schedule": "even"}, "another schedule"), ({"latency_ms": 0}, "latency_ms=200")]:
        with pytest.raises(DataError, match=message):
            gym_exec.LivePlacement.restore(path, "peg", "synthetic", **settings | change)


@pytest.mark.filterwarnings("ignore:An event of X is far")
def test_a_jump_that_lasts_is_believed_also_after_an_absurd_first_quote():
    live = placement("peg", **RULES)
    live.update(quote(-1, {0.01: 5}, {0.02: 5}))
    live.advance(at(0))
    for second in (1, 2, 3):
        live.update(quote(second, BIDS, ASKS))
    assert said(live.advance(live.next_time)) == [(1, "cancel", 0.01, 0)]
    live.confirm(1, 0)
    assert said(live.advance(at(4))) == [(2, "limit", 100, 50)]


@pytest.mark.parametrize("hours", [1, 8, 24])
def test_a_stamp_of_another_day_or_zone_does_not_send_the_order_at_market(pegging, hours):
    live = placement(pegging)
    live.update(quote(-1, BIDS, ASKS))
    with pytest.raises(ArgumentError, match="hours after the order's deadline"):
        live.update(quote(hours * 3600, BIDS, ASKS))
    with pytest.raises(ArgumentError, match="hours after the order's deadline"):
        live.advance(at(hours * 3600))
    assert [one.type for one in live.advance(at(0))] == ["limit"]


def test_a_late_call_does_not_send_the_missed_steps_orders(pegging):
    live = placement(pegging)
    live.update(quote(-1, BIDS, ASKS))
    assert [(one.type, one.quantity) for one in live.advance(at(30))] == [("market", 50), ("limit", 50)]
    live.fill(1, 50)
    live.fill(2, 10)
    assert said(live.advance(at(99))) == [(2, "cancel", 100, 0)]
    assert (live.done, live.remaining, live.next_time) == (True, 40, None)


def moved_to_101(pegging, late_s):
    """Its 40 shares at 100 are cancelled to follow the bid, in a call that comes so late."""
    live = start(pegging, latency_ms=500)
    live.advance(at(0))
    live.update(quote(1, {101: 5}, {102: 5}))
    assert [one[1:] for one in live.advance(at(4 + late_s))] == [(1, "cancel", 100, 0)]
    return live


def test_new_orders_wait_for_cancels_that_left_late(pegging):
    live = moved_to_101(pegging, late_s=1)
    assert live.next_time == at(5.5)
    live.fill(1, 40)
    assert [one[1:] for one in live.advance(at(5.5))] == [(2, "limit", 101, 10)]


@pytest.mark.parametrize(
    "written",
    [
        str,
        lambda moment: moment.tz_convert("UTC"),
        pd.Timestamp.timestamp,
        lambda moment: moment.value // 10**6,
        lambda moment: moment.value / 10**3,
        lambda moment: np.int64(moment.value + 999),
    ],
    ids=["text", "UTC", "epoch s", "epoch ms", "epoch us", "epoch ns"],
)
def test_a_stamp_may_have_a_zone_or_be_an_epoch(pegging, written):
    def stamp(second):
        return written(at(second).tz_localize("America/New_York"))

    live = placement(pegging, latency_ms=500, calendar="XNYS")
    live.update(quote(-1, BIDS, ASKS) | {"datetime": stamp(-1)})
    assert not live.advance(stamp(-0.001))
    assert [one.type for one in live.advance(stamp(0))] == ["limit"]
    live.update(quote(1, {101: 5}, {102: 5}) | {"datetime": stamp(1)})
    assert [one.type for one in live.advance(stamp(4.123))] == ["cancel"]
    assert live.next_time == at(4.623)


@pytest.mark.parametrize("number", [36000.5, 20240304, 202403041000, 20240304100000, np.nan, np.inf, True])
def test_a_number_that_is_no_epoch_does_not_move_the_clock(pegging, number):
    live = placement(pegging, calendar="XNYS")
    live.update(quote(-1, BIDS, ASKS))
    with pytest.raises(ArgumentError, match="is not a time"):
        live.advance(number)
    assert live.next_time == at(0)


@pytest.mark.parametrize("second", [28.5, 30], ids=["on its way", "resting"])
def test_an_order_that_a_late_fill_finishes_leaves_nothing_in_the_book(pegging, second):
    live = moved_to_101(pegging, late_s=24)
    live.confirm(1, 0)  # without the total, which would have shown the fill
    assert said(live.advance(at(second))) == [(2, "market", None, 50), (3, "limit", 101, 50)]
    for child, quantity in ((2, 50), (3, 10), (1, 40)):
        live.fill(child, quantity)
    assert (live.remaining, live.done, live.next_time) == (0, False, at(second))
    assert said(live.advance(live.next_time)) == [(3, "cancel", 101, 0)]
    assert live.done


class Unknown(gym.Wrapper):
    pass


def test_only_wrappers_that_leave_observations_and_actions_alone_are_taken():
    def start(wrap, **more):
        env = wrap(gym.make("ExecBook-v0", book=random_orders(0), orders=[order(9)], **RULES))
        snapshot = make_snapshot(PPO("MlpPolicy", env))
        return placement(snapshot, **more)

    assert start(Unknown, reward_wrappers=["Unknown"]).remaining == 100
    assert start(gym.wrappers.NormalizeReward).remaining == 100
    with pytest.raises(ArgumentError, match=r"trained through Unknown.*reward_wrappers=\['Unknown'\]"):
        start(Unknown)
    with pytest.raises(ArgumentError, match="NormalizeObservation, which live execution cannot repeat"):
        start(gym.wrappers.NormalizeObservation, reward_wrappers=["NormalizeObservation"])


def test_it_sees_as_many_levels_as_in_training():
    model = PPO("MlpPolicy", gym.make("ExecBook-v0", book=random_orders(0), orders=[order(9)], levels=1, **RULES))
    model.policy.action_net.bias.data[DEEPER] = 100
    live = placement(make_snapshot(model))
    live.update(quote(-1, {100: 10, 95: 20}, ASKS))
    assert [one.price for one in live.advance(at(0))] == [99]  # a tick behind, for want of a second level


@pytest.mark.parametrize(("told", "prices"), [({}, [100, 99]), ({"book_shows_own_orders": False}, [100])])
def test_its_own_order_in_the_feed_is_not_taken_for_the_market(pegging, told, prices):
    live = placement(pegging, **told)
    live.update(quote(-1, BIDS, ASKS))
    (first,) = live.advance(at(0))
    live.update(quote(1, {100: first.quantity, 99: 20}, ASKS))
    sent = live.advance(at(4))
    live.confirm(1, 0)
    assert [one.price for one in sent + live.advance(at(4))] == prices


@pytest.mark.parametrize("depth", [1, 3])
def test_it_does_not_outbid_itself(tmp_path, depth):
    policy = snapshot_of(tmp_path, "discrete", always=INSIDE)
    live = placement(policy, tick_size=1, band=None)
    live.update(quote(-1, {100: 10}, {110: 5}, depth=depth))
    assert said(live.advance(at(0))) == [(1, "limit", 101, 100)]
    for second in range(1, 39):
        assert live.update(quote(second, {101: 100, 100: 10}, {110: 5}, depth=depth)) == []


def test_bad_calls_are_refused_and_change_nothing(pegging):
    with pytest.raises(DataError, match="expected_volume="):
        gym_exec.LivePlacement(pegging, None, order(100))
    with pytest.raises(ArgumentError, match="trained with step_s=4"):
        placement(pegging, step_s=5)
    live = placement(pegging)
    live.update(quote(-1, BIDS, ASKS))
    for change, message in [
        ({"bid_size_1": -1}, "bid_size_1 must be 0 or more"),
        ({"bid_price_2": 100.5}, "bids are not in order"),
        ({"datetime": at(-9)}, "runs backward"),
        ({"datetime": at(1).tz_localize("UTC")}, "exchange's is unknown"),
        ({"datetime": at(1).timestamp()}, "exchange's is unknown"),
        ({"size": 3}, "no price"),
        ({"instrument": "Y"}, "is of 'Y', but the order is for 'X'"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            live.update(quote(1, BIDS, ASKS) | change)
    assert [one[1:] for one in live.update(quote(1, BIDS, ASKS))] == [(1, "limit", 100, 40)]
    for child, quantity, message in [(2, 1, "no child order 2"), (1, 41, "has 40 shares unfilled")]:
        with pytest.raises(ArgumentError, match=message):
            live.fill(child, quantity)
    assert live.remaining == 100


def test_it_needs_no_torch(pegging):
    code = (
        "import sys, gym_exec; "
        f"live = gym_exec.LivePlacement({str(pegging)!r}, None, {order(100)}, expected_volume=9); "
        "book = dict(bid_price_1=9, bid_size_1=1, ask_price_1=10, ask_size_1=1, datetime='2024-03-04 09:59'); "
        "live.update(book); print(len(live.advance(live.next_time)), 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "1 False\n"
