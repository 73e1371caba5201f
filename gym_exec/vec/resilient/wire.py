"""What the trainer, the launcher and the workers of the local transport agree on.

Each worker has up to three descriptors:

- a *channel*, which carries length-prefixed pickles. When it closes, the worker closes its envs and exits;
- a *news* socket, if it was forked. On it the launcher writes the worker's process id, and later its exit status too;
- a *memory* file, which the system removes with its last user. It holds the slot that is running and since when,
  then room for a stack dump, then the observations.
"""

import mmap
import os
import socket
import struct
import sys
import tempfile
from contextlib import suppress
from typing import IO

LENGTH = struct.Struct("Q")
NEWS = struct.Struct("q?q")  # The process id, whether it has ended, and its status.
ACTIVITY = struct.Struct("qd")
NO_SLOT = 0  # Slots are stored counting from 1, so that zeroed memory means none.
STACK_WANTED = 32  # A byte that stands in for SIGTERM on Windows.
STACK_OFFSET = 64
OBSERVATIONS_OFFSET = 1 << 16  # A multiple of every page size.


def create_memory() -> IO[bytes]:
    memory: IO[bytes]
    if hasattr(os, "memfd_create"):  # Unlike /dev/shm, which is tiny in containers, this has no size limit.
        memory = os.fdopen(os.memfd_create("gym-exec-worker"), "rb+", buffering=0)
    else:
        memory = tempfile.TemporaryFile(prefix="gym-exec-worker", buffering=0)  # noqa: SIM115
    memory.truncate(OBSERVATIONS_OFFSET)
    return memory


def map_header(memory: int) -> mmap.mmap:
    return mmap.mmap(memory, OBSERVATIONS_OFFSET)


def create_channel() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair()
    if sys.platform == "win32":  # There the pair is a TCP connection on loopback.
        for end in ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return ends


def hang_up(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)  # A fork of the trainer may hold a copy, which close() would not end.
    end.close()


def frame(payload: bytes) -> bytes:
    return LENGTH.pack(len(payload)) + payload


def read_exactly(source: socket.socket, n_bytes: int) -> bytearray:
    data = bytearray()
    while len(data) < n_bytes:
        chunk = source.recv(min(n_bytes - len(data), 1 << 20))
        if not chunk:
            raise EOFError
        data += chunk
    return data


def read_frame(source: socket.socket) -> bytearray:
    return read_exactly(source, LENGTH.unpack(read_exactly(source, LENGTH.size))[0])
