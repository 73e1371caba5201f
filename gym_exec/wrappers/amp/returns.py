"""Task and style return of recent episodes, and whether the style reward pays for mere survival."""

import warnings
from collections import deque
from collections.abc import Sequence

import numpy as np

from gym_exec._arrays import Flags
from gym_exec.wrappers.amp import AMPWarning

_KEPT, _ENOUGH = 100, 20
_EARLY_SHARE, _CORRELATION = 0.5, 0.9


Finished = tuple[float, float, float, bool]  # task return, style return, length, terminated


def mean_returns(episodes: Sequence[Finished]) -> dict[str, float]:
    if not episodes:
        return {}
    task, style, *_ = np.mean(episodes, axis=0).tolist()
    return {"task_return": task, "style_return": style}


class Returns:
    def __init__(self, n_envs: int) -> None:
        self._task, self._style, self._length = np.zeros(n_envs), np.zeros(n_envs), np.zeros(n_envs)
        self.finished: deque[Finished] = deque(maxlen=_KEPT)
        self._has_warned = False

    def begin(self, slots: Flags) -> None:
        self._task[slots] = self._style[slots] = self._length[slots] = 0

    def add(self, task: np.ndarray, style: np.ndarray, is_real: Flags, terminated: Flags, done: Flags) -> None:
        """A step that is not real is followed by ``begin``, so its episode never counts."""
        self._task += task
        self._style += style
        self._length += 1
        if any(done.tolist()):
            ended = done & is_real
            columns = (self._task, self._style, self._length, terminated)
            self.finished.extend(zip(*(column[ended].tolist() for column in columns), strict=True))

    def warn_of_survival_pay(self) -> None:
        if self._has_warned or len(self.finished) < _ENOUGH:
            return
        _, style, lengths, terminated = np.transpose(self.finished)
        early = np.mean((terminated > 0) & (lengths < lengths.max()))
        if early > _EARLY_SHARE and style.std() > 0 and (link := np.corrcoef(style, lengths)[0, 1]) > _CORRELATION:
            self._has_warned = True
            warnings.warn(
                f"The style reward pays for mere survival: {early:.0%} of recent episodes terminated early, and their "
                f"style return follows their length (correlation {link:.2f}). The reward is never negative, so the "
                "agent learns to last whatever the demonstrations show. If lasting is not the aim, use episodes of "
                "a fixed length; to see what the demonstrations add, compare with random ones.",
                AMPWarning,
                stacklevel=4,
            )
