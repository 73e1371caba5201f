"""A run of pathwise under a desk's rules, as release 0.2.0 stored it. Never write that folder again."""

import shutil
from pathlib import Path

import pandas as pd

from tests.training.support import record, run, run_without_charts

RUN = Path(__file__).with_name("0.2.0") / "desk"


def test_it_scores_every_order_as_it_did(tmp_path):
    """This also holds the env to its numbers under participation, a separate auction and power impact."""
    run("evaluate", shutil.copytree(RUN, tmp_path / "run"), "--out", tmp_path / "again")
    old, new = (pd.read_csv(folder / "orders.csv") for folder in (RUN, tmp_path / "again"))
    pd.testing.assert_frame_equal(new[old.columns], old, rtol=1e-4, atol=1e-3)


def test_it_goes_on_from_its_checkpoint(tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    run_without_charts("train", "--resume", "--steps", 144, "--out", folder)
    assert record(folder)["status"] == "done"
    # A run that started again would have scored an earlier step next.
    assert min(point["timestep"] for point in record(folder)["validation"][len(record(RUN)["validation"]) :]) > 96
