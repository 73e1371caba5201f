"""From a config to trials."""

import json
import re

import pytest

from gym_exec import GymExecError
from gym_exec.experiments.config.files import as_yaml
from gym_exec.experiments.sweep.config import Windows, read_sweep
from gym_exec.experiments.sweep.plan import Inputs, plan_trials, walk_forward
from tests.experiments_folder.support import SEVEN, write_files
from tests.sweep.support import write_project


def plan(config, **changes):
    sweep = read_sweep(config, changes)
    return plan_trials(sweep, Inputs(sweep, config.parent / "out"))


def names(config, **changes):
    return {trial.name for trial in plan(config, **changes)}


@pytest.mark.parametrize(
    ("expanding", "expected"),
    [(False, ["ac de fg", "ce fg hi", "eg hi jj"]), (True, ["ac de fg", "ae fg hi", "ag hi jj"])],
)
def test_windows_roll_on_by_the_test_period(expanding, expected):
    windows = walk_forward("abcdefghij", Windows(train=3, valid=2, test=2, expanding=expanding))
    assert [" ".join("".join(split) for _, split in window) for window in windows] == expected


def test_trials_are_windows_by_settings_by_seeds(tmp_path):
    trials = plan(write_project(tmp_path), seed=5)
    found = [(t.window, t.config.algorithm.arguments["learning_rate"], t.config.seed) for t in trials]
    assert found == [(window, rate, seed) for window in (1, 2) for rate in (0.001, 0.02) for seed in (5, 6)]
    assert len({trial.name for trial in trials}) == 8
    # The bars begin on 2 January, a Tuesday, which has no history to size an order by.
    splits = [list(split) for _, split in trials[0].config.splits]
    assert splits == [["2024-01-03", "2024-01-09"], ["2024-01-10", "2024-01-11"], ["2024-01-12", "2024-01-16"]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "sweep: {settings: {algorithm.gamma: [0.5, 1], bars_per_step: [5]}}"),
        ("a.yaml", "sweep: {settings: {algorithm: {gamma: [0.5, 1, 0.5]}, env: {bars_per_step: [5]}}}"),
        ("a.toml", "[sweep.settings]\nalgorithm.gamma = [0.5, 1]\n'env.bars_per_step' = [5]"),
        ("a.toml", "[[sweep.settings]]\nalgorithm.gamma = [0.5]\nbars_per_step = [5]\n" * 2 + "# a repeat counts once"),
    ],
)
def test_ways_to_write_settings(tmp_path, name, text):
    labels = [setting.label for setting in read_sweep(write_files(tmp_path, {name: text}) / name, {}).settings]
    expected = ["algorithm.gamma=0.5, env.bars_per_step=5", "algorithm.gamma=1, env.bars_per_step=5"]
    assert labels == (expected[:1] if "repeat" in text else expected)


def test_a_whole_part_and_a_key_within_it_combine(tmp_path):
    write_files(tmp_path, {"a.yaml": "sweep: {settings: {algorithm.gamma: [0.5], algorithm: [sac, {name: a2c}]}}"})
    algorithms = [setting.config.as_json()["algorithm"] for setting in read_sweep(tmp_path / "a.yaml", {}).settings]
    assert algorithms == [{"name": "sac", "gamma": 0.5}, {"name": "a2c", "gamma": 0.5}]


def test_a_saved_config_means_the_same_from_another_folder(tmp_path):
    text = "sweep: {seeds: [4, 2], files: [sim], settings: {features: [null, [signals]]}}"
    write_files(tmp_path, {"a.yaml": text, "signals/x.pkl": ""})
    sweep = read_sweep(tmp_path / "a.yaml", {})
    assert sweep.settings[1].config.env.arguments == {"features": [str(tmp_path / "signals")]}
    again = read_sweep(write_files(tmp_path / "out", {"a.yaml": as_yaml(sweep.as_json())}) / "a.yaml", {})
    assert (again.as_json(), again.seeds) == (sweep.as_json(), (4, 2))


def test_a_trial_keeps_its_name_until_its_config_data_or_code_changes(tmp_path):
    config = write_project(tmp_path)
    first = names(config)
    assert first < names(config, **{"sweep.seeds": 3, "sweep.settings": {"algorithm.learning_rate": [1, 0.02, 0.001]}})
    assert not first & names(config, steps=256)
    write_files(tmp_path, {"plots.py": "", "out/trials/x.py": "", "algorithms/__pycache__/x.pyc": ""})
    assert names(config) == first
    for changed in ("algorithms/touchy.py", "bars/SYN01.csv"):
        with (tmp_path / changed).open("a") as file:
            file.write("\n")
        assert not first & (first := names(config))


def test_the_experiments_files_are_those_that_it_could_import(tmp_path):
    more = {"constants.py": "import deep", "deep/a.py": "", "deep/big.csv": "", "envs/map.bin": "", "unused.py": ""}
    write_files(tmp_path, SEVEN | more | {"a.yaml": "experiment: .\nenv: Seven-v0"})
    files = Inputs(read_sweep(tmp_path / "a.yaml", {}), tmp_path / "out").files
    assert {file.relative_to(tmp_path).as_posix() for file in files} == {*SEVEN, "deep/a.py", "envs/map.bin"}


WINDOWS = {"train": 5, "valid": 2, "test": 3}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"sweeps": {}}, "Did you mean 'sweep'?"),
        ({"sweep": {"seed": 3}}, "Did you mean 'seeds'?"),
        ({"sweep": {"seeds": [1, 1]}}, "sweep.seeds: Input should be a number of seeds, or a list of different"),
        ({"sweep": {"seeds": True}}, "sweep.seeds"),
        ({"sweep": {"windows": WINDOWS | {"tset": 1}}}, "Did you mean 'test'?"),
        ({"sweep": {"windows": WINDOWS | {"valid": 0}}}, "sweep.windows.valid: Input should be greater"),
        ({"sweep": {"windows": WINDOWS | {"train": 117}}}, "there are orders on 119, from 2024-01-03"),
        ({"sweep": {"windows": WINDOWS}, "splits": {"test": "all"}}, "both say which dates"),
        ({"sweep": {"windows": WINDOWS}, "env": "CartPole-v1"}, "and the env is 'CartPole-v1'"),
        ({"sweep": {"settings": ["steps"]}}, "must be a table of keys"),
        ({"sweep": {"settings": {"steps": 5}}}, "needs a list of the values to try for steps"),
        ({"sweep": {"settings": {"steps": [5, -1]}}}, "with steps=-1, steps: Input should be greater"),
        ({"sweep": {"settings": {"seed": [0]}}}, "Give seeds as sweep.seeds"),
        ({"sweep": {"settings": {"bars_per_stp": [5]}}}, "Did you mean 'bars_per_step'?"),
        ({"sweep": {"settings": {"action": ["pace", "discreet"]}}}, "Did you mean 'discrete'?"),
        ({"sweep": {"settings": {"algorithm": ["ppo", "sacc"]}}}, "Did you mean 'sac'?"),
        ({"sweep": {"settings": {"impact_coef": [0, 1]}}}, "env.impact_coef changes what a policy is judged on"),
        ({"sweep": {"settings": {"splits.valid": ["test"]}}}, "splits changes what a policy is judged on"),
        ({"sweep": {"settings": {f"algorithm.k{i}": [1, 2] for i in range(40)}}}, "Try fewer settings"),
        ({"sweep": {"files": ["absent"]}}, "which is no file or folder"),
        ({"env": {"bars": "absent.csv"}}, "absent.csv: no such file"),
        ({"env": "CartPol-v1"}, "Did you mean 'CartPole-v1'?"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_folder(cli, tmp_path, values, message):
    write_files(tmp_path, {"a.yaml": json.dumps(values)})
    status, text = cli("sweep", "a.yaml")
    assert (status, text.count("\n")) == (2, 1)
    assert message in text
    assert not (tmp_path / "runs").exists()


def test_refuses_a_folder_that_holds_something_else(cli, tmp_path):
    write_files(tmp_path, {"a.yaml": "steps: 1", "mine/report.html": "", "newer/sweep.json": '{"version": 2}'})
    assert "neither empty nor a sweep" in cli("sweep", "a.yaml", "--out=mine")[1]
    assert "from a newer gym-exec" in cli("sweep", "a.yaml", "--out=newer")[1]


def test_refuses_to_write_among_the_bars(tmp_path):
    with pytest.raises(GymExecError, match=re.escape("would be read as data")):
        Inputs(read_sweep(write_project(tmp_path), {}), tmp_path / "bars" / "out")


@pytest.mark.parametrize("place", ["lab", "."])
@pytest.mark.parametrize("change", [{"env.reward": "parts:mine"}, {"baselines": ["vwap", "parts:mine"]}])
def test_a_trial_is_new_after_an_edit_to_a_function_that_its_config_names(tmp_path, monkeypatch, place, change):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"a.yaml": "experiment: lab", "lab/envs/empty.py": ""})
    write_files(tmp_path / place, {"parts.py": "from helper import mine", "helper.py": "mine = 1", "script.py": ""})
    before = names(tmp_path / "a.yaml", **change)
    write_files(tmp_path / place, {"script.py": "print()"})
    assert names(tmp_path / "a.yaml", **change) == before
    write_files(tmp_path / place, {"helper.py": "mine = 2"})
    assert not names(tmp_path / "a.yaml", **change) & before
