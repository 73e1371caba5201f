"""Load the envs, models, algorithms and preprocessors in a user's folder."""

import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
from gymnasium.envs import registration

from gym_exec.errors import ArgumentError, GymExecError
from gym_exec.experiments.plugins.folder_package import (
    close_package,
    open_package,
    own_target,
    root_of,
    without_package,
)
from gym_exec.experiments.plugins.registry import ENTRIES
from gym_exec.vec.resilient.recipe import borrowed_ids

SUBFOLDERS = ("envs", "models", "algorithms", "preprocessors")

Names = dict[str, dict[str, Path]]  # by kind and name, the file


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


class Place(NamedTuple):
    file: Path
    line: int


_loaded: dict[Path, Experiment] = {}
PLACES: dict[str, Place] = {}
_loading: list[Path] = []
_register = registration.register


def load_experiment(folder: str | os.PathLike[str]) -> Experiment:
    """Run the Python files in ``envs/``, ``models/``, ``algorithms/`` and ``preprocessors/``, in sorted order.

    Names that start with ``_`` or ``.`` are passed over, except ``__init__.py``. A file can import a sibling, or a
    module at the top of the folder, by its plain name or relatively. ``sys.path`` stays as it is, so two folders may
    use the same file names. If a file fails, nothing of the folder stays registered. Loading a folder again does
    nothing, so restart Python after an edit.

    ``ResilientVecEnv`` sends the env ids and their classes to its workers. Those of ``SubprocVecEnv`` know no id that
    was registered at run time, so give them ``functools.partial(gym.make, gym.spec(id))``. A class that is sent without
    its folder takes along what its file imported at the top, and cannot import a sibling later.
    """
    root = Path(folder).expanduser().resolve()
    if root in _loaded:
        return _loaded[root]
    if not any((root / name).is_dir() for name in SUBFOLDERS):
        state = f"has none of {', '.join(f'{name}/' for name in SUBFOLDERS)}" if root.is_dir() else "is not a folder"
        raise ExperimentError(f"{root} {state}. `gym-exec init FOLDER` writes a working experiment.")
    before = _registered()
    with _all_or_nothing(root, before) as package, noting_envs(root):
        for file in _files(root):
            parts = file.relative_to(root).with_suffix("").parts
            with _blamed_on(Place(file, 1), root):
                import_module(".".join((package, *parts)).removesuffix(".__init__"))
        for name in _added_since(before, root)["env"]:
            with _blamed_on(PLACES[name], root):
                resolve_entry_points(name)
        # Other processes cannot import these modules by name, so their classes must travel whole.
        cloudpickle.register_pickle_by_value(sys.modules[package])
    added = _added_since(before, root)
    _loaded[root] = Experiment(root, added["env"], added["model"], added["algorithm"], added["preprocessor"])
    return _loaded[root]


def _files(root: Path) -> Iterator[Path]:
    for folder in (root / name for name in SUBFOLDERS):
        if (folder / "__init__.py").is_file():
            yield folder / "__init__.py"
        for file in sorted([*folder.glob("*.py"), *folder.glob("*/__init__.py")]):
            name = file.relative_to(folder).parts[0].removesuffix(".py")
            if name.startswith((".", "_")):  # editors' and macOS's side files; helpers that others import
                continue
            if "." in name:
                raise ExperimentError(f"{file} has a dot in its name, so Python cannot import it. Rename it.")
            yield file


def _registered() -> Names:
    named = {kind: {name: Path(entry.file) for name, entry in table.items()} for kind, table in ENTRIES.items()}
    return named | {"env": {name: place.file for name, place in PLACES.items()}}


def _added_since(before: Names, root: Path) -> Names:
    """By the folder's own files. What a library registers must stay, since importing it again would not repeat that."""
    return {
        kind: {name: file for name, file in files.items() if name not in before[kind] and root_of(file) == root}
        for kind, files in _registered().items()
    }


@contextmanager
def _all_or_nothing(root: Path, before: Names) -> Iterator[str]:
    try:
        yield open_package(root)
    except BaseException:
        close_package(root)
        added = _added_since(before, root)
        for name in added.pop("env"):
            del PLACES[name]
            gym.registry.pop(name, None)
        for kind, names in added.items():
            for name in names:
                del ENTRIES[kind][name]
        raise


@contextmanager
def _blamed_on(place: Place, root: Path) -> Iterator[None]:
    """Names the innermost line of the folder's own that an error passed through, or else ``place``."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            frames.append((error.filename or "", error.lineno))
        file, line = [place, *(frame for frame in frames if root_of(frame[0]) == root)][-1]
        raise ExperimentError(f"{file}, line {line}: {_reason(error)} Nothing from {root} was registered.") from error


def _reason(error: BaseException) -> str:
    if isinstance(error, GymExecError):
        return str(error)
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    if "null bytes" in text or "(unicode error) 'utf-8'" in text:
        return "This is not UTF-8 text. Save the file as UTF-8."
    return without_package(f"{type(error).__name__}: {text}".rstrip(":. ")) + "."


@contextmanager
def noting_envs(root: Path) -> Iterator[None]:
    """Fills ``PLACES``. Gymnasium keeps no record of who registered an id, and lets a second one replace the first."""
    before = {module: module.register for module in (gym, gym.envs, registration)}
    _loading.append(root)
    try:
        for module in before:
            vars(module)["register"] = register
        yield
    finally:
        _loading.pop()
        for module, function in before.items():
            vars(module)["register"] = function


def register(id: str, *arguments: Any, **options: Any) -> None:
    """Stands in for Gymnasium's. Modules keep it after the loading, when it adds nothing."""
    caller = sys._getframe(1)
    place = Place(Path(caller.f_code.co_filename), caller.f_lineno)
    if not (_loading and root_of(place.file) == _loading[-1]):
        _register(id, *arguments, **options)
        return
    namespace, *rest = registration.parse_env_id(id)
    name = registration.get_env_id(registration.current_namespace or namespace, *rest)  # type: ignore[arg-type]
    if name in borrowed_ids:  # this is a worker, and what it has is the trainer's copy of this very id
        borrowed_ids.remove(name)
        gym.registry.pop(name, None)
    if name in gym.registry:
        other = PLACES[name].file if name in PLACES else "an installed package"
        raise ArgumentError(f"The env {name!r} is registered twice: by {other} and by {place.file}. Rename one.")
    _register(id, *arguments, **options)
    PLACES[name] = place


def resolve_entry_points(name: str) -> None:
    """Put the class in place of a ``"module:Class"`` of the folder, whose modules' names mean nothing elsewhere."""
    spec = gym.registry[name]
    for key in ("entry_point", "vector_entry_point"):
        given = getattr(spec, key)
        if isinstance(given, str) and (target := own_target(given, PLACES[name].file)):
            setattr(spec, key, pkgutil.resolve_name(target))
