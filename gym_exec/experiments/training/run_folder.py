"""A run's folder. ``docs/training.md`` gives its format."""

import json
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import gym_exec
from gym_exec._atomic import write_atomically
from gym_exec._json import Json
from gym_exec.errors import ArgumentError, DataError, UsageError, refuse_newer
from gym_exec.experiments.config.files import as_yaml, read_values
from gym_exec.experiments.config.schema import RunConfig, is_utf8, parse_config

FORMAT, VERSION = "gym_exec run", 1
_LIBRARIES = ("gymnasium", "stable-baselines3", "sb3-contrib", "torch", "numpy", "numba", "pandas")
_LOCK, _RESERVE = ".lock", ".reserve"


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
        # A run that was killed before its record was written left nothing of value.
        leftovers = (_LOCK, self.config_file.name) if (self.path / _LOCK).exists() else ()
        if self.path.exists() and (self.path.is_file() or any(e.name not in leftovers for e in self.path.iterdir())):
            raise ArgumentError(f"{self.path} exists and is not an empty folder. Choose another --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system frees the lock when its holder dies, so a killed run can be resumed at once."""
        lock = FileLock(self.path / _LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UsageError(f"Another process is working in {self.path}. Wait for it, or stop it.") from None
        except OSError as error:
            raise ArgumentError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def in_training(self, config: RunConfig, facts: Json, *, resuming: bool) -> Iterator[None]:
        """Locks the folder, and starts the run in it or takes it up again."""
        with self.locked():
            if resuming and self.exists:
                self._write_config(config)
                self.update(status="training")
            else:
                self.require_free()
                self._start(config, facts)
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

    def _start(self, config: RunConfig, facts: Json) -> None:
        self._write_config(config)
        versions = {"python": platform.python_version(), "gym-exec": gym_exec.__version__}
        versions |= {name: metadata.version(name) for name in _LIBRARIES}
        record = {"format": FORMAT, "version": VERSION, "status": "training", "command": sys.argv, "versions": versions}
        self._write_record(record | facts | {"validation": []})

    def _write_config(self, config: RunConfig) -> None:
        write_atomically(self.config_file, as_yaml(config.as_json()))

    def config(self) -> RunConfig:
        self.record()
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
