import os
import signal
from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from gym_exec import make_sb3_env
from gym_exec.callbacks import FaultCallback
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.sim import ProtocolError, SimulatorExited
from gym_exec.wrappers import AutoRestart, EnvFailedError
from tests.programs import ROOT
from tests.sim.envs import serving
from tests.sim.support import make, served, unmasked


def sb3(n_envs, command, **kwargs):
    return closing(make_sb3_env("ExternalSim-v0", n_envs, command=command, quiet=True, **kwargs))


def restarting(command, mode, n_envs=4, **kwargs):
    arguments = {"autoreset_mode": mode, "on_failure": "restart", "quiet": True, **kwargs}
    return closing(gym.make_vec("ExternalSim-v0", n_envs, command=command, **arguments))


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
        assert info["action_mask"].tolist() == envs.action_masks().tolist()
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
                if "episode" in expected_info:
                    assert info["episode"].pop("t") > 0 < expected_info["episode"].pop("t")
                np.testing.assert_equal(unmasked(info), {**expected_info, "restarted": False})
                if "terminal_observation" in info:
                    truncations.add(info["TimeLimit.truncated"])
        assert truncations == {True, False}


@pytest.mark.filterwarnings("error:.*Monitor")
def test_evaluate_policy_sees_raw_returns_of_whole_episodes_through_vec_normalize(probe):
    """A step pays 11.5, and an episode has 3. Each launch dies in its second episode."""
    policy = SimpleNamespace(predict=lambda *_, **__: (np.ones((1, 2), int), None))
    with sb3(1, [probe, "kill", 5], on_failure="restart") as venv:
        played = evaluate_policy(policy, VecNormalize(venv, norm_obs=False), 3, return_episode_rewards=True)
        assert (played, venv.restarts) == (([34.5] * 3, [3] * 3), 2)


SELF_RESTARTING = serving("AutoRestart(lambda: CrashInjection(Slider(), after_steps=2))")


@pytest.mark.parametrize("on_failure", ["raise", "restart"])
def test_a_served_envs_own_cut_step_is_one_in_the_vec_env(on_failure):
    with sb3(1, SELF_RESTARTING, on_failure=on_failure, cwd=ROOT) as venv:
        venv.reset()
        infos = [venv.step(np.ones(1, int))[3][0] for _ in range(4)]
        assert [info["restarted"] is True for info in infos] == [False, False, True, False]
        assert (infos[2]["terminal_observation"].tolist(), "episode" in infos[2], venv.restarts) == ([2, 4], False, 0)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_served_envs_own_cut_step_is_one_in_gymnasiums_vector_env(mode):
    with restarting(SELF_RESTARTING, mode, 1, cwd=ROOT) as envs:
        envs.reset()
        infos = [envs.step([1])[4] for _ in range(4)]
    assert [info["restarted"].tolist() for info in infos] == [[False], [False], [True], [False]]
    assert infos[2].get("final_info", infos[2])["restarted"].all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("maker", "monitor", "record"),
    [
        (gym.make, Monitor, "episode_lengths"),
        (gym.make, gym.wrappers.RecordEpisodeStatistics, "length_queue"),
        (gym.make_vec, gym.wrappers.vector.RecordEpisodeStatistics, "length_queue"),
        (make_sb3_env, VecMonitor, "episode_count"),
    ],
)
@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_no_monitor_counts_a_served_envs_own_cut_episode(maker, monitor, record):
    with closing(monitor(maker("ExternalSim-v0", command=SELF_RESTARTING, cwd=ROOT, quiet=True))) as env:
        env.reset()
        info = [env.step(1 if maker is gym.make else np.ones(1, int))[-1] for _ in range(3)][-1]
        info = info[0] if maker is make_sb3_env else info
        assert np.asarray(info["restarted"]).item() is True
        assert "episode" not in info
        assert not getattr(env, record)


def test_no_monitor_counts_an_episode_that_a_relaunch_cut(probe):
    with restarting([probe], "NextStep", 1) as bare:
        envs = gym.wrappers.vector.RecordEpisodeStatistics(bare)
        envs.reset()
        os.kill(bare.pids[0], signal.SIGKILL)
        assert envs.step(np.ones((1, 2), int))[4]["restarted"].all()
        assert not envs.length_queue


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
            assert unmasked(info) == {"steps": 1, "options_size": 0, "restarted": True, "TimeLimit.truncated": True}
        assert venv.step(np.ones((2, 2), int))[3][0]["restarted"] is False
        assert venv.restarts == 1


def test_a_cut_step_keeps_info_keys_that_the_new_simulator_has_not_named():
    with sb3(1, served("tests.sim.envs:Diary-v0"), on_failure="restart", cwd=ROOT) as venv:
        venv.reset()
        venv.step(np.array([3]))
        os.kill(venv.pids[0], signal.SIGKILL)
        (info,) = venv.step(np.array([1]))[3]
    assert (info["restarted"], info["saw_3"]) == (True, 30)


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
        model = MaskablePPO("MultiInputPolicy", venv, n_steps=16, n_epochs=1, seed=0).learn(128, callback)
        assert {episode["l"] for episode in model.ep_info_buffer} == {3, 4, 5, 6}  # whole episodes only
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


def test_attributes_and_reset_infos_behave_as_dummy_vec_envs(probe):
    arguments = {"command": [probe], "quiet": True}
    dummy = DummyVecEnv([lambda: gym.make("ExternalSim-v0", **arguments)])
    with closing(dummy), sb3(1, [probe]) as venv:
        for name in ("spec", "pid", "action_masks", "render_mode", "metadata", "action_space", "absent"):
            assert venv.has_attr(name) == dummy.has_attr(name) == (name != "absent")
        assert venv.get_attr("spec")[0].kwargs == dummy.get_attr("spec")[0].kwargs == arguments
        assert venv.get_attr("pid", -1) == venv.pids
        for env in (dummy, venv):
            assert env.reset_infos == [{}]
            with pytest.raises(IndexError):
                env.get_attr("render_mode", [1])
            env.set_options({"a": 1})
            env.reset()
        for _ in range(4):
            np.testing.assert_equal(venv.reset_infos, dummy.reset_infos)
            for env in (dummy, venv):
                env.step(np.ones((1, 2), int))
        assert venv.reset_infos[0]["options_size"] == 0


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_gymnasiums_vector_env_cuts_the_agents_of_a_dead_simulator_only(probe, mode):
    actions, dead = np.ones((4, 2), int), [False, False, True, True]
    with restarting([probe], mode, n_simulators=2) as envs:
        assert not envs.reset(seed=0)[1]["restarted"].any()
        envs.step(actions)[0]["clock"][:] = 99  # The caller may edit what it is given.
        os.kill(envs.pids[1], signal.SIGKILL)
        observation, rewards, terminated, truncated, info = envs.step(actions)
        assert (rewards.tolist(), truncated.tolist(), info["restarted"].tolist()) == ([11.5, 11.5, 0, 0], dead, dead)
        assert (terminated.any(), envs.restarts) == (False, 1)
        if mode == "SameStep":
            assert [final and final["clock"] for final in info["final_obs"]] == [None, None, 1, 1]
            assert info["final_info"]["restarted"].tolist() == dead
            assert info["final_info"]["steps"].tolist() == [0, 0, 1, 1]
        else:
            assert observation["clock"].tolist() == info["steps"].tolist() == [2, 2, 1, 1]
            after = envs.step(actions) if mode == "NextStep" else envs.reset(options={"reset_mask": truncated})
            observation = after[0]
            assert not after[-1]["restarted"].any()
        assert observation["clock"][2:].tolist() == [0, 0]
        assert len({0, 1, 2, 3, *observation["seed"][2:, 0].tolist()}) == 6
        assert envs.step(actions)[1][2:].tolist() == [11.5, 11.5]


def test_an_agent_that_was_only_to_be_reset_is_not_cut(probe):
    with restarting([probe, "nan", 1, 2], "NextStep", 2) as envs:
        envs.reset(seed=0)
        assert envs.step(np.ones((2, 2), int))[4]["restarted"].all()
    with restarting([probe], "NextStep", 2) as envs:
        envs.reset(seed=0)
        assert [envs.step(np.ones((2, 2), int)) for _ in range(3)][-1][2].tolist() == [True, False]
        os.kill(envs.pids[0], signal.SIGKILL)
        observation, _, _, truncated, info = envs.step(np.ones((2, 2), int))
        assert observation["clock"].tolist() == [0, 3]
        assert truncated.tolist() == info["restarted"].tolist() == [False, True]


def test_a_death_in_a_partial_reset_cuts_the_other_agents_on_their_next_step(probe):
    with restarting([probe], "Disabled", 2) as envs:
        envs.reset(seed=0)
        envs.step(np.ones((2, 2), int))
        os.kill(envs.pids[0], signal.SIGKILL)
        assert envs.reset(options={"reset_mask": np.array([True, False])})[0]["clock"].tolist() == [0, 1]
        observation, _, _, truncated, info = envs.step(np.ones((2, 2), int))
        assert (observation["clock"].tolist(), truncated.all(), info["restarted"].all()) == ([0, 1], True, True)
    with pytest.raises(UsageError, match="closed"):
        envs.reset()
