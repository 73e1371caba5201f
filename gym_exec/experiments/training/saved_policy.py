"""Evaluate a run or a snapshot again, perhaps on other data."""

import itertools
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from gym_exec._atomic import atomic_path
from gym_exec.errors import ArgumentError, DataError
from gym_exec.evaluation.contract import TrainedWith
from gym_exec.experiments.config.files import anchored
from gym_exec.experiments.config.schema import CONFIG_VERSION, EARLIER_CONFIG_VERSION, RunConfig, parse_config
from gym_exec.experiments.plugins import registry
from gym_exec.experiments.plugins.loader import load_experiment
from gym_exec.experiments.reports.page import History, Outcome
from gym_exec.experiments.training.run_folder import RunFolder
from gym_exec.experiments.training.task import make_task
from gym_exec.order_env import is_order_env, plain_id, problem_type
from gym_exec.order_env.settings import Role
from gym_exec.order_env.user_functions import is_function, is_import_path
from gym_exec.snapshots.convert import load_normalizer
from gym_exec.snapshots.errors import NotFoundError
from gym_exec.snapshots.runtime import Snapshot, load_snapshot


def load_model(run: RunFolder) -> Any:
    """The run's best model, which takes raw observations through ``Predictor``. Loading it unpickles."""
    if not run.model.is_file():
        raise DataError(f"{run.path} stopped before it saved a policy. Go on with `gym-exec train --resume`.")
    config = run.config()
    model = registry.find("algorithm", config.algorithm.name).load(run.model, device="cpu")
    if config.normalize:
        model._vec_normalize_env = load_normalizer(run.normalizer)
    return model


def best_policy(run: RunFolder) -> Any:
    """The best snapshot, which holds no pickle; or the model, for a policy that cannot be exported."""
    try:
        return load_snapshot(run.snapshots, best=not run.config().keeps_the_last)
    except NotFoundError:
        return load_model(run)


def history_of(run: RunFolder) -> History:
    record = run.record()
    notes: tuple[str, ...] = ()
    if record["validation"] and (reached := record["validation"][-1]["timestep"]) < (steps := run.config().steps or 0):
        notes = (f"Training stopped after {reached:,} of {steps:,} steps. `gym-exec train --resume` goes on.",)
    return History(record["validation"], record, notes)


def evaluate_saved(path: Path, changes: Mapping[str, Any], out: Path | None) -> Outcome:
    """``changes`` to the config go by dotted key. The results go to a new folder, so earlier ones stay."""
    if not path.exists():
        raise ArgumentError(f"There is no run or snapshot at {path}.")
    run = RunFolder(path)
    snapshot = None if run.exists else load_snapshot(path)
    config = run.config() if snapshot is None else _config_of(snapshot, changes)
    if {"env.bars", "env.book", "env.orders"} & changes.keys():
        config = config.updated({"splits": {}})  # dates chosen for the old data mean nothing in the new
    config = parse_config(anchored(config.updated(changes).as_json(), Path.cwd()))
    if config.experiment is not None:
        load_experiment(config.experiment)
    if out is None:
        parent = path / "evaluations" if snapshot is None else Path("evaluations")
        out = next(folder for number in itertools.count(1) if not (folder := parent / str(number)).exists())
    RunFolder(out).require_free()
    policy, history = (
        (best_policy(run), history_of(run)) if snapshot is None else (snapshot, History([], snapshot.metadata))
    )
    with closing(make_task(config)) as task:
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(out.absolute()) as partial:
                partial.mkdir()
                outcome = task.conclude(policy, partial, history)
        except PermissionError as error:
            raise ArgumentError(f"Cannot write to {out}: {error.strerror}. Choose a folder with --out.") from error
    return Outcome(outcome.text, outcome.rows, out / outcome.report.name)


def _config_of(snapshot: Snapshot, changes: Mapping[str, Any]) -> RunConfig:
    spec = snapshot.env_spec
    trained, env_id = TrainedWith.of(snapshot), changes.get("env.name")
    is_earlier = trained.has_earlier_defaults
    if is_order_env(env_id):
        given, is_wrapped = [key.removeprefix("env.") for key in changes], "wrappers" in changes
        is_earlier = bool(trained.defaults(problem_type(str(env_id)).settings_type, given, is_wrapped=is_wrapped))
    known = {"version": EARLIER_CONFIG_VERSION if is_earlier else CONFIG_VERSION, "algorithm": snapshot.algorithm}
    if isinstance(saved := snapshot.metadata.get("config"), dict) and {"version", "algorithm", "env"} <= saved.keys():
        config = parse_config(saved, f"The config in {snapshot.path}")
    elif spec is not None:
        for name in spec["omitted"]:
            if f"env.{name}" not in changes and name not in _of_training(spec["id"]):
                raise ArgumentError(f"The snapshot could not keep its env's {name}. Give --set {name}=VALUE.")
        arguments = {name: value for name, value in spec["kwargs"].items() if name not in ("split", "render_mode")}
        config = parse_config(known | {"env": arguments | {"name": spec["id"]}})
    elif "env.name" in changes:
        config = parse_config(known)
    else:
        raise ArgumentError(f"{snapshot.path} does not say which env it is for. Name it with --env.")
    if config.executes_orders and is_function(config.env.arguments.get("reward")):  # evaluation has no use for it
        config = config.updated(
            {"env": {key: value for key, value in config.as_json()["env"].items() if key != "reward"}}
        )
    _require_consent(config, changes)
    return config


def _of_training(env_id: str) -> list[str]:
    """The arguments that make no difference to an evaluation."""
    return problem_type(env_id).settings_type.names(Role.TRAINING) if is_order_env(env_id) else []


def _require_consent(config: RunConfig, changes: Mapping[str, Any]) -> None:
    """A snapshot holds no pickle, to be safe to take from others. Its config must not start code either."""
    arguments = config.env.arguments
    runs_code = {
        "env.command": arguments.get("command"),
        "env.trust_pickles": arguments.get("trust_pickles"),
        "env.name": ":" in plain_id(config.env.name) and config.env.name,
        "wrappers": [part.name for part in config.wrappers if part.is_for_evaluation and _is_foreign(part.name)],
        "preprocessors": [part.name for part in config.preprocessors if _is_foreign(part.name)],
        "experiment": config.experiment,
        "baselines": [name for name in config.baselines or () if is_import_path(name)],
    }
    if config.executes_orders:
        runs_code |= {
            f"env.{name}": arguments[name]
            for name in problem_type(config.env.name).settings_type.naming_code(arguments)
        }
    for key, value in runs_code.items():
        if value and key not in changes:
            raise ArgumentError(
                f"This snapshot's {key} is {value!r}, which would run code. If you trust it, say so with "
                f"--set {key.removeprefix('env.')}=VALUE, or evaluate the run's folder."
            )


def _is_foreign(name: str) -> bool:
    """Our style reward counts, since its arguments may name a function."""
    package, _, own_name = name.replace(":", ".").rpartition(".")
    is_ours = package == "gym_exec.wrappers" and own_name in ("AutoRestart", "CrashInjection")
    return not (is_ours or package in ("", "gymnasium.wrappers"))
