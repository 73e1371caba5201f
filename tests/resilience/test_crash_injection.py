import signal
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from gym_exec import GymExecError
from gym_exec.wrappers import AutoRestart, CrashInjection, SimulatedCrash
from tests.resilience.envs import MaskedDict, Probe, cartpole


def crash_times(env, n_steps):
    """The calls of ``step`` that raised or were cut."""
    env.reset(seed=0)
    times = []
    for t in range(n_steps):
        try:
            if env.step(0)[4].get("restarted"):
                times.append(t)
                env.reset()
        except SimulatedCrash:
            times.append(t)
    return times


def test_the_message_says_that_the_crash_is_simulated():
    with pytest.raises(SimulatedCrash, match=r"^Simulated env crash in reset"):
        CrashInjection(Probe(), p_reset=1).reset()


def test_after_steps_lets_that_many_succeed_and_counts_again():
    assert crash_times(CrashInjection(Probe(), after_steps=3), 12) == [3, 7, 11]


def test_after_steps_counts_across_episodes():
    env = CrashInjection(Probe(), after_steps=2)
    for _ in range(2):
        env.reset()
        env.step(0)
    with pytest.raises(SimulatedCrash):
        env.step(0)


def test_a_range_includes_both_ends():
    times = crash_times(CrashInjection(Probe(), after_steps=(2, 4), seed=0), 300)
    assert set(np.diff(times) - 1) == {2, 3, 4}


def test_faults_come_at_the_given_rate():
    assert len(crash_times(CrashInjection(Probe(), p_step=0.1, seed=0), 10_000)) == pytest.approx(1000, abs=90)  # 3 σ


@pytest.mark.parametrize("seed", [5, None])
def test_the_schedule_replays_but_does_not_repeat_after_a_rebuild(seed, no_backoff):
    def run(worker_index=0):
        env = AutoRestart(lambda: CrashInjection(Probe(), p_step=0.1, seed=seed), worker_index=worker_index)
        return crash_times(env, 300)

    assert run() == run()
    assert len(set(np.diff(run()))) > 5
    assert run() != run(worker_index=1)


def test_the_envs_own_random_numbers_are_left_alone():
    plain, wrapped = MaskedDict(), CrashInjection(MaskedDict(), p_step=0.5, p_reset=0.5, kind="stall", stall_s=0)
    plain.reset(seed=3)
    wrapped.reset(seed=3)
    for _ in range(20):
        assert (plain.step(0)[0]["noise"] == wrapped.step(0)[0]["noise"]).all()


def test_only_the_chosen_workers_fail():
    envs = [AutoRestart(cartpole(after_steps=2, workers=[1]), worker_index=index) for index in range(3)]
    assert [crash_times(env, 6) for env in envs] == [[], [2, 5], []]


def test_nan_spoils_the_floats_and_the_reward():
    env = CrashInjection(MaskedDict(), p_step=1, kind="nan")
    env.reset(seed=0)
    observation, reward, *_ = env.step(0)
    assert np.isnan(observation["noise"]).all()
    assert np.isnan(reward)
    assert observation["bits"].sum() == 1


def test_nan_in_the_reset_of_an_integer_env_reaches_the_next_reward():
    env = CrashInjection(gym.make("FrozenLake-v1"), p_reset=1, kind="nan")
    assert env.reset(seed=0)[0] == 0
    assert np.isnan(env.step(0)[1])


def test_slow_starts_and_stalls_sleep_and_then_go_on(monkeypatch):
    sleeps = []
    monkeypatch.setattr(time, "sleep", sleeps.append)
    env = CrashInjection(Probe(), p_step=1, kind="stall", stall_s=7, start_delay_s=30)
    env.reset()
    assert env.step(0)[1] == 1
    assert sleeps == [30, 7]


@pytest.mark.parametrize(("kind", "number"), [("kill", signal.SIGKILL), ("segfault", signal.SIGSEGV)])
def test_kill_and_segfault_end_the_process(kind, number):
    code = f"from tests.resilience.envs import fail; fail({kind!r})"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -number


@pytest.mark.filterwarnings("ignore:.*(different from the unwrapped|infinity)")
def test_the_stack_follows_the_api_and_is_rebuilt_from_json():
    env = AutoRestart(cartpole(after_steps=(np.int64(500), 900), workers=range(2), seed=np.int64(1)), max_restarts=4)
    check_env(env, skip_render_check=True)
    assert gym.make(EnvSpec.from_json(env.spec.to_json())).spec == env.spec


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"p_step": 5}, "between 0 and 1"),
        ({"p_reset": float("nan")}, "finite"),
        ({"kind": "segfalt"}, "Did you mean 'segfault'"),
        ({"kind": []}, "is not known"),
        ({"after_steps": (9, 2)}, "a pair"),
        ({"after_steps": 2.5}, "whole number"),
        ({"workers": [-1]}, "whole number"),
        ({"stall_s": -1}, "seconds"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message) as caught:
        CrashInjection(Probe(), **arguments)
    assert isinstance(caught.value, GymExecError)
