"""What a user can say about their files that the files do not say themselves."""

import codecs
import dataclasses
import re
import zoneinfo
from collections.abc import Mapping, Sequence
from typing import Any, Self

from gym_exec._arguments import above_zero, flag, one_of, refuse_unknown, whole_number
from gym_exec.errors import ArgumentError, suggest

COLUMN_NAMES = (
    *("instrument", "datetime", "date", "time", "open", "high", "low", "close", "volume", "vwap", "turnover"),
    *("bid", "ask", "side", "amount", "start", "end", "split", "quantity", "price", "order_id", "ratio"),
    *("limit_price", "max_participation", "order_type", "on_close", "size", "action", "is_snapshot", "last_time"),
    *("risk_aversion", "alpha_bps", "alpha_half_life_min"),
    *("episode", "step", "seconds", "episode_weight"),
)
RESERVED_NAMES = ("instrument", "datetime", "file", "line", "utc_offset_s", "trade_rank")  # they hold no values


class IfPresent(str):
    """The name of an extra column that a table may lack."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadHints:
    """The keyword hints of ``read_bars``, which ``docs/reading-files.md`` describes. Each takes a plain JSON value."""

    timezone: str | None = None
    bar_label: str = "auto"
    on_bad_rows: str = "raise"
    trust_pickles: bool = False
    extra_columns: Sequence[str] = ()
    columns: Mapping[str, str | int] | None = dataclasses.field(default=None, hash=False)
    instrument: str | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    price_scale: float | None = None
    volume_unit: float | None = None
    yearfirst: bool | None = None
    bar_seconds: int | None = None

    def __post_init__(self) -> None:
        one_of("bar_label", self.bar_label, ("auto", "start", "end"))
        one_of("on_bad_rows", self.on_bad_rows, ("raise", "drop"))
        flag("trust_pickles", self.trust_pickles)
        for name in ("dayfirst", "yearfirst"):
            if getattr(self, name) is not None:
                flag(name, getattr(self, name))
        if self.bar_seconds is not None:
            object.__setattr__(self, "bar_seconds", whole_number("bar_seconds", self.bar_seconds, least=1))
            if 86400 % self.bar_seconds:
                raise ArgumentError(f"bar_seconds must divide a day evenly, as 60 does; got {self.bar_seconds}.")
        if self.decimal is not None:
            one_of("decimal", self.decimal, (".", ","))
        for name in ("price_scale", "volume_unit"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, above_zero(name, getattr(self, name)))
        if self.instrument is not None and not (isinstance(self.instrument, str) and self.instrument.strip()):
            raise ArgumentError(f'instrument must be a name in quotes, such as "000001", not {self.instrument!r}.')
        _check_timezone(self.timezone)
        _check_encoding(self.encoding)
        object.__setattr__(self, "extra_columns", _checked_extras(self.extra_columns))
        object.__setattr__(self, "columns", _checked_columns(self.columns))

    @classmethod
    def from_kwargs(cls, **hints: Any) -> Self:
        """Like the constructor, but an unknown name gets the nearest known one."""
        refuse_unknown("The reader", hints, [field.name for field in dataclasses.fields(cls)])
        return cls(**hints)


def _check_timezone(name: object) -> None:
    if name is None:
        return
    if not isinstance(name, str):
        raise ArgumentError(f'timezone must be a name such as "America/New_York", not {name!r}.')
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        example = 'Use a name such as "America/New_York" or "UTC".'
        advice = suggest(name, zoneinfo.available_timezones(), otherwise=example)
        raise ArgumentError(f"Unknown timezone {name!r}. {advice}") from None


def _check_encoding(name: Any) -> None:
    try:
        if name is not None:
            "".encode(codecs.lookup(name).name)  # also refuses codecs that are not for text, such as "hex"
    except (LookupError, TypeError):
        raise ArgumentError(f'Unknown encoding {name!r}. Use a name such as "utf-8" or "shift_jis".') from None


def _checked_extras(names: object) -> tuple[str, ...]:
    if names is None:
        return ()
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"extra_columns must be a list of column names, not {names!r}.")
    for name in names:
        if name in RESERVED_NAMES:
            raise ArgumentError(f"extra_columns cannot hold {name!r}, a name that the reader uses. Rename the column.")
    return tuple(dict.fromkeys(names))


def _checked_columns(columns: object) -> dict[str, str | int] | None:
    if columns is None:
        return None
    if not isinstance(columns, Mapping):
        raise ArgumentError(f'columns must map our names to yours, such as {{"close": "Last"}}, not {columns!r}.')
    for ours, theirs in columns.items():
        if ours not in COLUMN_NAMES and not re.fullmatch(r"(bid|ask)_(price|size)_\d+", str(ours)):
            advice = suggest(str(ours), COLUMN_NAMES)
            raise ArgumentError(f"columns maps our names to yours, and {ours!r} is not one of ours. {advice}")
        if not (isinstance(theirs, str) or (type(theirs) is int and theirs >= 0)):
            raise ArgumentError(f"columns[{ours!r}] must be a column's name or its position from 0, not {theirs!r}.")
    return dict(columns)
