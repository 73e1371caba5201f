"""Compiled programs for the tests. Under Wine there is no compiler, so tools/test-windows builds them beforehand."""

import os
import shutil
from pathlib import Path

import pytest

from gym_exec.sim import build_simulator

ROOT = Path(__file__).parents[1]
PREBUILT = ROOT / os.environ["GYM_EXEC_TEST_PROGRAMS"] if "GYM_EXEC_TEST_PROGRAMS" in os.environ else None


def compiled(source, flags, folder):
    if PREBUILT:
        return str(PREBUILT / f"{source.stem}.exe")
    variable, default = ("CC", "cc") if source.suffix == ".c" else ("CXX", "c++")
    if not shutil.which(os.environ.get(variable, default).split()[0]):
        pytest.skip(f"there is no compiler for {source.name}; set {variable}")
    return build_simulator(source, flags=flags, folder=folder)
