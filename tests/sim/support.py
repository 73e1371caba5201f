import os
import sys
import textwrap
from pathlib import Path

import gymnasium as gym
import psutil
import pytest

import gym_exec  # noqa: F401 - registers ExternalSim-v0
from gym_exec.sim import build_simulator
from tests.programs import ROOT, require_compiler

HERE = Path(__file__).parent
EXAMPLES = ROOT / "examples"
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
SANITISERS = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc and abstract sockets")


def make(command=None, **kwargs):
    return gym.make("ExternalSim-v0", command=command, cwd=ROOT if command else None, **kwargs)


def served(env_id, *arguments):
    return [sys.executable, "-m", "gym_exec.sim", env_id, *arguments]


def in_python(start, turn):
    """A command for a ``Simulator`` with the given arguments of ``start``, and code to run in each turn."""
    script = f"""
import pathlib, time
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gym_exec.sim import Simulator
with Simulator() as sim:
    sim.start({start})
    for stepping, resetting in sim.turns():
{textwrap.indent(turn, " " * 8)}
"""
    return [sys.executable, "-c", script]


def raw(stage="never", deed="nothing"):
    return [sys.executable, "-I", "-S", str(HERE / "raw_simulator.py"), stage, deed]


def build(source, folder, flags=()):
    require_compiler()
    return build_simulator(source, flags=["-std=c99", *WARNINGS, *flags], folder=folder)


def living_in_group(group):
    found = []
    for process in psutil.process_iter(["status"]):
        try:
            if os.getpgid(process.pid) == group and process.info["status"] != psutil.STATUS_ZOMBIE:
                found.append(process.pid)
        except OSError:
            continue
    return found


def unmasked(result):
    """An ``info``, or the result of a reset or a step, without the mask that the link adds for discrete actions."""
    if isinstance(result, tuple):
        return (*result[:-1], unmasked(result[-1]))
    return {key: value for key, value in result.items() if key not in ("action_mask", "_action_mask")}
