"""Run a sweep's unfinished trials, then report on all of them."""

import re
import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from gym_exec._atomic import write_atomically
from gym_exec._sharing import private_texts, without_texts
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.experiments.config.files import as_yaml
from gym_exec.experiments.sweep.cluster import run_on_ray
from gym_exec.experiments.sweep.config import Sweep
from gym_exec.experiments.sweep.folder import SweepFolder
from gym_exec.experiments.sweep.plan import Inputs, Trial, plan_trials
from gym_exec.experiments.sweep.worker import Result, run_locally
from gym_exec.order_env.settings import earlier_defaults_note

_WORD = re.compile(r"[\w.-]+")


@dataclass(frozen=True)
class SweepResult:
    text: str
    finished: Sequence[Trial]
    failed: Sequence[tuple[Trial, str]]  # each with its error


def run_sweep(sweep: Sweep, out: Path, *, workers: int | None = None, ray: str | None = None) -> SweepResult:
    folder = SweepFolder(out)
    folder.require_usable()
    inputs = Inputs(sweep, out)
    trials = plan_trials(sweep, inputs, folder.names())
    with folder.opened(sweep.base.version):
        kept = folder.names()
        waiting = [trial for trial in trials if trial.name not in kept]
        _say(
            f"{len(trials)} trials (windows {trials[-1].window}, settings {len(sweep.settings)}, seeds "
            f"{len(sweep.seeds)}), of which {len(trials) - len(waiting)} are finished."
        )
        if sweep.base.earlier_defaults:
            _say(f"{earlier_defaults_note('This sweep', sweep.base.earlier_defaults)} --set version=2 takes today's.")
        if others := kept - {trial.name for trial in trials}:
            _say(f"{len(others)} more in {folder.trials} are of another config, other data or other code. They stay.")
        if ray is None:
            results = run_locally(waiting, sweep.table.trial_timeout_s, workers, folder.scratch)
        else:
            results = run_on_ray(waiting, sweep.table.trial_timeout_s, workers, ray, inputs)
        watched = inputs if ray is None else None  # nodes have copies, which cannot change
        errors = _collect(results, len(trials), len(waiting), folder, watched) if waiting else {}
        if len(errors) == len(trials):
            raise ArgumentError(f"Every trial failed. {errors[trials[0].name]} The logs are in {folder.failures}.")

        from gym_exec.experiments.sweep.report import write_sweep_report  # slow to load, so trials start without it

        folder.clear_results()
        write_atomically(out / "config.yaml", as_yaml(sweep.as_json()))
        shown, errors = _for_sharing(sweep, trials, errors)
        text = write_sweep_report(sweep, shown, errors, folder)
        failed = [(trial, errors[trial.name]) for trial in shown if trial.name in errors]
        return SweepResult(text, [trial for trial in shown if trial.name not in errors], failed)


def _for_sharing(sweep: Sweep, trials: Sequence[Trial], errors: dict[str, str]) -> tuple[list[Trial], dict[str, str]]:
    """Settings and errors without the private text that they quote. The errors come in the order of the trials."""
    private = private_texts(sweep.as_json())
    swept = (value for grid in sweep.table.settings for values in grid.values() for value in values)
    names = {value for value in swept if isinstance(value, str) and _WORD.fullmatch(value)}  # what the report is about
    shown = [replace(trial, setting=without_texts(trial.setting, private - names)) for trial in trials]
    failed = (trial.name for trial in trials if trial.name in errors)
    return shown, {name: without_texts(errors[name], private - names) for name in failed}


def _collect(
    results: Generator[tuple[Trial, Result]], n_trials: int, n_waiting: int, folder: SweepFolder, inputs: Inputs | None
) -> dict[str, str]:
    """Keeps each result as it comes, and returns the errors by name."""
    errors = {}
    with closing(results):
        for number, (trial, result) in enumerate(results, n_trials - n_waiting + 1):
            if inputs is not None and (changed := inputs.changed_file()):
                raise UsageError(
                    f"{changed} has changed, so the trials would not be of one experiment. Put it back and run the "
                    "same command to go on, or run it as it is to start afresh."
                )
            if result.error is None:
                folder.keep(trial.name, result.files | ({"log.txt": result.log} if result.log else {}))
                news = f"validation {folder.finished(trial.name).validation:.3f}"
            else:
                errors[trial.name] = result.error
                log = folder.keep_failure(trial.name, result.log + f"\n{result.error}\n".encode(errors="replace"))
                news = f"FAILED. {result.error} See {log}"
            _say(f"[{number}/{n_trials}] {trial}: {news}")
    return errors


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
