"""Releases 0.1 and 0.2 left their defaults out of what they stored. It must all keep its market."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import gym_exec
from gym_exec.callbacks import SnapshotCallback, resume
from gym_exec.experiments.config.schema import parse_config
from gym_exec.experiments.training.env_recipe import EnvRecipe
from gym_exec.snapshots import SnapshotWarning, make_snapshot
from gym_exec.wrappers import AutoRestart, load_demos
from tests.execution.support import EARLIER
from tests.released.write_0_2_0 import DATES, ORDER
from tests.training.support import record, run, run_without_charts, summary

FIRST, SECOND = (Path(__file__).with_name(release) for release in ("0.1.0", "0.2.0"))
SCRIPT = SECOND / "script"
EXPECTED = json.loads((SCRIPT / "expected.json").read_text())


def loaded_with_todays_env(path, **arguments):
    return PPO.load(path, gym.make("ExecOrder-v0", **arguments))


@pytest.mark.parametrize(
    "opened",
    [
        lambda: SCRIPT / "snapshots",
        lambda: PPO.load(SCRIPT / "model.zip"),
        lambda: loaded_with_todays_env(SCRIPT / "model.zip"),
        lambda: make_snapshot(loaded_with_todays_env(SCRIPT / "model.zip")),
    ],
    ids=["snapshot", "model", "model with an env", "exported again"],
)
def test_a_scripts_policy_is_evaluated_and_planned_as_it_was(opened):
    result = gym_exec.evaluate([opened(), "vwap"], split=DATES)
    assert result.summary["cost_bps"].to_dict() == pytest.approx(EXPECTED["cost_bps"], rel=1e-5)
    assert "the earlier ones hold: impact='sqrt'" in str(result)
    planned = gym_exec.plan(ORDER, "synthetic", opened()).orders["cost_bps"].item()
    assert planned == pytest.approx(EXPECTED["planned_bps"], rel=1e-5)


@pytest.mark.parametrize(
    "opened",
    [
        lambda: gym_exec.load_snapshot(FIRST / "ppo/snapshots", best=True),
        lambda: PPO.load(FIRST / "ppo/model.zip"),
        lambda: loaded_with_todays_env(FIRST / "ppo/model.zip", bars_per_step=130),
        lambda: make_snapshot(PPO.load(FIRST / "ppo/model.zip")),
    ],
    ids=["snapshot", "model", "model with an env", "exported again"],
)
def test_so_is_one_of_the_first_release_which_recorded_less(opened):
    result = gym_exec.evaluate([opened(), "vwap"], bars_per_step=130, split=["2024-01-18", "2024-01-19"])
    assert result.summary["cost_bps"]["agent"] == pytest.approx(summary(FIRST / "ppo")["cost_bps"]["agent"], rel=1e-5)


def test_arguments_that_are_given_still_count():
    result = gym_exec.evaluate([SCRIPT / "snapshots", "vwap"], split=DATES, impact="propagator")
    assert result.summary["cost_bps"]["agent"] < 0.7 * EXPECTED["cost_bps"]["agent"]
    assert "trained with impact='sqrt'" in str(result)


def test_the_command_evaluates_a_scripts_snapshot_as_it_was(tmp_path):
    flags = ["--split", ",".join(DATES), "--set", "baselines=vwap"]
    run("evaluate", SCRIPT / "snapshots", *flags, "--out", tmp_path / "a")
    assert summary(tmp_path / "a")["cost_bps"].to_dict() == pytest.approx(EXPECTED["cost_bps"], rel=1e-5)


def test_a_live_order_goes_on_as_it_would_have():
    live = gym_exec.LiveExecution.restore(SCRIPT / "order.json", SCRIPT / "snapshots", "synthetic")
    bars = ({"open": 101.2, "close": 101.3, "volume": 9000 + 50 * bar} for bar in range(40, 80))
    assert [live.update(bar, live.quantity) for bar in bars] == pytest.approx(EXPECTED["quantities"], rel=1e-5)
    assert live.progress.cost_bps == pytest.approx(EXPECTED["live_cost_bps"], rel=1e-5)


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: gym.make("ExecOrder-v0"),
        lambda: make_vec_env("ExecOrder-v0", 2),
        lambda: gym_exec.make_sb3_env("ExecOrder-v0", 2),
    ],
    ids=["single", "dummy", "batch"],
)
def test_an_unchanged_script_resumes_in_its_own_market_again_and_again(make_env, tmp_path):
    folder = shutil.copytree(SCRIPT / "snapshots", tmp_path / "snapshots")
    for _ in range(2):
        with pytest.warns(SnapshotWarning, match="the earlier ones hold"):
            model = resume(folder, make_env())
        model.learn(64, SnapshotCallback(folder, every_steps=1000, checkpoint=True), reset_num_timesteps=False)
        assert max(episode["l"] for episode in model.ep_info_buffer) == 13
    for policy in (model, folder):
        costs = gym_exec.evaluate([policy, "vwap"], split=DATES).summary["cost_bps"]
        assert costs["vwap"] == pytest.approx(EXPECTED["cost_bps"]["vwap"])


def test_an_env_that_a_restart_would_change_back_must_name_the_arguments():
    with pytest.raises(gym_exec.GymExecError, match=r"Make the env with impact='sqrt', .*unfilled_coef=1.0"):
        resume(SCRIPT / "snapshots", AutoRestart(gym.make("ExecOrder-v0")))
    assert resume(SCRIPT / "snapshots", AutoRestart(gym.make("ExecOrder-v0", **EARLIER))).num_timesteps == 64


def test_todays_checkpoint_resumes_in_todays_market(tmp_path):
    model = PPO("MlpPolicy", gym.make("ExecOrder-v0"), n_steps=64, seed=0)
    model.learn(64, SnapshotCallback(tmp_path, every_steps=1000, checkpoint=True))
    resumed = resume(tmp_path, gym.make("ExecOrder-v0"))
    assert resumed.get_env().get_attr("problem")[0].settings.impact == "propagator"
    assert "earlier ones" not in str(gym_exec.evaluate([resumed, "vwap"], split=DATES))


def test_a_model_whose_wrappers_hid_its_record_is_not_guessed_at(tmp_path):
    wrappers = [
        lambda env: gym.wrappers.RescaleAction(env, np.float32(0), np.float32(1)),
        gym.wrappers.FlattenObservation,
    ]
    env = wrappers[1](wrappers[0](gym.make("ExecOrder-v0")))
    model = PPO("MlpPolicy", env, n_steps=64, seed=0).learn(
        64, SnapshotCallback(tmp_path, every_steps=99, checkpoint=True)
    )
    model.save(tmp_path / "model")
    given = {"wrappers": wrappers, "split": DATES}
    with pytest.raises(gym_exec.GymExecError, match="say so with impact='propagator'"):
        gym_exec.evaluate(PPO.load(tmp_path / "model"), **given)
    loaded = gym_exec.evaluate([PPO.load(tmp_path / "model"), "vwap"], **given, impact="propagator")
    pd.testing.assert_frame_equal(loaded.summary, gym_exec.evaluate([model, "vwap"], **given).summary)
    assert resume(tmp_path, env).get_env().get_attr("problem")[0].settings.action == "tilt"


def test_policies_from_before_and_after_are_not_put_in_one_market():
    with pytest.raises(gym_exec.GymExecError, match="Evaluate them apart"):
        gym_exec.evaluate([PPO("MlpPolicy", gym.make("ExecOrder-v0")), SCRIPT / "snapshots"])


def test_another_impact_model_has_the_coefficient_that_the_policy_knew(tmp_path):
    def cost(policy, **more):
        return gym_exec.plan(ORDER, "synthetic", policy, impact="transient", **more).orders["cost_bps"].item()

    for policy in (FIRST / "ppo", FIRST / "ppo/snapshots"):
        assert cost(policy) == cost(policy, impact_coef=0.5)
    today = PPO("MlpPolicy", gym.make("ExecOrder-v0"), seed=0)
    assert cost(today) == cost(today, impact_coef=8)


def test_a_users_own_env_in_a_config_of_version_1_has_the_earlier_defaults():
    gym.register("OwnOrder-v0", lambda: gym.make("ExecOrder-v0", fee_bps=1).unwrapped)
    try:
        for version, impact in ((1, "sqrt"), (2, "propagator")):
            env = EnvRecipe.of(parse_config({"version": version, "env": "OwnOrder-v0"}), training=False)()
            assert env.unwrapped.problem.settings.impact == impact
    finally:
        del gym.registry["OwnOrder-v0"]


def test_the_desk_preset_still_resumes_its_run_from_a_config(tmp_path):
    folder = shutil.copytree(SECOND / "desk", tmp_path / "run")
    config = without_its_version(folder / "config.yaml", tmp_path)
    config.write_text(config.read_text().replace("  auction: separate\n", ""))
    run_without_charts("train", config, "--preset", "desk", "--set", "bars_per_step=65", "--resume", "--out", folder)
    assert summary(folder)["cost_bps"]["pov"] == pytest.approx(summary(SECOND / "desk")["cost_bps"]["pov"])


def test_a_minari_dataset_opens_and_its_env_plays_its_episodes_again():
    minari = pytest.importorskip("minari")
    folder = SECOND / "minari/orders-v0"
    dataset = minari.MinariDataset(folder / "data")
    env = dataset.recover_environment()
    for seed, episode in enumerate(dataset.iterate_episodes()):
        first = env.reset(seed=seed)[0]
        observations, rewards, *_ = zip(*map(env.step, episode.actions), strict=True)
        np.testing.assert_allclose([first, *observations], episode.observations, atol=1e-6)
        np.testing.assert_allclose(rewards, episode.rewards, atol=1e-6)
    assert [len(frames) for frames in load_demos(folder).episodes] == [14, 14]


def without_its_version(config, folder):
    """As its user wrote it."""
    (folder / "own.yaml").write_text(config.read_text().replace("version: 1\n", "", 1))
    return folder / "own.yaml"


def test_a_run_goes_on_with_its_users_own_config_or_with_the_upgrade_step(tmp_path):
    folder = shutil.copytree(FIRST / "ppo", tmp_path / "run")
    config = without_its_version(folder / "config.yaml", tmp_path)
    run_without_charts("train", config, "--resume", "--set", "impact=sqrt", "--set", "unfilled_coef=1", "--out", folder)
    assert summary(folder)["cost_bps"]["vwap"] == pytest.approx(summary(FIRST / "ppo")["cost_bps"]["vwap"])
    with pytest.raises(gym_exec.GymExecError, match=r"started with env\.impact: sqrt, not propagator"):
        run("train", config, "--resume", "--set", "impact=propagator", "--out", folder)

    run_without_charts("train", config, "--out", tmp_path / "new")
    assert record(tmp_path / "new")["rules"]["impact"] == "propagator"


def test_a_sweep_stays_finished_under_its_users_own_config(tmp_path):
    folder = shutil.copytree(FIRST / "sweep", tmp_path / "sweep")
    config = without_its_version(folder / "config.yaml", tmp_path)
    names = {path.name for path in folder.glob("trials/*")}
    for more in ([], [], [f"--set={name}={value}" for name, value in EARLIER.items() if name != "bars_per_step"]):
        run("sweep", config, "--out", folder, *more)
        assert {path.name for path in folder.glob("trials/*")} == names


@pytest.mark.slow
def test_todays_defaults_make_other_trials(tmp_path):
    folder = shutil.copytree(FIRST / "sweep", tmp_path / "sweep")
    run("sweep", folder / "config.yaml", "--out", folder, "--workers", 1, "--set", "version=2")
    assert not set(pd.read_csv(folder / "trials.csv")["trial"]) & set(pd.read_csv(FIRST / "sweep/trials.csv")["trial"])
    assert len(list(folder.glob("trials/*"))) == 4
