"""Work a real order in a book: its events and the broker's reports go in, and instructions come out."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec._arguments import above_zero, as_list, flag, seconds
from gym_exec._arrays import Flags, Floats, Records
from gym_exec._json import Json
from gym_exec.book.envs.batch import kernel_orders
from gym_exec.book.envs.user_events import UserFunctions
from gym_exec.book.kernel.records import ACTION_WIDTH
from gym_exec.book.problem import ExecBookProblem, action_space
from gym_exec.book.schedules import EVEN, VOLUME, Planned, due_shares, step_times
from gym_exec.desk.live.base import LiveOrder
from gym_exec.desk.live.book_feed import LiveFeed, last_price
from gym_exec.desk.live.ledger import Child, Instruction
from gym_exec.desk.live.policy import Folder, LivePolicy, Policy
from gym_exec.desk.live.working_placement import WorkingPlacement, as_stamp
from gym_exec.errors import ArgumentError, DataError, UsageError
from gym_exec.evaluation.players import Predictor
from gym_exec.market.book.book import MINUTE_US
from gym_exec.market.book.load import load_book
from gym_exec.market.book.options import ExchangeClock
from gym_exec.market.hours import date_text
from gym_exec.market.orders.on_books import NEVER, ORDER, expected_volume, order_window, time_text
from gym_exec.market.orders.record import new_orders, terms_of
from gym_exec.market.read.dates import DAY_US, SECOND_US
from gym_exec.market.read.names import BARS, Vocabulary
from gym_exec.order_env import EXEC_BOOK
from gym_exec.order_env.episodes import checked_actions

_LATEST_US = 30 * MINUTE_US  # past the deadline; a stamp of another day or zone is the likelier cause of more
_LEAD_STEPS, _LEAD_US = 2, (5 * SECOND_US, MINUTE_US)  # how far an event may be past next_time, and the bounds of that


class LivePlacement(LiveOrder[None]):
    """Turns updates of the book, and the broker's reports, into child orders and cancels. It needs no torch.

    Call ``update`` for each event of the book, from some time before the order starts, and ``advance`` when the clock
    reaches ``next_time``. Both return the instructions to send now. Call ``fill`` for each fill, and ``confirm`` when a
    child is cancelled, rejected or expired. Any call may change ``next_time``.

    Args:
        policy: A baseline's name, a run's folder, or a snapshot of ExecBook-v0. The last two carry the env's settings.
        past_days: Earlier days, in any form that ``book=`` takes; they give the expected volume and the lot. It may be
            ``None`` if ``expected_volume`` and ``lot_size`` are given.
        order: ``instrument``, ``date``, ``side``, ``amount``, ``start``, and optionally ``end``, ``limit_price``
            and ``max_participation``.
        run: A run's folder. A baseline then has its settings, and is fitted and chosen as for its verdict.
        max_child: The most shares in one child order.
        expected_volume: The shares that the market is expected to trade from the start to the end.
        book_shows_own_orders: Whether the feed shows this order's resting children, as a real one does.
        grace_s: How long after the end, and ``latency_ms``, the last order may still leave.
        reward_wrappers: The names of wrappers of your own, used in training, that changed only the reward.
        **settings: Arguments of ExecBook-v0 that differ from training, and hints for reading ``past_days``.
    """

    _env_id = EXEC_BOOK

    def __init__(
        self,
        policy: Policy,
        past_days: Any,
        order: Mapping[str, Any],
        *,
        run: Folder = None,
        max_child: float | None = None,
        expected_volume: float | None = None,
        book_shows_own_orders: bool = True,
        grace_s: float = 1.0,
        reward_wrappers: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        opened = LivePolicy(ExecBookProblem, policy, run, settings, reward_wrappers)
        self._settings = opened.settings
        options = self._settings.options
        self._past = past = None if past_days is None else load_book(past_days, options)
        self._hints, exchange_zone = options.hints, ExchangeClock(options).exchange_zone
        self._zone = (past.timezone if past else None) or exchange_zone or options.hints.timezone
        parsed = self._parsed(order)
        super().__init__(parsed["amount"], max_child)
        self._instrument, self._date = parsed["instrument"], int(np.datetime64(parsed["date"], "D").astype(np.int64))
        self._day_begins = past.day_begins_us if past else ExchangeClock(options, self._date).day_begins_us
        self._date, self._parent = self._placed(parsed)
        self._lot, self._parent["expected_volume"] = self._lot_and_volume(expected_volume)
        # A false print would lift the cap. A true one is hardly all that 24 hours at the expected rate would trade.
        window = self._parent[0]
        self._largest_trade = window["expected_volume"] * DAY_US / (window["end"] - window["start"])
        self._tick = float(self._settings.by_instrument("tick_size", [self._instrument])[0])
        self._shows_own = flag("book_shows_own_orders", book_shows_own_orders)
        self._grace_s = seconds("grace_s", grace_s)

        self._decider = opened.decider(self._past_problem, self._date)
        self._rules = self._settings.kernel_rules()[0]
        self._rules["is_live"], self._rules["queue"] = True, 0  # the queue model only decides simulated fills
        self._rules["is_discrete"] |= not isinstance(self._decider, Predictor)
        self._users = UserFunctions(self._settings.observations) if as_list(self._settings.observations) else None
        self._seen: list[tuple[Any, Any]] = []  # by a policy with a memory: each observation and mask
        self._schedule = self._schedule_to_follow()
        self._book = LiveFeed(
            self._instrument,
            ((opened.trained.settings or {}) | settings).get("levels", options.levels),  # no more than in training
            min(self._lot, 1.0),
            self._zone,
            Vocabulary(BARS, self._hints),
            day_begins=self._date * DAY_US + self._day_begins,
            overnight=last_price(past, self._instrument, self._date),
            keeps_all=self._users is not None,
        )
        self._work = WorkingPlacement(self._rules, self._book, self._ledger, self._act, round(grace_s * SECOND_US))
        self._use(self._parent, self._max_child)

    @property
    def order(self) -> dict[str, Any]:
        """Its present terms."""
        parent, window = self._parent[0], {}
        for edge in ("start", "end"):
            is_in_its_day = parent[edge] - self._day_begins < (self._date + 1) * DAY_US
            window[edge] = time_text(parent[edge]) if is_in_its_day else str(as_stamp(int(parent[edge])))
        return terms_of(self._instrument, self._date, parent, window)

    @property
    def done(self) -> bool:
        """Whether there is nothing more to send. Reports on what is ``in_flight`` may still come."""
        return self._work.due is None

    @property
    def next_time(self) -> pd.Timestamp | None:
        """When ``advance`` must next be called, in exchange time. None once done."""
        return None if (due := self._work.due) is None else as_stamp(due)

    def update(self, event: Mapping[str, Any]) -> list[Instruction]:
        """Take an event in the layout of ``read_book``. What was due before its time is decided first, without it.

        A call that is refused changes nothing.
        """
        quote, book, work = self._book.checked(event), self._book, self._work
        time, due = int(quote["time"][0]), work.due
        if due is None:
            return []
        self._require_near_the_order(time)
        self._require_a_likely_stamp(time, due)
        if quote["size"][0] > self._largest_trade or not book.believes(quote):
            warnings.warn(f"An event of {self._instrument} is far from the market, and is ignored.", stacklevel=2)
            return []
        sent = self._advance(time - 1) if due < time else []
        work.now = max(work.now, time - 1)
        own = [(child.price, child.open) for child in self._ledger.open("limit")] if self._shows_own else []
        form = book.price_unit, book.levels.shape
        book.put(quote, int(self._parent["side"][0] < 0), own)
        if (book.price_unit, book.levels.shape) != form:
            work.forget_prices()
            self._use(self._parent, self._max_child)
        work.take_event()
        return sent

    def advance(self, now: Any) -> list[Instruction]:
        """Say that your own clock has reached ``now``, and that every event up to it has been given."""
        time = self._book.time_of("now", now)
        if not self.done:
            self._require_near_the_order(time)
        return self._advance(time)

    def _require_a_likely_stamp(self, time: int, due: int) -> None:
        """An event may bring on what was just due. Only the caller's clock can say that much time has passed."""
        work, step_us = self._work, self._rules["step_us"]
        most = min(max(_LEAD_STEPS * step_us, _LEAD_US[0]), _LEAD_US[1])
        lead = time - max(due, work.now)
        is_a_leap = work.now and time - work.now > step_us + most
        misses_the_last_order = due < work.last_moment < time
        if lead > most or (lead > 0 and is_a_leap) or misses_the_last_order:
            raise ArgumentError(
                f"The event is stamped {lead / SECOND_US:,.0f} s after advance() was due. Check its stamp and its time "
                "zone. If it really is so late, call advance() with your own clock first."
            )

    def _require_near_the_order(self, time: int) -> None:
        if (late_us := time - int(self._parent["end"][0])) > _LATEST_US + self._grace_s * SECOND_US:
            raise ArgumentError(
                f"That time is {late_us / (60 * MINUTE_US):.1f} hours after the order's deadline. Check its date and "
                "its time zone. If it is right, call pause(), and advance to each next_time until the order is done."
            )

    def _advance(self, time: int) -> list[Instruction]:
        had_time = self._work.now < self._work.last_moment
        unanswered = [child for child in self._ledger.children if child.is_cancel_sent and child.awaits_cancel]
        sent = self._work.advance(time)
        if had_time and unanswered and time >= self._work.last_moment and (why := self.why_short):
            warnings.warn(f"The order has ended short. {why}", stacklevel=3)
        return sent

    def _act(self, shown: NDArray[np.float32], mask: Flags) -> NDArray[np.float32]:
        if isinstance(self._decider, Predictor):
            own: Any = self._users.latest(self._book.table(), int(self._parent["side"][0])) if self._users else []
            answer = self._predict(np.append(shown, own), mask)
            return np.resize(checked_actions(answer, 1, action_space(self._settings.action)), ACTION_WIDTH).astype("f4")
        return np.full(ACTION_WIDTH, self._decider.actions(shown[None])[0], np.float32)

    def _predict(self, observation: Any, mask: Any) -> Any:
        observation, mask = np.array(observation, np.float32), np.array(mask, bool)
        masks = mask[None] if self._rules["is_discrete"] else None
        answer = self._decider(observation[None], np.array([not self._seen]), masks)
        if self._decider.has_memory:
            self._seen.append((observation, mask))
        return answer

    def _placed(self, parsed: Json) -> tuple[int, Records]:
        """Its trading date, and the order."""

        def opens(date: int) -> int:
            raise ArgumentError("A live order needs a start, such as '10:30:00'.")

        date, start, end = order_window(parsed, self._day_begins, self._settings.window_s, opens).tolist()
        parent = new_orders(ORDER, 1, parsed)
        parent["start"], parent["end"], parent["close"] = start, end, NEVER
        return date, parent

    def _lot_and_volume(self, volume: float | None) -> tuple[float, float]:
        past, name, parent = self._past, self._instrument, self._parent
        lot = float(self._settings.by_instrument("lot_size", [name])[0])
        if past is not None and name in past.instruments:
            earlier = past.rows_of(name, before=self._date)
            lot = lot or float(past.days["lot"][earlier[-1] if len(earlier) else past.rows_of(name)[0]])
            if volume is None:
                volume = float(expected_volume(past, name, self._date, parent["start"], parent["end"])[0]) or None
        if volume is None or not lot:
            raise DataError(
                f"past_days do not show what {name} usually trades at that time. Give earlier days of it, or pass "
                "expected_volume= and lot_size=."
            )
        return lot, above_zero("expected_volume", volume)

    def _schedule_to_follow(self) -> str | Planned:
        schedule = self._settings.schedule
        if schedule == VOLUME and (self._past is None or self._instrument not in self._past.instruments):
            raise ArgumentError(
                f"schedule='volume' needs past_days of {self._instrument}. Give them, or pass schedule='even'."
            )
        return schedule if schedule in (EVEN, VOLUME) else Planned(schedule, self._zone)

    def _past_problem(self) -> ExecBookProblem:
        if self._past is None:
            raise ArgumentError("This baseline is fitted on past_days. Give them, or a run's folder as run=.")
        schedule = VOLUME if self._settings.schedule == VOLUME else EVEN
        dates = [date_text(self._past.days["date"].min()), date_text(self._date - 1)]
        return ExecBookProblem(
            replace(self._settings, book=self._past, orders=None, schedule=schedule, impact_split=dates)
        )

    def _use(self, parent: Records, max_child: float | None) -> None:
        """Put the terms in the kernel's form. Until there is a book, any unit of prices will do."""
        if max_child is not None and max_child < self._lot:
            raise ArgumentError(f"max_child={max_child:g} is less than the {self._lot:g} shares of one lot. Raise it.")
        book, work = self._book, self._work
        units = {"depth": book.levels.shape[2], "price_unit": book.price_unit or 1.0, "size_unit": book.size_unit}
        order = kernel_orders(parent, {"first_event": 0, "end_event": 1, **units}, self._lot, self._tick, self._rules)
        if not work.is_at_its_end:
            order["n_steps"] = max(order["n_steps"][0], work.step + 1)  # an earlier end may make this step the last
        curve: Floats = np.ones(0)
        if self._schedule != EVEN:
            times = step_times(order, self._rules["step_us"])
            curve = due_shares(self._schedule, self._past, self._instrument, self._date, parent, times)[0]
        work.set_terms(order, curve, max_child)
        self._parent, self._curve = parent, curve

    def _set_terms(self, parsed: Json, max_child: float | None) -> None:
        if self._work.is_at_its_end:
            raise UsageError("The order has reached its deadline, so it cannot be changed. Start a new one.")
        old, (_, parent) = self._parent[0], self._placed(parsed)
        if parent["end"][0] <= self._work.now:
            raise ArgumentError("The new end has passed already. To stop now, call pause().")
        length, old_length = parent["end"] - old["start"], old["end"] - old["start"]
        parent["expected_volume"] = old["expected_volume"] * length / old_length
        self._use(parent, max_child)
        self._work.obey_new_terms()

    def _set_paused(self, is_paused: bool) -> None:
        self._work.set_paused(is_paused)

    def _take_report(self, child: Child, newly_filled: float) -> None:
        self._work.take_report(child, newly_filled)

    def _answer(self) -> None:
        """What a change calls for comes from the next ``advance`` or ``update``."""

    def _settled(self) -> Json:
        """The settings that a restore must not change."""
        named = {name: getattr(self._settings, name) for name in ("step_s", "action", "band", "latency_ms")}
        return named | {"lot_size": self._lot, "tick_size": self._tick}

    def _state(self) -> Json:
        options = {"expected_volume": self._parent["expected_volume"][0], "lot_size": self._lot}
        return {
            "order": self.order,
            "max_child": self._max_child,
            "options": options | {"book_shows_own_orders": self._shows_own, "grace_s": self._grace_s},
            "settings": self._settled(),
            "schedule": self._curve,
            "paused": self.paused,
            "ledger": self._ledger.state(),
            "book": self._book.state(),
            "work": self._work.state(),
            "seen": self._seen,
        }

    def _load(self, saved: Json) -> str | None:
        for name, now in self._settled().items():
            if now != saved["settings"][name]:
                return f"{name}={saved['settings'][name]!r}, and not {now!r}"
        if saved["seen"] and not isinstance(self._decider, Predictor):
            return "a policy that has a memory"
        self._book.load(saved["book"])
        self._work.load(saved["work"])
        self._use(self._parent, self._max_child)
        is_same = len(saved["schedule"]) == len(self._curve) and np.allclose(saved["schedule"], self._curve)
        if not (is_same or self._work.is_at_its_end):
            return "another schedule"
        self._ledger.load(saved["ledger"])
        self._is_paused = self._work.is_paused = saved["paused"]
        for observation, mask in saved["seen"]:
            self._predict(observation, mask)
        return None
