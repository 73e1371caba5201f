"""Choosing and joining, on made-up trials whose figures can be followed by hand."""

import json
import math

import pandas as pd
import pytest
from scipy import stats

from gym_exec import GymExecError
from gym_exec.evaluation.report import Kind, Note
from gym_exec.experiments.sweep.config import read_sweep
from gym_exec.experiments.sweep.folder import Finished, SweepFolder
from gym_exec.experiments.sweep.plan import Trial
from gym_exec.experiments.sweep.report import write_sweep_report
from tests.experiments_folder.support import write_files


def order_rows(window, agent):
    """An order on each of two dates. vwap costs 10 on both."""
    dates = [f"2024-0{window}-01", f"2024-0{window}-02"]
    costs = [*agent, 10.0, 10.0]
    table = pd.DataFrame({"policy": ["agent", "agent", "vwap", "vwap"], "date": pd.to_datetime(dates * 2)})
    return table.assign(objective_bps=costs, cost_bps=costs, shortfall_bps=costs, pa_bps=0.0, ffr=1.0)


def report(tmp_path, results, env="ExecOrder-v0", notes=()):
    """``results`` has a validation figure and test figures, or None for a failure, by window, setting and seed."""
    write_files(tmp_path, {"a.yaml": f"env: {env}\nsweep: {{seeds: 2}}"})
    sweep, folder = read_sweep(tmp_path / "a.yaml", {}), SweepFolder(tmp_path / "out")
    trials, errors = [], {}
    with folder.opened(sweep.base.version):
        for (window, setting, seed), result in results.items():
            name = f"trial{len(trials)}"
            trials.append(Trial(name, window, setting, sweep.base.updated({"seed": seed})))
            if result is None:
                errors[name] = "It broke."
                continue
            is_orders = sweep.base.executes_orders
            rows = order_rows(window, result[1]) if is_orders else pd.DataFrame({"return": result[1], "length": 1})
            record = json.dumps({"version": 1, "validation": result[0], "notes": notes})
            folder.keep(name, {"trial.json": record.encode(), "test.parquet": rows.to_parquet()})
            if any(isinstance(note, Note) for note in notes):
                Finished(result[0], notes, None).write(folder.trials / name, rows)
        text = write_sweep_report(sweep, trials, errors, folder)
    return text, {file.stem: pd.read_csv(file) for file in folder.path.glob("*.csv")}


# In each window, the setting that is better on validation is the worse on test, and the other has the best one seed.
RESULTS = {
    (1, "a", 0): (2, [7, 9]),
    (1, "a", 1): (2, [9, 11]),
    (1, "b", 0): (0, [1, 1]),
    (1, "b", 1): (5, [1, 1]),
    (2, "a", 0): (0, [1, 1]),
    (2, "a", 1): (5, [1, 1]),
    (2, "b", 0): (2, [7, 9]),
    (2, "b", 1): (2, [9, 11]),
}


def test_chooses_on_validation_and_covers_seeds_and_dates(tmp_path):
    text, tables = report(tmp_path, RESULTS)
    assert tables["windows"]["setting"].tolist() == ["a", "b"]
    assert tables["trials"]["chosen"].tolist() == [True, True, False, False, False, False, True, True]
    assert tables["orders"]["policy"].value_counts().to_dict() == {"agent": 8, "vwap": 4}
    # Against vwap, the dates' means are -2, 0, -2, 0, and the seeds' are -2 and 0.
    of_dates, of_seeds = (4 / 3) / 4, 2 / 2
    freedom = (of_dates + of_seeds) ** 2 / (of_dates**2 / 3 + of_seeds**2 / 1)
    margin = stats.t.ppf(0.975, freedom) * math.sqrt(of_dates + of_seeds)
    agent = tables["summary"].iloc[0]
    assert [agent[f"vs_vwap_{part}"] for part in ("low", "bps", "high")] == pytest.approx([-1 - margin, -1, margin - 1])
    assert "Out of sample, over 2 windows and 2 seeds." in text


def test_a_setting_gains_nothing_by_losing_its_bad_seed(tmp_path):
    text, tables = report(tmp_path, RESULTS | {(1, "b", 1): None})
    assert tables["windows"]["setting"].tolist() == ["a", "b"]
    assert "1 of 8 trials FAILED, such as window 1, seed 1, b: It broke." in text


def test_windows_are_joined_though_different_seeds_failed_in_each(tmp_path):
    lost = dict.fromkeys([(1, "a", 0), (1, "b", 0), (1, "b", 1), (2, "a", 0), (2, "b", 1), (3, "a", 0), (3, "a", 1)])
    text, tables = report(tmp_path, RESULTS | lost)
    agent = tables["orders"].query("policy == 'agent'")
    assert agent[["window", "seed", "cost_bps"]].to_numpy().tolist() == [[1, 1, 9], [1, 1, 11], [2, 0, 7], [2, 0, 9]]
    assert "none of their trials finished: windows 3." in text
    assert "only 1 of 2 seeds" in text
    assert "the intervals leave out the luck of training" in text


@pytest.mark.parametrize(
    "note",
    ["IN-SAMPLE: the policy was trained on these dates.", Note("It has seen these dates.", Kind.IN_SAMPLE)],
    ids=["version 1", "in any words"],
)
def test_overlapping_splits_are_not_called_out_of_sample(tmp_path, note):
    text, _ = report(tmp_path, RESULTS, notes=[note])
    assert "NOT out of sample" in text
    assert text.count(note) == 1
    assert f'<li class="in-sample">{note}</li>' in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    "note",
    ["There are fewer than 10 dates, so the intervals are rough.", Note("A short test.", Kind.FEW_DATES)],
    ids=["version 1", "in any words"],
)
@pytest.mark.parametrize(("n_windows", "is_kept"), [(4, True), (5, False)])
def test_few_dates_are_noted_only_if_all_windows_together_have_few(tmp_path, note, n_windows, is_kept):
    results = {(window, "a", 0): (1, [7, 9]) for window in range(1, n_windows + 1)}
    assert (note in report(tmp_path, results, notes=[note])[0]) == is_kept


def test_a_trial_of_a_newer_release_is_refused(tmp_path):
    folder = SweepFolder(write_files(tmp_path, {"trials/one/trial.json": '{"version": 3}'}))
    with pytest.raises(GymExecError, match="version 3, from a newer gym-exec"):
        folder.finished("one")


def test_other_envs_choose_the_highest_return(tmp_path):
    results = {(1, "a", 0): (1, [9, 9]), (1, "a", 1): (1, [9, 9]), (1, "b", 0): (2, [3, 3]), (1, "b", 1): (2, [5, 5])}
    text, tables = report(tmp_path, results, env="CartPole-v1")
    assert tables["episodes"]["return"].tolist() == [3, 3, 5, 5]
    # The seeds' means have a standard error of 1, and t is 12.706 at one degree of freedom.
    assert "with b: 4.000 (95% interval -8.706 to 16.706)." in text
