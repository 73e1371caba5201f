"""Old module paths that stored files name: checkpoints pickle class paths, and snapshots keep entry points."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "gym_exec.execution.vector_env": "gym_exec.execution.env",
    "gym_exec.experiments.distillation": "gym_exec.experiments.algorithms.distillation",
    "gym_exec.experiments.sequence": "gym_exec.experiments.algorithms.sequence",
}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
