"""The transport for one machine: processes, sockets and shared memory. The trainer never blocks on a worker."""

import mmap
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress

import cloudpickle
import numpy as np

from gym_exec.errors import ArgumentError, UsageError, suggest
from gym_exec.vec.resilient import launcher, wire
from gym_exec.vec.resilient.protocol import Fault, Reply, Request, Rows

_START_METHODS = ("forkserver", "spawn")
_EXIT_WAIT_S = 1.0
_STACK_WAIT_S = 0.2
_LAUNCHER_WAIT_S = 30.0
_CHUNK = 1 << 16


class LocalTransport:
    """Implements ``Transport`` with children of a launcher process, which is itself replaced if it dies."""

    def __init__(self, start_method: str) -> None:
        if sys.platform == "win32":
            raise UsageError("ResilientVecEnv needs Linux or macOS. On Windows, run it under WSL or use AutoRestart.")
        if start_method not in _START_METHODS:
            raise ArgumentError(f"start_method cannot be {start_method!r}. {suggest(start_method, _START_METHODS)}")
        self._spawn = start_method == "spawn"
        self._launcher: _LauncherHandle | None = None
        self._workers: dict[int, _WorkerHandle] = {}
        self._modules: list[str] = []

    def start(self, worker: int, slots: range) -> None:
        if self._launcher is not None and not self._launcher.is_alive():
            self._launcher.close()
            self._launcher = None
        if self._launcher is None:
            self._launcher = _LauncherHandle(self._spawn)
        self._workers[worker] = self._launcher.launch(slots, self._modules)

    def send(self, worker: int, request: Request) -> None:
        # Actions that are not in a plain array may be of a class that only the trainer's script knows.
        by_value = request.command == "step" and getattr(request.arguments, "dtype", object) == np.dtype(object)
        self._workers[worker].send((cloudpickle if by_value else pickle).dumps(tuple(request)))

    def receive(self, workers: Collection[int], timeout_s: float) -> dict[int, Reply | Fault]:
        poller = select.poll()
        owners = {}
        for worker in workers:
            for fd, events in self._workers[worker].interests():
                poller.register(fd, events)
                owners[fd] = worker
        answers: dict[int, Reply | Fault] = {}
        for fd, _ in poller.poll(timeout_s * 1000):
            worker = owners[fd]
            if worker not in answers and (answer := self._workers[worker].advance(fd, self._modules)) is not None:
                answers[worker] = answer
        return answers

    def last_active(self, worker: int) -> float:
        return self._workers[worker].last_active()

    def interrupt(self, worker: int) -> tuple[int | None, str]:
        return self._workers[worker].interrupt()

    def stop(self, worker: int) -> None:
        self._workers.pop(worker).close()

    def pid(self, worker: int) -> int | None:
        handle = self._workers.get(worker)
        return None if handle is None else handle.pid

    def close(self) -> None:
        try:
            for worker in list(self._workers):
                self.stop(worker)
        finally:
            if self._launcher is not None:
                self._launcher.close()
                self._launcher = None


class _LauncherHandle:
    def __init__(self, spawn: bool) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_LAUNCHER_WAIT_S)
        self._n_preloaded = 0
        with theirs:
            # In its own session, Ctrl-C reaches the trainer alone, which can then save its model and close.
            self._process = subprocess.Popen(
                wire.command_line(launcher.__name__, theirs.fileno(), os.getpid(), int(spawn)),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def launch(self, slots: range, modules: list[str]) -> "_WorkerHandle":
        channel, their_channel = socket.socketpair()
        status, their_status = socket.socketpair()
        memory = wire.create_memory()
        with their_channel, their_status:
            try:
                socket.send_fds(self._control, [b"w"], [their_channel.fileno(), their_status.fileno(), memory])
                self._control.sendall(wire.frame(pickle.dumps((slots, modules[self._n_preloaded :]))))
                self._n_preloaded = len(modules)
            except OSError:
                self._process.kill()  # The worker then shows as dead, and its restart brings a new launcher.
        return _WorkerHandle(channel, status, memory)

    def close(self) -> None:
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        try:
            self._process.wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_WAIT_S)


class _WorkerHandle:
    def __init__(self, channel: socket.socket, status: socket.socket, memory: int) -> None:
        channel.setblocking(False)
        self.pid: int | None = None
        self._channel = channel
        self._status = status
        self._memory = memory
        self._inbox = bytearray()
        self._outbox = memoryview(b"")
        self._observations: Rows | None = None
        self._moved_bytes_at = 0.0
        self._exit_code: int | None = None
        self._is_orphan = False

    def send(self, payload: bytes) -> None:
        self._outbox = memoryview(wire.frame(payload))
        self._flush()

    def interests(self) -> tuple[tuple[int, int], ...]:
        # The status matters too: a child of the worker can hold the channel open after the worker has died.
        channel_events = select.POLLOUT if self._outbox else select.POLLIN
        return (self._channel.fileno(), channel_events), (self._status.fileno(), select.POLLIN)

    def advance(self, fd: int, modules: list[str]) -> Reply | Fault | None:
        """Act on a descriptor that is ready."""
        if fd == self._status.fileno():
            self._read_status(_EXIT_WAIT_S)
            return self._death() if self._has_ended() else None
        if self._outbox:
            self._flush()
            return None
        try:
            chunk = self._channel.recv(_CHUNK)
        except BlockingIOError:
            return None
        except ConnectionError:
            chunk = b""
        if not chunk:
            return self._death()
        self._inbox += chunk
        self._moved_bytes_at = time.monotonic()
        received = len(self._inbox) - wire.LENGTH.size
        if received < 0 or received < wire.LENGTH.unpack_from(self._inbox)[0]:
            return None
        return self._unpack_reply(modules)

    def last_active(self) -> float:
        return max(self._activity()[1], self._moved_bytes_at)

    def interrupt(self) -> tuple[int | None, str]:
        slot = self._activity()[0]
        if self.pid is not None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)
            self._await_end(_STACK_WAIT_S)
        return slot, self._stack()

    def close(self) -> None:
        while not self._has_ended() and self._read_status(0):
            pass
        if self.pid is not None and self._exit_code is None:
            launcher.kill_group(self.pid)
            self._await_end(_EXIT_WAIT_S)  # Its successor may need its ports and files.
        self._observations = None
        self._channel.close()
        self._status.close()
        os.close(self._memory)

    def _flush(self) -> None:
        try:
            self._outbox = self._outbox[self._channel.send(self._outbox) :]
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
            known = set(modules)
            modules += [name for name in imported if name not in known]
        if self._observations is None and n_bytes:
            shared = mmap.mmap(self._memory, n_bytes, offset=wire.OBSERVATIONS_OFFSET, access=mmap.ACCESS_READ)
            self._observations = np.frombuffer(shared, np.uint8)
        if self.pid is None:
            self._read_status(_EXIT_WAIT_S)
        return Reply(results, self._observations)

    def _has_ended(self) -> bool:
        return self._exit_code is not None or self._is_orphan

    def _read_status(self, timeout_s: float) -> bool:
        """Read the process id or, after that, the exit code. Returns whether there was any news."""
        self._status.settimeout(timeout_s)
        try:
            (number,) = wire.STATUS.unpack(wire.read_exactly(self._status, wire.STATUS.size))
        except (TimeoutError, BlockingIOError):
            return False
        except (EOFError, ConnectionError):
            self._is_orphan = True
        else:
            if self.pid is None:
                self.pid = number
            else:
                self._exit_code = number
        return True

    def _await_end(self, timeout_s: float) -> None:
        while not self._has_ended() and self._read_status(timeout_s):
            pass

    def _death(self) -> Fault:
        self._await_end(_EXIT_WAIT_S)
        code = self._exit_code
        if code is None:
            how = "was lost"
        elif code >= 0:
            how = f"exited with code {code}"
        else:
            name = signal.Signals(-code).name if -code in set(signal.Signals) else "a signal"
            how = f"was killed by {name} (signal {-code})"
        return Fault("death", self._activity()[0], f"the worker process {how}", self._stack())

    def _activity(self) -> tuple[int | None, float]:
        slot, since = wire.ACTIVITY.unpack(os.pread(self._memory, wire.ACTIVITY.size, 0))
        return None if slot == wire.NO_SLOT else slot - 1, since

    def _stack(self) -> str:
        dump = os.pread(self._memory, wire.OBSERVATIONS_OFFSET - wire.STACK_OFFSET, wire.STACK_OFFSET)
        return dump.partition(b"\0")[0].decode(errors="replace").partition("\nExtension modules:")[0]
