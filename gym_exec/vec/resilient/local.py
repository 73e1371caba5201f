"""The transport for one machine: processes, sockets and shared memory. The trainer never blocks on a worker."""

import mmap
import os
import pickle
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial
from typing import IO

import cloudpickle
import numpy as np

from gym_exec._process import describe_status, uninterrupted
from gym_exec.vec.resilient import wire
from gym_exec.vec.resilient.processes import EXIT_WAIT_S, ForkedProcess, Launcher, SpawnedProcess, WorkerProcess
from gym_exec.vec.resilient.wire import Fault, Reply, Request, Rows

#: The first is the default.
START_METHODS = ("spawn",) if sys.platform == "win32" else ("forkserver", "spawn")
_STACK_WAIT_S = 0.3
_POLL_S = 0.05  # For spawned workers. On Windows it also bounds how long Ctrl-C goes unheard.
_CHUNK = 1 << 16

_Interest = tuple[int, bool]  # A descriptor, and whether the wait is to write to it.


def _ready(interests: Collection[_Interest], timeout_s: float) -> list[int]:
    if sys.platform == "win32":
        if not interests:
            time.sleep(timeout_s)
            return []
        reading = [fd for fd, writes in interests if not writes]
        writing = [fd for fd, writes in interests if writes]
        return [fd for ready in select.select(reading, writing, [], timeout_s) for fd in ready]
    poller = select.poll()  # Here select fails on descriptors above 1,023.
    for fd, writes in interests:
        poller.register(fd, select.POLLOUT if writes else select.POLLIN)
    return [fd for fd, _ in poller.poll(timeout_s * 1000)]


class LocalTransport:
    """Carries requests to workers. It has no failure rules, and no method may block for long."""

    def __init__(self, start_method: str | None) -> None:
        self._spawns = (start_method or START_METHODS[0]) == "spawn"
        self._launcher: Launcher | None = None
        self._workers: dict[int, _Worker] = {}
        self._modules: list[str] = []

    def _start(self, slots: range) -> "_Worker":
        if self._spawns:
            return _Worker(partial(SpawnedProcess, slots))
        if self._launcher is not None and not self._launcher.is_alive():
            self._close_launcher()
        if self._launcher is None:
            self._launcher = Launcher()
        return _Worker(partial(self._launcher.fork, slots, modules=self._modules))

    def send(self, worker: int, slots: range, request: Request) -> None:
        """One request at a time. The first starts the worker, and a failure to start shows in ``receive``."""
        if worker not in self._workers:
            with uninterrupted():
                self._workers[worker] = self._start(slots)
        # Actions that are not in a plain array may be of a class that only the trainer's script knows.
        by_value = request.command == "step" and getattr(request.arguments, "dtype", object) == np.dtype(object)
        self._workers[worker].send((cloudpickle if by_value else pickle).dumps(tuple(request)))

    def receive(self, workers: Collection[int], timeout_s: float) -> dict[int, Reply | Fault]:
        """The replies and deaths among ``workers``. May return none, even before the time is up."""
        owners, interests = {}, []
        for worker in workers:
            for interest in self._workers[worker].interests():
                owners[interest[0]] = worker
                interests.append(interest)
        ready = _ready(interests, min(timeout_s, _POLL_S) if self._spawns else timeout_s)
        if self._spawns and not ready:  # A child of a dead worker can hold its channel open.
            return {each: self._workers[each].death() for each in workers if self._workers[each].process.has_ended()}
        answers: dict[int, Reply | Fault] = {}
        for fd in ready:
            worker = owners[fd]
            if worker not in answers and (answer := self._workers[worker].advance(fd, self._modules)) is not None:
                answers[worker] = answer
        return answers

    def last_active(self, worker: int) -> float:
        """The ``time.monotonic()`` of the last sign of life, such as moving on to the next env of a request."""
        return self._workers[worker].last_active()

    def interrupt(self, worker: int) -> tuple[int | None, str]:
        return self._workers[worker].interrupt()

    def dismiss(self, grace_s: float) -> None:
        """Ask every worker to exit, and wait. It reads no reply, so it works whatever Ctrl-C has left half sent."""
        deadline = time.monotonic() + grace_s
        for handle in self._workers.values():
            wire.hang_up(handle.channel)
        for handle in self._workers.values():
            while not handle.process.has_ended(_POLL_S) and time.monotonic() < deadline:
                pass

    def stop(self, worker: int) -> None:
        if worker in self._workers:
            self._workers.pop(worker).close()

    def pid(self, worker: int) -> int | None:
        handle = self._workers.get(worker)
        return None if handle is None else handle.process.pid

    def close(self) -> None:
        try:
            for worker in list(self._workers):
                self.stop(worker)
        finally:
            self._close_launcher()

    def _close_launcher(self) -> None:
        launcher, self._launcher = self._launcher, None
        if launcher is not None:
            launcher.close()


class _Worker:
    def __init__(self, start: Callable[[socket.socket, IO[bytes]], WorkerProcess]) -> None:
        with ExitStack() as opened:
            self._memory = opened.enter_context(wire.create_memory())
            self.channel, theirs = wire.create_channel()
            opened.enter_context(self.channel)
            with theirs:
                self.process = start(theirs, self._memory)
            opened.callback(self.process.close)
            self._opened = opened.pop_all()
        self.channel.setblocking(False)
        self._inbox = bytearray()
        self._outbox = memoryview(b"")
        self._observations: Rows | None = None
        self._moved_bytes_at = 0.0

    def send(self, payload: bytes) -> None:
        self._outbox = memoryview(wire.frame(payload))
        self._flush()

    def interests(self) -> tuple[_Interest, ...]:
        channel, news = (self.channel.fileno(), bool(self._outbox)), self.process.news
        return (channel,) if news is None else (channel, (news.fileno(), False))

    def advance(self, fd: int, modules: list[str]) -> Reply | Fault | None:
        """Act on a descriptor that is ready."""
        if fd != self.channel.fileno():
            return self.death() if self.process.has_ended() else None
        if self._outbox:
            self._flush()
            return None
        try:
            chunk = self.channel.recv(_CHUNK)
        except BlockingIOError:
            return None
        except ConnectionError:
            chunk = b""
        if not chunk:
            return self.death()
        self._inbox += chunk
        self._moved_bytes_at = time.monotonic()
        received = len(self._inbox) - wire.LENGTH.size
        if received < 0 or received < wire.LENGTH.unpack_from(self._inbox)[0]:
            return None
        return self._unpack_reply(modules)

    def last_active(self) -> float:
        return max(self._activity()[1], self._moved_bytes_at)

    def interrupt(self) -> tuple[int | None, str]:
        """Have a hung worker write its Python stack to its memory, and exit. Returns its slot and that stack."""
        slot = self._activity()[0]
        if sys.platform == "win32":
            with wire.map_header(self._memory.fileno()) as header:
                header[wire.STACK_WANTED] = 1
        elif self.process.pid is not None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, signal.SIGTERM)
        self.process.has_ended(_STACK_WAIT_S)
        return slot, self._stack()

    def death(self) -> Fault:
        self.process.has_ended(EXIT_WAIT_S)
        how = "was lost" if self.process.status is None else describe_status(self.process.status)
        return Fault("death", self._activity()[0], f"the worker process {how}", self._stack())

    def close(self) -> None:
        self._observations = None
        self._opened.close()

    def _flush(self) -> None:
        try:
            self._outbox = self._outbox[self.channel.send(self._outbox) :]
            self._moved_bytes_at = time.monotonic()
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outbox = memoryview(b"")  # Reading will find the worker dead.

    def _unpack_reply(self, modules: list[str]) -> Reply | Fault:
        payload, self._inbox = self._inbox[wire.LENGTH.size :], bytearray()
        try:
            results, n_bytes, imported = pickle.loads(payload)
        except Exception as error:
            return Fault.from_error(error, None)
        if imported:
            modules[:] = dict.fromkeys([*modules, *imported])
        if self._observations is None and n_bytes:
            shared = mmap.mmap(self._memory.fileno(), n_bytes, offset=wire.OBSERVATIONS_OFFSET, access=mmap.ACCESS_READ)
            self._observations = np.frombuffer(shared, np.uint8)
        if self.process.pid is None and isinstance(self.process, ForkedProcess):
            self.process.await_pid()
        return Reply(results, self._observations)

    def _activity(self) -> tuple[int | None, float]:
        with wire.map_header(self._memory.fileno()) as header:
            slot, since = wire.ACTIVITY.unpack_from(header)
        return (None if slot == wire.NO_SLOT else slot - 1), since

    def _stack(self) -> str:
        with wire.map_header(self._memory.fileno()) as header:
            dump = header[wire.STACK_OFFSET :]
        return dump.partition(b"\0")[0].decode(errors="replace").partition("\nExtension modules:")[0]
