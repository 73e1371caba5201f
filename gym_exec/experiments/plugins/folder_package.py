"""A user's folder as a package of its own, so that two folders can use the same file names.

Its files import one another relatively, or by plain name as scripts do. Plain names are given the package's prefix as a
file is compiled, so ``sys.path`` is never touched and no name of the user's can hide a library from other code.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Sequence
from importlib import invalidate_caches
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType, ModuleType

from gym_exec.order_env.user_functions import EXPERIMENT_PACKAGES

_roots: dict[str, Path] = {}  # by package name
_roots_by_file: dict[Path, Path] = {}


def _package_name(root: Path) -> str:
    return f"gym_exec_experiment_{hashlib.sha256(bytes(root)).hexdigest()[:12]}"


def without_package(message: str) -> str:
    """With modules named as the user knows them."""
    return re.sub(r"gym_exec_experiment_\w{12}\.", "", message)


def open_package(root: Path) -> str:
    name = _package_name(root)
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(root)]
    sys.modules[name], _roots[name] = module_from_spec(spec), root
    EXPERIMENT_PACKAGES.append(name)
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    invalidate_caches()
    return name


def close_package(root: Path) -> None:
    package = _package_name(root)
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
    _roots.pop(package, None)


def root_of(file: str | Path) -> Path | None:
    """The folder that has run this file as its own. Where it lies says too little: a folder may hold a venv."""
    return _roots_by_file.get(Path(file))


def own_target(target: str, file: Path) -> str | None:
    """``"module:Class"`` with the module's full name, if it is one of the folder that holds ``file``."""
    top = target.partition(":")[0].partition(".")[0]
    if top in _roots:
        return target
    owner = (root := root_of(file)) and _owner(top, file, root)
    return f"{owner}.{target}" if owner else None


def _owner(name: str, importer: Path, root: Path) -> str | None:
    """The package in which a plain ``name`` finds a sibling, or something at the top of the folder."""
    for folder in (importer.parent, root):
        if (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py")):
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
    def get_code(self, fullname: str) -> CodeType:
        """From the source each time: cached bytecode would be that of other imports, or miss a quick edit."""
        file, root = Path(self.path), _roots[fullname.partition(".")[0]]
        _roots_by_file[file] = root
        tree = _OwnImports(file, root).visit(ast.parse(file.read_bytes(), self.path))
        return compile(ast.fix_missing_locations(tree), self.path, "exec", dont_inherit=True)


class _OwnImports(ast.NodeTransformer):
    def __init__(self, file: Path, root: Path) -> None:
        self._file, self._root = file, root

    def _owner(self, module: str) -> str | None:
        top = module.partition(".")[0]
        # In envs/highway_env.py, `import highway_env` can only mean the library.
        return None if top in (self._file.stem, "gym_exec") else _owner(top, self._file, self._root)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.ImportFrom:
        if not node.level and node.module and (owner := self._owner(node.module)):
            node.module = f"{owner}.{node.module}"
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for alias in node.names:
            if (owner := self._owner(alias.name)) is None:
                statements.append(ast.Import([alias]))
                continue
            top = alias.name.partition(".")[0]
            statements.append(ast.Import([ast.alias(f"{owner}.{alias.name}", alias.asname or top)]))
            if alias.asname is None and top != alias.name:  # `import a.b` binds a
                statements.append(ast.Import([ast.alias(f"{owner}.{top}", top)]))
        return [ast.copy_location(statement, node) for statement in statements]
