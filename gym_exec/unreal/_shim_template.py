"""A trainer module for Unreal Engine's Learning Agents, written by `gym-exec unreal shim`. Shim format 1.

The engine imports this file in its own interpreter, which need not have gym-exec. The file uses only the standard
library, and runs the real trainer in the interpreter that is named below.
"""

import mmap
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

#: Starts the trainer. The engine's arguments are added to it.
COMMAND: list[str] = []
#: The trainer's PYTHONPATH. The game's own is not passed on.
PYTHONPATH = ""
#: How long the trainer may take to start, and to leave once it is told to.
START_S, LEAVE_S = 600.0, 10.0

from gym_exec._process import ChildProcess, describe_status, watch_parent  # noqa: E402

_EPISODES, _PING, _NETWORK_ID, _SLOTS = 0, 7, 8, 10
_POLL_S = 0.02
_NOT_INHERITED = ("PYTHONHOME", "PYTHONEXECUTABLE", "PYTHONNOUSERSITE", "PYTHONUSERBASE", "__PYVENV_LAUNCHER__")


def train(*_stock_arguments: object) -> None:
    """What the engine calls. It returns when the trainer has ended, since the game watches this process alone."""
    signals: list[int] = []
    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: signals.append(number))
    game_has_exited, slots, began = watch_parent(), _control_slots(), time.monotonic()
    trainer = _start_trainer()
    try:
        while trainer.is_alive() and not signals and not game_has_exited():
            # Once a network or a batch has changed hands, the trainer does its own pinging.
            if slots and slots[_NETWORK_ID] == -1 and not slots[_EPISODES]:
                slots[_PING] = 1
                if time.monotonic() - began > START_S:
                    sys.exit(f"Error: The trainer did not start within {START_S:g} s. Raise START_S in {__file__}.")
            time.sleep(_POLL_S)
        if trainer.is_alive():
            trainer.send_signal(signals[0] if signals and sys.platform != "win32" else signal.SIGTERM)
        status = trainer.wait(LEAVE_S)
    finally:
        trainer.kill()
    if status != 0:
        with suppress(OSError):
            print("The trainer", "did not leave, and was killed" if status is None else describe_status(status))
        sys.exit(status if status is not None and 0 < status < 256 else 1)


def _start_trainer() -> ChildProcess:
    environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    environment |= {"PYTHONPATH": PYTHONPATH, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
    try:
        # It writes straight to the engine's log. Its input is empty: this process's own reads that same log.
        return ChildProcess(
            [*COMMAND, *sys.argv[1:]], env=environment, creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0)
        )
    except OSError as error:
        sys.exit(f"Error: Cannot run {COMMAND[0]}: {error.strerror}. Run `gym-exec unreal shim` again on this machine.")


def _control_slots() -> "memoryview[int] | None":
    """``None`` if they cannot be found. The trainer then says what is wrong."""
    with suppress(OSError, ValueError):
        words = sys.argv[len(sys.argv) - sys.argv[::-1].index("SharedMemory") :]
        first, flag, last = words
        name = last if flag == "-g" else first
        if sys.platform == "win32":
            return memoryview(mmap.mmap(-1, 4 * _SLOTS, tagname=name)).cast("i")
        # multiprocessing.shared_memory would remove the game's segment when this process exits.
        from _posixshmem import shm_open  # type: ignore[import-not-found, unused-ignore]

        with os.fdopen(shm_open(f"/{name}", os.O_RDWR), "rb", buffering=0) as segment:
            return memoryview(mmap.mmap(segment.fileno(), 4 * _SLOTS)).cast("i")
    return None
