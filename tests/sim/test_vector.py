import os
import signal
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecMonitor

from gym_exec import make_sb3_env
from gym_exec._restart import EnvFailedError
from gym_exec.callbacks import FaultCallback
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.sim import ProtocolError, SimulatorExited
from gym_exec.wrappers import AutoRestart
from tests.sim.support import make, served


def sb3(n_envs, command, **kwargs):
    return closing(make_sb3_env("ExternalSim-v0", n_envs, command=command, quiet=True, **kwargs))


def test_the_c_header_resets_within_a_step_and_keeps_the_outcome(probe):
    with closing(gym.make_vec("ExternalSim-v0", 2, command=[probe], autoreset_mode="SameStep")) as envs:
        envs.reset(seed=[7, 20], options={"a": 1})
        steps = [envs.step([[1, 2], [0, 1]]) for _ in range(4)]
    observation, reward, terminated, truncated, info = steps[2]
    assert (reward.tolist(), terminated.tolist(), truncated.tolist()) == ([12.5, 1.5], [True, False], [False, False])
    assert (observation["clock"].tolist(), observation["seed"].tolist()) == ([0, 3], [[1007], [20]])
    assert (info["final_obs"][0]["clock"], info["final_obs"][1]) == (3, None)
    assert info["final_info"]["steps"].tolist() == [3, 0]
    assert info["options_size"].tolist() == [0, 8]
    assert steps[3][3].tolist() == [False, True]
    assert ["bonus" in step[4] for step in steps] == [False, True, False, False]


def test_by_default_an_ended_agent_resets_on_the_next_step(probe):
    with closing(gym.make_vec("ExternalSim-v0", 2, command=[probe])) as envs:
        with pytest.raises(UsageError, match="Call reset first"):
            envs.step([[0, 0], [0, 0]])
        envs.reset(seed=7, options={"a": 1})
        with pytest.raises(ArgumentError, match=r"shape \(2,\), not \(2, 2\)"):
            envs.step([0, 0])
        observation, reward, _, truncated, info = [envs.step([[1, 2], [0, 1]]) for _ in range(4)][-1]
        assert envs.action_masks()[:, 2:].tolist() == [[False, True, True], [True, False, True]]
    assert (observation["clock"].tolist(), observation["seed"].tolist()) == ([0, 4], [[1007], [8]])
    assert (reward.tolist(), truncated.tolist(), info["options_size"].tolist()) == ([0, 1.5], [False, True], [0, 8])


def test_a_simulator_with_a_fixed_number_of_agents_is_launched_as_often_as_needed(probe):
    with sb3(6, [probe, "none", 0, 2]) as venv:
        venv.seed(10)
        venv.set_options([{}, {"a": 1}, {"ab": 1}, {}, {}, {}])
        assert len(set(venv.pids)) == 3
        assert venv.reset()["seed"].ravel().tolist() == [10, 11, 12, 13, 14, 15]
        assert [info["options_size"] for info in venv.reset_infos] == [0, 8, 9, 0, 0, 0]
    with pytest.raises(ArgumentError, match="has 2 agents, and 5 were asked"):
        sb3(5, [probe, "none", 0, 2])
    with pytest.raises(ArgumentError, match="shared equally"):
        sb3(5, [probe], n_simulators=2)


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_the_vec_env_matches_dummy_vec_env():
    local = make_vec_env(lambda: gym.make("CartPole-v1", max_episode_steps=15), 3)
    with sb3(3, served("CartPole-v1", "--set", "max_episode_steps=15")) as remote:
        assert local.seed(4) == remote.seed(4)
        np.testing.assert_array_equal(local.reset(), remote.reset())
        truncations = set()
        for actions in np.random.default_rng(0).integers(2, size=(100, 3)):
            (*expected, expected_infos), (*found, infos) = local.step(actions), remote.step(actions)
            np.testing.assert_equal(found, expected)
            for expected_info, info in zip(expected_infos, infos, strict=True):
                expected_info.pop("episode", None)
                np.testing.assert_equal(info, {**expected_info, "restarted": False})
                if "terminal_observation" in info:
                    truncations.add(info["TimeLimit.truncated"])
        assert truncations == {True, False}


def test_by_default_a_death_is_raised(probe):
    with sb3(2, [probe, "kill"]) as venv:
        venv.reset()
        with pytest.raises(SimulatorExited):
            venv.step(np.zeros((2, 2), int))


@pytest.mark.parametrize("fault", ["kill", "error", "garbage", "nan", "hang"])
def test_a_failed_step_is_cut_with_the_last_good_observation(probe, fault):
    timeouts = {"timeout_s": 1, "connect_timeout_s": 60} if fault == "hang" else {}
    with sb3(2, [probe, fault, 2], on_failure="restart", **timeouts) as venv:
        venv.reset()
        venv.step(np.ones((2, 2), int))[0]["clock"][:] = 99  # The caller may edit what it is given.
        observation, rewards, dones, infos = venv.step(np.ones((2, 2), int))
        assert (observation["clock"].tolist(), rewards.tolist(), dones.tolist()) == ([0, 0], [0, 0], [True, True])
        for info in infos:
            assert info.pop("terminal_observation")["clock"] == 1
            assert info == {"steps": 1, "options_size": 0, "restarted": True, "TimeLimit.truncated": True}
        assert venv.step(np.ones((2, 2), int))[3][0]["restarted"] is False
        assert venv.restarts == 1


def test_a_relaunch_gets_new_reproducible_seeds_and_spares_other_simulators(probe):
    def run():
        with sb3(4, [probe], n_simulators=2, on_failure="restart") as venv:
            venv.seed(0)
            seeds = [venv.reset()["seed"].ravel().tolist()]
            for _ in range(2):
                os.kill(venv.pids[1], signal.SIGKILL)
                observation, rewards, _, infos = venv.step(np.ones((4, 2), int))
                assert [info["restarted"] for info in infos] == [False, False, True, True]
                assert rewards.tolist() == [11.5, 11.5, 0, 0]
                seeds.append(observation["seed"].ravel().tolist())
            assert observation["clock"].tolist() == [2, 2, 0, 0]
        return seeds

    seeds = run()
    assert len({seed for row in seeds for seed in row}) == 2 + 3 * 2
    assert run() == seeds


def test_a_simulator_that_comes_back_different_is_given_up_on(probe, corridor, tmp_path, monkeypatch):
    monkeypatch.setattr("gym_exec._restart.LONGEST_BACKOFF_S", 0.01)
    program = tmp_path / "simulator"
    program.symlink_to(probe)
    with sb3(1, [program], on_failure="restart") as venv:
        program.unlink()
        program.symlink_to(corridor)
        os.kill(venv.pids[0], signal.SIGKILL)
        with pytest.raises(EnvFailedError, match=r"12 times in a row.*must declare the same") as caught:
            venv.reset()
    assert isinstance(caught.value.__cause__, ProtocolError)


def test_maskable_ppo_trains_through_deaths_and_obeys_the_masks(probe):
    class Watch(FaultCallback):
        def _on_step(self):
            clocks, actions = self.model._last_obs["clock"], self.locals["actions"]
            assert (actions[:, 1] != clocks % 3).all()
            return super()._on_step()

    with sb3(4, [probe, "kill", 10], on_failure="restart") as venv:
        callback = Watch()
        MaskablePPO("MultiInputPolicy", VecMonitor(venv), n_steps=16, n_epochs=1, seed=0).learn(128, callback)
        assert (venv.restarts, callback.cut_steps) == (3, 3 * 4)


def test_auto_restart_relaunches_it(probe):
    with AutoRestart(make([probe, "kill", 2])) as env:
        env.reset(seed=0)
        pid = env.unwrapped.pid
        env.step([0, 0])
        observation, _, terminated, truncated, info = env.step([0, 0])
        assert (observation["clock"], terminated, truncated, info["restarted"]) == (1, False, True, True)
        assert env.reset()[0]["seed"][0] != 0
        assert env.step([1, 1])[1] == 11.5
        assert env.unwrapped.pid != pid
