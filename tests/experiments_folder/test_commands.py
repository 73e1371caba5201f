"""``gym-exec init`` and ``list``, and a run of what ``init`` writes."""

import subprocess
from pathlib import Path

import pandas as pd

from gym_exec.experiments.sweep.config import read_sweep
from gym_exec.experiments.sweep.plan import Inputs, plan_trials
from tests.experiments_folder.support import GYM_EXEC, write_files


def test_list_shows_a_folder_only_when_it_is_named(cli):
    assert cli("init", ".")[0] == 0
    assert "Inventory-v0" not in cli("list")[1]
    status, text = cli("list", ".")
    lines = [line.split() for line in text.splitlines()]
    assert status == 0
    assert lines[:3] == [["envs"], ["Inventory-v0", "envs/inventory.py"], ["ExecOrder-v0", "built", "in"]]
    assert lines[-2:] == [["preprocessors"], ["centred", "preprocessors/centred.py"]]
    assert ["small_net", "models/small_net.py"] in lines
    assert ["cautious_ppo", "algorithms/cautious_ppo.py"] in lines


def test_init_overwrites_nothing(cli, tmp_path):
    write_files(tmp_path, {"mine/inventory.yaml": "mine", "file": ""})
    status, text = cli("init", "mine")
    assert (status, "inventory.yaml exists already" in text) == (2, True)
    assert [(file.name, file.read_text()) for file in Path("mine").iterdir()] == [("inventory.yaml", "mine")]
    assert cli("init", "file") == (2, "Error: Cannot write to file: Not a directory. Choose another folder.\n")


def test_both_configs_are_sweeps(cli):
    cli("init", "new")
    for name, n_trials in (("config.yaml", 8), ("inventory.yaml", 4)):
        sweep = read_sweep(Path("new", name), {})
        assert len(plan_trials(sweep, Inputs(sweep, Path("out")))) == n_trials


def test_a_run_of_the_folders_parts_is_evaluated_alike_by_another_process(cli):
    cli("init", "new")
    small = ["--algo=cautious_ppo", "--steps=256", "--set=snapshots=1", "--set=episodes=2"]
    small += ["--set=n_envs=2", "--set=resilience.n_workers=1"]  # each worker takes seconds to load the folder
    status, text = cli("train", "new/inventory.yaml", "--out=run", *small)
    assert status == 0, text
    subprocess.run([*GYM_EXEC, "evaluate", "..", "--out=../../again"], cwd="run/snapshots", check=True)
    returns = pd.read_csv("run/episodes.csv")["return"]
    assert returns.tolist() == pd.read_csv("again/episodes.csv")["return"].tolist()
    assert returns.between(-0.5, -0.2).all()  # a new policy sells about half of what is left, for -0.336
