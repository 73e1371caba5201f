"""The child orders of a live order, and the one rule that keeps it from trading too much.

Each child has a ``most``: the shares that it may end up with. ``send`` never lets their sum pass the order's amount,
and only the broker's word lowers one. So a report that is late, repeated or lost can only leave the order short.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from gym_exec._json import Json
from gym_exec.errors import ArgumentError

TRIES = 3  # of an order that the broker rejects
_ROUNDING = 1e-9


class Instruction(NamedTuple):
    """Something to send to the broker. In a book it is a row of the env's ``child_orders()``."""

    datetime: pd.Timestamp
    child_id: int
    type: str
    """``"cancel"``; in a book ``"limit"``, ``"ioc"`` or ``"market"``; on bars ``"slice"`` or ``"auction"``."""
    price: float
    """The worst that it may trade at, or NaN for any."""
    quantity: float
    """For a cancel, the most of that child that stays open: 0 cancels it all."""


@dataclass(eq=False)
class Child:
    id: int
    type: str
    price: float
    quantity: float
    period: int  # the bar or the step that it was sent in
    most: float  # filled, and in flight
    filled: float = 0.0
    reported: float = 0.0  # in single fills; the broker's total may be ahead of them
    fill_ids: list[str] = field(default_factory=list)
    keeps: float = math.inf  # the most that we want to stay open
    is_cancel_sent: bool = False
    is_in_doubt: bool = False  # open at a crash, and not heard of since

    @property
    def open(self) -> float:
        left = self.most - self.filled
        return left if left > _ROUNDING * self.quantity else 0.0

    @property
    def awaits_cancel(self) -> bool:
        return self.open > self.keeps + _ROUNDING * self.quantity


class Ledger:
    def __init__(self, amount: float) -> None:
        self.amount, self.children = amount, list[Child]()
        self._has_confirms = False

    @property
    def filled(self) -> float:
        return math.fsum([child.filled for child in self.children])

    @property
    def committed(self) -> float:
        """Filled, and in flight."""
        return math.fsum([child.most for child in self.children])

    @property
    def remaining(self) -> float:
        return self._beyond_rounding(self.amount - self.filled)

    @property
    def room(self) -> float:
        """What may still be sent."""
        return self._beyond_rounding(self.amount - self.committed)

    def is_over(self, amount: float) -> bool:
        return self._beyond_rounding(self.committed - amount) > 0

    def _beyond_rounding(self, shares: float) -> float:
        return shares if shares > _ROUNDING * self.amount else 0.0

    def open(self, kind: str | None = None) -> list[Child]:
        """The children that can still fill, of one type or of all."""
        return [child for child in self.children if child.open and kind in (None, child.type)]

    @property
    def is_in_doubt(self) -> bool:
        return any(child.is_in_doubt and child.open for child in self.children)

    def send(self, time: pd.Timestamp, kind: str, price: float, quantity: float, period: int) -> list[Instruction]:
        """A new child, if there is room for one, and no larger than that room."""
        if quantity > (room := self.room) + _ROUNDING * self.amount:
            quantity = room
        if self.is_in_doubt or not self._beyond_rounding(quantity):
            return []
        self.children.append(child := Child(len(self.children) + 1, kind, price, quantity, period, most=quantity))
        return [Instruction(time, child.id, kind, price, quantity)]

    def add_finished(self, kind: str, filled: float, period: int) -> None:
        """A child that the caller sent by itself, and tells of once it is over."""
        self.children.append(Child(len(self.children) + 1, kind, math.nan, filled, period, filled, filled, filled))

    def fill(self, child: Child, quantity: float, fill_id: str | None) -> float:
        """Returns the shares that were news."""
        if fill_id in child.fill_ids:
            return 0.0
        if self._beyond_rounding(child.reported + quantity - child.quantity):
            raise ArgumentError(
                f"Child {child.id} has {child.quantity - child.reported:g} shares unfilled, so {quantity:g} cannot "
                "have filled. If a fill may be reported twice, pass its fill_id."
            )
        child.reported += quantity
        if fill_id is not None:
            child.fill_ids.append(fill_id)
        return self._count(child, child.reported)

    def confirm(self, child: Child, open_quantity: float, filled: float | None) -> float:
        """Returns the shares that it newly shows to have filled."""
        if self._beyond_rounding(max(open_quantity, filled or 0.0) - child.quantity):
            raise ArgumentError(f"Child {child.id} was for {child.quantity:g} shares. No more can be open or filled.")
        child.most = min(child.most, (child.filled if filled is None else filled) + open_quantity)
        if child.is_in_doubt:  # a cancel may have been saved, and never sent
            child.is_in_doubt = child.is_cancel_sent = False
        self._has_confirms = True
        return self._count(child, filled or 0.0)

    def _count(self, child: Child, total: float) -> float:
        before, child.filled = child.filled, max(child.filled, total)
        child.most = max(child.most, child.filled)  # a fill counts, even if the broker had called those shares gone
        return child.filled - before

    def __getitem__(self, child_id: Any) -> Child:
        if isinstance(child_id, bool) or child_id not in range(1, len(self.children) + 1):
            raise ArgumentError(
                f"There is no child order {child_id!r:.80}. The ids so far run up to {len(self.children)}."
            )
        return self.children[int(child_id) - 1]

    def cancel(self, child: Child, keeps: float = 0.0) -> None:
        """It frees nothing: the shares stay in flight until the broker confirms it."""
        if keeps < child.keeps:
            child.keeps, child.is_cancel_sent = keeps, False

    def repeat_cancels(self) -> None:
        """Those without an answer may be lost. A caller that has never confirmed one would get them for ever."""
        for child in self.children:
            if self._has_confirms and not child.is_in_doubt:
                child.is_cancel_sent = False

    def unsent_cancels(self) -> Iterator[Child]:
        return (child for child in self.children if not child.is_cancel_sent and child.awaits_cancel)

    def send_cancels(self, time: pd.Timestamp) -> list[Instruction]:
        children = list(self.unsent_cancels())
        for child in children:
            child.is_cancel_sent = True
        return [Instruction(time, child.id, "cancel", child.price, child.keeps) for child in children]

    def doubt(self) -> None:
        for child in self.open():
            child.is_in_doubt = True

    def state(self) -> Json:
        return {"has_confirms": self._has_confirms, "children": [vars(child) for child in self.children]}

    def load(self, state: Json) -> None:
        self._has_confirms = state["has_confirms"]
        self.children = [
            Child(**child | {name: float(child[name]) for name in ("price", "keeps")}) for child in state["children"]
        ]
