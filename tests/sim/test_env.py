import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

import gym_exec
from gym_exec.errors import ArgumentError, UsageError
from tests.sim.support import linux_only, make, raw, served


@pytest.mark.parametrize("simulator", ["bundled", "corridor", "served"])
def test_both_env_checkers_pass(simulator, request):
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    commands = {"bundled": None, "served": served("FrozenLake-v1")}
    command = commands[simulator] if simulator in commands else [request.getfixturevalue(simulator)]
    with make(command) as env, warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped)
        check_for_sb3(env.unwrapped)


def test_an_even_pace_costs_the_bundled_simulator_its_closed_form():
    with gym.make("ExternalSim-v0") as env:
        env.reset(seed=3)
        steps = [env.step(np.zeros(1, np.float32)) for _ in range(20)]
    moves = np.random.default_rng(3).normal(0, 1, 20)
    shortfall = 20 * 100 * 0.05**2 - moves @ (1 - np.arange(1, 21) / 20)
    assert [step[2] for step in steps] == [False] * 19 + [True]
    assert steps[-1][4]["shortfall_bps"] == pytest.approx(shortfall)
    assert sum(step[1] for step in steps) == pytest.approx(-shortfall)


def test_spaces_declared_in_c_arrive(probe):
    with make([probe, "nested"]) as env:
        assert env.action_space == spaces.MultiDiscrete([2, 3])
        assert list(env.observation_space.items()) == [
            ("seed", spaces.Box(0, 2**64 - 1, (1,), np.uint64)),
            ("clock", spaces.Discrete(1000)),
            ("picture", spaces.Box(0, 255, (2, 3), np.uint8)),
            ("arm", spaces.Dict(echo=spaces.Box(np.array([-5, 0]), np.array([5, 1000]), dtype=np.int16))),
        ]


def test_seeds_options_actions_masks_and_info_cross(probe):
    with make([probe]) as env:
        first, info = env.reset(seed=2**64 - 1, options={"a": np.int64(1)})
        assert first["seed"].tolist() == [2**64 - 1]
        assert info.pop("action_mask").tolist() == [1, 1, 0, 1, 1]
        assert info == {"steps": 0.0, "options_size": len('{"a": 1}')}
        assert env.unwrapped.action_masks().tolist() == [True, True, False, True, True]

        observation, *rest = env.step([1, 2])
        assert observation["echo"].tolist() == [1, 2]
        assert rest[3].pop("action_mask").tolist() == [1, 1, 1, 0, 1]
        assert rest == [12.5, False, False, {"steps": 1.0, "options_size": 8.0}]
        assert env.unwrapped.action_masks().tolist() == [True, True, True, False, True]
        assert env.step([0, 0])[4]["bonus"] == 0.25
        assert env.step([0, 0])[2:4] == (True, False)
        assert not first["picture"].any(), "an observation is a view of the shared memory"
        assert env.reset()[1]["options_size"] == 0


def test_only_a_first_unseeded_reset_gets_entropy(probe):
    with make([probe]) as one, make([probe]) as other:
        seed = int(one.reset()[0]["seed"][0])
        assert seed != other.reset()[0]["seed"][0]
        assert one.reset()[0]["seed"][0] == seed + 1000


@linux_only
def test_a_simulator_written_from_the_protocol_page_works_past_the_wrap_of_the_turn_counter():
    with make(raw()) as env:
        env.reset()
        for turn in range(300):
            observation, reward, *_ = env.step(turn % 10)
            assert (observation[0], reward) == (10 * (turn % 10), -(turn % 10))


def test_unfit_input_is_refused_and_the_episode_goes_on(probe):
    with make([probe]) as env:
        with pytest.raises(UsageError, match="Call reset first"):
            env.unwrapped.step([0, 0])
        env.reset(seed=0)
        for action, problem in [
            ([0, 3], "holds 3, which is not a whole number from 0 to 2"),
            ([-1, 0], "holds -1"),
            ([0.5, 0], "holds 0.5"),
            ([np.nan, 0], "holds nan"),
            (1, r"shape \(\), not \(2,\)"),
            ("up", "not an array of numbers"),
            ([[0], [0, 1]], "not an array of numbers"),
        ]:
            with pytest.raises(ArgumentError, match=problem):
                env.step(action)
        for arguments in [{"seed": -1}, {"seed": 2**64}, {"options": {"f": print}}, {"options": {"x": "y" * 70_000}}]:
            with pytest.raises(ArgumentError):
                env.reset(**arguments)
        assert env.step(np.array([[1.0, 1.0]]))[4]["steps"] == 1


def test_continuous_actions_refuse_nan_and_have_no_masks():
    with make() as env:
        env.reset()
        with pytest.raises(ArgumentError, match="holds NaN"):
            env.step([np.nan])
        with pytest.raises(UsageError, match="Only discrete actions"):
            env.unwrapped.action_masks()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"command": []}, "Pass a program"),
        ({"command": ["no-such-simulator"]}, "Cannot run 'no-such-simulator'"),
        ({"command": "echo a; echo b"}, "does not go through a shell"),
        ({"timeout_s": float("inf")}, "timeout_s"),
        ({"timeout_s": 0}, "timeout_s"),
        ({"environ": ["A=1"]}, "Pass a dict"),
        ({"timeout": 5}, "Did you mean 'timeout_s'"),
        ({"address": "localhost:80"}, "is not an address"),
        ({"address": "tcp:0:short"}, "is not an address"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        make(**arguments)


def test_a_missing_folder_is_not_blamed_on_the_command(tmp_path):
    with pytest.raises(ArgumentError, match=r"cwd is .*absent.* not a folder"):
        gym.make("ExternalSim-v0", cwd=tmp_path / "absent")


def test_many_agents_point_to_the_vector_env(probe):
    with pytest.raises(ArgumentError, match=r"has 4 agents.*make_vec"):
        make([probe, "none", 0, 4])


def test_the_env_can_be_pickled_and_rebuilt_from_json(corridor):
    with gym.make("ExternalSim-v0", command=[corridor], timeout_s=30) as env:
        expected = env.reset(seed=5)[0]
        for copy in (pickle.loads(pickle.dumps(env.unwrapped)), gym.make(EnvSpec.from_json(env.spec.to_json()))):
            with copy:
                assert copy.unwrapped.pid != env.unwrapped.pid
                assert copy.reset(seed=5)[0] == expected


def test_a_closed_env_says_so_and_a_dropped_one_ends_its_simulator(corridor):
    env = make([corridor])
    env.close()
    env.close()
    with pytest.raises(UsageError, match="closed"):
        env.reset()
    pid = make([corridor]).unwrapped.pid
    gc.collect()
    assert not psutil.pid_exists(pid)


def test_ctrl_c_in_a_step_leaves_the_two_sides_in_step(corridor):
    with make([corridor]) as env:
        expected = env.reset(seed=1)[0]
        os.kill(env.unwrapped.pid, signal.SIGSTOP)
        timer = threading.Timer(0.5, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            while True:
                env.step(1)
        signal.signal(signal.SIGINT, handler)
        os.kill(env.unwrapped.pid, signal.SIGCONT)
        assert env.reset(seed=1)[0] == expected
        assert env.step(1)[0] == pytest.approx(expected + 0.1)


def test_the_simulator_outlives_the_thread_that_launched_it_and_a_forked_child():
    script = """
import os, sys, threading, gymnasium as gym, gym_exec
envs = []
thread = threading.Thread(target=lambda: envs.append(gym.make("ExternalSim-v0")))
thread.start()
thread.join()
if os.fork() == 0:
    sys.exit()
os.wait()
print(envs[0].reset()[0][1], sorted({"torch", "numba", "pandas"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "1.0 []\n"


def test_an_unknown_argument_is_a_type_error_in_pythons_own_words():
    for create in (gym.make, gym.make_vec, gym_exec.make_sb3_env):
        with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'"):
            create("ExternalSim-v0", frameskip=1)
