"""What the trainer, the launcher and the workers agree on.

Each worker has up to three descriptors:

- a *channel*, which carries length-prefixed pickles. When it closes, the worker closes its envs and exits;
- a *news* socket, if it was forked. On it the launcher writes the worker's process id, and later its exit status too;
- a *memory* file, which the system removes with its last user. It holds the slot that is running and since when,
  then room for a stack dump, then the observations.
"""

import mmap
import operator
import os
import pickle
import socket
import struct
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, Self

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_exec._restart import NonFiniteError, may_blame_seed
from gym_exec.errors import ArgumentError

Cause = Literal["exception", "non_finite", "timeout", "death"]
Command = Literal["build", "reset", "step", "trial_step", "call", "close"]
Rows = NDArray[np.uint8]

_Path = tuple[str | int, ...]

LENGTH = struct.Struct("Q")
NEWS = struct.Struct("q?q")  # The process id, whether it has ended, and its status.
ACTIVITY = struct.Struct("qd")
NO_SLOT = 0  # Slots are stored counting from 1, so that zeroed memory means none.
STACK_WANTED = 32  # A byte that stands in for SIGTERM on Windows.
STACK_OFFSET = 64
OBSERVATIONS_OFFSET = 1 << 16  # A multiple of every page size.


@dataclass(frozen=True)
class Fault:
    """A failure, as text: not every exception can be pickled. ``slot`` is ``None`` if no env was running."""

    cause: Cause
    slot: int | None
    summary: str
    traceback: str = ""
    pickled_error: bytes | None = None
    blames_seed: bool = False

    @classmethod
    def from_error(cls, error: Exception, slot: int | None, *, keep_error: bool = False) -> Self:
        pickled = None
        with suppress(Exception):
            pickled = cloudpickle.dumps(error) if keep_error else None
        cause: Cause = "non_finite" if isinstance(error, NonFiniteError) else "exception"
        summary = f"{type(error).__name__}: {error}"
        return cls(cause, slot, summary, "".join(traceback.format_exception(error)), pickled, may_blame_seed(error))

    def headline(self, worker: int, command: Command) -> str:
        place = f"Worker {worker}" if self.slot is None else f"The env in slot {self.slot} (worker {worker})"
        return f"{place} failed in {command.removeprefix('trial_')}: {self.summary}"

    def report(self, worker: int, command: Command) -> str:
        return f"{self.headline(worker, command)}\n\n{self.traceback}".rstrip()


class Request(NamedTuple):
    """Run ``command`` on each of ``slots`` in turn, with its own item of ``arguments``."""

    command: Command
    slots: Sequence[int]
    arguments: Any


class Reply(NamedTuple):
    """A result or a ``Fault`` for each slot asked, and the newest observation of every slot of the worker.

    ``observations`` is valid until the worker's next request, and ``None`` until it has built an env.
    """

    results: list[Any]
    observations: Rows | None


class EnvDescription(NamedTuple):
    """The result of ``"build"``."""

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    render_mode: str | None
    has_action_masks: bool
    logs: list[Path]


def dumps(value: object) -> bytes:
    """Pickle the fast way if that works, else by value, as a class from the trainer's script needs."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError):
        pickled: bytes = cloudpickle.dumps(value)
        return pickled


def pack(value: object, what: str, advice: str = "") -> bytes:
    """Pickle something of the user's by value, for a worker that does not import the trainer's script."""
    try:
        pickled: bytes = cloudpickle.dumps(value)
    except Exception as error:
        raise ArgumentError(f"{what} cannot be sent to a worker: {error}. {advice}".rstrip()) from error
    return pickled


def row_dtype(space: spaces.Space[Any]) -> np.dtype[np.void]:
    """A record with one field for each array in the space. Spaces with equal records can share a batch."""
    return np.dtype([(repr(path), leaf.dtype, leaf.shape) for path, leaf in _leaves(space)], align=True)


class ObservationTable:
    """Reads and writes observations of ``space`` in rows that ``allocate(n_bytes)`` provides.

    Each env has a row of bytes, so that a batch moves in one copy whatever its space.
    """

    def __init__(self, space: spaces.Space[Any], n_rows: int, allocate: Callable[[int], Any] = bytearray) -> None:
        self.dtype = row_dtype(space)
        records = np.frombuffer(allocate(n_rows * self.dtype.itemsize), self.dtype)
        self.rows: Rows = records.view(np.uint8).reshape(n_rows, -1)
        self._space = space
        self._columns = {path: records[repr(path)] for path, _ in _leaves(space)}

    def write(self, row: int, observation: Any) -> None:
        for path, column in self._columns.items():
            value = np.asarray(reduce(operator.getitem, path, observation))
            if value.shape != column.shape[1:]:  # NumPy would broadcast some wrong shapes without a word.
                raise ArgumentError(
                    f"The {_name(path)} has the shape {value.shape}, but its space has {column.shape[1:]}."
                )
            column[row] = value if value.dtype == column.dtype else _cast(value, column.dtype, path)

    def read(self, rows: int | slice = slice(None)) -> Any:
        """A copy of one observation, or of a batch of them."""
        return self._assemble(self._space, (), rows)

    def _assemble(self, space: spaces.Space[Any], path: _Path, rows: int | slice) -> Any:
        if path in self._columns:
            return self._columns[path][rows].copy()
        parts = {key: self._assemble(part, (*path, key), rows) for key, part in _parts(space)}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


def _name(path: _Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _cast(value: NDArray[Any], dtype: np.dtype[Any], path: _Path) -> NDArray[Any]:
    """NumPy would turn 1e300 into a float32 infinity, ``None`` into NaN, and 300 into a uint8 44."""
    if np.can_cast(value.dtype, dtype):
        return value
    with np.errstate(all="ignore"):
        cast = value.astype(dtype)
        fits = np.isfinite(cast) if dtype.kind == "f" else abs(cast - value.astype(np.float64)) < 1
    if not fits.all():
        raise NonFiniteError(f"the {_name(path)} holds {value[~fits].flat[0]}, which its space's {dtype} cannot hold")
    return cast


def _parts(space: spaces.Space[Any]) -> list[tuple[Any, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space.spaces))
    raise ArgumentError(
        f"Observations of {space} have no fixed size. Use Box, Discrete, MultiDiscrete or MultiBinary spaces, "
        "alone or in a Dict or Tuple."
    )


def _leaves(space: spaces.Space[Any], path: _Path = ()) -> Iterator[tuple[_Path, spaces.Space[Any]]]:
    if space.shape is not None and space.dtype is not None:
        yield path, space
    else:
        for key, part in _parts(space):
            yield from _leaves(part, (*path, key))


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
