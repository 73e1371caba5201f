"""The snapshot recipes run as they stand, and report what they claim."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[2] / "callbacks"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(RECIPES / name), run_name="__main__") and capsys.readouterr().out


def test_the_best_snapshot_has_learned(run):
    assert int(re.search(r"it gets (\d+)", run("snapshot_and_predict.py"))[1]) > 60  # chance gets about 22


def test_a_second_run_resumes(run):
    assert "Starting at timestep 0," in run("resume_training.py")
    assert "Starting at timestep 4000, with 4000 stored steps" in run("resume_training.py")


def test_onnxruntime_agrees_with_numpy(run):
    assert float(re.search(r"at most (\S+)\.", run("recurrent_onnx.py"))[1]) <= 1e-5


def test_the_follower_ends_on_the_last_snapshot(tmp_path):
    command = [sys.executable, RECIPES / "follow_training.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=500)
    assert result.returncode == 0, result.stderr
    assert "timestep 2048 " in result.stdout.splitlines()[-1]
