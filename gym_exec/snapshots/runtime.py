"""Load a snapshot, or follow the newest in a folder, and ask it for actions."""

import math
import os
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_exec._arguments import seconds, whole_number
from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.errors import ArgumentError, GymExecError
from gym_exec.snapshots.arguments import FALSE, Input, MaskReader, StateSlots, read_observation
from gym_exec.snapshots.codec import decode_policy, decode_space
from gym_exec.snapshots.engines import NumpyEngine, OnnxEngine
from gym_exec.snapshots.errors import NotFoundError, SnapshotError, SnapshotWarning
from gym_exec.snapshots.store import CHECKPOINT, ONNX_FILE, SNAPSHOT, WEIGHTS_FILE, Series

State = tuple[Array, ...] | None

_PRUNING_RETRIES = 100
_WAIT_INTERVAL_S = 0.05


class Snapshot:
    """A trained policy, with the normalisation, frame stacking and action bounds that it was trained with.

    Made by ``load_snapshot`` or ``make_snapshot``. It is wholly in memory, so its folder may be deleted afterwards.

    Attributes:
        path: The snapshot's folder, or ``None`` if it was made in memory.
        algorithm: The name of the algorithm's class, such as ``"PPO"``.
        timestep: How many env steps the policy had been trained for.
        score: What the best snapshot is chosen by, or ``None``.
        observation_space: The space of raw observations.
        action_space: The env's action space.
        takes_masks: Whether ``predict`` accepts ``action_masks``.
        env_spec: The env's ``id``, ``kwargs`` and wrappers as a dict, or ``None`` if it had no spec.
        metadata: The dict that was given when the snapshot was written.
        versions: The version of each library that trained it.
    """

    def __init__(self, path: Path | None, manifest: Json, files: Mapping[str, bytes], seed: int | None = None) -> None:
        if manifest["policy"] is None:
            raise SnapshotError(
                f"The snapshot {path or 'of this model'} holds only files for another runtime "
                f"({', '.join(manifest['files'])}), and no policy that gym_exec can run."
            )
        self._source = (path, manifest, files, seed)
        policy = self._policy()
        self.path = path
        self.algorithm: str = manifest["algorithm"]
        self.timestep: int = manifest["timestep"]
        self.score: float | None = manifest["score"]
        self.observation_space: spaces.Space[Any] = decode_space(policy["observation_space"])
        self.action_space: spaces.Space[Any] = decode_space(policy["action_space"])
        self.takes_masks = bool(policy["mask_sizes"])
        self.env_spec: Json | None = manifest["env_spec"]
        self.metadata: Json = manifest["metadata"]
        self.versions: dict[str, str] = manifest["versions"]

        self._checksum = manifest.get("checksum")
        self._rng = np.random.default_rng(seed)
        self._inputs = [Input(described, self.observation_space) for described in policy["inputs"]]
        self._state = StateSlots(policy["state"]) if policy["state"] else None
        self._masks = MaskReader(policy["mask_sizes"]) if self.takes_masks else None
        self._engine: NumpyEngine | OnnxEngine
        if policy["network"] is None:
            self._engine = OnnxEngine(policy, self._inputs, files[ONNX_FILE])
        else:
            self._engine = NumpyEngine(policy, self._inputs, self.action_space)
        first = self._inputs[0]
        self._direct = self._engine.direct if first.key is None and first.dtype.kind == "f" else None
        self._shape, self._dtype = first.shape, first.dtype
        shapes = {item.key: item.shape for item in self._inputs}
        #: Two snapshots with the same interface can stand in for each other in the middle of an episode.
        self._interface = (shapes, self.action_space, self.takes_masks, policy["state"])

    def predict(
        self,
        observation: Any,
        state: State = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Array, State]:
        """The action for one raw observation or a batch of them, and the state to pass to the next call.

        Args:
            observation: As the env returns it, before ``VecNormalize`` and ``VecFrameStack``.
            state: What the last call returned. Recurrent and frame-stacking policies need it; ``None`` starts afresh.
            episode_start: For each env, whether this is an episode's first observation, which clears its state.
            deterministic: Take the most likely action. ``False`` samples, and is Stable-Baselines3's default.
            action_masks: For MaskablePPO, which actions are allowed.
        """
        if (  # The commonest call, one clean float array, goes straight through.
            self._direct is not None
            and deterministic
            and action_masks is None
            and type(observation) is np.ndarray
            and observation.shape == self._shape
            and observation.dtype == self._dtype
            and FALSE not in np.isfinite(observation).tobytes()
        ):
            for step in self._direct:
                observation = step(observation)
            return observation, None

        frames: dict[int, Array] = {}
        arrays, count = read_observation(observation, self._inputs, frames)
        adds_batch = count is None and (self._state is not None or self._engine.needs_batch)
        masks = None
        if action_masks is not None:
            if self._masks is None:
                raise ArgumentError(f"This {self.algorithm} policy was trained without action masks. Pass none.")
            masks = self._masks.read(action_masks, count)
        if adds_batch:
            arrays = [x[None] for x in arrays]
            masks = None if masks is None else masks[None]
        memory = [] if self._state is None else self._state.read(state, episode_start, count or 1)
        for slot, older in frames.items():
            memory[slot] = older
        action = self._engine(arrays, memory, masks, None if deterministic else self._rng)
        return (action[0, ...] if adds_batch else action), tuple(memory) or None

    def _policy(self) -> Any:
        """The manifest's ``policy``, with its arrays."""
        _, manifest, files, _ = self._source
        return decode_policy(manifest["policy"], files[WEIGHTS_FILE])

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, self._source  # compiled steps do not pickle, and worker processes need the policy

    def __repr__(self) -> str:
        return f"<Snapshot of {self.algorithm} at timestep {self.timestep}, in {self.path or 'memory'}>"


def load_snapshot(path: str | os.PathLike[str], *, best: bool = False, seed: int | None = None) -> Snapshot:
    """Load a snapshot, or the newest in a folder of them. Training may go on writing to that folder meanwhile.

    Args:
        path: A snapshot's folder, or a folder of snapshots.
        best: From a folder of snapshots, take the one with the highest score instead of the newest.
        seed: Seeds the sampling of ``predict(..., deterministic=False)``.

    Raises:
        SnapshotError: There is no snapshot, or it is cut off, altered or from a newer release.
    """
    seed = None if seed is None else whole_number("seed", seed)
    folder = Path(path).expanduser()
    if folder.name in (SNAPSHOT.manifest_name, WEIGHTS_FILE, ONNX_FILE):
        folder = folder.parent
    if folder.is_file():
        raise SnapshotError(
            f"{folder} is a file, but a snapshot is a folder. Convert a Stable-Baselines3 model with `gym-exec export`."
        )
    if (folder / CHECKPOINT.manifest_name).is_file():
        raise SnapshotError(f"{folder} is a checkpoint, not a snapshot. `gym-exec export` converts its model.zip.")
    if any(os.path.lexists(folder / name) for name in (SNAPSHOT.manifest_name, WEIGHTS_FILE)):
        return _load(folder, seed)
    series = Series(folder, SNAPSHOT)
    for _ in range(_PRUNING_RETRIES):
        try:
            return _load(series.find(best=best), seed)
        except NotFoundError:
            if not series.entries():
                raise
            # Otherwise the trainer pruned it while we read, so there is a newer one.
    raise SnapshotError(f"The snapshots in {folder} vanish faster than they can be read. Raise the callback's `keep`.")


def _load(path: Path, seed: int | None) -> Snapshot:
    manifest = SNAPSHOT.read_manifest(path)
    files = SNAPSHOT.read_files(path, manifest)
    try:
        return Snapshot(path, manifest, files, seed)
    except GymExecError:
        raise
    except Exception as error:  # the checksums hold, so another program wrote it, or onnxruntime is too old for it
        raise SnapshotError(f"The snapshot {path} cannot be run ({type(error).__name__}: {error}).") from error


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
