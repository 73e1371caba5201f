"""Stands in for the plugin's own train.py, and asks as much of its interpreter and of a trainer module.

Engine 5.5's script fails on NumPy 2, and later editors put their own NumPy back, so this one runs on no other.
The real script also imports the engine's torch.
"""

import argparse
import importlib
import json
import mmap
import re
import sys
import time
from pathlib import Path

import numpy as np

CONFIG_SLOT = 3

parser = argparse.ArgumentParser()
is_55 = "-m" not in sys.argv
if is_55:
    for name in ("path", "module", "communicator", "controls", "processes", "config"):
        parser.add_argument(name)
else:
    parser.add_argument("task")
    parser.add_argument("-p", dest="path", required=True)
    parser.add_argument("-m", dest="module", required=True)
    parser.add_argument("-l", dest="logs", action="store_true")
    parser.add_argument("--nne-cpu-path")
    parser.add_argument("communicator", choices=["SharedMemory"])
    parser.add_argument("folder")
    parser.add_argument("-g", dest="controls", required=True)
arguments = parser.parse_args([word for word in sys.argv[1:] if word])

if np.__version__ != (pinned := "1.24.4" if is_55 else "1.26.4"):
    sys.exit(f"This engine runs on NumPy {pinned}, not {np.__version__}.")


def attach(name):
    if sys.platform == "win32":
        return mmap.mmap(-1, 4 * (CONFIG_SLOT + 1), tagname=name)
    with Path("/dev/shm", name).open("rb+") as file:
        return mmap.mmap(file.fileno(), 0)


slots = np.frombuffer(attach(arguments.controls), np.int32)
deadline = time.monotonic() + 60
while not slots[CONFIG_SLOT]:
    if time.monotonic() > deadline:
        sys.exit("The game wrote no config.")
    time.sleep(0.001)

if is_55:
    config = json.loads(Path(arguments.config).read_bytes())
else:
    config = {"TaskName": arguments.task, "TaskDirectory": arguments.folder, "CommunicationType": "SharedMemory"}
    for name in ("data-config", "trainer-config", f"shared-memory-{arguments.controls}"):
        config |= json.loads(Path(arguments.folder, "Configs", f"{name}.json").read_bytes())
names = [name for name in re.findall(r"\{[0-9A-F-]{36}\}", json.dumps(config)) if name.strip("{0-}")]
communicator = [attach(name) for name in names]

sys.path.append(arguments.path)
importlib.import_module(arguments.module).train(*((config, communicator) if is_55 else (config, communicator, [])))
