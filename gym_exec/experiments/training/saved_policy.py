"""The policy in a run's folder, opened as any other is. Where it has a snapshot, that needs no torch."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gym_exec._json import Json
from gym_exec.errors import ArgumentError, DataError
from gym_exec.evaluation.baselines import is_baseline
from gym_exec.evaluation.opening import OpenedPolicy, brought_along, open_policy
from gym_exec.evaluation.players import Wrapper
from gym_exec.evaluation.trained_with import TrainedWith
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.plugins import registry
from gym_exec.experiments.plugins.loader import load_experiment
from gym_exec.experiments.training.env_recipe import EnvRecipe
from gym_exec.experiments.training.run_folder import RunFolder
from gym_exec.order_env import plain_id
from gym_exec.order_env.interface import Problem
from gym_exec.order_env.settings import OrderSettings, Role
from gym_exec.snapshots.errors import NotFoundError
from gym_exec.snapshots.runtime import load_snapshot


@dataclass(frozen=True, kw_only=True)
class SavedPolicy(OpenedPolicy):
    """With the config that it was trained under. That is the user's own, so it may name code."""

    config: RunConfig
    record: Json  # the run's, or the part that a snapshot kept
    validation: Sequence[Json] = field(default_factory=list)  # a timestep and a score each

    @classmethod
    def of_run(cls, run: RunFolder, wrappers: Sequence[Wrapper] = ()) -> "SavedPolicy":
        """Its experiment folder must have been loaded."""
        config, record = run.config(), run.record()
        try:
            policy: Any = load_snapshot(run.snapshots, best=not config.keeps_the_last)
        except NotFoundError:  # it could not be exported
            policy = load_model(run)
        trained = TrainedWith.of(policy).with_run(record)
        wrappers = wrappers or EnvRecipe.of(config, training=False).wrappers()
        return cls(policy, trained, wrappers, config=config, record=record, validation=record["validation"])

    def notes_on_training(self) -> list[str]:
        steps = self.config.steps or 0
        reached = self.validation[-1]["timestep"] if self.validation else steps
        if reached >= steps:
            return []
        return [f"Training stopped after {reached:,} of {steps:,} steps. `gym-exec train --resume` goes on."]

    def env_arguments(self, kind: type[OrderSettings], given: Mapping[str, Any], *needed: Role) -> dict[str, Any]:
        """On the very bars that it was trained on, it brings the hints for reading them too."""
        own = self.config.env_arguments
        if _is_same_path(given.get("bars"), own.get("bars")):
            given = {name: own[name] for name in kind.reading_options if name in own} | dict(given)
        return self.config.earlier_defaults | brought_along(kind, own, given)

    def _on_blank_normalizer(self, name: str) -> str:
        return "NormalizeObservation lost its statistics and starts afresh here. `normalize: true` keeps them."


def open_policy_or_run(given: Any, kind: type[Problem], wrappers: Sequence[Wrapper] = ()) -> OpenedPolicy:
    """As ``open_policy``, and a run's folder too. It refuses a policy of another env."""
    is_path = isinstance(given, str | os.PathLike) and not is_baseline(kind, given)
    if is_path and (run := RunFolder(Path(given).expanduser())).exists:
        config = run.config()
        _require_env(plain_id(config.env.name), kind)
        if config.experiment is not None:
            load_experiment(config.experiment)
        return SavedPolicy.of_run(run, wrappers)
    opened = open_policy(given, kind, wrappers)
    _require_env(opened.trained.env_id, kind)
    return opened


def _require_env(trained_on: str | None, kind: type[Problem]) -> None:
    if trained_on not in (None, kind.settings_type.env_id):
        raise ArgumentError(
            f"The policy was trained on {trained_on}, and this needs one of {kind.settings_type.env_id}."
        )


def _is_same_path(one: Any, other: Any) -> bool:
    are_paths = isinstance(one, str | os.PathLike) and isinstance(other, str)
    return are_paths and Path(one).expanduser().resolve() == Path(other).resolve()


def load_model(run: RunFolder) -> Any:
    """The run's best model, which takes raw observations through ``Predictor``. Loading it unpickles."""
    from gym_exec.snapshots.convert import load_normalizer  # loads torch

    if not run.model.is_file():
        raise DataError(f"{run.path} stopped before it saved a policy. Go on with `gym-exec train --resume`.")
    config = run.config()
    model = registry.find("algorithm", config.algorithm.name).load(run.model, device="cpu")
    if config.normalize:
        model._vec_normalize_env = load_normalizer(run.normalizer)
    return model
