"""``gym-exec train`` and ``gym-exec evaluate`` as users run them."""

import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest
from stable_baselines3 import PPO

import gym_exec
from gym_exec.cli import main
from gym_exec.execution.kernel.records import INFO_KEYS
from gym_exec.experiments.config import defaults
from gym_exec.experiments.training.run_folder import RunFolder
from gym_exec.snapshots import write_snapshot
from tests.execution.support import STANDARD, rough_bars
from tests.training.support import GYM_EXEC, QUICK, record, run, run_without_charts, summary

AWKWARD_NAMES = ["=1+1", "<script>$x^$</script>", "000001", "NA", "浦发"]
VERSION_1_RUN = Path(__file__).with_name("run-v1")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    rough_bars(instruments=AWKWARD_NAMES, days=16, bars=60).to_csv(folder / "bars.csv", index=False)
    printed = run(
        "train", "--bars", folder / "bars.csv", "--set", "bars_per_step=10", *QUICK[:4], "--out", folder / "run"
    )
    return folder / "run", printed


@pytest.fixture
def bars(tmp_path):
    rough_bars(days=8, bars=60).to_csv(tmp_path / "bars.csv", index=False)
    return tmp_path / "bars.csv"


def test_a_run_ends_with_the_table_and_leaves_its_files(trained):
    folder, printed = trained
    assert printed.endswith(f"Report: {folder / 'report.html'}\n")
    assert "15 orders on 3 dates" in printed
    orders = pd.read_csv(folder / "orders.csv")
    assert list(orders)[:17] == ["policy", "instrument", "date", "side", "amount", *INFO_KEYS]
    assert list(orders["policy"].unique()) == ["agent", *STANDARD]
    facts = record(folder)
    assert facts["status"] == "done"
    assert max(facts["trained_on"]) < min(facts["validated_on"]) <= max(facts["validated_on"]) < orders["date"].min()
    assert gym_exec.load_snapshot(folder / "snapshots", best=True).score == max(p["score"] for p in facts["validation"])
    assert (folder / "model.zip").is_file()
    assert any((folder / "tensorboard").iterdir())


def test_names_stay_text_and_the_report_stands_alone(trained):
    folder, _ = trained
    names = pd.read_csv(folder / "orders.csv", dtype=str, keep_default_na=False)["instrument"]
    assert set(names) == {"'=1+1", *AWKWARD_NAMES[1:]}
    page = (folder / "report.html").read_text()
    assert "<script" not in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}


def test_the_saved_config_and_evaluate_give_the_same_orders_again(trained, tmp_path):
    folder, _ = trained
    expected = (folder / "orders.csv").read_bytes()
    run_without_charts("train", folder / "config.yaml", "--out", tmp_path / "same")
    assert (tmp_path / "same/orders.csv").read_bytes() == expected
    run_without_charts("train", folder / "config.yaml", "--seed", 1, "--out", tmp_path / "other")
    assert (tmp_path / "other/orders.csv").read_bytes() != expected
    assert "IN-SAMPLE" not in run_without_charts("evaluate", folder, "--out", tmp_path / "again")
    assert (tmp_path / "again/orders.csv").read_bytes() == expected


def test_the_test_dates_shape_neither_the_policy_nor_its_choice_nor_the_baselines(tmp_path):
    bars, flags = rough_bars(days=16, bars=60), ["--set", "bars_per_step=10", *QUICK[:4]]
    for name in ("plain", "changed"):
        bars.to_csv(tmp_path / "bars.csv", index=False)
        run_without_charts("train", "--bars", tmp_path / "bars.csv", *flags, "--out", tmp_path / name)
        on_last_date = bars["datetime"].dt.normalize() == bars["datetime"].max().normalize()
        bars.loc[on_last_date, "volume"] *= bars["datetime"].dt.minute[on_last_date] + 1
    plain, changed = (pd.read_csv(tmp_path / name / "orders.csv") for name in ("plain", "changed"))
    is_earlier = plain["date"] < plain["date"].max()
    assert is_earlier.any()
    assert plain[is_earlier].equals(changed[is_earlier])
    assert not plain.equals(changed)
    assert record(tmp_path / "plain")["validation"] == record(tmp_path / "changed")["validation"]


@pytest.mark.parametrize("what", [".", "snapshots"])
def test_other_data_on_training_dates_is_flagged(trained, tmp_path, monkeypatch, what):
    monkeypatch.chdir(tmp_path)
    rough_bars(5, days=8, bars=60).to_csv("other.csv", index=False)
    flags = ["--bars", "other.csv", "--split", "all", "--set", "baselines=[vwap]"]
    printed = run_without_charts("evaluate", trained[0] / what, *flags)
    assert "IN-SAMPLE: the policy was trained on 7 of these 7 dates" in printed
    assert Path(printed.rpartition("Report: ")[2].strip()).parent.parent.name == "evaluations"


def test_a_run_is_never_overwritten_or_resumed_as_something_else(trained):
    folder, _ = trained
    before = (folder / "run.json").read_bytes()
    finished = subprocess.run([GYM_EXEC, "train", "--out", folder], capture_output=True, text=True)
    assert (finished.returncode, finished.stderr.count("\n")) == (2, 1)
    assert "already holds a run" in finished.stderr
    with pytest.raises(gym_exec.GymExecError, match="started with seed: 0, not 5"):
        run("train", "--resume", "--seed", 5, "--out", folder)
    assert (folder / "run.json").read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algo", "pop"], "Did you mean 'ppo'"),
        (["--set", "impact_coeff=1"], "Did you mean 'impact_coef'"),
        (["--set", "algorithm.gama=1"], "Did you mean 'gamma'"),
        (["--set", "baselines=[vwop]"], "Did you mean 'vwap'"),
        (["--set", "baselines=[rules:vwap]"], "named 'vwap' already"),
        (["--set", "baselines=[rules:agent]"], "named 'agent' already"),
        (["--set", "latency_ms=5"], "'latency_ms'. It belongs to ExecBook-v0"),
        (["--book", "synthetic", "--preset", "desk"], "--preset desk is for bars"),
        (["--book", "synthetic", "--algo", "opd"], "opd needs ExecOrder-v0"),
        (["--set", "split=test"], "splits.test"),
        (["--set", "splits.valid=2030-01-01,2030-02-01"], "is empty"),
        (["--set", "observations=oracle"], "only a teacher"),
        (["--algo", "sac", "--set", "action=discrete"], "cannot be set up"),
        (["--algo", "maskable_ppo", "--env", "CartPole-v1", "--set", "n_envs=1"], "action_masks"),
        (["--env", "CartPol-v1"], "Did you mean 'CartPole-v1'"),
        (["--steps", "0"], "steps"),
        (["--set", "algorithm.gamma='0.9'"], "algorithm.gamma must be a finite number"),
        (["--set", "algorithm.n_epochs=0"], "algorithm.n_epochs must be a whole number"),
        (["--algo", "sac", "--set", "algorithm.tau=5"], "algorithm.tau"),
        (["--resume", "--steps", "100", "--set", "snapshots=1"], "no run to resume"),
        (["--set", "seed"], "name=value"),
        (["--bars", "absent.csv"], "absent.csv"),
        (["bars.csv"], "--bars"),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_folder(tmp_path, flags, message):
    with pytest.raises(gym_exec.GymExecError, match=message):
        run("train", *flags, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_run_keeps_what_it_learned_and_goes_on(tmp_path, bars, stop, status):
    folder = tmp_path / "run"
    flags = ["--bars", bars, "--steps", "10000000", "--set", "snapshots=1000", *QUICK[4:], "--out", folder]
    with subprocess.Popen(
        [GYM_EXEC, "train", *flags], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as trainer:
        try:
            while not list(folder.glob("snapshots/000002-*")) and trainer.poll() is None:
                time.sleep(0.05)
            with pytest.raises(gym_exec.GymExecError, match="Another process"):
                run("train", "--resume", "--out", folder)
            trainer.send_signal(stop)
            printed = trainer.communicate(timeout=200)[0]
        finally:
            trainer.kill()
    assert trainer.returncode == status
    assert ("Training stopped after" in printed) == (folder / "report.html").exists() == (stop == signal.SIGINT)
    reached = gym_exec.load_snapshot(folder / "snapshots").timestep
    earlier = len(record(folder)["validation"])
    run_without_charts("train", "--resume", "--steps", reached + 20_000, "--set", "snapshots=1", "--out", folder)
    assert record(folder)["status"] == "done"
    assert min(point["timestep"] for point in record(folder)["validation"][earlier:]) > reached


def test_any_env_trains_through_crashes(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        'env = "CartPole-v1"\nsteps = 12000\nsnapshots = 2\nepisodes = 8\n'
        '[[wrappers]]\nname = "CrashInjection"\np_step = 0.002\n'
    )
    printed = run("train", config, "--out", tmp_path / "run")
    episodes = pd.read_csv(tmp_path / "run/episodes.csv")
    assert len(episodes) == 8
    assert episodes["return"].mean() > 100  # a random policy gets 22
    assert printed.partition("\n")[0] == run_without_charts("evaluate", tmp_path / "run").partition("\n")[0]


def test_orders_are_evaluated_through_the_runs_wrappers(tmp_path, bars):
    stacked = "preprocessors=[{name: gymnasium.wrappers.FrameStackObservation, stack_size: 2}]"
    settings = [stacked, "slicing=profile", "n_envs=4", "algorithm.n_steps=16", "algorithm.batch_size=64"]
    flags = [f"--set={setting}" for setting in settings]
    run("train", "--bars", bars, *flags, *QUICK[2:], "--steps", 64, "--out", tmp_path / "run")
    assert gym_exec.load_snapshot(tmp_path / "run/snapshots").observation_space.shape == (2, 12)
    costs = summary(tmp_path / "run")["cost_bps"]
    assert costs["agent"] == pytest.approx(costs["vwap"], rel=0.02)  # it has hardly left the forecast's pace


def snapshot_with(config, folder):
    config = {"version": 1, "algorithm": "ppo", "env": "CartPole-v1"} | config
    return write_snapshot(PPO("MlpPolicy", "CartPole-v1"), folder / "snapshot", metadata={"config": config})


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"env": {"name": "ExternalSim-v0", "command": ["touch", "x"]}}, "env.command"),
        ({"env": {"name": "ExternalSim-v0", "cwd": "theirs"}}, "env.cwd"),
        ({"env": {"name": "ExternalSim-v0", "environ": {"PYTHONPATH": "theirs"}}}, "env.environ"),
        ({"wrappers": [{"name": "gym_exec.wrappers.AMPReward", "features": {"function": "this:s"}}]}, "wrappers"),
    ],
)
def test_a_snapshots_config_cannot_choose_code_to_run(tmp_path, monkeypatch, config, key):
    monkeypatch.chdir(tmp_path)
    own_command = [] if key == "env.command" else ["--set", "command=[touch,x]"]
    with pytest.raises(gym_exec.GymExecError, match=f"{key} is .* would run code"):
        run("evaluate", snapshot_with(config, tmp_path), *own_command)
    assert not (tmp_path / "x").exists()


def test_a_snapshot_is_evaluated_here_whatever_cluster_it_names(tmp_path):
    snapshot = snapshot_with({"resilience": {"ray": "no address", "ray_options": {}}}, tmp_path)
    printed = run_without_charts("evaluate", snapshot, "--set", "episodes=1", "--out", tmp_path / "out")
    assert printed.startswith("Mean return on CartPole-v1 over 1 episode")


def test_a_run_of_version_1_still_opens(tmp_path):
    folder = shutil.copytree(VERSION_1_RUN, tmp_path / "run")
    run("evaluate", folder)
    assert summary(folder / "evaluations/1")["cost_bps"].to_dict() == pytest.approx(
        summary(folder)["cost_bps"].to_dict()
    )


@pytest.mark.parametrize(("text", "message"), [(json.dumps({"version": 2}), "newer"), ('{"format": "gym_', "damaged")])
def test_a_newer_or_damaged_run_is_refused(tmp_path, text, message):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(gym_exec.GymExecError, match=message):
        run("evaluate", tmp_path)


def test_other_data_in_the_same_file_is_not_resumed_and_is_noted(tmp_path, bars):
    run_without_charts("train", "--bars", bars, *QUICK, "--out", tmp_path / "run")
    rough_bars(1, instruments="CD", days=8, bars=60).to_csv(bars, index=False)
    with pytest.raises(gym_exec.GymExecError, match="data or the orders have changed"):
        run("train", "--resume", "--steps", 20_000, "--out", tmp_path / "run")
    assert "not the data that agent was trained on" in run_without_charts("evaluate", tmp_path / "run")


def test_other_orders_are_noted_beside_other_notes(trained, tmp_path):
    changes = ["--set", "order_size=0.02", "--set", "spread_bps=1", "--set", "baselines=[vwap]"]
    printed = run_without_charts("evaluate", trained[0], *changes, "--out", tmp_path / "again")
    assert "agent was trained with spread_bps='auto'" in printed
    assert "not the orders that the run was started with" in printed


def test_the_command_that_began_a_run_resumes_it_after_the_defaults_have_changed(tmp_path, monkeypatch):
    (config := tmp_path / "a.yaml").write_text("{n_envs: 4, algorithm: {n_steps: 16, batch_size: 64}, snapshots: 1}")
    command = ("train", config, "--resume", "--out", tmp_path / "run")
    run_without_charts(*command, "--steps", 64, "--set", "baselines=[vwap]")
    monkeypatch.setitem(defaults._FOR_BARS, "ppo", (1000, 2, {"gamma": 0.5, "ent_coef": 0.1}))
    run_without_charts(*command, "--steps", 128, "--set", "baselines=[twap]")
    algorithm = RunFolder(tmp_path / "run").config().algorithm.arguments
    assert (algorithm["gamma"], algorithm.get("ent_coef")) == (1.0, None)
    assert record(tmp_path / "run")["validation"][-1]["timestep"] == 128
    assert summary(tmp_path / "run").index.tolist() == ["agent", "twap"]


def test_a_diverging_run_and_a_name_that_is_not_text_get_one_message(tmp_path):
    with pytest.raises(gym_exec.GymExecError, match="diverged"):
        run("train", *QUICK[2:], "--steps", 40_000, "--set", "algorithm.learning_rate=1e30", "--out", tmp_path / "run")
    assert record(tmp_path / "run")["status"] == "failed"
    with pytest.raises(gym_exec.GymExecError, match="not UTF-8"):
        run("train", "--out", tmp_path / "caf\udce9")


@pytest.fixture
def small_disk(tmp_path):
    (tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=400k", "none", tmp_path / "disk"], capture_output=True
    ).returncode:
        pytest.skip("a small disk cannot be mounted here")
    yield tmp_path / "disk"
    subprocess.run(["umount", tmp_path / "disk"], check=True)


@pytest.mark.slow
def test_a_full_disk_gets_one_message_and_the_status_says_so(trained, small_disk):
    for command in (["train", *QUICK], ["evaluate", trained[0]]):
        finished = subprocess.run(
            [GYM_EXEC, *command, "--out", small_disk / command[0]], capture_output=True, text=True
        )
        assert (finished.returncode, "Traceback" in finished.stderr) == (2, False), finished.stderr
        assert "No space left" in finished.stderr.splitlines()[-1]
    assert record(small_disk / "train")["status"] == "failed"


def test_a_hint_is_also_named_as_the_command_line_takes_it(tmp_path, monkeypatch, capsys):
    (tmp_path / "orders.csv").write_text("instrument,date,side,amount\nSYN00,2/1/2024,buy,1000\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["gym-exec", "train", "--orders", "orders.csv", "--out", "run"])
    with pytest.raises(SystemExit, match=r"^2$"):
        main()
    message = capsys.readouterr().err
    assert "dayfirst=True" in message
    assert message.endswith(" On the command line, a hint is given as --set NAME=VALUE.\n")


def test_a_run_says_which_dates_it_used_for_what(trained):
    """The first of the 16 days has no history, so the others split into 9, 3 and 3."""
    sentence = (
        "The policy learned on 9 dates (2021-03-02 to 2021-03-12), was chosen on 3 dates (2021-03-15 to 2021-03-17) "
        "and is judged on 3 dates (2021-03-18 to 2021-03-22)."
    )
    assert sentence in trained[1].splitlines()
    assert sentence in (trained[0] / "report.html").read_text(encoding="utf-8")


def test_the_default_command_prints_one_screen_with_the_verdict_first(tmp_path, bars):
    lines = run_without_charts("train", "--bars", bars, "--steps", 100, "--out", tmp_path / "run").splitlines()
    assert len(lines) <= 25
    assert lines[0].startswith("agent ")
    assert "best_rule (" in lines[0]
    assert record(tmp_path / "run")["rules"]["impact"] == "propagator"


NORMALIZED = "[gymnasium.wrappers.NormalizeObservation]"


@pytest.mark.parametrize(
    "flags",
    [["--set", f"preprocessors={NORMALIZED}"], ["--env", "CartPole-v1", "--set", f"wrappers={NORMALIZED}"]],
)
def test_statistics_that_would_stay_behind_in_the_envs_are_refused_at_the_start(tmp_path, flags):
    with pytest.raises(gym_exec.GymExecError, match="set `normalize: true`"):
        run("train", *flags, "--set", "n_envs=1", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.filterwarnings("ignore:Snapshots do not hold")
def test_a_policy_is_never_judged_with_blank_statistics_or_without_its_wrappers(tmp_path):
    write_snapshot(PPO("MlpPolicy", gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))), tmp_path / "snapshot")
    command = ("evaluate", tmp_path / "snapshot", "--set", "episodes=1", "--out", tmp_path / "out")
    with pytest.raises(gym_exec.GymExecError, match="trained through NormalizeObservation"):
        run(*command)
    with pytest.raises(gym_exec.GymExecError, match="whose statistics were not kept"):
        run(*command, "--set", f"wrappers={NORMALIZED}")
    assert not (tmp_path / "out").exists()


def test_a_run_behind_normalize_reward_is_judged_by_raw_returns(tmp_path):
    tiny = ["--steps", 64, "--set", "n_envs=1", "--set", "algorithm.n_steps=64", "--set", "snapshots=1"]
    wrappers = "wrappers=[gymnasium.wrappers.NormalizeReward]"
    run("train", "--env", "CartPole-v1", *tiny, "--set", wrappers, "--set", "episodes=2", "--out", tmp_path)
    episodes = pd.read_csv(tmp_path / "episodes.csv")
    assert episodes["return"].tolist() == episodes["length"].tolist()
