"""What decides for a live order: a snapshot, a run's policy or a baseline, with the settings that it brings."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gym_exec._arguments import as_list
from gym_exec._arrays import Records
from gym_exec.errors import ArgumentError, DataError
from gym_exec.evaluation.baselines import BEST_RULE, Baselines, parse_baseline
from gym_exec.evaluation.opening import warn_of_unused
from gym_exec.evaluation.players import Predictor
from gym_exec.experiments.config.schema import problem_of
from gym_exec.experiments.training.run_folder import SavedPolicy, open_policy_or_run
from gym_exec.market.orders.record import split_by_date
from gym_exec.order_env.interface import Problem
from gym_exec.order_env.settings import Role
from gym_exec.snapshots.runtime import Snapshot

Policy = Snapshot | str | os.PathLike[str]
Folder = str | os.PathLike[str] | None


class LivePolicy:
    """Refuses a trained policy that would see or act otherwise than in training."""

    def __init__(
        self,
        kind: type[Problem],
        policy: Policy,
        run: Folder,
        given: Mapping[str, Any],
        reward_wrappers: Sequence[str],
        **data: Any,
    ) -> None:
        self._kind, settings_type = kind, kind.settings_type
        self._opened = opened = open_policy_or_run(policy, kind)
        self._baseline = opened.policy if isinstance(opened.policy, str) else None
        if run is not None:
            self._opened = opened = open_policy_or_run(run, kind)
            if self._baseline is None or not isinstance(opened, SavedPolicy):
                raise ArgumentError("run= is the --out of `gym-exec train`, and goes with a baseline's name as policy.")
        self.trained = opened.trained
        if self._baseline is None:
            self._require_repeatable(reward_wrappers)
        warn_of_unused(given, settings_type.names(Role.DATA, Role.TRAINING), "a live order")
        self.settings: Any = settings_type.from_kwargs(
            **opened.env_arguments(settings_type, {**given, **data}, Role.INTERFACE)
        )
        if self._baseline is None:
            self.trained.require_interface("the snapshot", self.settings)
        else:  # a rule reads no opt-in columns, so the feed need not have them
            unread: Any = {name: None for name in ("observations", "features") if name in settings_type.names()}
            self.settings = replace(self.settings, **unread)
        spec = opened.policy.env_spec if isinstance(opened.policy, Snapshot) else None
        self.named = {**(spec or {}).get("kwargs", {}), **given}  # the arguments that are not there by default

    def _require_repeatable(self, reward_wrappers: Sequence[str]) -> None:
        trained, env_id = self.trained, self._kind.settings_type.env_id
        if not isinstance(self._opened.policy, Snapshot) or trained.env_id != env_id:
            raise ArgumentError(
                f"This needs a baseline's name, or a snapshot that says it was trained on {env_id}. Write snapshots "
                "while training, with SnapshotCallback or write_snapshot, so that they carry the env's settings."
            )
        if trained.wrappers:
            raise ArgumentError(
                f"The policy was trained through {trained.wrappers[0]}, which live execution cannot repeat."
            )
        if unknown := [name for name in trained.other_wrappers if name not in as_list(reward_wrappers)]:
            raise ArgumentError(
                f"The policy was trained through {', '.join(unknown)}, which live execution cannot repeat. If that "
                f"leaves observations and actions alone, say so with reward_wrappers={unknown!r}."
            )

    def decider(self, past: Callable[[], Problem], date: int) -> Any:
        """A ``Predictor``, or the env's ``Rule``. ``past`` is called only if a rule must be fitted."""
        name = self._baseline
        if name is None:
            return Predictor("the snapshot", self._opened.policy)
        if name == BEST_RULE or parse_baseline(self._kind, name)[0].is_fitted:
            is_of_a_run = isinstance(self._opened, SavedPolicy)
            return (_as_in_the_run(self._opened) if is_of_a_run else _fitted_before(past(), date))[name]
        baseline, parameter = parse_baseline(self._kind, name)
        rule = baseline.make(None, *as_list(parameter))
        if not hasattr(rule, "follower"):
            raise ArgumentError(f"{name} knows the whole day, so it cannot run live. Choose another baseline.")
        return rule


def _as_in_the_run(run: Any) -> Baselines:
    """The very rules that its verdict was against."""
    problem, splits = problem_of(run.config), run.config.splits
    if run.trained.has_other_data(problem.data_facts):
        raise DataError(
            "The run's data has changed since its verdict, so its rules cannot be fitted again. Leave out run=, to fit "
            "them on past_days."
        )
    training = problem.select(splits.train)
    try:
        return Baselines(problem, training, problem.select(splits.valid))
    except DataError:  # orders that come split may have no validation part
        return Baselines(problem, training, training)


def _fitted_before(problem: Problem, date: int) -> Baselines:
    orders = problem.select("all")
    if not len(orders := orders[problem.dates(orders) < date]):
        raise DataError("This baseline is fitted on past_days, which hold too few days before the order. Give more.")
    return fitted_on(problem, orders)


def fitted_on(problem: Problem, orders: Records) -> Baselines:
    """They learn from the earlier dates of these orders, and are chosen on the rest."""
    is_training = split_by_date(problem.dates(orders)) == 0
    return Baselines(problem, orders[is_training], orders if is_training.all() else orders[~is_training])
