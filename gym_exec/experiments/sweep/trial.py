"""One trial: an ordinary run, and what a sweep needs to know of it."""

import shutil
from pathlib import Path

from gym_exec.errors import UsageError
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.sweep.folder import Finished
from gym_exec.experiments.training.run import train
from gym_exec.experiments.training.run_folder import RunFolder


def run_trial(config: RunConfig, out: Path) -> None:
    trained = train(config, out, show_progress=False, with_report=False)
    if trained.interrupted:
        raise KeyboardInterrupt
    if trained.outcome is None:
        raise UsageError("Training diverged before there was a policy to validate.")
    run = RunFolder(out)
    scores = [point["score"] for point in run.record()["validation"]]
    validation = scores[-1] if config.keeps_the_last else max(scores)  # of the policy that was tested
    if config.executes_orders:
        from gym_exec.experiments.training.order_task import OrderTask  # loads numba, which other envs do not need

        # A run's score is against a benchmark that differs a little between settings. The objective itself does not.
        validation = OrderTask(config).benchmark_objective - validation
    Finished(validation, trained.outcome.report.notes, run.record().get("data")).write(out, trained.outcome.rows)
    shutil.rmtree(run.snapshots / "checkpoints", ignore_errors=True)  # replay buffers are large, and the run is over
