"""A run's folder, and the policy in it. One with a snapshot needs no torch. ``docs/training.md`` gives the format."""

import json
import os
import platform
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

from filelock import FileLock, Timeout

import gym_exec
from gym_exec._atomic import LOCK_NAME, meant_name, write_atomically
from gym_exec._envs import env_attribute, normalizes_observations
from gym_exec._json import Json
from gym_exec.errors import ArgumentError, DataError, UsageError, refuse_newer
from gym_exec.evaluation.baselines import is_baseline
from gym_exec.evaluation.opening import AGENT, OpenedPolicy, brought_along, open_policy
from gym_exec.evaluation.players import Wrapper
from gym_exec.evaluation.trained_with import TrainedWith
from gym_exec.experiments.config.files import as_yaml, read_values
from gym_exec.experiments.config.schema import RunConfig, is_utf8, parse_config
from gym_exec.experiments.plugins import registry
from gym_exec.experiments.plugins.loader import load_experiment
from gym_exec.experiments.training.env_recipe import EnvRecipe
from gym_exec.order_env import plain_id
from gym_exec.order_env.interface import Problem
from gym_exec.order_env.settings import OrderSettings, Role
from gym_exec.snapshots.codec import describe_spec
from gym_exec.snapshots.errors import NotFoundError
from gym_exec.snapshots.runtime import load_snapshot

FORMAT, VERSION = "gym_exec run", 1
_LIBRARIES = ("gymnasium", "stable-baselines3", "sb3-contrib", "torch", "numpy", "numba", "pandas")
_RESERVE = ".reserve"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file, self.config_file = path / "run.json", path / "config.yaml"
        self.model, self.normalizer = path / "model.zip", path / "vecnormalize.pkl"
        self.snapshots, self.tensorboard, self.teacher = path / "snapshots", path / "tensorboard", path / "teacher"

    @property
    def exists(self) -> bool:
        return self.record_file.is_file()

    def require_free(self) -> None:
        if not is_utf8(str(self.path.absolute())):
            raise ArgumentError(f"The name {str(self.path.absolute())!r} is not UTF-8 text. Choose another --out.")
        if self.exists:
            raise ArgumentError(f"{self.path} already holds a run. Choose another --out, or go on with --resume.")
        if self.path.exists() and (self.path.is_file() or not all(map(self._is_leftover, self.path.iterdir()))):
            raise ArgumentError(f"{self.path} exists and is not an empty folder. Choose another --out.")

    def _is_leftover(self, entry: Path) -> bool:
        """A run that was killed before its record was written left nothing of value."""
        is_ours = entry.name in (LOCK_NAME, self.config_file.name) or _is_partial_file(entry)
        return is_ours and (self.path / LOCK_NAME).exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock when its holder dies, so a killed run can be resumed at once.

        The files that such a holder had half written are swept away.
        """
        lock = FileLock(self.path / LOCK_NAME, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UsageError(f"Another process is working in {self.path}. Wait for it, or stop it.") from None
        except OSError as error:
            raise ArgumentError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error
        try:
            for file in filter(_is_partial_file, list(self.path.iterdir())):
                file.unlink()
            yield
        finally:
            lock.release()

    @contextmanager
    def in_training(self, config: RunConfig, facts: Json, *, resuming: bool) -> Iterator[None]:
        """Locks the folder, and starts the run in it or takes it up again."""
        with self.locked():
            if not resuming:
                self.require_free()
            write_atomically(self.config_file, as_yaml(config.as_json()))
            if resuming:
                self.update(status="training")
            else:
                self._start(facts)
            with self._noting_failure():
                yield

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """Sets the status to "failed" on any error. It holds back some disk, so that a full one allows that."""
        reserve = self.path / _RESERVE
        try:
            reserve.write_bytes(bytes(2 * self.record_file.stat().st_size + 2**16))
            yield
        except Exception:
            with suppress(OSError):
                reserve.unlink(missing_ok=True)
                self.update(status="failed")
            raise
        finally:
            reserve.unlink(missing_ok=True)

    def _start(self, facts: Json) -> None:
        versions = {"python": platform.python_version(), "gym-exec": gym_exec.__version__}
        versions |= {name: metadata.version(name) for name in _LIBRARIES}
        record = {"format": FORMAT, "version": VERSION, "status": "training", "command": sys.argv, "versions": versions}
        self._write_record(record | facts | {"validation": []})

    def config(self) -> RunConfig:
        self.record()  # refuses a folder that is no run, or a newer one
        return parse_config(read_values(self.config_file), str(self.config_file))

    def record(self) -> Json:
        if not self.exists:
            raise DataError(f"{self.path} is not a run: it has no run.json. Give the --out of `gym-exec train`.")
        try:
            record: Json = json.loads(self.record_file.read_bytes())
            version = int(record["version"])
        except (ValueError, KeyError, TypeError):
            record, version = {}, VERSION
        refuse_newer(f"The run {self.path}", version, VERSION)
        if record.get("format") != FORMAT or not isinstance(record.get("validation"), list):
            raise DataError(f"{self.record_file} is damaged. The run's snapshots can still be evaluated by their path.")
        return record

    def update(self, **changes: Any) -> None:
        self._write_record(self.record() | changes)

    def _write_record(self, record: Json) -> None:
        write_atomically(self.record_file, json.dumps(record, indent=1))


def _is_partial_file(entry: Path) -> bool:
    """A partial folder may be that of an evaluation, which takes no lock."""
    return meant_name(entry) is not None and entry.is_file()


def learns_to_normalize(env: Any) -> bool:
    """Whether each env of a batch keeps running statistics of its observations, which no policy takes along."""
    return normalizes_observations(env) and env_attribute(env, "update_running_mean") is not False


@dataclass(frozen=True, kw_only=True)
class SavedPolicy(OpenedPolicy):
    """With the config that it was trained under. That is the user's own, so it may name code."""

    config: RunConfig
    record: Json  # the run's, or the part that a snapshot kept
    validation: Sequence[Json] = ()  # a timestep and a score each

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

    def require_same_view(self, env: Any) -> None:
        """Refuses a batch of envs that shows the policy other numbers than it learned from."""
        if learns_to_normalize(env):
            self._refuse_blank_normalizer(AGENT)
        spec = describe_spec(env)
        self.trained.require_wrappers(AGENT, [wrapper["name"] for wrapper in spec["wrappers"]] if spec else [])

    def _refuse_blank_normalizer(self, name: str) -> NoReturn:
        raise ArgumentError(
            f"{name!r} was trained behind NormalizeObservation, whose statistics were not kept with it. With blank "
            "ones it would be judged on numbers that it has never seen. Train it again with `normalize: true`."
        )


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
    needed = kind.settings_type.env_id
    if trained_on not in (None, needed):
        raise ArgumentError(f"The policy was trained on {trained_on}, and this needs one of {needed}.")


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
    else:
        model._last_original_obs = None  # The config knows what this could only suggest.
    return model
