"""The arguments of ExecBook-v0, checked once, and the kernel's rules that follow from them."""

# ruff: noqa: RUF009  # setting() makes a dataclass field

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from gym_exec._arguments import above_zero, at_least_zero, finite_number, one_of, seconds
from gym_exec._arrays import Floats, Records
from gym_exec.book.impact import NO_IMPACT, Coefficients
from gym_exec.book.kernel.records import QUEUES, RULES
from gym_exec.book.schedules import EVEN, checked_schedule
from gym_exec.errors import ArgumentError
from gym_exec.market.book.options import BookOptions
from gym_exec.market.hours import date_text
from gym_exec.market.orders.on_books import DEFAULT_WINDOW_S
from gym_exec.market.orders.record import date_range
from gym_exec.order_env import EXEC_BOOK
from gym_exec.order_env.settings import (
    OTHER_INSTRUMENTS,
    OrderSettings,
    Role,
    by_instrument,
    choice,
    or_function,
    or_none,
    setting,
    size_range,
)

_SHORTEST_STEP_S = 0.001
_IMPACT_SCALES = {"fitted": 1.0, "none": 0.0}


def _band(name: str, given: Any) -> float:
    if at_least_zero(name, given) > 1:
        raise ArgumentError(f"{name} is a share of the order, from 0 to 1 (0.3 is 30%), or None; got {given!r}.")
    return float(given)


def _impact(name: str, given: Any) -> str | float:
    return one_of(name, given, _IMPACT_SCALES) if isinstance(given, str | None) else at_least_zero(name, given)


def _two_dates(name: str, given: Any) -> list[str]:
    first, last = map(date_text, date_range(given, name))
    if first > last:
        raise ArgumentError(f"{name} starts on {first}, after its end on {last}. Swap the two dates.")
    return [first, last]


@dataclass(frozen=True, kw_only=True)
class BookSettings(OrderSettings):
    """``docs/exec-book.md`` describes each of these."""

    env_id: ClassVar[str] = EXEC_BOOK
    reading_options: ClassVar[frozenset[str]] = frozenset(BookOptions.names())
    own_to_a_policy: ClassVar[tuple[str, ...]] = ("step_s", "action", "observations")
    earlier_defaults: ClassVar[Mapping[str, Any]] = MappingProxyType({"impact": "none"})

    book: Any = setting(None, Role.DATA, is_path=True)
    order_size: Any = setting((0.02, 0.10), Role.DATA, size_range)
    window_s: float = setting(DEFAULT_WINDOW_S, Role.COSTS, seconds)
    step_s: float = setting(15, Role.INTERFACE, seconds)
    action: str = setting("discrete", Role.INTERFACE, choice("discrete", "continuous"))
    observations: Any = setting(None, Role.INTERFACE, takes_function=True)
    schedule: Any = setting(EVEN, Role.COSTS, checked_schedule, is_path=True)
    band: float | None = setting(0.3, Role.COSTS, or_none(_band))
    impact: Any = setting("fitted", Role.COSTS, _impact)
    impact_split: Any = setting(None, Role.COSTS, or_none(_two_dates))
    queue: str = setting("behind", Role.COSTS, choice(*QUEUES))
    latency_ms: float = setting(0, Role.COSTS, at_least_zero)
    maker_fee_bps: float = setting(0, Role.COSTS, finite_number)  # a rebate is negative
    taker_fee_bps: float = setting(0, Role.COSTS, finite_number)
    recovery_s: float | None = setting(60, Role.COSTS, or_none(seconds))
    beyond_book_bps: float = setting(10, Role.COSTS, at_least_zero)
    lot_size: Any = setting(None, Role.COSTS, or_none(by_instrument(above_zero)))
    tick_size: Any = setting(None, Role.COSTS, or_none(by_instrument(above_zero)))
    reward: Any = setting("cost", Role.TRAINING, or_function(choice("cost")), takes_function=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _SHORTEST_STEP_S <= self.step_s <= self.window_s:
            raise ArgumentError(
                f"step_s must be from {_SHORTEST_STEP_S} to window_s={self.window_s:g}; got {self.step_s:g}."
            )
        if 2 * self.latency_ms >= 1000 * self.step_s:
            raise ArgumentError(
                f"latency_ms={self.latency_ms:g} must be under half of step_s={self.step_s:g}, so that a cancel and "
                "then the order that replaces it arrive before the next decision. Lengthen the step."
            )

    @property
    def handicap(self) -> tuple[float, ...]:
        return (self.step_s,)

    @property
    def options(self) -> BookOptions:
        return BookOptions.from_kwargs(**self.reading)

    @property
    def impact_scale(self) -> float:
        return float(_IMPACT_SCALES.get(self.impact, self.impact))

    def kernel_rules(self, impact: Coefficients = NO_IMPACT) -> Records:
        rules = np.zeros(1, RULES)
        rules["fading_impact"], rules["lasting_impact"] = (self.impact_scale * part for part in impact)
        rules["is_discrete"], rules["queue"] = self.action == "discrete", QUEUES.index(self.queue)
        rules["step_us"], rules["latency_us"] = round(self.step_s * 1e6), round(self.latency_ms * 1e3)
        rules["recovery_us"] = np.inf if self.recovery_s is None else self.recovery_s * 1e6
        rules["band"] = 1.0 if self.band is None else self.band
        for name in ("maker_fee", "taker_fee", "beyond_book"):
            rules[name] = getattr(self, f"{name}_bps") / 1e4
        return rules

    def by_instrument(self, name: str, instruments: Sequence[str]) -> Floats:
        """``lot_size`` or ``tick_size`` for each instrument; 0 where it is left to be inferred."""
        given = getattr(self, name)
        if not isinstance(given, Mapping):
            return np.full(len(instruments), given or 0.0, float)
        return np.array([given.get(one, given.get(OTHER_INSTRUMENTS, 0.0)) for one in instruments], float)
