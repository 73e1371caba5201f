"""What the agent sees and what its action means. Nothing here reads a bar that has not closed."""

import math

import numpy as np
from numpy.typing import NDArray

from gym_exec._jit import kernel
from gym_exec.execution.kernel.fills import step_end, total
from gym_exec.execution.kernel.records import (
    DISCRETE,
    FRACTION,
    PACE,
    PACE_MULTIPLES,
    QUARTER_SHARES,
    QUARTERS,
    Bars,
    Record,
)

OBSERVATION_NAMES = (
    *("time", "remaining", "forecast_left", "forecast_next", "lag"),
    *("surprise_last", "surprise_smooth", "surprise_day"),
    *("order_size", "side", "price_move", "standing_impact"),
)
OBSERVATION_BOUND = 10.0
TYPICAL_ORDER_SIZE = 0.05
_SMOOTHING_BARS = 30.0
_SURPRISE_FLOOR = 0.05  # of the expected volume, so that an empty bar is a surprise of about -3 and not of -inf


@kernel
def open_episode(bars: Bars, rules: Record, job: Record, episode: Record) -> None:
    episode.bar, episode.done, episode.left, episode.standing = job.first_bar, 0, job.amount, 0.0
    episode.rounded_off = episode.paid = episode.cost = episode.unfilled = episode.move = episode.risk = 0.0
    episode.forecast_total = episode.forecast_left = total(bars.forecast[job.row][job.first_bar : job.end_bar])
    episode.volume_seen = episode.volume_expected = episode.surprise_last = episode.surprise_smooth = 0.0
    for steps_before in range(-((job.open_bar - job.first_bar) // rules.bars_per_step) - 1, -1, -1):
        stop = job.first_bar - steps_before * rules.bars_per_step
        start = max(stop - rules.bars_per_step, job.open_bar)
        _note_volume(bars, job, episode, start, stop, total(bars.forecast[job.row][start:stop]))
    _plan_next_step(bars, rules, job, episode)


@kernel
def close_step(bars: Bars, rules: Record, job: Record, episode: Record) -> None:
    """Move past the step's bars, which have now closed."""
    stop = step_end(rules, job, episode.bar)
    _note_volume(bars, job, episode, episode.bar, stop, episode.forecast_next)
    episode.forecast_left = max(episode.forecast_left - episode.forecast_next, 0.0)
    episode.bar = stop
    _plan_next_step(bars, rules, job, episode)


@kernel
def _plan_next_step(bars: Bars, rules: Record, job: Record, episode: Record) -> None:
    stop = step_end(rules, job, episode.bar)
    episode.forecast_next = total(bars.forecast[job.row][episode.bar : stop])
    episode.pace = 1.0 if stop == job.end_bar else episode.forecast_next / episode.forecast_left


@kernel
def _note_volume(bars: Bars, job: Record, episode: Record, start: int, stop: int, forecast: float) -> None:
    volume = total(bars.volume[job.row][start:stop])
    episode.volume_seen += volume
    episode.volume_expected += forecast * job.day_volume
    episode.surprise_last = _surprise(volume, forecast * job.day_volume)
    weight = (stop - start) / (stop - start + _SMOOTHING_BARS)
    episode.surprise_smooth += weight * (episode.surprise_last - episode.surprise_smooth)


@kernel
def _surprise(volume: float, expected: float) -> float:
    return math.log((volume / expected + _SURPRISE_FLOOR) / (1 + _SURPRISE_FLOOR)) if expected > 0 else 0.0


@kernel
def arrival_price(bars: Bars, job: Record) -> float:
    """Known once the order's first bar has closed."""
    price: float = bars.open[job.row, job.first_bar] if bars.open.size else math.nan
    if math.isnan(price):
        price = bars.close[job.row, job.first_bar - 1] if job.first_bar > job.open_bar else job.prior_close
    return bars.close[job.row, job.first_bar] if math.isnan(price) else price


@kernel
def observe(bars: Bars, job: Record, episode: Record, out: NDArray[np.float32]) -> None:
    """Write the columns that ``OBSERVATION_NAMES`` lists."""
    remaining = episode.left / job.amount
    forecast_left = episode.forecast_left / episode.forecast_total
    move = 0.0
    if episode.bar > job.first_bar:
        move = job.side * (bars.close[job.row, episode.bar - 1] / episode.arrival - 1) / job.volatility
    out[0] = (episode.bar - job.first_bar) / (job.end_bar - job.first_bar)
    out[1] = remaining
    out[2] = forecast_left
    out[3] = episode.pace
    out[4] = _bounded(math.log((remaining + 1e-3) / (forecast_left + 1e-3)))
    out[5] = _bounded(episode.surprise_last)
    out[6] = _bounded(episode.surprise_smooth)
    out[7] = _bounded(_surprise(episode.volume_seen, episode.volume_expected))
    out[8] = _bounded(math.log(job.amount / (job.day_volume * episode.forecast_total * TYPICAL_ORDER_SIZE)))
    out[9] = job.side
    out[10] = _bounded(move)
    out[11] = episode.standing / job.amount


@kernel
def _bounded(value: float) -> float:
    return min(max(value, -OBSERVATION_BOUND), OBSERVATION_BOUND)


@kernel
def step_quantity(rules: Record, job: Record, episode: Record, action: float) -> float:
    """The shares that an action asks of the next step."""
    left: float = max(episode.left - episode.rounded_off, 0.0)
    if step_end(rules, job, episode.bar) == job.end_bar:
        return left
    if rules.action == PACE:
        quantity = left * episode.pace ** -np.log2((min(max(action, -1.0), 1.0) + 1) / 2)
    elif rules.action == DISCRETE:
        quantity = left * episode.pace * PACE_MULTIPLES[int(action)]
    elif rules.action == FRACTION:
        quantity = job.amount * action
    elif rules.action == QUARTERS:
        quantity = job.amount * QUARTER_SHARES[int(action)]
    else:
        quantity = left * action
    return min(max(quantity, 0.0), left)
