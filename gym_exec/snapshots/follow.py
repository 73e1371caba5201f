"""Keep a running program on the newest policy in a folder."""

import math
import os
import time
import warnings
from pathlib import Path
from typing import Any

from gym_exec._arguments import seconds
from gym_exec._arrays import Array
from gym_exec.errors import GymExecError
from gym_exec.snapshots.errors import NotFoundError, SnapshotError, SnapshotWarning
from gym_exec.snapshots.runtime import Snapshot, State, load_snapshot
from gym_exec.snapshots.series import Series
from gym_exec.snapshots.store import SNAPSHOT

_WAIT_INTERVAL_S = 0.05


class SnapshotFollower:
    """Predicts with the newest snapshot in ``folder``, and swaps to each new one as it appears.

    A snapshot that is damaged, or that takes other observations, actions or state, is passed over with a warning.

    Args:
        folder: Where a ``SnapshotCallback`` writes.
        best: Follow the highest score instead of the newest.
        poll_s: ``predict`` looks at the folder at most this often. With ``None`` only ``refresh`` does, so that you
            choose when the policy changes.
        timeout_s: How long to wait for the first snapshot.

    Attributes:
        snapshot: The snapshot in use.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, best: bool = False, poll_s: float | None = 1.0, timeout_s: float = 0.0
    ) -> None:
        timeout_s = seconds("timeout_s", timeout_s, allow_zero=True)
        self._series = Series(Path(folder).expanduser().absolute(), SNAPSHOT)
        self._best = best
        self._poll_s = math.inf if poll_s is None else seconds("poll_s", poll_s, allow_zero=True)
        self._last_problem = ""
        self.snapshot = self._await_first(time.monotonic() + timeout_s)
        self._next_poll = time.monotonic() + self._poll_s

    def _await_first(self, deadline: float) -> Snapshot:
        while True:
            try:
                return load_snapshot(self._series.folder, best=self._best)
            except SnapshotError:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(_WAIT_INTERVAL_S)

    def refresh(self) -> bool:
        """Look at the folder now. Returns whether ``snapshot`` changed."""
        self._next_poll = time.monotonic() + self._poll_s
        try:
            if self._is_current():
                return False
            found = load_snapshot(self._series.folder, best=self._best)
            if found._interface != self.snapshot._interface:
                raise SnapshotError(f"The snapshot {found.path} takes other observations, actions, masks or state.")
        except NotFoundError:
            return False  # the folder is being replaced: the next look will tell
        except GymExecError as error:
            if str(error) != self._last_problem:
                self._last_problem = str(error)
                warnings.warn(f"{error} Staying with {self.snapshot.path}.", SnapshotWarning, stacklevel=2)
            return False
        previous, self.snapshot = self.snapshot, found
        return found._checksum != previous._checksum

    def _is_current(self) -> bool:
        try:
            manifest = SNAPSHOT.read_manifest(self._series.find(best=self._best))
        except NotFoundError:
            return False  # pruned just now, so there is a newer one
        # Names start again when a folder is emptied and trained into anew, so they do not tell snapshots apart.
        return bool(manifest["checksum"] == self.snapshot._checksum)

    def predict(
        self,
        observation: Any,
        state: State = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Array, State]:
        """As ``Snapshot.predict``, after a look at the folder if one is due."""
        if time.monotonic() >= self._next_poll:
            self.refresh()
        return self.snapshot.predict(observation, state, episode_start, deterministic, action_masks)
