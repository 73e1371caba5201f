"""Action spaces, their masks, and the check that every action passes before the kernel sees it."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError, UsageError
from gym_exec.execution.kernel.records import PACE_MULTIPLES, QUARTER_SHARES, ROUNDING, Floats

CHOICES = {"discrete": np.array(PACE_MULTIPLES), "quarters": np.array(QUARTER_SHARES)}


def action_space(action: str) -> spaces.Space[Any]:
    if action in CHOICES:
        return spaces.Discrete(len(CHOICES[action]))
    return spaces.Box(-1.0 if action == "pace" else 0.0, 1.0, (1,), np.float32)


def checked_actions(actions: Any, count: int, action: str) -> Floats:
    """One number for each env. The kernel clips a Box action to its bounds."""
    try:
        values = np.array(actions, dtype=np.float64).reshape(count)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"Expected {count} action(s) from {action_space(action)}, not {actions!r}.") from error
    is_valid = np.isfinite(values)
    if action in CHOICES:
        is_valid &= (values >= 0) & (values < len(CHOICES[action])) & (values == np.floor(values))
    if not is_valid.all():
        index = int(is_valid.argmin())
        advice = (
            " A NaN usually means that training diverged: lower the learning rate." if np.isnan(values[index]) else ""
        )
        raise ArgumentError(
            f"The action {values[index]:g}{f' of env {index}' if count > 1 else ''} is not in {action_space(action)}, "
            f"so no step was taken.{advice}"
        )
    return values


def action_masks(action: str, jobs: NDArray[np.void], episodes: NDArray[np.void]) -> NDArray[np.bool_]:
    """Of the actions that would send all that is left, only one is allowed; on the last step, only that one."""
    if action not in CHOICES:
        raise UsageError(f"action={action!r} is continuous and has no masks. Use action='discrete' or 'quarters'.")
    unit = episodes["pace"] if action == "discrete" else jobs["amount"] / np.maximum(episodes["left"], 1e-300)
    sends_part = CHOICES[action] * unit[:, None] < 1 - ROUNDING
    masks: NDArray[np.bool_] = sends_part & (episodes["pace"] < 1)[:, None]
    sends_all = sends_part.sum(axis=1) if action == "quarters" else -1
    masks[np.arange(len(masks)), sends_all] = True
    return masks
