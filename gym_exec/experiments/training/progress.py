"""What watches a run while it trains: the progress bar, Ctrl-C, and the choice of the best model."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from tqdm import tqdm

from gym_exec._atomic import atomic_path
from gym_exec.experiments.training.models import has_finite_weights
from gym_exec.experiments.training.run_folder import RunFolder
from gym_exec.experiments.training.task import Task


class Progress(BaseCallback):
    """Shows a bar, and ends training at the next step once ``catching_signals`` has seen one."""

    def __init__(self, steps: int, *, label: str, shown: bool) -> None:
        super().__init__()
        self.interrupted = False
        self._bar_options: dict[str, Any] = {"total": steps, "desc": label, "disable": not shown}

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM waits for a whole step, so no half-updated model is saved. A second does not."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def note(number: int, frame: object) -> None:
            if self.interrupted:
                raise KeyboardInterrupt
            self.interrupted = True

        before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _on_training_start(self) -> None:
        self._bar = tqdm(
            initial=self.model.num_timesteps, unit=" steps", unit_scale=True, mininterval=1, **self._bar_options
        )

    def _on_step(self) -> bool:
        self._bar.update(min(self.num_timesteps, self._bar_options["total"]) - self._bar.n)
        return not self.interrupted

    def _on_training_end(self) -> None:
        self._bar.close()


class Validator:
    """A ``SnapshotCallback``'s score function. It records the learning curve, and keeps the best model as a zip."""

    def __init__(self, task: Task, run: RunFolder) -> None:
        self._task, self._run = task, run
        self._points, self._keeps_the_last = run.record()["validation"], run.config().keeps_the_last

    def __call__(self, model: BaseAlgorithm) -> float | None:
        if not has_finite_weights(model):
            return None
        score = self._task.score(model)
        model.logger.record("validation/score", score)
        is_best = score >= max((point["score"] for point in self._points), default=-np.inf)
        self._points.append({"timestep": int(model.num_timesteps), "score": score})
        try:
            if is_best or self._keeps_the_last:
                self._save(model)
            self._run.update(validation=self._points)
        except OSError as error:
            warnings.warn(f"Cannot write to {self._run.path}: {error.strerror}. Training goes on.", stacklevel=2)
        return score

    def _save(self, model: BaseAlgorithm) -> None:
        with atomic_path(self._run.model) as partial:
            model.save(partial)
            if (normalizer := model.get_vec_normalize_env()) is not None:
                with atomic_path(self._run.normalizer) as statistics:
                    normalizer.save(str(statistics))
