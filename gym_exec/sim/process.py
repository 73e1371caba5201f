"""A launched simulator, and the end of what it wrote to its stderr."""

import os
import subprocess
import threading
from contextlib import suppress

from gym_exec._process import ChildProcess, Guard
from gym_exec.errors import ArgumentError
from gym_exec.sim.address import Address
from gym_exec.sim.protocol import ADDRESS_VARIABLE
from gym_exec.sim.settings import Settings

_TAIL_BYTES = 4096


class Process(ChildProcess):
    def __init__(self, command: list[str], address: Address, settings: Settings, guard: Guard) -> None:
        self._tail = b""
        try:
            super().__init__(
                command,
                guard=guard,
                bufsize=0,
                cwd=settings.cwd,
                env={**os.environ, **settings.environ, ADDRESS_VARIABLE: address.text},
                stdout=subprocess.DEVNULL if settings.quiet else None,
                stderr=subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            raise ArgumentError(
                f"Cannot run {command[0]!r}: {error}. The command is a list that starts with the path of a program, "
                "one argument an item; it does not go through a shell."
            ) from None
        self._reader = threading.Thread(target=self._read_stderr, args=(not settings.quiet,), daemon=True)
        self._reader.start()

    def _read_stderr(self, echo: bool) -> None:
        assert self.stderr is not None
        with self.stderr as pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                self._tail = (self._tail + chunk)[-_TAIL_BYTES:]
                if echo:
                    with suppress(OSError):
                        os.write(2, chunk)

    def stop(self, grace_s: float) -> int | None:
        try:
            return super().stop(grace_s)
        finally:
            if self._reader is not threading.current_thread():  # The garbage collector may call from any thread.
                self._reader.join(1)

    @property
    def stderr_tail(self) -> str:
        return self._tail.decode(errors="replace").strip()
