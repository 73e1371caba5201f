"""A worker process of the local transport."""

import faulthandler
import io
import mmap
import os
import pickle
import signal
import socket
import sys
import time
from typing import Any

import numpy as np

from gym_exec.vec.resilient import wire
from gym_exec.vec.resilient.host import EnvHost
from gym_exec.vec.resilient.protocol import Fault, Request, dumps

# Libraries that the launcher may import once for all workers: slow to load, and safe to fork after loading. Users' own
# modules are left out, since a random generator or a connection made at import would be shared by every fork.
_PRELOADABLE = {
    "gym_exec",
    "gymnasium",
    "matplotlib",
    "numba",
    "numpy",
    "pandas",
    "scipy",
    "stable_baselines3",
    "torch",
}


def main(channel_fd: int, memory: int, first_slot: int, end_slot: int) -> None:
    _prepare_process(channel_fd, memory)
    header = mmap.mmap(memory, wire.OBSERVATIONS_OFFSET)

    def announce(slot: int | None) -> None:
        wire.ACTIVITY.pack_into(header, 0, wire.NO_SLOT if slot is None else slot + 1, time.monotonic())

    def allocate(n_bytes: int) -> mmap.mmap:
        os.ftruncate(memory, wire.OBSERVATIONS_OFFSET + n_bytes)
        return mmap.mmap(memory, n_bytes, offset=wire.OBSERVATIONS_OFFSET)

    host = EnvHost(range(first_slot, end_slot), allocate, announce)
    known_modules = set(sys.modules)
    with socket.socket(fileno=channel_fd) as channel:
        try:
            while True:
                request = Request(*pickle.loads(wire.read_frame(channel)))
                results, observations = host.handle(request)
                imported = _new_modules(known_modules) if request.command in ("build", "trial_step") else []
                n_bytes = 0 if observations is None else observations.size
                channel.sendall(wire.frame(_pack_reply(request, results, n_bytes, imported)))
        except (EOFError, ConnectionError):
            return


def _prepare_process(channel_fd: int, memory: int) -> None:
    os.set_inheritable(channel_fd, False)
    os.set_inheritable(memory, False)
    # A segfault, or the SIGTERM that a hung worker gets, leaves the Python stack where the trainer can read it.
    os.lseek(memory, wire.STACK_OFFSET, os.SEEK_SET)
    faulthandler.enable(memory, all_threads=False)
    faulthandler.register(signal.SIGTERM, memory, all_threads=False, chain=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # Workers end by SIGKILL, which flushes nothing.
    # Forks inherit the launcher's global generators.
    np.random.seed()  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _new_modules(known: set[str]) -> list[str]:
    names = [name for name in list(sys.modules) if name not in known]
    known.update(names)
    return [name for name in names if name.partition(".")[0] in _PRELOADABLE]


def _pack_reply(request: Request, results: list[Any], n_bytes: int, imported: list[str]) -> bytes:
    try:
        return dumps((results, n_bytes, imported))
    except Exception:
        return dumps((list(map(_sendable, request.slots, results)), n_bytes, imported))


def _sendable(slot: int, result: object) -> object:
    try:
        dumps(result)
    except Exception as error:
        return Fault("exception", slot, f"its info cannot be sent between processes: {error}")
    return result
