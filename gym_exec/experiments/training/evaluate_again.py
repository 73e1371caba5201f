"""Evaluate a run or a snapshot again, perhaps on other data."""

import itertools
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from gym_exec._atomic import new_folder
from gym_exec._json import Json, as_json
from gym_exec._sharing import fingerprint_in, shareable_config, withheld
from gym_exec.errors import ArgumentError, GymExecError
from gym_exec.evaluation.opening import open_policy
from gym_exec.evaluation.trained_with import TrainedWith, sorted_wrappers
from gym_exec.experiments.config.files import anchored
from gym_exec.experiments.config.schema import CONFIG_VERSION, EARLIER_CONFIG_VERSION, RunConfig, parse_config
from gym_exec.experiments.plugins.loader import load_experiment
from gym_exec.experiments.reports.page import write_page
from gym_exec.experiments.training.run_folder import RunFolder, SavedPolicy
from gym_exec.experiments.training.task import Outcome, make_task
from gym_exec.order_env import is_order_env, plain_id, problem_type
from gym_exec.order_env.settings import Role
from gym_exec.order_env.user_functions import is_function, is_import_path
from gym_exec.snapshots.runtime import Snapshot

_DECIDE_WHAT_RUNS = ("command", "cwd", "environ", "trust_pickles")  # among an env's arguments
_OF_A_CLUSTER = ("ray", "ray_options")  # what a cluster sends back is unpickled


def evaluate_again(path: Path, changes: Mapping[str, Any], out: Path | None) -> tuple[Outcome, Path]:
    """``changes`` to the config go by dotted key. The results go to a new folder, so earlier ones stay."""
    if not path.exists():
        raise ArgumentError(f"There is no run or snapshot at {path}.")
    run = RunFolder(path)
    snapshot = None if run.exists else _of_snapshot(path, changes)
    config = run.config() if snapshot is None else snapshot.config
    if {"env.bars", "env.book", "env.orders"} & changes.keys():
        config = config.updated({"splits": {}})  # dates chosen for the old data mean nothing in the new
    config = parse_config(anchored(config.updated(changes).as_json(), Path.cwd()))
    if config.experiment is not None:
        load_experiment(config.experiment)
    if out is None:
        out = _first_unused(path / "evaluations" if run.exists else Path("evaluations"))
    RunFolder(out).require_free()
    saved = snapshot or SavedPolicy.of_run(run)
    with closing(make_task(config)) as task, new_folder(out) as partial:
        outcome = task.conclude(saved, partial)
        write_page(partial, outcome.report)
    return outcome, out


def _first_unused(parent: Path) -> Path:
    numbered = (parent / str(number) for number in itertools.count(1))
    return next(folder for folder in numbered if not folder.exists())


def _of_snapshot(path: Path, changes: Mapping[str, Any]) -> SavedPolicy:
    opened = open_policy(path)
    config = _config_of(opened.policy, opened.trained, changes)
    if config.executes_orders and is_function(config.env.arguments.get("reward")):  # evaluation has no use for it
        env = {key: value for key, value in config.as_json()["env"].items() if key != "reward"}
        config = config.updated({"env": env})
    config = _without_withheld(config, changes)
    _require_consent(config, changes)
    trained, spec = opened.trained, opened.policy.env_spec
    if spec is not None and "config" not in opened.policy.metadata:  # a script's wrappers cannot be built from here
        trained = replace(trained, wrappers=(*trained.wrappers, *sorted_wrappers(spec["wrappers"])[0]))
    return SavedPolicy(opened.policy, trained, choice=opened.choice, config=config, record=opened.policy.metadata)


def _config_of(snapshot: Snapshot, trained: TrainedWith, changes: Mapping[str, Any]) -> RunConfig:
    """That of its run, or else one for the env that it records or that the user names."""
    spec, env_id = snapshot.env_spec, changes.get("env.name")
    is_earlier = trained.has_earlier_defaults
    if is_order_env(env_id):
        given, is_wrapped = [key.removeprefix("env.") for key in changes], "wrappers" in changes
        is_earlier = bool(trained.defaults(problem_type(str(env_id)).settings_type, given, is_wrapped=is_wrapped))
    saved = snapshot.metadata.get("config")
    if isinstance(saved, dict) and {"version", "algorithm", "env"} <= saved.keys():
        return parse_config(saved | _kept_by_its_run(snapshot, saved), f"The config in {snapshot.path}")
    known = {"version": EARLIER_CONFIG_VERSION if is_earlier else CONFIG_VERSION, "algorithm": snapshot.algorithm}
    if spec is None and "env.name" in changes:
        return parse_config(known)
    if spec is None:
        raise ArgumentError(f"{snapshot.path} does not say which env it is for. Name it with --env.")
    of_training = problem_type(spec["id"]).settings_type.names(Role.TRAINING) if is_order_env(spec["id"]) else []
    for name in spec["omitted"]:
        if f"env.{name}" not in changes and name not in of_training and not _is_as_registered(spec, name):
            raise _lacking(f"env.{name}")
    arguments = {name: value for name, value in spec["kwargs"].items() if name not in ("split", "render_mode")}
    return parse_config(known | {"env": arguments | {"name": spec["id"]}})


def _kept_by_its_run(snapshot: Snapshot, saved: Json) -> Json:
    """A snapshot that still lies in its run's folder finds there the values that its fingerprints stand for."""
    assert snapshot.path is not None
    with suppress(GymExecError):
        own = RunFolder(snapshot.path.resolve().parent.parent).config().as_json()
        return {key: own[key] for key, shown in shareable_config(own).items() if shown == saved.get(key)}
    return {}


def _is_as_registered(spec: Json, name: str) -> bool:
    """Whether a withheld argument had the value that the env's id gives it here."""
    with suppress(KeyError, TypeError, ValueError):
        registered = as_json(gym.registry[spec["id"]].kwargs[name])
        return bool(spec["fingerprints"][name] == fingerprint_in(withheld(registered)))
    return False


def _without_withheld(config: RunConfig, changes: Mapping[str, Any]) -> RunConfig:
    """What evaluation needs must be among the ``changes``. It runs on this machine, wherever training did."""
    needed = {f"env.{name}": [value] for name, value in config.env.arguments.items()}
    needed["experiment"] = [config.experiment]
    needed["preprocessors"] = [value for part in config.preprocessors for value in part.arguments.values()]
    wrappers = [part for part in config.wrappers if part.is_for_evaluation]
    needed["wrappers"] = [value for part in wrappers for value in part.arguments.values()]
    for key, values in needed.items():
        is_given = any(change == key or change.startswith(f"{key}.") for change in changes)
        if any(map(fingerprint_in, values)) and not is_given:
            raise _lacking(key)
    local = {name: value for name, value in config.resilience.items() if name not in _OF_A_CLUSTER}
    return config.updated({"env": _shown(config.as_json()["env"]), "resilience": _shown(local)})


def _shown(table: Json) -> Json:
    return {name: value for name, value in table.items() if not fingerprint_in(value)}


def _lacking(key: str) -> ArgumentError:
    name = key.removeprefix("env.")
    return ArgumentError(
        f"The snapshot does not hold its {name}, which may be private or could not be kept. Give --set {name}=VALUE, "
        "or evaluate the run's folder."
    )


def _require_consent(config: RunConfig, changes: Mapping[str, Any]) -> None:
    """A snapshot holds no pickle, to be safe to take from others. Its config must not start code either."""
    arguments = config.env.arguments
    runs_code = {
        **{f"env.{name}": arguments.get(name) for name in _DECIDE_WHAT_RUNS},
        "env.name": ":" in plain_id(config.env.name) and config.env.name,
        "wrappers": [part.name for part in config.wrappers if part.is_for_evaluation and _is_foreign(part.name)],
        "preprocessors": [part.name for part in config.preprocessors if _is_foreign(part.name)],
        "experiment": config.experiment,
        "baselines": [name for name in config.baselines or () if is_import_path(name)],
    }
    if config.executes_orders:
        runs_code |= {f"env.{name}": arguments[name] for name in config.settings_type.naming_code(arguments)}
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
