"""A script that ends a simulator, even a hung one, when its trainer is killed.

It leads the process group that the simulator runs in. Its stdin is a pipe from the trainer, which carries the
simulator's pid and closes when the trainer dies. It imports next to nothing, so that it starts at once.
"""

import os
import select
import sys
import time

GRACE_S = 0.5  # A healthy simulator sees the link close, and uses this time to leave in good order.
SIGKILL = 9


def guard(trainer: int, socket_file: str) -> None:
    heard = b""
    # A forked child of the trainer can keep the pipe open, so the parent is watched too.
    while os.getppid() == trainer:
        if select.select([0], [], [], 0.25)[0]:
            if not (chunk := os.read(0, 32)):
                break
            heard += chunk
    simulator, _, connected = heard.partition(b"\n")
    if socket_file and not connected and os.path.lexists(socket_file):
        os.unlink(socket_file)  # noqa: PTH108
    time.sleep(GRACE_S)
    try:
        if simulator:
            os.killpg(int(simulator), SIGKILL)  # In case it has made a group of its own.
    finally:
        os.killpg(0, SIGKILL)


if __name__ == "__main__":
    guard(int(sys.argv[1]), sys.argv[2])
