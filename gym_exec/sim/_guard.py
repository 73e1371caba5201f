"""A script that ends a simulator, even a hung one, and removes its socket file when its trainer is killed.

It leads the process group that the simulator runs in. Its stdin is a pipe from the trainer, which carries the
simulator's pid and closes when the trainer dies. It imports next to nothing, so that it starts at once.
"""

import errno
import os
import select
import stat
import sys
import time

GRACE_S = 0.5  # A healthy simulator sees the link close, and uses this time to leave in good order.
SIGKILL = 9


def guard(trainer: int, socket_file: str) -> None:
    simulator = b""
    # A forked child of the trainer can keep the pipe open, so the parent is watched too.
    while os.getppid() == trainer:
        if select.select([0], [], [], 0.25)[0]:
            if not (chunk := os.read(0, 32)):
                break
            simulator += chunk
    time.sleep(GRACE_S)
    try:
        if socket_file:
            remove_dead_socket(socket_file)
        if simulator:
            os.killpg(int(simulator), SIGKILL)  # In case it has made a group of its own.
    finally:
        os.killpg(0, SIGKILL)


def remove_dead_socket(path: str) -> None:
    """Remove a socket file that nobody listens at. Any other file stays."""
    import socket

    try:
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            with socket.socket(socket.AF_UNIX) as probe:
                probe.setblocking(False)
                if probe.connect_ex(path) == errno.ECONNREFUSED:
                    os.unlink(path)  # noqa: PTH108
    except OSError:
        pass


if __name__ == "__main__":
    guard(int(sys.argv[1]), sys.argv[2])
