"""The arrays and records that the kernel works on. Money is in the bars' currency, and quantities are in shares."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Floats, Ints, Records

Record = Any  # one element of a structured array; compiled code reads its fields as attributes

TILT, PACE, DISCRETE, FRACTION, QUARTERS, SHARES = range(6)  # the last is for baselines, which name a quantity outright
ACTIONS = ("tilt", "pace", "discrete", "fraction", "quarters")
PROFILE, EVEN, PARTICIPATION = range(3)
SLICINGS = ("profile", "even", "participation")

ROUNDING = 1e-9  # a remainder below this share of the order is rounding error

INFO_KEYS = (
    *("filled", "remaining", "ffr", "avg_price", "cost_bps", "unfilled_bps"),
    *("drift_bps", "shortfall_bps", "risk_bps", "objective_bps", "pa_bps", "alpha_cost_bps"),
)

# What is the same for every order.
RULES = np.dtype(
    [
        ("bars_per_step", "i8"),
        ("action", "i8"),
        ("slicing", "i8"),
        ("reward", "i8"),
        ("exponent", "f8"),  # of a quantity, in temporary impact and in the fading move
        ("decay", "f8"),  # the share of the standing shares that outlasts one bar
        ("reaction", "f8"),  # under participation, the share of a bar's fill that comes a bar late
        ("auction_cap", "f8"),
        ("has_flat_charge", "i8"),  # on unfilled shares; otherwise the impact model prices them
        ("unfilled_coef", "f8"),
        ("minutes_a_day", "f8"),
        ("drift_weight", "f8"),
    ]
)

# An order, with the facts of its day.
PARENT_ORDER = np.dtype(
    [
        ("row", "i8"),  # of the market
        ("date_index", "i8"),
        ("open_bar", "i8"),  # the day's first
        ("first_bar", "i8"),
        ("end_bar", "i8"),  # one past the order's last
        ("id_index", "i8"),  # into the scenario's order ids
        ("on_close", "i8"),  # whether it is for the closing auction alone
        ("cutoff_bar", "i8"),  # the last at whose start it can join a separate auction; -1 if it cannot
        ("has_history", "i8"),
        ("finds_locks", "i8"),  # whether the bars themselves say where a daily limit stops fills
        ("side", "f8"),  # +1 buys, -1 sells
        ("amount", "f8"),
        ("limit_price", "f8"),  # NaN if none
        ("max_participation", "f8"),  # the order's own cap; NaN if none
        ("cap", "f8"),  # the lower of that and the env's
        ("risk_aversion", "f8"),  # this and the next two: the order's own; NaN if none
        ("alpha_bps", "f8"),
        ("alpha_half_life_min", "f8"),
        ("aversion", "f8"),  # its own risk aversion, or else the env's
        ("alpha", "f8"),  # the whole of the move that is expected against it, as a share of the price
        ("alpha_half_life", "f8"),  # in bars
        ("lot", "f8"),  # 0 if none
        ("lock", "f8"),  # side × the price at which the exchange's daily limit stops fills
        ("prior_close", "f8"),
        ("volatility", "f8"),
        ("trailing_volume", "f8"),
        ("day_volume", "f8"),  # the expected volume: the trailing one, and less on a short day
        ("typical_bar_ratio", "f8"),
        ("auction_forecast", "f8"),  # the share of the last bar that earlier days' auctions held
        # The rest need not be known before the open, and must not reach the agent.
        ("cost_volatility", "f8"),  # this and the next: the trailing figure, or without history the day's own
        ("cost_volume", "f8"),
        ("temporary", "f8"),  # this and the next two: an impact coefficient times the volatility
        ("fading", "f8"),
        ("permanent", "f8"),
        ("half_spread", "f8"),  # a share of the price; NaN where it is to be estimated
        ("fee", "f8"),  # a share of the price
        ("reward_scale", "f8"),  # bps
        ("lacks_auction", "i8"),  # the day's data shows none, so what was committed goes back to the last step
        ("auction_volume", "f8"),  # 0 unless the auction is separate and the window reaches it
        ("auction_price", "f8"),
        ("continuous_price", "f8"),  # the last bar's, without the auction
        # Written with the order's tables.
        ("priced_from", "i8"),  # the first bar of its session that has a price of its own
        ("arrival", "f8"),
        ("mean_price", "f8"),  # of the window's bars
        ("last_price", "f8"),
        ("fading_move", "f8"),  # q standing shares move the price by this × q^exponent
        ("permanent_move", "f8"),  # how far one share moves it for good
        ("unfilled_charge", "f8"),  # q shares that are open at the deadline each pay this,
        ("unfilled_curve", "f8"),  # and this × q^exponent
        ("unfilled_move", "f8"),  # and the objective counts this for each, in drift and alpha
        ("forecast_objective", "f8"),  # of following the forecast from the start
    ]
)

# One decision's bars. What the agent is shown of it is known before the open.
STEP = np.dtype(
    [
        ("start", "i8"),
        ("stop", "i8"),
        ("pace", "f8"),  # its share of the forecast volume that is left
        ("steepness", "f8"),  # the power that makes the middle "pace" action ask for that share
        ("forecast_left", "f8"),  # the share of the window's forecast that is left as it starts
        ("rate_per_share", "f8"),  # one over its expected volume
        ("auction_share", "f8"),  # the share of its quantity that it commits to the auction
    ]
)

# What one bar can fill, and what that costs. The closing auction follows the order's last bar.
TERMS = np.dtype(
    [
        ("price", "f8"),
        ("volume", "f8"),
        ("room", "f8"),  # the most that the bar can fill
        ("spread", "f8"),  # half of it, in money for each share
        ("curve", "f8"),  # q shares each pay this × q^exponent in temporary impact
        ("risk", "f8"),  # the risk term of the shares open after the bar, over their number squared
        ("linear", "f8"),  # the part of the objective that is the same for every share: spread, fee, drift and alpha
        ("slice", "f8"),  # the bar's share of what its step has not yet sent
    ]
)

# What the action 0 would cost from one step on. ``outlook.py`` explains it.
N_NODES = 3
OUTLOOK = np.dtype(
    [
        ("usual_left", "f8"),  # the nodes are multiples of this
        ("standing_weight", "f8"),  # the share of the shares standing now that a later fill meets, on average
        ("open_weight", "f8"),  # and the share of those that are open now
        ("offset", "f8"),  # makes it exact on the path of the action 0
        ("per_share", "f8", N_NODES),
    ]
)

# An episode's progress.
EPISODE = np.dtype(
    [
        ("table", "i8"),  # which of the tables is its order's
        ("step", "i8"),  # the next one
        ("bar", "i8"),  # the next one to open
        ("bank", "i8"),  # which of its slot's two rows of fills it writes; the other is the episode's before
        ("previous_bar", "i8"),  # where that one stopped
        ("done", "?"),
        ("left", "f8"),  # neither filled nor committed
        ("committed", "f8"),  # sent to the closing auction
        ("rounded_off", "f8"),  # the part of left that whole lots have put off; below 0 if they rounded up
        ("late", "f8"),  # under participation, what the last bar's volume still asks for
        ("standing", "f8"),  # past fills, decayed
        ("paid", "f8"),  # fills × their prices
        ("cost", "f8"),
        ("unfilled", "f8"),  # the part of the cost that is the unfilled charge
        ("move", "f8"),  # fills × the adverse move since arrival
        ("risk", "f8"),
        ("alpha_cost", "f8"),  # fills × the move that was expected by then
        ("projected", "f8"),  # the objective, were the order to follow the forecast from here on
    ],
    align=True,
)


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
    session_start: Ints  # by bar alone: the first since the last break


class ByBar(NamedTuple):
    """What Python works out for the orders whose tables are being written, with a row for each."""

    weights: Floats  # they slice a step
    impact_factors: Floats  # on temporary impact; without columns where all bars have one coefficient
    is_locked: NDArray[np.bool_]  # at a daily limit, against the order


class Tables(NamedTuple):
    """What no action can change, worked out once for an order. Each array has a row for each table."""

    orders: Records
    steps: Records
    views: NDArray[np.float32]  # by step and column: the observation, but for what the fills decide
    marks: Floats  # by step: the latest close
    terms: Records  # by bar of the day
    outlooks: Records  # by step; empty unless the reward needs them


class Slots(NamedTuple):
    """The state and the latest outputs of each env of a batch."""

    episodes: Records
    spare: Records  # room for a copy of an episode; a thread uses that of its first slot
    scratch: Floats  # the same for fills
    path: Records  # an episode for each step, to write outlooks with
    fills: Floats  # by slot, bank and bar; those of bars that have not closed mean nothing
    done: NDArray[np.bool_]
    observations: NDArray[np.float32]
    rewards: Floats
    infos: Floats  # by key and slot
