"""Ctrl-C at every single instruction of a call, in turn. The next call must work, and at once."""

import itertools
import sys
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import gym_exec
from tests.programs import ROOT
from tests.sim.support import in_python, served

PACKAGE = str(Path(gym_exec.__file__).parent)
QUICK = {"timeout_s": 5, "connect_timeout_s": 60, "cwd": ROOT}
NAMING = """
if len(stepping) and sim.action[0]:
    sim.add_info(key := str(len(sim.info)))
    sim.info[key][:] = int(key)
"""


def interrupting_at(place, files):
    """A trace function that raises at the given instruction, counting only those in the package's ``files``."""
    seen = itertools.count()

    def count(frame, event, _):
        if event == "opcode" and next(seen) == place:
            raise KeyboardInterrupt
        return count

    def trace(frame, event, _):
        if not (frame.f_code.co_filename.startswith(PACKAGE) and frame.f_code.co_filename.endswith(files)):
            return None
        frame.f_trace_opcodes = True
        return count

    return trace


def interruptions(call, files=""):
    """Yield after each interrupted call, until one gets through because it has fewer instructions."""
    for place in itertools.count():
        before = sys.gettrace()
        sys.settrace(interrupting_at(place, files))
        try:
            call()
        except KeyboardInterrupt:
            pass
        else:
            assert place > 100
            return
        finally:
            sys.settrace(before)
        yield


@pytest.mark.parametrize("method", ["step", "reset"])
def test_a_single_env_answers_the_next_call_and_not_the_interrupted_one(probe, method):
    with gym.make("ExternalSim-v0", command=[probe], **QUICK).unwrapped as env:
        env.reset(seed=0)
        for _ in interruptions(lambda: env.step([1, 2]) if method == "step" else env.reset(seed=1)):
            assert env.step([0, 1])[1] == 1.5
            assert env.reset(seed=5)[0]["seed"] == 5


def test_an_interrupted_frame_is_not_taken_for_the_next_answer(probe):
    with gym.make("ExternalSim-v0", command=[probe, "frames"], render_mode="rgb_array", **QUICK).unwrapped as env:
        env.reset(seed=0)
        for _ in interruptions(env.render):
            assert env.step([0, 1])[1] == 1.5
            assert env.render()[0, 0, 1] == 1
            env.reset()


def test_an_info_key_that_is_named_in_the_interrupted_step_is_not_lost():
    command = in_python("Discrete(2), Discrete(2), spare_info=1000", NAMING)
    with gym.make("ExternalSim-v0", command=command, **QUICK).unwrapped as env:
        env.reset()
        for _ in interruptions(lambda: env.step(1), ("stream.py", "segment.py")):
            info = env.step(0)[4]
            del info["action_mask"]
            assert info == {str(number): number for number in range(len(info))}
        assert len(info) > 100


@pytest.mark.parametrize("on_failure", ["raise", "restart"])
def test_a_vector_env_never_steps_an_agent_whose_episode_ended_in_the_interrupted_step(probe, on_failure):
    actions = np.ones((2, 2), int)
    with closing(
        gym.make_vec("ExternalSim-v0", 2, command=[probe], n_simulators=2, on_failure=on_failure, **QUICK)
    ) as envs:

        def approach_the_end():  # Episodes last three steps.
            envs.reset(seed=0)
            assert [envs.step(actions) for _ in range(2)][-1][0]["clock"].tolist() == [2, 2]

        approach_the_end()
        for _ in interruptions(lambda: envs.step(actions)):
            assert set(envs.step(actions)[0]["clock"].tolist()) <= {0, 3}
            approach_the_end()
        assert envs.restarts == 0


@pytest.mark.parametrize("unread", [2, 3], ids=["within an episode", "at its end"])
def test_a_step_that_was_never_read_counts_in_its_own_episode(probe, unread):
    """A step pays 11.5, and an episode has 3."""
    actions, episodes = np.ones((1, 2), int), []
    with closing(gym_exec.make_sb3_env("ExternalSim-v0", command=[probe])) as venv:
        venv.reset()
        for step in range(1, 7):
            venv.step_async(actions)
            if step != unread and (episode := venv.step_wait()[3][0].get("episode")):
                episodes.append((episode["r"], episode["l"]))
    assert episodes == [(34.5, 3)] * (2 if unread == 2 else 1)


def test_a_vec_env_goes_on():
    with closing(
        gym_exec.make_sb3_env("ExternalSim-v0", 2, command=served("tests.sim.envs:Diary-v0"), **QUICK)
    ) as venv:
        venv.reset()
        for _ in interruptions(lambda: venv.step(np.array([4, 1]))):
            assert [info["saw_2"] for info in venv.step(np.array([2, 2]))[3]] == [20, 20]
