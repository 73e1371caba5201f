"""The arguments of ExecOrder-v0, checked once."""

# ruff: noqa: RUF009  # setting() makes a dataclass field

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

from gym_exec._arguments import above_zero, at_least_zero, finite_number, flag, large_count, share
from gym_exec.errors import ArgumentError
from gym_exec.execution.kernel.impact import IMPACTS, ImpactModel
from gym_exec.execution.kernel.records import ACTIONS, SLICINGS
from gym_exec.execution.kernel.rewards import REWARDS
from gym_exec.market.bars.options import MarketOptions
from gym_exec.market.orders.mix import checked_mix
from gym_exec.market.orders.on_bars import DRAWN_SIZES
from gym_exec.order_env import EXEC_ORDER
from gym_exec.order_env.settings import (
    Check,
    OrderSettings,
    Role,
    by_instrument,
    choice,
    or_function,
    or_none,
    setting,
    size_range,
)
from gym_exec.order_env.user_functions import is_function

DATA, INTERFACE, COSTS, TRAINING = Role.DATA, Role.INTERFACE, Role.COSTS, Role.TRAINING
AUTO = "auto"  # the data decides, or the other arguments
_HALF_LIFE_S = 3600
# Late shares that the next bar cannot take are lost to their step, so on short bars the delay shrinks with the bar.
_REACTION_S, _MOST_OF_A_BAR = 5.0, 1 / 12


def _or_auto(check: Check) -> Check:
    return lambda name, value: value if isinstance(value, str) and value == AUTO else check(name, value)


def _step_length(name: str, given: Any) -> int:
    return min(large_count(name, given), 2**31)


def _exponent(name: str, given: Any) -> float:
    if not 0.1 <= (exponent := finite_number(name, given)) <= 2:
        raise ArgumentError(f"{name} must be from 0.1 to 2, such as 0.6; got {given!r}.")
    return exponent


@dataclass(frozen=True, kw_only=True)
class Settings(OrderSettings):
    """``docs/exec-order.md`` describes each of these."""

    env_id = EXEC_ORDER
    reading_options = frozenset(MarketOptions.names())
    reading_paths = ("stock_splits",)
    own_to_a_policy = ("bars_per_step", "action", "observations", "features")
    earlier_defaults = MappingProxyType(
        {
            "impact": "sqrt",
            "impact_coef": 0.5,
            "impact_half_life_bars": 30,
            "slicing": "profile",
            "auction": "merged",
            "action": "pace",
            "bars_per_step": 30,
            "spread_bps": 0,
            "lot_size": None,
            "price_limit": None,
            "unfilled_coef": 1.0,
            "reaction_s": 5,
        }
    )

    bars: Any = setting(None, DATA, is_path=True)
    order_size: Any = setting(DRAWN_SIZES, DATA, size_range)
    order_terms: Any = setting(None, DATA, or_none(checked_mix))

    bars_per_step: int = setting(5, INTERFACE, _step_length)
    action: str = setting("tilt", INTERFACE, choice(*ACTIONS))
    observations: Any = setting(None, INTERFACE, takes_function=True)
    features: Any = setting(None, INTERFACE, is_path=True)
    slicing: str = setting(AUTO, INTERFACE, choice(*SLICINGS, AUTO))

    reaction_s: float | None = setting(None, COSTS, or_none(at_least_zero))
    participation_cap: float | None = setting(0.25, COSTS, or_none(share))
    auction: str = setting(AUTO, COSTS, choice(AUTO, "merged", "separate"))
    auction_cutoff_s: float = setting(600.0, COSTS, at_least_zero)
    auction_cap: float | None = setting(0.25, COSTS, or_none(share))
    impact: Any = setting("propagator", COSTS, or_function(choice(*IMPACTS)), takes_function=True)
    impact_coef: Any = setting(None, COSTS, or_none(or_function(by_instrument(at_least_zero))), takes_function=True)
    temporary_coef: Any = setting(0.1, COSTS, or_function(by_instrument(at_least_zero)), takes_function=True)
    impact_exponent: float | None = setting(None, COSTS, or_none(_exponent))
    impact_half_life_bars: float | None = setting(None, COSTS, or_none(above_zero))
    permanent_coef: Any = setting(0.0, COSTS, by_instrument(at_least_zero))
    time_of_day_volatility: bool = setting(False, COSTS, flag)
    spread_bps: Any = setting(AUTO, COSTS, by_instrument(_or_auto(at_least_zero)))
    fee_bps: Any = setting(0.0, COSTS, by_instrument(finite_number))  # a rebate is negative
    lot_size: Any = setting(AUTO, COSTS, by_instrument(_or_auto(or_none(above_zero))))
    price_limit: Any = setting(AUTO, COSTS, by_instrument(_or_auto(or_none(share))))
    unfilled_coef: float | None = setting(None, COSTS, or_none(at_least_zero))
    drift_weight: float = setting(0.0, COSTS, at_least_zero)
    risk_aversion: float = setting(0.0, COSTS, at_least_zero)

    reward: Any = setting("advantage", TRAINING, or_function(choice(*REWARDS)), takes_function=True)
    reward_scale: str = setting("order", TRAINING, choice("order", "bps"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.slicing == AUTO:
            names_shares = self.action in ("fraction", "quarters")
            object.__setattr__(self, "slicing", "profile" if names_shares else "participation")
        if self.impact_coef is None:
            object.__setattr__(self, "impact_coef", _model_of(self.impact).default_coef)
        self._check_impact()
        for name in ("auction_cutoff_s", "auction_cap"):
            if self.auction == "merged" and getattr(self, name) != getattr(Settings, name):
                raise ArgumentError(f"{name} applies to a separate auction. Add auction='separate'.")
        self.market_options  # noqa: B018

    def _check_impact(self) -> None:
        model = _model_of(self.impact)
        if self.impact_exponent is not None and model.exponent not in (None, self.impact_exponent):
            raise ArgumentError(f"impact={self.impact!r} has an exponent of its own. Use impact='power' to set one.")
        if is_function(self.impact) and self.impact_coef != model.default_coef:
            raise ArgumentError("A function as impact gives each bar's coefficient itself. Leave impact_coef out.")
        if is_function(self.impact_coef) and model.temporary != "impact_coef":
            raise ArgumentError(
                f"impact_coef has no value for each bar under impact={self.impact!r}. Give it a number, or give the "
                "function with impact='sqrt', or as the propagator's temporary_coef."
            )
        if model.temporary != "temporary_coef" and self.temporary_coef != Settings.temporary_coef:
            raise ArgumentError(
                "temporary_coef applies to impact='propagator'. The other models have impact_coef alone."
            )

    @classmethod
    def overridden(cls, own: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """What was there only for the impact model that ``given`` replaces is dropped."""
        kept, impact = dict(own), own.get("impact", cls.impact)
        if (other := given.get("impact", impact)) != impact:
            kept.pop("temporary_coef", None)
            if other != "power" and not is_function(other):
                kept.pop("impact_exponent", None)
            if kept.get("impact_coef") == _model_of(impact).default_coef or is_function(other):
                kept.pop("impact_coef", None)
        return kept | dict(given)

    @property
    def handicap(self) -> tuple[float, ...]:
        return self.slicing != "participation", self.bars_per_step

    @cached_property
    def market_options(self) -> MarketOptions:
        return MarketOptions.from_kwargs(**self.reading)

    @property
    def impact_model(self) -> ImpactModel:
        """With its exponent settled."""
        model = _model_of(self.impact)
        return model._replace(exponent=model.exponent or self.impact_exponent or 0.5)

    @property
    def impact_function(self) -> Any:
        """The user's function that gives each bar's coefficient of temporary impact, if there is one."""
        return next(filter(is_function, (self.impact, self.impact_coef, self.temporary_coef)), None)

    @property
    def cutoff_s(self) -> float | None:
        """The auction's, unless it is merged into the last bar."""
        return None if self.auction == "merged" else self.auction_cutoff_s

    def for_bars_of(self, bar_seconds: int) -> Self:
        """With the default reaction time settled."""
        if self.reaction_s is not None:
            return self
        return replace(self, reaction_s=min(_REACTION_S, bar_seconds * _MOST_OF_A_BAR))

    def half_life_bars(self, bar_seconds: int) -> float:
        return self.impact_half_life_bars or _HALF_LIFE_S / bar_seconds


def _model_of(impact: Any) -> ImpactModel:
    """A user's own coefficients make the power model."""
    return IMPACTS["power" if is_function(impact) else impact]
