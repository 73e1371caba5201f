"""Work a real order with a trained policy, one bar at a time."""

import copy
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd

from gym_exec._arguments import above_zero
from gym_exec.errors import ArgumentError, DataError, UsageError
from gym_exec.evaluation.contract import TrainedWith
from gym_exec.evaluation.predictor import Predictor
from gym_exec.execution.desk.feed import Feed, Place, number
from gym_exec.execution.desk.journal import Json, damaged, read_journal, write_journal
from gym_exec.execution.desk.open_day import OpenDay
from gym_exec.execution.desk.policy_settings import require_fit_for_live, settings_for
from gym_exec.execution.desk.progress import Progress, planned_shares, progress_of
from gym_exec.execution.desk.working_order import WorkingOrder
from gym_exec.execution.envs.scenario import Scenario, market_of
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.records import ROUNDING, Records
from gym_exec.market.features import is_folder
from gym_exec.market.market import Market, clock_text, date_text
from gym_exec.market.orders import place_orders
from gym_exec.market.readers import parse_order
from gym_exec.order_env.settings import as_list
from gym_exec.order_env.user_functions import is_function
from gym_exec.snapshots.runtime import Snapshot, load_snapshot

_UNCHANGED: Any = ...
_LONGEST_GAP = 0.1  # of the day; shorter ones are everyday in a thin stock
_SAME_STATE = 1e-4  # another machine's arithmetic may differ in the last digits


class LiveExecution:
    """Answers each closed bar, and what it filled, with the child order for the next bar.

    Feed it every bar of the day from the open, also those before the order's ``start``.

    Args:
        snapshot: One that was trained on ExecOrder-v0, or its path. It carries the env's settings.
        past_days: Earlier days' bars, in any form that ``bars=`` takes. 60 dates of the instruments that the policy was
            trained on give the same forecast as in training. Days from the order's date on are ignored.
        order: ``instrument``, ``date``, ``side``, ``amount``, and any other column of a table of orders.
        max_child: The most shares in one child order.
        plan: What ``progress`` compares with: a result of ``gym_exec.plan``, or its folder. By default the forecast.
        reward_wrappers: The names of wrappers of your own, used in training, that changed only the reward.
        **settings: Arguments of ExecOrder-v0 that differ from training, your own observation functions, and hints for
            reading ``past_days``.
    """

    def __init__(
        self,
        snapshot: Snapshot | str | os.PathLike[str],
        past_days: Any,
        order: Mapping[str, Any],
        *,
        max_child: float | None = None,
        plan: Any = None,
        reward_wrappers: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        policy = snapshot if isinstance(snapshot, Snapshot) else load_snapshot(snapshot)
        if past_days is None:
            raise ArgumentError("past_days must be bars: a file, a folder, a store or a DataFrame.")
        trained = TrainedWith.of(policy)
        require_fit_for_live(trained, as_list(reward_wrappers))
        rules = Settings.from_kwargs(**settings_for(trained, settings, needs_costs=False) | {"bars": past_days})
        trained.require_interface("snapshot", rules)
        past, self._hints = market_of(rules), rules.market_options.hints
        parsed = parse_order(order, self._hints, zone=past.timezone)
        self._day = _open_day(past, parsed, rules, trained)
        today = self._day.market
        self._feed = Feed(today, as_list(rules.features), self._hints.timezone)
        self._wants_all_columns = any(map(is_function, as_list(rules.observations)))
        placed = place_orders(today, {key: [value] for key, value in parsed.items()})
        self._work = WorkingOrder(Scenario(today, rules), self._day, Predictor("the snapshot", policy), placed)
        self._set_max_child(self._work, max_child)
        self._work.decide()
        self._plan = None if plan is None else planned_shares(plan, today, placed[0])
        self._journal: Json = {"order": self.order, "max_child": max_child and float(max_child), "calls": []}
        self._filled_by_stamp: dict[pd.Timestamp, float] = {}
        self._stamps_are_starts: bool | None = None  # until a stamped bar has been taken
        self._warned: set[str] = set()
        self._is_replaying = False

    @property
    def quantity(self) -> float:
        """The shares to send in the bar that starts at ``next_bar``. With a ``rate``, the most to send."""
        return self._work.quantity

    @property
    def rate(self) -> float | None:
        """Under ``slicing="participation"``, the share of the coming bar's volume to take. Otherwise None."""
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
    def remaining(self) -> float:
        """The shares still open, with those in the auction."""
        return self._work.remaining

    @property
    def paused(self) -> bool:
        """Whether ``pause`` holds the order."""
        return self._work.is_paused

    @property
    def done(self) -> bool:
        """Whether the order is filled or its deadline has passed."""
        return self._work.done

    @property
    def next_bar(self) -> pd.Timestamp | None:
        """When the coming bar starts, in exchange time; for the auction, the close. None once done."""
        if self.done:
            return None
        market, bar = self._day.market, self._work.bar - self.in_auction
        length = int(market.hours.bar_ends[bar] - market.bar_starts[bar])
        start: np.datetime64 = market.stamps(1)[bar] + np.timedelta64(length * self.in_auction, "s")
        return pd.Timestamp(start)

    @property
    def order(self) -> dict[str, Any]:
        """Its present terms. Your router must keep to ``max_participation`` and ``limit_price``, where they are set."""
        market, placed = self._day.market, self._work.placed[0]
        terms = {
            "instrument": market.instruments[0],
            "date": date_text(market.days["date"][1]),
            "side": "buy" if placed["side"] > 0 else "sell",
            "amount": float(placed["amount"]),
            "start": clock_text(market.bar_starts[placed["first_bar"]]),
            "end": clock_text(market.hours.bar_ends[placed["end_bar"] - 1]),
        }
        terms |= {name: float(placed[name]) for name in ("limit_price", "max_participation") if placed[name] > 0}
        terms |= {"order_id": placed["order_id"]} if placed["order_id"] else {}
        return terms | ({"on_close": True} if placed["on_close"] else {})

    @property
    def progress(self) -> Progress:
        """The cost so far, and the lag against the plan."""
        return progress_of(self._work, self._plan)

    def update(
        self,
        bar: Mapping[str, Any] | None,
        filled: float,
        *,
        market: Mapping[str, float] | None = None,
        price: float | None = None,
        stamp: Any = None,
    ) -> float:
        """Take a bar that has closed, and return the next ``quantity``. A call that is refused changes nothing.

        Args:
            bar: Its ``close`` and ``volume``, and the other columns that the past days have. ``None`` for a bar
                without trades.
            filled: The shares of this order that it filled.
            market: The other instruments' volumes in this bar, for a policy with ``observations=["market"]``.
            price: The average price of those shares.
            stamp: The bar's stamp, unless it has a ``datetime`` itself. Without either, it is the bar at ``next_bar``.
        """
        values, filled = self._feed.values(bar), number("filled", filled)
        price = None if price is None or not filled else number("price", price, above_zero)
        moment = self._feed.stamp(bar, stamp)
        if self.done and (moment is None or filled not in (0, self._filled_by_stamp.get(moment))):
            raise UsageError("The order is filled or past its deadline, so it takes no more bars.")
        place, are_starts = self._locate(moment, filled)
        if self.done or self._is_passed_over(place, moment, filled):
            return self.quantity
        others = {} if place.is_outside else self._feed.other_volumes(market)
        call: Json = {"bar": values or None, "filled": filled, "market": others, "price": price}
        if values:
            call["bar"] = dict.fromkeys(as_list(self._work.scenario.settings.features)) | values
        call["stamp"] = None if moment is None else str(moment)
        with self._changing("update", call) as work:
            self._take(work, place, values, others, filled, price)
            self._warn_of_oddities(bar, values, place, filled, price)
        if moment is not None:
            self._filled_by_stamp[moment], self._stamps_are_starts = filled, are_starts
        return self.quantity

    def amend(
        self,
        *,
        amount: float = _UNCHANGED,
        end: Any = _UNCHANGED,
        limit_price: float | None = _UNCHANGED,
        max_participation: float | None = _UNCHANGED,
        max_child: float | None = _UNCHANGED,
    ) -> float:
        """Change the order from the coming bar on, and return the new ``quantity``.

        ``amount`` is the new total, with what has filled. ``None`` lifts a limit, or moves the ``end`` to the close.
        """
        given = {"amount": amount, "end": end, "limit_price": limit_price, "max_participation": max_participation}
        changes = {name: value for name, value in given.items() if value is not _UNCHANGED}
        self._require_open()
        terms = {name: value for name, value in (self.order | changes).items() if value is not None}
        parsed = parse_order(terms, self._hints, zone=self._day.market.timezone)
        placed = place_orders(self._day.market, {key: [value] for key, value in parsed.items()})
        self._require_possible(placed)
        call: Json = {}
        with self._changing("amend", call) as work:
            work.placed = placed
            limit = None if math.isinf(work.max_child) else work.max_child
            self._set_max_child(work, limit if max_child is _UNCHANGED else max_child)
            work.decide()
        call |= {name: self.order.get(name) for name in changes}
        call |= {} if max_child is _UNCHANGED else {"max_child": max_child and float(max_child)}
        return self.quantity

    def pause(self) -> None:
        """Send nothing until ``resume``. Go on feeding bars. What is committed to a separate auction stays there."""
        self._require_open()
        with self._changing("pause", {}) as work:
            work.is_paused = True

    def resume(self) -> float:
        """Go on after ``pause``, and return the new ``quantity``. The policy decides how to make up the backlog."""
        if self.paused:
            with self._changing("resume", {}) as work:
                work.is_paused = False
                work.decide()
        return self.quantity

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to a file, whole or not at all. Call it after each change, before you send anything."""
        plan = None if self._plan is None else self._plan.tolist()
        now = {"plan": plan, "stamps_are_starts": self._stamps_are_starts, "state": self._state()}
        write_journal(path, self._journal | now)

    @classmethod
    def restore(
        cls, path: str | os.PathLike[str], snapshot: Snapshot | str | os.PathLike[str], past_days: Any, **settings: Any
    ) -> Self:
        """The order as ``save`` left it. The other arguments must be those that it was made with."""
        saved = read_journal(path)
        live = cls(snapshot, past_days, saved["order"], **{"max_child": saved["max_child"]} | settings)
        live._is_replaying, live._stamps_are_starts = True, saved["stamps_are_starts"]
        try:
            live._plan = live._plan if saved["plan"] is None else np.array(saved["plan"], float)
            for name, arguments in saved["calls"]:
                stamp = arguments.get("stamp") and live._feed.as_written(pd.Timestamp(arguments["stamp"]))
                getattr(live, name)(**arguments | ({"stamp": stamp} if stamp else {}))
            now, then = live._state(), saved["state"]
            differing = [key for key in now if not math.isclose(now[key], then[key], rel_tol=_SAME_STATE, abs_tol=1e-6)]
        except (TypeError, KeyError) as error:
            raise damaged(path) from error
        for key in differing:
            raise DataError(
                f"{path} was saved with {key}={then[key]:g}, but its bars and fills now lead to {now[key]:g}. Give the "
                "same snapshot, past days and settings as before."
            )
        live._is_replaying = False
        return live

    def _state(self) -> dict[str, float]:
        names = ("quantity", "auction_quantity", "remaining")
        return {name: getattr(self, name) for name in names} | {"rate": min(self.rate or 0, 1), "bar": self._work.bar}

    @contextmanager
    def _changing(self, name: str, arguments: Json) -> Iterator[WorkingOrder]:
        """A copy of the order, which takes its place unless something fails, such as a user's own function."""
        work = copy.copy(self._work)
        with self._day.undone_on_error():
            yield work
        self._work = work
        self._journal["calls"].append([name, arguments])

    def _warn(self, message: str, *, once: str | None = None) -> None:
        if not self._is_replaying and once not in self._warned:
            warnings.warn(message, stacklevel=4)
        self._warned |= {once} if once else set()

    def _locate(self, moment: pd.Timestamp | None, filled: float) -> tuple[Place, bool]:
        """The bar's place, and whether its stamp is its start although those of the past days are not."""
        if moment is None:
            return Place(self._work.bar, self.in_auction), False
        offset = pd.Timedelta(seconds=self._day.market.hours.stamp_offset)
        are_starts = bool(self._stamps_are_starts)
        if self._stamps_are_starts is None and offset and moment == self.next_bar:
            # By the vendor's labels this bar is over. With a fill, or sent again, it can only be the one that is due.
            is_over = self._feed.place(moment).bar < self._work.bar
            are_starts = is_over and bool(filled or f"passed {moment}" in self._warned)
            if are_starts:
                self._warn("The past days' stamps are not their bars' starts, but these are taken to be.")
        return self._feed.place(moment + offset if are_starts else moment), are_starts

    def _is_passed_over(self, place: Place, moment: pd.Timestamp | None, filled: float) -> bool:
        """Whether a stamped bar is one that cannot move the clock."""
        ends_the_day = place.is_outside and place.bar >= 0 and place.is_last
        is_repeat = moment in self._filled_by_stamp or 0 <= place.bar < self._work.bar
        if moment is None or not (is_repeat or place.is_outside):
            return False
        what = "has been passed already" if is_repeat else f"is outside the trading hours, {self._day.market.hours}"
        if filled not in (0, self._filled_by_stamp.get(moment)):
            raise ArgumentError(
                f"The bar stamped {moment} {what}, but filled={filled:g} is new. The bar that is due starts at "
                f"{self.next_bar}. Check the stamps' time zone, and report a late fill with that bar."
            )
        advice = "" if is_repeat else " So are all such bars. If it should count, check the time zone."
        self._warn(f"The bar stamped {moment} {what}, and is ignored.{advice}", once=None if is_repeat else "outside")
        self._warned.add(f"passed {moment}")
        return is_repeat or not ends_the_day

    def _warn_of_oddities(
        self, bar: Any, values: Mapping[str, float], place: Place, filled: float, price: float | None
    ) -> None:
        work, order = self._work, self._work.order
        if (gap := min(place.bar, order["end_bar"]) - work.bar) > _LONGEST_GAP * self._day.market.n_bars:
            self._warn(f"The {gap} bars from {self.next_bar} are missing, and count as empty. Check the time zone.")
        if filled > (volume := values.get("volume", 0.0)):
            self._warn(
                f"filled={filled:g} is more than the bar's whole volume, {volume:g}. It is counted all the same."
            )
        if filled and place.bar >= order["end_bar"] and not (place.is_auction and work.has_auction):
            self._warn(f"filled={filled:g} comes after the order's deadline. It is counted all the same.")
        if price is not None and order["side"] * (price - order["limit_price"]) > ROUNDING * price:
            self._warn(f"price={price:g} is beyond the order's limit of {order['limit_price']:g}.")
        if self._wants_all_columns and (lacking := ", ".join(self._feed.lacking(bar))):
            self._warn(f"The bar lacks {lacking}, which your observation function had in training.", once=lacking)

    def _take(
        self,
        work: WorkingOrder,
        place: Place,
        values: Mapping[str, float],
        others: Mapping[str, float],
        filled: float,
        price: float | None,
    ) -> None:
        """Bars that were skipped had no trades, as in the env's data."""
        end = int(work.order["end_bar"])
        while work.bar < min(place.bar, end):
            work.close_bar()
        room = work.remaining - (work.committed if work.bar < end else 0.0)
        has_begun = work.bar >= work.order["first_bar"]
        if filled > room * has_begun + ROUNDING * work.order["amount"]:
            outside = " outside the auction" if room < work.remaining else ""
            state = f"only {room:g} shares are open{outside}" if has_begun else "it has not begun"
            raise ArgumentError(
                f"filled={filled:g} is more than this order could fill: {state}. Give this bar's alone."
            )
        work.fill(filled, price)
        if work.bar < end or (place.is_auction and work.has_auction):
            self._day.add(min(work.bar, end - 1), values, is_closing_auction=place.is_auction)
            self._day.add_others(min(work.bar, end - 1), others)
        if work.bar == end:
            work.auction_is_over = place.is_last
        elif place.is_last:
            work.close_bar()

    def _require_open(self) -> None:
        if self.done:
            raise UsageError("The order is filled or past its deadline, so it cannot be changed. Start a new one.")

    def _require_possible(self, placed: Records) -> None:
        work, amount, end = self._work, placed["amount"][0], placed["end_bar"][0]
        least = work.fills.sum() + (work.auction_quantity if work.commitment_is_firm else 0.0)
        if amount < least * (1 - ROUNDING):
            raise ArgumentError(
                f"amount={amount:g} is the order's new total, and {least:g} shares are filled or firm in the auction."
            )
        if end != work.order["end_bar"] and (end <= work.bar or self.in_auction):
            raise ArgumentError(f"The new end leaves no whole bar from {self.next_bar} on. To stop now, call pause().")
        if end != work.order["end_bar"] and work.commitment_is_firm:
            raise ArgumentError(
                f"The cut-off has passed with {work.committed:g} shares in the auction, so end is firm."
            )

    @staticmethod
    def _set_max_child(work: WorkingOrder, given: float | None) -> None:
        work.max_child = math.inf if given is None else above_zero("max_child", given)
        least = work.placed["amount"][0] if work.placed["on_close"][0] else work.order["lot"]
        if work.max_child < least:
            what = "an order for the close, which is sent at once" if work.placed["on_close"][0] else "one lot"
            raise ArgumentError(f"max_child={given:g} is less than the {least:g} shares of {what}. Raise it.")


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
    if past.auction is None and (settings.auction == "separate" or order["on_close"]):
        warnings.warn("The past days show no closing auction apart, so nothing is sent to one.", stacklevel=3)
    return day
