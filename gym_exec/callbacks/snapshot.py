"""Write snapshots and checkpoints while a model trains."""

import math
import os
import secrets
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from gym_exec._arguments import large_count, one_of
from gym_exec._envs import env_attribute
from gym_exec._json import Json
from gym_exec.callbacks.best_model import RUN_ATTRIBUTE
from gym_exec.callbacks.callback_state import each_callback, note_rollout
from gym_exec.callbacks.checkpoint import SAVED_AT, begin_checkpoints, checkpoint_contents
from gym_exec.callbacks.folder import Claim, recover
from gym_exec.callbacks.returns import RecentReturns
from gym_exec.errors import ArgumentError, GymExecError, MissingExtraError, UsageError
from gym_exec.snapshots.codec import checked_metadata, refusal
from gym_exec.snapshots.errors import ExportError, SnapshotWarning, UnexportableWarning, writing
from gym_exec.snapshots.export import Exporter, check_finite, describe_model
from gym_exec.snapshots.store import SNAPSHOT, Series, checkpoint_series

# The newest, and one to fall back on. Replay buffers make them too large to keep as many as snapshots.
_CHECKPOINTS_KEPT = 2


class SnapshotCallback(BaseCallback):
    """Write a snapshot every ``every_steps`` timesteps, and one more when training ends.

    ```python
    PPO("MlpPolicy", "CartPole-v1").learn(100_000, SnapshotCallback("cartpole", every_steps=10_000))
    policy = gym_exec.load_snapshot("cartpole", best=True)
    ```

    A *snapshot* is a policy that runs without torch, with its ``VecNormalize`` and ``VecFrameStack`` inside. A
    *checkpoint* is the whole trainer, from which training can resume. Each appears whole or not at all. A write that
    fails is reported by a ``SnapshotWarning``, and training goes on. It logs ``snapshots/score`` and
    ``snapshots/failed_writes``.

    Args:
        folder: Where the snapshots go. While one trainer writes to it, another is refused.
        every_steps: Timesteps between snapshots, summed over all envs.
        keep: How many of the newest snapshots stay. The best one stays too.
        score: Gives the model's score at each snapshot; the highest is the best, and ``None`` is no score. The
            default is the score of a ``ValidationCallback`` in the same ``learn``, or a style reward's
            ``mixed_return``, or else the mean return of the last 100 whole training episodes, before any normaliser.
        onnx: Also write ``policy.onnx``. A custom or convolutional network gets one in any case. Either needs the
            ``onnx`` extra.
        checkpoint: Also write what ``gym_exec.callbacks.resume`` needs, under ``folder/checkpoints``. The last
            two stay.
        metadata: Any JSON values, given back as ``Snapshot.metadata``.
        on_unexportable: For a policy that cannot be exported, ``"raise"`` refuses when training starts, and
            ``"warn"`` warns once and writes checkpoints only. The best of those then stays too.

    Attributes:
        failed_writes: How many snapshots and checkpoints could not be written.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        every_steps: int,
        keep: int = 5,
        score: Callable[[BaseAlgorithm], float | None] | None = None,
        onnx: bool = False,
        checkpoint: bool = False,
        metadata: Mapping[str, Any] | None = None,
        on_unexportable: Literal["raise", "warn"] = "raise",
    ) -> None:
        super().__init__()
        if score is not None and not callable(score):
            raise ArgumentError(f"score must be a function of the model; got {score!r}.")
        one_of("on_unexportable", on_unexportable, ("raise", "warn"))
        if on_unexportable == "warn" and not checkpoint:
            raise ArgumentError("on_unexportable='warn' needs checkpoint=True, or else nothing might be saved.")
        self.failed_writes = 0
        self._every_steps, self._keep = large_count("every_steps", every_steps), large_count("keep", keep)
        self._score, self._onnx, self._on_unexportable = score, onnx, on_unexportable
        self._metadata = checked_metadata(metadata)
        self._snapshots = Series(Path(folder).expanduser().absolute(), SNAPSHOT)
        self._checkpoints = checkpoint_series(self._snapshots.folder) if checkpoint else None
        self._exporter: Exporter | None = None
        self._warned = self._started = False

    def _init_callback(self) -> None:
        self._started = False

    def _on_training_start(self) -> None:
        self._started, self._saved_at = True, -1
        if reason := refusal(self.training_env, self.model, self.model.policy):
            # The model's zip knows nothing of its env, so `gym-exec export` would otherwise let a checkpoint through.
            vars(self.model).setdefault("export_refusal", reason)
        self._exporter = self._make_exporter()
        if self._checkpoints is not None:
            begin_checkpoints(self.model, self.training_env, self.locals.get("callback"))
        self._claim = Claim.on(self._snapshots.folder)
        recover(self._snapshots.folder)
        for series in filter(None, (self._snapshots, self._checkpoints)):
            with writing(f"to the folder {series.folder}"):  # now, and not after the first stretch of training
                series.folder.mkdir(exist_ok=True)
                tempfile.TemporaryFile(dir=series.folder).close()
        self._run = vars(self.model).setdefault(RUN_ATTRIBUTE, secrets.token_hex(8))  # a resumed run keeps it
        self._all_callbacks = each_callback(self.locals.get("callback"))
        self._rollout_from: int | None = None  # the timestep at which the rollout under way began
        self._schedule_after(vars(self.model).pop(SAVED_AT, self.model.num_timesteps))
        self._returns = RecentReturns(self.model, was_reset=self.locals.get("reset_num_timesteps", True))

    def _make_exporter(self) -> Exporter | None:
        try:
            return Exporter(self.model, self.training_env, onnx=self._onnx, metadata=self._metadata)
        except (ExportError, MissingExtraError) as error:
            if self._on_unexportable == "raise":
                raise
            if not self._warned:
                self._warned = True
                warnings.warn(f"Writing checkpoints but no snapshots. {error}", UnexportableWarning, stacklevel=2)
            return None

    def _schedule_after(self, timestep: int) -> None:
        self._next_timestep = (timestep // self._every_steps + 1) * self._every_steps

    def _on_step(self) -> bool:
        if not self._started:  # EvalCallback tells its callback_on_new_best of neither the start nor the end
            raise UsageError("Pass SnapshotCallback to learn(). To choose the best snapshot, give it a score function.")
        if self._exporter is not None:
            try:
                self._exporter.outer_wrappers.check()
            except ExportError:
                self._exporter = self._make_exporter()  # It meets the same observation, and raises or warns.
        if self._score is None:
            self._returns.add_step(self.locals)
        if self.num_timesteps >= self._next_timestep:
            self._schedule_after(self.num_timesteps)
            self._save(was_stopped=False)
        return True

    def _on_rollout_start(self) -> None:
        self._rollout_from = int(self.model.num_timesteps)

    def _on_rollout_end(self) -> None:
        self._rollout_from = None
        for callback in self._all_callbacks if self._checkpoints is not None else ():
            note_rollout(callback)

    def _on_training_end(self) -> None:
        self._save(was_stopped=self._rollout_from is not None)
        self._claim.close()

    def _keep_best_of(self, judge: BaseCallback) -> None:
        """The best model of the callback that ranks the snapshots would be lost if it fell between two of them."""
        is_covered = self.model.num_timesteps >= self._next_timestep or self.model.num_timesteps == self._saved_at
        if self._score is None and self._judge() is judge and not is_covered:
            self._save(was_stopped=False)

    def _judge(self) -> Any:
        """The callback in the same ``learn`` that scores the model, if there is one."""
        return next((one for one in self._all_callbacks if hasattr(one, "current_score")), None)

    def _current_score(self) -> float | None:
        if self._score is not None:
            score = self._score(self.model)
        elif (judge := self._judge()) is not None:
            score = judge.current_score()
        elif (mixed := env_attribute(self.training_env, "mixed_return")) is not None:
            score = mixed  # A Monitor inside a style reward sees only the task's part.
        else:
            score = self._returns.mean()
        try:
            return float(score) if score is not None and math.isfinite(score) else None
        except TypeError as error:
            raise ArgumentError(f"The score function must return one number or None; got {score!r}.") from error

    def _save(self, *, was_stopped: bool) -> None:
        labels: Json = {"run": self._run, "score": None}
        self._saved_at = self.model.num_timesteps
        try:
            labels["score"] = self._current_score()
        finally:  # a fault in the user's score function ends training, but not before the work is saved
            self._write(labels, was_stopped)

    def _write(self, labels: Json, was_stopped: bool) -> None:
        # The snapshot appears last, so that a run never resumes from before one that it has published. It is written
        # first, so that `recover` can publish it if the trainer is killed in between.
        failures: dict[str, Exception] = {}
        staged = None
        if self._exporter is not None:
            with self._attempt("snapshot", failures):
                self._claim.renew()
                fields, exported = self._exporter.contents()
                staged = self._snapshots.stage(fields | labels, exported)
        if self._checkpoints is not None:
            with self._attempt("checkpoint", failures):
                self._claim.renew()
                check_finite(self.model, self.training_env)
                fields, files = checkpoint_contents(
                    self.model, self.training_env, self.locals.get("callback"), was_stopped=was_stopped
                )
                if self.model.num_timesteps >= self.model._total_timesteps:
                    fields["resumes_at"] = self._rollout_from  # or no steps would be left, and no last update made
                self._checkpoints.append(describe_model(self.model) | fields | labels | {"snapshot": staged}, files)
        if staged is not None:
            with self._attempt("snapshot", failures):
                self._snapshots.publish(staged)
        if self._checkpoints is not None and "checkpoint" not in failures:
            self._prune(self._checkpoints, _CHECKPOINTS_KEPT, keep_best=self._exporter is None)
        if self._exporter is not None and "snapshot" not in failures:
            self._prune(self._snapshots, self._keep, keep_best=True)
        for noun in sorted(failures):
            self._report(noun, failures[noun])
        self.logger.record("snapshots/failed_writes", self.failed_writes)
        if labels["score"] is not None:
            self.logger.record("snapshots/score", labels["score"])

    def _prune(self, series: Series, keep: int, *, keep_best: bool) -> None:
        try:
            series.prune(self._run, keep=keep, keep_best=keep_best)
        except OSError as error:
            warnings.warn(f"Cannot delete an old {series.format.noun}: {error}", SnapshotWarning, stacklevel=2)

    @contextmanager
    def _attempt(self, noun: str, failures: dict[str, Exception]) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever stopped this write, the next may work, and the model is still sound
            failures[noun] = error

    def _report(self, noun: str, error: Exception) -> None:
        self.failed_writes += 1
        reason = error if isinstance(error, GymExecError) else f"{type(error).__name__}: {error}."
        message = f"No {noun} at timestep {self.model.num_timesteps}. {reason} Earlier ones are intact."
        warnings.warn(message, SnapshotWarning, stacklevel=2)
