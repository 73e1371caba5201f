"""What ``predict`` accepts, and what it says of the rest."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.vec_env import VecFrameStack

from gym_exec import GymExecError, load_snapshot
from gym_exec.snapshots import make_snapshot
from tests.snapshots.toys import OBSERVATIONS, make_model, toy_env

X = np.float32([1, -2, 0, 3])


def refuses(message, call, *args, **kwargs):
    with pytest.raises(ValueError, match=message) as caught:
        call(*args, **kwargs)
    assert isinstance(caught.value, GymExecError)


@pytest.mark.parametrize(
    "form", [list, tuple, np.float64, np.int64, pd.Series, lambda x: x.astype(object), lambda x: x.repeat(2)[::2]]
)
def test_any_form_of_the_same_numbers_gives_the_same_action(saved, form):
    snapshot = load_snapshot(saved)
    np.testing.assert_allclose(snapshot.predict(form(X))[0], snapshot.predict(X)[0], atol=1e-7, strict=True)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros(5, np.float32), r"shape \(5,\), but the policy takes \(4,\), or \(n, 4\) for a batch"),
        (np.zeros((4, 1)), r"shape \(4, 1\)"),
        (np.zeros((2, 2, 4)), r"shape \(2, 2, 4\)"),
        (1.0, r"shape \(\)"),
        (np.zeros((0, 4)), "empty batch"),
        (np.float32([0, 0, np.nan, 0]), r"nan at index \[2\]"),
        ([[0] * 4, [0, np.inf, 0, 0]], r"inf at index \[1, 1\]"),
        ([0, None, 0, 0], r"nan at index \[1\]"),
        ((X, {}), r"as reset\(\) returns"),
        ({"x": X}, "array of numbers, not dict"),
        (["1", "2", "3", "4"], "array of numbers"),
        ([[1, 2, 3, 4], [1]], "array of numbers"),
        (None, "array of numbers"),
    ],
)
def test_bad_observations(saved, observation, message):
    refuses(message, load_snapshot(saved).predict, observation)


def test_bad_dicts():
    predict, space = make_snapshot(make_model(env=toy_env("dict"))).predict, OBSERVATIONS["dict"]()
    space.seed(0)
    good = space.sample()
    refuses("must be a dict with the keys .*got ndarray", predict, X)
    refuses("got the keys .*'typo'", predict, {**good, "typo": 1})
    refuses("must be a dict with the keys", predict, {key: good[key] for key in ("a", "z")})
    refuses(r"'z' has shape \(3, 2\)", predict, {**good, "z": np.zeros((3, 2))})
    refuses("batches of different sizes", predict, {**good, "phase": [1, 2]})
    for phase in (4, -1, 0.5):
        refuses("whole numbers from 0 to 3", predict, {**good, "phase": phase})


def test_masks(saved):
    predict = make_snapshot(make_model(MaskablePPO, toy_env(action="multi_discrete"))).predict
    assert predict(X, action_masks=[0, 1, 0, 0, 0, 0, 1])[0].tolist() == [1, 3]
    refuses("allows no action", predict, X, action_masks=[1, 1, 1, 0, 0, 0, 0])
    refuses("allows no action", predict, [X, X], action_masks=[[1] * 7, [0] * 7])
    refuses(r"needs \(7,\)", predict, X, action_masks=[1, 1])
    refuses(r"needs \(2, 7\)", predict, [X, X], action_masks=np.ones((7, 2)))
    refuses("trained without action masks", load_snapshot(saved).predict, X, action_masks=[1])


def test_state_is_checked_and_never_changed_in_place():
    predict = make_snapshot(make_model(RecurrentPPO, VecFrameStack(toy_env(), 2))).predict
    first, state = predict(X)
    kept = [array.copy() for array in state]
    np.testing.assert_array_equal(predict(X, state, True)[0], first)
    assert not np.array_equal(predict(X, state, False)[0], first)
    np.testing.assert_equal(list(state), kept)
    refuses("state must be None, or what the last", predict, [X, X], state)
    refuses("state must be None, or what the last", predict, X, state[:2])
    refuses("one flag for each of 2 envs", predict, [X, X], None, [True] * 3)


def test_frames_that_are_stacked_already_are_taken_too():
    model = make_model(env=VecFrameStack(toy_env(), 3)).learn(32)
    stacked = np.concatenate([X, -X, X / 2])
    expected, _ = model.predict(stacked, deterministic=True)
    np.testing.assert_allclose(make_snapshot(model).predict(stacked)[0], expected, atol=1e-5)


def test_sampling_is_seeded(saved):
    first, again, other = (load_snapshot(saved, seed=seed).predict(X, deterministic=False)[0] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    refuses("seed must be", load_snapshot, saved, seed=-1)


def test_a_snapshot_can_be_sent_to_another_process(saved):
    snapshot = load_snapshot(saved)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(snapshot)).predict(X)[0], snapshot.predict(X)[0])
