"""What live orders on bars and in a book share: how they open a policy, read a stamp, and are saved."""

import json
import os
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from gym_exec._arguments import as_list
from gym_exec._atomic import write_atomically
from gym_exec._json import Json
from gym_exec.errors import ArgumentError, DataError, refuse_newer
from gym_exec.evaluation.opening import open_policy, warn_of_unused
from gym_exec.evaluation.players import Predictor
from gym_exec.market.read.stamps import EPOCH_SECONDS
from gym_exec.order_env.settings import OrderSettings, Role
from gym_exec.snapshots.runtime import Snapshot

_FORMAT, _VERSION = "gym_exec live order", 1
_SAVED_KEYS = {"order", "max_child", "plan", "stamps_are_starts", "state"}
_SAVED_CALLS = ("update", "amend", "pause", "resume")

EnvSettings = TypeVar("EnvSettings", bound=OrderSettings)


class LiveOrder:
    """A real order, worked by a trained policy under the settings that it was trained with."""

    def _open_policy(
        self,
        kind: type[EnvSettings],
        snapshot: Snapshot | str | os.PathLike[str],
        given: Mapping[str, Any],
        reward_wrappers: Sequence[str],
        **data: Any,
    ) -> EnvSettings:
        """Returns its settings, with ``data`` added. Refuses one that would see or act otherwise than in training."""
        opened = open_policy(snapshot)
        self._snapshot: Snapshot = opened.policy
        self._trained = trained = opened.trained
        if not isinstance(self._snapshot, Snapshot) or trained.env_id != kind.env_id:
            raise ArgumentError(
                f"This needs a snapshot that says it was trained on {kind.env_id}. Write snapshots while training, "
                "with SnapshotCallback or write_snapshot, so that they carry the env's settings."
            )
        if trained.wrappers:
            raise ArgumentError(
                f"The policy was trained through {trained.wrappers[0]}, which live execution cannot repeat."
            )
        warn_of_unused(given, kind.names(Role.DATA, Role.TRAINING), "a live order")
        settings = kind.from_kwargs(**opened.env_arguments(kind, given, Role.INTERFACE) | data)
        unknown = [name for name in trained.other_wrappers if name not in as_list(reward_wrappers)]
        if unknown:
            raise ArgumentError(
                f"The policy was trained through {', '.join(unknown)}, which live execution cannot repeat. If that "
                f"leaves observations and actions alone, say so with reward_wrappers={unknown!r}."
            )
        trained.require_interface("the snapshot", settings)
        self._predictor = Predictor("the snapshot", self._snapshot)
        return settings


def read_stamp(name: str, given: Any, exchange_zone: str | None, written_zone: str | None = None) -> pd.Timestamp:
    """A date and time, or an epoch number, on the exchange's clock and without a zone.

    One that names no zone is in ``written_zone``, or else in the exchange's. If that is unknown, a stamp keeps its own.
    """
    try:
        stamp = _from_epoch(given) if isinstance(given, Real) else pd.Timestamp(given)
    except (TypeError, ValueError, OverflowError):
        stamp = None
    if not isinstance(stamp, pd.Timestamp):  # nor is NaT
        raise ArgumentError(
            f"{name} {given!r:.80} is not a time. Write it like 2024-06-18 09:31, or as an epoch number."
        )
    if exchange_zone is None:
        return stamp
    if stamp.tz is None and written_zone not in (None, exchange_zone):
        stamp = in_zone(stamp, written_zone)
    return stamp if stamp.tz is None else stamp.tz_convert(exchange_zone).tz_localize(None)


def in_zone(stamp: pd.Timestamp, zone: str | None) -> pd.Timestamp:
    """Also for the hour that a change of the clocks repeats or skips."""
    return stamp.tz_localize(zone, ambiguous=False, nonexistent="shift_forward")


def _from_epoch(count: Real) -> pd.Timestamp | None:
    """Seconds, or ms, µs or ns, since 1970 in UTC. None for any other number, such as 34200 or 20240618093100."""
    for per_second in (1, 10**3, 10**6, 10**9):
        if EPOCH_SECONDS[0] <= float(count) / per_second < EPOCH_SECONDS[1]:
            if isinstance(count, Integral):  # a float would lose the last digits of a count of ns
                return pd.Timestamp(int(count) * 10**6 // per_second, unit="us", tz="UTC")
            return pd.Timestamp(round(float(count) * (10**6 / per_second)), unit="us", tz="UTC")
    return None


def write_state(path: str | os.PathLike[str], saved: Json) -> None:
    """How an order began, and every call since. ``docs/live.md`` gives the format."""
    text = json.dumps({"format": _FORMAT, "version": _VERSION, **saved}, allow_nan=False)
    write_atomically(Path(path).expanduser(), text)


def read_state(path: str | os.PathLike[str]) -> Json:
    try:
        saved: Json = json.loads(Path(path).expanduser().read_bytes())
        if saved["format"] != _FORMAT:
            raise damaged(path)
        refuse_newer(path, saved["version"], _VERSION)
        are_calls = all(name in _SAVED_CALLS and isinstance(arguments, dict) for name, arguments in saved["calls"])
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}. Give the file that save() wrote.") from error
    except DataError:  # it is a ValueError too
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path) from error
    if not (are_calls and saved.keys() >= _SAVED_KEYS):
        raise damaged(path)
    return saved


def damaged(path: str | os.PathLike[str]) -> DataError:
    return DataError(
        f"{path} is damaged, or is not a saved live order. Make a new LiveExecution, and feed it the day's bars and "
        "fills again."
    )
