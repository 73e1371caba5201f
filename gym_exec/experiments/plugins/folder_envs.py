"""The env ids that a user's folder registers, told apart from those of the libraries that it imports."""

import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium.envs import registration

from gym_exec.errors import ArgumentError
from gym_exec.experiments.plugins.folder_package import own_target, root_of
from gym_exec.vec.resilient.host import borrowed_ids


class Place(NamedTuple):
    file: Path
    line: int


PLACES: dict[str, Place] = {}
_loading: list[Path] = []
_register = registration.register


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
