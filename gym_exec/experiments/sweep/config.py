"""The ``sweep`` table of a config. ``docs/experiments.md`` explains each key."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_validator

from gym_exec._arguments import as_list
from gym_exec._json import Json
from gym_exec.errors import ArgumentError
from gym_exec.experiments.config.files import anchored, full_key, read_values
from gym_exec.experiments.config.schema import (
    CONFIG_VERSION,
    Count,
    RunConfig,
    Splits,
    Strict,
    parse_config,
    validated,
    with_changes,
)
from gym_exec.order_env.settings import Role

MOST_TRIALS = 100_000
# Settings are ranked by one figure, so they must all face the same test.
_SAME_FOR_ALL = ("version", "experiment", "splits", "seed", "episodes", "baselines", "env.name")


class Windows(Strict):
    """Lengths, in dates that have orders."""

    train: Count
    valid: Count
    test: Count
    expanding: bool = False


class SweepTable(Strict):
    seeds: Any = 3
    settings: Any = None
    windows: Windows | None = None
    files: tuple[str, ...] = ()
    trial_timeout_s: Annotated[float, Field(gt=0, le=30 * 86_400)] = 86_400.0

    @field_validator("seeds")
    @classmethod
    def _count_or_list(cls, given: Any) -> Any:
        given = int(given) if isinstance(given, str) and given.isdecimal() else given
        is_count = type(given) is int and 1 <= given <= MOST_TRIALS
        is_list = isinstance(given, list) and given and all(type(seed) is int and 0 <= seed < 2**31 for seed in given)
        if not (is_count or (is_list and len(set(given)) == len(given))):
            raise ValueError("Input should be a number of seeds, or a list of different ones from 0 up")
        return given


class _SweepFile(Strict):
    sweep: SweepTable


@dataclass(frozen=True)
class Setting:
    label: str
    config: RunConfig


@dataclass(frozen=True)
class Sweep:
    base: RunConfig
    table: SweepTable  # with every path absolute
    settings: tuple[Setting, ...]
    seeds: tuple[int, ...]

    def as_json(self) -> Json:
        return self.base.as_json() | {"sweep": self.table.model_dump(mode="json")}


def read_sweep(path: Path, changes: Mapping[str, Any], version: int = CONFIG_VERSION) -> Sweep:
    """``changes`` go by dotted key. ``version`` is that of a config which states none."""
    values = with_changes({"version": version} | read_values(path), changes)
    return parse_sweep(values, str(path), path.absolute().parent)


def parse_sweep(values: Json, where: str, folder: Path) -> Sweep:
    """The paths in its ``sweep`` table are taken from ``folder``."""
    base = parse_config(anchored(values, Path.cwd()), where)
    table = validated(_SweepFile, {"sweep": base.sweep or {}}, where).sweep
    if table.windows is not None and not base.executes_orders:
        raise ArgumentError(
            f"{where}: only order envs have dates, and the env is {base.env.name!r}. Leave sweep.windows out."
        )
    if table.windows is not None and base.splits != Splits():
        raise ArgumentError(f"{where}: sweep.windows and splits both say which dates to use. Leave one out.")
    grids = [_grid(grid, base, folder, where) for grid in as_list(table.settings or {})]
    seeds = tuple(table.seeds if isinstance(table.seeds, list) else range(base.seed, base.seed + table.seeds))
    require_few(len(seeds) * sum(math.prod(map(len, grid.values())) for grid in grids))
    settings: dict[str, Setting] = {}
    for point in (point for grid in grids for point in _points(grid)):
        label = ", ".join(f"{key}={_text(value)}" for key, value in point.items()) or "the config's own"
        config = parse_config(with_changes(base.as_json(), point), f"{where}, with {label}")
        _require_comparable(base, config, where)
        settings.setdefault(json.dumps(config.as_json(), sort_keys=True), Setting(label, config))
    files = tuple(str((folder / Path(file).expanduser()).resolve()) for file in table.files)
    return Sweep(base, table.model_copy(update={"settings": grids, "files": files}), tuple(settings.values()), seeds)


def require_few(n_trials: int) -> None:
    if n_trials > MOST_TRIALS:
        raise ArgumentError(f"That is {n_trials:,} trials, and a sweep takes {MOST_TRIALS:,}. Try fewer settings.")


def _grid(given: Any, base: RunConfig, folder: Path, where: str) -> dict[str, list[Any]]:
    """By full key, with paths taken from the config's folder."""
    if not isinstance(given, Mapping):
        raise ArgumentError(f"{where}: sweep.settings must be a table of keys, or a list of such; got {given!r}.")

    def with_paths(key: str, value: Any) -> Any:
        found: Any = anchored(with_changes({"env": {"name": base.env.name}}, {key: value}), folder)
        for part in key.split("."):
            found = found[part]
        return found

    grid = {}
    for name, values in _flat(given):
        key = full_key(name)
        if not isinstance(values, list) or not values:
            raise ArgumentError(
                f"{where}: sweep.settings needs a list of the values to try for {name}, not {values!r}."
            )
        if key.partition(".")[0] in ("seed", "sweep"):
            raise ArgumentError(f"{where}: {name} is not a setting. Give seeds as sweep.seeds.")
        grid[key] = [with_paths(key, value) for value in values]
    return grid


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads a dotted key as tables within tables."""
    for name, value in table.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(prefix + name, value)]


def _points(grid: dict[str, list[Any]]) -> Iterator[Json]:
    # A whole part goes first, or it would wipe out the keys within it.
    keys = sorted(grid, key=lambda key: not any(other.startswith(f"{key}.") for other in grid))
    for values in itertools.product(*(grid[key] for key in keys)):
        yield dict(zip(keys, values, strict=True))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _require_comparable(base: RunConfig, config: RunConfig, where: str) -> None:
    def test_of(config: RunConfig) -> Json:
        values = config.as_json()
        values |= {f"env.{name}": value for name, value in values["env"].items()}
        keys = list(_SAME_FOR_ALL)
        if config.executes_orders:
            free = config.settings_type.names(Role.INTERFACE, Role.TRAINING)
            keys += [f"env.{name}" for name in config.env.arguments if name not in free]
        return {key: values[key] for key in keys}

    own, other = test_of(base), test_of(config)
    for key in own | other:
        if own.get(key) != other.get(key):
            if base.executes_orders and config.executes_orders:
                config.settings_type.from_kwargs(**config.env_arguments)  # a misspelt name is the likelier fault
            raise ArgumentError(
                f"{where}: {key} changes what a policy is judged on, so a sweep would merely choose the easiest "
                f"value. Run a sweep for each value instead, with --set {key}=VALUE."
            )
