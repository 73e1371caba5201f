"""A desk's fills on a market's clock."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import DataError
from gym_exec.market.market import Market, clock_text
from gym_exec.market.options import MarketOptions
from gym_exec.market.readers import Keep, ReadHints, read_fills

_SHARED_HINTS = ("timezone", "dayfirst", "yearfirst", "decimal", "encoding", "columns", "instrument")
_AUCTION_SECONDS = 900  # auctions and late reports are stamped a little outside the hours
_MOST_OUTSIDE = 0.1


def load_fills(
    source: Any, market: Market, options: MarketOptions, own_hints: Mapping[str, Any], *, keep: Keep = ()
) -> pd.DataFrame:
    """What ``read_fills`` gives, with each fill's trading ``date``, ``clock`` and ``row`` of the market, or -1."""
    hints = ReadHints.from_kwargs(**{key: getattr(options.hints, key) for key in _SHARED_HINTS} | dict(own_hints))
    fills = read_fills(source, hints, keep=keep)
    zone = market.timezone or options.hints.timezone
    opens, closes = market.bar_starts[0], market.bar_starts[-1] + market.bar_seconds

    def place(written_zone: str | None) -> "pd.Series[bool]":
        stamps = _exchange_seconds(fills["datetime"], written_zone, zone)
        fills["date"], fills["clock"] = market.hours.on_trading_clock(stamps)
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


def _exchange_seconds(stamps: pd.Series, written_zone: str | None, exchange_zone: str | None) -> np.ndarray:
    if stamps.dt.tz is None and written_zone and exchange_zone not in (None, written_zone):
        stamps = stamps.dt.tz_localize(written_zone, np.zeros(len(stamps), bool), nonexistent="shift_forward")
    if stamps.dt.tz is not None:
        stamps = stamps.dt.tz_convert(exchange_zone or written_zone or stamps.dt.tz).dt.tz_localize(None)
    return stamps.to_numpy().astype("datetime64[s]").astype(np.int64)
