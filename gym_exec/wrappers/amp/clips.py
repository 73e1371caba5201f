"""One demonstration, and its frames at an env's time step."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from gym_exec.errors import DataError

Floats = NDArray[np.float32]

OBSERVATIONS, FEATURES = "observations", "features"  # what an episode's frames can be known to hold

_MOST_VALUES = 2**30  # in one resampled episode; more means a mistaken unit of time
_TIME_TOLERANCE = 1e-3  # as a share of a step
_UNIT_TOLERANCE = 1e-4
_COARSE_DECIMALS = (2, 3)  # Rounding to these moves a quaternion's length by more than that tolerance.
_QUATERNION = 4  # columns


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
    holds: str | None = None
    """``OBSERVATIONS`` or ``FEATURES``, where that is known and there are no actions to show it."""

    def with_columns(self, columns: list[int]) -> "Episode":
        return self.with_features(self.closed()[:, columns])

    def with_features(self, closed: Floats) -> "Episode":
        """From a row of features for each row of ``closed()``."""
        shift = None if self.loop_shift is None else closed[-1] - closed[0]
        frames = closed[: len(self.frames)]
        return dataclasses.replace(self, frames=frames, loop_shift=shift, actions=None, holds=FEATURES)

    def closed(self) -> Floats:
        """The frames, and after those of a loop the first of its next cycle."""
        return self.frames if self.loop_shift is None else np.vstack([self.frames, self.frames[0] + self.loop_shift])

    def windows(self, history: int, dt: float | None) -> list[Floats]:
        """For each phase, a window for each step, as a wrapper sees them: before the first frame, it is repeated."""
        phases = self.played(dt, extra=history - 1)
        if self.loop_shift is not None:
            return [frames[np.arange(len(frames) - history + 1)[:, None] + np.arange(history)] for frames in phases]
        if (length := len(phases[0])) < max(history, 2):
            resampled = f" at a time step of {dt:g} s" if length != len(self.frames) else ""
            raise DataError(
                f"{self.label} has {length} frame(s){resampled}, and a window with history={history} needs "
                f"{max(history, 2)}. Leave it out{', or lower history' if length > 1 else ''}."
            )
        rows = np.maximum(np.arange(1, length)[:, None] + np.arange(1 - history, 1), 0)
        return [frames[rows[: len(frames) - 1]] for frames in phases]

    def played(self, dt: float | None, extra: int) -> list[Floats]:
        """A frame for each step of ``dt`` seconds; of a loop, one cycle and ``extra`` more.

        An agent's steps can fall anywhere in the motion. So where a step spans several frames, the episode is played
        from each of them, and each such *phase* has its own array.
        """
        closed, shift = self.closed(), self.loop_shift
        gaps = None if self.durations is None else self.durations[: len(closed) - 1]
        if dt is None or gaps is None or np.allclose(gaps, dt, rtol=_TIME_TOLERANCE, atol=0):
            return [self._unresampled(extra)]
        times = np.append(0, np.cumsum(gaps))
        length = times[-1]
        if length / dt * closed.shape[1] > _MOST_VALUES:
            raise DataError(f"{self.label} lasts {length:g} s, too long for a time step of {dt:g} s. Check the units.")
        span = min(dt, length)
        count = max(math.ceil(span / gaps.mean() - _TIME_TOLERANCE), 1)
        starts, rotations = np.arange(count) * span / count, _quaternions(self.frames)
        phases = []
        for start in starts:
            if shift is None:
                steps = math.floor((length - start) / dt + _TIME_TOLERANCE)
                phases.append(_interpolate(closed, times, start + np.arange(steps + 1) * dt, rotations))
            else:
                steps = max(math.ceil((length - start) / dt - _TIME_TOLERANCE), 1)
                laps, within = np.divmod(start + np.arange(steps + extra) * dt, length)
                frames = _interpolate(closed, times, within, rotations)
                phases.append((frames + laps[:, None] * shift).astype(np.float32))
        return phases

    def _unresampled(self, extra: int) -> Floats:
        if self.loop_shift is None:
            return self.frames
        laps, rows = np.divmod(np.arange(len(self.frames) + extra), len(self.frames))
        return (self.frames[rows] + laps[:, None] * self.loop_shift).astype(np.float32)

    def velocities(self) -> tuple[Floats, np.ndarray]:
        """Each frame's, from its neighbours, and the time that it stands for. Without durations, time is in steps."""
        closed = self.closed()
        if len(closed) == 1:
            raise DataError(f"{self.label} has 1 frame, and a velocity needs 2. Leave it out.")
        gaps = np.ones(len(closed) - 1) if self.durations is None else self.durations[: len(closed) - 1]
        rotations = _quaternions(self.frames)
        # Each is in the sign that its own frame has for a rotation.
        leaving = _nearer_sign(closed[1:], closed[:-1], rotations) - closed[:-1]
        arriving = closed[1:] - _nearer_sign(closed[:-1], closed[1:], rotations)
        if self.loop_shift is None:
            moved = np.pad(leaving, ((0, 1), (0, 0))) + np.pad(arriving, ((1, 0), (0, 0)))
            spans = np.pad(gaps, (0, 1)) + np.pad(gaps, (1, 0))
        else:
            moved, spans = leaving + np.roll(arriving, 1, axis=0), gaps + np.roll(gaps, 1)
        return (moved / spans[:, None]).astype(np.float32), spans / 2


def _interpolate(frames: Floats, times: np.ndarray, at: np.ndarray, rotations: list[slice]) -> Floats:
    """Linear, except that a rotation takes the short way round and keeps its unit length."""
    rows = np.clip(np.searchsorted(times, at, side="right") - 1, 0, len(frames) - 2)
    shares = np.minimum((at - times[rows]) / (times[rows + 1] - times[rows]), 1)[:, None]
    before = frames[rows]
    after = _nearer_sign(frames[rows + 1], before, rotations)
    blended: Floats = (before + shares * (after - before)).astype(np.float32)
    for columns in rotations:
        blended[:, columns] /= np.linalg.norm(blended[:, columns], axis=1, keepdims=True)
    return blended


def _nearer_sign(frames: Floats, others: Floats, rotations: list[slice]) -> Floats:
    """q and -q are the same rotation. This is ``frames`` with the one that is nearer to ``others``."""
    frames = frames.copy()
    for columns in rotations:
        frames[(frames[:, columns] * others[:, columns]).sum(axis=1) < 0, columns] *= -1
    return frames


def _quaternions(frames: Floats) -> list[slice]:
    """Runs of four columns that have unit length in every frame, as far as their rounding can show.

    A small neighbour can pass for a quaternion's small last column. Of runs that overlap, the choice with the most runs
    wins, and then that with the least error.
    """
    best: list[tuple[list[slice], float]] = [([], 0.0)] * _QUATERNION  # for the first 0, 1, 2, ... columns
    for end in range(_QUATERNION, frames.shape[1] + 1):
        columns, choices = slice(end - _QUATERNION, end), [best[-1]]
        values = frames[:, columns].astype(np.float64)
        error = np.abs(np.linalg.norm(values, axis=1) - 1).max()
        if error <= _rounding(values):
            found, earlier_error = best[columns.start]
            choices.append(([*found, columns], earlier_error + error))
        best.append(min(choices, key=lambda choice: (-len(choice[0]), choice[1])))
    return best[-1][0]


def _rounding(values: np.ndarray) -> float:
    """How far from 1 it can take the length of a quaternion."""
    for decimals in _COARSE_DECIMALS:
        if np.allclose(values, values.round(decimals), rtol=np.finfo(np.float32).eps, atol=0):
            return 10.0**-decimals
    return _UNIT_TOLERANCE
