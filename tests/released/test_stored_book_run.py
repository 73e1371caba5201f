"""A run of ExecBook-v0, as release 0.2.0 stored it on the built-in book. Never write that folder again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import gym_exec
from gym_exec.errors import ArgumentError
from tests.book.support import order
from tests.market.book.support import quote
from tests.training.support import record, run, run_without_charts

RUN = Path(__file__).with_name("0.2.0") / "book"


def test_it_scores_every_order_as_it_did(tmp_path):
    """This also holds the env to its numbers: the drawn orders, what the policy sees, and the fills."""
    run("evaluate", shutil.copytree(RUN, tmp_path / "run"), "--out", tmp_path / "again")
    old, new = (pd.read_csv(folder / "orders.csv") for folder in (RUN, tmp_path / "again"))
    pd.testing.assert_frame_equal(new[old.columns], old, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
def test_it_goes_on_from_its_checkpoint(tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    run_without_charts("train", "--resume", "--steps", 192, "--out", folder)
    assert record(folder)["status"] == "done"
    # A run that started again would have written a snapshot of an earlier step as its third.
    assert sorted(path.name for path in folder.glob("snapshots/0*"))[2] == "000003-step-192"


def test_its_snapshot_works_an_order_live_with_the_step_of_its_training():
    live = gym_exec.LivePlacement(RUN / "snapshots", None, order(100, seconds=90), expected_volume=2000, lot_size=1)
    live.update(quote(-1, {100: 500}, {101: 500}))
    start = live.next_time
    live.advance(start)
    assert live.next_time - start == pd.Timedelta(seconds=45)
    assert live.advance(start + pd.Timedelta(seconds=90))[-1].type == "market"


@pytest.mark.parametrize("policy", [RUN, RUN / "snapshots"], ids=["run", "snapshot"])
def test_the_desks_commands_refuse_it(policy):
    with pytest.raises(ArgumentError, match="trained on ExecBook-v0, and this needs"):
        gym_exec.plan(order(100), "synthetic", policy)
