"""``ResilientVecEnv`` as a ``VecEnv``, when nothing fails."""

import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from gym_exec.errors import ArgumentError, UsageError
from gym_exec.vec import ResilientVecEnv
from gym_exec.vec.resilient.local import START_METHODS
from gym_exec.wrappers import CrashInjection, EnvFailedError
from tests.resilience.envs import MaskedDict, Probe


@pytest.mark.parametrize(
    "env_fn",
    [partial(gym.make, "CartPole-v1", max_episode_steps=12), partial(gym.make, "Blackjack-v1"), MaskedDict],
    ids=["box", "tuple", "dict"],
)
def test_it_returns_what_dummy_vec_env_does(make_venv, env_fn):
    ours, theirs = make_venv([env_fn] * 5, check_envs=True), DummyVecEnv([env_fn] * 5)
    ours.seed(3)
    theirs.seed(3)
    results = [(ours.reset(), theirs.reset())]
    for actions in np.random.default_rng(0).integers(2, size=(60, 5)):
        results.append((ours.step(actions), theirs.step(actions)))
        assert [info.pop("restarted") for info in results[-1][0][3]] == [False] * 5
    first, expected = results[0]
    assert data_equivalence(first, dict(expected) if isinstance(expected, dict) else expected, exact=True)
    for found, expected in results[1:]:  # Compared at the end, so that a view of shared memory would show.
        np.testing.assert_equal(found, expected)
    assert sum(found[2].sum() for found, _ in results[1:]) > 10


def test_large_observations_and_infos(make_venv):
    class Large(Probe):
        observation_space = gym.spaces.Box(0, 255, (256, 256, 3), np.uint8)

        def reset(self, **kwargs):
            return np.zeros((256, 256, 3), np.uint8), {}

        def step(self, action):
            return np.full((256, 256, 3), action, np.uint8), 0, False, False, {"blob": bytes(3_000_000)}

    venv = make_venv([Large] * 3)
    venv.reset()
    observations, _, _, infos = venv.step([1, 2, 3])
    assert [np.unique(image).tolist() for image in observations] == [[1], [2], [3]]
    assert len(infos[2]["blob"]) == 3_000_000
    assert venv.env_method("add", bytes(3_000_000), b"!", indices=0)[0][-2:] == b"\0!"


def test_attributes_methods_and_options(make_venv):
    venv = make_venv([lambda: CrashInjection(Probe())] * 3)
    venv.set_options([{"a": 1}, {}, {"c": 3}])
    venv.reset()
    assert [info["options"] for info in venv.reset_infos] == [{"a": 1}, None, {"c": 3}]
    venv.set_attr("level", 5, indices=[0, -1])
    assert venv.get_attr("level") == [5, 0, 5]
    assert venv.env_method("add", 1, b=2, indices=np.int64(1)) == [3]
    assert (venv.has_attr("level"), venv.has_attr("nothing")) == (True, False)
    assert (venv.env_is_wrapped(CrashInjection), venv.env_is_wrapped(Monitor)) == ([True] * 3, [False] * 3)
    assert [(context.worker_index, context.slot) for context in venv.get_attr("context")] == [(0, 0), (1, 1), (1, 2)]

    with pytest.raises(AttributeError, match="nothing"):
        venv.get_attr("nothing")
    with pytest.raises(AttributeError, match="action_masks"):
        venv.env_method("action_masks")
    with pytest.raises(TypeError, match="unsupported operand"):
        venv.env_method("add", 1, "one")
    with pytest.raises(EnvFailedError, match="left and right"):
        venv.env_method("raise_unpicklable")
    with pytest.raises(ArgumentError, match="cannot be sent"):
        venv.set_attr("level", threading.Lock())
    with pytest.raises(ArgumentError, match="out of range"):
        venv.get_attr("level", 3)
    assert sum(venv.health.restarts.values()) == 0  # The caller's mistakes are not the env's faults.

    venv.step_async(np.zeros(3, int))
    assert venv.get_attr("level") == [5, 0, 5]
    assert venv.step_wait()[0][:, 2].tolist() == [1, 1, 1]


@pytest.mark.parametrize("start_method", START_METHODS)
def test_workers_load_no_torch_and_share_no_random_numbers(make_venv, start_method):
    venv = VecMonitor(make_venv([Probe] * 2, start_method=start_method, check_envs=True))
    assert venv.env_method("loaded", "torch", "stable_baselines3", "numpy") == [["numpy"]] * 2
    assert len(set(venv.env_method("global_draw"))) == 2


def test_an_id_registered_at_run_time_is_known_in_the_workers(make_venv, monkeypatch):
    spec = gym.envs.registration.EnvSpec("Late-v0", lambda **kwargs: Probe(**kwargs), kwargs={"length": 17})
    monkeypatch.setitem(gym.registry, "Late-v0", spec)
    assert make_venv([lambda: gym.make("Late-v0")]).get_attr("length") == [17]


def test_calls_out_of_order(make_venv):
    venv = make_venv([Probe] * 2)
    with pytest.raises(UsageError, match="reset"):
        venv.step([0, 0])
    venv.reset()
    with pytest.raises(UsageError, match="step_async"):
        venv.step_wait()
    with pytest.raises(ArgumentError, match="each of the 2 envs"):
        venv.step([0])
    venv.step_async([0, 0])  # As after Ctrl-C: the agent never sees this step, so its episodes cannot go on.
    assert [info["restarted"] for info in venv.step([0, 0])[3]] == [True, True]
    assert venv.step([0, 0])[0][:, 2].tolist() == [1, 1]
    venv.close()
    with pytest.raises(UsageError, match="closed"):
        venv.reset()


@pytest.mark.parametrize(
    ("env_fns", "arguments", "message"),
    [
        ([], {}, "one function for each env"),
        (Probe, {}, "one function for each env"),
        ([Probe()], {}, "Pass a function"),
        ([partial(Probe, threading.Lock())], {}, "cannot be sent"),
        ([Probe], {"on_failure": "restrat"}, "Did you mean 'restart'"),
        ([Probe], {"step_timeout_s": 0}, "more than 0 seconds"),
        ([Probe], {"n_workers": 0}, "1 or more"),
        ([Probe], {"start_method": "thread"}, "Choose from: .*spawn"),
        ([Probe, MaskedDict], {}, "same spaces"),
    ],
)
def test_bad_arguments(env_fns, arguments, message):
    with pytest.raises(ArgumentError, match=message):
        ResilientVecEnv(env_fns, **arguments)
