"""JSON motion clips, in the forms of DeepMimic and of the legged-robot projects that followed it."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from gym_exec.errors import DataError
from gym_exec.wrappers.amp.demos import Demonstrations, as_frames
from gym_exec.wrappers.amp.frames import Episode, Floats

_LOOPS = {"wrap": True, "true": True, "none": False, "clamp": False, "false": False}
_ROOT_POSITION = 3  # the leading columns of a pose


def read_clip(path: Path) -> Demonstrations | None:
    """``None`` for JSON that may be a table."""
    content = path.read_bytes()
    if b"frames" not in content.replace(b"\0", b"").lower():
        return None
    try:
        text = content.decode(json.detect_encoding(content), errors="replace")
        clip = {key.lower(): value for key, value in json.loads(text).items()}
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: is not valid JSON ({error!s:.200}). Correct it, or save it again.") from error
    rows = clip.get("frames")
    if not isinstance(rows, list) or not rows or not all(isinstance(row, list) for row in rows):
        raise DataError(f'{path}: "Frames" must be a list with a list of numbers for each frame.')
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise DataError(f"{path}, frame {index}: has {len(row)} values, but the first frame has {len(rows[0])}.")
    loop = clip.get("loop", clip.get("loopmode", "none"))
    loops = _LOOPS.get(str(loop).strip().lower())
    if loops is None:
        raise DataError(f'{path}: the loop mode must be "wrap" or "none"; got {loop!r}.')

    frames = as_frames(rows, str(path))
    if "frameduration" in clip:
        durations = np.full(len(frames), _number(clip["frameduration"], "FrameDuration", path))
    else:
        durations, frames = np.array([row[0] for row in rows], float), as_frames(frames[:, 1:], str(path))
    is_usable = np.isfinite(durations) & np.append(durations[:-1] > 0, durations[-1] >= 0)
    if not is_usable.all():
        index = int(is_usable.argmin())
        raise DataError(
            f"{path}, frame {index}: lasts {durations[index]:g} s. Start each row with the seconds until the next "
            'frame, or give a "FrameDuration" above 0.'
        )
    weight = _number(clip["motionweight"], "MotionWeight", path) if "motionweight" in clip else None
    episode = Episode(str(path), frames, weight, durations)
    if loops and len(frames) > 2 and np.isfinite(frames).all():
        frames, shift = _one_cycle(frames, ends_on_start=bool(durations[-1] == 0))
        episode = Episode(str(path), frames, weight, durations[: len(frames)], shift)
    return Demonstrations._of([episode])


def _one_cycle(frames: Floats, *, ends_on_start: bool) -> tuple[Floats, Floats]:
    """The frames without a last one that repeats the first, and how far the root travels in a cycle."""
    strides, seam = np.abs(np.diff(frames, axis=0)), frames[-1] - frames[0]
    travels = (np.abs(seam) > 2 * strides.max(axis=0)) & (np.arange(frames.shape[1]) < _ROOT_POSITION)
    shift = np.where(travels, seam, 0).astype(np.float32)
    if ends_on_start or np.abs(seam[~travels]).sum() <= strides[:, ~travels].sum(axis=1).mean() / 2:
        return frames[:-1], shift
    return frames, shift * np.float32(len(frames) / (len(frames) - 1))


def _number(value: Any, key: str, path: Path) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise DataError(f'{path}: "{key}" must be a number, 0 or more; got {value!r:.60}.')
    return number
