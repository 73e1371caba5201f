"""Stable-Baselines3's ``Monitor`` empties its CSV file as it is built, so a rebuilt env would erase its own history."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import gymnasium as gym

from gym_exec._atomic import write_atomically

_SUFFIX = "monitor.csv"  # `load_results` joins all files that end with this.
_HEADER_LINES = 2


def monitor_logs(env: gym.Env[Any, Any]) -> list[Path]:
    """The files that another build of this env would empty."""
    logs = []
    while isinstance(env, gym.Wrapper):
        file: Any = getattr(getattr(env, "results_writer", None), "file_handler", None)
        if "w" in getattr(file, "mode", ""):
            logs.append(Path(file.name))
        env = env.env
    return logs


@contextmanager
def keeping_logs(logs: Iterable[Path]) -> Iterator[None]:
    """Leave a copy beside each log that is emptied meanwhile. It is made first, since a build can kill the process."""
    copies = []
    for log in logs:
        with suppress(FileNotFoundError):
            content = log.read_bytes()
            if content.count(b"\n") > _HEADER_LINES:
                # Named by its content, so that a build that is tried again adds no second copy.
                copy = log.with_name(f"{log.name.removesuffix(_SUFFIX)}{zlib.crc32(content):08x}.{_SUFFIX}")
                write_atomically(copy, content)
                copies.append((log, content, copy))
    try:
        yield
    finally:
        for log, content, copy in copies:
            with suppress(FileNotFoundError):
                if log.read_bytes().startswith(content):
                    copy.unlink()
