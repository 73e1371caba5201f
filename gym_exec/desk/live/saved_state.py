"""A live order's saved state: how it began, and every call since. ``docs/live.md`` gives the format."""

import json
import os
from pathlib import Path

from gym_exec._atomic import write_atomically
from gym_exec._json import Json
from gym_exec.errors import DataError

FORMAT, VERSION = "gym_exec live order", 1
CALLS = ("update", "amend", "pause", "resume")


def write_state(path: str | os.PathLike[str], saved: Json) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **saved}, allow_nan=False)
    write_atomically(Path(path).expanduser(), text)


def read_state(path: str | os.PathLike[str]) -> Json:
    try:
        saved: Json = json.loads(Path(path).expanduser().read_bytes())
        if saved["format"] == FORMAT and saved["version"] > VERSION:
            raise DataError(f"{path} has version {saved['version']}, from a newer gym-exec. Upgrade.")
        is_sound = (
            saved["format"] == FORMAT
            and {"order", "max_child", "plan", "stamps_are_starts", "state"} <= saved.keys()
            and all(name in CALLS and isinstance(arguments, dict) for name, arguments in saved["calls"])
        )
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}. Give the file that save() wrote.") from error
    except DataError:
        raise
    except (ValueError, KeyError, TypeError):
        is_sound = False
    if not is_sound:
        raise damaged(path)
    return saved


def damaged(path: str | os.PathLike[str]) -> DataError:
    return DataError(
        f"{path} is damaged, or is not a saved live order. Make a new LiveExecution, and feed it the day's bars and "
        "fills again."
    )
