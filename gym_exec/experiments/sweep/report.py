"""The chosen trials' test results, joined into one set of tables and one page."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import counted
from gym_exec.evaluation.compare import CONFIDENCE, Comparison, paired_difference
from gym_exec.evaluation.describe import ANSWER_SENTENCES, verdict_on, with_margin
from gym_exec.evaluation.opening import AGENT
from gym_exec.evaluation.play import FEW_DATES, public_columns
from gym_exec.evaluation.report import Kind, Report, Section, data_sentence, kind_of
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.reports.page import write_page, write_tables
from gym_exec.experiments.reports.sections import comparison_sections, glossary
from gym_exec.experiments.sweep.config import Sweep
from gym_exec.experiments.sweep.folder import SweepFolder
from gym_exec.experiments.sweep.plan import Trial
from gym_exec.order_env import problem_type
from gym_exec.order_env.user_functions import is_import_path, short_name

Chosen = dict[int, list[Trial]]  # by window, a trial for each seed


def write_sweep_report(sweep: Sweep, trials: Sequence[Trial], errors: Mapping[str, str], folder: SweepFolder) -> str:
    """``errors`` are those of the trials that failed, by name. Returns the results as text."""
    finished = {trial.name: folder.finished(trial.name) for trial in trials if trial.name not in errors}
    validation = {name: record.validation for name, record in finished.items()}
    chosen = _choose(trials, validation, lowest=sweep.base.executes_orders)
    used = [trial for seeds in chosen.values() for trial in seeds]
    table = _trials_table(trials, validation, errors, used)
    write_tables(folder.path, trials=table)

    notes = list(_gaps(sweep, trials, errors, chosen))
    notes += dict.fromkeys(note for trial in used for note in finished[trial.name].notes)
    about = [data_sentence(facts) for trial in used if (facts := finished[trial.name].data)][:1]
    settings = _settings_section(table, sweep.base.executes_orders)
    report = Report(sweep.base.title, about, [], notes, [settings], sweep.as_json())
    if sweep.base.executes_orders:
        report = _with_orders(report, sweep.base, chosen, folder)
    else:
        report = _with_episodes(report, chosen, folder)
    write_page(folder.path, report)
    return replace(report, verdict=report.verdict[:ANSWER_SENTENCES]).as_text()


def _choose(trials: Sequence[Trial], validation: Mapping[str, float], *, lowest: bool) -> Chosen:
    """By window, the finished trials of the setting whose mean over seeds is best; the first such, in a tie.

    Only the settings with the most finished seeds compete, as those that survive a failure tend to be the lucky ones.
    """
    windows: dict[int, dict[str, list[Trial]]] = {}
    for trial in trials:
        if trial.name in validation:
            windows.setdefault(trial.window, {}).setdefault(trial.setting, []).append(trial)

    def merit(seeds: list[Trial]) -> tuple[int, float]:
        mean = fmean(validation[trial.name] for trial in seeds)
        return len(seeds), -mean if lowest else mean

    best = {window: max(settings.values(), key=merit) for window, settings in windows.items()}
    # An interval needs as many seeds in each window as in any other. Which ones does not matter.
    n_seeds = min(map(len, best.values()))
    return {window: seeds[:n_seeds] for window, seeds in best.items()}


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
        text = f"{mean:.3f} ({n_failed} failed)" if n_failed else f"{mean:.3f}"
        if n_failed == len(seeds):
            text = "failed"
        cells.setdefault(f"window {window}", {})[setting] = f"* {text}" if seeds["chosen"].any() else text
    figure, shown = "objective in bps" if executes_orders else "return", pd.DataFrame(cells)
    return Section("Settings", f"Validation {figure}, as the mean over seeds. * marks the choice.", shown, shown)


def _with_orders(report: Report, config: RunConfig, chosen: Chosen, folder: SweepFolder) -> Report:
    against = [short_name(name) for name in config.baselines or () if is_import_path(name)]

    def compared(rows: pd.DataFrame) -> Comparison:
        return Comparison(rows.assign(seed=rows["replicate"]), problem_type(config.env.name), against)

    rows = _joined_rows(chosen, folder)
    comparison = compared(rows)
    by_window = {window: compared(rows[rows["window"] == window]) for window in chosen}
    windows = pd.DataFrame(_window_row(seeds[0], by_window[window]) for window, seeds in chosen.items())
    first = ["policy", "window", "setting", "seed"]
    orders = public_columns(rows[[*first, *rows.columns.drop([*first, "replicate"])]])
    write_tables(folder.path, orders=orders, summary=comparison.summary.reset_index(), windows=windows)

    notes, n_seeds = report.notes, rows["replicate"].nunique()
    if comparison.n_dates >= FEW_DATES:  # what holds for a short window does not for all of them together
        notes = [note for note in notes if kind_of(note) != Kind.FEW_DATES]
    sample = "NOT out of sample" if Kind.IN_SAMPLE in map(kind_of, notes) else "Out of sample"
    scope = f"{sample}, over {counted(len(chosen), 'window')} and {counted(n_seeds, 'seed')}."
    if n_seeds > 1:
        scope += " The agent's intervals cover both dates and seeds."
    sections = [*comparison_sections(comparison), _windows_section(windows, by_window), glossary(comparison)]
    return replace(
        report,
        about=[scope, *report.about],
        verdict=verdict_on(AGENT, comparison),
        notes=notes,
        sections=[*sections, *report.sections],
    )


def _joined_rows(chosen: Chosen, folder: SweepFolder) -> pd.DataFrame:
    """The n-th seed of every window makes the n-th ``replicate``. Baselines do not depend on it, so they come once."""
    tests = _in_common({trial.name: folder.test_rows(trial.name) for seeds in chosen.values() for trial in seeds})
    parts = []
    for replicate, trials in enumerate(zip(*chosen.values(), strict=True)):
        for trial in trials:
            rows = tests[trial.name]
            is_agent = rows["policy"] == AGENT
            seed = pd.Series(trial.config.seed, rows.index, dtype="Int64").where(is_agent)
            rows = rows.assign(window=trial.window, setting=trial.setting, seed=seed, replicate=replicate)
            parts.append(rows if replicate == 0 else rows[is_agent])
    return pd.concat(parts, ignore_index=True)


def _in_common(tests: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Trials that an earlier release finished have fewer baselines and columns."""
    policies = set.intersection(*(set(rows["policy"]) for rows in tests.values()))
    columns = set.intersection(*(set(rows) for rows in tests.values())) | {"start", "end", "order_id"}
    return {name: rows.loc[rows["policy"].isin(policies), rows.columns.isin(columns)] for name, rows in tests.items()}


def _window_row(trial: Trial, comparison: Comparison) -> dict[Any, Any]:
    splits = {name: split if isinstance(split, str) else " to ".join(split) for name, split in trial.config.splits}
    return {"window": trial.window, **splits, "setting": trial.setting, **comparison.summary.loc[AGENT].to_dict()}


def _windows_section(windows: pd.DataFrame, by_window: Mapping[int, Comparison]) -> Section:
    cells = {}
    for test, (window, comparison) in zip(windows["test"], by_window.items(), strict=True):
        objective = comparison.summary[comparison.kind.objective][AGENT]
        row = {"test": test, "orders": comparison.n_orders, "objective": f"{objective:.2f}"}
        row |= {f"vs {other}": with_margin(comparison.difference(AGENT, other)) for other in comparison.references}
        cells[f"window {window}"] = row
    table = pd.DataFrame.from_dict(cells, orient="index")
    caption = f"The agent in each window's test period, in bps, with {CONFIDENCE:.0%} intervals."
    return Section("Windows", caption, table, table)


def _with_episodes(report: Report, chosen: Chosen, folder: SweepFolder) -> Report:
    (seeds,) = chosen.values()
    tests = [folder.test_rows(trial.name).assign(setting=trial.setting, seed=trial.config.seed) for trial in seeds]
    write_tables(folder.path, episodes=pd.concat(tests)[["setting", "seed", "return", "length"]])
    # Seeds meet the same starts, but finish them in no common order. Pairing by rank can only widen the interval.
    returns = np.sort([test["return"] for test in tests])
    mean, low, high = paired_difference(returns, np.arange(returns.shape[1]))
    interval = "" if np.isnan(low) else f" ({CONFIDENCE:.0%} interval {low:.3f} to {high:.3f})"
    scope = f"{counted(len(seeds), 'seed')} of {counted(returns.shape[1], 'test episode')}"
    verdict = f"Mean return over {scope}, with {seeds[0].setting}: {mean:.3f}{interval}."
    by_seed = {f"seed {trial.config.seed}": f"{row.mean():.3f}" for trial, row in zip(seeds, returns, strict=True)}
    section = Section("Seeds", "On test episodes.", pd.DataFrame({"mean return": by_seed}))
    return replace(report, verdict=[verdict], sections=[section, *report.sections])
