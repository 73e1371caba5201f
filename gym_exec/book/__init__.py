"""ExecBook-v0: where to place each child order, on a replayed order book."""

from typing import TYPE_CHECKING

from gym_exec._lazy import lazy_exports

if TYPE_CHECKING:
    from gym_exec.book.env import ExecBookEnv, ExecBookVectorEnv

__all__ = ["ExecBookEnv", "ExecBookVectorEnv"]
__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, ".env"))
