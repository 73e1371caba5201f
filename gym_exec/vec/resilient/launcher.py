"""The parent of the local transport's workers: a fork server that also clears up after a killed trainer.

``multiprocessing`` will not do. Its workers import the main script, which takes seconds once that imports torch, and a
hung one outlives the trainer. The launcher runs no env code, so it is always free to kill.
"""

import ctypes
import gc
import importlib
import os
import pickle
import select
import signal
import socket
import sys
import traceback
import warnings
from contextlib import suppress
from typing import NoReturn

from gym_exec._process import kill_group
from gym_exec.vec.resilient import wire, worker

_PR_SET_PDEATHSIG = 1
_ORPHAN_CHECK_S = 0.5


def main(control_fd: int, trainer: int) -> None:
    launcher = _Launcher(socket.socket(fileno=control_fd))
    try:
        # End-of-file is not enough: a process that the trainer has forked may hold the other end open.
        with suppress(EOFError, ConnectionError):
            while os.getppid() == trainer:
                launcher.serve_once()
    finally:
        launcher.kill_all()
    os._exit(0)  # Unloading the preloaded libraries would take longer than all the rest of closing.


class _Launcher:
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
                worker.main(*arguments)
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
