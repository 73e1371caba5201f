"""The one way from what a user names to a policy, with the settings that it brings and a player for it."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

from gym_exec._envs import env_layers
from gym_exec.errors import ArgumentError, suggest
from gym_exec.evaluation.baselines import BEST_RULE, BaselinePolicy, describe, is_baseline
from gym_exec.evaluation.players import (
    PolicyPlayer,
    Wrapper,
    as_it_acts,
    blank_normalizers,
    is_model,
    model_behind,
    require_playable,
)
from gym_exec.evaluation.trained_with import TrainedWith, is_harmless, require_spaces
from gym_exec.order_env.interface import Orders, Player, Problem
from gym_exec.order_env.settings import OrderSettings, Role
from gym_exec.order_env.user_functions import import_function, is_import_path
from gym_exec.snapshots.errors import NoScoreError
from gym_exec.snapshots.runtime import Snapshot, load_snapshot

AGENT = "agent"  # what a policy is called that the user has not named
_SUFFIXES_OF_POLICIES = (".zip", ".onnx", ".safetensors")


@dataclass(frozen=True)
class OpenedPolicy:
    policy: Any  # a baseline's name, a table of fills or its path, or something that acts
    trained: TrainedWith = field(default_factory=TrainedWith)
    wrappers: Sequence[Wrapper] = ()  # to be played through
    choice: str | None = None  # which snapshot of a folder it is, as a sentence

    def env_arguments(self, kind: type[OrderSettings], given: Mapping[str, Any], *needed: Role) -> dict[str, Any]:
        """Those that were given, over those that it was trained with.

        A snapshot never imports code. A function in a ``needed`` role must be given again, and others are left out.
        """
        own = dict(self.trained.settings or {})
        for name in kind.naming_code(own):
            if name not in given and name in kind.names(*needed):
                raise ArgumentError(
                    f"The policy was trained with {name}={own[name]!r}. "
                    "A snapshot never imports code, so pass the same."
                )
            del own[name]
            if name == "impact" and name in given:
                own[name] = "power"  # which a function is, so that ``overridden`` knows what to keep
            elif name == "impact":  # a model without memory too, so that the policy goes on seeing no standing impact
                own |= {name: "sqrt", "impact_exponent": None}
        earlier = self.trained.defaults(kind, given, is_wrapped=bool(self.wrappers))
        return earlier | brought_along(kind, own, given)

    def player(self, name: str, problem: Problem, orders: Orders) -> tuple[Player | str, list[str]]:
        """Refuses a policy that does not fit. The notes say what else differs from its training."""
        if isinstance(self.policy, str):
            return self.policy, []
        if isinstance(self.policy, pd.DataFrame | Path):
            return problem.player_of_fills(self.policy), []
        trained, player = self.trained, PolicyPlayer(name, self.policy, self.wrappers)
        trained.require_interface(name, problem.settings)
        require_playable(repr(name), self.policy)
        env = player.make_env(problem, orders[:1])
        applied = [type(layer).__name__ for layer in env_layers(env)[:-1] if not is_harmless(type(layer))]
        trained.require_wrappers(name, applied)
        require_spaces(name, as_it_acts(self.policy), env, is_known=trained.env_id is not None)
        if blank_normalizers(env):
            self._refuse_blank_normalizer(name)
        notes = [] if self.choice is None else [f"{name} plays {self.choice}"]
        if is_model(self.policy) or isinstance(self.policy, Snapshot):
            notes += trained.notes(name, problem, problem.date_texts(orders), applied)
        return player, notes

    def _refuse_blank_normalizer(self, name: str) -> NoReturn:
        raise ArgumentError(
            f"A new NormalizeObservation lacks the statistics that {name!r} was trained with. In wrappers=, give "
            "a function that sets the wrapper's obs_rms to them, and update_running_mean to False."
        )


def open_policy(given: Any, kind: type[Problem] | None = None, wrappers: Sequence[Wrapper] = ()) -> OpenedPolicy:
    """Text is a baseline's name, a path or a function's import path. Without an env's ``kind``, it is a snapshot's."""
    if isinstance(given, BaselinePolicy):  # it is bound to another env, so it is played as what it stands for
        given = given.baseline_name
    if kind is not None and is_baseline(kind, given):
        describe(kind, given)  # refuses a bad parameter
        return OpenedPolicy(given)
    if isinstance(given, str | os.PathLike) and kind is not None:
        given = _named_by(given, kind)
        if isinstance(given, Path) and _is_table(given):
            return OpenedPolicy(given)
    choice = None
    if isinstance(given, str | os.PathLike):
        given, choice = _best_snapshot(Path(given).expanduser())
    given = model_behind(given)
    return OpenedPolicy(given, TrainedWith.of(given), wrappers, choice)


def _best_snapshot(path: Path) -> tuple[Snapshot, str | None]:
    """From a folder of them it also says which. Evaluation, plans and live orders thus all take the same."""
    newest = load_snapshot(path)
    if newest.path is None or newest.path.parent != path:
        return newest, None
    try:
        chosen, which = load_snapshot(path, best=True), "with the highest score"
    except NoScoreError:
        chosen, which = newest, "that is newest, since none has a score"
    return chosen, f"{chosen.path}, the snapshot {which}."


def _is_table(path: Path) -> bool:
    return path.is_file() and path.suffix not in _SUFFIXES_OF_POLICIES and path.name != "snapshot.json"


def _named_by(given: str | os.PathLike[str], kind: type[Problem]) -> Any:
    path = Path(given).expanduser()
    if path.exists():
        return path
    if is_import_path(given):
        return import_function(str(given))
    names = [*kind.baselines, BEST_RULE]
    raise ArgumentError(f"{str(given)!r} is neither a baseline nor a snapshot. {suggest(str(given), names)}")


def brought_along(kind: type[OrderSettings], trained: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of training, under those that were given. Hints describe the training files, and need not fit others."""
    names = (*kind.names(Role.INTERFACE, Role.COSTS), "calendar", "hours")
    own = {name: trained[name] for name in names if name in trained}
    if trained.get("stock_splits", "") is None:
        own["stock_splits"] = None
    return kind.overridden(own, given)


def warn_of_unused(given: Mapping[str, Any], names: Iterable[str], job: str) -> None:
    if unused := [name for name in names if name in given]:
        warnings.warn(f"These arguments have no use in {job}, and are ignored: {', '.join(unused)}.", stacklevel=3)
