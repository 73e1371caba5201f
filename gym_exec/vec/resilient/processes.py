"""The two ways in which the local transport gets a worker process: as a new interpreter, or forked by a launcher.

The launcher is a fork server that also clears up after a killed trainer. It runs no env code, so it is always free to
kill. ``multiprocessing`` will not do: its workers import the main script, which takes seconds once that imports torch,
and a hung one outlives the trainer.
"""

import ctypes
import gc
import importlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import traceback
import warnings
from contextlib import suppress
from typing import IO, NoReturn

from gym_exec._process import ChildProcess, kill_group, python_command
from gym_exec.vec.resilient import host, wire

EXIT_WAIT_S = 1.0
_LAUNCHER_WAIT_S = 30.0

_PR_SET_PDEATHSIG = 1
_ORPHAN_CHECK_S = 0.5


class SpawnedProcess:
    """A worker in an interpreter of its own. This is the only kind that Windows has."""

    def __init__(self, slots: range, channel: socket.socket, memory: IO[bytes]) -> None:
        if sys.platform == "win32":
            command = python_command(host.__name__, -1, memory.name, slots.start, slots.stop)
            self._child = ChildProcess(command, stdin=subprocess.PIPE, bufsize=0)
            assert self._child.stdin is not None
            with suppress(OSError), self._child.stdin as pipe:  # If this fails, the worker shows as dead.
                pipe.write(channel.share(self._child.pid))
        else:
            descriptors = channel.fileno(), memory.fileno()
            command = python_command(host.__name__, *descriptors, slots.start, slots.stop)
            self._child = ChildProcess(command, pass_fds=descriptors)
        self.pid: int | None = self._child.pid
        self.status: int | None = None
        self.news = None  # With no socket to wait on, it must be polled.

    def has_ended(self, wait_s: float = 0.0) -> bool:
        self.status = self._child.wait(wait_s)
        return self.status is not None

    def close(self) -> None:
        self._child.kill()


class ForkedProcess:
    """A child of the launcher, which reports its id and its exit status on ``news``."""

    def __init__(self, news: socket.socket) -> None:
        self.pid: int | None = None
        self.status: int | None = None
        self.news = news  # It turns readable when there is some.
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
        self.news.close()

    def _read_news(self, timeout_s: float) -> bool:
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


# Each has a `pid` from its first reply on, and a `status` once it has ended, unless it was lost with its launcher.
# `close` ends it and all that it has started, and waits for that, since its successor may need its ports and files.
WorkerProcess = SpawnedProcess | ForkedProcess


class Launcher:
    """The trainer's end of the launcher process."""

    def __init__(self) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_LAUNCHER_WAIT_S)
        self._n_preloaded = 0
        with theirs:
            command = python_command(__name__, theirs.fileno(), os.getpid())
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


def main(control_fd: int, trainer: int) -> None:
    """The launcher process."""
    launcher = _ForkServer(socket.socket(fileno=control_fd))
    try:
        # End-of-file is not enough: a process that the trainer has forked may hold the other end open.
        with suppress(EOFError, ConnectionError):
            while os.getppid() == trainer:
                launcher.serve_once()
    finally:
        launcher.kill_all()
    os._exit(0)  # Unloading the preloaded libraries would take longer than all the rest of closing.


class _ForkServer:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._news: dict[int, int] = {}
        self._wake, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        self._poller = select.poll()
        self._poller.register(control, select.POLLIN)
        self._poller.register(self._wake, select.POLLIN)

    def serve_once(self) -> None:
        for fd, _ in self._poller.poll(_ORPHAN_CHECK_S * 1000):
            if fd == self._wake:
                os.read(self._wake, 4096)
                self._reap()
            else:
                self._launch()

    def kill_all(self) -> None:
        for pid in self._news:
            kill_group(pid)
        for pid in self._news:
            os.waitpid(pid, 0)

    def _reap(self) -> None:
        while self._news:
            pid, wait_status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            if (news := self._news.pop(pid, None)) is not None:
                kill_group(pid)
                _report(news, pid, os.waitstatus_to_exitcode(wait_status))
                os.close(news)

    def _launch(self) -> None:
        marker, fds, _, _ = socket.recv_fds(self._control, 1, 3)
        if not marker:
            raise EOFError
        channel, news, memory = fds
        slots, modules = pickle.loads(wire.read_frame(self._control))
        _preload(modules)
        launcher = os.getpid()
        pid = os.fork()
        if pid == 0:
            self._become_worker(launcher, news, (channel, memory, slots.start, slots.stop))
        with suppress(OSError):  # The child does the same, so the group exists whichever runs first.
            os.setpgid(pid, pid)
        self._news[pid] = news
        if not _report(news, pid):
            kill_group(pid)  # The trainer gave up on this worker while it waited for its turn.
        os.close(channel)
        os.close(memory)

    def _become_worker(self, launcher: int, news: int, arguments: tuple[int, int, int, int]) -> NoReturn:
        exit_code = 1
        try:
            os.setpgid(0, 0)
            if sys.platform == "linux":  # Covers the launcher being killed together with the trainer.
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._control.close()
            for fd in (self._wake, self._waker, news, *self._news.values()):
                os.close(fd)
            if os.getppid() == launcher:
                host.main(*arguments)
            exit_code = 0
        except SystemExit as request:
            exit_code = request.code if isinstance(request.code, int) else 1
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(exit_code)


def _preload(modules: list[str]) -> None:
    with warnings.catch_warnings(action="ignore"):
        for name in modules:
            with suppress(Exception):  # A worker that needs it will import it, and report the error.
                importlib.import_module(name)
    gc.freeze()  # Otherwise each worker's first collection touches, and so copies, every inherited page.


def _report(news: int, pid: int, status: int | None = None) -> bool:
    try:
        os.write(news, wire.NEWS.pack(pid, status is not None, status or 0))
    except OSError:
        return False
    return True
