"""ExecOrder-v0: the fill kernel, its envs, baselines, evaluation and live execution."""

from typing import TYPE_CHECKING

from gym_exec._lazy import lazy_exports

if TYPE_CHECKING:
    from gym_exec.execution.closed_forms import almgren_chriss, obizhaeva_wang, signal_value_bps
    from gym_exec.execution.envs.exec_order import ExecOrderEnv, ExecOrderVectorEnv

__all__ = ["ExecOrderEnv", "ExecOrderVectorEnv", "almgren_chriss", "obizhaeva_wang", "signal_value_bps"]
__getattr__ = lazy_exports(
    __name__,
    dict.fromkeys(__all__, ".closed_forms") | dict.fromkeys(("ExecOrderEnv", "ExecOrderVectorEnv"), ".envs.exec_order"),
)
