"""Train a config's policy into a run folder, then evaluate it."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize
from tqdm import tqdm

import gym_exec.callbacks
import gym_exec.vec
from gym_exec._arguments import as_list
from gym_exec._json import Json
from gym_exec._sharing import shareable_config
from gym_exec.callbacks import FaultCallback, SnapshotCallback, resume
from gym_exec.errors import ArgumentError, GymExecError, UsageError
from gym_exec.evaluation.trained_with import TrainedWith
from gym_exec.experiments.algorithms.distillation import DEFAULT_DISTILL_COEF, OPD, VecTeacher
from gym_exec.experiments.config.defaults import resolved
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.plugins import registry
from gym_exec.experiments.plugins.loader import load_experiment
from gym_exec.experiments.reports.page import write_page
from gym_exec.experiments.training.models import build_model, has_finite_weights
from gym_exec.experiments.training.run_folder import RunFolder, SavedPolicy, learns_to_normalize, load_model
from gym_exec.experiments.training.task import Outcome, Task, make_task
from gym_exec.experiments.training.validator import Validator, catch_up
from gym_exec.order_env import EXEC_ORDER, plain_id
from gym_exec.order_env.settings import plain
from gym_exec.snapshots.errors import UnexportableWarning

FREE_ON_RESUMING = ("steps", "snapshots", "threads", "baselines")


@dataclass(frozen=True)
class Trained:
    outcome: Outcome | None  # None if it was interrupted before there was anything to evaluate
    interrupted: bool


def train(
    config: RunConfig, out: Path, *, resuming: bool = False, show_progress: bool = True, with_report: bool = True
) -> Trained:
    """With ``resuming``, go on from the last checkpoint in ``out``; or start, if it has none."""
    run = RunFolder(out)
    resuming = resuming and run.exists
    if not resuming:
        run.require_free()
    if config.experiment is not None:
        load_experiment(config.experiment)
    begun = run.config() if resuming else None
    config = resolved(config, begun)
    if begun is not None:
        _require_same(run, begun, config)
    with _torch_threads(config.threads), closing(make_task(config)) as task, ExitStack() as stack:
        if _is_teacher(config):
            raise ArgumentError("'oracle' shows the future, so only a teacher may see it. --algo opd trains one.")
        interrupted = _learn(task, run, stack, resuming=resuming, show_progress=show_progress)
        if interrupted:
            run.update(status="interrupted")
        if not run.record()["validation"]:
            return Trained(None, interrupted)
        outcome = task.conclude(SavedPolicy.of_run(run), out)
        if with_report:
            write_page(out, outcome.report)
        if not interrupted:
            run.update(status="done")
        return Trained(outcome, interrupted)


def _learn(task: Task, run: RunFolder, stack: ExitStack, *, resuming: bool, show_progress: bool) -> bool:
    """Returns whether it was interrupted. The run stays locked until ``stack`` closes."""
    config, facts = task.config, task.facts()
    if resuming:
        _require_same_data(run, facts)
    with closing(_training_env(task)) as bare_env:
        # Everything that a config can get wrong is built before the folder is, so a typo leaves nothing behind.
        _require_no_inner_normalizer(bare_env)
        env, callbacks = _equip(config, bare_env)
        model = build_model(config, env)
        stack.enter_context(run.in_training(config, facts, resuming=resuming))
        if isinstance(bare_env, VecTeacher):
            bare_env.teacher = _train_teacher(config, run, show_progress)
            if bare_env.teacher is None:
                return True
        if _is_teacher(config):
            model.export_refusal = "it is a teacher, which was trained with the whole day in view"  # type: ignore[attr-defined]
        progress, validator = Progress(config, shown=show_progress), Validator(task, run)
        callbacks += [_snapshot_callback(config, run, facts, validator), validator, progress]
        if resuming and (checkpoint := catch_up(run)) is not None:
            model = resume(checkpoint, env, callback=callbacks, device=str(model.device))
        with progress.catching_signals():
            _take_remaining_steps(model, config, run, callbacks)
        return progress.interrupted


def _training_env(task: Task) -> VecEnv:
    if _needs_teacher(task.config):
        return VecTeacher(task.training_env(observations=[*_observations(task.config), "oracle"]))
    return task.training_env()


def _require_no_inner_normalizer(env: VecEnv) -> None:
    if learns_to_normalize(env):
        raise ArgumentError(
            "NormalizeObservation keeps its statistics in each env, so the policy would be validated, tested and "
            "shipped without them. Take it out and set `normalize: true`, which keeps them with the policy."
        )


def _snapshot_callback(config: RunConfig, run: RunFolder, facts: Json, validator: Validator) -> SnapshotCallback:
    needs_onnx = config.onnx and not _is_teacher(config)
    return SnapshotCallback(
        run.snapshots,
        every_steps=max((config.steps or 0) // config.snapshots, 1),
        score=validator.score,
        onnx=needs_onnx,
        checkpoint=True,
        metadata=facts | {"config": shareable_config(config.as_json())},
        on_unexportable="raise" if needs_onnx else "warn",
    )


def _take_remaining_steps(
    model: BaseAlgorithm, config: RunConfig, run: RunFolder, callbacks: list[BaseCallback]
) -> None:
    remaining = (config.steps or 0) - model.num_timesteps
    if remaining <= 0:
        return
    model.set_logger(configure(str(run.tensorboard), ["tensorboard"]))
    with closing(model.logger), _explaining_divergence(model, run), warnings.catch_warnings():
        if _is_teacher(config):
            warnings.simplefilter("ignore", UnexportableWarning)
        model.learn(remaining, callbacks, reset_num_timesteps=not model.num_timesteps)
        model.logger.dump(model.num_timesteps)


def _equip(config: RunConfig, env: VecEnv) -> tuple[VecEnv, list[BaseCallback]]:
    """The VecEnv wrappers and callbacks that a config asks for."""
    can_fail = not config.executes_orders or bool(config.wrappers)
    callbacks: list[BaseCallback] = [FaultCallback()] if can_fail else []
    if not env.env_is_wrapped(Monitor)[0]:  # our own batches record their episodes themselves
        env = VecMonitor(env)
    if config.style is not None:
        options = dict(config.style)
        if "demos" not in options:
            raise ArgumentError("style has no demos. Give a path with --demos.")
        env = registry.call(gym_exec.vec.VecAMPReward, "style", env, options.pop("demos"), **options)
        callbacks.append(gym_exec.callbacks.AMPCallback())
    if config.normalize:
        space = env.observation_space
        parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
        keys = [key for key, part in parts.items() if isinstance(part, spaces.Box) and not is_image_space(part)]
        env = VecNormalize(
            env,
            norm_obs=bool(keys),
            norm_obs_keys=keys if isinstance(space, spaces.Dict) and keys else None,
            norm_reward=not config.executes_orders,
            gamma=config.algorithm.arguments.get("gamma", 0.99),
        )
    for part in config.callbacks:
        kind = registry.find("callback", part.name)
        callbacks.append(registry.call(kind, f"The callback {part.name!r}", **part.arguments))
    return env, callbacks


def _observations(config: RunConfig) -> list[Any]:
    return as_list(config.env.arguments.get("observations")) if config.executes_orders else []


def _is_teacher(config: RunConfig) -> bool:
    return "oracle" in _observations(config)


def _needs_teacher(config: RunConfig) -> bool:
    if not issubclass(registry.find("algorithm", config.algorithm.name), OPD):
        return False
    if plain_id(config.env.name) != EXEC_ORDER or config.wrappers or config.preprocessors:
        raise ArgumentError("opd needs ExecOrder-v0, without wrappers or preprocessors, for its teacher.")
    return bool(config.algorithm.arguments.get("distill_coef", DEFAULT_DISTILL_COEF))


def _train_teacher(config: RunConfig, run: RunFolder, show_progress: bool) -> Any:
    """Plain PPO with the oracle's columns, as a run of its own inside the student's. None if it was interrupted."""
    arguments = {name: value for name, value in config.algorithm.arguments.items() if name != "distill_coef"}
    changes = {"algorithm": arguments | {"name": "ppo"}, "env.observations": [*_observations(config), "oracle"]}
    teacher_config = config.updated(changes | {"model": None, "style": None, "callbacks": []})
    folder = RunFolder(run.teacher)
    if not folder.exists or folder.record()["status"] != "done":
        with closing(make_task(teacher_config)) as task, ExitStack() as stack:
            interrupted = _learn(task, folder, stack, resuming=folder.exists, show_progress=show_progress)
            folder.update(status="interrupted" if interrupted else "done")
        if interrupted:
            return None
    return load_model(folder)


def _require_same_data(run: RunFolder, facts: Json) -> None:
    """Scores from other data could not be compared with the earlier ones. The first release recorded only the dates."""
    record = run.record()
    before, now = (TrainedWith().with_run(known) for known in (record, facts))
    if (before.trained_on, before.validated_on) != (now.trained_on, now.validated_on):
        raise ArgumentError(f"The data now splits into other dates than when {run.path} began. Start a new run.")
    if before.has_other_data(now.data) or record.get("orders", facts.get("orders")) != facts.get("orders"):
        raise ArgumentError(
            f"The data or the orders have changed since {run.path} began. Put them back, or start a new run."
        )


@contextmanager
def _explaining_divergence(model: BaseAlgorithm, run: RunFolder) -> Iterator[None]:
    """NaN in the weights surfaces as whatever error the next library call makes of it."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        if has_finite_weights(model) and (isinstance(error, GymExecError) or "invalid values" not in str(error)):
            raise
        raise UsageError(
            f"Training diverged after {model.num_timesteps:,} steps: the policy's numbers are no longer finite. Lower "
            f"algorithm.learning_rate. Any earlier snapshots are kept in {run.snapshots}."
        ) from error


def _require_same(run: RunFolder, begun: RunConfig, config: RunConfig) -> None:
    saved, given = map(_in_effect, (begun, config))
    for key in saved | given:
        if saved.get(key) != given.get(key) and key not in FREE_ON_RESUMING:
            raise ArgumentError(
                f"{run.path} was started with {key}: {saved.get(key)}, not {given.get(key)}. A resumed run can change "
                f"only {', '.join(FREE_ON_RESUMING)}. Drop the change, or start a new run with another --out."
            )


def _in_effect(config: RunConfig) -> Json:
    """With an order env's defaults spelled out, since to name one changes nothing."""
    values = config.as_json()
    if config.executes_orders:
        settings = config.settings_type.from_kwargs(**config.env_arguments)
        values["env"] = config.env.name
        values |= {f"env.{name}": plain(value) for name, value in settings.as_kwargs().items()}
    return values


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    """Small networks are fastest on one thread, and a fixed count makes a seed give the same result."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Progress(BaseCallback):
    """Shows a bar, and ends training at the next step once ``catching_signals`` has seen one."""

    def __init__(self, config: RunConfig, *, shown: bool) -> None:
        super().__init__()
        self.interrupted = False
        label = "teacher" if _is_teacher(config) else "training"
        disable = None if shown else True  # with None, tqdm draws only on a terminal
        self._bar_options: dict[str, Any] = {"total": config.steps, "desc": label, "disable": disable}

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
