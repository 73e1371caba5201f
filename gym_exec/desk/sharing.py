"""Orders in one stock and day share its volume, and those on one side share their impact.

``days`` number the days on which orders are worked together. A plan tries several on one row of the market.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gym_exec._arrays import Flags, Floats, Ints, Records
from gym_exec._fading import faded_sums
from gym_exec.evaluation.baselines import play
from gym_exec.execution import measures
from gym_exec.execution.desk_fills import RecordedPlayer
from gym_exec.execution.envs.batch import BarBatch
from gym_exec.execution.envs.scenario import SHARED_FIELDS, Scenario
from gym_exec.execution.kernel.fills import unfilled_cost
from gym_exec.execution.kernel.records import ROUNDING, Tables
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.order_env.interface import Played, Player

_ORDERS_AT_ONCE = 1024


class SharedProblem(ExecOrderProblem):
    """A desk's orders, which are all traded. The env's are each an episode of their own."""

    def priced(self, orders: Records, fills: Floats) -> Played:
        return price_together(self, orders, fills, orders["row"])

    def measures(self, orders: Records, played: Played) -> dict[str, Floats]:
        return measures.desk_measures(self, orders, played, side_totals(orders, played.fills, orders["row"]))

    def notes_on_company(self, orders: Records) -> Iterator[str]:
        if count := n_sharing(orders["row"]):
            yield f"{count:,} orders share an instrument and a day, and so its cap and, on one side, their impact."


def play_together(player: Player, problem: SharedProblem, orders: Records) -> Played:
    if not n_sharing(orders["row"]):
        return play(player, problem, orders)
    if isinstance(player, RecordedPlayer):  # real fills are not held to the cap
        return problem.priced(orders, play(player, problem, orders).fills)
    return problem.priced(orders, fill_together(player, problem, orders, orders["row"]))


def n_sharing(days: Ints) -> int:
    return int(_is_shared(days).sum())


def _is_shared(days: Ints) -> Flags:
    return np.asarray(np.bincount(days)[days] > 1)


def whole_days(days: Ints, *, only_shared: bool = False) -> list[Ints]:
    """The orders' places, in chunks that part no day."""
    places = np.argsort(days, kind="stable")
    if only_shared:
        places = places[_is_shared(days)[places]]
    firsts = np.searchsorted(days[places], days[places][::_ORDERS_AT_ONCE])
    return np.split(places, np.unique(firsts))[1:]


def totals(groups: Ints, values: Floats) -> Floats:
    """For each row, the sum over the rows of its group."""
    return np.asarray(pd.DataFrame(values).groupby(groups).transform("sum"))


def side_totals(orders: Records, values: Floats, days: Ints) -> Floats:
    return totals(_sides(orders, days), values) if n_sharing(days) else values


def _sides(orders: Records, days: Ints) -> Ints:
    return np.unique(2 * days + (orders["side"] > 0), return_inverse=True)[1]


def _alongside(orders: Records, values: Floats, days: Ints) -> Floats:
    """For each order, the sum over those on its side whose windows meet its own."""
    sides, (first, end) = _sides(orders, days), (orders["first_bar"], orders["end_bar"])
    begun, ended = np.zeros((2, sides.max() + 1, end.max() + 1))
    np.add.at(begun, (sides, first), values)
    np.add.at(ended, (sides, end), values)
    return np.asarray(np.maximum(begun.cumsum(axis=1)[sides, end - 1] - ended.cumsum(axis=1)[sides, first], values))


def _tables(scenario: Scenario, orders: Records) -> Tables:
    return BarBatch.of_each(scenario, orders, bars_per_step=scenario.market.n_bars).tables


def _tables_as_one(scenario: Scenario, orders: Records, days: Ints) -> Tables:
    """Of each order, were it as large as all alongside it, and held to the env's cap alone."""
    joint = orders.copy()
    joint["amount"] = _alongside(orders, orders["amount"], days)
    joint["cap"], joint["max_participation"] = scenario.settings.participation_cap or np.inf, np.nan
    return _tables(scenario, joint)


def fill_together(player: Player, problem: ExecOrderProblem, orders: Records, days: Ints) -> Floats:
    """By order and bar. Orders that differ only in size are worked as one, so to split an order changes nothing."""
    if not n_sharing(days):
        return play(player, problem, orders).fills
    own_caps = np.where(orders["max_participation"] > 0, np.arange(len(orders)), -1)
    blocks = _alike(orders, SHARED_FIELDS - {"amount"}, days, own_caps)
    firsts = np.unique(blocks, return_index=True)[1]
    merged, days = orders[firsts], days[firsts]
    merged["amount"] = np.bincount(blocks, orders["amount"])
    merged = problem.parent_orders(merged)
    fills = _paced_together(player, problem, merged, days)
    for some in whole_days(days, only_shared=True):
        fills[some] = _within_shared_room(problem, merged[some], fills[some], days[some])
    return np.asarray(fills[blocks] * (orders["amount"] / merged["amount"][blocks])[:, None])


def _alike(orders: Records, names: set[str], *keys: Ints) -> Ints:
    terms = pd.DataFrame({name: orders[name] for name in names})
    return np.asarray(terms.groupby([*keys, *terms], dropna=False, sort=False).ngroup(), np.int64)


def _paced_together(player: Player, problem: ExecOrderProblem, orders: Records, days: Ints) -> Floats:
    """Orders with one window and aim pay each other's impact, so each takes the pace that suits their sum."""
    groups = _alike(orders, SHARED_FIELDS - {"amount", "limit_price", "max_participation"}, days)
    whole = orders.copy()
    whole["amount"] = np.bincount(groups, orders["amount"])[groups]
    shares = orders["amount"] / whole["amount"]
    whole["max_participation"] = np.minimum(orders["max_participation"] / shares, 1)
    return np.asarray(play(player, problem, problem.parent_orders(whole)).fills * shares[:, None])


def _within_shared_room(scenario: Scenario, orders: Records, wished: Floats, days: Ints) -> Floats:
    """A bar that cannot take all cuts each order in proportion. What is cut is sent again until the deadline."""
    own_room, joint = _tables(scenario, orders).terms["room"], _tables_as_one(scenario, orders, days)
    is_auction = np.arange(wished.shape[1]) == orders["end_bar"][:, None]
    caps = np.where(is_auction, scenario.kernel_rules["auction_cap"], joint.orders["cap"][:, None])
    volume = joint.terms["volume"]
    day_room = np.multiply(caps, volume, where=volume > 0, out=np.zeros_like(volume))
    day_codes, sides = np.unique(days, return_inverse=True)[1], _sides(orders, days)

    def share_that_fits(sent: Floats, groups: Ints, room: Floats) -> Floats:
        total = np.bincount(groups, sent)[groups]
        return np.divide(room, total, where=total > room, out=np.ones(len(sent)))

    fills, backlog = np.zeros_like(wished), np.zeros(len(orders))
    for bar in range(orders["first_bar"].min(), orders["end_bar"].max() + 1):
        sent = np.minimum(wished[:, bar] + backlog * (bar < orders["end_bar"]), own_room[:, bar])
        sent *= share_that_fits(sent, day_codes, day_room[:, bar])
        room_within_limit = joint.terms["room"][:, bar]
        sent *= share_that_fits(sent, sides, room_within_limit)
        sent *= share_that_fits(sent, sides, room_within_limit) > 1 - ROUNDING  # the others alone may pass its limit
        fills[:, bar], backlog = sent, np.maximum(backlog + wished[:, bar] - sent, 0)
    return fills


def price_together(scenario: Scenario, orders: Records, fills: Floats, days: Ints) -> Played:
    """Each share pays the impact of all that its side fills in its bar, and has filled before."""
    played = measures.price_each(scenario, orders, fills)
    for some in whole_days(days, only_shared=True):
        alone = {name: values[some] for name, values in played.figures.items()}
        for name, change in _cost_of_company(scenario, orders[some], fills[some], days[some], alone).items():
            played.figures[name][some] += change
    return played


def _cost_of_company(
    scenario: Scenario, orders: Records, fills: Floats, days: Ints, alone: dict[str, Floats]
) -> dict[str, Floats]:
    """How each figure differs from the order's ``alone``."""
    rules, joint = scenario.kernel_rules[0], _tables_as_one(scenario, orders, days)
    flows, to_bps = side_totals(orders, fills, days), 1e4 / (orders["amount"] * joint.orders["arrival"])

    def markup(shares: Floats) -> Floats:
        temporary = joint.terms["curve"] * shares ** rules["exponent"]
        return np.asarray((fills * (temporary + measures.own_moves(rules, joint.orders, shares)[0])).sum(axis=1))

    impact = markup(flows) - markup(fills)
    left, all_left = alone["remaining"], _alongside(orders, alone["remaining"], days)
    slots, end = np.arange(len(orders)), orders["end_bar"]
    standing = rules["decay"] * faded_sums(flows, rules["decay"])[slots, end - 1]
    standing += flows[slots, end] * (orders["auction_volume"] > 0)
    unfilled_bps = np.zeros(len(orders))
    for at in np.flatnonzero(left):
        charge = unfilled_cost(rules, joint.orders[at], standing[at], all_left[at]) * left[at] / all_left[at]
        unfilled_bps[at] = charge * to_bps[at] - alone["unfilled_bps"][at]
    per_share = np.divide(impact, alone["filled"], where=alone["filled"] > 0, out=np.zeros(len(orders)))
    return {
        **dict.fromkeys(("cost_bps", "shortfall_bps", "objective_bps"), impact * to_bps + unfilled_bps),
        "unfilled_bps": unfilled_bps,
        "avg_price": orders["side"] * per_share,
        "pa_bps": -1e4 * per_share / joint.orders["mean_price"],
    }
