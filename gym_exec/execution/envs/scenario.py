"""A market, the rules of trading in it and its orders, as the kernel's records. Every batch starts from one."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Flags, Floats, Ints, Records
from gym_exec._kept import Kept
from gym_exec.errors import ArgumentError
from gym_exec.execution.envs.observations import FolderGroup, observation_groups
from gym_exec.execution.envs.settings import AUTO, Settings
from gym_exec.execution.envs.user_bars import UserImpact
from gym_exec.execution.kernel.agent_view import OBSERVATION_NAMES, TYPICAL_ORDER_SIZE
from gym_exec.execution.kernel.records import ACTIONS, PARENT_ORDER, RULES, SLICINGS, Bars
from gym_exec.execution.kernel.rewards import NO_REWARD, REWARDS
from gym_exec.market.bars.features import keeping_signals
from gym_exec.market.bars.figures import LIMIT_ROUNDING, Spreads, locked_sides, volatility_shape
from gym_exec.market.bars.history import figures_for_costs
from gym_exec.market.bars.load import load_market
from gym_exec.market.bars.market import Market
from gym_exec.market.orders.on_bars import ORDER
from gym_exec.order_env.settings import OTHER_INSTRUMENTS
from gym_exec.order_env.user_functions import is_function

SHARED_FIELDS = set(ORDER.names or ()) & set(PARENT_ORDER.names or ())  # those that the kernel takes as they are
_MOST_BYTES_SHOWN = 2**26
_SMALLEST_COST_BPS = 0.1
_REWARDS_PER_COST = 30  # a good policy's step rewards are then near 1, where PPO's defaults work
OWN_COEF_IN_SCALE = 0.5  # stands for the coefficients that a user's function gives
_DRIFT_IN_SCALE = 0.1
_ALPHA_HALF_LIFE_MIN = 60.0  # of an order that gives none
_AUCTION_HISTORY_DAYS = 20
_LARGEST_AUCTION_FORECAST = 0.99  # the last minute of continuous trading keeps some weight


class Scenario:
    def __init__(self, market: Market, settings: Settings, sample_row: int = 0) -> None:
        """A user's functions are tried on the day in ``sample_row``."""
        self.market, self.spreads = market, Spreads(market)
        self.order_ids: dict[str, int] = {"": 0}  # text cannot go into the kernel's records, so they hold these indices
        self.groups = observation_groups(market, settings, sample_row)
        self.observation_names = (*OBSERVATION_NAMES, *(name for group in self.groups for name in group.names))
        self._use(settings)

    def _use(self, settings: Settings) -> None:
        self.settings = settings.for_bars_of(self.market.bar_seconds)
        self.kernel_rules = _make_rules(self.settings, self.market)
        self.shown = Kept(_MOST_BYTES_SHOWN)  # the groups' columns, for orders whose whole tables no batch keeps
        given = settings.impact_function
        self._impact_function = UserImpact(given, self.market) if given else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "bars"}

    def varied(self, **changes: Any) -> Self:
        """The same market under other rules. Its orders come from ``parent_orders`` again."""
        other = copy.copy(self)
        other._use(replace(self.settings, **changes))
        return other

    @cached_property
    def bars(self) -> Bars:
        columns, absent = self.market.columns, np.zeros((0, 0))
        has_quotes = "bid" in columns and "ask" in columns
        follows_a_break = np.append(True, self.market.bar_starts[1:] > self.market.hours.bar_ends[:-1])
        arrays = Bars(
            price=self.market.fill_price,
            close=columns["close"],
            volume=columns["volume"],
            forecast=columns["forecast"],
            open=columns.get("open", absent),
            bid=columns["bid"] if has_quotes else absent,
            ask=columns["ask"] if has_quotes else absent,
            volatility_shape=volatility_shape(self.market) if self.settings.time_of_day_volatility else absent,
            session_start=np.maximum.accumulate(np.arange(self.market.n_bars) * follows_a_break),
        )
        return Bars._make(map(_read_only, arrays))

    def parent_orders(self, placed: Records) -> Records:
        """From orders on the market's grid, or from parent orders that were made under other rules."""
        for group in self.groups:
            if isinstance(group, FolderGroup):
                group.check(placed["row"])
        orders = _make_parent_orders(self.market, placed, self.settings)
        if "id_index" in (placed.dtype.names or ()):
            orders["id_index"] = placed["id_index"]
        elif any(placed["order_id"]):
            orders["id_index"] = [self.order_ids.setdefault(name, len(self.order_ids)) for name in placed["order_id"]]
        return orders

    def half_spreads(self, orders: Records) -> Floats:
        """As shares of the price, for the bars that have no quote."""
        halves: Floats = orders["half_spread"].copy()
        if (is_open := np.isnan(halves)).any():
            halves[is_open] = self.spreads.of(orders["row"][is_open]) / 2
        return halves

    def is_locked(self, orders: Records) -> Flags:
        """By order and bar: whether the bars show a daily limit that stops the order's side."""
        if not orders["finds_locks"].any():
            return np.zeros((len(orders), self.market.n_bars), bool)
        sides = locked_sides(self.market.days, self.market.columns, orders["row"])
        return np.asarray(sides == np.where(orders["finds_locks"], orders["side"], np.nan)[:, None])

    def impact_factors(self, orders: Records) -> Floats:
        """By order and bar; without columns where all bars have one coefficient."""
        if not self._impact_function:
            return np.zeros((len(orders), 0))
        return self._impact_function(orders)


def market_of(settings: Settings) -> Market:
    return load_market(settings.bars, keeping_signals(settings.market_options, settings.features))


def _read_only(array: Any) -> NDArray[Any]:
    """numba compiles again for every mix of writable and read-only arrays, so make them all alike."""
    view = np.ascontiguousarray(array).view(np.ndarray)
    view.flags.writeable = False
    return view


def _make_rules(settings: Settings, market: Market) -> Records:
    bar_seconds, reaction_s = market.bar_seconds, settings.reaction_s or 0.0
    if settings.slicing == "participation" and reaction_s > bar_seconds:
        raise ArgumentError(f"reaction_s={reaction_s:g} is longer than a bar of {bar_seconds} s. Lower it.")
    rules, model = np.zeros(1, RULES), settings.impact_model
    rules["bars_per_step"] = settings.bars_per_step
    rules["action"], rules["slicing"] = ACTIONS.index(settings.action), SLICINGS.index(settings.slicing)
    rules["reward"] = NO_REWARD if is_function(settings.reward) else REWARDS[settings.reward].code
    rules["exponent"] = model.exponent
    rules["decay"] = 0.5 ** (1 / settings.half_life_bars(bar_seconds)) if model.fading else 0.0
    rules["reaction"] = min(reaction_s / bar_seconds, 1.0)
    rules["auction_cap"] = settings.auction_cap or np.inf
    rules["has_flat_charge"], rules["unfilled_coef"] = settings.unfilled_coef is not None, settings.unfilled_coef or 0
    rules["minutes_a_day"] = market.n_bars * bar_seconds / 60
    rules["drift_weight"] = settings.drift_weight
    return rules


def _make_parent_orders(market: Market, placed: Records, settings: Settings) -> Records:
    """``placed`` are orders on the market's grid, or parent orders that were made with other settings."""
    rows, model = placed["row"], settings.impact_model
    days = market.days[rows]

    def by_order(name: str) -> Floats:
        return _by_instrument(market, days["instrument"], name, getattr(settings, name))

    orders = np.zeros(len(placed), PARENT_ORDER)
    for name in SHARED_FIELDS:
        orders[name] = placed[name]
    for name in ("open_bar", "prior_close", "volatility", "typical_bar_ratio"):
        orders[name] = days[name]
    orders["date_index"] = np.searchsorted(market.dates, days["date"])
    orders["has_history"] = has_history = days["trailing_volume"] > 0
    orders["trailing_volume"] = np.where(has_history, days["trailing_volume"], placed["amount"] / TYPICAL_ORDER_SIZE)
    orders["day_volume"] = orders["trailing_volume"] * (days["close_bar"] - days["open_bar"]) / market.n_bars
    orders["cap"] = np.fmin(settings.participation_cap or np.inf, placed["max_participation"])
    orders["aversion"] = np.nan_to_num(placed["risk_aversion"], nan=settings.risk_aversion)
    orders["alpha"] = np.nan_to_num(placed["alpha_bps"]) / 1e4
    half_life_min = np.nan_to_num(placed["alpha_half_life_min"], nan=_ALPHA_HALF_LIFE_MIN)
    orders["alpha_half_life"] = half_life_min * (60 / market.bar_seconds)
    lots = by_order("lot_size")
    orders["lot"] = np.where(np.isnan(lots), market.has_whole_shares[rows], lots) if np.isnan(lots).any() else lots

    volatility, volume = figures_for_costs(market, rows)
    orders["cost_volatility"] = volatility
    orders["cost_volume"] = np.where(np.isnan(volume), orders["trailing_volume"], volume)
    if model.temporary:
        orders["temporary"] = volatility * (1.0 if settings.impact_function else by_order(model.temporary))
    if model.fading:
        orders["fading"] = volatility * by_order(model.fading)
    orders["permanent"] = volatility * by_order("permanent_coef")
    orders["half_spread"], orders["fee"] = by_order("spread_bps") / 2e4, by_order("fee_bps") / 1e4

    limit = by_order("price_limit") * (1 - LIMIT_ROUNDING)
    is_limited = (limit > 0) & ~np.isnan(days["prior_close"])
    orders["lock"] = np.where(is_limited, days["prior_close"] * (placed["side"] + limit), np.inf)
    orders["finds_locks"] = np.isnan(limit)
    is_scaled = settings.reward_scale == "order" and not is_function(settings.reward)
    orders["reward_scale"] = _cost_scale_bps(orders, settings, market) if is_scaled else 1.0
    orders["cutoff_bar"] = -1
    if settings.auction != "merged" and market.auction is not None:
        _add_auction(orders, market, settings.auction_cutoff_s)
        if settings.auction == AUTO:
            _merge_missing_auctions(orders)
    return orders


def in_whole_shares(market: Market, drawn: Records, settings: Settings) -> Floats:
    """The amounts of drawn orders, rounded where ``lot_size="auto"`` finds that shares are whole."""
    lots = _by_instrument(market, market.days["instrument"][drawn["row"]], "lot_size", settings.lot_size)
    is_rounded = np.isnan(lots) & market.has_whole_shares[drawn["row"]]
    return np.where(is_rounded, np.maximum(np.round(drawn["amount"]), 1), drawn["amount"])


def _add_auction(orders: Records, market: Market, cutoff_s: float) -> None:
    """An order can join the auction if its window holds both the cut-off and the close, or if it is for the close."""
    assert market.auction is not None
    rows, last = orders["row"], orders["end_bar"] - 1
    reaches_it = orders["end_bar"] == market.days["close_bar"][rows]
    cutoff = np.searchsorted(market.bar_starts, market.hours.bar_ends[last] - cutoff_s, side="right") - 1
    cutoff = np.where(orders["on_close"], last, np.minimum(cutoff, last))
    orders["cutoff_bar"] = np.where(reaches_it & (cutoff >= orders["first_bar"]), cutoff, -1)
    orders["auction_volume"] = np.where(reaches_it, market.auction.volume[rows], 0.0)
    orders["auction_price"] = market.auction.price[rows]
    orders["continuous_price"] = market.auction.continuous_price[rows]
    forecast = auction_forecast(market, market.days["instrument"][rows], rows)
    orders["auction_forecast"] = np.where(reaches_it, forecast, 0.0)


def _merge_missing_auctions(orders: Records) -> None:
    """Whether a day shows an auction is known only at its close. So an order plans for one if earlier days did."""
    is_missing = orders["auction_volume"] == 0
    is_merged = is_missing & ((orders["auction_forecast"] == 0) | (orders["on_close"] > 0))
    orders["cutoff_bar"][is_merged], orders["auction_forecast"][is_merged] = -1, 0.0
    orders["lacks_auction"] = is_missing & ~is_merged


def auction_forecast(market: Market, instruments: Ints, rows: Ints) -> Floats:
    """The auction's mean share of the last bar, over each instrument's days before a row."""
    assert market.auction is not None
    earlier = rows[:, None] - np.arange(1, _AUCTION_HISTORY_DAYS + 1)
    counts = (earlier >= 0) & (market.days["instrument"][earlier.clip(0)] == instruments[:, None])
    earlier = earlier.clip(0)
    last_volume = market.columns["volume"][earlier, market.days["close_bar"][earlier] - 1]
    counts &= last_volume > 0
    shares = np.divide(market.auction.volume[earlier], last_volume, where=counts, out=np.zeros(counts.shape))
    return np.asarray(np.minimum(shares.sum(axis=1) / counts.sum(axis=1).clip(1), _LARGEST_AUCTION_FORECAST))


def _by_instrument(market: Market, instruments: Ints, name: str, given: Any) -> Floats:
    """A setting's value for each instrument index; None becomes 0, and "auto" NaN."""

    def as_number(value: Any) -> float:
        return np.nan if value == AUTO else float(value or 0.0)

    if not isinstance(given, Mapping):
        return np.full(len(instruments), as_number(given))
    codes, inverse = np.unique(instruments, return_inverse=True)
    values = []
    for instrument in (market.instruments[code] for code in codes):
        if instrument not in given and OTHER_INSTRUMENTS not in given:
            raise ArgumentError(
                f"{name} has no value for {instrument!r}. Add one, or add '{OTHER_INSTRUMENTS}' for all the others."
            )
        values.append(as_number(given.get(instrument, given.get(OTHER_INSTRUMENTS))))
    return np.array(values)[inverse]


def _cost_scale_bps(orders: Records, settings: Settings, market: Market) -> Floats:
    """In proportion to the objective of trading evenly through average bars, so that all orders weigh alike."""
    length, size = orders["end_bar"] - orders["first_bar"], orders["amount"] / orders["cost_volume"]
    exponent, n_bars = settings.impact_model.exponent, market.n_bars
    temporary = orders["temporary"] * (OWN_COEF_IN_SCALE if settings.impact_function else 1.0)
    per_share = temporary * (size * n_bars / length) ** exponent
    standing = size * np.minimum(settings.half_life_bars(market.bar_seconds) / np.log(2) / length, 0.5)
    per_share += orders["fading"] * standing**exponent + orders["permanent"] * size / 2
    per_share += np.nan_to_num(orders["half_spread"]) + np.abs(orders["fee"])
    drift_weight = 1.0 if REWARDS[settings.reward].pays_for_prices else settings.drift_weight
    per_share += _DRIFT_IN_SCALE * drift_weight * orders["cost_volatility"]
    per_share += np.abs(orders["alpha"]) * (1 - 0.5 ** (length / 2 / orders["alpha_half_life"]))
    risk = orders["aversion"] * (1e4 * orders["cost_volatility"]) ** 2 * length / n_bars / 3
    scale: Floats = np.maximum(1e4 * per_share + risk, _SMALLEST_COST_BPS) / _REWARDS_PER_COST
    return scale
