"""The values that a live feed gives for a bar, checked."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from gym_exec._arguments import above_zero, at_least_zero, finite_number
from gym_exec.errors import ArgumentError
from gym_exec.market.bars.market import OF_THE_BAR_ALONE, Market
from gym_exec.order_env.settings import Check


def number(name: str, given: Any, check: Check = at_least_zero) -> float:
    """Feeds also send their numbers as text, or as decimals."""
    with suppress(TypeError, ValueError):
        given = float(given)
    return float(check(name, given))


class Feed:
    """Checks the bars of one day's first instrument."""

    def __init__(self, today: Market, signals: Sequence[str]) -> None:
        self._market, self._signals = today, signals
        self._optional = [name for name in today.columns if name not in ("close", "volume", "forecast", *signals)]

    def values(self, bar: Any) -> dict[str, float]:
        """Those that the past days have too, without the unknown ones."""
        if bar is None:
            return {}
        if not isinstance(bar, Mapping | pd.Series) or "close" not in bar or "volume" not in bar:
            raise ArgumentError(f"bar must have a close and a volume, or be None if nothing traded; got {bar!r:.200}.")
        values = {"volume": number("volume", bar["volume"])}
        if values["volume"] > 0 or not pd.isna(bar["close"]):
            values["close"] = number("close", bar["close"], above_zero)
        for name in self._signals:
            if name not in bar:
                raise ArgumentError(
                    f"The policy reads {name!r}, which this bar lacks. Give NaN to keep its last value."
                )
        for name in (*self._optional, *self._signals):
            is_price = name in OF_THE_BAR_ALONE
            if not pd.isna(bar.get(name)) and not (is_price and bar[name] == 0):
                values[name] = number(name, bar[name], above_zero if is_price else finite_number)
        return values

    def lacking(self, bar: Any) -> Iterator[str]:
        """The columns of the past days that a bar with trades does not have."""
        return (name for name in self._optional if bar is not None and float(bar["volume"]) and name not in bar)

    def other_volumes(self, volumes: Any) -> dict[str, float]:
        names = self._market.instruments
        if volumes is None:
            if names[1:]:
                raise ArgumentError("This policy watches the market's volume. Pass market={instrument: volume, ...}.")
            return {}
        if not isinstance(volumes, Mapping | pd.Series):
            raise ArgumentError(f"market must map instruments to volumes, not be {volumes!r:.200}.")
        if names[1:] and len(volumes) and not any(name in volumes for name in names):
            raise ArgumentError(f"market names no instrument of past_days, such as {names[1]!r}. Spell them alike.")
        return {name: number(f"The volume of {name}", volumes[name]) for name in names[1:] if name in volumes}
