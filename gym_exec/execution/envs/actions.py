"""Action spaces and their masks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_exec._arrays import Floats, Records
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.agent_view import PACE_MULTIPLES, QUARTER_SHARES, TILT_SLOPE
from gym_exec.execution.kernel.records import ROUNDING

CHOICES = {"discrete": np.array(PACE_MULTIPLES), "quarters": np.array(QUARTER_SHARES)}


def action_space(action: str) -> spaces.Space[Any]:
    if action in CHOICES:
        return spaces.Discrete(len(CHOICES[action]))
    return spaces.Box(0.0 if action == "fraction" else -1.0, 1.0, (1,), np.float32)


def action_masks(settings: Settings, steps: Records, share_left: Floats) -> NDArray[np.bool_]:
    """Of the actions that would send all that is left, only one is allowed; on the last step, only that one.

    All rates differ, but for the last bar, which is offered all that is left.
    """
    action, is_last = settings.action, steps["pace"] >= 1
    unit = steps["pace"] if action == "discrete" else 1 / np.maximum(share_left, 1e-300)
    sends_part = CHOICES[action] * unit[:, None] < 1 - ROUNDING
    masks: NDArray[np.bool_] = sends_part & ~is_last[:, None]
    masks[np.arange(len(masks)), sends_part.sum(axis=1) if action == "quarters" else -1] = True
    if settings.slicing == "participation":
        masks[~is_last | (steps["stop"] - steps["start"] > 1)] = True
    return masks


def nearest_actions(
    settings: Settings,
    quantities: Floats,
    unsent: Floats,
    amounts: Floats,
    steps: Records,
    masks: Callable[[], NDArray[np.bool_]] | None,
) -> NDArray[Any]:
    """The reverse of the kernel's ``step_quantity``."""
    follows_volume, pace = settings.slicing == "participation", steps["pace"]
    shares = quantities / np.maximum(unsent, 1e-300)
    if masks is not None:
        unit = pace * unsent if settings.action == "discrete" else amounts
        sent = np.minimum(
            np.minimum(CHOICES[settings.action], 1e12) * unit[:, None], unsent[:, None] * (1 + 3 * follows_volume)
        )
        return np.asarray(np.where(masks(), np.abs(sent - quantities[:, None]), np.inf).argmin(axis=1))
    if settings.action == "fraction":
        return np.minimum(quantities / amounts, 1.0)
    if settings.action == "tilt":
        return np.asarray(np.clip(np.log(np.maximum(shares / pace, 1e-300)) / TILT_SLOPE, -1, 1))
    if follows_volume:
        root = np.sqrt(np.minimum(shares / pace, 1e12))
        return np.asarray((root - 1) / (root + 1))
    return np.where(pace < 1, 2 * np.minimum(shares, 1) ** (-1 / np.log2(pace.clip(max=1 - 1e-12))) - 1, 0.0)
