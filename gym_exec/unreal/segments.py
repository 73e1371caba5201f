"""Named shared memory. What the game made is only ever mapped: its name is the game's to remove.

On POSIX, ``multiprocessing.shared_memory`` will not do: it unlinks what it has merely attached to, when the process
exits and when mapping fails.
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

import numpy as np

from gym_exec._arrays import Array
from gym_exec.sim.errors import ProtocolError, SimulatorError
from gym_exec.unreal.config import Placement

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
