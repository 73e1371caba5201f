"""Live placement repeats the env, and is safe to use."""

import subprocess
import sys
from unittest.mock import ANY

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO

import gym_exec
from gym_exec.errors import ArgumentError, DataError
from gym_exec.snapshots import make_snapshot, write_snapshot
from tests.book.support import DEEPER, env_on, order, random_orders
from tests.market.book.support import OPEN, quote

RULES = {"step_s": 4, "band": 0.3, "lot_size": 1}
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


@pytest.mark.parametrize("action", ["discrete", "continuous"])
def test_fed_a_recorded_day_it_repeats_the_env(tmp_path, action):
    policy, types = gym_exec.load_snapshot(snapshot_of(tmp_path, action)), set()
    for seed, side, latency_ms in [(1, "buy", 0), (2, "sell", 300), (3, "buy", 900)]:
        book, parent = random_orders(seed, 200), order(120, side, start=70, seconds=100)
        env = env_on(book, parent, action=action, latency_ms=latency_ms, queue="ahead", **RULES)
        (observation, _), done = env.reset(), False
        while not done:
            masks = {"action_masks": env.action_masks()} if action == "discrete" else {}
            observation, _, done, _, info = env.step(policy.predict(observation, deterministic=True, **masks)[0])

        live, sent = gym_exec.LivePlacement(policy, book, parent, latency_ms=latency_ms), []
        fills = list(env.fills().itertuples())
        for event in gym_exec.read_book(book).to_dict("records"):
            while True:
                due = live.next_time or pd.Timestamp.max
                if (
                    fills
                    and fills[0].datetime <= due
                    and fills[0].datetime < event["datetime"]
                    and fills[0].child_id <= max((one.child_id for one in sent), default=0)
                ):
                    live.fill(fills[0].child_id, fills.pop(0).quantity)
                elif due < event["datetime"]:
                    sent += live.advance(due)
                else:
                    break
            assert not live.update(event)
        pd.testing.assert_frame_equal(pd.DataFrame(sent), env.child_orders(), check_dtype=False)
        assert (live.done, live.remaining) == (True, info["remaining"])
        types |= {one.type for one in sent}
    assert types == {"limit", "ioc", "market", "cancel"}


@pytest.mark.parametrize("hours", [1, 8, 24])
def test_a_stamp_of_another_day_or_zone_does_not_send_the_order_at_market(pegging, hours):
    live = gym_exec.LivePlacement(pegging, None, order(100), expected_volume=1000)
    live.update(quote(-1, BIDS, ASKS))
    with pytest.raises(ArgumentError, match="hours after the order's deadline"):
        live.update(quote(hours * 3600, BIDS, ASKS))
    with pytest.raises(ArgumentError, match="hours after the order's deadline"):
        live.advance(at(hours * 3600))
    assert [one.type for one in live.advance(at(0))] == ["limit"]


def test_a_late_call_does_not_send_the_missed_steps_orders(pegging):
    live = gym_exec.LivePlacement(pegging, None, order(100), expected_volume=1000)
    live.update(quote(-1, BIDS, ASKS))
    assert [(one.type, one.quantity) for one in live.advance(at(30))] == [("market", 50), ("limit", 50)]
    live.fill(1, 50)
    live.fill(2, 10)
    assert [(one.type, one.quantity) for one in live.advance(at(99))] == [("cancel", 0), ("market", 40)]
    assert (live.done, live.remaining, live.next_time) == (True, 40, None)


def moved_to_101(pegging, late_s):
    """Its 40 shares at 100 are cancelled to follow the bid, in a call that comes so late."""
    live = gym_exec.LivePlacement(pegging, None, order(100), expected_volume=1000, latency_ms=500)
    live.update(quote(-1, BIDS, ASKS))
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

    live = gym_exec.LivePlacement(pegging, None, order(100), expected_volume=1000, latency_ms=500, calendar="XNYS")
    live.update(quote(-1, BIDS, ASKS) | {"datetime": stamp(-1)})
    assert not live.advance(stamp(-0.001))
    assert [one.type for one in live.advance(stamp(0))] == ["limit"]
    live.update(quote(1, {101: 5}, {102: 5}) | {"datetime": stamp(1)})
    assert [one.type for one in live.advance(stamp(4.123))] == ["cancel"]
    assert live.next_time == at(4.623)


@pytest.mark.parametrize("number", [36000.5, 20240304, 202403041000, 20240304100000, np.nan, np.inf, True])
def test_a_number_that_is_no_epoch_does_not_move_the_clock(pegging, number):
    live = gym_exec.LivePlacement(pegging, None, order(100), expected_volume=1000, calendar="XNYS")
    live.update(quote(-1, BIDS, ASKS))
    with pytest.raises(ArgumentError, match="is not a time"):
        live.advance(number)
    assert live.next_time == at(0)


@pytest.mark.parametrize("second", [28.5, 30], ids=["on its way", "resting"])
def test_an_order_that_a_late_fill_finishes_leaves_nothing_in_the_book(pegging, second):
    live = moved_to_101(pegging, late_s=24)
    assert [one[1:] for one in live.advance(at(second))] == [(2, "market", ANY, 50), (3, "limit", 101, 50)]
    for child, quantity in ((2, 50), (3, 10), (1, 40)):
        live.fill(child, quantity)
    assert (live.remaining, live.done, live.next_time) == (0, False, at(second))
    assert [one[1:] for one in live.advance(live.next_time)] == [(3, "cancel", 101, 0)]
    assert live.done


class Unknown(gym.Wrapper):
    pass


def test_only_wrappers_that_leave_observations_and_actions_alone_are_taken():
    def start(wrap, **more):
        env = wrap(gym.make("ExecBook-v0", book=random_orders(0), orders=[order(9)], **RULES))
        snapshot = make_snapshot(PPO("MlpPolicy", env))
        return gym_exec.LivePlacement(snapshot, None, order(100), expected_volume=1000, **more)

    assert start(Unknown, reward_wrappers=["Unknown"]).remaining == 100
    assert start(gym.wrappers.NormalizeReward).remaining == 100
    with pytest.raises(ArgumentError, match=r"trained through Unknown.*reward_wrappers=\['Unknown'\]"):
        start(Unknown)
    with pytest.raises(ArgumentError, match="NormalizeObservation, which live execution cannot repeat"):
        start(gym.wrappers.NormalizeObservation, reward_wrappers=["NormalizeObservation"])


def test_it_sees_as_many_levels_as_in_training():
    model = PPO("MlpPolicy", gym.make("ExecBook-v0", book=random_orders(0), orders=[order(9)], levels=1, **RULES))
    model.policy.action_net.bias.data[DEEPER] = 100
    live = gym_exec.LivePlacement(make_snapshot(model), None, order(100), expected_volume=1000)
    live.update(quote(-1, {100: 10, 95: 20}, ASKS))
    assert [one.price for one in live.advance(at(0))] == [99]  # a tick behind, for want of a second level


def test_its_own_order_in_the_feed_is_not_taken_for_the_market(pegging):
    for shows_own, prices in ((True, [100, 99]), (False, [100])):
        live = gym_exec.LivePlacement(pegging, None, order(100), expected_volume=1000, book_shows_own_orders=shows_own)
        live.update(quote(-1, BIDS, ASKS))
        (first,) = live.advance(at(0))
        live.update(quote(1, {100: first.quantity, 99: 20}, ASKS))
        assert [one.price for one in live.advance(at(4))] == prices


def test_bad_calls_are_refused_and_change_nothing(pegging):
    with pytest.raises(DataError, match="expected_volume="):
        gym_exec.LivePlacement(pegging, None, order(100))
    with pytest.raises(ArgumentError, match="trained with step_s=4"):
        gym_exec.LivePlacement(pegging, None, order(100), expected_volume=1000, step_s=5)
    live = gym_exec.LivePlacement(pegging, None, order(100), expected_volume=1000)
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
