"""Opt-in columns of the observation, ours and users' own. A group gives a value for each bar of an order's day.

``Group.by_step`` is the one place that lags them, so that a step sees only the bars that closed before it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Floats, Ints, Records
from gym_exec.errors import ArgumentError, DataError, suggest
from gym_exec.execution.envs import signals
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.envs.user_bars import UserObservation
from gym_exec.execution.kernel.agent_view import OBSERVATION_BOUND
from gym_exec.market.bars.features import FeatureFolder, is_folder, load_feature_folder, warn_of_unknown_layout
from gym_exec.market.bars.figures import market_volume
from gym_exec.market.bars.market import Market
from gym_exec.order_env.settings import as_list
from gym_exec.order_env.user_functions import is_function

RECENT_BARS = 30
_USERS_BOUND = 1e30  # users' own features keep their own scale


@dataclass(frozen=True)
class Group:
    names: tuple[str, ...]
    series: Callable[[Records], Sequence[Floats]]  # a matrix for each column, by order and bar
    lag: int = 1  # 0 for what is known before its bar opens
    window: int = 1  # how many consecutive bars an observation shows
    bound: float = OBSERVATION_BOUND
    sees_the_future: bool = False
    overnight: Callable[[Records], Floats] | None = None  # what stands for the bars before the day, if not 0
    # For a day that is still going on. It is first given the number of bars that have closed.
    series_so_far: Callable[[int, Records], Sequence[Floats]] | None = None

    def so_far(self, closed: int) -> "Group":
        return self if self.series_so_far is None else replace(self, series=partial(self.series_so_far, closed))

    def by_step(self, orders: Records, bars: Ints) -> NDArray[np.float32]:
        """By order, step and column. ``bars`` are those that the steps start at."""
        series = self.series(orders)
        before, n_bars = self.lag + self.window - 1, series[0].shape[1]
        table = np.zeros((len(orders), before + n_bars + 1, len(series)), np.float32)
        for column, values in enumerate(series):
            table[:, before:-1, column] = np.clip(values, -self.bound, self.bound)
        if self.overnight is not None:
            table[:, :before] = np.clip(self.overnight(orders), -self.bound, self.bound)[:, None, None]
        shown = table[np.arange(len(orders))[:, None, None], bars[..., None] + np.arange(self.window)]
        return np.asarray(shown.reshape(*bars.shape, -1))


class FolderGroup:
    """A row of Qlib's features, masked from the current bar on. It is too wide to lay out for every step."""

    bound, sees_the_future = _USERS_BOUND, False

    def __init__(self, market: Market, folder: FeatureFolder, prefix: str) -> None:
        warn_of_unknown_layout(folder, market.n_bars)
        self.names = tuple(f"{prefix}_{column}" for column in range(folder.matrix.shape[1]))
        self._market, self._folder = market, folder
        self._visible_from = folder.visible_from(market.n_bars)

    def read(self, orders: Records, bars: Ints) -> NDArray[Any]:
        index = self._folder.rows(self._market, orders["row"])
        if self._visible_from is None:  # nothing says which bars a row draws on, so the previous day's is shown
            index = np.where(np.isnan(orders["prior_close"]), -1, self._folder.index[orders["row"] - 1])
            shows = index[:, None] >= 0
        else:
            shows = self._visible_from <= bars[:, None]
        return np.where(shows, np.clip(self._folder.matrix[index], -self.bound, self.bound), 0)

    def check(self, rows: Ints) -> None:
        """Refuse days that it has no features for."""
        self._folder.rows(self._market, rows)


def _market_wide(market: Market) -> Group:
    rows = np.arange(len(market.days))
    series = partial(signals.market_wide, market_volume(market, rows))
    return Group(signals.MARKET, series, series_so_far=partial(_market_wide_so_far, market, rows))


def _market_wide_so_far(market: Market, rows: Ints, closed: int, orders: Records) -> list[Floats]:
    """A day that is still going on changes with each bar, so it is worked out again whatever ``closed`` is."""
    return signals.market_wide(market_volume(market, rows), orders)


_RECENT = tuple(f"bar-{age}_{field}" for age in range(RECENT_BARS, 0, -1) for field in signals.BAR)
GROUPS: dict[str, Callable[[Market, Settings], Group]] = {
    "volume": lambda market, _: Group(signals.VOLUME, partial(signals.volume, market)),
    "market": lambda market, _: _market_wide(market),
    "clock": lambda market, _: Group(signals.CLOCK, partial(signals.clock, market), lag=0),
    "volatility": lambda market, _: Group(signals.VOLATILITY, partial(signals.volatility, market)),
    "recent_bars": lambda market, _: Group(_RECENT, partial(signals.bar, market), window=RECENT_BARS),
    "oracle": lambda market, settings: Group(
        signals.ORACLE, partial(signals.oracle, market, settings.bars_per_step), lag=0, sees_the_future=True
    ),
}


def observation_groups(market: Market, settings: Settings, sample_row: int) -> list[Group | FolderGroup]:
    """A user's function is tried on the day in ``sample_row``."""
    groups: list[Group | FolderGroup] = []
    for given in as_list(settings.observations):
        if is_function(given):
            own = UserObservation(given, market, sample_row)
            of_whole_days, so_far = partial(own, market, None), partial(own, market)
            groups.append(Group(own.names, of_whole_days, bound=_USERS_BOUND, series_so_far=so_far))
        elif isinstance(given, str) and given in GROUPS:
            groups.append(GROUPS[given](market, settings))
        else:
            raise ArgumentError(
                f"observations holds {given!r}, which is neither a group nor a function. {suggest(str(given), GROUPS)}"
            )
    for index, feature in enumerate(as_list(settings.features)):
        if is_folder(feature, market):
            folder = load_feature_folder(market, feature, settings.market_options.hints)
            groups.append(FolderGroup(market, folder, f"feature{index}"))
        elif feature in market.columns and feature != "forecast":
            series, overnight = partial(_signal, market, feature), partial(_signal_overnight, market, feature)
            groups.append(Group((feature,), series, bound=_USERS_BOUND, overnight=overnight))
        else:
            raise DataError(
                f"features names {feature!r}, which is neither a folder nor a column of the bars with any values. A "
                "store keeps a column only if it was built with --set extra_columns=NAME."
            )
    return groups


def _signal(market: Market, column: str, orders: Records) -> list[Floats]:
    values = market.columns[column][orders["row"]]
    return [np.where(np.isnan(values), _signal_overnight(market, column, orders)[:, None], values)]


def _signal_overnight(market: Market, column: str, orders: Records) -> Floats:
    """The previous day's last value, else 0."""
    last = market.columns[column][orders["row"] - 1, -1]
    return np.nan_to_num(np.where(np.isnan(orders["prior_close"]), np.nan, last))
