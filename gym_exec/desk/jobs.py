"""``plan`` and ``analyze``: they open a policy, which may be a run's, and write the results to a folder."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gym_exec._arguments import whole_number
from gym_exec._arrays import Records
from gym_exec._atomic import atomic_path
from gym_exec.desk.analysis import AGENT, Analysis, PlayerMaker
from gym_exec.desk.planning import REPLAYED_DAYS, Plan
from gym_exec.errors import ArgumentError
from gym_exec.evaluation.baselines import BEST_RULE, is_baseline
from gym_exec.evaluation.comparison import player_of
from gym_exec.evaluation.contract import TrainedWith
from gym_exec.evaluation.policies import Wrapper
from gym_exec.evaluation.policy_settings import brought_along, snapshot_settings, warn_of_unused
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.experiments.plugins.loader import load_experiment
from gym_exec.experiments.training.env_recipe import EnvRecipe
from gym_exec.experiments.training.run_folder import RunFolder
from gym_exec.order_env import EXEC_ORDER, plain_id
from gym_exec.order_env.interface import Player
from gym_exec.order_env.settings import Role, as_list
from gym_exec.snapshots.runtime import load_snapshot
from gym_exec.snapshots.store import SNAPSHOT

Folder = str | os.PathLike[str] | None


def plan(
    orders: Any,
    bars: Any,
    policy: Any = BEST_RULE,
    *,
    days: int = REPLAYED_DAYS,
    wrappers: Sequence[Wrapper] = (),
    out: Folder = None,
    **env_kwargs: Any,
) -> Plan:
    """Say how orders on a day still to come should be worked, and what they will cost.

    Args:
        orders: A table of orders, or one as a dict.
        bars: Recent days of their instruments, in any form that the env takes.
        policy: A baseline's name, a run's folder, or any policy that ``evaluate`` takes. A trained one brings the
            settings that it was trained with.
        days: On how many recent days each order is replayed.
        wrappers: Those that a model was trained through, as in ``evaluate``.
        out: A new folder, for ``schedule.csv``, ``orders.csv``, ``windows.csv`` and ``report.html``.
        **env_kwargs: Arguments of ExecOrder-v0, such as its costs and ``calendar``.
    """
    if orders is None:
        raise ArgumentError("orders must be a table of orders, or one order as a dict.")
    policy = BEST_RULE if policy is None else policy
    days, folder = whole_number("days", days, least=1), _free_folder(out)
    settings, make_player = _opened(policy, wrappers, {"bars": bars, "orders": orders} | env_kwargs)
    result = Plan(settings, make_player, days)
    for sentence in result.warnings:
        warnings.warn(sentence, stacklevel=2)
    if folder is not None:
        from gym_exec.desk.plan_report import write_plan  # matplotlib is slow to import

        with _writing(folder) as partial:
            write_plan(partial, result)
    return result


def analyze(
    fills: Any,
    bars: Any,
    policy: Any = None,
    *,
    orders: Any = None,
    by: str | Sequence[str] = (),
    baselines: str | Sequence[str] = (),
    fill_hints: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] = (),
    out: Folder = None,
    **env_kwargs: Any,
) -> Analysis:
    """Measure what a desk's orders really cost, and compare its schedules with others under the cost model.

    Args:
        fills: A table of ``instrument``, ``datetime``, ``side``, ``quantity``, ``price`` and, if known, ``order_id``.
        bars: The fills' days and some before, in any form that the env takes.
        policy: One to play on the same orders: a run's folder, or any policy that ``evaluate`` takes.
        orders: The parent orders. Without them, they are rebuilt from the fills.
        by: Columns of the fills or the orders to group by. By default, those of the fills with up to 20 values.
        baselines: Their names. By default, the standard ones.
        fill_hints: Hints for reading the fills alone, such as ``{"timezone": "UTC"}``.
        wrappers: Those that a model was trained through, as in ``evaluate``.
        out: A new folder, for ``orders.csv``, ``slippage.csv``, ``summary.csv`` and ``report.html``.
        **env_kwargs: Arguments of ExecOrder-v0, such as its costs and ``calendar``.
    """
    warn_of_unused(env_kwargs, ["order_size"], "an analysis")
    folder, columns = _free_folder(out), [str(name) for name in as_list(by)]
    settings, make_agent = _opened(policy, wrappers, {"bars": bars, "orders": orders} | env_kwargs)
    names = [str(name) for name in as_list(baselines)]
    result = Analysis(fills, settings, fill_hints or {}, columns, names, None if policy is None else make_agent)
    if folder is not None:
        from gym_exec.desk.analysis_report import write_analysis  # matplotlib is slow to import

        with _writing(folder) as partial:
            write_analysis(partial, result)
    return result


def _opened(policy: Any, wrappers: Sequence[Wrapper], given: dict[str, Any]) -> tuple[Settings, PlayerMaker]:
    """The settings that were given, over those that the policy was trained with."""
    if given["bars"] is None:
        raise ArgumentError("bars must be a file, a folder, a store or a DataFrame, or 'synthetic'.")
    for name in given.keys() & Settings.names(Role.TRAINING):
        raise ArgumentError(f"{name} is for training, and has no use here. Leave it out.")
    record, wrappers = None, as_list(wrappers)
    is_path = isinstance(policy, str | os.PathLike) and not is_baseline(ExecOrderProblem, policy)
    if is_path and (run := RunFolder(Path(policy).expanduser())).exists:
        from gym_exec.experiments.training.saved_policy import best_policy  # loads torch

        config, record = run.config(), run.record()
        if plain_id(config.env.name) != EXEC_ORDER:
            raise ArgumentError(f"{policy} was trained on {config.env.name}, and this needs a run of {EXEC_ORDER}.")
        if config.experiment is not None:
            load_experiment(config.experiment)
        own = config.env_arguments
        if isinstance(given["bars"], str | os.PathLike) and _is_same_path(given["bars"], own.get("bars")):
            given = {name: own[name] for name in Settings.reading_options if name in own} | given
        given = config.earlier_defaults | brought_along(Settings, own, given)
        policy, wrappers = best_policy(run), wrappers or EnvRecipe.of(config, training=False).wrappers()
    else:
        if is_path and ((path := Path(policy).expanduser()).is_dir() or path.name == SNAPSHOT.manifest_name):
            policy = load_snapshot(path)
        if (trained := TrainedWith.of(policy)).env_id not in (None, EXEC_ORDER):
            raise ArgumentError(f"The policy was trained on {trained.env_id}, and this needs one of {EXEC_ORDER}.")
        given = snapshot_settings(Settings, trained, given, Role.INTERFACE, Role.COSTS, is_wrapped=bool(wrappers))

    def make_player(problem: ExecOrderProblem, orders: Records, notes: list[str]) -> Player | str:
        return player_of(problem, orders, AGENT, policy, wrappers, notes, record)

    return Settings.from_kwargs(**given), make_player


def _is_same_path(one: Any, other: Any) -> bool:
    return isinstance(other, str) and Path(one).expanduser().resolve() == Path(other).resolve()


def _free_folder(out: Folder) -> Path | None:
    folder = None if out is None else Path(out).expanduser().resolve()
    if folder is not None and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise ArgumentError(f"{out} exists and is not an empty folder. Choose another --out.")
    return folder


@contextmanager
def _writing(folder: Path) -> Iterator[Path]:
    """All of the folder appears at once."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(folder) as partial:
            partial.mkdir()
            yield partial
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise ArgumentError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
