import json
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
from typer.testing import CliRunner

from gym_exec.cli import app
from gym_exec.evaluation.report import Report

GYM_EXEC = Path(sys.executable).with_name("gym-exec")
QUICK = ("--steps", "7000", "--set", "snapshots=2", "--set", "baselines=[twap,vwap]")


def run(*arguments):
    """In this process, so a deliberate error arrives as the exception."""
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_without_charts(*arguments):
    """The report's sections take longer than a short run. This is for runs of a kind that another test draws."""
    with mock.patch.object(Report, "page_sections", return_value=[]):
        return run(*arguments)


def record(folder):
    return json.loads((folder / "run.json").read_text())


def summary(folder):
    return pd.read_csv(folder / "summary.csv", index_col="policy")
