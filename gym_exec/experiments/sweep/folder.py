"""A sweep's folder. ``docs/experiments.md`` gives its format."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from gym_exec._atomic import PARTIAL_PREFIX, atomic_path, write_atomically
from gym_exec.errors import ArgumentError, DataError, refuse_newer
from gym_exec.evaluation.report import Kind, Note, kind_of
from gym_exec.experiments.config.schema import CONFIG_VERSION, EARLIER_CONFIG_VERSION
from gym_exec.experiments.training.run_folder import RunFolder

FORMAT, VERSION = "gym_exec sweep", 1
TRIAL_FORMAT, TRIAL_VERSION = "gym_exec trial", 2
TRIAL_RECORD, TRIAL_ROWS = "trial.json", "test.parquet"
_RESULTS = ("report.html", "orders.csv", "episodes.csv", "summary.csv", "trials.csv", "windows.csv")


@dataclass(frozen=True)
class Finished:
    validation: float  # the objective in bps for orders, else the mean return
    notes: Sequence[str]
    data: dict[str, Any] | None  # the facts of an order env's data; the first release kept none

    def write(self, folder: Path, test_rows: pd.DataFrame) -> None:
        test_rows.to_parquet(folder / TRIAL_ROWS)
        kinds = [kind_of(note) for note in self.notes]
        record = {"format": TRIAL_FORMAT, "version": TRIAL_VERSION, **vars(self), "note_kinds": kinds}
        (folder / TRIAL_RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")


def _kind_in_version_1(note: str) -> Kind:
    """Those trials stored a note's words alone, and can no longer change them."""
    if note.startswith("IN-SAMPLE"):
        return Kind.IN_SAMPLE
    return Kind.FEW_DATES if note.endswith("so the intervals are rough.") else Kind.PLAIN


def is_unused(path: Path) -> bool:
    """Whether it is absent, or a folder with no more than hidden files, such as a lock."""
    return not path.is_file() and all(entry.name.startswith(".") for entry in path.glob("*"))


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.trials, self.failures = path / "trials", path / "failures"
        self.scratch = path / f"{PARTIAL_PREFIX}work"
        self._record = path / "sweep.json"

    def require_usable(self) -> None:
        if self._record.is_file():
            try:
                version = int(json.loads(self._record.read_bytes())["version"])
            except (ValueError, KeyError, TypeError):
                raise DataError(f"{self._record} is not a sweep's. Choose another --out.") from None
            refuse_newer(f"The sweep {self.path}", version, VERSION)
        elif not is_unused(self.path):
            raise ArgumentError(f"{self.path} exists and is neither empty nor a sweep. Choose another --out.")

    def config_version(self) -> int:
        """That of the config which it last ran. One that states none takes it, so finished trials stay finished."""
        self.require_usable()
        if not self._record.is_file():
            return CONFIG_VERSION
        return int(json.loads(self._record.read_bytes()).get("config_version", EARLIER_CONFIG_VERSION))

    @contextmanager
    def opened(self, config_version: int) -> Iterator[None]:
        with RunFolder(self.path).locked():
            try:
                record = {"format": FORMAT, "version": VERSION, "config_version": config_version}
                write_atomically(self._record, json.dumps(record))
                for leftover in (self.scratch, self.failures, *self.trials.glob(f"{PARTIAL_PREFIX}*")):
                    shutil.rmtree(leftover, ignore_errors=True)
                self.trials.mkdir(exist_ok=True)
                self.scratch.mkdir(exist_ok=True)
                yield
            except OSError as error:
                raise DataError(
                    f"The sweep in {self.path} cannot go on: {error}. Its finished trials are kept."
                ) from error
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)

    def clear_results(self) -> None:
        """So that none is left to stand beside a config that did not make it. The trials can give them again."""
        for name in _RESULTS:
            (self.path / name).unlink(missing_ok=True)

    def names(self) -> set[str]:
        return {record.parent.name for record in self.trials.glob(f"*/{TRIAL_RECORD}")}

    def keep(self, name: str, files: dict[str, bytes]) -> None:
        shutil.rmtree(self.trials / name, ignore_errors=True)  # what is left of one that someone half deleted
        with atomic_path(self.trials / name) as partial:
            for relative, content in files.items():
                (partial / relative).parent.mkdir(parents=True, exist_ok=True)
                (partial / relative).write_bytes(content)

    def keep_failure(self, name: str, log: bytes) -> Path:
        self.failures.mkdir(exist_ok=True)
        write_atomically(file := self.failures / f"{name}.log", log)
        return file

    def finished(self, name: str) -> Finished:
        with self._reading(name):
            record = json.loads((self.trials / name / TRIAL_RECORD).read_bytes())
            refuse_newer(f"The trial {self.trials / name}", record["version"], TRIAL_VERSION)
            notes = record["notes"]
            kinds = record["note_kinds"] if record["version"] > 1 else map(_kind_in_version_1, notes)
            return Finished(float(record["validation"]), list(map(Note, notes, kinds)), record.get("data"))

    def test_rows(self, name: str) -> pd.DataFrame:
        with self._reading(name):
            return pd.read_parquet(self.trials / name / TRIAL_ROWS)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except DataError:  # it is a ValueError too
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"{self.trials / name} is damaged. Delete it, and the sweep will run it again.") from error
