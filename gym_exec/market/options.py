"""The arguments that say how to turn a source of bars into a market."""

from dataclasses import dataclass, field, fields
from typing import Any

from gym_exec._arguments import flag, one_of, refuse_unknown
from gym_exec.errors import ArgumentError
from gym_exec.market.hours import NIGHT_DATES
from gym_exec.market.readers import ReadHints


@dataclass(frozen=True)
class MarketOptions:
    calendar: str | None = None
    hours: str | None = None
    stock_splits: Any = "detect"  # or a table, or None
    night_dates: str = "auto"  # or one of NIGHT_DATES
    repair: bool = True  # whether the quality pass mends what is certainly wrong, or only warns
    hints: ReadHints = field(default_factory=ReadHints)

    def __post_init__(self) -> None:
        if self.calendar is not None and not isinstance(self.calendar, str):
            raise ArgumentError(f"calendar={self.calendar!r} must be an exchange code, such as 'XNYS'.")
        one_of("night_dates", self.night_dates, ("auto", *NIGHT_DATES))
        flag("repair", self.repair)

    @classmethod
    def names(cls) -> set[str]:
        return {member.name for owner in (cls, ReadHints) for member in fields(owner)} - {"hints"}

    @classmethod
    def from_kwargs(cls, **kwargs: Any) -> "MarketOptions":
        refuse_unknown("The reader", kwargs, cls.names())
        own = {name: kwargs.pop(name) for name in (member.name for member in fields(cls)) if name in kwargs}
        return cls(**own, hints=ReadHints.from_kwargs(**kwargs))

    @property
    def detects_splits(self) -> bool:
        return isinstance(self.stock_splits, str) and self.stock_splits == "detect"
