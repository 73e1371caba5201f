"""The arguments of ExecOrder-v0, checked once."""

# ruff: noqa: RUF009  # setting() makes a dataclass field

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gym_exec._arguments import above_zero, at_least_zero, finite_number, flag, large_count, share
from gym_exec.errors import ArgumentError
from gym_exec.execution.kernel.impact import IMPACTS, ImpactModel
from gym_exec.execution.kernel.records import ACTIONS, SLICINGS
from gym_exec.execution.kernel.rewards import REWARDS
from gym_exec.market.options import MarketOptions
from gym_exec.market.orders import DRAWN_SIZES
from gym_exec.order_env import EXEC_ORDER
from gym_exec.order_env.settings import (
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


def _step_length(name: str, given: Any) -> int:
    return min(large_count(name, given), 2**31)


def _exponent(name: str, given: Any) -> float:
    if not 0.1 <= (exponent := finite_number(name, given)) <= 2:
        raise ArgumentError(f"{name} must be from 0.1 to 2, such as 0.6; got {given!r}.")
    return exponent


@dataclass(frozen=True, kw_only=True)
class Settings(OrderSettings):
    """``ExecOrderEnv`` documents each of these."""

    env_id = EXEC_ORDER
    reading_options = frozenset(MarketOptions.names())
    reading_paths = ("stock_splits",)

    bars: Any = setting(None, DATA, is_path=True)
    order_size: Any = setting(DRAWN_SIZES, DATA, size_range)

    bars_per_step: int = setting(30, INTERFACE, _step_length)
    action: str = setting("pace", INTERFACE, choice(*ACTIONS))
    observations: Any = setting(None, INTERFACE, takes_function=True)
    features: Any = setting(None, INTERFACE, is_path=True)
    slicing: str = setting("profile", INTERFACE, choice(*SLICINGS))

    reaction_s: float = setting(5.0, COSTS, at_least_zero)
    participation_cap: float | None = setting(0.25, COSTS, or_none(share))
    auction: str = setting("merged", COSTS, choice("merged", "separate"))
    auction_cutoff_s: float = setting(600.0, COSTS, at_least_zero)
    auction_cap: float | None = setting(0.25, COSTS, or_none(share))
    impact: Any = setting("sqrt", COSTS, or_function(choice(*IMPACTS)), takes_function=True)
    impact_coef: Any = setting(0.5, COSTS, or_function(by_instrument(at_least_zero)), takes_function=True)
    impact_exponent: float | None = setting(None, COSTS, or_none(_exponent))
    impact_half_life_bars: float = setting(30.0, COSTS, above_zero)
    permanent_coef: Any = setting(0.0, COSTS, by_instrument(at_least_zero))
    time_of_day_volatility: bool = setting(False, COSTS, flag)
    spread_bps: Any = setting(0.0, COSTS, by_instrument(at_least_zero))
    fee_bps: Any = setting(0.0, COSTS, by_instrument(finite_number))  # a rebate is negative
    lot_size: Any = setting(None, COSTS, by_instrument(or_none(above_zero)))
    price_limit: Any = setting(None, COSTS, by_instrument(or_none(share)))
    unfilled_coef: float = setting(1.0, COSTS, at_least_zero)
    drift_weight: float = setting(0.0, COSTS, at_least_zero)
    risk_aversion: float = setting(0.0, COSTS, at_least_zero)

    reward: Any = setting("advantage", TRAINING, or_function(choice(*REWARDS)), takes_function=True)
    reward_scale: str = setting("order", TRAINING, choice("order", "bps"))

    def __post_init__(self) -> None:
        super().__post_init__()
        model = IMPACTS["power" if is_function(self.impact) else self.impact]
        if self.impact_exponent is not None and model.exponent not in (None, self.impact_exponent):
            raise ArgumentError(f"impact={self.impact!r} has an exponent of its own. Use impact='power' to set one.")
        if is_function(self.impact) and self.impact_coef != Settings.impact_coef:
            raise ArgumentError("A function as impact gives each bar's coefficient itself. Leave impact_coef out.")
        if is_function(self.impact_coef) and not model.temporary:
            raise ArgumentError(f"impact={self.impact!r} has no coefficient for each bar. Give impact_coef a number.")
        for name in ("auction_cutoff_s", "auction_cap"):
            if self.auction == "merged" and getattr(self, name) != getattr(Settings, name):
                raise ArgumentError(f"{name} applies to a separate auction. Add auction='separate'.")
        self.market_options  # noqa: B018

    @cached_property
    def market_options(self) -> MarketOptions:
        return MarketOptions.from_kwargs(**self.reading)

    @property
    def impact_model(self) -> ImpactModel:
        """With its exponent settled. A user's own coefficients make the power model."""
        model = IMPACTS["power" if is_function(self.impact) else self.impact]
        return model._replace(exponent=model.exponent or self.impact_exponent or 0.5)

    @property
    def impact_function(self) -> Any:
        """The user's function that gives each bar's coefficient, if there is one."""
        return next(filter(is_function, (self.impact, self.impact_coef)), None)
