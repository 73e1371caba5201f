"""Named shared memory: where a game's arrays are, and how to map them.

What the game made is only ever mapped: its name is the game's to remove. On POSIX, ``multiprocessing.shared_memory``
will not do: it unlinks what it has merely attached to, when the process exits and when mapping fails.
"""

import base64
import math
import mmap
import os
import secrets
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from gym_exec._arrays import Array
from gym_exec.errors import DataError
from gym_exec.sim.errors import ProtocolError, SimulatorError
from gym_exec.unreal.config import AtMostOne, Four, GameConfig, One, read_json, validate
from gym_exec.unreal.networks import ROLES
from gym_exec.unreal.schema import Document

if sys.platform == "win32":
    from multiprocessing.shared_memory import SharedMemory

    def _map(name: str, size: int, *, create: bool) -> mmap.mmap:
        if create:
            return mmap.mmap(-1, size, tagname=name)
        existing = SharedMemory(name)  # Mapping a name that is not there would make it.
        try:
            return mmap.mmap(-1, _enough(existing.size, size), tagname=name)
        finally:
            existing.close()

    def remove_own(name: str) -> None:
        """Windows removes a mapping with its last user."""

else:
    from _posixshmem import shm_open, shm_unlink  # type: ignore[import-not-found, unused-ignore]

    def _map(name: str, size: int, *, create: bool) -> mmap.mmap:
        descriptor = shm_open(f"/{name}", os.O_RDWR | (os.O_CREAT | os.O_EXCL if create else 0), 0o600)
        try:
            if create:
                os.ftruncate(descriptor, size)
                if sys.platform == "linux":  # A full /dev/shm would otherwise show as SIGBUS.
                    os.posix_fallocate(descriptor, 0, size)
            return mmap.mmap(descriptor, _enough(os.fstat(descriptor).st_size, size))
        finally:
            os.close(descriptor)

    def remove_own(name: str) -> None:
        with suppress(FileNotFoundError):
            shm_unlink(f"/{name}")


class _NetworkName(Document):
    network_id: int
    guid: str


class _BufferNames(Document):
    episode_starts_guid: str
    episode_lengths_guid: str
    episode_completion_modes_guid: str
    episode_final_observations_guids: One[str]
    episode_final_memory_states_guids: One[str]
    observations_guids: One[str]
    actions_guids: One[str]
    action_modifiers_guids: AtMostOne[str] = Field(default_factory=list)
    memory_states_guids: One[str]
    rewards_guids: One[str]


class _Names(Document):
    process_num: Literal[1] = 1
    network_guids: Four[_NetworkName]
    replay_buffers: One[_BufferNames]


class _NamesInside(Document):
    shared_memory: _Names


class Placement(NamedTuple):
    """An array in shared memory."""

    segment: str
    dtype: str
    shape: tuple[int, ...]


def read_placements(path: Path, config: GameConfig) -> dict[str, Placement]:
    """Where one game's arrays are, by network role or by the name that they have in a batch."""
    content = read_json(path)
    is_split = config.dialect != "5.5"
    names = validate(_Names, content, path) if is_split else validate(_NamesInside, content, path).shared_memory
    buffer, episodes, steps = names.replay_buffers[0], config.max_episodes, config.max_steps
    if [item.network_id for item in names.network_guids] != [0, 1, 2, 3]:
        raise DataError(f"{path}: the NetworkId values of NetworkGuids are not 0, 1, 2, 3. Start the game again.")
    if config.modifier_size and not buffer.action_modifiers_guids:
        raise DataError(f"{path}: ActionModifiersGuids is missing, though the game has modifiers. Start it again.")

    def floats(guids: list[str], *shape: int) -> Placement:
        return Placement(guids[0] if guids else "", "<f4", shape)

    placements = {
        role: Placement(item.guid, "u1", (size,))
        for role, item, size in zip(ROLES, names.network_guids, config.network_bytes, strict=True)
    }
    observation_size = config.observations.vector_size
    placements |= {
        "starts": Placement(buffer.episode_starts_guid, "<i4", (episodes,)),
        "lengths": Placement(buffer.episode_lengths_guid, "<i4", (episodes,)),
        "completions": Placement(buffer.episode_completion_modes_guid, "u1", (episodes,)),
        "final_observations": floats(buffer.episode_final_observations_guids, episodes, observation_size),
        "final_memories": floats(buffer.episode_final_memory_states_guids, episodes, config.memory_size),
        "observations": floats(buffer.observations_guids, steps, observation_size),
        "actions": floats(buffer.actions_guids, steps, config.actions.vector_size),
        "modifiers": floats(buffer.action_modifiers_guids, steps, config.modifier_size),
        "memories": floats(buffer.memory_states_guids, steps, config.memory_size),
        "rewards": floats(buffer.rewards_guids, steps),
    }
    used = [item.segment for item in placements.values() if all(item.shape)]
    if len(set(used)) < len(used):
        raise DataError(f"{path} gives two arrays the same shared memory. Start the game again.")
    return placements


def _enough(found: int, needed: int) -> int:
    if found < needed:
        raise ValueError(f"it has {found:,} bytes, and the config needs {needed:,}")
    return needed


def attach(what: str, placement: Placement) -> Array:
    """A view of the game's array. It is unmapped when the last view goes."""
    name, dtype, shape = placement
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not size:  # An empty array has no segment.
        return np.zeros(shape, dtype)
    try:
        if not name or set(name) & set("/\\\0"):
            raise ValueError("that is not the name of a segment")
        return np.ndarray(shape, dtype, buffer=_map(name, size, create=False))
    except (OSError, ValueError) as error:
        raise ProtocolError(
            f"Cannot map the game's {what}, {name!r:.80}: {getattr(error, 'strerror', None) or error}. The game must "
            "be running, on this machine and as this user; containers must share /dev/shm."
        ) from None


def create(name: str, count: int) -> Array:
    """``count`` int32 zeros under a new name, which the caller passes to ``remove_own`` at the end."""
    try:
        return np.ndarray((count,), "<i4", buffer=_map(name, mmap.PAGESIZE, create=True))
    except (OSError, ValueError) as error:
        if not isinstance(error, FileExistsError):
            with suppress(OSError):
                remove_own(name)
        raise SimulatorError(f"Cannot create shared memory: {error}. Is /dev/shm full or read-only?") from None


def new_guid(platform: str = sys.platform) -> tuple[str, str]:
    """A fresh GUID as the game's command line takes it, and the name that the engine gives its segment."""
    # Engines differ in the byte order of the four words in a macOS name. These words read the same both ways.
    halves = [secrets.token_bytes(2) for _ in range(4)]
    raw = b"".join(half + half[::-1] for half in halves)
    guid = f"{{{str(uuid.UUID(bytes=raw)).upper()}}}"
    return guid, base64.urlsafe_b64encode(raw).decode().rstrip("=") if platform == "darwin" else guid


def fence() -> None:
    """Keep this thread's reads and writes from crossing this point, as they might on ARM."""
    # Python has no fence, but releasing a lock and then taking it is one.
    lock = threading.Lock()
    for _ in range(2):
        with lock:
            pass
