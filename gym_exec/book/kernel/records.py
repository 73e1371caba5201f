"""The arrays and records that the kernel works on.

Prices and sizes are in the book's units, and times in microseconds. A *signed price* is a price times the side
of the agent's order, so that a higher one is the more eager, whether it buys or sells.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gym_exec._arrays import Floats, Records

Record = Any  # one element of a structured array; compiled code reads its fields as attributes

REST, REST_DEEPER, REST_INSIDE, WITHDRAW, TAKE_A_LITTLE, TAKE_A_LOT, TAKE_ON_SCHEDULE = range(7)
ACTION_NAMES = ("rest", "rest_deeper", "rest_inside", "withdraw", "take_a_little", "take_a_lot", "take_on_schedule")
ACTION_WIDTH = 3  # the continuous action's; a discrete one is kept in the first place
BEHIND, PROPORTIONAL, AHEAD, EXACT = range(4)
QUEUES = ("behind", "proportional", "ahead", "exact")
# What an episode is waiting for.
DECISION, CANCELS_TO_ARRIVE, ORDERS_TO_ARRIVE, STEP_TO_END, NOTHING = range(5)
# What a journal's entry tells.
SENT_TO_REST, SENT_TO_TAKE, SENT_CANCEL, FILLED_AT_REST, FILLED_TAKING, QUEUED = range(6)

INFO_KEYS = (
    *("filled", "remaining", "ffr", "avg_price", "shortfall_bps", "cost_bps", "passive"),
    *("fee_bps", "markout_bps", "participation", "arrival_price", "impact_bps"),
)
MARKOUT_US = 30_000_000
FADING_HALF_LIFE_US = 600_000_000
MOMENT_US = 1_000_000  # A trade and the quote that shows it may be stamped this far apart, in either order.
ROUNDING = 1e-6  # of a lot; anything less is rounding error


def _record(**fields: type) -> np.dtype[np.void]:
    return np.dtype([(name, "i8" if kind is int else "f8") for name, kind in fields.items()])


# What is the same for every order.
RULES = _record(
    is_discrete=int,
    is_live=int,  # fills are reported from outside, and none is simulated
    queue=int,
    step_us=int,
    latency_us=int,
    recovery_us=float,  # until what was taken from a level is all back
    band=float,
    maker_fee=float,  # with the next two, a share of the price
    taker_fee=float,
    beyond_book=float,
    fading_impact=float,  # with the next, the coefficients of the charge
    lasting_impact=float,
)

# A parent order, with all that is known of it at its start.
ORDER = _record(
    first_event=int,  # with end_event, those of its day
    end_event=int,
    depth=int,
    start=int,
    end=int,
    n_steps=int,
    side=float,
    amount=float,
    lot=float,
    per_lot=float,  # with per_us, 1 / the lot and 1 / the window, since dividing is slow
    per_us=float,
    tick=float,  # 0 to take each event's
    step_volume=float,  # expected in one step
    slope=float,  # the book's, at the start
    signed_limit=float,  # infinite if it has none
    max_participation=float,  # 0 if it has none
    price_unit=float,
    size_unit=float,
)

# An episode's progress.
EPISODE = _record(
    awaits=int,
    due=int,  # when what it awaits happens
    step=int,  # how many have ended
    event=int,  # the last that was replayed
    n_sent=int,  # child orders so far; the last one's id
    n_resting=int,
    n_taken=int,
    n_entries=int,  # in the journal, had it room for all
    # The latest decision. Quantities count from the episode's start, so that fills in flight are allowed for.
    take_until=float,
    signed_take_price=float,
    rest_until=float,
    signed_rest_price=float,
    taking=float,  # with resting, the sizes of the new orders in flight
    resting=float,
    # The level at which its orders rest.
    signed_queue_price=float,
    level=float,  # as last shown; infinite while out of sight
    traded_unseen=float,  # traded there, and not yet gone from the level shown
    gone_untraded=float,  # gone from the level a moment ago, perhaps by a trade that is yet to be told
    gone_at=int,
    beyond_size=float,  # printed beyond the touch a moment ago; it counts if the book bears it out
    beyond_at=int,
    signed_beyond_gate=float,  # the touch must fall to this
    traded_ahead_at=int,  # when a better price than its own last traded
    # Accounts.
    filled=float,
    filled_at_rest=float,
    paid=float,  # fills × their prices
    paid_at_rest=float,
    fees=float,
    impact=float,  # the charge so far
    fading=float,  # fills, faded by their age
    faded_at=int,
    charged=float,  # for what the book could not fill at the deadline
    markout=float,  # fills at rest × the move in their favour since
    arrival=float,
    mid=float,
    scheduled=float,  # what the schedule at the mid has paid
    cost=float,
    # What the agent remembers of the market, since the episode began.
    volume=float,
    step_volume=float,
    step_flow=float,  # traded by takers on its own side, less by those on the other
    flow=float,
    slow_flow=float,
    move=float,
    volatility=float,
    activity=float,
    recent_takes=float,
)

# One of the agent's resting orders. All rest at one price, oldest first.
CHILD = _record(
    id=int,
    joined=int,  # the last event of the day before it arrived
    open=float,
    keeps=float,  # the most that stays open once the cancels in flight arrive
    ahead=float,  # recorded shares before it in the queue, by the queue model
    ahead_seen=float,  # the same as a trader would reckon it, whatever the model: the most that it can be
    gained=float,  # the places that it moved up as if by cancels, at gained_at or in a run of them until then
    gained_at=int,
    gained_seen=float,  # the same for ahead_seen
    gained_seen_at=int,
)

# What the agent took from a level of the other side.
TAKEN = _record(time=int, signed_price=float, size=float)

ENTRY = _record(time=int, kind=int, child=int, signed_price=float, size=float, ahead=float)


class Feed(NamedTuple):
    """The arrays of a ``Book``."""

    events: Records
    levels: Records
    removals: Records


class Slot(NamedTuple):
    """One episode's state."""

    order: Record
    episode: Record
    children: Records
    taken: Records
    journal: Records  # of length 0 unless someone wants to know
    curve: Floats  # by step, the share of the order that is due by its end; of length 0 for an even schedule


class Slots(NamedTuple):
    """The state and the latest outputs of each episode of a batch."""

    orders: Records
    episodes: Records
    children: Records
    taken: Records
    journals: Records
    curves: Floats
    histories: NDArray[np.float32]  # by slot, bank and step: the action, and the share filled by the step's end
    banks: NDArray[np.int64]  # by slot: the bank of its episode. The other holds the episode before
    bank_steps: NDArray[np.int64]  # by slot and bank: how many steps it holds
    done: NDArray[np.bool_]
    observations: NDArray[np.float32]
    masks: NDArray[np.bool_]
    rewards: Floats
    infos: Floats  # by key and slot
