"""The arguments of ExecOrder-v0, checked once."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from gym_exec.errors import ArgumentError, suggest
from gym_exec.execution.kernel.records import ACTIONS, IMPACTS, REWARDS
from gym_exec.market.options import MarketOptions

ByInstrument = float | Mapping[str, float]
OTHER_INSTRUMENTS = "*"

_CHOICES = {
    "sampling": ("random", "sequential"),
    "action": ACTIONS,
    "slicing": ("profile", "even"),
    "impact": IMPACTS,
    "reward": REWARDS,
    "reward_scale": ("order", "bps"),
}
BY_INSTRUMENT = ("impact_coef", "permanent_coef", "spread_bps", "fee_bps", "lot_size", "price_limit")
_OPTIONAL = ("participation_cap", "lot_size", "price_limit")
_AT_LEAST_ZERO = ("a number of at least 0", lambda value: value >= 0)
_ABOVE_ZERO = ("a number above 0", lambda value: value > 0)
_SHARE = ("a share above 0 and at most 1 (0.1 is 10%)", lambda value: 0 < value <= 1)
_RANGES: dict[str, tuple[str, Any]] = {
    "bars_per_step": ("a whole number of at least 1", lambda value: 1 <= value < 2**31 and value == int(value)),
    "participation_cap": _SHARE,
    "impact_coef": _AT_LEAST_ZERO,
    "impact_half_life_bars": _ABOVE_ZERO,
    "permanent_coef": _AT_LEAST_ZERO,
    "spread_bps": _AT_LEAST_ZERO,
    "fee_bps": ("a number", lambda value: True),  # a rebate is negative
    "lot_size": _ABOVE_ZERO,
    "price_limit": _SHARE,
    "unfilled_coef": _AT_LEAST_ZERO,
    "drift_weight": _AT_LEAST_ZERO,
    "risk_aversion": _AT_LEAST_ZERO,
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """``ExecOrderEnv`` documents each of these."""

    bars: Any = None
    orders: Any = None
    order_size: Any = (0.01, 0.08)
    split: Any = None
    sampling: str = "random"
    bars_per_step: int = 30
    action: str = "pace"
    observations: Sequence[str] | str | None = None
    features: Any = None
    slicing: str = "profile"
    participation_cap: float | None = 0.25
    impact: str = "sqrt"
    impact_coef: ByInstrument = 0.5
    impact_half_life_bars: float = 30.0
    permanent_coef: ByInstrument = 0.0
    time_of_day_volatility: bool = False
    spread_bps: ByInstrument = 0.0
    fee_bps: ByInstrument = 0.0
    lot_size: ByInstrument | None = None
    price_limit: ByInstrument | None = None
    unfilled_coef: float = 1.0
    reward: str = "advantage"
    reward_scale: str = "order"
    drift_weight: float = 0.0
    risk_aversion: float = 0.0
    market_options: MarketOptions = field(default_factory=MarketOptions)

    @classmethod
    def from_kwargs(cls, **kwargs: Any) -> "Settings":
        own, of_market = {member.name for member in fields(cls)} - {"market_options"}, MarketOptions.names()
        for name in kwargs.keys() - own - of_market:
            raise ArgumentError(f"ExecOrder-v0 has no argument {name!r}. {suggest(name, own | of_market)}")
        market_options = MarketOptions.from_kwargs(**{name: kwargs.pop(name) for name in of_market & kwargs.keys()})
        return cls(**kwargs, market_options=market_options)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if not isinstance(value, str) or value not in choices:
                raise ArgumentError(f"{name}={value!r} is not known. {suggest(str(value), choices)}")
        for name, (expected, accepts) in _RANGES.items():
            given = getattr(self, name)
            for value in given.values() if isinstance(given, Mapping) and name in BY_INSTRUMENT else [given]:
                if not (value is None and name in _OPTIONAL) and not (_is_number(value) and accepts(value)):
                    or_none = ", or None" if name in _OPTIONAL else ""
                    raise ArgumentError(f"{name} must be {expected}{or_none}, not {value!r}.")
        if not isinstance(self.time_of_day_volatility, bool):
            raise ArgumentError(f"time_of_day_volatility must be True or False, not {self.time_of_day_volatility!r}.")
        object.__setattr__(self, "order_size", _size_range(self.order_size))
        object.__setattr__(self, "bars_per_step", int(self.bars_per_step))


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _size_range(given: Any) -> tuple[float, float]:
    sizes = tuple(given) if isinstance(given, list | tuple) else (given, given)
    if len(sizes) != 2 or not all(map(_is_number, sizes)) or not 0 < sizes[0] <= sizes[1] <= 10:
        raise ArgumentError(
            f"order_size must be the least and greatest share of a day's volume, like (0.01, 0.08), not {given!r}."
        )
    return float(sizes[0]), float(sizes[1])
