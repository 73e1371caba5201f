"""Single trades made into bars, and quotes joined to the bars of the same time."""

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Ints
from gym_exec.market.bars.units import undo_running_total
from gym_exec.market.read.dates import SECOND_US
from gym_exec.market.read.report import ReadReport
from gym_exec.market.read.stamps import Stamps

DEFAULT_BAR_SECONDS = 60
_KEYS = ["instrument", "datetime"]
_ROWS_JUDGED = 5000


def look_like_trades(codes: Ints, us: Ints, prices: Floats, sizes: Floats, *, is_named_price: bool) -> bool:
    """Trades come at any moment, or several at once. Bars that merely overlap keep to whole minutes."""
    order = np.lexsort((us[:_ROWS_JUDGED], codes[:_ROWS_JUDGED]))
    if len(np.unique(us[order] % SECOND_US)) > 1:
        return True
    is_same_moment = (np.diff(us[order]) == 0) & (np.diff(codes[order]) == 0)
    clashes = is_same_moment & ((np.diff(prices[order]) != 0) | (np.diff(sizes[order]) != 0))
    if len(np.unique(us[order] % (60 * SECOND_US))) > 1:
        gaps = np.diff(us[order])[np.diff(codes[order]) == 0]
        is_uneven = len(gaps) > 1 and np.mean(gaps == gaps.min()) < 0.5
        return bool(clashes.sum() > 0.02 * len(order) or (is_named_price and is_uneven))
    return bool(is_named_price and clashes.sum() > 0.5 * len(order))


def as_bars(trades: pd.DataFrame, seconds: int, label: str, report: ReadReport) -> pd.DataFrame:
    """Sorted trades as bars. A further column takes its last value in the bar."""
    trades = _without_repeated_files(trades, report)
    codes, us = trades["instrument"].cat.codes.to_numpy(), trades["datetime"].to_numpy("M8[us]").view(np.int64)
    price, size = trades["close"].to_numpy(), trades["volume"].to_numpy(copy=True)
    for rows in np.split(np.arange(len(codes)), np.flatnonzero(np.diff(codes)) + 1):
        # Feeds of snapshots, unlike those of trades, carry the day's volume so far.
        if (own := undo_running_total(us[rows] // SECOND_US, size[rows], least_rises=100)) is not None:
            size[rows] = own
            name = str(trades["instrument"].iloc[rows[0]])
            report.warn("The trades' volume is a running total", name, "Each trade now has the rise in the total.")
    stamps = bar_stamps(trades, seconds, label)
    firsts = np.flatnonzero(
        np.append(True, (np.diff(stamps.to_numpy("M8[us]").view(np.int64)) != 0) | (np.diff(codes) != 0))
    )
    bars = trades.assign(datetime=stamps).iloc[np.append(firsts[1:], len(trades)) - 1].reset_index(drop=True)
    bars["volume"] = volume = np.add.reduceat(size, firsts)
    vwap = np.add.reduceat(size * price, firsts) / np.where(volume > 0, volume, np.nan)
    prices = {
        "open": price[firsts],
        "high": np.maximum.reduceat(price, firsts),
        "low": np.minimum.reduceat(price, firsts),
    }
    report.note(f"The rows are trades, and were made into bars of {seconds} s. bar_seconds= sets another length.")
    return pd.DataFrame(bars.assign(**prices, vwap=vwap))


def bar_stamps(rows: pd.DataFrame, seconds: int, label: str) -> "pd.Series[pd.Timestamp]":
    """The stamp of the bar that each row falls in."""
    into_bar = Stamps.of(rows).wall_us() % (seconds * SECOND_US) - (label == "end") * seconds * SECOND_US
    stamps: pd.Series[pd.Timestamp] = rows["datetime"] - into_bar.view("m8[us]")
    return stamps


def _without_repeated_files(trades: pd.DataFrame, report: ReadReport) -> pd.DataFrame:
    """Equal trades within one file are all real. In two files, they come from downloads that overlap."""
    files, stamps = trades["file"].to_numpy(), trades["datetime"].to_numpy("M8[us]")
    if not ((files[1:] != files[:-1]) & (stamps[1:] == stamps[:-1])).any():
        return trades
    keys = [*_KEYS, "close", "volume"]
    nth = trades.groupby([*keys, "file"], observed=True, dropna=False).cumcount()
    is_repeat = trades[keys].assign(nth=nth).duplicated()
    report.drop("an exact repeat of another row", int(is_repeat.sum()))
    return trades[~is_repeat]


def with_quotes(bars: pd.DataFrame, quotes: pd.DataFrame, report: ReadReport) -> pd.DataFrame:
    """Each bar with the last bid and ask under its stamp. Other quotes are of no use, as nothing fills there."""
    latest = quotes[[*_KEYS, "bid", "ask"]].drop_duplicates(_KEYS, keep="last")
    joined = bars[_KEYS].merge(latest, how="left", on=_KEYS, indicator=True)
    report.drop("a quote for a bar without trades", len(latest) - int((joined["_merge"] == "both").sum()))
    report.note("The bars' bid and ask come from the tables of quotes.")
    return bars.assign(**{side: bars[side].fillna(joined[side]) for side in ("bid", "ask")})
