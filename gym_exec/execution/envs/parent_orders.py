"""Settings and orders as the kernel's records."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError
from gym_exec.execution.envs.settings import OTHER_INSTRUMENTS, Settings
from gym_exec.execution.kernel.agent_view import TYPICAL_ORDER_SIZE
from gym_exec.execution.kernel.records import ACTIONS, IMPACTS, JOB, REWARDS, RULES, Floats
from gym_exec.market.market import Market
from gym_exec.market.orders import Orders

_LIMIT_ROUNDING = 0.98  # exchanges round a limit price to their tick, sometimes inward
_SMALLEST_COST_BPS = 0.1
_REWARDS_PER_COST = 30  # a good policy's step rewards are then near 1, where PPO's defaults work
_DRIFT_IN_SCALE = 0.1


def make_rules(settings: Settings) -> NDArray[np.void]:
    rules = np.zeros(1, RULES)
    rules["bars_per_step"] = settings.bars_per_step
    rules["action"] = ACTIONS.index(settings.action)
    rules["impact"] = IMPACTS.index(settings.impact)
    rules["reward"] = REWARDS.index(settings.reward)
    rules["slices_evenly"] = settings.slicing == "even"
    rules["participation_cap"] = settings.participation_cap or np.inf
    rules["decay"] = 0.5 ** (1 / settings.impact_half_life_bars) if settings.impact == "transient" else 0.0
    for name in ("unfilled_coef", "drift_weight", "risk_aversion"):
        rules[name] = getattr(settings, name)
    return rules


def make_jobs(market: Market, orders: Orders, settings: Settings) -> NDArray[np.void]:
    days = market.days[orders["row"]]

    def by_order(name: str) -> Floats:
        return _by_instrument(market, days["instrument"], settings, name)

    jobs = np.zeros(len(orders), JOB)
    for name in ("row", "first_bar", "end_bar", "side", "amount"):
        jobs[name] = orders[name]
    for name in ("open_bar", "prior_close", "volatility", "typical_bar_ratio"):
        jobs[name] = days[name]
    jobs["date_index"] = np.searchsorted(market.dates, days["date"])
    has_history = days["trailing_volume"] > 0
    jobs["trailing_volume"] = np.where(has_history, days["trailing_volume"], orders["amount"] / TYPICAL_ORDER_SIZE)
    jobs["day_volume"] = jobs["trailing_volume"] * (days["close_bar"] - days["open_bar"]) / market.n_bars
    jobs["impact"] = by_order("impact_coef") * days["volatility"] * (settings.impact != "none")
    jobs["permanent"] = by_order("permanent_coef") * days["volatility"]
    jobs["half_spread"] = by_order("spread_bps") / 2e4
    jobs["fee"] = by_order("fee_bps") / 1e4
    jobs["lot"] = by_order("lot_size")
    limit = by_order("price_limit") * _LIMIT_ROUNDING
    is_limited = (limit > 0) & ~np.isnan(days["prior_close"])
    jobs["lock"] = np.where(is_limited, days["prior_close"] * (orders["side"] + limit), np.inf)
    jobs["reward_scale"] = _cost_scale_bps(jobs, settings, market.n_bars) if settings.reward_scale == "order" else 1.0
    return jobs


def _by_instrument(market: Market, instruments: NDArray[np.int64], settings: Settings, name: str) -> Floats:
    """A setting's value for each instrument index; None becomes 0."""
    given = getattr(settings, name)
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


def _cost_scale_bps(jobs: NDArray[np.void], settings: Settings, n_bars: int) -> Floats:
    """In proportion to the objective of trading evenly through average bars, so that all orders weigh alike."""
    length = jobs["end_bar"] - jobs["first_bar"]
    size = jobs["amount"] / jobs["trailing_volume"]
    participation = size * n_bars / length
    impact = {
        "sqrt": np.sqrt(participation),
        "transient": size * np.minimum(settings.impact_half_life_bars / np.log(2) / length, 0.5),
    }.get(settings.impact, participation)
    drift_weight = settings.drift_weight if settings.reward == "advantage" else 1.0
    per_share = jobs["impact"] * impact + jobs["permanent"] * size / 2 + jobs["half_spread"] + np.abs(jobs["fee"])
    per_share += _DRIFT_IN_SCALE * drift_weight * jobs["volatility"]
    risk = settings.risk_aversion * (1e4 * jobs["volatility"]) ** 2 * length / n_bars / 3
    scale: Floats = np.maximum(1e4 * per_share + risk, _SMALLEST_COST_BPS) / _REWARDS_PER_COST
    return scale
