"""The arguments that say how to turn a source of bars into a market."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gym_exec._arguments import flag, one_of
from gym_exec.market.hours import NIGHT_DATES
from gym_exec.market.loading import DataOptions


@dataclass(frozen=True)
class MarketOptions(DataOptions):
    hints_built_in = ("timezone", "bar_label", "price_scale", "volume_unit", "bar_seconds")

    stock_splits: Any = "detect"  # or a table, or None
    night_dates: str = "auto"  # or one of NIGHT_DATES
    repair: bool = True  # whether the quality pass mends what is certainly wrong, or only warns

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("night_dates", self.night_dates, ("auto", *NIGHT_DATES))
        flag("repair", self.repair)

    @property
    def detects_splits(self) -> bool:
        return isinstance(self.stock_splits, str) and self.stock_splits == "detect"

    @property
    def has_split_table(self) -> bool:
        return self.stock_splits is not None and not self.detects_splits

    def built_with(self) -> dict[str, Any]:
        recorded = super().built_with()
        if self.has_split_table:
            is_file = isinstance(self.stock_splits, str | Path)
            recorded["stock_splits"] = str(self.stock_splits) if is_file else "a table"
        return recorded

    def continuing(self, built_with: Mapping[str, Any]) -> "MarketOptions":
        """For a coming day, on which a store's calendar, hours and ``stock_splits=None`` still hold."""
        return replace(
            self,
            calendar=self.calendar or built_with.get("calendar"),
            hours=self.hours or built_with.get("hours"),
            stock_splits=self.stock_splits if built_with.get("stock_splits", True) else None,
        )
