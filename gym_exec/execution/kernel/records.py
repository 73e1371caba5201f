"""The arrays and records that the kernel works on. Money is in the bars' currency, and quantities are in shares."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Record = Any  # one element of a structured array; compiled code reads its fields as attributes

PACE, DISCRETE, FRACTION, QUARTERS, SHARE_OF_LEFT = range(5)  # the last is for baselines
ACTIONS = ("pace", "discrete", "fraction", "quarters")
SQRT, LINEAR, TRANSIENT, NO_IMPACT = range(4)
IMPACTS = ("sqrt", "linear", "transient", "none")
ADVANTAGE, SHORTFALL, PRICE_ADVANTAGE = range(3)
REWARDS = ("advantage", "shortfall", "price_advantage")

PACE_MULTIPLES = (0.0, 0.5, 0.8, 1.0, 1.25, 2.0, np.inf)
QUARTER_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
ROUNDING = 1e-9  # a remainder below this share of the order is rounding error

INFO_KEYS = (
    *("filled", "remaining", "ffr", "avg_price", "cost_bps", "unfilled_bps"),
    *("drift_bps", "shortfall_bps", "risk_bps", "objective_bps", "pa_bps"),
)


def _record(integers: str, floats: str) -> np.dtype[np.void]:
    return np.dtype([(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()])


# What is the same for every order. decay: the share of a transient move that outlasts one bar.
RULES = _record(
    "bars_per_step action impact reward slices_evenly",
    "participation_cap decay unfilled_coef drift_weight risk_aversion",
)

# An order with all that is known of its day before the open.
#   impact, permanent: the coefficients times the volatility    half_spread, fee: shares of the price
#   day_volume: trailing volume, less on a short day            lock: side × the price at which fills stop
JOB = _record(
    "row date_index open_bar first_bar end_bar",
    "side amount prior_close volatility trailing_volume day_volume typical_bar_ratio "
    "impact permanent half_spread fee lot lock reward_scale",
)

# An episode's progress.
#   bar: the next one to open                     bank: which of two rows of fills it writes
#   standing: past fills, decayed                 pace: the forecast's share of what is left for the next step
#   paid: fills × their prices                    move: fills × the adverse move since arrival
#   rounded_off: the part of left that steps have asked for and whole lots put off; below 0 if they rounded up
#   projected: the objective, were the order to follow the forecast from here on
EPISODE = _record(
    "bar done bank previous_bar",
    "left rounded_off standing arrival mean_price paid cost unfilled move risk projected "
    "pace forecast_total forecast_left forecast_next volume_seen volume_expected surprise_last surprise_smooth",
)

# A step's quantity q, if at most `limit`, meets no cap: it fills q × filled and costs q × linear + q^power × curved.
SHORTCUT = _record("", "weight limit filled linear curved")


class Bars(NamedTuple):
    """A row for each instrument and day. An array that the data or the settings do not supply is empty."""

    price: Floats
    close: Floats
    volume: Floats
    forecast: NDArray[np.float32]
    open: Floats
    bid: Floats
    ask: Floats
    volatility_shape: Floats  # a row for each date instead


class Slots(NamedTuple):
    """The state and the latest outputs of each env of a batch."""

    jobs: NDArray[np.void]
    previous_jobs: NDArray[np.void]
    episodes: NDArray[np.void]
    tapes: Floats  # by slot, row of the tape and bar
    shortcuts: NDArray[np.void]  # by slot and step
    fills: Floats  # by slot, bank and bar; bars that have not closed hold scratch values
    observations: NDArray[np.float32]
    rewards: Floats
    infos: Floats  # by slot and key
