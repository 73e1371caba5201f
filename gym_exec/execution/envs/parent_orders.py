"""Settings and orders as the kernel's records."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.agent_view import TYPICAL_ORDER_SIZE
from gym_exec.execution.kernel.records import ACTIONS, PARENT_ORDER, RULES, SLICINGS, Floats, Records
from gym_exec.execution.kernel.rewards import NO_REWARD, REWARDS
from gym_exec.market.market import Market
from gym_exec.order_env.settings import OTHER_INSTRUMENTS
from gym_exec.order_env.user_functions import is_function

_LIMIT_ROUNDING = 0.98  # exchanges round a limit price to their tick, sometimes inward
_SMALLEST_COST_BPS = 0.1
_REWARDS_PER_COST = 30  # a good policy's step rewards are then near 1, where PPO's defaults work
_DRIFT_IN_SCALE = 0.1
_AUCTION_HISTORY_DAYS = 20
_LARGEST_AUCTION_FORECAST = 0.99  # the last minute of continuous trading keeps some weight


def make_rules(settings: Settings, bar_seconds: int) -> Records:
    if settings.slicing == "participation" and settings.reaction_s > bar_seconds:
        raise ArgumentError(f"reaction_s={settings.reaction_s:g} is longer than a bar of {bar_seconds} s. Lower it.")
    rules, model = np.zeros(1, RULES), settings.impact_model
    rules["bars_per_step"] = settings.bars_per_step
    rules["action"], rules["slicing"] = ACTIONS.index(settings.action), SLICINGS.index(settings.slicing)
    rules["reward"] = NO_REWARD if is_function(settings.reward) else REWARDS[settings.reward].code
    rules["exponent"] = model.exponent
    rules["decay"] = 0.5 ** (1 / settings.impact_half_life_bars) if model.transient else 0.0
    rules["reaction"] = min(settings.reaction_s / bar_seconds, 1.0)
    rules["auction_cap"] = settings.auction_cap or np.inf
    for name in ("unfilled_coef", "drift_weight", "risk_aversion"):
        rules[name] = getattr(settings, name)
    return rules


def make_parent_orders(market: Market, placed: Records, settings: Settings) -> Records:
    """``placed`` are orders on the market's grid, or parent orders that were made with other settings."""
    days, model = market.days[placed["row"]], settings.impact_model

    def by_order(name: str) -> Floats:
        return _by_instrument(market, days["instrument"], name, getattr(settings, name))

    orders = np.zeros(len(placed), PARENT_ORDER)
    for name in ("row", "first_bar", "end_bar", "side", "amount", "limit_price", "max_participation", "on_close"):
        orders[name] = placed[name]
    for name in ("open_bar", "prior_close", "volatility", "typical_bar_ratio"):
        orders[name] = days[name]
    orders["date_index"] = np.searchsorted(market.dates, days["date"])
    has_history = days["trailing_volume"] > 0
    orders["trailing_volume"] = np.where(has_history, days["trailing_volume"], placed["amount"] / TYPICAL_ORDER_SIZE)
    orders["day_volume"] = orders["trailing_volume"] * (days["close_bar"] - days["open_bar"]) / market.n_bars
    orders["cap"] = np.fmin(settings.participation_cap or np.inf, placed["max_participation"])
    impact = days["volatility"] * (1.0 if settings.impact_function else by_order("impact_coef"))
    orders["temporary"], orders["transient"] = impact * model.temporary, impact * model.transient
    orders["permanent"] = by_order("permanent_coef") * days["volatility"]
    orders["half_spread"], orders["fee"] = by_order("spread_bps") / 2e4, by_order("fee_bps") / 1e4
    orders["lot"] = by_order("lot_size")
    limit = by_order("price_limit") * _LIMIT_ROUNDING
    is_limited = (limit > 0) & ~np.isnan(days["prior_close"])
    orders["lock"] = np.where(is_limited, days["prior_close"] * (placed["side"] + limit), np.inf)
    is_scaled = settings.reward_scale == "order" and not is_function(settings.reward)
    orders["reward_scale"] = _cost_scale_bps(orders, settings, market.n_bars) if is_scaled else 1.0
    orders["cutoff_bar"] = -1
    if settings.auction == "separate" and market.auction is not None:
        _add_auction(orders, market, settings.auction_cutoff_s)
    return orders


def _add_auction(orders: Records, market: Market, cutoff_s: float) -> None:
    """An order can join the auction if its window holds both the cut-off and the close, or if it is for the close."""
    assert market.auction is not None
    rows, last = orders["row"], orders["end_bar"] - 1
    reaches_it = orders["end_bar"] == market.days["close_bar"][rows]
    cutoff = np.searchsorted(market.bar_starts, market.hours.bar_ends[last] - cutoff_s, side="right") - 1
    cutoff = np.where(orders["on_close"], last, np.minimum(cutoff, last))
    orders["cutoff_bar"] = np.where(reaches_it & (cutoff >= orders["first_bar"]), cutoff, -1)
    orders["auction_volume"] = market.auction.volume[rows] * reaches_it
    orders["auction_price"] = market.auction.price[rows]
    orders["continuous_price"] = market.auction.continuous_price[rows]
    orders["auction_forecast"] = auction_forecast(market, market.days["instrument"][rows], rows) * reaches_it


def auction_forecast(market: Market, instruments: NDArray[np.int64], rows: NDArray[np.int64]) -> Floats:
    """The auction's mean share of the last bar, over each instrument's days before a row."""
    assert market.auction is not None
    earlier = rows[:, None] - np.arange(1, _AUCTION_HISTORY_DAYS + 1)
    counts = (earlier >= 0) & (market.days["instrument"][earlier.clip(0)] == instruments[:, None])
    earlier = earlier.clip(0)
    last_volume = market.columns["volume"][earlier, market.days["close_bar"][earlier] - 1]
    counts &= last_volume > 0
    shares = np.divide(market.auction.volume[earlier], last_volume, where=counts, out=np.zeros(counts.shape))
    return np.minimum(shares.sum(axis=1) / counts.sum(axis=1).clip(1), _LARGEST_AUCTION_FORECAST)  # type: ignore[no-any-return]


def _by_instrument(market: Market, instruments: NDArray[np.int64], name: str, given: Any) -> Floats:
    """A setting's value for each instrument index; None becomes 0."""
    if not isinstance(given, Mapping):
        return np.full(len(instruments), given or 0.0)
    codes, inverse = np.unique(instruments, return_inverse=True)
    values = []
    for instrument in (market.instruments[code] for code in codes):
        if instrument not in given and OTHER_INSTRUMENTS not in given:
            raise ArgumentError(
                f"{name} has no value for {instrument!r}. Add one, or add '{OTHER_INSTRUMENTS}' for all the others."
            )
        values.append(given.get(instrument, given.get(OTHER_INSTRUMENTS)) or 0.0)
    return np.array(values)[inverse]


def _cost_scale_bps(orders: Records, settings: Settings, n_bars: int) -> Floats:
    """In proportion to the objective of trading evenly through average bars, so that all orders weigh alike."""
    length, size = orders["end_bar"] - orders["first_bar"], orders["amount"] / orders["trailing_volume"]
    temporary = orders["temporary"] * (Settings.impact_coef if settings.impact_function else 1.0)
    per_share = temporary * (size * n_bars / length) ** settings.impact_model.exponent
    per_share += orders["transient"] * size * np.minimum(settings.impact_half_life_bars / np.log(2) / length, 0.5)
    per_share += orders["permanent"] * size / 2 + orders["half_spread"] + np.abs(orders["fee"])
    drift_weight = 1.0 if REWARDS[settings.reward].pays_for_prices else settings.drift_weight
    per_share += _DRIFT_IN_SCALE * drift_weight * orders["volatility"]
    risk = settings.risk_aversion * (1e4 * orders["volatility"]) ** 2 * length / n_bars / 3
    scale: Floats = np.maximum(1e4 * per_share + risk, _SMALLEST_COST_BPS) / _REWARDS_PER_COST
    return scale
