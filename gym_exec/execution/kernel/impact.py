"""The impact models. A new one is a line in ``IMPACTS``; fills, gradients, hindsight and calibration then follow it.

With σ the daily volatility, a fill of q shares in a bar of volume v pays coef × σ × (q / v)^exponent of the price.
Under a transient model it pays instead for the standing move, to which each fill adds coef × σ × q / the daily volume.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gym_exec._jit import kernel


class ImpactModel(NamedTuple):
    exponent: float | None  # None takes it from impact_exponent
    temporary: float = 1.0  # this and the next: the share of impact_coef that goes to that kind
    transient: float = 0.0
    # From a day's bars to a factor on each bar's coefficient, as a user's own function is.
    by_bar: Callable[[Any], Any] | None = None


IMPACTS = {
    "sqrt": ImpactModel(0.5),
    "linear": ImpactModel(1.0),
    "power": ImpactModel(None),
    "transient": ImpactModel(1.0, temporary=0.0, transient=1.0),
    "none": ImpactModel(1.0, temporary=0.0),
}


@kernel
def power(quantity: float, exponent: float) -> float:
    """The two usual exponents are many times as fast as any other."""
    return math.sqrt(quantity) if exponent == 0.5 else quantity if exponent == 1.0 else quantity**exponent
