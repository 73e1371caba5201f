"""A worker process of the local transport."""

import faulthandler
import io
import mmap
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any, NoReturn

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


def main(channel_fd: int, memory_file: int | str, first_slot: int, end_slot: int) -> NoReturn:
    """On Windows the channel comes on the standard input, and the memory by its name."""
    if sys.platform == "win32":
        channel = socket.fromshare(sys.stdin.buffer.read())
        memory = os.open(str(memory_file), os.O_RDWR | os.O_BINARY | os.O_TEMPORARY)
    else:
        channel, memory = socket.socket(fileno=channel_fd), int(memory_file)
    header = wire.map_header(memory)
    _prepare_process(channel, memory, header)

    def announce(slot: int | None) -> None:
        wire.ACTIVITY.pack_into(header, 0, wire.NO_SLOT if slot is None else slot + 1, time.monotonic())

    def allocate(n_bytes: int) -> mmap.mmap:
        if sys.platform != "win32":  # There mapping grows the file.
            os.ftruncate(memory, wire.OBSERVATIONS_OFFSET + n_bytes)
        rows = mmap.mmap(memory, n_bytes, offset=wire.OBSERVATIONS_OFFSET)
        os.lseek(memory, wire.STACK_OFFSET, os.SEEK_SET)  # On Windows, mapping rewinds the file.
        return rows

    host = EnvHost(range(first_slot, end_slot), allocate, announce)
    known_modules = set(sys.modules)
    with suppress(EOFError, ConnectionError):
        while True:
            request = Request(*pickle.loads(wire.read_frame(channel)))
            results, observations = host.handle(request)
            imported = _new_modules(known_modules) if request.command in ("build", "trial_step") else []
            n_bytes = 0 if observations is None else observations.size
            channel.sendall(wire.frame(_pack_reply(request, results, n_bytes, imported)))
    host.close()
    os._exit(0)  # A thread that an env has left running must not hold the exit up.


def _prepare_process(channel: socket.socket, memory: int, header: mmap.mmap) -> None:
    channel.set_inheritable(False)
    channel.setblocking(True)
    os.set_inheritable(memory, False)
    # A segfault, or the SIGTERM that a hung worker gets, leaves the Python stack where the trainer can read it.
    os.lseek(memory, wire.STACK_OFFSET, os.SEEK_SET)
    faulthandler.enable(memory, all_threads=False)
    if sys.platform == "win32":
        threading.Thread(target=_give_stack_when_wanted, args=(header,), daemon=True).start()
    else:
        faulthandler.register(signal.SIGTERM, memory, all_threads=False, chain=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # A worker's end flushes nothing.
    # Forks inherit the launcher's global generators.
    np.random.seed()  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _give_stack_when_wanted(header: mmap.mmap) -> NoReturn:
    while not header[wire.STACK_WANTED]:
        time.sleep(0.05)
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    stack = "".join(traceback.format_stack(frame)).encode(errors="replace")[wire.STACK_OFFSET + 1 - len(header) :]
    header[wire.STACK_OFFSET : wire.STACK_OFFSET + len(stack) + 1] = stack + b"\0"
    os._exit(1)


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
