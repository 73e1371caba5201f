"""From a sweep's config to its trials, each named for its own config and the files that it reads."""

import hashlib
import json
import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gym_exec._arguments import as_list
from gym_exec._json import Json
from gym_exec.errors import DataError
from gym_exec.experiments.config.schema import RunConfig, Splits, problem_of
from gym_exec.experiments.plugins import registry
from gym_exec.experiments.plugins.loader import SUBFOLDERS, load_experiment
from gym_exec.experiments.sweep.config import Setting, Sweep, Windows, require_few
from gym_exec.experiments.training.env_recipe import EnvRecipe
from gym_exec.market.read.files import find_files, is_hidden
from gym_exec.market.store import store_format
from gym_exec.order_env.user_functions import is_import_path, module_in

# Part of every trial's name. Change it only if users' finished trials must be trained again.
_TRIALS_SINCE = "0.1.0"


class Inputs:
    """``paths`` are what the configs name, and ``files`` are all that those stand for."""

    def __init__(self, sweep: Sweep, out: Path) -> None:
        self._out, self._extra = out.resolve(), sweep.table.files
        sources = dict.fromkeys(source for setting in sweep.settings for source in self._sources(setting.config))
        found = {source: self._find(*source) for source in sources}
        self.files = sorted({file for files in found.values() for file in files})
        self.paths = sorted({path for _, path in sources})
        self._stamps = {file: _stamp(file) for file in self.files}
        digests = {file: _digest(file) for file in self.files}
        self._digests = {
            source: hashlib.sha256(b"".join(bytes(file) + digests[file] for file in files)).hexdigest()
            for source, files in found.items()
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
            for name in config.settings_type.path_names():
                yield from (("tables", path) for path in _paths(config.env.arguments.get(name)))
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
    names = config.settings_type.naming_code(arguments)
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


@dataclass(frozen=True)
class Trial:
    """Its name stands for all that decides its result, so a finished one is never taken for another."""

    name: str
    window: int  # from 1
    setting: str
    config: RunConfig

    def __str__(self) -> str:
        return f"window {self.window}, seed {self.config.seed}, {self.setting}"


def plan_trials(sweep: Sweep, inputs: Inputs, finished: Container[str] = ()) -> list[Trial]:
    """``finished`` are the names of the trials that the folder has."""
    if sweep.base.experiment is not None:
        load_experiment(sweep.base.experiment)
    for setting in sweep.settings:
        _check_names(setting.config)
    windows = [sweep.base.splits]
    if sweep.base.executes_orders:
        dates = _dates_with_orders(sweep)
        windows = windows if sweep.table.windows is None else walk_forward(dates, sweep.table.windows)
    require_few(len(windows) * len(sweep.settings) * len(sweep.seeds))
    return [
        _trial(number, splits, setting, seed, inputs, finished)
        for number, splits in enumerate(windows, 1)
        for setting in sweep.settings
        for seed in sweep.seeds
    ]


def walk_forward(dates: Sequence[str], lengths: Windows) -> list[Splits]:
    """Each window tests on the dates that follow the last one's. The final test period may be short."""
    lead = lengths.train + lengths.valid
    if len(dates) <= lead:
        raise DataError(
            f"A window needs more than {lead} dates ({lengths.train} to train and {lengths.valid} to validate), and "
            f"there are orders on {len(dates)}, from {dates[0]} to {dates[-1]}. Shorten sweep.windows, or add data."
        )
    return [
        Splits(
            train=(dates[0 if lengths.expanding else start - lead], dates[start - lengths.valid - 1]),
            valid=(dates[start - lengths.valid], dates[start - 1]),
            test=(dates[start], dates[min(start + lengths.test, len(dates)) - 1]),
        )
        for start in range(lead, len(dates), lengths.test)
    ]


def _check_names(config: RunConfig) -> None:
    """Once and at once, where every trial would otherwise fail alike."""
    EnvRecipe.of(config, training=True).check_names()
    registry.entry("algorithm", config.algorithm.name)
    for kind, part in (("model", config.model), *(("callback", part) for part in config.callbacks)):
        if part is not None:
            registry.entry(kind, part.name)


def _dates_with_orders(sweep: Sweep) -> list[str]:
    for setting in sweep.settings:
        setting.config.settings_type.from_kwargs(**setting.config.env_arguments)
    problem = problem_of(sweep.settings[0].config)
    return problem.date_texts(problem.select("all"))


def _trial(window: int, splits: Splits, setting: Setting, seed: int, inputs: Inputs, finished: Container[str]) -> Trial:
    config = setting.config.updated({"splits": splits.model_dump(), "seed": seed})

    def name_of(values: Json) -> str:
        identity = json.dumps([values, inputs.digest_for(setting.config), _TRIALS_SINCE], sort_keys=True)
        return f"seed{seed}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"

    name = name_of(config.as_json())
    if config.has_earlier_defaults and config.executes_orders and name not in finished:
        # A user may since have written out the defaults that the trial ran under.
        defaults = config.settings_type.earlier_defaults.items()
        own = {key: value for key, value in config.as_json()["env"].items() if (key, value) not in defaults}
        if (earlier_name := name_of(config.as_json() | {"env": own})) in finished:
            name = earlier_name
    return Trial(name, window, setting.label, config)
