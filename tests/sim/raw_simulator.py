"""A simulator that uses only what docs/sim-protocol.md states, and can go wrong at any stage.

    raw_simulator.py STAGE DEED

It maps the memory by its path, as a language that cannot receive descriptors would.
"""

import mmap
import os
import signal
import socket
import struct
import sys
import time

STAGES = ["start", "connected", "half_greeted", "greeted", "half_declared", "declared", "mapped", "reset", "step"]


def reach(stage):
    if stage != sys.argv[1]:
        return
    if sys.argv[2] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if sys.argv[2] == "kill_trainer":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.fork():
            print(os.environ["GYM_EXEC_SIM"], os.getpgid(0), flush=True)
            os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


def main():
    reach("start")
    address = os.environ["GYM_EXEC_SIM"]
    stream = socket.socket(socket.AF_UNIX)
    stream.connect(address.replace("@", "\0", 1))

    def message():
        _, size = struct.unpack("<cI", stream.recv(5, socket.MSG_WAITALL))
        return stream.recv(size, socket.MSG_WAITALL)

    reach("connected")
    stream.sendall(b"HTTP" if sys.argv[2] == "magic" else b"GXSM")
    reach("half_greeted")
    stream.sendall(struct.pack("<I32x", 99 if sys.argv[2] == "version" else 1))
    message()
    reach("greeted")
    observation = struct.pack("<6BI2d", 0, 0, 10, 1, 0, 0, 1, 0, 100)
    action = struct.pack("<6B2d", 1, 1, 7, 0, 0, 0, 0, 9)
    body = struct.pack("<3I", 2**31 if sys.argv[2] == "agents" else 1, 0, 2) + observation + action
    stream.sendall(b"D" + struct.pack("<I", 2**32 - 1 if sys.argv[2] == "length" else len(body)) + body[:20])
    reach("half_declared")
    stream.sendall(body[20:])
    reach("declared")
    offer = message()
    memory = mmap.mmap(os.open(offer[8:], os.O_RDWR), struct.unpack("<Q", offer[:8])[0])
    reach("mapped")
    stream.sendall(b"R")

    todo_at = 64 + 65536
    reward_at, observation_at, action_at = (todo_at + 64 * index for index in (3, 6, 8))
    while turn := stream.recv(1):
        reach("step" if memory[todo_at] == 1 else "reset")
        (chosen,) = struct.unpack_from("<q", memory, action_at)
        struct.pack_into("<f", memory, observation_at, 10 * chosen)
        struct.pack_into("<d", memory, reward_at, -chosen)
        if sys.argv[2] == "name":
            stream.sendall(b"N" + struct.pack("<I", 4) + b"cost")
        stream.sendall(turn * (2 if sys.argv[2] == "answer_twice" else 1))


if __name__ == "__main__":
    main()
