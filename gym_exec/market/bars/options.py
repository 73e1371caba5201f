"""The arguments that say how to turn a source of bars into a market."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from gym_exec._arguments import flag, one_of, refuse_unknown
from gym_exec.errors import ArgumentError
from gym_exec.market.hours import NIGHT_DATES
from gym_exec.market.read.hints import ReadHints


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
        if self.hours is not None and not isinstance(self.hours, str):
            raise ArgumentError(f"hours={self.hours!r} must be one text, such as '09:30-11:30,13:00-15:00'.")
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

    @property
    def has_split_table(self) -> bool:
        return self.stock_splits is not None and not self.detects_splits

    def built_with(self) -> dict[str, Any]:
        """The arguments that shape a market's arrays, as a store records them. They cannot be applied afterwards."""
        splits = self.stock_splits
        return {
            "calendar": self.calendar,
            "hours": self.hours,
            "stock_splits": splits if splits is None else str(splits) if isinstance(splits, str | Path) else "a table",
            "night_dates": self.night_dates,
            "repair": self.repair,
            **{
                name: getattr(self.hints, name)
                for name in ("timezone", "bar_label", "price_scale", "volume_unit", "bar_seconds")
            },
        }

    def unmet_by(self, built_with: Mapping[str, Any]) -> dict[str, Any]:
        """Those of such arguments that were given, and that a finished market was not built with."""
        defaults, given = MarketOptions().built_with(), self.built_with()
        return {name: value for name, value in given.items() if value not in (defaults[name], built_with.get(name))}

    def continuing(self, built_with: Mapping[str, Any]) -> "MarketOptions":
        """For a coming day, on which a store's calendar, hours and ``stock_splits=None`` still hold."""
        return replace(
            self,
            calendar=self.calendar or built_with.get("calendar"),
            hours=self.hours or built_with.get("hours"),
            stock_splits=self.stock_splits if built_with.get("stock_splits", True) else None,
        )
