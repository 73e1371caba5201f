"""Work a real order with a trained policy, one bar at a time."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gym_exec.errors import ArgumentError, UsageError
from gym_exec.evaluation.predictor import Predictor
from gym_exec.execution.desk.open_day import Today
from gym_exec.execution.envs.actions import action_masks, checked_actions
from gym_exec.execution.envs.observations import ExtraObservations, observation_groups, signal_columns
from gym_exec.execution.envs.parent_orders import make_jobs, make_rules
from gym_exec.execution.envs.problem import kernel_bars, market_of
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.agent_view import (
    OBSERVATION_NAMES,
    arrival_price,
    close_step,
    observe,
    open_episode,
    step_quantity,
)
from gym_exec.execution.kernel.fills import child_quantity, step_end, still_unsent
from gym_exec.execution.kernel.liquidity import write_slices
from gym_exec.execution.kernel.records import EPISODE, ROUNDING
from gym_exec.execution.policy_fit import check_settings
from gym_exec.market.features import as_list, is_folder
from gym_exec.market.orders import place_orders
from gym_exec.market.readers import parse_order
from gym_exec.snapshots.runtime import Snapshot, load_snapshot

# Hints describe the training files, and need not fit the past days.
_KEPT_OF_THE_MARKET = ("calendar", "hours")
_NOT_KEPT = ("bars", "orders", "split", "sampling", "market_options")
_HARMLESS_WRAPPERS = (
    "Monitor",
    "RecordEpisodeStatistics",
    "ActionMasker",
    "CrashInjection",
    "AutoRestart",
    "AMPReward",
)
_LONGEST_BREAK_DAYS = 14
_ONLY_SLOT = np.zeros(1, np.int64)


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
        self._settings = Settings.from_kwargs(**_trained_settings(policy) | settings | {"bars": past_days})
        check_settings("snapshot", policy, self._settings)
        self._signals = signal_columns(self._settings.features)
        if any(map(is_folder, as_list(self._settings.features))):
            raise ArgumentError("This policy reads folders of features, which cannot be fed live. Use columns of bars.")
        past = market_of(self._settings)
        parsed = parse_order(order, self._settings.market_options.hints, zone=past.timezone)
        if (trained := policy.metadata.get("bar_seconds", past.bar_seconds)) != past.bar_seconds:
            raise ArgumentError(
                f"The policy was trained on bars of {trained} s, not {past.bar_seconds} s. Resample them."
            )
        date, instruments = int(np.datetime64(parsed["date"], "D").astype(np.int64)), [parsed["instrument"]]
        if "market" in as_list(self._settings.observations):
            codes = np.unique(past.days["instrument"][past.days["date"] < date])
            instruments = list(dict.fromkeys([*instruments, *(past.instruments[code] for code in codes)]))
        self._today = Today(past, date, instruments, self._settings.market_options)
        if len(earlier := past.days["date"][past.days["date"] < date]) and date - earlier.max() > _LONGEST_BREAK_DAYS:
            warnings.warn(
                f"past_days end {date - earlier.max()} days before the order. Give recent ones.", stacklevel=2
            )
        market = self._today.market
        observation_groups(market, self._settings)  # refuses a missing signal now, and not at the first decision
        self._jobs = make_jobs(market, place_orders(market, {key: [parsed[key]] for key in parsed}), self._settings)
        self._episodes = np.zeros(1, EPISODE)
        self._bars, self._rules = kernel_bars(market, None), make_rules(self._settings)[0]
        self._job, self._episode = self._jobs[0], self._episodes[0]
        self._predictor = Predictor("the snapshot", policy)
        self._bar = int(self._job["open_bar"])
        self.remaining, self.quantity = float(self._job["amount"]), 0.0
        # The running step, as ``fill_bars`` keeps it.
        self._unsent = self._planned = self._owed = self._filled_in_step = 0.0
        self._slices = np.zeros(0)
        self._plan()

    @property
    def done(self) -> bool:
        """Whether the order is filled or its deadline has passed."""
        return bool(self.remaining == 0 or self._bar == self._job["end_bar"])

    @property
    def next_bar(self) -> pd.Timestamp | None:
        """When the bar that ``quantity`` is for starts, in exchange time. None once done."""
        return None if self.done else pd.Timestamp(self._today.market.stamps(self._job["row"])[self._bar])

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
        if filled > self.remaining + ROUNDING * self._job["amount"] or (filled and self._bar < self._job["first_bar"]):
            state = (
                f"only {self.remaining:g} shares are open"
                if self._bar >= self._job["first_bar"]
                else "it has not begun"
            )
            raise ArgumentError(
                f"filled={filled:g} is more than this order could fill: {state}. Give this bar's alone."
            )
        self._today.write(0, self._bar, values)
        if values.get("volume") and not self._today.columns["volume"][1, : self._bar].any():
            old, self._job["prior_close"] = self._job["prior_close"], self._today.restate_for_a_split()
            if self._episode["arrival"] == old:
                self._episode["arrival"] = self._job["prior_close"]
        for instrument, volume in others.items():
            self._today.write(instrument, self._bar, {"volume": volume})
        if self._bar >= self._job["first_bar"]:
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
        if "open" in self._today.columns and not pd.isna(bar.get("open")) and bar["open"] != 0:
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
        others = list(enumerate(self._today.market.instruments))[1:]
        if volumes is None:
            if others:
                raise ArgumentError("This policy watches the market's volume. Pass market={instrument: volume, ...}.")
            return {}
        if not isinstance(volumes, Mapping | pd.Series):
            raise ArgumentError(f"market must map instruments to volumes, not be {volumes!r:.200}.")
        if others and len(volumes) and not any(name in volumes for name in self._today.market.instruments):
            raise ArgumentError(f"market names no instrument of past_days, such as {others[0][1]!r}. Spell them alike.")
        return {code: _number(f"The volume of {name}", volumes[name]) for code, name in others if name in volumes}

    def _note_fill(self, filled: float) -> None:
        job, episode, rules = self._job, self._episode, self._rules
        if self._bar == job["first_bar"]:
            episode["arrival"] = arrival_price(self._bars, job)
        unsent = still_unsent(self._unsent, self._planned, self.quantity, filled, job["lot"], rules["slices_evenly"])
        self._unsent = unsent if job["lot"] else max(unsent, 0.0)
        episode["rounded_off"] = self._owed - self.quantity if job["lot"] else 0.0
        self._filled_in_step += filled
        episode["standing"] = (episode["standing"] + filled) * rules["decay"]
        left = episode["left"] - self._filled_in_step
        self.remaining = float(left) if left > ROUNDING * job["amount"] else 0.0

    def _plan(self) -> None:
        """Set ``quantity`` by the steps that ``fill_bars`` takes for one bar."""
        job, episode, rules, bar = self._job, self._episode, self._rules, self._bar
        if self.done or bar < job["first_bar"]:
            self.quantity = 0.0
            return
        if bar == job["first_bar"]:
            open_episode(self._bars, rules, job, episode)
            self._decide()
        elif bar == step_end(rules, job, episode["bar"]):
            episode["left"] = self.remaining
            close_step(self._bars, rules, job, episode)
            self._decide()
        self._planned = self._unsent * self._slices[bar - episode["bar"]]
        self._owed = self._planned + episode["rounded_off"]
        asked = child_quantity(self._owed, self.remaining, job["lot"], bar == job["end_bar"] - 1)
        self.quantity = min(float(asked), self.remaining)

    def _decide(self) -> None:
        job, episode, rules, settings = self._job, self._episode, self._rules, self._settings
        observation = np.zeros((1, len(OBSERVATION_NAMES)), np.float32)
        observe(self._bars, job, episode, observation[0])
        if groups := observation_groups(self._today.market, settings):
            extras = ExtraObservations(groups, 1)
            extras.begin(_ONLY_SLOT, self._jobs)
            observation = np.hstack([observation, extras.read(_ONLY_SLOT, self._episodes["bar"])], dtype=np.float32)
        masks = action_masks(settings.action, self._jobs, self._episodes) if self._predictor.takes_masks else None
        action = self._predictor(observation, np.array([self._bar == job["first_bar"]]), masks)
        self._unsent = step_quantity(rules, job, episode, checked_actions(action, 1, settings.action)[0])
        self._filled_in_step = 0.0
        self._slices = np.zeros(step_end(rules, job, self._bar) - self._bar)
        write_slices(
            self._bars.forecast[job["row"], self._bar :][: len(self._slices)], rules["slices_evenly"], self._slices
        )


def _trained_settings(snapshot: Snapshot) -> dict[str, Any]:
    spec = snapshot.env_spec
    if spec is None or spec["id"] != "ExecOrder-v0":
        raise ArgumentError(
            f"{snapshot.path} does not say that it was trained on ExecOrder-v0. Write snapshots while training, with "
            "SnapshotCallback or write_snapshot, so that they carry the env's settings."
        )
    for wrapper in spec["wrappers"]:
        if wrapper["name"] not in _HARMLESS_WRAPPERS:
            raise ArgumentError(
                f"The policy was trained through {wrapper['name']}, which live execution cannot repeat."
            )
    kept = {*Settings.__dataclass_fields__, *_KEPT_OF_THE_MARKET} - set(_NOT_KEPT)
    settings = {name: value for name, value in spec["kwargs"].items() if name in kept}
    return settings | ({"stock_splits": None} if spec["kwargs"].get("stock_splits", "") is None else {})


def _number(name: str, given: Any, *, above_zero: bool = False, signed: bool = False) -> float:
    try:
        value = float(given)
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value) or (value < 0 and not signed) or (value == 0 and above_zero):
        bound = "" if signed else " above 0" if above_zero else " of at least 0"
        raise ArgumentError(f"{name} must be a finite number{bound}, not {given!r}.")
    return value
