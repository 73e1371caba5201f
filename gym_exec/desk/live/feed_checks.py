"""What is believed of a live feed, of bars or of a book: its instrument, its stamps and its prices."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import pandas as pd

from gym_exec.errors import ArgumentError
from gym_exec.market.read.names import Vocabulary
from gym_exec.market.read.stamps import EPOCH_SECONDS

_LARGEST_JUMP = 1.25  # from one price to the next, as a ratio
_LARGEST_OVERNIGHT_JUMP = 5.0
_WIDEST_SPREAD = 10.0
_PRICES_THAT_PROVE_A_JUMP, _SECONDS_THAT_PROVE_A_JUMP = 3, 2.0


def cell(row: Any, ours: str, names: Vocabulary) -> Any:
    """Under any name that a file could give that column. None if the row has none."""
    return None if (key := names.best_name(ours, row.keys())) is None else row[key]


def require_instrument(row: Any, own: str, names: Vocabulary) -> None:
    if (named := cell(row, "instrument", names)) is not None and str(named) != own:
        raise ArgumentError(f"This row of the feed is of '{named}', but the order is for {own!r}. Leave it out.")


def read_stamp(name: str, given: Any, exchange_zone: str | None, written_zone: str | None = None) -> pd.Timestamp:
    """A date and time, or an epoch number, on the exchange's clock and without a zone.

    One that names no zone is in ``written_zone``, or else in the exchange's.
    """
    try:
        stamp = _from_epoch(given) if isinstance(given, Real) else pd.Timestamp(given)
    except (TypeError, ValueError, OverflowError):
        stamp = None
    if not isinstance(stamp, pd.Timestamp) or not pd.Timestamp.min.year < stamp.year < pd.Timestamp.max.year:
        raise ArgumentError(
            f"{name} {given!r:.80} is not a time. Write it like 2024-06-18 09:31, or as an epoch number."
        )
    if exchange_zone is None and stamp.tz is not None:
        raise ArgumentError(
            f"{name} has a time zone or is an epoch number, but the exchange's is unknown. Pass timezone= or calendar=."
        )
    if stamp.tz is None and exchange_zone is not None and written_zone not in (None, exchange_zone):
        stamp = in_zone(stamp, written_zone)
    return stamp if stamp.tz is None else stamp.tz_convert(exchange_zone).tz_localize(None)


def in_zone(stamp: pd.Timestamp, zone: str | None) -> pd.Timestamp:
    """Also for the hour that a change of the clocks repeats or skips."""
    return stamp.tz_localize(zone, ambiguous=False, nonexistent="shift_forward")


def _from_epoch(count: Real) -> pd.Timestamp | None:
    """Seconds, or ms, µs or ns, since 1970 in UTC. None for any other number, such as 34200 or 20240618093100."""
    for per_second in (1, 10**3, 10**6, 10**9):
        if EPOCH_SECONDS[0] <= float(count) / per_second < EPOCH_SECONDS[1]:
            if isinstance(count, Integral):  # a float would lose the last digits of a count of ns
                return pd.Timestamp(int(count) * 10**6 // per_second, unit="us", tz="UTC")
            return pd.Timestamp(round(float(count) * (10**6 / per_second)), unit="us", tz="UTC")
    return None


@dataclass
class PriceWatch:
    """Tells a bad price from a true jump, which lasts."""

    overnight: float | None  # the last price of the past days
    believed: list[float] | None = None  # the lowest and the highest of the last row's prices
    rival: list[float] | None = None  # the same of the rows that were doubted since
    rival_rows: int = 0
    rival_since_s: float = 0.0

    def believes(self, prices: list[float], time_s: float) -> bool:
        """``prices`` are a bar's close, or a book's best bid and ask."""
        span = [min(prices), max(prices)]
        if span[1] > _WIDEST_SPREAD * span[0]:
            return False
        if not self._follows(span):
            if self.rival is None or not _is_near(span, self.rival, _LARGEST_JUMP):
                self.rival_rows, self.rival_since_s = 0, time_s
            self.rival, self.rival_rows = span, self.rival_rows + 1
            if self.rival_rows < _PRICES_THAT_PROVE_A_JUMP or time_s - self.rival_since_s < _SECONDS_THAT_PROVE_A_JUMP:
                return False
        self.believed, self.rival = span, None
        return True

    def believes_trade(self, price: float, quotes: list[float]) -> bool:
        """Whether a trade's price fits these quotes, or without any, the last that were believed."""
        known = quotes or self.believed
        return not known or min(known) / _LARGEST_JUMP <= price <= max(known) * _LARGEST_JUMP

    def _follows(self, span: list[float]) -> bool:
        if self.believed is not None:
            return _is_near(span, self.believed, _LARGEST_JUMP)
        return not self.overnight or _is_near(span, [self.overnight] * 2, _LARGEST_OVERNIGHT_JUMP)


def _is_near(prices: list[float], others: list[float], ratio: float) -> bool:
    return all(other / ratio <= one <= other * ratio for one, other in zip(prices, others, strict=True))
