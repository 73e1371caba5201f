"""Work a real order one bar at a time."""

import copy
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arguments import as_list
from gym_exec._arrays import Records
from gym_exec._json import Json
from gym_exec.desk.live.bar_children import BarChildren
from gym_exec.desk.live.bar_feed import ClosedBar, FeedStamps, FeedValues, Place, longest_gap
from gym_exec.desk.live.base import NOT_GIVEN, LiveOrder
from gym_exec.desk.live.feed_checks import in_zone
from gym_exec.desk.live.ledger import Child, Instruction
from gym_exec.desk.live.open_day import OpenDay
from gym_exec.desk.live.policy import Folder, LivePolicy, Policy
from gym_exec.desk.live.progress import Progress, planned_shares, progress_of
from gym_exec.desk.live.working_order import WorkingOrder
from gym_exec.errors import ArgumentError, DataError, UsageError
from gym_exec.evaluation.trained_with import TrainedWith
from gym_exec.execution.envs.scenario import Scenario, market_of
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.records import ROUNDING
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.market.bars.features import is_folder
from gym_exec.market.bars.market import Market
from gym_exec.market.orders.on_bars import place_orders, window_texts
from gym_exec.market.orders.record import spell_out
from gym_exec.market.read.names import BARS, Vocabulary
from gym_exec.order_env import EXEC_ORDER
from gym_exec.order_env.user_functions import is_function

_SAVED_CALLS = ("update", "send", "fill", "confirm", "amend", "pause", "resume", "restore")
_SAME_STATE = 1e-4  # another machine's arithmetic may differ in the last digits


class LiveExecution(LiveOrder[float]):
    """Answers each closed bar, and what it filled, with the child order for the next bar.

    Feed it every bar of the day from the open, also those before the order's ``start``. If your broker may
    not have answered by the time that a bar closes, take the children from ``send``, and report on them with ``fill``
    and ``confirm``.

    Args:
        policy: A baseline's name, a run's folder, or a snapshot of ExecOrder-v0. The last two carry the env's settings.
        past_days: Earlier days' bars, in any form that ``bars=`` takes. 60 dates of the instruments that the policy was
            trained on give the same forecast as in training. Days from the order's date on are ignored.
        order: ``instrument``, ``date``, ``side``, ``amount``, and any other column of a table of orders.
        run: A run's folder. A baseline then has its settings, and is fitted and chosen as for its verdict.
        max_child: The most shares in one child order.
        plan: What ``progress`` compares with: a result of ``gym_exec.plan``, or its folder, which amendments leave as
            it is. By default, the volume forecast on the order's present terms.
        reward_wrappers: The names of wrappers of your own, used in training, that changed only the reward.
        **settings: Arguments of ExecOrder-v0 that differ from training, your own observation functions, and hints for
            reading ``past_days``. ``slicing="participation"`` says that your router can follow a ``rate``.
    """

    _env_id = EXEC_ORDER

    def __init__(
        self,
        policy: Policy,
        past_days: Any,
        order: Mapping[str, Any],
        *,
        run: Folder = None,
        max_child: float | None = None,
        plan: Any = None,
        reward_wrappers: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        if past_days is None:
            raise ArgumentError("past_days must be bars: a file, a folder, a store or a DataFrame.")
        opened = LivePolicy(ExecOrderProblem, policy, run, settings, reward_wrappers, bars=past_days)
        rules: Settings = opened.settings
        past = market_of(rules)
        self._hints, self._zone = rules.market_options.hints, past.timezone
        parsed = self._parsed(order)
        super().__init__(parsed["amount"], max_child)
        self._day = _open_day(past, parsed, rules, opened.trained)
        today = self._day.market
        names = Vocabulary(BARS, self._hints)
        self._feed, self._stamps = FeedValues(today, as_list(rules.features), names), FeedStamps(today, names)
        self._wants_all_columns = any(map(is_function, as_list(rules.observations)))
        self._cutoff_s = rules.cutoff_s
        placed, date = self._placed(parsed), int(today.days["date"][1])
        self._longest_gap = longest_gap(past, today.instruments[0], date)
        decider = opened.decider(lambda: ExecOrderProblem(replace(rules, orders=None), past), date)
        # With a rate, ``quantity`` is all that is open. So only someone who named participation is given one.
        takes_rates = opened.named.get("slicing") == "participation" or opened.trained.has_earlier_defaults
        self._work = WorkingOrder(Scenario(today, rules), self._day, decider, placed, takes_rates=takes_rates)
        self._work.set_terms(placed, self._max_child)
        self._children, self._uses_send = BarChildren(self._ledger, today.n_bars), False
        self._plan = None if plan is None else planned_shares(plan, today, placed[0])
        self._saved: Json = {"order": self._terms(), "max_child": self._max_child, "calls": []}
        self._warned: set[str] = set()
        self._is_replaying = False

    @property
    def quantity(self) -> float:
        """The shares to send in the bar that starts at ``next_bar``. With a ``rate``, the most to send."""
        return 0.0 if self.done else self._children.quantity(self._work)

    @property
    def rate(self) -> float | None:
        """The share of the coming bar's volume to take, if you named ``slicing="participation"``. Otherwise None."""
        return self._work.rate

    @property
    def auction_quantity(self) -> float:
        """The shares that should now be resting in the closing auction, in all."""
        return self._work.auction_quantity

    @property
    def in_auction(self) -> bool:
        """Whether only the auction's own bar is still to come. ``quantity`` then repeats ``auction_quantity``."""
        return self._work.in_auction

    @property
    def done(self) -> bool:
        """Whether the order is filled or its deadline has passed."""
        return self._work.done or not self.remaining

    @property
    def next_bar(self) -> pd.Timestamp | None:
        """When the coming bar starts, in exchange time; for the auction, the close. None once done."""
        return None if self.done else self._stamps.starts[self._work.bar]

    @property
    def order(self) -> dict[str, Any]:
        """Its present terms. Your router must keep to ``max_participation`` and ``limit_price``, where they are set."""
        market, placed = self._day.market, self._work.placed[0]
        return spell_out(market, placed, window_texts(market, placed))

    @property
    def progress(self) -> Progress:
        """The cost so far, and the lag against the plan."""
        average = self._paid / self._priced if self._priced else math.nan
        return progress_of(self._work, self._children.fills(), average, self._plan)

    def update(
        self,
        bar: Mapping[str, Any] | None,
        filled: float = NOT_GIVEN,
        *,
        market: Mapping[str, float] | None = None,
        price: float | None = None,
        stamp: Any = None,
    ) -> float:
        """Take a bar that has closed, and return the next ``quantity``. A call that is refused changes nothing.

        Args:
            bar: Its ``close`` and ``volume``, and the other columns that the past days have. ``None`` for a bar
                without trades.
            filled: All the shares of this order that it filled: the rest of its child must be gone. Leave it out if
                you use ``send``.
            market: The other instruments' volumes in this bar, for a policy with ``observations=["market"]``.
            price: The average price of those shares.
            stamp: The bar's stamp, unless it has a ``datetime`` itself. Without either, it is the bar at ``next_bar``.
        """
        if filled is NOT_GIVEN and not self._uses_send and self.quantity:
            raise ArgumentError("Say what the bar filled, with filled=. Or take its child order from send().")
        closed = self._feed.read(bar, filled, price)
        if closed.filled and self._uses_send:
            raise ArgumentError("The children of send() are reported with fill() and confirm(). Leave out filled=.")
        moment = self._stamps.read(bar, stamp)
        if self.done:
            self._require_nothing_new(closed, moment)
        elif moment is None:
            self._take(closed, market, Place(self._work.bar, self.in_auction))
        elif self._stamps.is_copy_of_next_bar(moment, closed.filled, self._work.bar):
            if moment in self._stamps.filled:  # it was taken for the opening auction, so its bar only has to close
                closed, market = ClosedBar(bar, values={}, filled=0.0, price=None), {}
            self._take(closed, market, self._stamps.place(moment, is_copy_of_next_bar=True))
        else:
            place = self._stamps.place(moment)
            if not self._is_passed_over(place, moment, closed.filled):
                self._take(closed, market, place)
        return self.quantity

    def send(self) -> list[Instruction]:
        """The child orders and cancels to send now, which count as in flight from here on.

        Call it after each ``update``, report or change, also once the order is done. It gives nothing twice.
        """
        was_in_use, self._uses_send = self._uses_send, True
        sent = self._children.send(self._work, self._stamps.starts[self._work.bar])
        if sent or not was_in_use:
            self._note("send")
        return sent

    def _set_terms(self, parsed: Json, max_child: float | None) -> None:
        with self._changing() as work:
            work.set_terms(self._placed(parsed), max_child)
        self._children.withdraw(work)

    def _set_paused(self, is_paused: bool) -> None:
        with self._changing() as work:
            work.is_paused = is_paused
            if not is_paused:
                work.decide()
        self._children.withdraw(work)

    def _take_report(self, child: Child, newly_filled: float) -> None:
        with self._changing() as work:
            self._children.revise(work)

    def _answer(self) -> float:
        return self.quantity

    def _doubt(self) -> None:
        if not self._uses_send and not self.in_auction:
            self._children.assume_sent(self._work, self._stamps.starts[self._work.bar])
        super()._doubt()
        self._note("restore")

    def _note(self, call: str, /, **arguments: Any) -> None:
        self._saved["calls"].append([call, arguments])

    def _state(self) -> Json:
        return self._saved | {
            "plan": self._plan,
            "stamps_are_starts": self._stamps.are_starts,
            "state": self._figures(),
        }

    def _load(self, saved: Json) -> str | None:
        """Make every saved call again, without its warnings and its doubts of the feed."""
        self._stamps.are_starts = saved["stamps_are_starts"]
        if saved["plan"] is not None:
            self._plan = np.array(saved["plan"], float)
        self._is_replaying = True
        for name, arguments in saved["calls"]:
            if name not in _SAVED_CALLS or not isinstance(arguments, dict):
                raise KeyError(name)
            if stamp := arguments.get("stamp"):  # it is in exchange time, which need not be the feed's
                arguments["stamp"] = in_zone(pd.Timestamp(str(stamp)), self._zone)
            getattr(self, "_doubt" if name == "restore" else name)(**arguments)
        self._is_replaying = False
        now, then = self._figures(), saved["state"]
        for key in now.keys() if saved["version"] > 1 else now.keys() - {"in_flight"}:
            if not math.isclose(now[key], then[key], rel_tol=_SAME_STATE, abs_tol=1e-6):
                return f"{key}={then[key]:g}, but its bars and fills now lead to {now[key]:g}"
        return None

    def _placed(self, parsed: Mapping[str, Any]) -> Records:
        return place_orders(self._day.market, {key: [value] for key, value in parsed.items()}, cutoff_s=self._cutoff_s)

    def _figures(self) -> dict[str, float]:
        names = ("quantity", "auction_quantity", "remaining", "in_flight")
        return {name: getattr(self, name) for name in names} | {"rate": min(self.rate or 0, 1), "bar": self._work.bar}

    @contextmanager
    def _changing(self) -> Iterator[WorkingOrder]:
        """A copy of the order, which takes its place unless something fails, such as a user's own function."""
        work = copy.copy(self._work)
        with self._day.undone_on_error():
            yield work
        self._work = work

    def _warn(self, message: str, *, once: str | None = None) -> None:
        """``once`` names a topic on which one warning is enough."""
        if not self._is_replaying and once not in self._warned:
            warnings.warn(message, stacklevel=4)  # the caller of update
        if once:
            self._warned.add(once)

    def _take(self, closed: ClosedBar, market: Mapping[str, float] | None, place: Place) -> None:
        """Write a bar and its fill into the day, and save the call."""
        self._require_no_wild_gap(place)
        if not self._uses_send:
            closed = closed._replace(filled=self._children.filled_in(closed))
        others = {} if place.is_outside else self._feed.other_volumes(market)
        remarks = list(self._oddities(closed, place))
        if not self._feed.believes(closed, place.bar, is_proven=self._is_replaying):
            remarks.append(("A bar's price or volume is far from the market's, so it counts as empty.", None))
            closed = closed._replace(values={})
        with self._changing() as work:
            if self._uses_send:
                self._children.revise(work, with_this_bar=True)
            bar = work.take_bar(place, closed, others)
            for message, topic in remarks:
                self._warn(message, once=topic)
        if not self._uses_send:
            self._children.settle(closed.filled, bar)
        self._add_price(closed.filled, closed.price)
        self._ledger.repeat_cancels()
        self._stamps.note_taken(place, closed.filled)
        signals = dict.fromkeys(self._feed.signals)  # a bar must name them, even where they are unknown
        values, stamp = signals | closed.values if closed.values else None, place.stamp and str(place.stamp)
        self._note("update", bar=values, filled=closed.filled, market=others, price=closed.price, stamp=stamp)

    def _require_no_wild_gap(self, place: Place) -> None:
        if (gap := place.bar - self._work.bar) > self._longest_gap and not self._is_replaying:
            raise ArgumentError(
                f"The bar stamped {place.stamp} would skip {gap} bars from {self.next_bar}. Check its stamp and its "
                "time zone. If those bars really had no trades, pass None for each of them first."
            )

    def _require_nothing_new(self, closed: ClosedBar, stamp: pd.Timestamp | None) -> None:
        """An order that is done ignores the rest of the day's stamped bars, unless they bring a fill."""
        if stamp is None and self._uses_send:  # a report may have finished it during this bar
            return
        if stamp is None or self._stamps.has_new_fill(stamp, closed.filled):
            raise UsageError("The order is filled or past its deadline, so it takes no more bars.")
        self._stamps.place(stamp)  # which refuses a bar of another day

    def _is_passed_over(self, place: Place, stamp: pd.Timestamp, filled: float) -> bool:
        """Whether a stamped bar is one that cannot move the clock."""
        is_repeat = stamp in self._stamps.filled or 0 <= place.bar < self._work.bar
        if not (is_repeat or place.is_outside):
            return False
        what = "has been passed already" if is_repeat else f"is outside the trading hours, {self._day.market.hours}"
        if self._stamps.has_new_fill(stamp, filled):
            raise ArgumentError(
                f"The bar stamped {stamp} {what}, but filled={filled:g} is new. The bar that is due starts at "
                f"{self.next_bar}. Check the stamps' time zone, and report a late fill with that bar."
            )
        message = f"The bar stamped {stamp} {what}, and is ignored."
        if is_repeat:
            self._warn(message)
        else:
            self._warn(f"{message} So are all such bars. If it should count, check the time zone.", once="outside")
        self._stamps.ignored.add(stamp)
        ends_the_day = place.is_outside and place.bar >= 0 and place.is_last
        return is_repeat or not ends_the_day

    def _oddities(self, closed: ClosedBar, place: Place) -> Iterator[tuple[str, str | None]]:
        """Warnings on a bar that is being taken, each with its topic if once is enough."""
        work, order = self._work, self._work.order
        filled, price, volume = closed.filled, closed.price, closed.values.get("volume", 0.0)
        if place.is_copy_of_next_bar:
            yield "The past days' stamps are not their bars' starts, but these are taken to be.", None
        if filled > volume:
            yield f"filled={filled:g} is more than the bar's whole volume, {volume:g}. It counts all the same.", None
        if filled and place.bar >= order["end_bar"] and not (place.is_auction and work.has_auction):
            yield f"filled={filled:g} comes after the order's deadline. It counts all the same.", None
        if price is not None and order["side"] * (price - order["limit_price"]) > ROUNDING * price:
            yield f"price={price:g} is beyond the order's limit of {order['limit_price']:g}.", None
        if self._wants_all_columns and (lacking := ", ".join(self._feed.lacking(closed))):
            yield f"The bar lacks {lacking}, which your observation function had in training.", lacking


def _open_day(past: Market, order: Mapping[str, Any], settings: Settings, trained: TrainedWith) -> OpenDay:
    if any(is_folder(feature, past) for feature in as_list(settings.features)):
        raise ArgumentError("This policy reads folders of features, which cannot be fed live. Use columns of bars.")
    if (seconds := trained.data.get("bar_seconds", past.bar_seconds)) != past.bar_seconds:
        raise ArgumentError(f"The policy was trained on bars of {seconds} s, not {past.bar_seconds} s. Resample them.")
    date, instruments = int(np.datetime64(order["date"], "D").astype(np.int64)), [order["instrument"]]
    if "market" in as_list(settings.observations):
        codes = np.unique(past.days["instrument"][past.days["date"] < date])
        instruments = list(dict.fromkeys([*instruments, *(past.instruments[code] for code in codes)]))
    day = OpenDay(past, date, instruments, settings.market_options)
    for sentence in day.warnings():
        warnings.warn(sentence, stacklevel=3)
    if past.auction is None and order["on_close"]:
        raise DataError(
            "The order is for the close, but the past days show no closing auction apart. Give days that do, or a "
            "start and an end in place of on_close."
        )
    if past.auction is None and settings.auction == "separate":
        warnings.warn("The past days show no closing auction apart, so nothing is sent to one.", stacklevel=3)
    return day
