"""From files to a report, and the example, as a user runs them."""

import runpy
from pathlib import Path

import pandas as pd
import pytest

import gym_exec
from gym_exec.experiments.config.defaults import resolved
from gym_exec.experiments.config.schema import parse_config
from tests.book.support import command


def test_a_single_day_is_checked_stored_and_trained_on(tmp_path):
    day = gym_exec.read_book("synthetic").query("instrument == 'BOOK_B' and datetime < '2024-01-03'")
    day.to_csv(file := tmp_path / "day.csv", index=False)
    (orders := tmp_path / "orders.csv").write_text(
        "instrument,date,side,amount,start\nBOOK_B,2024-01-02,buy,500,10:00:30\n"
    )
    checked = command("data", "check", file, "--orders", orders)
    for words in ("4,320, with 5 levels", "09:30-11:30", "nothing can be held out", "fit the book: 1."):
        assert words in checked
    command("data", "build", file, "--out", tmp_path / "store", "--no-progress")
    assert command("data", "check", tmp_path / "store") in checked

    arguments = ["--book", tmp_path / "store", "--steps", 2000, "--set", "env.window_s=120", "--out", tmp_path / "run"]
    assert "nothing was held out" in command("train", "--env", "ExecBook-v0", *arguments)
    columns = set(pd.read_csv(tmp_path / "run/orders.csv"))
    assert {"filled", "remaining", "ffr", "avg_price", "shortfall_bps", "passive", "cost_bps", "start"} <= columns
    report = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    for words in ("markout", "passive", "proportional", "a latency of 1000 ms"):
        assert words in report


@pytest.mark.slow
def test_a_schedule_hands_its_slices_to_a_placement_policy(tmp_path, capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples/schedule_and_place.py")["main"](tmp_path, 5000)
    *slices, last = capsys.readouterr().out.splitlines()
    assert sum(int(line.split()[2].replace(",", "")) for line in slices) == 30_000
    assert last == "0 shares are left."


@pytest.mark.parametrize(("algorithm", "action"), [("sac", "continuous"), ("dqn", "discrete")])
def test_an_algorithm_gets_the_kind_of_action_that_it_needs(algorithm, action):
    config = parse_config({"env": {"name": "ExecBook-v0"}, "algorithm": {"name": algorithm}})
    assert resolved(config).env.arguments["action"] == action
