"""Building the programs that tests run, and waiting on processes."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from gym_exec.sim import build_simulator

ROOT = Path(__file__).parents[1]
# Under Wine there is no compiler, so tools/test-windows builds the programs beforehand.
PREBUILT = ROOT / os.environ["GYM_EXEC_TEST_PROGRAMS"] if "GYM_EXEC_TEST_PROGRAMS" in os.environ else None


def require_compiler(variable="CC", default="cc"):
    compiler = os.environ.get(variable, default).split()
    if not shutil.which(compiler[0]):
        pytest.skip(f"there is no compiler named {compiler[0]}; set {variable}")
    return compiler


def compiled(source, flags, folder):
    if PREBUILT:
        return str(PREBUILT / f"{source.stem}.exe")
    require_compiler(*(("CC", "cc") if source.suffix == ".c" else ("CXX", "c++")))
    return build_simulator(source, flags=flags, folder=folder)


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def survivors(processes):
    eventually(lambda: not any(map(is_running, processes)), timeout_s=20)
    return list(filter(is_running, processes))
