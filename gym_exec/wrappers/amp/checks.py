"""The warning category, and the checks that demonstrations, frames and windows share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec._arguments import finite_number
from gym_exec.errors import ArgumentError

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
_FLOAT32 = np.dtype(np.float32)


class AMPWarning(UserWarning):
    """The style reward is probably not teaching what it should."""


def at_least_zero(name: str, value: object) -> float:
    number = finite_number(name, value)
    if number < 0:
        raise ArgumentError(f"{name} must be 0 or more; got {value!r}.")
    return number


def as_floats(values: Any) -> Floats:
    """Arrays, lists or tensors as float32. The result may share their memory, so it must not be written to."""
    if type(values) is np.ndarray and values.dtype is _FLOAT32:
        return values
    if hasattr(values, "detach"):
        values = values.detach().float().cpu().numpy()
    with np.errstate(over="ignore"):  # What float32 cannot hold becomes infinite, which callers refuse by name.
        return np.asarray(values, dtype=np.float32)


def first_bad_value(frames: Floats, names: Sequence[str] | None) -> tuple[int, str] | None:
    """The first index at which a value is not finite, and words such as "feature 2 ('speed') is NaN"."""
    is_finite = np.isfinite(frames)
    if is_finite.all():
        return None
    place = tuple(np.argwhere(~is_finite)[0].tolist())
    name = f" ({names[place[-1]]!r})" if names else ""
    return place[0], f"feature {place[-1]}{name} is {'NaN' if np.isnan(frames[place]) else 'infinite'}"
