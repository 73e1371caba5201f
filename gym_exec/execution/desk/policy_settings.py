"""The env's arguments that a trained policy brings with it to other days and orders."""

from collections.abc import Mapping, Sequence
from typing import Any

from gym_exec.errors import ArgumentError
from gym_exec.evaluation.contract import TrainedWith
from gym_exec.execution.envs.settings import Settings
from gym_exec.order_env import EXEC_ORDER
from gym_exec.order_env.settings import Role


def settings_for(trained: TrainedWith, given: Mapping[str, Any], *, needs_costs: bool) -> dict[str, Any]:
    """The policy's own, under those that the user gave. Hints describe the training files, and need not fit others."""
    settings = trained.settings or {}
    names = (*Settings.names(Role.INTERFACE, Role.COSTS), "calendar", "hours")
    own = {name: settings[name] for name in names if name in settings}
    for name in Settings.naming_code(own):
        if name not in given and (needs_costs or name in Settings.names(Role.INTERFACE)):
            raise ArgumentError(
                f"The policy was trained with {name}={own[name]!r}. A snapshot never imports code, so pass the same."
            )
        if own.pop(name) and name == "impact":
            own.pop("impact_exponent", None)
    return own | ({"stock_splits": None} if settings.get("stock_splits", "") is None else {}) | dict(given)


def require_fit_for_live(trained: TrainedWith, reward_wrappers: Sequence[str]) -> None:
    if trained.env_id != EXEC_ORDER or trained.settings is None:
        raise ArgumentError(
            "The snapshot does not say that it was trained on ExecOrder-v0. Write snapshots while training, with "
            "SnapshotCallback or write_snapshot, so that they carry the env's settings."
        )
    for wrapper in trained.wrappers:
        raise ArgumentError(f"The policy was trained through {wrapper}, which live execution cannot repeat.")
    if unknown := [wrapper for wrapper in trained.other_wrappers if wrapper not in reward_wrappers]:
        raise ArgumentError(
            f"The policy was trained through {', '.join(unknown)}, which live execution cannot repeat. If that leaves "
            f"observations and actions alone, say so with reward_wrappers={unknown!r}."
        )
