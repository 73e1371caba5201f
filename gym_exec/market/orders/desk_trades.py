"""A desk's fills on a market's clock."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from gym_exec.errors import DataError
from gym_exec.market.bars.market import Market
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.hours import clock_text
from gym_exec.market.orders.fills import read_fills
from gym_exec.market.read.dates import SECOND_US
from gym_exec.market.read.hints import ReadHints
from gym_exec.market.read.small_tables import Keep
from gym_exec.market.read.stamps import Stamps

_SHARED_HINTS = ("timezone", "dayfirst", "yearfirst", "decimal", "encoding", "columns", "instrument")
_AUCTION_SECONDS = 900  # auctions and late reports are stamped a little outside the hours
_MOST_OUTSIDE = 0.1


def load_fills(
    source: Any, market: Market, options: MarketOptions, own_hints: Mapping[str, Any], *, keep: Keep = ()
) -> pd.DataFrame:
    """What ``read_fills`` gives, with each fill's trading ``date``, ``clock`` and ``row`` of the market, or -1."""
    hints = ReadHints.from_kwargs(**{key: getattr(options.hints, key) for key in _SHARED_HINTS} | dict(own_hints))
    fills = read_fills(source, hints, keep=keep)
    stamps, fills = Stamps.of(fills), fills.drop(columns="utc_offset_s", errors="ignore")
    zone = market.timezone or options.hints.timezone
    if stamps.zone == "UTC" and stamps.offset_s is None and not (zone or hints.timezone):
        warnings.warn(
            "The fills are stamped in UTC, and the exchange's zone is unknown, so the bars were taken to be in UTC "
            "too. If they are not, pass calendar= or timezone=.",
            stacklevel=2,
        )
    opens, closes = market.bar_starts[0], market.bar_starts[-1] + market.bar_seconds

    def place(written_zone: str | None) -> "pd.Series[bool]":
        fills["date"], fills["clock"] = market.hours.on_trading_clock(
            stamps.exchange_us(written_zone, zone) // SECOND_US
        )
        return ~fills["clock"].between(opens - _AUCTION_SECONDS, closes + _AUCTION_SECONDS)

    is_outside = place(hints.timezone)
    # FIX stamps are in UTC by the standard, but some systems write local time in that form.
    if fills.attrs["has_fix_stamps"] and zone and not hints.timezone:
        is_utc = place("UTC").sum() <= is_outside.sum()
        if is_utc and zone != "UTC" and not is_outside.any():
            warnings.warn(
                "The fills have FIX stamps, which were read as UTC. If not, give them timezone=.", stacklevel=2
            )
        is_outside = place("UTC" if is_utc else None)
    if is_outside.mean() > _MOST_OUTSIDE:
        first = fills[is_outside].iloc[0]
        raise DataError(
            f"{first['where']}: this fill, at {clock_text(first['clock'])}, and {is_outside.mean():.0%} of all lie "
            f"outside the trading hours, {clock_text(opens)}-{clock_text(closes)}. Give each fill its time of day. If "
            "the stamps are in another zone, name the exchange's calendar, and give the fills a timezone hint."
        )
    fills["row"] = market.find_rows(fills["instrument"], fills["date"].to_numpy())
    market.verify(fills["row"][fills["row"] >= 0].unique())
    return fills
