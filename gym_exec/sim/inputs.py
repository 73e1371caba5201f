"""Checks on what the trainer sends. A simulator in C indexes arrays with it, so nothing unfit may get through."""

import json
from typing import Any

import numpy as np

from gym_exec._arguments import whole_number
from gym_exec._arrays import Array
from gym_exec.errors import ArgumentError
from gym_exec.sim.protocol import MAX_TEXT_BYTES, Field, Kind


class ActionCheck:
    """Turns one action field, for one agent or for a batch, into something that is safe to store."""

    def __init__(self, field: Field, batch: tuple[int, ...]) -> None:
        self._field = field
        self._shape = batch + field.low.shape
        self._is_float = field.low.dtype.kind == "f"
        self._low, self._high = field.low, field.high
        self._span = (int(field.low), int(field.high)) if field.kind == Kind.DISCRETE and not batch else None

    def __call__(self, action: Any) -> Any:
        if self._span and isinstance(action, (int, np.integer)) and self._span[0] <= action <= self._span[1]:
            return action
        try:
            array: Array = np.asarray(action)
        except (ValueError, TypeError, RuntimeError):
            raise self._refuse(f"is not an array of numbers: {action!r}") from None
        kind = array.dtype.kind
        if kind not in "biuf":
            raise self._refuse(f"is not an array of numbers: {action!r}")
        if array.shape != self._shape:
            if array.squeeze().shape != tuple(size for size in self._shape if size != 1):
                raise self._refuse(f"has shape {array.shape}, not {self._shape}")
            array = array.reshape(self._shape)
        if self._is_float:
            # As in process, it is for the env to clip a continuous action.
            if np.count_nonzero(np.isnan(array)):
                raise self._refuse("holds NaN")
        elif np.count_nonzero(unfit := self._find_unfit(array, kind == "f")):
            low, high = (np.broadcast_to(bound, self._shape)[unfit][0] for bound in (self._low, self._high))
            raise self._refuse(f"holds {array[unfit][0]}, which is not a whole number from {low} to {high}")
        return array

    def _find_unfit(self, array: Array, may_have_fractions: bool) -> Array:
        unfit: Array = (array < self._low) | (array > self._high)
        return unfit | (array != np.floor(array)) if may_have_fractions else unfit

    def _refuse(self, problem: str) -> ArgumentError:
        return ArgumentError(f"The {self._field.label} {problem}. Pass a member of action_space.")


def check_seed(seed: Any) -> None:
    if seed is not None:
        whole_number("The seed", seed, most=2**64 - 1)


def encode_options(options: dict[str, Any] | None) -> bytes:
    """The options of a reset as JSON; nothing at all for none."""
    if not options:
        return b""
    try:
        text = json.dumps(options, default=_plain).encode()
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"The options of reset cross the link as JSON, and {error}. Pass plain values.") from None
    if len(text) >= MAX_TEXT_BYTES:
        raise ArgumentError(f"The options of reset take {len(text)} bytes as JSON; keep under {MAX_TEXT_BYTES}.")
    return text


def _plain(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} has no JSON form")
