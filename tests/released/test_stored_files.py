"""What release 0.1.0 stored opens whole. Its own code wrote the fixtures, and the values in expected.json."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import gym_exec
from gym_exec.callbacks import AMPCallback, resume
from gym_exec.experiments import OPD, SequenceExtractor
from gym_exec.vec import VecAMPReward
from gym_exec.wrappers import AMPReward, Discriminator, load_demos
from tests.training.support import record, run, run_without_charts

RELEASED = Path(__file__).with_name("0.1.0")
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
REFERENCE, POLICY = np.linspace(0, 1, 60).reshape(10, 2, 3), np.linspace(1, -2, 60).reshape(10, 2, 3)


def near(expected):
    return pytest.approx(expected, rel=1e-4, abs=1e-6)


def copy_of(name, tmp_path):
    return shutil.copytree(RELEASED / name, tmp_path / name)


def assert_same_numbers(found, released):
    """Later releases may add columns and policies."""
    old, new = (pd.read_csv(path, index_col="policy").select_dtypes("number") for path in (released, found))
    pd.testing.assert_frame_equal(new.loc[old.index, old.columns], old, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize(("name", "algorithm", "observations"), [("ppo", PPO, []), ("opd", OPD, ["recent_bars"])])
def test_a_checkpoint_and_its_snapshot_act_as_they_did(name, algorithm, observations):
    env = gym_exec.make_sb3_env("ExecOrder-v0", 4, bars_per_step=130, observations=observations)
    model = resume(RELEASED / name / "snapshots", env)
    observation = np.linspace(-1, 1, env.observation_space.shape[0], dtype=np.float32)
    assert (type(model), model.num_timesteps) == (algorithm, 128)
    assert isinstance(model.policy.features_extractor, SequenceExtractor) == (name == "opd")
    assert model.policy.optimizer.state
    assert model.predict(observation, deterministic=True)[0] == near(EXPECTED[name])
    assert gym_exec.load_snapshot(RELEASED / name / "snapshots").predict(observation)[0] == near(EXPECTED[name])


@pytest.mark.parametrize("name", ["ppo", pytest.param("opd", marks=pytest.mark.slow)])
def test_a_run_goes_on_from_its_checkpoint(name, tmp_path):
    folder = copy_of(name, tmp_path)
    run_without_charts("train", "--resume", "--steps", 192, "--out", folder)
    assert record(folder)["status"] == "done"
    assert record(folder)["validation"][0] == record(RELEASED / name)["validation"][0]
    # A run that started again would have written a snapshot of an earlier step as its third.
    assert sorted(path.name for path in folder.glob("snapshots/0*"))[2] == "000003-step-192"


@pytest.mark.parametrize("name", ["ppo", "opd"])
def test_a_run_scores_as_it_did(name, tmp_path):
    run("evaluate", copy_of(name, tmp_path), "--out", tmp_path / "again")
    assert_same_numbers(tmp_path / "again/summary.csv", RELEASED / name / "summary.csv")


def test_an_off_policy_checkpoint_brings_back_its_buffer_statistics_and_discriminator():
    settings = {"hidden": [4], "batch_size": 8, "gradient_steps": 2}
    styled = VecAMPReward(make_vec_env("Pendulum-v1", 1), RELEASED / "recorded.npz", discriminator=settings)
    env, callback = VecNormalize(styled), AMPCallback(every_steps=8)
    model = resume(RELEASED / "sac", env, callback=callback)
    assert model.predict(np.float32([1, 0, -1]), deterministic=True)[0] == near(EXPECTED["sac_action"])
    assert env.obs_rms.mean == near(EXPECTED["sac_mean"])
    assert model.replay_buffer.rewards[:20, 0] == near(EXPECTED["sac_rewards"])
    assert styled.discriminator.score(POLICY) == near(EXPECTED["sac_scores"])
    model.learn(10, callback, reset_num_timesteps=False)
    assert (model.num_timesteps, model.replay_buffer.size(), styled.discriminator.updates) == (30, 30, 3)


def test_a_sweep_is_reported_again_from_its_finished_trials(cli, tmp_path):
    folder = copy_of("sweep", tmp_path)
    for table in folder.glob("*.csv"):
        table.unlink()
    status, printed = cli("sweep", folder / "config.yaml", "--out", folder)
    assert (status, "of which 2 are finished" in printed) == (0, True)
    assert_same_numbers(folder / "summary.csv", RELEASED / "sweep/summary.csv")
    released = pd.read_csv(RELEASED / "sweep/trials.csv")
    pd.testing.assert_frame_equal(pd.read_csv(folder / "trials.csv")[released.columns], released)
    assert (folder / "report.html").stat().st_size


@pytest.mark.slow
def test_a_sweep_goes_on_with_new_trials_beside_the_released_ones(cli, tmp_path):
    folder = copy_of("sweep", tmp_path)
    status, printed = cli("sweep", folder / "config.yaml", "--out", folder, "--workers", 1, "--set", "sweep.seeds=2")
    assert (status, "of which 2 are finished" in printed) == (0, True)
    trials = pd.read_csv(folder / "trials.csv")
    assert trials["validation"].notna().tolist() == [True] * 4
    assert set(trials["trial"]) > set(pd.read_csv(RELEASED / "sweep/trials.csv")["trial"])


def test_a_discriminator_scores_and_goes_on_learning_as_it_would_have():
    discriminator = Discriminator.load(RELEASED / "discriminator.npz")
    assert (discriminator.names, discriminator.updates) == (("a", "b", "c"), 1)
    assert discriminator.score(POLICY) == near(EXPECTED["scores"])
    assert discriminator.update(REFERENCE) == near(EXPECTED["next_update"])  # from its own replay buffer and generator
    assert discriminator.score(POLICY) == near(EXPECTED["scores_after_it"])  # with its optimiser's moments


def test_demonstrations_keep_their_names_weights_times_and_loops():
    demos = load_demos(RELEASED / "timed.npz")
    assert demos.names == ("x", "y")
    assert [episode.tolist() for episode in demos.episodes] == [[[0, 1], [2, 3], [4, 5]], [[6, 7], [8, 9]]]
    windows, weights = demos.windows(2, dt=0.25)  # twice their own rate; the second runs on into its first frame
    assert windows[:, :, 0].tolist() == [[0, 1], [1, 2], [2, 3], [3, 4], [6, 7], [7, 8], [8, 7], [7, 6]]
    assert weights == near([3 / 16] * 4 + [1 / 16] * 4)


def test_recorded_demonstrations_keep_their_actions():
    demos, seen = load_demos(RELEASED / "recorded.npz"), []
    AMPReward(gym.make("Pendulum-v1"), demos, features=lambda _, action: seen.append(action[0]) or action)
    assert seen == [action for frames in demos.episodes for action in [0, *np.sign(frames[:-1, 2])]]
    assert len(seen) == 22
