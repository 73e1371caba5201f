"""Work a real order with a trained policy, one bar at a time."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import ArgumentError, UsageError
from gym_exec.evaluation.contract import TrainedWith
from gym_exec.evaluation.predictor import Predictor
from gym_exec.execution.desk.open_day import OpenDay
from gym_exec.execution.envs.actions import action_space
from gym_exec.execution.envs.batch import BarBatch
from gym_exec.execution.envs.observations import Group
from gym_exec.execution.envs.scenario import Scenario, market_of
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.agent_view import observe, step_quantity
from gym_exec.execution.kernel.fills import child_quantity, still_unsent
from gym_exec.execution.kernel.records import ROUNDING, SLICE
from gym_exec.market.features import is_folder
from gym_exec.market.orders import place_orders
from gym_exec.market.readers import parse_order
from gym_exec.order_env import EXEC_ORDER
from gym_exec.order_env.episodes import checked_actions
from gym_exec.order_env.settings import Role, as_list
from gym_exec.snapshots.runtime import Snapshot, load_snapshot

_LONGEST_BREAK_DAYS = 14


class LiveExecution:
    """Answers each closed bar, and what it filled, with the child quantity for the next bar.

    Feed it every bar of the day from the open, also those before the order's ``start``.

    Args:
        snapshot: One that was trained on ExecOrder-v0, or its path. It carries the env's settings.
        past_days: Earlier days' bars, in any form that ``bars=`` takes. 60 dates of the instruments that the policy was
            trained on give the same forecast as in training. Days from the order's date on are ignored.
        order: ``instrument``, ``date``, ``side``, ``amount``, and optionally ``start`` and ``end``.
        **settings: Arguments of ExecOrder-v0 that differ from training, and hints for reading ``past_days``.

    Attributes:
        quantity: The shares to send in the bar that starts at ``next_bar``.
        remaining: The shares still open.
    """

    def __init__(
        self, snapshot: Snapshot | str | os.PathLike[str], past_days: Any, order: Mapping[str, Any], **settings: Any
    ) -> None:
        policy = snapshot if isinstance(snapshot, Snapshot) else load_snapshot(snapshot)
        if past_days is None:
            raise ArgumentError("past_days must be bars: a file, a folder, a store or a DataFrame.")
        trained = TrainedWith.of(policy)
        self._settings = Settings.from_kwargs(**_settings_for(trained, settings) | {"bars": past_days})
        trained.require_interface("snapshot", self._settings)
        past = market_of(self._settings)
        self._signals = as_list(self._settings.features)
        if any(is_folder(feature, past) for feature in self._signals):
            raise ArgumentError("This policy reads folders of features, which cannot be fed live. Use columns of bars.")
        parsed = parse_order(order, self._settings.market_options.hints, zone=past.timezone)
        if (seconds := trained.data.get("bar_seconds", past.bar_seconds)) != past.bar_seconds:
            raise ArgumentError(
                f"The policy was trained on bars of {seconds} s, not {past.bar_seconds} s. Resample them."
            )
        date, instruments = int(np.datetime64(parsed["date"], "D").astype(np.int64)), [parsed["instrument"]]
        if "market" in as_list(self._settings.observations):
            codes = np.unique(past.days["instrument"][past.days["date"] < date])
            instruments = list(dict.fromkeys([*instruments, *(past.instruments[code] for code in codes)]))
        self._day = OpenDay(past, date, instruments, self._settings.market_options)
        if len(earlier := past.days["date"][past.days["date"] < date]) and date - earlier.max() > _LONGEST_BREAK_DAYS:
            warnings.warn(
                f"past_days end {date - earlier.max()} days before the order. Give recent ones.", stacklevel=2
            )
        market = self._day.market
        self._scenario = Scenario(market, self._settings)
        self._groups = [group for group in self._scenario.groups if isinstance(group, Group)]
        self._orders = self._scenario.parent_orders(place_orders(market, {key: [parsed[key]] for key in parsed}))
        self._order, self._rules = self._orders[0], self._scenario.kernel_rules[0]
        self._predictor = Predictor("the snapshot", policy)
        self._bar = int(self._order["open_bar"])
        self.remaining, self.quantity = float(self._order["amount"]), 0.0
        self.rate: float | None = None
        # The running step, as ``work_step`` keeps it.
        self._unsent = self._planned = self._owed = self._rounded_off = self._standing = 0.0
        self._slices = np.zeros(0)
        self._plan()

    @property
    def done(self) -> bool:
        """Whether the order is filled or its deadline has passed."""
        return bool(self.remaining == 0 or self._bar == self._order["end_bar"])

    @property
    def next_bar(self) -> pd.Timestamp | None:
        """When the bar that ``quantity`` is for starts, in exchange time. None once done."""
        return None if self.done else pd.Timestamp(self._day.market.stamps(self._order["row"])[self._bar])

    def update(
        self, bar: Mapping[str, Any] | None, filled: float, *, market: Mapping[str, float] | None = None
    ) -> float:
        """Take the bar that started at ``next_bar`` and has now closed. Returns the next ``quantity``.

        A call that is refused changes nothing, so it can be made again.

        Args:
            bar: Its ``close`` and ``volume``, its ``open`` if known, and the policy's signal columns. ``None`` for a
                bar without trades.
            filled: The shares of this order that it filled.
            market: The other instruments' volumes in this bar, for a policy with ``observations=["market"]``.
        """
        if self.done:
            raise UsageError("The order is filled or past its deadline, so it takes no more bars.")
        values, others, filled = self._checked_bar(bar), self._checked_market(market), _number("filled", filled)
        if filled > self.remaining + ROUNDING * self._order["amount"] or (
            filled and self._bar < self._order["first_bar"]
        ):
            state = (
                f"only {self.remaining:g} shares are open"
                if self._bar >= self._order["first_bar"]
                else "it has not begun"
            )
            raise ArgumentError(
                f"filled={filled:g} is more than this order could fill: {state}. Give this bar's alone."
            )
        self._day.write(0, self._bar, values)
        if values.get("volume") and not self._day.columns["volume"][1, : self._bar].any():
            self._order["prior_close"] = self._day.restate_for_a_split()
        for instrument, volume in others.items():
            self._day.write(instrument, self._bar, {"volume": volume})
        if self._bar >= self._order["first_bar"]:
            self._note_fill(filled)
        self._bar += 1
        self._plan()
        return self.quantity

    def _checked_bar(self, bar: Mapping[str, Any] | None) -> dict[str, float]:
        if bar is None:
            return {}
        if not isinstance(bar, Mapping | pd.Series) or "close" not in bar or "volume" not in bar:
            raise ArgumentError(f"bar must have a close and a volume, or be None if nothing traded; got {bar!r:.200}.")
        values = {"volume": _number("volume", bar["volume"])}
        if values["volume"] > 0 or not pd.isna(bar["close"]):
            values["close"] = _number("close", bar["close"], above_zero=True)
        if "open" in self._day.columns and not pd.isna(bar.get("open")) and bar["open"] != 0:
            values["open"] = _number("open", bar["open"], above_zero=True)
        for name in self._signals:
            if name not in bar:
                raise ArgumentError(
                    f"The policy reads {name!r}, which this bar lacks. Give NaN to keep its last value."
                )
            if not pd.isna(bar[name]):
                values[name] = _number(name, bar[name], signed=True)
        return values

    def _checked_market(self, volumes: Mapping[str, float] | None) -> dict[int, float]:
        others = list(enumerate(self._day.market.instruments))[1:]
        if volumes is None:
            if others:
                raise ArgumentError("This policy watches the market's volume. Pass market={instrument: volume, ...}.")
            return {}
        if not isinstance(volumes, Mapping | pd.Series):
            raise ArgumentError(f"market must map instruments to volumes, not be {volumes!r:.200}.")
        if others and len(volumes) and not any(name in volumes for name in self._day.market.instruments):
            raise ArgumentError(f"market names no instrument of past_days, such as {others[0][1]!r}. Spell them alike.")
        return {code: _number(f"The volume of {name}", volumes[name]) for code, name in others if name in volumes}

    def _note_fill(self, filled: float) -> None:
        lot, is_even = self._order["lot"], self._settings.slicing == "even"
        unsent = still_unsent(self._unsent, self._planned, self.quantity, filled, lot, is_even)
        self._unsent = unsent if lot else max(unsent, 0.0)
        self._rounded_off = self._owed - self.quantity if lot else 0.0
        self._standing = (self._standing + filled) * self._rules["decay"]
        left = self.remaining - filled
        self.remaining = float(left) if left > ROUNDING * self._order["amount"] else 0.0

    def _plan(self) -> None:
        """Set ``quantity`` as ``work_step`` does for one bar."""
        order, bar = self._order, self._bar
        if self.done or bar < order["first_bar"]:
            self.quantity = 0.0
            return
        number, into = divmod(bar - order["first_bar"], self._settings.bars_per_step)
        if into == 0:
            self._decide(number)
        if self._settings.slicing == "participation":
            self.quantity = self.remaining
            self.rate = float(order["cap"]) if bar == order["end_bar"] - 1 else self.rate
            return
        self._planned = self._unsent * self._slices[bar]
        self._owed = self._planned + self._rounded_off
        self.quantity = float(child_quantity(self._owed, self.remaining, order["lot"], bar == order["end_bar"] - 1))

    def _decide(self, number: int) -> None:
        """Through the env's own tables, written anew from the bars that have closed."""
        self._scenario.groups = [group.so_far(self._bar) for group in self._groups]
        batch = BarBatch.of_each(self._scenario, self._orders)
        order, step, episode = batch.tables.orders[0], batch.tables.steps[0, number], batch.slots.episodes[0]
        episode["step"], episode["left"] = number, self.remaining
        episode["standing"], episode["rounded_off"] = self._standing, self._rounded_off
        observe(order, step, batch.tables.views[0, number], episode, batch.observations[0])
        masks = batch.action_masks() if self._predictor.takes_masks else None
        action = self._predictor(batch.observations, np.array([number == 0]), masks)
        action = checked_actions(action, 1, action_space(self._settings.action))[0]
        self._unsent, self._slices = (
            step_quantity(self._rules, order, step, episode, action),
            batch.tables.terms[0, SLICE],
        )
        if self._settings.slicing == "participation":
            self.rate = float(min(self._unsent * step["rate_per_share"], order["cap"]))


def _settings_for(trained: TrainedWith, given: Mapping[str, Any]) -> dict[str, Any]:
    """The policy's own, under those that the user gave. Hints describe the training files, and need not fit others."""
    if trained.env_id != EXEC_ORDER or trained.settings is None:
        raise ArgumentError(
            "The snapshot does not say that it was trained on ExecOrder-v0. Write snapshots while training, with "
            "SnapshotCallback or write_snapshot, so that they carry the env's settings."
        )
    for wrapper in (*trained.wrappers, *trained.other_wrappers):
        raise ArgumentError(f"The policy was trained through {wrapper}, which live execution cannot repeat.")
    names = (*Settings.names(Role.INTERFACE, Role.COSTS), "calendar", "hours")
    own = {name: trained.settings[name] for name in names if name in trained.settings}
    for name in Settings.naming_code(own):
        if name in Settings.names(Role.INTERFACE) and name not in given:
            raise ArgumentError(
                f"The policy was trained with {name}={own[name]!r}. A snapshot never imports code, so pass the same."
            )
        del own[name]  # costs do not change what is sent
    return own | ({"stock_splits": None} if trained.settings.get("stock_splits", "") is None else {}) | dict(given)


def _number(name: str, given: Any, *, above_zero: bool = False, signed: bool = False) -> float:
    try:
        value = float(given)
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value) or (value < 0 and not signed) or (value == 0 and above_zero):
        bound = "" if signed else " above 0" if above_zero else " of at least 0"
        raise ArgumentError(f"{name} must be a finite number{bound}, not {given!r}.")
    return value
