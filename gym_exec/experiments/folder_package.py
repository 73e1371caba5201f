"""A user's folder as a package of its own, so that two folders can use the same file names.

Its files import one another relatively, or by plain name as scripts do. ``sys.path`` is never touched.
"""

import builtins
import hashlib
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module, invalidate_caches
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

_roots: dict[str, Path] = {}


def _package_name(root: Path) -> str:
    return f"gym_exec_experiment_{hashlib.sha256(bytes(root)).hexdigest()[:12]}"


def open_package(root: Path) -> str:
    name = _package_name(root)
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(root)]
    sys.modules[name], _roots[name] = module_from_spec(spec), root
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    invalidate_caches()
    return name


def close_package(root: Path) -> None:
    package = _package_name(root)
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
    _roots.pop(package, None)


def own_entry_point(entry_point: Any, file: Path, root: Path) -> Any:
    """The class behind ``"module:Class"`` if the module is the folder's, whose name means nothing elsewhere."""
    if not isinstance(entry_point, str):
        return entry_point
    top = entry_point.partition(":")[0].partition(".")[0]
    if top == _package_name(root):
        return pkgutil.resolve_name(entry_point)
    owner = _owner(top, file, root)
    return entry_point if owner is None else pkgutil.resolve_name(f"{owner}.{entry_point}")


def _owner(name: str, importer: Path, root: Path) -> str | None:
    """The package in which a plain ``import name`` finds a sibling, or something at the top of the folder."""
    for folder in (importer.parent, root):
        file = folder / f"{name}.py"
        if (file.is_file() and file != importer) or any((folder / name).glob("*.py")):
            return ".".join((_package_name(root), *folder.relative_to(root).parts))
    return None


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _roots:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None and spec.origin is not None and spec.origin.endswith(".py"):
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        file, root = Path(self.path), _roots[self.name.partition(".")[0]]

        def import_siblings_first(
            name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0
        ) -> Any:
            top = name.partition(".")[0]
            owner = _owner(top, file, root) if level == 0 else None
            if owner is None:
                return builtins.__import__(name, scope, local, names, level)
            found = builtins.__import__(f"{owner}.{name}", scope, local, names)
            return found if names else import_module(f"{owner}.{top}")

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_siblings_first}
        # From the source each time: cached bytecode misses an edit of the same size within the same second.
        exec(self.source_to_code(file.read_bytes(), self.path), vars(module))
