"""The env's arguments that a trained policy brings with it to a plan, an analysis or a live order."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from gym_exec.errors import ArgumentError
from gym_exec.evaluation.contract import TrainedWith
from gym_exec.order_env.settings import OrderSettings, Role


def brought_along(kind: type[OrderSettings], trained: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of training, under those that were given. Hints describe the training files, and need not fit others."""
    names = (*kind.names(Role.INTERFACE, Role.COSTS), "calendar", "hours")
    own = {name: trained[name] for name in names if name in trained}
    if trained.get("stock_splits", "") is None:
        own["stock_splits"] = None
    return kind.overridden(own, given)


def snapshot_settings(
    kind: type[OrderSettings], trained: TrainedWith, given: Mapping[str, Any], *needed: Role, is_wrapped: bool = False
) -> dict[str, Any]:
    """A snapshot never imports code. A function in a ``needed`` role must be given again, and others are left out."""
    own = dict(trained.settings or {})
    for name in kind.naming_code(own):
        if name not in given and name in kind.names(*needed):
            raise ArgumentError(
                f"The policy was trained with {name}={own[name]!r}. A snapshot never imports code, so pass the same."
            )
        del own[name]
        if name == "impact" and name in given:
            own[name] = "power"  # which a function is, so that ``overridden`` knows what to keep
        elif name == "impact":  # a model without memory too, so that the policy goes on seeing no standing impact
            own |= {name: "sqrt", "impact_exponent": None}
    return trained.defaults(kind, given, is_wrapped=is_wrapped) | brought_along(kind, own, given)


def live_settings(kind: type[OrderSettings], trained: TrainedWith, given: Mapping[str, Any]) -> dict[str, Any]:
    """Refuses a snapshot of another env, and one whose wrappers changed its observations or actions."""
    if trained.env_id != kind.env_id or trained.settings is None:
        raise ArgumentError(
            f"The snapshot does not say that it was trained on {kind.env_id}. Write snapshots while training, with "
            "SnapshotCallback or write_snapshot, so that they carry the env's settings."
        )
    if trained.wrappers:
        raise ArgumentError(
            f"The policy was trained through {trained.wrappers[0]}, which live execution cannot repeat."
        )
    warn_of_unused(given, kind.names(Role.DATA, Role.TRAINING), "a live order")
    return snapshot_settings(kind, trained, given, Role.INTERFACE)


def warn_of_unused(given: Mapping[str, Any], names: Iterable[str], job: str) -> None:
    if unused := [name for name in names if name in given]:
        warnings.warn(f"These arguments have no use in {job}, and are ignored: {', '.join(unused)}.", stacklevel=3)
