"""A live feed's latest event, checked and cleaned by the same rules as a recorded book."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gym_exec._arguments import at_least_zero
from gym_exec._arrays import Floats, Records
from gym_exec._json import Json
from gym_exec.book.envs.user_events import event_table
from gym_exec.desk.live.feed_checks import PriceWatch, read_stamp, require_instrument
from gym_exec.desk.live.saves import as_records
from gym_exec.errors import ArgumentError
from gym_exec.market.book.book import BID, EVENT, LEVEL, REMOVAL, Book
from gym_exec.market.book.clean import MAX_PRICE, Cleaner, finest_price_unit
from gym_exec.market.book.columns import level_names
from gym_exec.market.book.load import TAKERS, as_quotes
from gym_exec.market.book.records import PRICE, SIZE, quote_record
from gym_exec.market.book.ticks import MAX_STEP_BACK_US
from gym_exec.market.read.dates import SECOND_US
from gym_exec.market.read.names import Vocabulary

_TAKER_CODES = {word: code for code, word in TAKERS.items()}


class LiveFeed:
    def __init__(
        self,
        instrument: str,
        max_depth: int,
        size_unit: float,
        zone: str | None,
        names: Vocabulary,
        *,
        day_begins: int,
        overnight: float | None,
        keeps_all: bool,
    ) -> None:
        self._instrument, self._zone, self._day_begins = instrument, zone, day_begins
        self._names, self._watch = names, PriceWatch(overnight)
        self._stamps: list[int] = []  # of the last two events, so that one that is too late shuts out no others
        self._max_depth, self.size_unit, self.price_unit = max_depth, size_unit, 0.0
        self._cleaner: Cleaner | None = None
        self._so_far: list[tuple[Records, Records]] | None = [] if keeps_all else None
        self.events, self.levels, self.removals = np.zeros(1, EVENT), np.zeros((1, 2, 0), LEVEL), np.zeros(0, REMOVAL)

    @property
    def is_open(self) -> bool:
        return bool(self.levels["size"].any())

    def time_of(self, name: str, given: Any) -> int:
        """Microseconds on the exchange's clock."""
        return read_stamp(name, given, self._zone).value // 1000

    def checked(self, event: Mapping[str, Any]) -> Records:
        if not isinstance(event, Mapping | pd.Series):
            raise ArgumentError(f"An event is a dict or a row, in the layout of read_book, not {event!r:.80}.")
        require_instrument(event, self._instrument, self._names)
        depth = max(self.levels.shape[2], sum(f"bid_price_{level + 1}" in event for level in range(self._max_depth)))
        names = level_names(max(depth, 1))
        if missing := [name for name in ("datetime", *names) if name not in event]:
            raise ArgumentError(f"The event has no {missing[0]}. Give every level each time, with 0 for an empty one.")
        quote, time = np.zeros(1, quote_record(depth)), self.time_of("datetime", event["datetime"])
        if time < self._day_begins:
            raise ArgumentError(f"The event of {event['datetime']} is of a day before the order's. Leave it out.")
        if (early := min(self._stamps, default=time) - time) > MAX_STEP_BACK_US:
            raise ArgumentError(f"Time runs backward: {event['datetime']} is {early / SECOND_US:g} s too early.")
        quote["time"] = time
        quote["price"], quote["size"] = _number(event, "price"), _number(event, "size")
        if quote["size"][0] and not quote["price"][0]:
            raise ArgumentError("The event has a trade's size but no price.")
        side = event.get("side")
        if isinstance(side, str) and side and side not in _TAKER_CODES:
            raise ArgumentError(f"side={side!r} must be {' or '.join(map(repr, _TAKER_CODES))}, or left out.")
        quote["taker"] = _TAKER_CODES.get(str(side), 0)
        by_level = np.reshape([_number(event, name) for name in names], (depth, 2, 2))
        bids, asks = quote["levels"][0] = by_level.transpose(1, 0, 2)
        for name, sign, shown in (("bids", 1, bids), ("asks", -1, asks)):
            if (sign * np.diff(shown[shown.all(axis=1), PRICE]) >= 0).any():
                raise ArgumentError(f"The {name} are not in order, best first: {shown[:, PRICE].tolist()}.")
        return quote

    def believes(self, quote: Records) -> bool:
        best = [next((price for price, size in side if price and size), 0.0) for side in quote["levels"][0].tolist()]
        best = list(filter(None, best))
        if quote["size"][0] and not self._watch.believes_trade(quote["price"][0], best):
            return False
        return not best or self._watch.believes(best, int(quote["time"][0]) / SECOND_US)

    def put(self, quote: Records, side: int, own_orders: list[tuple[float, float]]) -> None:
        """``own_orders`` are the prices and sizes on that side which are not other people's."""
        self._stamps = [*self._stamps[-1:], int(quote["time"][0])]
        quote["time"] = max(quote["time"][0], self.events["time"][0])
        if self._watch.believed is None:
            return
        highest = self._watch.believed[1]
        depth, unit = quote["levels"].shape[2], finest_price_unit(highest)
        needs_another_unit = highest > MAX_PRICE * self.price_unit / 2 or unit < self.price_unit / 20
        if needs_another_unit or depth > self.levels.shape[2]:
            self._count_in(unit, depth)
        if own_orders:
            self._subtract(quote["levels"][0, side], side, own_orders)
        assert self._cleaner is not None
        events, levels = self._cleaner.clean(quote)
        self.events[:], self.levels[:] = events[-1], levels[-1]
        if self._so_far is not None:
            self._so_far.append((events, levels))

    def _count_in(self, price_unit: float, depth: int) -> None:
        self.price_unit, self._cleaner = price_unit, Cleaner(depth, price_unit, self.size_unit)
        if depth > self.levels.shape[2]:
            self.levels = np.zeros((1, 2, depth), LEVEL)
        self.levels[:] = 0
        if self._so_far:
            self._so_far.clear()

    def _subtract(self, levels: Floats, side: int, own_orders: list[tuple[float, float]]) -> None:
        best, was_shown = levels[0, PRICE], levels[:, SIZE].any()
        for price, size in own_orders:
            is_there = np.abs(levels[:, PRICE] - price) < self.price_unit / 2
            levels[is_there, SIZE] = np.maximum(levels[is_there, SIZE] - size, 0)
        if was_shown and not levels[:, SIZE].any():  # ours hide all others, as in a feed of one level
            before = self.levels[0, side]
            levels[:, PRICE] = before["price"] * self.price_unit
            is_hidden = (levels[:, PRICE] - best) * (1 if side == BID else -1) < self.price_unit / 2
            levels[:, SIZE] = before["size"] * self.size_unit * is_hidden

    def reach(self, time: int) -> None:
        """A book that has stayed crossed until now no longer stands."""
        if self._cleaner is not None and self._cleaner.has_lapsed(time):
            self.levels[:] = 0

    def table(self) -> pd.DataFrame:
        """All events so far, as a user's observation takes them."""
        units = {"price_unit": self.price_unit, "size_unit": self.size_unit}
        return event_table(self._instrument, as_quotes(*self._joined(), units))

    def _joined(self) -> tuple[Records, Records]:
        assert self._so_far is not None
        events, levels = map(np.concatenate, zip(*self._so_far, strict=True))
        self._so_far[:] = [(events, levels)]
        return events, levels

    def state(self) -> Json:
        state: Json = {"stamps": self._stamps, "watch": vars(self._watch), "price_unit": self.price_unit}
        if self._cleaner is not None:
            state |= {"latest": (self.events, self.levels), "cleaner": self._cleaner.memory}
        return state | ({"so_far": self._joined()} if self._so_far else {})

    def load(self, state: Json) -> None:
        self._stamps, self._watch = state["stamps"], PriceWatch(**state["watch"])
        if "latest" not in state:
            return
        events, levels = map(as_records, state["latest"], (EVENT, LEVEL))
        self._count_in(state["price_unit"], levels.shape[2])
        assert self._cleaner is not None
        before, counts = self._cleaner.memory
        self.events[:], self.levels[:] = events, levels
        before[:], counts[:] = as_records(state["cleaner"][0], LEVEL), state["cleaner"][1]
        if self._so_far is not None:
            events, levels = map(as_records, state["so_far"], (EVENT, LEVEL))
            self._so_far.append((events, levels))


def last_price(past: Book | None, instrument: str, date: int) -> float | None:
    """The last trade of the instrument's last day before ``date``."""
    if past is None or not len(rows := past.rows_of(instrument, before=date)):
        return None
    past.verify(rows[-1:])
    day = past.days[rows[-1]]
    events = past.events[day["first_event"] : day["end_event"]]
    prices = events["price"][events["size"] > 0]
    return float(prices[-1] * day["price_unit"]) if len(prices) else None


def _number(event: Mapping[str, Any], name: str) -> float:
    """0 for one that is absent, None or NaN."""
    value = event.get(name)
    is_empty = value is None or (isinstance(value, float) and math.isnan(value))
    return 0.0 if is_empty else at_least_zero(name, value)
