"""Qlib's layout through the env."""

import shutil
import warnings

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from gym_exec.errors import ArgumentError, DataError
from gym_exec.execution.kernel.agent_view import OBSERVATION_NAMES
from tests.market.support import SHANGHAI, WEEK, make_bars, play, write_qlib

ORDER = {"instrument": "SZ000001", "date": WEEK[2], "side": "sell", "amount": 2000}
BUILT_IN = len(OBSERVATION_NAMES)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_qlib(tmp_path_factory.mktemp("qlib"))


def orders_of(**arguments):
    with gym.make("ExecOrder-v0", sampling="sequential", **arguments) as env:
        orders = []
        for _ in range(env.unwrapped.n_orders):
            env.reset()
            orders.append(tuple(env.unwrapped.order[key] for key in ORDER))
        return sorted(orders)


def expected_orders(*days):
    sides = [None, "buy", "sell", "buy", "sell"]
    return [(name, WEEK[day], sides[day], 1000 * day) for name in ("SH600000", "SZ000001") for day in days]


@pytest.mark.parametrize("day_key", [pd.Timestamp.date, pd.Timestamp, lambda day: f"{day:%Y-%m-%d}"], ids=range(3))
def test_day_keys_of_any_type_and_orders_of_zero(tmp_path, day_key):
    root = write_qlib(tmp_path, day_key=day_key, width=240)
    assert orders_of(bars=root, orders=root / "order/train", features=root / "feature") == expected_orders(1, 2)


def test_the_root_or_its_folders_and_their_splits(root):
    assert orders_of(bars=root / "backtest", orders=root / "order/test") == expected_orders(3, 4)
    assert orders_of(bars=str(root), orders=str(root)) == expected_orders(1, 2, 3, 4)
    assert orders_of(bars=root, orders=root / "order", split="train") == expected_orders(1, 2)


def test_fills_are_at_qlibs_vwap(root):
    assert play(root, ORDER, impact="none", spread_bps=0, slicing="profile")[1]["avg_price"] == pytest.approx(20.015)


def test_features_show_yesterday_and_todays_closed_bars(root):
    row = pd.read_pickle(root / "feature/SZ000001.pkl").iloc[2].to_numpy().reshape(2, 240, 6)
    observations, _, _ = play(root, ORDER, features=root / "feature", bars_per_step=30)
    assert len(observations) == 9
    for step, observation in enumerate(observations):
        expected = row.copy()
        expected[0, 30 * step :] = 0
        np.testing.assert_array_equal(observation[BUILT_IN:], expected.ravel())


@pytest.mark.parametrize("shape", [(2, 240, 6), (1, 240, 1), (1, 240, 6), (2, 240, 3), (3, 240, 2), None], ids=str)
def test_scrambling_the_future_changes_no_observation(tmp_path, shape):
    root = write_qlib(tmp_path, width=int(np.prod(shape or 17)))
    path, bar = root / "feature/SZ000001.pkl", 97

    def observations(**layout):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return play(root, ORDER, features={"path": root / "feature", **layout}, bars_per_step=1)[0]

    before, features = observations(), pd.read_pickle(path)
    values = features.to_numpy(copy=True)
    future = values[2].reshape(shape)[0, bar:] if shape else values[2]
    future[:], values[3:] = 7, 9
    pd.DataFrame(values, features.index, features.columns).to_pickle(path)
    after = observations()

    np.testing.assert_array_equal(before[: bar + 1], after[: bar + 1])
    assert before[bar, BUILT_IN:].any()
    if shape:
        told = observations(shape=shape)
        assert [(told[closed, BUILT_IN:] == 7).sum() for closed in (bar, bar + 1)] == [0, shape[2]]
    else:
        np.testing.assert_array_equal(after[-1, BUILT_IN:], values[1])


def test_folders_of_several_widths_join_in_order(root, tmp_path):
    narrow = write_qlib(tmp_path, width=720, seed=1) / "feature"
    with pytest.warns(UserWarning, match="720 features does not say"):
        play(root, ORDER, features=narrow)
    with pytest.raises(ArgumentError, match="product of 720"):
        play(root, ORDER, features={"path": narrow, "shape": [2, 240, 3]})
    with warnings.catch_warnings(action="error", category=UserWarning):
        last = play(root, ORDER, features=[{"path": narrow, "shape": [1, 240, 3]}, root / "feature"])[0][-1]
    rows = [pd.read_pickle(folder / "SZ000001.pkl").iloc[2] for folder in (narrow, root / "feature")]
    np.testing.assert_array_equal(last[BUILT_IN:], np.concatenate(rows))


def test_a_column_of_the_bars_is_a_feature_one_bar_late(root):
    observations, _, _ = play(root, ORDER, features="close", bars_per_step=1)
    assert observations[:3, -1] == pytest.approx([20.02, 20, 20.02])  # the first is yesterday's last


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("feature/SZ000001.pkl", "no features for SZ000001 on"),
        ("backtest/SZ000001.pkl.backtest", r"SZ000001.pkl.target, row \d: there are no bars for instrument"),
    ],
)
def test_what_is_missing_is_refused_when_the_env_is_made(root, tmp_path, missing, message):
    copy = shutil.copytree(root, tmp_path / "copy")
    (copy / missing).unlink()
    with pytest.raises(DataError, match=message):
        gym.make("ExecOrder-v0", bars=copy, orders=copy / "order", features=copy / "feature")


def test_pickles_of_an_older_pandas(real_data):
    root = real_data / "qlib/layout"
    assert len(orders_of(bars=root, orders=root / "order", features=root / "feature")) == 10


def test_a_column_of_the_bars_wins_over_a_folder_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "signal").mkdir()
    with_column, day = make_bars().assign(signal=7.0), {"date": WEEK[1]}
    observations, _, _ = play(with_column, day, features="signal")
    assert observations[1, -1] == 7
    for bars, name in ((make_bars(), "signal"), (with_column, "./signal")):
        with pytest.raises(DataError, match=r"signal: .*no .*files"):
            play(bars, day, features=name)


def test_features_with_a_row_for_each_bar_show_only_closed_bars(tmp_path):
    bars = make_bars(sessions=SHANGHAI)
    features = bars.assign(date=bars["datetime"].dt.normalize(), a=np.arange(len(bars)) + 1.0, b=-1.0)
    (tmp_path / "feature").mkdir()
    features.set_index(["instrument", "datetime", "date"])[["a", "b"]].to_pickle(tmp_path / "feature" / "A.pkl")
    observations, _, _ = play(bars, {"date": WEEK[1]}, features=str(tmp_path / "feature"), bars_per_step=30)
    assert observations[1, -480:].tolist() == [x for bar in range(30) for x in (241 + bar, -1)] + [0] * 420
