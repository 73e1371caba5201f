"""Runs described by a config: training, evaluation, reports, and users' own envs and models."""

from typing import TYPE_CHECKING

from gym_exec._lazy import lazy_exports
from gym_exec.experiments.plugins.registry import register_algorithm, register_model, register_preprocessor

if TYPE_CHECKING:
    from gym_exec.experiments.algorithms.distillation import OPD, VecTeacher
    from gym_exec.experiments.algorithms.pathwise import Pathwise
    from gym_exec.experiments.algorithms.sequence import SequenceExtractor

__all__ = [
    "OPD",
    "Pathwise",
    "SequenceExtractor",
    "VecTeacher",
    "register_algorithm",
    "register_model",
    "register_preprocessor",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Pathwise": ".algorithms.pathwise",
        "OPD": ".algorithms.distillation",
        "SequenceExtractor": ".algorithms.sequence",
        "VecTeacher": ".algorithms.distillation",
    },
)
