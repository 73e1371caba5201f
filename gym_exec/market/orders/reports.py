"""When a desk's fills were traded. A broker may report many bars' trades as one fill."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from gym_exec._arrays import Floats, Ints, Records
from gym_exec.errors import counted
from gym_exec.market.bars.market import Market
from gym_exec.market.orders.fills import DeskFills

Spans = tuple[Ints, Ints]  # the first bar and the end of each report

_ONE_REPORT_S = 2  # rows that are stamped this near each other, though in two bars
_LONGEST_INTERVAL_S = 1800
_JITTER = 0.2  # of the interval
_ON_TIME = 0.75  # the share of a regular broker's reports
_FEWEST_GAPS = 3  # or two that are equal
_FEWEST_PRICES = 5


def as_traded(orders: Records, fills: DeskFills, market: Market, *, are_rebuilt: bool) -> tuple[Records, DeskFills]:
    """Spread each report that sums up several bars over those bars, by their volume. Rebuilt orders widen to fit."""
    table = fills.table.sort_values(["order", "clock"], kind="stable")
    owners, clock, bars, quantity = (table[name].to_numpy() for name in ("order", "clock", "bar", "quantity"))
    is_first = np.diff(owners, prepend=-1) > 0
    starts = np.flatnonzero(is_first | (np.diff(bars, prepend=-1) != 0))  # the rows of one bar are one report
    starts = starts[is_first[starts] | (np.diff(clock[starts], prepend=0) > _ONE_REPORT_S)]
    report_of_row = np.searchsorted(starts, np.arange(len(table)), side="right") - 1
    bars, clock, shares = bars[starts], clock[starts], np.add.reduceat(quantity, starts)
    prices = np.add.reduceat(quantity * table["price"].to_numpy(), starts) / shares
    after = bars + (clock >= market.hours.bar_ends[bars])  # a report at the close follows the last bar

    first, end, orders = np.zeros(len(starts), int), np.zeros(len(starts), int), orders.copy()
    for own in np.split(np.arange(len(starts)), np.flatnonzero(np.diff(owners[starts])) + 1):
        order = orders[owners[starts[own[0]]]]
        volume = market.columns["volume"][order["row"]]
        stamps = clock[own]
        if len(own) < _FEWEST_GAPS and not are_rebuilt:  # the wait for the first report is an interval too
            stamps = np.append(market.bar_starts[order["first_bar"]], stamps)
        length = _bars_to_a_report(stamps, shares[own], volume[bars[own]], market)
        if length < 2 or order["on_close"] or _are_in_every_bar(bars[own], volume):
            continue
        window = order["first_bar"], order["end_bar"]
        if are_rebuilt:
            day, reach = market.days[order["row"]], int(np.median(np.diff(after[own]))) if len(own) > 1 else 0
            window = max(window[0] - reach, day["open_bar"]), min(window[1] + reach, day["close_bar"])
        blocks = bars[own], bars[own] + 1  # each report is one trade after all
        readings = [*_readings(after[own], length, window), blocks]
        spans = _best_fit(readings, shares[own], prices[own], market, order["row"])
        if spans is not blocks:
            first[own], end[own] = spans
            order["first_bar"] = min(order["first_bar"], first[own].min())
            order["end_bar"] = max(order["end_bar"], end[own].max())

    is_coarse = (end > 0)[report_of_row]
    if not is_coarse.any():
        return orders, fills
    pieces = _in_pieces(table[is_coarse], first[report_of_row[is_coarse]], end[report_of_row[is_coarse]], market)
    note = (
        f"The fills of {counted(pieces['order'].nunique(), 'order')} sum up several bars each. The model spreads them "
        "over those bars, by volume."
    )
    table = pd.concat([table[~is_coarse], pieces])
    return orders, replace(fills, table=table, labels=fills.labels.loc[table.index], notes=(*fills.notes, note))


def _bars_to_a_report(clock: Ints, shares: Floats, volume: Floats, market: Market) -> int:
    """At most. Reports show that they are sums by coming at even intervals, or by holding more than their bars."""
    gaps = np.sort(np.diff(clock))
    if len(gaps) >= _FEWEST_GAPS or (len(gaps) > 1 and np.ptp(gaps) <= _ONE_REPORT_S):
        for interval in gaps[[len(gaps) // 2, len(gaps) // 4]]:  # an interval without trades has no report
            is_on_time = np.abs(gaps / interval - np.maximum(np.rint(gaps / interval), 1)) <= _JITTER
            length = round(interval / market.bar_seconds)
            if is_on_time.mean() >= _ON_TIME and interval <= _LONGEST_INTERVAL_S and length > 1:
                return int(length)
    return market.n_bars if shares[(volume > 0) & (shares > volume)].sum() > shares.sum() / 2 else 1


def _are_in_every_bar(bars: Ints, volume: Floats) -> bool:
    """Whether several reports pass over no bar that traded."""
    return len(bars) > 1 and not volume[np.setdiff1d(np.arange(bars[0], bars[-1]), bars)].any()


def _readings(bars: Ints, length: int, window: tuple[int, int]) -> Iterator[Spans]:
    """A stamp may be in its span's last bar, after it, or in its first."""
    opens, closes = window
    before, following = np.append(opens - 1, bars[:-1]), np.append(bars[1:], closes)
    for first, end in (
        (np.maximum(before, bars - length) + 1, bars + 1),
        (np.maximum(before, bars - length), bars),
        (bars, np.minimum(following, bars + length)),
    ):
        first = first.clip(opens, closes - 1)
        yield first, end.clip(first + 1, closes)


def _best_fit(readings: list[Spans], shares: Floats, prices: Floats, market: Market, row: int) -> Spans:
    """The reading whose spans' prices the reports follow best. Where prices cannot tell, their volumes do."""
    volume = market.columns["volume"][row].astype(float)
    seen = [market.columns[name][row] for name in ("high", "low") if name in market.columns]
    price, least = np.nanmean([market.fill_price[row], *seen], axis=0), volume[volume > 0].min(initial=1.0)
    traded, value = (np.append(0, values.cumsum()) for values in (volume, volume * price))

    def misfit(spans: Spans) -> tuple[float, float]:
        first, end = spans
        volumes = traded[end] - traded[first]
        means = np.divide(value[end] - value[first], volumes, where=volumes > 0, out=price[first].astype(float))
        ratios = (prices / means)[~np.isnan(prices)]
        scatter = round(ratios.std(), 9) if len(ratios) >= _FEWEST_PRICES else 0.0
        return scatter, (shares * np.sqrt(shares / np.maximum(volumes, least))).sum()

    return min(readings, key=misfit)


def _in_pieces(table: pd.DataFrame, first: Ints, end: Ints, market: Market) -> pd.DataFrame:
    """A row for each fill and bar of its span. A span without volume is shared evenly."""
    fills = np.repeat(np.arange(len(table)), end - first)
    pieces: pd.DataFrame = table.iloc[fills]
    bars = first[fills] + np.arange(len(fills)) - np.searchsorted(fills, fills)
    weights = market.columns["volume"][pieces["row"], bars]
    weights = np.where(np.bincount(fills, weights)[fills] > 0, weights, 1.0)
    quantity = pieces["quantity"].to_numpy() * weights / np.bincount(fills, weights)[fills]
    is_last = bars == market.days["close_bar"][pieces["row"]] - 1
    # A report for the last bar holds the auction's fill too, unless it came before the close.
    pieces = pieces.assign(bar=bars, quantity=quantity, in_auction=pieces["in_auction"].to_numpy() & is_last)
    return pieces.iloc[np.flatnonzero(quantity)]
