"""Opt-in columns of the observation. A group tabulates a whole day when an episode begins, and a step looks one up.

Whatever comes from the day's bars goes through ``after_close``, which is the one place that lags it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError, DataError, suggest
from gym_exec.execution.envs import signals
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.agent_view import OBSERVATION_BOUND
from gym_exec.market.cross_section import market_volume
from gym_exec.market.features import FeatureFolder, as_list, is_folder, load_feature_folder, warn_of_unknown_layout
from gym_exec.market.market import Market

Jobs = NDArray[np.void]
Indices = NDArray[np.int64]
Table = NDArray[Any]

GROUP_NAMES = ("volume", "market", "clock", "volatility", "recent_bars", "oracle")
RECENT_BARS = 30
_USERS_BOUND = 1e30  # users' own features keep their own scale


@dataclass(frozen=True)
class Group:
    """``tabulate(jobs)`` is indexed by job, number of closed bars and column."""

    names: tuple[str, ...]
    tabulate: Callable[[Jobs], Table]
    window: int = 1  # how many consecutive entries an observation shows
    bound: float = OBSERVATION_BOUND
    sees_the_future: bool = False

    def read(self, table: Table, slots: Indices, bars: Indices) -> Table:
        entries: Table = table[slots[:, None], bars[:, None] + np.arange(self.window)]
        return entries.reshape(len(slots), -1).clip(-self.bound, self.bound)

    def check(self, rows: Indices) -> None:
        """Refuse days that the group cannot describe."""


class FolderGroup:
    """A row of Qlib's features, masked from the current bar on."""

    bound, sees_the_future = _USERS_BOUND, False

    def __init__(self, market: Market, folder: FeatureFolder, prefix: str) -> None:
        warn_of_unknown_layout(folder, market.n_bars)
        self.names = tuple(f"{prefix}_{column}" for column in range(folder.matrix.shape[1]))
        self.shape = folder.shape
        self._market, self._folder = market, folder
        self._visible_from = folder.visible_from(market.n_bars)

    def tabulate(self, jobs: Jobs) -> Table:
        index = self._folder.rows(self._market, jobs["row"])
        if self._visible_from is not None:
            return index
        return np.where(np.isnan(jobs["prior_close"]), -1, self._folder.index[jobs["row"] - 1])

    def read(self, table: Table, slots: Indices, bars: Indices) -> Table:
        index = table[slots]
        shows = index[:, None] >= 0 if self._visible_from is None else self._visible_from <= bars[:, None]
        return np.where(shows, np.clip(self._folder.matrix[index], -self.bound, self.bound), 0)

    def check(self, rows: Indices) -> None:
        self._folder.rows(self._market, rows)


class ExtraObservations:
    """The tables of a batch's running episodes."""

    def __init__(self, groups: Sequence[Group | FolderGroup], size: int) -> None:
        self._groups, self._size = groups, size
        self._tables: dict[int, Table] = {}

    def begin(self, slots: Indices, jobs: Jobs) -> None:
        for index, group in enumerate(self._groups):
            table = group.tabulate(jobs)
            if index not in self._tables:
                self._tables[index] = np.zeros((self._size, *table.shape[1:]), table.dtype)
            self._tables[index][slots] = table

    def read(self, slots: Indices, bars: Indices) -> Table:
        return np.hstack([group.read(self._tables[index], slots, bars) for index, group in enumerate(self._groups)])


def after_close(series: Callable[[Jobs], Sequence[Table]], jobs: Jobs, window: int = 1) -> Table:
    """Entry t ends with bar t - 1. Zeros stand for the bars before the day."""
    return np.pad(np.stack(series(jobs), axis=-1, dtype=np.float32), ((0, 0), (window, 0), (0, 0)))


def ahead_of_time(series: Callable[[Jobs], Sequence[Table]], jobs: Jobs) -> Table:
    """Entry t describes bar t."""
    return np.pad(np.stack(series(jobs), axis=-1, dtype=np.float32), ((0, 0), (0, 1), (0, 0)))


def signal_columns(features: Any) -> list[str]:
    """The columns of the bars that ``features`` names, which the reader must be told to keep."""
    return [feature for feature in as_list(features) if not is_folder(feature)]


def observation_groups(market: Market, settings: Settings) -> list[Group | FolderGroup]:
    groups: list[Group | FolderGroup] = [_built_in(market, name, settings) for name in as_list(settings.observations)]
    for index, feature in enumerate(as_list(settings.features)):
        if is_folder(feature):
            folder = load_feature_folder(market, feature, settings.market_options.hints)
            groups.append(FolderGroup(market, folder, f"feature{index}"))
        elif feature in market.columns and feature != "forecast":
            groups.append(Group((feature,), partial(_users_signal, market, feature), bound=_USERS_BOUND))
        else:
            raise DataError(
                f"features names {feature!r}, which is neither a folder nor a column of the bars with any values. A "
                "store keeps a column only if it was built with --set extra_columns=NAME."
            )
    return groups


def _built_in(market: Market, name: Any, settings: Settings) -> Group:
    match name:
        case "volume":
            return Group(signals.VOLUME, partial(after_close, partial(signals.volume, market)))
        case "market":
            by_date = market_volume(market, np.arange(len(market.days)))
            return Group(signals.MARKET, partial(after_close, partial(signals.market_wide, by_date)))
        case "clock":
            return Group(signals.CLOCK, partial(ahead_of_time, partial(signals.clock, market)))
        case "volatility":
            return Group(signals.VOLATILITY, partial(after_close, partial(signals.volatility, market)))
        case "recent_bars":
            names = tuple(f"bar-{age}_{field}" for age in range(RECENT_BARS, 0, -1) for field in signals.BAR)
            return Group(names, partial(after_close, partial(signals.bar, market), window=RECENT_BARS), RECENT_BARS)
        case "oracle":
            future = partial(signals.oracle, market, settings.bars_per_step)
            return Group(signals.ORACLE, partial(ahead_of_time, future), sees_the_future=True)
    raise ArgumentError(f"observations holds {name!r}, which is not a group. {suggest(str(name), GROUP_NAMES)}")


def _users_signal(market: Market, column: str, jobs: Jobs) -> Table:
    """The last closed bar's value; before the day's first, the previous day's last; else 0."""
    matrix, rows = market.columns[column], jobs["row"]
    overnight = np.where(np.isnan(jobs["prior_close"]), np.nan, matrix[rows - 1, -1])[:, None]
    values = np.hstack([overnight, np.where(np.isnan(matrix[rows]), overnight, matrix[rows])])
    return np.asarray(np.nan_to_num(values).clip(-_USERS_BOUND, _USERS_BOUND), np.float32)[..., None]
