import datetime
import pickle
import shutil
from collections import Counter
from itertools import islice

import numpy as np
import pandas as pd
import pytest

from gym_exec import DailySampler
from gym_exec.errors import ArgumentError, DataError
from tests.market.support import WEEK, make_bars, play, write_qlib


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_qlib(tmp_path_factory.mktemp("qlib"))


@pytest.fixture(scope="module")
def sampler(root):
    return DailySampler(root, root / "order", root / "feature")


def keys(samples, count=None):
    return [(sample.instrument, str(sample.date)) for sample in islice(samples, count)]


def test_samples_hold_what_the_pickles_do(root, sampler):
    samples = list(sampler.once(root / "order/train"))
    assert [(s.instrument, s.date.day, s.side, s.amount) for s in samples] == [
        (name, *order) for name in ("SH600000", "SZ000001") for order in [(9, "buy", 1000), (10, "sell", 2000)]
    ]
    for sample in samples:
        bars = pd.read_pickle(root / f"backtest/{sample.instrument}.pkl.backtest").xs(sample.date, level="date")
        expected = {name: bars[f"${name}0"].to_numpy() for name in ("close", "volume", "vwap")}
        np.testing.assert_equal(
            sample.bars, expected | {"datetime": bars.index.get_level_values("datetime").to_numpy()}
        )
        features = pd.read_pickle(root / f"feature/{sample.instrument}.pkl").loc[sample.instrument, sample.date]
        np.testing.assert_array_equal(sample.features[0], features)


def test_visible_features_are_those_that_the_env_shows(root, sampler):
    sample = next(sampler.once())
    order = {"instrument": sample.instrument, "date": sample.date}
    for step, observation in enumerate(play(root, order, features=root / "feature")[0]):
        np.testing.assert_array_equal(sample.visible_features(5 * step)[0], observation[-2880:])


def test_a_sample_cannot_spoil_later_ones_and_travels_light(sampler):
    sample = next(sampler.once())
    for array in (sample.bars["close"], sample.features[0]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    assert len(pickle.dumps(sample)) < 50_000
    assert keys(pickle.loads(pickle.dumps(sampler)).stream(3), 20) == keys(sampler.stream(3), 20)


@pytest.mark.parametrize("n_shards", [1, 3, 11])
def test_shards_share_out_one_pass_and_one_stream(sampler, n_shards):
    parts = [key for shard in range(n_shards) for key in keys(sampler.once(shard=shard, n_shards=n_shards))]
    assert sorted(parts) == [(name, day) for name in ("SH600000", "SZ000001") for day in WEEK[1:]]
    whole = keys(sampler.stream(5), 20 * n_shards)
    for shard in range(n_shards):
        assert keys(sampler.stream(5, shard=shard, n_shards=n_shards), 20) == whole[shard::n_shards]


def test_the_stream_is_seeded_even_and_shuffled_anew(sampler):
    drawn = keys(sampler.stream(1), 80)
    assert drawn == keys(sampler.stream(1), 80) != keys(sampler.stream(2), 80)
    assert Counter(drawn) == dict.fromkeys(keys(sampler.once()), 10)
    assert drawn[:8] != drawn[8:16]
    assert {day for _, day in keys(sampler.stream(1, split="train"), 20)} == set(WEEK[1:3])


def test_drawn_orders_train_on_earlier_dates_than_they_test_on():
    sampler = DailySampler(make_bars())
    assert {day for _, day in keys(sampler.stream(0), 10)} == set(WEEK[1:3])
    assert keys(sampler.once()) == [("A", WEEK[4])]


def test_an_orders_window():
    order = {"instrument": "A", "date": WEEK[1], "side": "buy", "amount": 5, "start": "10:00", "end": "10:30"}
    (sample,) = DailySampler(make_bars(), [order]).once()
    assert (sample.date, sample.window) == (datetime.date(2024, 1, 9), slice(30, 60))


def test_an_order_without_bars_is_refused_at_once_or_counted(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "copy")
    (copy / "backtest/SZ000001.pkl.backtest").unlink()
    with pytest.raises(DataError, match="no bars for instrument 'SZ000001'"):
        DailySampler(copy, copy / "order")
    with pytest.warns(UserWarning, match="4 orders dropped"):
        assert len(keys(DailySampler(copy, copy / "order", on_bad_rows="drop").once())) == 4


def test_missing_features_are_refused_before_the_first_sample(root, tmp_path):
    shutil.copy(root / "feature/SH600000.pkl", tmp_path)
    with pytest.raises(DataError, match="no features for SZ000001"):
        DailySampler(root, root / "order", tmp_path).stream(0)


@pytest.mark.parametrize("arguments", [{"seed": -1}, {"seed": None}, {"seed": 0, "shard": 2, "n_shards": 2}], ids=str)
def test_wrong_arguments(sampler, arguments):
    with pytest.raises(ArgumentError, match="whole number"):
        sampler.stream(**arguments)
