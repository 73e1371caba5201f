"""Frames of features: their checks, one demonstration's, and its windows at an env's time step."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError, DataError

Floats = NDArray[np.float32]

_FLOAT32 = np.dtype(np.float32)
_MOST_VALUES = 2**30  # in one resampled episode; more means a mistaken unit of time
_UNIT_TOLERANCE = 1e-4
_TIME_TOLERANCE = 1e-3  # as a share of a step


def as_floats(values: Any) -> Floats:
    """Arrays, lists or tensors as float32. The result may share their memory, so it must not be written to."""
    if type(values) is np.ndarray and values.dtype is _FLOAT32:
        return values
    if hasattr(values, "detach"):
        values = values.detach().float().cpu().numpy()
    with np.errstate(over="ignore"):  # What float32 cannot hold becomes infinite, which callers refuse by name.
        return np.asarray(values, dtype=np.float32)


def checked_names(names: Sequence[str] | None, frame_size: int) -> tuple[str, ...] | None:
    checked = None if names is None else tuple(map(str, names))
    if checked is not None and len(checked) != frame_size:
        raise ArgumentError(f"There are {len(checked)} names for {frame_size} features.")
    return checked


def first_bad_value(frames: Floats, names: Sequence[str] | None) -> tuple[int, str] | None:
    """The first index at which a value is not finite, and words such as "feature 2 ('speed') is NaN"."""
    is_finite = np.isfinite(frames)
    if is_finite.all():
        return None
    place = tuple(np.argwhere(~is_finite)[0].tolist())
    name = f" ({names[place[-1]]!r})" if names else ""
    return place[0], f"feature {place[-1]}{name} is {'NaN' if np.isnan(frames[place]) else 'infinite'}"


@dataclasses.dataclass(frozen=True, eq=False)
class Episode:
    label: str
    """Names it in messages."""
    frames: Floats
    weight: float | None = None
    durations: np.ndarray | None = None
    """Seconds from each frame to the next. Without them, a frame is one step of any env."""
    loop_shift: Floats | None = None
    """For an episode whose first frame follows its last: what each cycle adds to each feature."""
    actions: np.ndarray | None = None
    """Given only if the frames are whole observations. Action i led from frame i to frame i + 1."""

    def with_columns(self, columns: list[int]) -> "Episode":
        shift = None if self.loop_shift is None else self.loop_shift[columns]
        return dataclasses.replace(self, frames=self.frames[:, columns], loop_shift=shift, actions=None)

    def with_frames(self, frames: Floats) -> "Episode":
        shift = None if self.loop_shift is None else np.zeros(frames.shape[1], np.float32)
        return dataclasses.replace(self, frames=frames, loop_shift=shift, actions=None)

    def windows(self, history: int, dt: float | None) -> Floats:
        """A window for each step, as a wrapper sees them: before the first frame, that frame is repeated."""
        frames = self._played(dt, extra=history - 1)
        if self.loop_shift is not None:
            return frames.take(np.arange(len(frames) - history + 1)[:, None] + np.arange(history), axis=0)
        if len(frames) < max(history, 2):
            resampled = f" at a time step of {dt:g} s" if len(frames) != len(self.frames) else ""
            raise DataError(
                f"{self.label} has {len(frames)} frame(s){resampled}, and a window with history={history} needs "
                f"{max(history, 2)}. Leave it out{', or lower history' if len(frames) > 1 else ''}."
            )
        rows = np.maximum(np.arange(1, len(frames))[:, None] + np.arange(1 - history, 1), 0)
        windows: Floats = frames[rows]
        return windows

    def _played(self, dt: float | None, extra: int) -> Floats:
        """A frame for each step of ``dt`` seconds; of a loop, one cycle and ``extra`` more."""
        frames, durations, shift = self.frames, self.durations, self.loop_shift
        if dt is None or durations is None:
            return self._unresampled(extra)
        gaps = durations[:-1] if shift is None else durations  # Only in a loop does a frame follow the last.
        if np.allclose(gaps, dt, rtol=_TIME_TOLERANCE, atol=0):
            return self._unresampled(extra)
        times = np.append(0, np.cumsum(durations))
        if times[-1] / dt * frames.shape[1] > _MOST_VALUES:
            raise DataError(
                f"{self.label} lasts {times[-1]:g} s, too long for a time step of {dt:g} s. Check the units."
            )
        if shift is None:
            steps = math.floor(times[-2] / dt + _TIME_TOLERANCE)
            return _interpolate(frames, times[:-1], np.arange(steps + 1) * dt)
        steps = max(math.ceil(times[-1] / dt - _TIME_TOLERANCE), 1)
        laps, phases = np.divmod(np.arange(steps + extra) * dt, times[-1])
        within = _interpolate(np.vstack([frames, frames[0] + shift]), times, phases)
        return (within + laps[:, None] * shift).astype(np.float32)

    def _unresampled(self, extra: int) -> Floats:
        if self.loop_shift is None:
            return self.frames
        laps, rows = np.divmod(np.arange(len(self.frames) + extra), len(self.frames))
        return (self.frames[rows] + laps[:, None] * self.loop_shift).astype(np.float32)


def _interpolate(frames: Floats, times: np.ndarray, at: np.ndarray) -> Floats:
    """Linear, except that a rotation takes the short way round and keeps its unit length."""
    if len(frames) == 1:
        return frames
    rows = np.clip(np.searchsorted(times, at, side="right") - 1, 0, len(frames) - 2)
    shares = np.minimum((at - times[rows]) / (times[rows + 1] - times[rows]), 1)[:, None]
    before, after, rotations = frames[rows], frames[rows + 1], _quaternions(frames)
    for columns in rotations:  # q and -q are the same rotation
        after[(before[:, columns] * after[:, columns]).sum(axis=1) < 0, columns] *= -1
    blended: Floats = (before + shares * (after - before)).astype(np.float32)
    for columns in rotations:
        blended[:, columns] /= np.linalg.norm(blended[:, columns], axis=1, keepdims=True)
    return blended


def _quaternions(frames: Floats) -> list[slice]:
    """Runs of four columns that have unit length in every frame."""
    found, first = [], 0
    while first + 4 <= frames.shape[1]:
        lengths = np.linalg.norm(frames[:, first : first + 4].astype(np.float64), axis=1)
        if np.abs(lengths - 1).max() < _UNIT_TOLERANCE:
            found.append(slice(first, first + 4))
            first += 4
        else:
            first += 1
    return found
