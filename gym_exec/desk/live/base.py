"""What live orders on bars and in a book share: the broker's reports, the trader's controls, and saving."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

from gym_exec._arguments import above_zero, at_least_zero, refuse_unknown
from gym_exec._json import Json
from gym_exec.desk.live.ledger import Child, Ledger
from gym_exec.desk.live.policy import Policy
from gym_exec.desk.live.saves import damaged, read_state, write_state
from gym_exec.errors import ArgumentError, DataError, GymExecError, UsageError
from gym_exec.market.orders.tables import parse_order
from gym_exec.market.orders.terms import TERMS
from gym_exec.market.read.hints import ReadHints

NOT_GIVEN: Any = ...
_FIXED_TERMS = ("on_close", "order_id")  # with another of these it is another order

Answer = TypeVar("Answer")


class LiveOrder(ABC, Generic[Answer]):
    """A real order. Its filled shares and those in flight never pass its amount."""

    _env_id: ClassVar[str]
    _hints: ReadHints
    _zone: str | None  # the exchange's

    def __init__(self, amount: float, max_child: float | None) -> None:
        self._ledger, self._is_paused = Ledger(amount), False
        self._max_child = None if max_child is None else above_zero("max_child", max_child)
        self._priced = self._paid = 0.0  # the shares whose price was given, and their value

    @property
    @abstractmethod
    def order(self) -> dict[str, Any]:
        """Its present terms."""

    @property
    @abstractmethod
    def done(self) -> bool:
        """Whether the order is filled or its deadline has passed."""

    @property
    def remaining(self) -> float:
        """The shares that have not filled, with those in flight."""
        return self._ledger.remaining

    @property
    def in_flight(self) -> float:
        """The shares that were sent, and are neither filled nor confirmed gone."""
        return float(sum(self.open_children.values()))

    @property
    def open_children(self) -> dict[int, float]:
        """The shares in flight, by child id."""
        return {child.id: child.open for child in self._ledger.open()}

    @property
    def paused(self) -> bool:
        """Whether ``pause`` holds the order."""
        return self._is_paused

    @property
    def why_short(self) -> str | None:
        """Why it has ended short, or is held. None while it works, and once it is filled."""
        ledger = self._ledger
        if not (self.remaining and (self.done or self.paused or ledger.is_in_doubt)):
            return None
        reasons = []
        if ledger.is_in_doubt:
            doubted = [child.id for child in ledger.open() if child.is_in_doubt]
            reasons.append(f"Since the restore, the children {doubted} have not been accounted for with confirm().")
        elif self.in_flight:
            reasons.append(
                f"{self.in_flight:,.10g} are in flight, in the children {list(self.open_children)}. They could still "
                "fill, so they are not sent again until confirm() says that they are gone."
            )
        if self.paused:
            reasons.append("The order is paused.")
        elif self.done and ledger.room:
            bounds = self.order | {"max_child": self._max_child}
            terms = " and ".join(name for name in ("limit_price", "max_participation", "max_child") if bounds.get(name))
            within = f", within its {terms}" if terms else ""
            reasons.append(f"{ledger.room:,.10g} could not be traded by the deadline{within}.")
        return " ".join([f"{self.remaining:,.10g} shares are unfilled.", *reasons])

    def fill(self, child_id: int, quantity: float, *, fill_id: Any = None, price: float | None = None) -> None:
        """Report one fill of a child order.

        Args:
            child_id: That of the instruction.
            quantity: The fill's own shares, and not the child's total so far.
            fill_id: The broker's name for this fill. With it, a report that comes twice counts once.
            price: What it traded at.
        """
        child, quantity = self._ledger[child_id], above_zero("quantity", quantity)
        fill_id = None if fill_id is None else str(fill_id)
        price = None if price is None else above_zero("price", price)
        reported = child.reported
        news = self._ledger.fill(child, quantity, fill_id)
        self._add_price(child.reported - reported, price)
        self._note("fill", child_id=child.id, quantity=quantity, fill_id=fill_id, price=price)
        self._take_report(child, news)

    def confirm(self, child_id: int, open_quantity: float, *, filled: float | None = None) -> None:
        """Report how much of a child order can still fill.

        Args:
            child_id: That of the instruction.
            open_quantity: As the broker says. It is 0 once the child is cancelled, rejected or expired.
            filled: The child's total so far, by the same report. Without it, report the child's earlier fills first.
        """
        child, open_quantity = self._ledger[child_id], at_least_zero("open_quantity", open_quantity)
        filled = None if filled is None else at_least_zero("filled", filled)
        news = self._ledger.confirm(child, open_quantity, filled)
        self._note("confirm", child_id=child.id, open_quantity=open_quantity, filled=filled)
        self._take_report(child, news)

    def amend(
        self,
        *,
        amount: float = NOT_GIVEN,
        end: Any = NOT_GIVEN,
        limit_price: float | None = NOT_GIVEN,
        max_participation: float | None = NOT_GIVEN,
        max_child: float | None = NOT_GIVEN,
        **terms: Any,
    ) -> Answer:
        """Change the order. On bars it returns the new ``quantity``. A call that is refused changes nothing.

        ``amount`` is the new total, with what has filled. ``None`` lifts a term, or gives the ``end`` its default.
        ``max_child`` also limits the order for an auction, and what it holds back is sent later.
        """
        refuse_unknown("amend()", terms, [name for name in TERMS if name not in _FIXED_TERMS])
        given = {"amount": amount, "end": end, "limit_price": limit_price, "max_participation": max_participation}
        changes = {name: value for name, value in (given | terms).items() if value is not NOT_GIVEN}
        self._require_open()
        parsed = self._parsed({name: value for name, value in (self._terms() | changes).items() if value is not None})
        if self._terms()["side"] != ("buy" if parsed["side"] > 0 else "sell"):
            raise ArgumentError(f"amount must be above 0; got {amount!r}. To stop the order, call pause().")
        if "amount" in changes and self._ledger.is_over(parsed["amount"]):
            raise ArgumentError(
                f"amount={parsed['amount']:g} is the order's new total, and {self._ledger.committed:g} shares are "
                "filled or in flight. To free those in flight, call pause(), and confirm the cancels."
            )
        largest = self._max_child if max_child is NOT_GIVEN else max_child
        largest = None if largest is None else above_zero("max_child", largest)
        self._set_terms(parsed, largest)
        self._ledger.amount, self._max_child = parsed["amount"], largest
        # The call is noted as it was understood, which JSON can hold.
        self._note("amend", **{name: self.order.get(name) for name in changes}, max_child=largest)
        return self._answer()

    def pause(self) -> None:
        """Cancel what is open, and send nothing until ``resume``. Go on feeding the market's data and the reports."""
        self._require_open()
        self._set_paused(True)
        self._is_paused = True
        self._note("pause")

    def resume(self) -> Answer:
        """Go on after ``pause``, and make up the backlog. On bars it returns the new ``quantity``."""
        if self.paused:
            self._set_paused(False)
            self._is_paused = False
            self._note("resume")
        return self._answer()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to a file, whole or not at all. Call it after each change, before you send anything."""
        write_state(path, self._env_id, self._state())

    @classmethod
    def restore(cls, path: str | os.PathLike[str], policy: Policy, past_days: Any, **settings: Any) -> Self:
        """The order as ``save`` left it. The other arguments must be those that it was made with.

        It sends no new order until each of its ``open_children`` is accounted for.
        """
        saved = read_state(path, cls._env_id)
        if not saved.keys() >= {"order", "max_child"}:
            raise damaged(path)
        options = {"max_child": saved["max_child"], **saved.get("options", {}), **settings}
        live: Self = cls(policy, past_days, saved["order"], **options)  # type: ignore[call-arg, arg-type]
        try:
            difference = live._load(saved)
        except GymExecError:
            raise
        except (TypeError, KeyError, ValueError) as error:
            raise damaged(path) from error
        if difference:
            raise DataError(f"{path} was saved with {difference}. Give the same policy, past days and settings.")
        if saved["version"] > 1:  # the first version knew of no children
            live._doubt()
        return live

    def _terms(self) -> Json:
        """As a user would give them. An order for the close takes no start."""
        order = self.order
        return {name: value for name, value in order.items() if not (name == "start" and "on_close" in order)}

    def _parsed(self, order: Mapping[str, Any]) -> Json:
        """What a table of orders would pass over with a warning, such as an unknown column, a real order must not."""
        with warnings.catch_warnings(record=True) as remarks:
            warnings.simplefilter("always")
            parsed = parse_order(order, self._hints, zone=self._zone)
        if unused := [remark.message for remark in remarks if remark.category is UserWarning]:
            raise ArgumentError(f"A live order must obey all that it is given. Correct or leave out: {unused[0]}")
        return parsed

    def _add_price(self, shares: float, price: float | None) -> None:
        if price is not None:
            self._priced, self._paid = self._priced + shares, self._paid + shares * price

    def _require_open(self) -> None:
        if self.done:
            raise UsageError("The order is filled or past its deadline, so it cannot be changed. Start a new one.")

    def _doubt(self) -> None:
        self._ledger.doubt()

    def _note(self, call: str, /, **arguments: Any) -> None:
        """For an order that is restored by making its calls again."""

    @abstractmethod
    def _set_terms(self, parsed: Json, max_child: float | None) -> None:
        """Changes nothing if it refuses them."""

    @abstractmethod
    def _set_paused(self, is_paused: bool) -> None: ...

    @abstractmethod
    def _take_report(self, child: Child, newly_filled: float) -> None:
        """The ledger has it already."""

    @abstractmethod
    def _answer(self) -> Answer: ...

    @abstractmethod
    def _state(self) -> Json:
        """With the ``order``, ``max_child`` and any further ``options`` from which ``restore`` makes it again."""

    @abstractmethod
    def _load(self, saved: Json) -> str | None:
        """Returns what is otherwise than when it was saved, if anything is."""
