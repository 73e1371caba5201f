"""Trials on this machine."""

import queue
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from gym_exec._process import usable_cores
from gym_exec.experiments.sweep.plan import Trial
from gym_exec.experiments.sweep.worker import Result, Worker


def run_locally(
    trials: Sequence[Trial], timeout_s: float, n_workers: int | None, scratch: Path
) -> Generator[tuple[Trial, Result]]:
    """Yields each trial as it ends. Closing the generator kills those that are running."""
    n_workers = n_workers or max(usable_cores() // max(trial.config.threads for trial in trials), 1)
    workers = [Worker(scratch) for _ in range(min(n_workers, len(trials)))]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(trial: Trial) -> tuple[Trial, Result]:
        worker = idle.get()
        try:
            return trial, worker.run(trial.config, timeout_s)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(len(workers)) as threads:
        try:
            for future in as_completed(threads.submit(run, trial) for trial in trials):
                yield future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.close()
