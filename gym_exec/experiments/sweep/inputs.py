"""The files that trials read: to tell when they have changed, and to send them to other machines."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gym_exec.errors import DataError
from gym_exec.experiments.config.files import env_paths
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.plugins.loader import SUBFOLDERS
from gym_exec.experiments.sweep.config import Sweep
from gym_exec.market.read.files import find_files, is_hidden
from gym_exec.market.store import store_format
from gym_exec.order_env import problem_type
from gym_exec.order_env.settings import as_list
from gym_exec.order_env.user_functions import is_import_path, module_in


class Inputs:
    """``paths`` are what the configs name, and ``files`` are all that those stand for."""

    def __init__(self, sweep: Sweep, out: Path) -> None:
        self._out, self._extra = out.resolve(), sweep.table.files
        self._files: dict[tuple[str, str], list[Path]] = {}
        for source in dict.fromkeys(source for setting in sweep.settings for source in self._sources(setting.config)):
            self._files[source] = self._find(*source)
        self.files = sorted({file for files in self._files.values() for file in files})
        self.paths = sorted({path for _, path in self._files})
        self._stamps = {file: _stamp(file) for file in self.files}
        digests = {file: _digest(file) for file in self.files}
        self._digests = {
            source: hashlib.sha256(b"".join(bytes(file) + digests[file] for file in files)).hexdigest()
            for source, files in self._files.items()
        }

    def digest_for(self, config: RunConfig) -> list[str]:
        return [self._digests[source] for source in self._sources(config)]

    def changed_file(self) -> Path | None:
        return next((file for file, stamp in self._stamps.items() if _stamp(file) != stamp), None)

    def _sources(self, config: RunConfig) -> Iterator[tuple[str, str]]:
        """What kind of path, and the path."""
        if config.experiment is not None:
            yield "experiment", config.experiment
        if config.executes_orders:
            yield from (
                ("tables", path)
                for name in env_paths(config.env.name)
                for path in _paths(config.env.arguments.get(name))
            )
            yield from (("code", str(module)) for module in _named_modules(config))
        yield from (("files", path) for path in (*_paths((config.style or {}).get("demos")), *self._extra))

    def _find(self, kind: str, text: str) -> list[Path]:
        path = Path(text)
        if kind == "experiment":
            return self._with_mentioned([file for name in SUBFOLDERS for file in self._walk(path / name)], path)
        if kind == "code":
            return self._with_mentioned(self._python_files(path), path.parent)
        if kind == "files" or store_format(path):
            if path.exists():
                return [path] if path.is_file() else list(self._walk(path))
            if text in self._extra:
                raise DataError(f"sweep.files names {path}, which is no file or folder.")
        files = find_files(text)[0]
        if kind == "tables" and path.is_dir() and self._out.is_relative_to(path):
            raise DataError(
                f"{self._out} is inside {path}, so its results would be read as data. Choose another --out."
            )
        return files

    def _with_mentioned(self, files: list[Path], root: Path) -> list[Path]:
        """These files, and any other module in ``root`` whose name they mention.

        That catches every way of importing, while a script that merely lies beside them can be edited freely.
        """
        others = {file.stem: file for file in root.glob("*.py")}
        others |= {file.parent.name: file.parent for file in root.glob("*/*.py") if file.parent.name not in SUBFOLDERS}
        for file in (file for file in files if file.suffix == ".py"):  # the list grows meanwhile
            for name in sorted(others.keys() & set(re.findall(r"\w+", file.read_text("utf-8", errors="replace")))):
                files += self._python_files(others.pop(name))
        return files

    def _python_files(self, module: Path) -> list[Path]:
        return [module] if module.is_file() else [file for file in self._walk(module) if file.suffix == ".py"]

    def _walk(self, top: Path) -> Iterator[Path]:
        seen = {self._out}
        for name, folders, files in os.walk(top, followlinks=True):
            folder = Path(name)
            if folder.resolve() in seen:
                folders.clear()
                continue
            seen.add(folder.resolve())  # links can form a loop
            folders[:] = sorted(child for child in folders if not is_hidden(child))
            yield from (folder / file for file in sorted(files) if not is_hidden(file) and (folder / file).is_file())


def _named_modules(config: RunConfig) -> Iterator[Path]:
    """Those of the user's own functions that lie in the experiment's folder or the working folder."""
    arguments = config.env.arguments
    names = problem_type(config.env.name).settings_type.naming_code(arguments)
    given = [*(item for name in names for item in as_list(arguments[name])), *(config.baselines or ())]
    for path in filter(is_import_path, given):
        found = (module_in(folder, path) for folder in (config.experiment, Path.cwd()) if folder is not None)
        if module := next(filter(None, found), None):
            yield module


def _paths(value: Any) -> Iterator[str]:
    """Reading a config makes its paths absolute, which tells them from words such as "synthetic"."""
    if isinstance(value, Mapping):
        yield from _paths(value.get("path"))
    elif isinstance(value, list):
        yield from (path for item in value for path in _paths(item))
    elif isinstance(value, str) and Path(value).is_absolute():
        yield value


def _stamp(file: Path) -> tuple[int, int] | None:
    try:
        state = file.stat()
    except OSError:
        return None
    return state.st_size, state.st_mtime_ns


def _digest(file: Path) -> bytes:
    try:
        with file.open("rb") as handle:
            return hashlib.file_digest(handle, "sha256").digest()
    except OSError as error:
        raise DataError(f"{file}: cannot be opened ({error.strerror}).") from error
