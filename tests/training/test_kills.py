"""Whenever ``train`` or a sweep is killed, the same command takes it up again and leaves a consistent folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gym_exec import load_snapshot
from gym_exec.experiments.training.run_folder import RunFolder, load_model
from tests.execution.support import rough_bars
from tests.training.support import record

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not hasattr(os, "fork"), reason="the jobs are forked")]

TINY = {
    "env": {"bars": "bars.csv", "bars_per_step": 5},
    "algorithm": {
        "n_steps": 8,
        "batch_size": 16,
        "n_epochs": 1,
        "learning_rate": 0.01,
        "policy_kwargs": {"net_arch": [4]},
    },
    "normalize": True,
    "n_envs": 2,
    "baselines": ["twap"],
}


def killed_jobs(folder, command, config):
    """The folders of the jobs, by the name of what each was about to write."""
    rough_bars(instruments="A", days=6, bars=20).to_csv(folder / "bars.csv", index=False)
    (folder / "config.json").write_text(json.dumps(TINY | config))
    program = [sys.executable, "-m", "tests.training.kill_each_write", folder, command, folder / "config.json"]
    done = subprocess.run(program, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=550)
    assert done.returncode == 0, done.stderr[-3000:]
    return [(folder / str(number), Path(target)) for number, target in enumerate(json.loads(done.stdout), start=1)]


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def assert_consistent(run):
    """The best score, the snapshot that is evaluated, and ``model.zip`` with its statistics are of one policy."""
    points, best = record(run)["validation"], load_snapshot(run / "snapshots", best=True)
    assert record(run)["status"] == "done"
    assert max(reversed(points), key=lambda point: point["score"]) == {"timestep": best.timestep, "score": best.score}
    assert [point["timestep"] for point in points] == sorted(point["timestep"] for point in points)
    model, raw = load_model(RunFolder(run)), np.random.default_rng(0).random((9, *best.observation_space.shape))
    assert model.num_timesteps == best.timestep
    actions = model.predict(model.get_vec_normalize_env().normalize_obs(raw), deterministic=True)[0]
    np.testing.assert_allclose(best.predict(raw)[0], actions, rtol=1e-4, atol=1e-7)
    kept = [load_snapshot(path) for path in run.glob("snapshots/0*")]  # there are too few for any to be pruned
    assert {(each.timestep, each.score) for each in kept} == {(each["timestep"], each["score"]) for each in points}


def test_train_is_killed_before_each_write(tmp_path):
    jobs = killed_jobs(tmp_path, "train", {"steps": 48, "snapshots": 2})
    written = {target.name for _, target in jobs} | {target.parent.name for _, target in jobs}
    assert written >= names_in(tmp_path / "whole") - {".lock", "tensorboard"} | {"checkpoints"}
    for run, target in jobs:
        print("Killed before", target)
        assert_consistent(run)
        assert record(run)["validation"][-1]["timestep"] >= 48
        assert (names_in(run), list(run.rglob(".partial*"))) == (names_in(tmp_path / "whole"), [])


def test_a_sweep_is_killed_before_each_write(tmp_path):
    jobs = killed_jobs(tmp_path, "sweep", {"steps": 8, "snapshots": 1, "sweep": {"seeds": 2}})
    whole = tmp_path / "whole"
    assert {target.name for _, target in jobs} >= (names_in(whole) | names_in(whole / "trials")) - {".lock", "trials"}
    for sweep, target in jobs:
        print("Killed before", target)
        assert (names_in(sweep), list(sweep.rglob(".partial*"))) == (names_in(whole), [])
        for table in whole.glob("*.csv"):
            pd.testing.assert_frame_equal(pd.read_csv(sweep / table.name), pd.read_csv(table))
        for trial in names_in(whole / "trials"):
            assert_consistent(sweep / "trials" / trial)
