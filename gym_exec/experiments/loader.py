"""Load the envs, models, algorithms and preprocessors in a user's folder."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import cloudpickle
import gymnasium as gym

from gym_exec.errors import GymExecError
from gym_exec.experiments import registry
from gym_exec.experiments.folder_package import close_package, open_package, own_entry_point

SUBFOLDERS = ("envs", "models", "algorithms", "preprocessors")


class ExperimentError(GymExecError, ImportError):
    """An experiment folder cannot be loaded."""


@dataclass(frozen=True)
class Experiment:
    """What a folder registered. Each mapping gives the file that a name came from."""

    folder: Path
    envs: Mapping[str, Path]
    models: Mapping[str, Path]
    algorithms: Mapping[str, Path]
    preprocessors: Mapping[str, Path]


_loaded: dict[Path, Experiment] = {}


def load_experiment(folder: str | os.PathLike[str]) -> Experiment:
    """Run the Python files in ``envs/``, ``models/``, ``algorithms/`` and ``preprocessors/``, in sorted order.

    Loading a folder again does nothing. If a file fails, nothing of the folder stays registered.
    """
    root = Path(folder).expanduser().resolve()
    if root in _loaded:
        return _loaded[root]
    if not any((root / name).is_dir() for name in SUBFOLDERS):
        state = f"has none of {', '.join(f'{name}/' for name in SUBFOLDERS)}" if root.is_dir() else "is not a folder"
        raise ExperimentError(f"{root} {state}. `gym-exec init FOLDER` writes a working experiment.")
    envs: dict[str, Path] = {}
    before = {kind: set(entries) for kind, entries in registry.ENTRIES.items()}
    with _all_or_nothing(root) as package:
        for file in _files(root):
            with _blamed_on(file, root), _noting_envs(file, root, envs):
                import_module(".".join((package, *file.relative_to(root).with_suffix("").parts)))
        # Other processes cannot import these modules by name, so their classes must travel whole.
        cloudpickle.register_pickle_by_value(sys.modules[package])
    added = (
        {name: Path(entry.file) for name, entry in registry.ENTRIES[kind].items() if name not in before[kind]}
        for kind in ("model", "algorithm", "preprocessor")
    )
    _loaded[root] = Experiment(root, envs, *added)
    return _loaded[root]


def _files(root: Path) -> Iterator[Path]:
    for name in SUBFOLDERS:
        for file in sorted((root / name).glob("*.py")):
            if file.name.startswith((".", "_")):  # editors' and macOS's side files; helpers that others import
                continue
            if "." in file.stem:
                raise ExperimentError(f"{file} has a dot in its name, so Python cannot import it. Rename it.")
            yield file


@contextmanager
def _all_or_nothing(root: Path) -> Iterator[str]:
    saved = [(table, dict(table)) for table in (gym.registry, *registry.ENTRIES.values())]
    try:
        yield open_package(root)
    except BaseException:
        close_package(root)
        for table, contents in saved:
            table.clear()
            table.update(contents)  # type: ignore[arg-type]
        raise


@contextmanager
def _blamed_on(file: Path, root: Path) -> Iterator[None]:
    try:
        yield
    except ExperimentError:
        raise
    except (Exception, SystemExit) as error:
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            frames.append((error.filename or "", error.lineno))
        name, line = [(str(file), 1), *((name, line) for name, line in frames if Path(name).is_relative_to(root))][-1]
        reason = (
            error if isinstance(error, GymExecError) else f"{type(error).__name__}: {getattr(error, 'msg', error)}."
        )
        raise ExperimentError(f"{name}, line {line}: {reason} Nothing from {root} was registered.") from error


@contextmanager
def _noting_envs(file: Path, root: Path, envs: dict[str, Path]) -> Iterator[None]:
    before = dict(gym.registry)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Overriding environment")  # it becomes an error below
        yield
    for name, spec in gym.registry.items():
        if name not in before:
            envs[name] = file
            spec.entry_point = own_entry_point(spec.entry_point, file, root)
        elif spec is not before[name]:
            earlier = {name: path for loaded in _loaded.values() for name, path in loaded.envs.items()} | envs
            other = earlier.get(name, "an installed package")
            raise ExperimentError(f"The env {name!r} is registered twice: by {other} and by {file}. Rename one.")
