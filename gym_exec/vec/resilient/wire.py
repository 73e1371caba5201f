"""What the trainer, the launcher and the workers of the local transport agree on.

Each worker has three descriptors:

- a *channel*, which carries length-prefixed pickles;
- a *status* socket, on which the launcher writes the worker's process id and later its exit code;
- a *memory* file, which has no name and so cannot outlive its users. It holds the slot that is running and since when,
  then room for a stack dump, then the observations.
"""

import os
import socket
import struct
import sys
import tempfile

LENGTH = struct.Struct("Q")
STATUS = struct.Struct("q")
ACTIVITY = struct.Struct("qd")
NO_SLOT = 0  # Slots are stored counting from 1, so that zeroed memory means none.
STACK_OFFSET = 64
OBSERVATIONS_OFFSET = 1 << 16  # A multiple of every page size.


def create_memory() -> int:
    if hasattr(os, "memfd_create"):  # Unlike /dev/shm, which is tiny in containers, this has no size limit.
        memory = os.memfd_create("gym-exec-worker")
    else:
        with tempfile.TemporaryFile() as file:
            memory = os.dup(file.fileno())
    os.ftruncate(memory, OBSERVATIONS_OFFSET)
    return memory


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


def command_line(module: str, *arguments: int) -> list[str]:
    """Run ``module.main(*arguments)`` in a new interpreter with this one's import path."""
    code = f"import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from {module} import main; main{arguments}"
    return [sys.executable, *(f"-W{option}" for option in sys.warnoptions), "-c", code, *map(str, sys.path)]
