"""The chosen trials' test results, joined into one set of tables and one page."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import counted
from gym_exec.evaluation.brief import ANSWER_SENTENCES, brief
from gym_exec.evaluation.comparison import FEW_DATES, data_sentence, public_columns
from gym_exec.evaluation.statistics import CONFIDENCE, paired_difference
from gym_exec.evaluation.summary import references, summarise
from gym_exec.evaluation.verdict import verdicts
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.reports.order_report import comparison_sections, glossary
from gym_exec.experiments.reports.page import Section, write_csv, write_report
from gym_exec.experiments.sweep.choice import choose
from gym_exec.experiments.sweep.config import Sweep
from gym_exec.experiments.sweep.folder import SweepFolder
from gym_exec.experiments.sweep.plan import Trial
from gym_exec.order_env import problem_type
from gym_exec.order_env.user_functions import is_import_path, short_name

Chosen = dict[int, list[Trial]]


@dataclass(frozen=True)
class _Joined:
    verdicts: list[str]
    sections: list[Section]
    text: str


def write_sweep_report(sweep: Sweep, trials: Sequence[Trial], errors: Mapping[str, str], folder: SweepFolder) -> str:
    """``errors`` are those of the trials that failed, by name. Returns the results as text."""
    finished = {trial.name: folder.finished(trial.name) for trial in trials if trial.name not in errors}
    validation = {name: record.validation for name, record in finished.items()}
    chosen = choose(trials, validation, lowest=sweep.base.executes_orders)
    # An interval needs as many seeds in each window as in any other. Which ones does not matter.
    n_seeds = min(map(len, chosen.values()))
    chosen = {window: seeds[:n_seeds] for window, seeds in chosen.items()}
    used = [trial for seeds in chosen.values() for trial in seeds]
    table = _trials_table(trials, validation, errors, used)
    write_csv(folder.path / "trials.csv", table)

    notes = list(_gaps(sweep, trials, errors, chosen))
    notes += dict.fromkeys(note for trial in used for note in finished[trial.name].notes)
    joined = (
        _join_orders(sweep.base, chosen, folder, notes)
        if sweep.base.executes_orders
        else _join_episodes(chosen, folder)
    )
    settings = _settings_section(table, sweep.base.executes_orders)
    assert settings.table is not None
    data = next((data_sentence(facts) for trial in used if (facts := finished[trial.name].data)), "")
    write_report(
        folder.path / "report.html",
        sweep.base.title,
        data,
        joined.verdicts,
        notes,
        [*joined.sections, settings],
        sweep.as_json(),
    )
    blocks = [joined.text, f"{settings.caption}\n\n{settings.table.to_string(index_names=False)}", data]
    return "\n\n".join(filter(None, [*blocks, "\n".join(f"Note: {note}" for note in notes)]))


def _gaps(sweep: Sweep, trials: Sequence[Trial], errors: Mapping[str, str], chosen: Chosen) -> Iterator[str]:
    for error, count in Counter(errors.values()).items():
        first = next(trial for trial in trials if errors.get(trial.name) == error)
        yield f"{count} of {len(trials)} trials FAILED, such as {first}: {error}"
    if missing := sorted({trial.window for trial in trials} - chosen.keys()):
        yield f"Left out, since none of their trials finished: windows {', '.join(map(str, missing))}."
    n_seeds = len(next(iter(chosen.values())))
    if n_seeds < len(sweep.seeds):
        yield f"Some window has only {n_seeds} of {len(sweep.seeds)} seeds, so that many are used in each."
    if n_seeds == 1:
        yield "With one seed, the intervals leave out the luck of training."


def _trials_table(
    trials: Sequence[Trial], validation: Mapping[str, float], errors: Mapping[str, str], used: list[Trial]
) -> pd.DataFrame:
    names = {trial.name for trial in used}
    return pd.DataFrame(
        {
            "window": trial.window,
            "setting": trial.setting,
            "seed": trial.config.seed,
            "validation": validation.get(trial.name, np.nan),
            "chosen": trial.name in names,
            "trial": trial.name,
            "error": errors.get(trial.name, ""),
        }
        for trial in trials
    )


def _settings_section(table: pd.DataFrame, executes_orders: bool) -> Section:
    cells: dict[str, dict[Any, str]] = {}
    for (window, setting), seeds in table.groupby(["window", "setting"], sort=False):
        mean, n_failed = seeds["validation"].mean(), seeds["validation"].isna().sum()
        text = "failed" if n_failed == len(seeds) else f"{mean:.3f}" + f" ({n_failed} failed)" * bool(n_failed)
        cells.setdefault(f"window {window}", {})[setting] = "* " * bool(seeds["chosen"].any()) + text
    figure = "objective in bps" if executes_orders else "return"
    return Section("Settings", f"Validation {figure}, as the mean over seeds. * marks the choice.", pd.DataFrame(cells))


def _join_orders(config: RunConfig, chosen: Chosen, folder: SweepFolder, notes: list[str]) -> _Joined:
    kind = problem_type(config.env.name)
    against = [short_name(name) for name in config.baselines or () if is_import_path(name)]
    tests = _in_common({trial.name: folder.test_rows(trial.name) for seeds in chosen.values() for trial in seeds})
    n_seeds = len(next(iter(chosen.values())))

    def rows_of(trial: Trial, replicate: int) -> pd.DataFrame:
        rows = tests[trial.name]
        is_agent = rows["policy"] == "agent"
        seed = pd.Series(trial.config.seed, rows.index, dtype="Int64").where(is_agent)
        rows = rows.assign(window=trial.window, setting=trial.setting, seed=seed, replicate=replicate)
        return rows if replicate == 0 else rows[is_agent]  # baselines do not depend on the seed

    def summary_of(rows: pd.DataFrame) -> pd.DataFrame:
        return summarise(rows.assign(seed=rows["replicate"]), kind, against)

    parts = [rows_of(seeds[replicate], replicate) for replicate in range(n_seeds) for seeds in chosen.values()]
    orders = pd.concat(parts, ignore_index=True)
    summary = summary_of(orders)
    if summary["dates"].iloc[0] >= FEW_DATES:  # what holds for a short window does not for all of them together
        notes[:] = [note for note in notes if "intervals are rough" not in note]
    windows = pd.DataFrame(
        _window_row(seeds[0], summary_of(orders[orders["window"] == window])) for window, seeds in chosen.items()
    )
    first = ["policy", "window", "setting", "seed"]
    write_csv(folder.path / "orders.csv", public_columns(orders[[*first, *orders.columns.drop([*first, "replicate"])]]))
    write_csv(folder.path / "summary.csv", summary.reset_index())
    write_csv(folder.path / "windows.csv", windows)

    sample = "NOT out of sample" if any(note.startswith("IN-SAMPLE") for note in notes) else "Out of sample"
    scope = f"{sample}, over {counted(len(chosen), 'window')} and {counted(n_seeds, 'seed')}."
    scope += " The agent's intervals cover both dates and seeds." * (n_seeds > 1)
    by_window = _windows_section(windows, kind.objective, references(summary))
    assert by_window.table is not None
    sentences = list(verdicts(orders.assign(seed=orders["replicate"]), summary, kind, "agent"))
    sentences += kind.remarks(summary, "agent")
    sections = [*comparison_sections(summary, kind), by_window, glossary(summary, kind)]
    answer = brief(summary, kind, sentences[:ANSWER_SENTENCES], [scope], [], rest_is_in="the report")
    text = "\n\n".join([answer, by_window.caption, by_window.table.to_string(index_names=False)])
    return _Joined([*sentences, scope], sections, text)


def _in_common(tests: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Trials that an earlier release finished have fewer baselines and columns."""
    policies = set.intersection(*(set(rows["policy"]) for rows in tests.values()))
    columns = set.intersection(*(set(rows) for rows in tests.values())) | {"start", "end", "order_id"}
    return {name: rows.loc[rows["policy"].isin(policies), rows.columns.isin(columns)] for name, rows in tests.items()}


def _window_row(trial: Trial, summary: pd.DataFrame) -> dict[Any, Any]:
    splits = {name: split if isinstance(split, str) else " to ".join(split) for name, split in trial.config.splits}
    return {"window": trial.window, **splits, "setting": trial.setting, **summary.loc["agent"].to_dict()}


def _windows_section(windows: pd.DataFrame, objective: str, others: list[str]) -> Section:
    table = windows[["test", "orders"]].assign(objective=windows[objective].map("{:.2f}".format))
    for other in others:
        means, low, high = (windows[f"vs_{other}_{part}"] for part in ("bps", "low", "high"))
        margins = ((high - low) / 2).map(lambda margin: "" if np.isnan(margin) else f" ±{margin:.2f}")
        table[f"vs {other}"] = means.map("{:+.2f}".format) + margins
    caption = f"The agent in each window's test period, in bps, with {CONFIDENCE:.0%} intervals."
    return Section("Windows", caption, table.set_axis([f"window {window}" for window in windows["window"]]))


def _join_episodes(chosen: Chosen, folder: SweepFolder) -> _Joined:
    (seeds,) = chosen.values()
    tests = [folder.test_rows(trial.name).assign(setting=trial.setting, seed=trial.config.seed) for trial in seeds]
    write_csv(folder.path / "episodes.csv", pd.concat(tests)[["setting", "seed", "return", "length"]])
    # Seeds meet the same starts, but finish them in no common order. Pairing by rank can only widen the interval.
    returns = np.sort([test["return"] for test in tests])
    mean, low, high = paired_difference(returns, np.arange(returns.shape[1]))
    interval = "" if np.isnan(low) else f" ({CONFIDENCE:.0%} interval {low:.3f} to {high:.3f})"
    scope = f"{counted(len(seeds), 'seed')} of {counted(returns.shape[1], 'test episode')}"
    verdict = f"Mean return over {scope}, with {seeds[0].setting}: {mean:.3f}{interval}."
    by_seed = {f"seed {trial.config.seed}": f"{row.mean():.3f}" for trial, row in zip(seeds, returns, strict=True)}
    return _Joined([verdict], [Section("Seeds", "On test episodes.", pd.DataFrame({"mean return": by_seed}))], verdict)
