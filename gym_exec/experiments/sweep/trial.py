"""One trial: an ordinary run, and what a sweep needs to know of it."""

import json
import shutil
from pathlib import Path

from gym_exec.errors import UsageError
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.sweep.folder import TRIAL_FORMAT, TRIAL_RECORD, TRIAL_ROWS, VERSION
from gym_exec.experiments.training.run import train
from gym_exec.experiments.training.run_folder import RunFolder

_last_task: list[object] = []  # keeps the bars in memory, so that a worker reads them only once


def run_trial(config: RunConfig, out: Path) -> None:
    if config.executes_orders:
        from gym_exec.experiments.training.order_task import OrderTask

        _last_task[:] = [task := OrderTask(config)]
    trained = train(config, out, show_progress=False, with_report=False)
    if trained.interrupted:
        raise KeyboardInterrupt
    if trained.outcome is None:
        raise UsageError("Training diverged before there was a policy to validate.")
    run = RunFolder(out)
    score = max(point["score"] for point in run.record()["validation"])
    # A run's score is against vwap, which differs a little between settings. The objective itself does not.
    validation = task.vwap_objective - score if config.executes_orders else score
    trained.outcome.rows.to_parquet(out / TRIAL_ROWS)
    record = {"format": TRIAL_FORMAT, "version": VERSION, "validation": validation, "notes": trained.outcome.notes}
    (out / TRIAL_RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")
    shutil.rmtree(run.snapshots / "checkpoints", ignore_errors=True)  # replay buffers are large, and the run is over
