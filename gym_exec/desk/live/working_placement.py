"""An order that is being worked in a book: the env's own episode, on a real clock and with a real broker.

The episode takes all shares in flight to have filled, but for those that it has resting. Its band and its cap thus hold
however late the reports are.
"""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec._arrays import Flags, Floats, Records
from gym_exec._jit import FixedTypes
from gym_exec._json import Json
from gym_exec.book.envs.batch import blank_slots, read_only_feed
from gym_exec.book.kernel import agent, episodes, exchange
from gym_exec.book.kernel.records import (
    CANCELS_TO_ARRIVE,
    CHILD,
    DECISION,
    EPISODE,
    NOTHING,
    ORDERS_TO_ARRIVE,
    ROUNDING,
    STEP_TO_END,
    Record,
    Slot,
)
from gym_exec.desk.live.book_feed import LiveFeed
from gym_exec.desk.live.ledger import TRIES, Child, Instruction, Ledger
from gym_exec.desk.live.saves import as_records
from gym_exec.market.book.load import in_units

Act = Callable[[NDArray[np.float32], Flags], NDArray[np.float32]]  # from the observation and the mask
_DECIMALS = 9  # of a size, since 0.3 / 0.1 must be 3

_decide, _hold, _observe, _new_sizes = map(FixedTypes, (agent.decide, agent.hold, agent.observe, agent.new_sizes))
_advance, _open, _send_cancels = map(FixedTypes, (episodes.advance, episodes.open_episode, episodes.send_cancels))
_drop_closed, _replay, _step_end = map(FixedTypes, (exchange.drop_closed, exchange.replay, agent.step_end))


class WorkingPlacement:
    def __init__(self, rules: Record, book: LiveFeed, ledger: Ledger, act: Act, grace_us: int) -> None:
        self._rules, self._book, self._ledger, self._act, self._grace_us = rules, book, ledger, act, grace_us
        self._slots = slots = blank_slots(1)
        self._slot = Slot(*(array[0] for array in slots[: len(Slot._fields)]))
        self._order, self._episode = self._slot.order, self._slot.episode
        self.now, self.has_begun, self.is_paused, self._max_child = 0, False, False, math.inf
        self._filled_at_decision = 0.0

    @property
    def step(self) -> int:
        return int(self._episode["step"])

    @property
    def is_at_its_end(self) -> bool:
        """Whether only the last orders are left to send."""
        return bool(self.has_begun and self._episode["awaits"] == NOTHING)

    @property
    def due(self) -> int | None:
        """When ``advance`` has something to do. None if it never will."""
        if any(self._ledger.unsent_cancels()):
            return self.now
        if not self._ledger.remaining or self.now >= self.last_moment:
            return None
        if not self.is_at_its_end:
            return self._episodes_due if self.has_begun else self._due_to_begin
        if self._size_of_last_order():
            return max(int(self._episode["due"]), self.now)
        return self.last_moment if self._ledger.open() else None

    @property
    def _due_to_begin(self) -> int:
        """Without a book the steps go by, so that the clock keeps up with a feed that begins late, or never."""
        start, step_us = int(self._order["start"]), int(self._rules["step_us"])
        if self._book.is_open or self.now < start:
            return start
        return min(self.now + step_us - (self.now - start) % step_us, self.last_moment)

    @property
    def _episodes_due(self) -> int:
        """What is held up waits for the end of its step, and is then given up."""
        due = int(self._episode["due"])
        return max(due, self._end_of_step) if due <= self.now and self._is_held_up else due

    @property
    def _is_held_up(self) -> bool:
        if self._episode["awaits"] == DECISION:
            return self.is_paused or self._ledger.is_in_doubt
        if self._episode["awaits"] != CANCELS_TO_ARRIVE:
            return False
        resting = self._resting
        return self._ledger.is_in_doubt or bool((resting["open"] > resting["keeps"] + self._dust).any())

    @property
    def _end_of_step(self) -> int:
        return int(_step_end(self._rules, self._order, self.step))

    @property
    def _resting(self) -> Records:
        return self._slot.children[: self._episode["n_resting"]]

    @property
    def _dust(self) -> float:
        return float(ROUNDING * self._order["lot"])

    def set_terms(self, order: Records, curve: Floats, max_child: float | None) -> None:
        self._slots.orders[:], self._slot = order, self._slot._replace(curve=np.ascontiguousarray(curve))
        # From then on no order leaves. The env's last one leaves a latency after the end.
        self.last_moment = int(self._order["end"] + self._rules["latency_us"] + self._grace_us)
        lot = self._order["lot"]
        self._max_child = math.floor(self._size(max_child) / lot + ROUNDING) * lot if max_child else math.inf

    def obey_new_terms(self) -> None:
        """Children that break them are cancelled at once. The rest holds from the next decision on."""
        if not self.has_begun:
            return
        episode = self._episode
        episode["take_until"] = episode["rest_until"] = 0.0  # they were decided on other terms
        if episode["awaits"] == STEP_TO_END:
            episode["due"] = self._end_of_step
        prices = [self._order["side"] * child.price / self._book.price_unit for child in self._ledger.open("limit")]
        is_over_the_cap = self._size(self._ledger.committed) > agent.most_allowed(self._slot) + self._dust
        if is_over_the_cap or max(prices, default=-math.inf) > self._order["signed_limit"] + ROUNDING:
            self.withdraw()

    def set_paused(self, is_paused: bool) -> None:
        self.is_paused = is_paused
        if is_paused:
            self.withdraw()
        self._catch_up()

    def _catch_up(self) -> None:
        """What was held up happens now at the earliest."""
        if self._episode["awaits"] in (DECISION, CANCELS_TO_ARRIVE):
            self._episode["due"] = max(self._episode["due"], self.now)

    def withdraw(self) -> None:
        """Cancel all that rests, and give up what was decided and is not yet sent."""
        self._cancel_all()
        self._episode["take_until"] = self._episode["rest_until"] = 0.0

    def _cancel_all(self) -> None:
        for child in self._ledger.open("limit"):
            self._ledger.cancel(child)
        self._episode["n_resting"] = self._episode["resting"] = 0

    def take_event(self) -> None:
        """The one that the book now holds."""
        if self.has_begun and not self.is_at_its_end:
            self._episode["event"] = -1
            _replay(self._feed, self._rules, self._slot, int(self._book.events["time"][0]))

    def forget_prices(self) -> None:
        """The book has another unit of prices now, or more levels."""
        if self.has_begun:
            self._begin()
            self.withdraw()
            self._episode["mid"] = exchange.mid_at(self._feed, 0, 0.0)

    def take_report(self, child: Child, newly_filled: float) -> None:
        if child.type != "limit":
            self._episode["recent_takes"] += self._size(newly_filled)
        if self._ledger.is_over(self._ledger.amount):  # the broker has filled what it had called gone
            self.withdraw()
        self._catch_up()
        self._follow_the_ledger()

    def advance(self, now: int) -> list[Instruction]:
        before, self.now = self.now, max(self.now, now)
        if before < (self.last_moment if self.is_at_its_end else self._end_of_step) <= self.now:
            self._ledger.repeat_cancels()
        if not self.has_begun and self.now >= self._order["start"] and self._book.is_open:
            self._begin()
            _open(self._feed, self._slot)
        sent: list[Instruction] = []
        while self.has_begun and self._ledger.remaining and not self.is_at_its_end and self._episodes_due <= self.now:
            sent += self._go_on()
        sent += self._ledger.send_cancels(as_stamp(self.now))
        # Cancels that leave now get the chance of an answer, so that the rest goes in one order.
        if self.is_at_its_end and not sent and self._episode["due"] <= self.now:
            while size := self._size_of_last_order():
                if not (last := self._take(self.now, size)):
                    break
                sent += last
        return sent

    def _begin(self) -> None:
        self._feed, self.has_begun = read_only_feed(self._book.events, self._book.levels, self._book.removals), True

    def _go_on(self) -> list[Instruction]:
        """One move of the episode."""
        awaits, due = self._episode["awaits"], int(self._episode["due"])
        self._book.reach(due)
        self._follow_the_ledger()
        if awaits == CANCELS_TO_ARRIVE:
            return self._ledger.send_cancels(as_stamp(due)) + self._send_orders(due)
        if awaits == DECISION:
            self._decide()
        elif awaits == STEP_TO_END:
            self._end_step(due)
        else:
            _advance(self._feed, self._rules, self._slot, due)
        if self._episode["awaits"] in (CANCELS_TO_ARRIVE, NOTHING) and self._episode["due"] > due:
            self._episode["due"] = self.now + self._rules["latency_us"]  # cancels leave now, however late this call is
        return self._ledger.send_cancels(as_stamp(due))

    def _follow_the_ledger(self) -> None:
        episode, ledger = self._episode, self._ledger
        for child in self._resting:
            child["open"] = min(child["open"], self._size(ledger[child["id"]].open))
        _drop_closed(self._slot)
        is_on_its_way = episode["awaits"] == ORDERS_TO_ARRIVE and episode["resting"]
        episode["resting"] = self._size(ledger[episode["n_sent"]].open) if is_on_its_way else 0.0
        episode["filled"] = self._size(ledger.committed) - self._resting["open"].sum() - episode["resting"]

    def _decide(self) -> None:
        slot, observation, mask = self._slot, self._slots.observations[0], self._slots.masks[0]
        if self.now >= self._end_of_step:  # acting on each step that was missed would send its shares many times
            _hold(slot)
        else:
            _observe(self._feed, self._rules, slot, observation, mask)
            _decide(self._feed, self._rules, slot, self._act(observation, mask))
        self._filled_at_decision = float(self._episode["filled"])
        _send_cancels(self._rules, slot)
        for child in self._resting:
            if child["keeps"] < child["open"]:
                self._ledger.cancel(self._ledger[child["id"]], self._shares(child["keeps"]))

    def _send_orders(self, due: int) -> list[Instruction]:
        episode = self._episode
        # Shares that an earlier step has given back meanwhile are for the next decision to place.
        filled = episode["filled"] = max(episode["filled"], self._filled_at_decision)
        episode["take_until"] = min(episode["take_until"], filled + self._max_child)
        held = max(episode["take_until"], filled) + self._resting["open"].sum()
        episode["rest_until"] = min(episode["rest_until"], held + self._max_child)
        if self.now >= self._end_of_step:
            episode["take_until"] = episode["rest_until"] = 0.0
        _advance(self._feed, self._rules, self._slot, due)
        sent = self._take(due, episode["taking"])
        rests = self._send(due, "limit", episode["signed_rest_price"], episode["resting"])
        episode["n_sent"], episode["resting"] = len(self._ledger.children), episode["resting"] if rests else 0.0
        return sent + rests

    def _end_step(self, due: int) -> None:
        self._episode["filled"] = self._size(self._ledger.filled)  # shares in flight must not end the episode
        _advance(self._feed, self._rules, self._slot, due)
        if self._episode["awaits"] != DECISION:
            self._cancel_all()
            self._episode["awaits"] = NOTHING

    def _size_of_last_order(self) -> float:
        """As in the env, what a last order leaves unfilled is not sent again. One that was rejected is."""
        if self.is_paused or self._ledger.is_in_doubt or self.now >= self.last_moment or not self._ledger.room:
            return 0.0
        last = [child for child in self._ledger.children if child.period == self.step]
        rejected = [child for child in last if child.type == "market" and not child.most][: TRIES - 1]
        given_up = sum(child.quantity - child.most for child in last if child not in rejected)
        self._episode["filled"] = self._size(self._ledger.committed + given_up)
        return float(min(_new_sizes(self._slot)[0], self._max_child))

    def _take(self, time: int, size: float) -> list[Instruction]:
        signed_price = self._episode["signed_take_price"]
        return self._send(time, "market" if math.isinf(signed_price) else "ioc", signed_price, size)

    def _send(self, time: int, kind: str, signed_price: float, size: float) -> list[Instruction]:
        if not size:
            return []
        price = math.nan if kind == "market" else float(in_units(abs(signed_price), self._book.price_unit))
        return self._ledger.send(as_stamp(time), kind, price, self._shares(size), self.step)

    def _size(self, shares: float) -> float:
        return round(shares / self._book.size_unit, _DECIMALS)

    def _shares(self, size: float) -> float:
        return round(float(in_units(size, self._book.size_unit)), _DECIMALS)

    def state(self) -> Json:
        own = {"now": self.now, "has_begun": self.has_begun, "filled_at_decision": self._filled_at_decision}
        return own | {"episode": self._episode, "resting": self._resting}

    def load(self, state: Json) -> None:
        self.now, self._filled_at_decision = state["now"], state["filled_at_decision"]
        self._slots.episodes[:] = as_records(state["episode"], EPISODE)
        self._resting[:] = as_records(state["resting"], CHILD)
        if state["has_begun"]:
            self._begin()


def as_stamp(time: int) -> pd.Timestamp:
    return pd.Timestamp(np.datetime64(time, "us"))
