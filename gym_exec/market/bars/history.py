"""What one instrument's earlier days say about each day: its stock splits, usual volume and volatility."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Floats
from gym_exec.market.bars.forecast import OWN_DAYS, trailing_sum
from gym_exec.market.bars.market import Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.read.small_tables import read_splits

DEFAULT_VOLATILITY = 0.02  # until the price has been seen to move
_RETURN_SECONDS = 900  # shorter returns mostly measure the bounce between bid and ask
_ONE_DAYS_RETURN_SECONDS = 300  # one day alone has too few of the longer ones
_SPLIT_RATIOS = np.array([2, 3, 4, 5, 6, 7, 8, 10, 15, 20, 25, 30, 40, 50, 100])
_UNIT_RATIOS = np.array([10, 100, 1000, 10_000])  # pence and pounds, or a vendor's scale
_SPLIT_TOLERANCE = 0.08
# A return is left out of volatility if it is this large, and this many times the day's usual one. Two in a row that
# undo each other may be smaller. The real panels stay under both.
_STRAY_RETURN, _STRAY_PAIR, _STRAY_TIMES = 0.09, 0.05, 10


class AnnouncedSplits:
    """Those in the table that ``stock_splits=`` gives, if it gives one."""

    def __init__(self, options: MarketOptions) -> None:
        table = read_splits(options.stock_splits, options.hints) if options.has_split_table else None
        self.by_instrument = {} if table is None else {str(name): rows for name, rows in table.groupby("instrument")}

    def ratios(self, instrument: str, dates: NDArray[np.int64]) -> Floats:
        """New shares per old one on each day; a split on a day without bars counts on the next day that has some."""
        ratios = np.ones(len(dates) + 1)
        if (table := self.by_instrument.get(instrument)) is not None:
            days = table["date"].to_numpy().astype("datetime64[D]").astype(np.int64)
            np.multiply.at(ratios, np.searchsorted(dates, days), table["ratio"].to_numpy())
        return ratios[:-1]


def detect_splits(days: NDArray[np.void], close: Floats, volume: Floats) -> Floats:
    """New shares per old one on days whose first trade is a round multiple or fraction of the last close; else 1.

    ``changes_of_unit`` tells which of these changed only the prices.
    """
    ratios = np.union1d(_SPLIT_RATIOS, _UNIT_RATIOS)
    jump = np.log(days["prior_close"] / _first_trade(close, volume))
    misses = np.abs(np.abs(jump)[:, None] - np.log(ratios))
    ratio = ratios[misses.argmin(axis=1)] ** np.sign(jump)
    return np.where(misses.min(axis=1) < _SPLIT_TOLERANCE, ratio, 1.0)


def changes_of_unit(days: NDArray[np.void], jumps: Floats) -> NDArray[np.bool_]:
    """Which detected jumps are by a power of ten, on a day whose volume did not follow as it would after a split."""
    is_unit = np.isin(np.round(np.maximum(jumps, 1 / jumps)), _UNIT_RATIOS)
    for row in np.flatnonzero(is_unit):
        earlier = days["volume"][:row][days["volume"][:row] > 0][-5:]
        followed = np.log(days["volume"][row] / np.median(earlier)) / np.log(jumps[row]) if len(earlier) else 1.0
        size = round(max(jumps[row], 1 / jumps[row]))
        is_unit[row] = size > _SPLIT_RATIOS[-1] or followed < (0.5 if size > 10 else 0.2)
    return is_unit


def restate_last_close(days: NDArray[np.void], columns: Mapping[str, Floats], detected_splits: Floats) -> None:
    """Put the last close, and the empty bars that repeat it, in the new shares, or it would be a false arrival price.

    Observations hold only ratios of prices, so none of them changes before the day's first trade has closed.
    """
    for row in np.flatnonzero(detected_splits != 1):
        old, ratio = days["prior_close"][row], detected_splits[row]
        for name in {"close", "vwap"} & columns.keys():
            before_trading = columns[name][row, : (columns["volume"][row] > 0).argmax()]
            before_trading[before_trading == old] = old / ratio
        days["prior_close"][row] = old / ratio


def describe_history(
    days: NDArray[np.void],
    columns: Mapping[str, Floats],
    bar_seconds: int,
    announced_splits: Floats,
    detected_splits: Floats,
) -> None:
    """Fill in the trailing fields of ``days``. A split that was only detected counts from the day after it."""
    volume, forecast = columns["volume"], columns["forecast"]
    detected_splits = np.where(changes_of_unit(days, detected_splits), 1.0, detected_splits)
    day_share = (days["close_bar"] - days["open_bar"]) / volume.shape[1]
    share_count = np.cumprod(announced_splits * detected_splits)
    usual_volume = _trailing_mean(days["volume"] / day_share / share_count, days["volume"] > 0, np.nan)
    days["trailing_volume"] = usual_volume * share_count / detected_splits

    variance = _realised_variance(columns["close"], volume, _RETURN_SECONDS // bar_seconds) / day_share
    days["volatility"] = np.sqrt(_trailing_mean(variance, variance > 0, DEFAULT_VOLATILITY**2))

    traded = (volume > 0) & (forecast > 0)
    ratios = np.divide(volume, forecast * days["volume"][:, None], where=traded, out=np.ones_like(volume))
    mean_log = np.log(ratios).sum(axis=1) / np.maximum(traded.sum(axis=1), 1)
    days["typical_bar_ratio"] = np.exp(_trailing_mean(mean_log, days["volume"] > 0, 0.0))


def figures_for_costs(market: Market, rows: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """The daily volatility and volume: the trailing ones, and where earlier days say nothing, the day's own.

    They may therefore enter a cost, and never an observation. The volume is NaN if the day had no trades either.
    """
    days = market.days[rows]
    day_share = (days["close_bar"] - days["open_bar"]) / market.n_bars
    own_volume = np.where(days["volume"] > 0, days["volume"] / day_share, np.nan)
    volume = np.where(days["trailing_volume"] > 0, days["trailing_volume"], own_volume)
    if "volatility" in market.known:
        return market.known["volatility"][rows], volume
    volatility = days["volatility"].copy()
    if len(blind := np.flatnonzero(volatility == DEFAULT_VOLATILITY)):
        market.verify(rows[blind])
        close, traded = (market.columns[name][rows[blind]] for name in ("close", "volume"))
        variance = _realised_variance(close, traded, _ONE_DAYS_RETURN_SECONDS // market.bar_seconds) / day_share[blind]
        volatility[blind] = np.where(variance > 0, np.sqrt(variance), DEFAULT_VOLATILITY)
    return volatility, volume


def _trailing_mean(values: Floats, counts: NDArray[np.bool_], default: float) -> Floats:
    """The mean of the last counted days before each day, however long ago a suspension has left them."""
    counted = np.append(values[counts], 0.0)
    number = trailing_sum(np.ones_like(counted), OWN_DAYS)
    means = np.where(number > 0, trailing_sum(counted, OWN_DAYS) / np.maximum(number, 1), default)
    return means[np.cumsum(counts) - counts]


def _first_trade(close: Floats, volume: Floats) -> Floats:
    return np.take_along_axis(close, (volume > 0).argmax(axis=1)[:, None], axis=1)[:, 0]


def _realised_variance(close: Floats, volume: Floats, bars_per_return: int) -> Floats:
    """From the first trade to the close: an order bears no overnight risk, and splits and dividends drop out."""
    bars = np.arange(close.shape[1] - 1, -1, -max(1, bars_per_return))[::-1]
    first_trade = _first_trade(close, volume)[:, None]
    marks = np.where(bars >= (volume > 0).argmax(axis=1)[:, None], close[:, bars], first_trade)
    returns = np.diff(np.log(np.hstack([first_trade, marks])), axis=1)
    for row in np.flatnonzero(np.abs(returns).max(axis=1) > _STRAY_PAIR):
        returns[row, _is_stray(returns[row])] = 0
    variance: Floats = (returns**2).sum(axis=1)
    return variance


def _is_stray(returns: Floats) -> NDArray[np.bool_]:
    """The returns into and out of one bad price, which would otherwise set the volatility for weeks."""
    sizes = np.abs(returns)
    rest = np.sort(sizes)[:-2]
    is_large = sizes > (_STRAY_TIMES * np.sqrt(np.mean(rest**2)) if len(rest) else np.inf)
    is_undone = (np.minimum(sizes[:-1], sizes[1:]) > _STRAY_PAIR) & (returns[:-1] * returns[1:] < 0)
    return np.asarray(is_large & ((sizes > _STRAY_RETURN) | np.append(is_undone, False) | np.append(False, is_undone)))
