"""Faults and restarts of a whole Gymnasium vector env."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from gym_exec.errors import ArgumentError, UsageError
from gym_exec.wrappers import AutoRestart, EnvFailedError, SimulatedCrash, VectorAutoRestart, VectorCrashInjection
from tests.resilience.envs import Probe, Scripted

ACTIONS, ALL = np.zeros(3, int), [True] * 3
NEXT, SAME, DISABLED = AutoresetMode


def probes(mode=NEXT, lengths=(9, 9, 9), **faults):
    def probe(length):  # SyncVectorEnv does not copy a final observation out of an env's buffer.
        return gym.wrappers.TransformObservation(Probe(length), np.copy, None)

    envs = SyncVectorEnv([partial(probe, length) for length in lengths], copy=False, autoreset_mode=mode)
    return VectorCrashInjection(envs, **faults)


def lives_and_clocks(observations):
    return np.stack(list(observations))[:, 1:].tolist()


@pytest.mark.parametrize("kind", ["raise", "nan"])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_failed_step_cuts_every_env_and_the_next_episodes_begin_as_the_mode_says(mode, kind):
    envs = VectorAutoRestart(partial(probes, mode, after_steps=2, kind=kind), crash_reward=-3)
    assert not envs.reset()[1]["restarted"].any()
    assert not any(envs.step(ACTIONS)[4]["restarted"].any() for _ in range(2))
    observations, rewards, terminated, truncated, info = envs.step(ACTIONS)
    assert (rewards.tolist(), terminated.any(), truncated.tolist()) == ([-3] * 3, False, ALL)
    assert (info["restarted"].tolist(), envs.restarts) == (ALL, 1)
    last, last_info = (info["final_obs"], info["final_info"]) if mode is SAME else (observations, info)
    assert lives_and_clocks(last) == [[0, 2]] * 3
    assert (last_info["t"].tolist(), last_info["restarted"].tolist()) == ([2] * 3, ALL)
    if mode is NEXT:
        observations, *rest, info = envs.step(ACTIONS)
        assert not np.any([*rest, info["restarted"]])
    elif mode is DISABLED:
        with pytest.raises(UsageError, match="autoreset is disabled"):
            envs.step(ACTIONS)
        observations, _ = envs.reset(options={"reset_mask": truncated})
    assert lives_and_clocks(observations) == [[1, 0]] * 3
    assert lives_and_clocks(envs.step(ACTIONS)[0]) == [[1, 1]] * 3


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.usefixtures("no_backoff")
def test_through_many_faults_every_real_step_follows_the_one_before(mode):
    faults = {"p_step": 0.05, "p_reset": 0.2, "kind": ["raise", "nan"]}
    envs = VectorAutoRestart(partial(probes, mode, (2, 3, 7), **faults))
    before, ended, real = envs.reset(seed=0)[0].copy(), np.zeros(3, bool), 0
    for _ in range(1000):
        observations, rewards, terminated, truncated, info = envs.step(ACTIONS)
        only_resets, ended, after = ended & (mode is NEXT), terminated | truncated, observations.copy()
        if mode is SAME and ended.any():
            after[ended] = np.stack(info["final_obs"][ended])
        is_real = ~only_resets & ~info["restarted"]
        assert (after[is_real] - before[is_real] == [0, 0, 1]).all()
        assert (rewards == is_real).all()
        assert (truncated == info["restarted"]).all()
        real += is_real.sum()
        before = observations.copy()
        if mode is DISABLED and ended.any():
            before[ended] = envs.reset(options={"reset_mask": ended.copy()})[0][ended]
    assert envs.restarts > 40
    assert real > 1500


def test_without_faults_nothing_changes():
    plain, wrapped = gym.make_vec("CartPole-v1", 3), VectorAutoRestart(gym.make_vec("CartPole-v1", 3))
    np.testing.assert_array_equal(plain.reset(seed=1)[0], wrapped.reset(seed=1)[0])
    for _ in range(50):
        np.testing.assert_equal(plain.step(ACTIONS)[:4], wrapped.step(ACTIONS)[:4])


def test_an_env_from_make_vec_is_rebuilt_from_its_spec_with_new_seeds_that_replay():
    def first_observations(seed):
        envs = VectorAutoRestart(gym.make_vec("CartPole-v1", 3, "sync", max_episode_steps=7))
        found = [envs.reset(seed=seed)[0]]
        for _ in range(2):
            assert envs.step(ACTIONS + 5)[4]["restarted"].all()  # CartPole raises at such an action
            found.append(envs.step(ACTIONS)[0])
        assert envs.unwrapped.envs[0].spec.max_episode_steps == 7
        return np.array(found)[..., 0].ravel().tolist()

    assert first_observations(7) == first_observations([7, 8, 9])
    assert len(set(first_observations(7) + first_observations(20))) == 18


def test_a_new_env_gets_the_options_of_the_last_reset():
    envs = VectorAutoRestart(partial(probes, SAME, after_steps=0))
    envs.reset(options={"level": 4})
    assert envs.step(ACTIONS)[4]["options"]["level"].tolist() == [4] * 3


@pytest.mark.parametrize("kind", ["raise", "kill"])
@pytest.mark.filterwarnings("ignore")
def test_the_failure_of_an_async_worker_is_survived_and_leaves_no_process(kind):
    before = set(psutil.Process().children())
    functions = [Probe, partial(Scripted, "step", kind, slots=[0]), Probe]
    with closing(VectorAutoRestart(lambda: AsyncVectorEnv(functions, shared_memory=False, context="fork"))) as envs:
        envs.reset()
        assert envs.step(ACTIONS)[4]["restarted"].all()
        assert lives_and_clocks([envs.step(ACTIONS) for _ in range(2)][-1][0]) == [[1, 1]] * 3
        assert len(set(psutil.Process().children()) - before) == 3
    assert not set(psutil.Process().children()) - before


def test_the_flags_of_an_auto_restart_inside_stay():
    functions = [partial(AutoRestart, partial(Scripted, "step", "raise"), worker_index=index) for index in range(3)]
    envs = VectorAutoRestart(lambda: SyncVectorEnv(functions))
    envs.reset()
    assert (envs.step(ACTIONS)[4]["restarted"].tolist(), envs.restarts) == ([False, True, False], 0)


@pytest.mark.usefixtures("no_backoff")
@pytest.mark.parametrize(("limit", "message", "restarts"), [(None, "12 times in a row", 11), (2, "max_restarts=2", 2)])
def test_it_gives_up_by_the_rules_of_auto_restart(limit, message, restarts):
    envs = VectorAutoRestart(partial(probes, p_reset=1), max_restarts=limit)
    with pytest.raises(EnvFailedError, match=message) as caught:
        envs.reset()
    assert (type(caught.value.__cause__), envs.restarts) == (SimulatedCrash, restarts)


def test_the_callers_mistakes_restart_nothing():
    envs = VectorAutoRestart(probes)
    with pytest.raises(UsageError, match="reset"):
        envs.step(ACTIONS)
    for arguments in ({"seed": -1}, {"seed": [1, 2]}, {"options": {"reset_mask": np.ones(2, bool)}}):
        with pytest.raises(ArgumentError):
            envs.reset(**arguments)
    with pytest.raises(UsageError, match="first reset must reset every env"):
        envs.reset(options={"reset_mask": np.arange(envs.num_envs) == 0})
    envs.reset()
    with pytest.raises(ArgumentError, match="chooses no env"):
        envs.reset(options={"reset_mask": np.zeros(envs.num_envs, bool)})
    assert envs.restarts == 0
    for given, message in ((probes(), "cannot be rebuilt"), (Probe, "must return a gymnasium VectorEnv"), (3, "got 3")):
        with pytest.raises(ArgumentError, match=message):
            VectorAutoRestart(given)
    with pytest.raises(ArgumentError, match="not Probe"):
        VectorCrashInjection(Probe())


def test_injected_nan_spoils_one_row_of_a_copy_on_a_schedule_that_replays():
    def spoilt_rows(seed):
        envs = probes(lengths=[999] * 3, p_step=0.3, kind="nan")
        envs.reset(seed=seed)
        steps = [envs.step(ACTIONS) for _ in range(100)]
        assert np.isfinite(envs.unwrapped._observations).all()
        assert all((np.isnan(step[0]).all(axis=1) == np.isnan(step[1])).all() for step in steps)
        return [tuple(np.flatnonzero(np.isnan(step[1])).tolist()) for step in steps]

    assert spoilt_rows(0) == spoilt_rows(0) != spoilt_rows(1)
    assert set(spoilt_rows(0)) == {(), (0,), (1,), (2,)}


@pytest.mark.parametrize(("last", "is_cut"), [(1e30, False), (1e60, True), (np.nan, True)])
def test_a_final_observation_is_checked_as_any_other(last, is_cut):
    def make():  # Its episode's only step gives a float64, in a space of float32.
        return gym.wrappers.TransformObservation(Probe(1), lambda x: np.full(3, last if x[2] else 0.0), None)

    envs = VectorAutoRestart(lambda: SyncVectorEnv([make] * 3, autoreset_mode=SAME))
    envs.reset()
    assert envs.step(ACTIONS)[4]["restarted"].tolist() == [is_cut] * 3
