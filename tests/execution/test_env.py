"""ExecOrder-v0 as Gymnasium and Stable-Baselines3 expect it, and what it says to bad input."""

import pickle
import warnings
from collections import Counter
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common import env_checker
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import gym_exec
from tests.execution.support import DATES, EARLIER, make, play, rough, rough_bars


@pytest.mark.parametrize("arguments", [{}, {"action": "discrete"}, {"observations": ["volume", "recent_bars"]}])
def test_both_checkers_pass_without_warnings(arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(make(**arguments))
        env_checker.check_env(gym.make("ExecOrder-v0", **arguments))


def test_a_seeded_rollout_of_the_earlier_market_never_changes():
    env = make(**EARLIER)
    observations, rewards, info = play(env, 0.1, seed=0)
    assert env.observation_names == (
        *("time", "remaining", "forecast_left", "forecast_next", "lag", "surprise_last", "surprise_smooth"),
        *("surprise_day", "order_size", "side", "price_move", "standing_impact"),
    )
    assert env.order == {
        "instrument": "SYN03",
        "date": "2024-01-18",
        "side": "sell",
        "amount": pytest.approx(810442.878),
    }
    assert observations[5, :6] == pytest.approx(
        [0.3846154, 0.3909587, 0.4905561, 0.1177756, -0.2264196, -0.5353999], rel=1e-5
    )
    assert observations[5, 6:] == pytest.approx([-0.5458159, -0.7554147, 0.131705, -1, 0.4073822, 0], rel=1e-5)
    assert rewards.sum() == pytest.approx(-1.316002752)
    figures = [info[key] for key in ("avg_price", "cost_bps", "drift_bps", "pa_bps")]
    assert figures == pytest.approx([62.68048904, 18.96413458, 33.33089231, -1.284770862])


def test_a_pickled_env_goes_on_where_it_was():
    env = make(**rough(), observations="volume")
    env.reset(seed=3)
    env.step(0.1)
    copy = pickle.loads(pickle.dumps(env))
    assert copy.step(0.2)[1:] == env.step(0.2)[1:]
    np.testing.assert_array_equal(copy.reset()[0], env.reset()[0])


def test_runs_in_spawned_workers():
    workers = SubprocVecEnv([partial(gym.make, "gym_exec:ExecOrder-v0")], start_method="spawn")
    try:
        workers.seed(4)
        workers.reset()
        rewards = [workers.step(np.array([[0.1]]))[1][0] for _ in range(13)]
    finally:
        workers.close()
    assert rewards == pytest.approx(play(make(), 0.1, seed=4)[1][:13])


def orders_of(env, count, seed=0):
    env.reset(seed=seed)
    orders = []
    for _ in range(count):
        orders.append((env.order["date"], env.order["instrument"]))
        env.reset()
    return orders


def test_random_sampling_is_seeded_and_covers_all_orders_evenly():
    env = make(**rough())
    assert env.n_orders == 22  # the first day has no history
    assert set(Counter(orders_of(env, 66)).values()) == {3}
    assert orders_of(env, 22) == orders_of(env, 22) != orders_of(env, 22, seed=1)


def test_splits_follow_one_another_in_time():
    envs = [make(**rough(days=21) | {"split": name}, sampling="sequential") for name in (None, "valid", "test")]
    train, valid, test = (orders_of(env, env.n_orders) for env in envs)
    assert [len(train), len(valid), len(test)] == [24, 8, 8]
    assert train + valid + test == sorted({*train, *valid, *test})


def test_next_step_autoreset_spends_a_step_on_the_reset():
    vector = gym.make_vec("ExecOrder-v0", 2, action="pace", participation_cap=None)
    vector.reset(seed=0)
    assert vector.step([[1.0], [0.0]])[2].tolist() == [True, False]
    observations, rewards, terminated, _, _ = vector.step([[1.0], [0.0]])
    assert (observations[0, :2].tolist(), rewards[0], terminated[0]) == ([0, 1], 0, False)


def test_disabled_autoreset_resets_by_mask():
    vector = gym.make_vec("ExecOrder-v0", 2, action="pace", participation_cap=None, autoreset_mode="Disabled")
    vector.reset(seed=0)
    before, _, terminated, _, _ = vector.step([[1.0], [0.0]])
    with pytest.raises(gym_exec.GymExecError, match="reset_mask"):
        vector.step([[0.0], [0.0]])
    after, _ = vector.reset(options={"reset_mask": terminated})
    assert after[0, 1] == 1
    np.testing.assert_array_equal(after[1], before[1])


def test_rendering_grows_with_the_episode():
    env = make(render_mode="rgb_array")
    env.reset(seed=0)
    empty = env.render()
    env.step(0.0)
    assert (empty.shape, empty.dtype) == ((480, 640, 3), np.uint8)
    is_fill_colour = [(frame == (0, 0x72, 0xB2)).all(axis=2).sum() for frame in (empty, env.render())]
    assert is_fill_colour[0] == 0 < is_fill_colour[1]


def with_cell(column, value):
    bars = rough_bars()
    bars.loc[30, [column, "volume"]] = value, 5
    return bars


ORDER = {"instrument": "A", "date": "2021-06-01", "side": "buy", "amount": 5}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bars": rough_bars().drop(columns=["close", "open"])}, "close"),
        ({"bars": with_cell("close", -1.0)}, "row 30.*close"),
        ({"bars": with_cell("close", np.nan)}, "row 30.*close"),
        ({"bars": pd.concat([rough_bars(), with_cell("close", 50.0).iloc[[30]]], ignore_index=True)}, "row 30"),
        ({"bars": rough_bars(days=1)}, "too little history"),
        ({"orders": pd.DataFrame([ORDER])}, "A has no bars on 2021-06-01.*nearest day is 2021-03-16"),
        ({"split": [DATES[30], DATES[35]]}, "is empty.*2021-03-02 to 2021-03-16"),
        ({"split": "tset"}, "Did you mean 'test'"),
        ({"bar_per_step": 3}, "Did you mean 'bars_per_step'"),
        ({"participation_cap": 25}, "0.1 is 10%"),
        ({"impact_coef": float("nan")}, "impact_coef must be"),
        ({"fee_bps": {"A": 1}}, "no value for 'B'"),
        ({"observations": ["volumes"]}, "Did you mean 'volume'"),
        ({"features": ["alpha"]}, "alpha"),
    ],
)
def test_bad_input_is_refused_at_construction(arguments, message):
    with pytest.raises(gym_exec.GymExecError, match=message):
        make(**rough() | arguments)


@pytest.mark.parametrize(
    ("kind", "action"), [("pace", np.array([np.nan], np.float32)), ("pace", [0, 0]), ("discrete", 7), ("discrete", 0.5)]
)
def test_a_bad_action_is_refused_and_takes_no_step(kind, action):
    env = make(action=kind)
    env.reset(seed=0)
    with pytest.raises(gym_exec.GymExecError, match="action"):
        env.step(action)
    assert env.fills().empty


def test_the_sb3_env_answers_as_dummy_vec_env_does():
    arguments = rough() | {"action": "discrete", "sampling": "sequential"}
    ours = gym_exec.make_sb3_env("ExecOrder-v0", 1, seed=3, **arguments)
    theirs = DummyVecEnv([lambda: Monitor(gym.make("ExecOrder-v0", **arguments))])
    np.testing.assert_array_equal(ours.reset(), theirs.reset())
    for _ in range(11):
        (*_, done, (info,)), (*_, (expected,)) = (env.step(np.array([2])) for env in (ours, theirs))
        np.testing.assert_equal(ours.reset_infos, theirs.reset_infos)
        np.testing.assert_array_equal(info["action_mask"], expected["action_mask"])
        if done[0]:
            assert info["episode"] | {"t": 0} == pytest.approx(expected["episode"] | {"t": 0}, abs=1e-5)
    for name in ("order", "n_orders", "reward_scale_bps", "observation_names", "render_mode"):
        assert ours.get_attr(name) == theirs.get_attr(name)
    np.testing.assert_array_equal(ours.get_attr("action_masks")[0](), theirs.get_attr("action_masks")[0]())
    assert [ours.has_attr(name) for name in ("fills", "num_envs", "absent")] == [True, False, False]


def test_a_seed_for_the_sb3_env_and_masks_in_a_vector_envs_info():
    first, again, other = (gym_exec.make_sb3_env("ExecOrder-v0", 4, seed=seed).reset() for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    vector = gym.make_vec("ExecOrder-v0", 2, action="quarters")
    vector.reset(seed=0)
    np.testing.assert_array_equal(vector.step([2, 0])[4]["action_mask"], vector.action_masks())


def test_an_unknown_argument_is_also_pythons_own_error():
    with pytest.raises(TypeError, match="got an unexpected keyword argument 'from_pixels'"):
        gym.make("ExecOrder-v0", from_pixels=False)
