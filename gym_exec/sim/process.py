"""A launched simulator: its start, the end of its stderr, and its end, with everything that it started."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from gym_exec.errors import ArgumentError
from gym_exec.sim.address import Address
from gym_exec.sim.protocol import ADDRESS_VARIABLE
from gym_exec.sim.settings import Settings

_TAIL_BYTES = 4096
_GUARD = Path(__file__).with_name("_guard.py")


class Guard:
    """A process that cleans up if this one is killed. On Windows it is nothing: a job object does its work."""

    def __init__(self, address: Address) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self.group: dict[str, Any] = {}
        if sys.platform != "win32":
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", _GUARD, str(os.getpid()), str(address.file or "")],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
            self.group["process_group"] = self._process.pid

    def watch(self, pid: int) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError):
                self._process.stdin.write(str(pid).encode())

    def close(self) -> None:
        """End the guard and all that runs in its group."""
        process, self._process = self._process, None
        if sys.platform != "win32" and process and process.stdin:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.stdin.close()
            process.wait()


class Process:
    def __init__(self, command: list[str], address: Address, settings: Settings, guard: Guard) -> None:
        self._tail = b""
        self._guard = guard
        try:
            self._child = subprocess.Popen(
                command,
                bufsize=0,
                cwd=settings.cwd,
                env={**os.environ, **settings.environ, ADDRESS_VARIABLE: address.text},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL if settings.quiet else None,
                stderr=subprocess.PIPE,
                **guard.group,
            )
        except (OSError, ValueError) as error:
            raise ArgumentError(
                f"Cannot run {command[0]!r}: {error}. The command is a list that starts with the path of a program, "
                "one argument an item; it does not go through a shell."
            ) from None
        self.pid = self._child.pid
        if sys.platform == "win32":
            from gym_exec.sim._windows_job import tie_to_this_process

            self._close_job = tie_to_this_process(self.pid)
        guard.watch(self.pid)
        self._reader = threading.Thread(target=self._read_stderr, args=(not settings.quiet,), daemon=True)
        self._reader.start()

    def _read_stderr(self, echo: bool) -> None:
        assert self._child.stderr is not None
        with self._child.stderr as pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
                if echo:
                    with suppress(OSError):
                        os.write(2, chunk)

    def is_alive(self) -> bool:
        return self._child.poll() is None

    def wait(self, timeout_s: float) -> int | None:
        deadline = time.monotonic() + timeout_s
        while self.is_alive() and time.monotonic() < deadline:
            time.sleep(0.001)  # Popen.wait backs off, and would be slow to see a death.
        return self._child.poll()

    def stop(self, grace_s: float) -> int | None:
        """End it and its descendants. Returns its status if it left by itself within ``grace_s``."""
        try:
            return self.wait(grace_s)
        finally:
            if sys.platform == "win32":
                self._close_job()
            else:
                with suppress(OSError):
                    os.killpg(self.pid, signal.SIGKILL)  # In case it has made a group of its own.
            self._child.kill()
            self._guard.close()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(5)
            if self._reader is not threading.current_thread():  # The garbage collector may call from any thread.
                self._reader.join(1)

    @property
    def stderr_tail(self) -> str:
        return self._tail.decode(errors="replace").strip()


def describe_status(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"exited, killed by {name} (status {status})"
