"""The progress of callbacks: counts, best scores and histories.

A callback's settings come from the script that resumes. Its progress is whatever plain data it has changed since.
"""

import io
import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from typing import Any, Protocol, runtime_checkable

from stable_baselines3.common.callbacks import BaseCallback

# Noted on each callback: its plain data at the start, the names of all else that it had, and its flags of late.
_AT_START, _GIVEN, _SAFE_FLAGS = "_gym_exec_at_start", "_gym_exec_given", "_gym_exec_safe_flags"
_SET_BY_LEARN = ("model", "locals", "globals", "parent", "num_timesteps", _AT_START, _GIVEN, _SAFE_FLAGS)
_CHILDREN = ("callbacks", "callback", "callback_on_new_best")
_PLAIN_MODULES = ("builtins", "collections", "numpy")


@runtime_checkable
class Checkpointed(Protocol):
    """A callback, an env or a wrapper with state of its own. Having these two methods is enough to take part.

    A callback that has them gets back nothing else but ``n_calls``.
    """

    def checkpoint_state(self) -> Any:
        """Anything that can be pickled."""

    def restore_checkpoint_state(self, state: Any) -> None:
        """Take back what ``checkpoint_state`` gave. ``resume`` calls this, so it comes before training starts."""


def each_callback(given: object) -> list[Any]:
    """Those in ``given``, each followed by its children. Those that they hold under other names come last.

    So a callback that comes to know its siblings during training does not change their order.
    """
    found: list[Any] = []

    def visit(value: object) -> None:
        if isinstance(value, dict):
            value = list(value.values())
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, BaseCallback) and not any(item is other for other in found):
                found.append(item)
                for name in _CHILDREN:
                    visit(getattr(item, name, None))

    visit(given)
    for callback in found:  # the list grows meanwhile
        for _, held in _attributes(callback):
            visit(held)
    return found


def _attributes(callback: BaseCallback) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in vars(callback).items() if name not in _SET_BY_LEARN)


class _PlainPickler(pickle.Pickler):
    """Takes numbers, text, arrays, enums and containers or records of them, and refuses anything else."""

    def reducer_override(self, value: Any) -> Any:
        owner = value if isinstance(value, type) or callable(value) else type(value)
        is_record = isinstance(owner, type) and (is_dataclass(owner) or issubclass(owner, Enum | tuple))
        if not is_record and str(getattr(owner, "__module__", None)).partition(".")[0] not in _PLAIN_MODULES:
            raise pickle.PicklingError
        return NotImplemented


def plain_values(attributes: Iterable[tuple[str, Any]]) -> dict[str, bytes]:
    """Those that are plain data, each pickled."""
    pickled = {}
    for name, value in attributes:
        with suppress(pickle.PicklingError, TypeError, AttributeError, RecursionError):
            _PlainPickler(file := io.BytesIO()).dump(value)
            pickled[name] = file.getvalue()
    return pickled


def restore_plain_values(owner: object, pickled: dict[str, bytes]) -> None:
    """A list, a dict or a dataclass is filled in place, since a script may have lent it to collect results in."""
    for name, value in pickled.items():
        try:
            saved, present = pickle.loads(value), vars(owner).get(name)
        except (AttributeError, ImportError):  # a record whose class only the first script had
            continue
        if isinstance(present, list) and isinstance(saved, list):
            present[:] = saved
        elif isinstance(present, dict) and isinstance(saved, dict):
            present.clear()
            present.update(saved)
        elif is_dataclass(type(saved)) and type(present) is type(saved) and hasattr(saved, "__dict__"):
            vars(present).update(vars(saved))
        else:
            vars(owner)[name] = saved


def _flags(callback: BaseCallback) -> dict[str, bool]:
    return {name: value for name, value in vars(callback).items() if type(value) is bool}


def note_start(callback: BaseCallback) -> None:
    """Of one that has been training already, all counts as progress."""
    if _AT_START not in vars(callback):
        plain = plain_values(_attributes(callback))
        vars(callback)[_AT_START] = {} if getattr(callback, "n_calls", 0) else plain
        vars(callback)[_GIVEN] = _other_attributes(callback, plain)


def _other_attributes(callback: BaseCallback, plain: dict[str, bytes]) -> set[str]:
    return {name for name, _ in _attributes(callback) if name not in plain}


def note_rollout(callback: BaseCallback) -> None:
    """A rollout was finished, so none of its flags says to stop."""
    vars(callback)[_SAFE_FLAGS] = _flags(callback)


def progress_of(callback: BaseCallback, *, was_stopped: bool) -> dict[str, bytes]:
    """Without the flags that tell of this process: that it has opened something, or that it was asked to stop."""
    if isinstance(callback, Checkpointed):  # it says itself what it needs
        return {"n_calls": pickle.dumps(callback.n_calls)}
    own, now = vars(callback), plain_values(_attributes(callback))
    has_opened = not _other_attributes(callback, now) <= own.get(_GIVEN, set())
    if has_opened or was_stopped:
        now = {name: value for name, value in now.items() if name not in _flags(callback)}
    if was_stopped and not has_opened:
        now |= plain_values(own.get(_SAFE_FLAGS, {}).items())
    return {name: value for name, value in now.items() if value != own.get(_AT_START, {}).get(name)}


def is_worth_a_warning(progress: dict[str, bytes]) -> bool:
    """Whether a user would miss it."""
    return any(name != "n_calls" and not name.startswith("_") for name in progress)


def restore_progress(callback: BaseCallback, progress: dict[str, bytes]) -> None:
    note_start(callback)
    restore_plain_values(callback, progress)
