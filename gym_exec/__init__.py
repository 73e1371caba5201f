"""Gymnasium environments for order execution. Importing this package registers their ids."""

import sys
from typing import TYPE_CHECKING

import gymnasium

from gym_exec._lazy import MissingLibraries, lazy_exports
from gym_exec._moved import MovedModules
from gym_exec.errors import GymExecError

if TYPE_CHECKING:
    from gym_exec.book.live import LivePlacement
    from gym_exec.evaluation.baseline_policy import baseline
    from gym_exec.evaluation.comparison import evaluate
    from gym_exec.execution.desk.live import LiveExecution
    from gym_exec.experiments.desk import analyze, plan
    from gym_exec.experiments.plugins.loader import load_experiment
    from gym_exec.market.book.load import read_book
    from gym_exec.market.readers import read_bars
    from gym_exec.market.sampler import DailySampler
    from gym_exec.snapshots.runtime import load_snapshot
    from gym_exec.vec.factory import make_sb3_env

__version__ = "0.3.0"
__all__ = [
    "DailySampler",
    "GymExecError",
    "LiveExecution",
    "LivePlacement",
    "analyze",
    "baseline",
    "evaluate",
    "load_experiment",
    "load_snapshot",
    "make_sb3_env",
    "plan",
    "read_bars",
    "read_book",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "DailySampler": ".market.sampler",
        "LiveExecution": ".execution.desk.live",
        "LivePlacement": ".book.live",
        "analyze": ".experiments.desk",
        "baseline": ".evaluation.baseline_policy",
        "evaluate": ".evaluation.comparison",
        "load_experiment": ".experiments.plugins.loader",
        "load_snapshot": ".snapshots.runtime",
        "make_sb3_env": ".vec.factory",
        "plan": ".experiments.desk",
        "read_bars": ".market.readers",
        "read_book": ".market.book.load",
    },
)

sys.meta_path += [MovedModules(), MissingLibraries()]
gymnasium.register(
    "ExecOrder-v0",
    entry_point="gym_exec.execution:ExecOrderEnv",
    vector_entry_point="gym_exec.execution:ExecOrderVectorEnv",
)
gymnasium.register(
    "ExecBook-v0",
    entry_point="gym_exec.book.env:ExecBookEnv",
    vector_entry_point="gym_exec.book.env:ExecBookVectorEnv",
)
gymnasium.register(
    "ExternalSim-v0",
    entry_point="gym_exec.sim.env:ExternalSimEnv",
    vector_entry_point="gym_exec.sim.vector_env:ExternalSimVectorEnv",
)
