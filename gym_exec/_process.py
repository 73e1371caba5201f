"""The one way to start and end a child process. A child ends with all that it has started, even if its owner is killed.

This file uses only the standard library, for two reasons. Run as a script, it is the guard process. And
``gym-exec unreal shim`` copies it into an interpreter that does not have this package.
"""

import errno
import os
import select
import signal
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

_ORPHAN_GRACE_S = 0.5  # A healthy child sees its owner go, and uses this time to leave in good order.
_REAP_S = 5.0
_WINDOWS_CRASHES = {0xC0000005: "an access violation", 0xC00000FD: "a stack overflow", 0xC0000409: "an abort"}


@contextmanager
def uninterrupted(number: int = signal.SIGINT) -> Iterator[None]:
    """Put Ctrl-C, or another signal, off until the end of a block, so that the block is never left half done."""
    handler = signal.getsignal(number)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    caught: list[Any] = []
    signal.signal(number, lambda *details: caught.append(details))
    try:
        yield
    finally:
        signal.signal(number, handler)
        if caught:
            handler(*caught[0])


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def python_command(module: str, *arguments: int | str | bytes) -> list[str]:
    """Runs ``module.main(*arguments)`` in a new interpreter that has this one's import path."""
    code = f"import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from {module} import main; main{arguments!a}"
    return [sys.executable, *(f"-W{option}" for option in sys.warnoptions), "-c", code, *map(str, sys.path)]


def describe_status(status: int) -> str:
    """How a process ended, in words that follow its name."""
    if status in _WINDOWS_CRASHES:
        return f"exited after {_WINDOWS_CRASHES[status]} (status {status:#x})"
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"exited, killed by {name} (status {status})"


class Guard:
    """A small process that outlives a killed owner, to end its child and to remove its ``socket_file``.

    It leads the process group that the child runs in. On Windows it is nothing, since a job object does its work.
    """

    def __init__(self, socket_file: "os.PathLike[str] | None" = None) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        if sys.platform != "win32":
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, str(os.getpid()), socket_file or ""],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )

    @property
    def group(self) -> int | None:
        return self._process.pid if self._process else None

    def watch(self, pid: int) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError):
                self._process.stdin.write(str(pid).encode())

    def close(self) -> None:
        """End the guard and all that runs in its group."""
        with uninterrupted():
            process, self._process = self._process, None
            if process and process.stdin:
                kill_group(process.pid)
                process.stdin.close()
                process.wait()


class ChildProcess:
    """A running command. Ctrl-C does not reach it, so its owner can save its work and then call ``stop``.

    Args:
        command: The program and its arguments.
        guard: A guard that is running already, or ``False`` for a child that watches its owner and cannot hang.
        options: For ``subprocess.Popen``. The standard input is empty unless they name one.
    """

    def __init__(self, command: Sequence[str], *, guard: Guard | bool = True, **options: Any) -> None:
        self._killing = threading.Lock()
        self._was_killed = False
        options.setdefault("stdin", subprocess.DEVNULL)
        self._guard = Guard() if guard is True else guard
        try:
            if sys.platform == "win32":
                self._child, self._end_job = _start_in_job(list(command), options)
            elif self._guard:
                self._child = subprocess.Popen(command, process_group=self._guard.group, **options)
                self._guard.watch(self._child.pid)
            else:
                self._child = subprocess.Popen(command, start_new_session=True, **options)
        except BaseException:
            if self._guard:
                self._guard.close()
            raise
        self.pid = self._child.pid
        self.stdin, self.stdout, self.stderr = self._child.stdin, self._child.stdout, self._child.stderr

    def is_alive(self) -> bool:
        return self._child.poll() is None

    def wait(self, timeout_s: float) -> int | None:
        """Its exit status, or ``None`` if it is still running after ``timeout_s``."""
        deadline = time.monotonic() + timeout_s
        while self.is_alive() and time.monotonic() < deadline:
            time.sleep(0.001)  # Popen.wait backs off, and would be slow to see a death.
        return self._child.poll()

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        """End it and its descendants now. Any thread may call this, any number of times."""
        with uninterrupted(), self._killing:
            if self._was_killed:
                return
            self._was_killed = True
            if sys.platform == "win32":
                self._end_job()
            kill_group(self.pid)  # In case it leads a group of its own.
            self._child.kill()
            if self._guard:
                self._guard.close()
            self.wait(_REAP_S)

    def stop(self, grace_s: float) -> int | None:
        """End it and its descendants. Returns its status if it left by itself within ``grace_s``."""
        try:
            return self.wait(grace_s)
        finally:
            self.kill()


def kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL)


if sys.platform == "win32":
    import _winapi
    import ctypes
    import struct

    _kernel, _native = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.WinDLL("ntdll")
    _kernel.CreateJobObjectW.restype = ctypes.c_void_p
    _SUSPENDED, _EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE, _QUERY = 0x4, 9, 0x2000, 0x1000
    # A venv's python.exe only starts the real interpreter, as a child.
    _INTERPRETER: str = getattr(sys, "_base_executable", sys.executable)

    def _start_in_job(command: list[str], options: dict[str, Any]) -> "tuple[subprocess.Popen[bytes], Any]":
        """Windows ends a job's processes when its last handle closes. Returns the child, and what ends them sooner."""
        if command[0] == sys.executable != _INTERPRETER:
            options["env"] = {**(options.get("env") or os.environ), "__PYVENV_LAUNCHER__": sys.executable}
            command[0] = _INTERPRETER
        flags = options.pop("creationflags", 0) | subprocess.CREATE_NEW_PROCESS_GROUP
        # Suspended, it can start nothing before it is in the job.
        child = subprocess.Popen(command, creationflags=flags | _SUSPENDED, **options)
        job, process = ctypes.c_void_p(_kernel.CreateJobObjectW(None, None)), ctypes.c_void_p(vars(child)["_handle"])
        limits = struct.pack("16xI124x", _KILL_ON_JOB_CLOSE)  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64 bits
        _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits))
        _kernel.AssignProcessToJobObject(job, process)
        _native.NtResumeProcess(process)
        return child, lambda: (_kernel.TerminateJobObject(job, 1), _kernel.CloseHandle(job))

    def watch_parent() -> Callable[[], bool]:
        """A function that says whether the program that started this one has ended."""
        try:
            parent = _winapi.OpenProcess(_winapi.SYNCHRONIZE | _QUERY, False, os.getppid())
            if sys.executable != _INTERPRETER:
                facts = (ctypes.c_size_t * 6)()  # PROCESS_BASIC_INFORMATION, which ends with the parent's id
                _native.NtQueryInformationProcess(ctypes.c_void_p(parent), 0, facts, ctypes.sizeof(facts), None)
                parent = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, facts[5])
        except OSError:
            return lambda: False
        return lambda: _winapi.WaitForSingleObject(parent, 0) == _winapi.WAIT_OBJECT_0

else:

    def watch_parent() -> Callable[[], bool]:
        """A function that says whether the program that started this one has ended."""
        parent = os.getppid()
        return lambda: os.getppid() != parent  # An orphan gets a new parent.


def remove_dead_socket(path: str) -> None:
    """Remove a socket file that nobody listens at. Any other file stays."""
    import socket

    with suppress(OSError):
        if sys.platform != "win32" and stat.S_ISSOCK(os.lstat(path).st_mode):
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                if probe.connect_ex(path) == errno.ECONNREFUSED:
                    os.unlink(path)  # noqa: PTH108


def _guard(owner: int, socket_file: str) -> None:
    """The standard input is a pipe from the owner. It carries the child's id, and closes when the owner dies."""
    child = b""
    # A fork of the owner can keep the pipe open, so the parent is watched too.
    while os.getppid() == owner:
        if select.select([0], [], [], 0.25)[0]:
            if not (chunk := os.read(0, 32)):
                break
            child += chunk
    time.sleep(_ORPHAN_GRACE_S)
    try:
        if socket_file:
            remove_dead_socket(socket_file)
        if child:
            kill_group(int(child))
    finally:
        kill_group(0)


if __name__ == "__main__" and len(sys.argv) == 3:
    _guard(int(sys.argv[1]), sys.argv[2])
