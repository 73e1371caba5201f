"""The two ways in which the local transport gets a worker process: forked by a launcher, or as a new interpreter."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from typing import IO, Protocol

from gym_exec._process import ChildProcess, kill_group, python_command
from gym_exec.vec.resilient import wire

EXIT_WAIT_S = 1.0
_LAUNCHER_WAIT_S = 30.0


class WorkerProcess(Protocol):
    #: Known from the worker's first reply on.
    pid: int | None
    #: How it ended. ``None`` while it runs, and if it was lost with its launcher.
    status: int | None
    #: A socket that turns readable when there is news of the process. Without one, the process must be polled.
    news: socket.socket | None

    def has_ended(self, wait_s: float = 0.0) -> bool: ...

    def await_pid(self) -> None: ...

    def close(self) -> None:
        """End it and all that it has started, and wait for that, since its successor may need its ports and files."""


class SpawnedProcess:
    """A worker in an interpreter of its own. This is the only kind that Windows has."""

    def __init__(self, slots: range, channel: socket.socket, memory: IO[bytes]) -> None:
        module = f"{__package__}.worker"
        if sys.platform == "win32":
            command = python_command(module, -1, memory.name, slots.start, slots.stop)
            self._child = ChildProcess(command, stdin=subprocess.PIPE, bufsize=0)
            assert self._child.stdin is not None
            with suppress(OSError), self._child.stdin as pipe:  # If this fails, the worker shows as dead.
                pipe.write(channel.share(self._child.pid))
        else:
            descriptors = channel.fileno(), memory.fileno()
            command = python_command(module, *descriptors, slots.start, slots.stop)
            self._child = ChildProcess(command, pass_fds=descriptors)
        self.pid: int | None = self._child.pid
        self.status: int | None = None
        self.news: socket.socket | None = None

    def has_ended(self, wait_s: float = 0.0) -> bool:
        self.status = self._child.wait(wait_s)
        return self.status is not None

    def await_pid(self) -> None:
        pass

    def close(self) -> None:
        self._child.kill()


class ForkedProcess:
    """A child of the launcher, which reports its id and its exit status on ``news``."""

    def __init__(self, news: socket.socket) -> None:
        self.pid: int | None = None
        self.status: int | None = None
        self.news: socket.socket | None = news
        self._is_lost = False

    def has_ended(self, wait_s: float = 0.0) -> bool:
        while self.status is None and not self._is_lost:
            if not self._read_news(wait_s):
                return False
        return True

    def await_pid(self) -> None:
        self._read_news(EXIT_WAIT_S)

    def close(self) -> None:
        self.has_ended()
        if self.pid is not None and self.status is None:
            kill_group(self.pid)
            self.has_ended(EXIT_WAIT_S)
        assert self.news is not None
        self.news.close()

    def _read_news(self, timeout_s: float) -> bool:
        assert self.news is not None
        self.news.settimeout(timeout_s)
        try:
            self.pid, has_ended, status = wire.NEWS.unpack(wire.read_exactly(self.news, wire.NEWS.size))
        except (TimeoutError, BlockingIOError):
            return False
        except (EOFError, ConnectionError):
            self._is_lost = True
        else:
            self.status = status if has_ended else None
        return True


class Launcher:
    """The trainer's end of the launcher process."""

    def __init__(self) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_LAUNCHER_WAIT_S)
        self._n_preloaded = 0
        with theirs:
            command = python_command(f"{__package__}.launcher", theirs.fileno(), os.getpid())
            self._child = ChildProcess(command, guard=False, pass_fds=[theirs.fileno()])

    def is_alive(self) -> bool:
        return self._child.is_alive()

    def fork(self, slots: range, channel: socket.socket, memory: IO[bytes], modules: list[str]) -> ForkedProcess:
        """``modules`` are for the launcher to import first, so that every later worker has them at once."""
        news, their_news = socket.socketpair()
        with their_news:
            try:
                socket.send_fds(self._control, [b"w"], [channel.fileno(), their_news.fileno(), memory.fileno()])
                self._control.sendall(wire.frame(pickle.dumps((slots, modules[self._n_preloaded :]))))
                self._n_preloaded = len(modules)
            except OSError:
                self._child.kill()  # The worker then shows as dead, and its restart brings a new launcher.
        return ForkedProcess(news)

    def close(self) -> None:
        wire.hang_up(self._control)
        self._child.stop(EXIT_WAIT_S)


def ask_for_stack(process: WorkerProcess, memory: IO[bytes]) -> None:
    """Have a hung worker write its Python stack to its memory, and exit."""
    if sys.platform == "win32":
        with wire.map_header(memory.fileno()) as header:
            header[wire.STACK_WANTED] = 1
    elif process.pid is not None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)
