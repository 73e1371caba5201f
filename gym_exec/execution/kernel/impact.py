"""The impact models. A new one is a line in ``IMPACTS``; fills, gradients, hindsight and calibration then follow it.

Let σ be the daily volatility, q a fill, v its bar's volume and V the daily volume. Temporary impact is coef × σ ×
(q / v)^exponent of the price. The fading move is coef × σ × (standing / V)^exponent, where the standing shares are the
order's fills so far, decayed. A fill pays the mean of that move as it adds its own shares.
"""

import math
from typing import NamedTuple

from gym_exec._jit import kernel
from gym_exec.execution.kernel.records import Record


class ImpactModel(NamedTuple):
    exponent: float | None  # None takes it from impact_exponent
    temporary: str | None = "impact_coef"  # this and the next: the argument that scales that part, if it has the part
    fading: str | None = None
    default_coef: float = 0.5


IMPACTS = {
    "propagator": ImpactModel(0.5, temporary="temporary_coef", fading="impact_coef"),
    "sqrt": ImpactModel(0.5),
    "linear": ImpactModel(1.0),
    "power": ImpactModel(None),
    # With this coefficient, 5% of a day's volume over the day costs about what the propagator charges.
    "transient": ImpactModel(1.0, temporary=None, fading="impact_coef", default_coef=8.0),
    "none": ImpactModel(1.0, temporary=None),
}


@kernel
def power(quantity: float, exponent: float) -> float:
    """The two usual exponents are many times as fast as any other."""
    return math.sqrt(quantity) if exponent == 0.5 else quantity if exponent == 1.0 else quantity**exponent


@kernel
def standing_move(rules: Record, order: Record, standing: float) -> float:
    """How far so many standing shares have moved the price, in money."""
    return order.fading_move * power(standing, rules.exponent) if order.fading_move > 0 else 0.0


@kernel
def fading_cost(rules: Record, order: Record, standing: float, fill: float) -> float:
    """The integral of the move over a fill. So splitting a fill changes nothing, and no round trip gains."""
    after = standing + fill
    rise = after * standing_move(rules, order, after) - standing * standing_move(rules, order, standing)
    return rise * (1 / (1 + rules.exponent))  # type: ignore[no-any-return]
