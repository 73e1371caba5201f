"""Sorted rows onto the grid."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec._arrays import Floats, Ints
from gym_exec.market.bars.market import DAY, OF_THE_BAR_ALONE, Auction
from gym_exec.market.hours import Hours

OFF_GRID = "rows between the grid's stamps, joined to the bar they fall in"
PLACED = "rows placed"


def place_rows(
    stamps: Ints, hours: Hours, tally: Counter[str]
) -> tuple[NDArray[np.void], Ints, Ints, NDArray[np.bool_]]:
    """One instrument's days, and its rows within the hours in order, with their cells and which are auctions."""
    places = hours.locate(stamps)
    open_bars, close_bars = hours.bar_ranges(places.dates)
    dates, bars, is_on_grid, is_auction = hours.within_day(places, open_bars, close_bars)
    is_shut, kept = open_bars == close_bars, bars >= 0
    tally["rows dropped on dates when the exchange is shut"] += int(is_shut.sum())
    tally["rows dropped outside the trading hours"] += int((~kept & ~is_shut).sum())
    tally[OFF_GRID] += int((kept & ~is_on_grid).sum())
    tally[PLACED] += int(kept.sum())

    order = np.flatnonzero(kept)
    rows, unique_dates = pd.factorize(dates[order], sort=True)
    cells = rows * len(hours.bar_starts) + bars[order]
    if (np.diff(cells) < 0).any():  # nights dated ahead, or the hour that repeats when clocks go back
        by_cell = np.argsort(cells, kind="stable")
        cells, order = cells[by_cell], order[by_cell]
    days = np.zeros(len(unique_dates), DAY)
    days["date"] = unique_dates
    days["open_bar"], days["close_bar"] = hours.bar_ranges(unique_dates)
    return days, order, cells, is_auction[order]


def closing_auctions(
    days: NDArray[np.void], cells: Ints, values: Mapping[str, Floats], is_auction: NDArray[np.bool_], n_bars: int
) -> Auction:
    """What the last bar of each day is made of, before its rows are merged."""
    rows, close, volume = cells // n_bars, values["close"], values["volume"]
    prices = np.where(np.isnan(values["vwap"]), close, values["vwap"]) if "vwap" in values else close

    def traded(chosen: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        shares = np.bincount(rows[chosen], volume[chosen], len(days)).astype(float)
        turnover = np.bincount(rows[chosen], volume[chosen] * prices[chosen], len(days))
        return shares, np.divide(turnover, shares, out=np.full(len(days), np.nan), where=shares > 0)

    # On a day with nothing but its auction, that is the only price there is.
    latest = np.searchsorted(rows, np.arange(len(days)))
    np.maximum.at(latest, rows[~is_auction], np.flatnonzero(~is_auction))
    _, last_price = traded(~is_auction & (cells % n_bars == days["close_bar"][rows] - 1))
    has_own_price = ~np.isnan(last_price) & ("vwap" in values)
    return Auction(*traded(is_auction), close[latest], np.where(has_own_price, last_price, close[latest]))


def _merge_shared_cells(cells: Ints, values: Mapping[str, Floats]) -> tuple[Ints, Mapping[str, Floats]]:
    """An auction's row and its neighbour's become one bar."""
    firsts = np.flatnonzero(np.diff(cells, prepend=-1))
    if len(firsts) == len(cells):
        return cells, values
    lasts = np.append(firsts[1:], len(cells)) - 1
    merged = {name: column[firsts if name == "open" else lasts] for name, column in values.items()}
    merged["volume"] = np.add.reduceat(values["volume"], firsts)
    for name, extreme in (("high", np.fmax), ("low", np.fmin)):
        if name in values:
            merged[name] = extreme.reduceat(values[name], firsts)
    if "vwap" in values:
        prices = np.where(np.isnan(values["vwap"]), values["close"], values["vwap"])
        turnover = np.add.reduceat(prices * values["volume"], firsts)
        np.divide(turnover, merged["volume"], out=merged["vwap"], where=(lasts > firsts) & (merged["volume"] > 0))
    return cells[firsts], merged


def spread_on_grid(
    days: NDArray[np.void], cells: Ints, values: Mapping[str, Floats], n_bars: int, announced_splits: Floats
) -> dict[str, NDArray[Any]]:
    """A matrix for each column. Also sets the days' own volume and prior close."""
    cells, values = _merge_shared_cells(cells, values)
    columns = {}
    for name, column in values.items():
        matrix = np.full((len(days), n_bars), 0.0 if name == "volume" else np.nan)
        matrix.reshape(-1)[cells] = column
        columns[name] = matrix if name in ("volume", *OF_THE_BAR_ALONE) else _carry_forward(matrix)

    close = columns["close"]
    days["volume"] = columns["volume"].sum(axis=1)
    days["prior_close"] = np.append(np.nan, close[:-1, -1]) / announced_splits
    # Only an instrument's very first day has no earlier price; its first trade then stands in, and so shows no move.
    opening = np.where(np.isnan(days["prior_close"]), values["close"][0], days["prior_close"])
    np.copyto(close, opening[:, None], where=np.isnan(close))
    if "vwap" in columns:
        np.copyto(columns["vwap"], close, where=np.isnan(columns["vwap"]))
    return columns


def _carry_forward(matrix: Floats) -> Floats:
    has_gaps = np.isnan(matrix).any(axis=1)
    rows = matrix[has_gaps]
    latest = np.where(np.isnan(rows), 0, np.arange(matrix.shape[1]))
    matrix[has_gaps] = np.take_along_axis(rows, np.maximum.accumulate(latest, axis=1), axis=1)
    return matrix
