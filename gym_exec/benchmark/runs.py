"""``gym-exec benchmark``: a sweep for each task, and one table of their scores."""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gym_exec.benchmark.scoring import Scale, checked_task, play_with_anchors
from gym_exec.errors import ArgumentError, counted
from gym_exec.evaluation.compare import CONFIDENCE
from gym_exec.evaluation.report import Kind, Note, Report, Section
from gym_exec.experiments.config.defaults import applies_to
from gym_exec.experiments.plugins import registry
from gym_exec.experiments.reports.page import write_page, write_tables
from gym_exec.experiments.sweep.config import Sweep, parse_sweep
from gym_exec.experiments.sweep.driver import run_sweep
from gym_exec.experiments.sweep.folder import SweepFolder, is_unused
from gym_exec.experiments.training.run_folder import RunFolder
from gym_exec.order_env.tasks import TASK_BY_ID
from gym_exec.order_env.user_functions import is_import_path, short_name

_VALIDATIONS = 10
_SCORE_COLUMNS = ["task", "algorithm", "seed", "score"]
_DOES_NOT_APPLY, _FAILED = "-", "failed"


def run_benchmark(
    algorithms: Sequence[str],
    tasks: Sequence[str],
    out: Path,
    *,
    seeds: int,
    steps: int,
    workers: int | None = None,
    ray: str | None = None,
) -> tuple[str, int]:
    """The results as text, and how many trials failed. Trials that are finished in ``out`` are kept."""
    algorithms = list(dict.fromkeys(registry.canonical("algorithm", name) for name in algorithms))
    tasks = list(dict.fromkeys(map(checked_task, tasks)))
    sweeps = _sweeps(algorithms, tasks, seeds, steps)
    if not (is_unused(out) or any((out / task).is_dir() for task in TASK_BY_ID)):
        raise ArgumentError(f"{out} exists and is neither empty nor a benchmark. Choose another --out.")
    cells, scores, notes = pd.DataFrame(_DOES_NOT_APPLY, algorithms, tasks), [], []
    with RunFolder(out).locked():
        for task, sweep in sweeps.items():
            print(f"{task}:", file=sys.stderr, flush=True)
            result = run_sweep(sweep, out / task, workers=workers, ray=ray)
            scale, folder = Scale(task, play_with_anchors(task, {})), SweepFolder(out / task)
            for algorithm in (setting.config.algorithm.name for setting in sweep.settings):
                trials = [trial for trial in result.finished if trial.config.algorithm.name == algorithm]
                rows = {trial.config.seed: folder.test_rows(trial.name) for trial in trials}
                scores += [(task, algorithm, seed, scale.score(table).mean) for seed, table in rows.items()]
                cells.loc[algorithm, task] = _cell(scale, list(rows.values()), seeds)
            notes += [f"{task}, {trial} FAILED: {error}" for trial, error in result.failed]
        report = _report(cells, notes, seeds, steps)
        write_tables(out, scores=pd.DataFrame(scores, columns=_SCORE_COLUMNS))
        write_page(out, report)
    return report.as_text(), len(notes)


def _sweeps(algorithms: Sequence[str], tasks: Sequence[str], seeds: int, steps: int) -> dict[str, Sweep]:
    sweeps = {}
    for task in tasks:
        env_id, arguments, rule, _ = TASK_BY_ID[task]
        able = [name for name in algorithms if applies_to(name, env_id, arguments["action"])]
        if not able:
            continue
        values = {
            "env": task,
            "tuned": False,
            "steps": steps,
            "snapshots": _VALIDATIONS,
            "baselines": ["best_rule", rule] if is_import_path(rule) else ["best_rule"],
            "sweep": {"seeds": seeds, "settings": {"algorithm.name": able}},
        }
        sweeps[task] = parse_sweep(values, "The benchmark", Path.cwd())
    if not sweeps:
        raise ArgumentError(f"None of these tasks has actions that {', '.join(algorithms)} can take. Name other tasks.")
    return sweeps


def _cell(scale: Scale, by_seed: list[pd.DataFrame], seeds: int) -> str:
    if not by_seed:
        return _FAILED
    found = scale.score(pd.concat(by_seed))
    text = f"{found.mean:.2f} ±{found.margin:.2f}"
    return text if len(by_seed) == seeds else f"{text} ({seeds - len(by_seed)} {_FAILED})"


def _report(cells: pd.DataFrame, notes: list[str], seeds: int, steps: int) -> Report:
    over = "dates and seeds" if seeds > 1 else "dates, which leave out the luck of training"
    caption = (
        f"0 is the action 0, and 1 is the task's best rule. Means of {counted(seeds, 'seed')} on the test orders, with "
        f"{CONFIDENCE:.0%} intervals over {over}."
    )
    method = (
        f"Each algorithm has its library's default settings, one env and {steps:,} steps. The best of {_VALIDATIONS} "
        f"snapshots on the validation orders is tested. {_DOES_NOT_APPLY} marks a task that it cannot take."
    )
    tasks = {name: TASK_BY_ID[name] for name in cells.columns.tolist()}
    what = {name: f"{task.description}; the best rule is {short_name(task.best_rule)}" for name, task in tasks.items()}
    sections = [
        Section("Scores", caption, cells, cells, details=method),
        Section("Tasks", "Each has a sweep's own report in its folder.", pd.DataFrame({"task": what})),
    ]
    about = [Note("The tasks' markets are made up, so these scores say nothing about any real one.", Kind.MADE_UP)]
    settings = {"algorithms": list(cells.index), "tasks": list(tasks), "seeds": seeds, "steps": steps}
    return Report("Benchmark", about, [], notes, sections, settings)
