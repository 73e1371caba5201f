"""``AMPReward``'s arguments in forms that an env's spec can store as JSON, and the way back."""

import base64
import binascii
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from gym_exec._json import as_json
from gym_exec.errors import DataError
from gym_exec.order_env.user_functions import import_function
from gym_exec.snapshots.codec import import_path
from gym_exec.wrappers.amp import archive
from gym_exec.wrappers.amp.demos import Demonstrations, read_saved
from gym_exec.wrappers.amp.discriminator import Discriminator

_DATA_URI = "data:application/x-npz;base64,"


class _Embedded(str):
    """The file of an object, as a data URI. It keeps the object too, which an env rebuilt in this process shares."""

    source: Demonstrations | Discriminator

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return repr(self.source)


def stored_form(value: Any) -> Any:
    """A function with no import path, such as a lambda, has no such form, and stays as it is."""
    if isinstance(value, Demonstrations | Discriminator):
        text = _Embedded(_DATA_URI + base64.b64encode(value._to_bytes()).decode())
        text.source = value
        return text
    if isinstance(value, slice):
        return {"slice": as_json([value.start, value.stop, value.step])}
    if callable(value):
        return value if (path := import_path(value)) is None else {"function": path}
    with suppress(TypeError, ValueError):
        return as_json(list(value) if isinstance(value, range) else value)
    return value


def given_form(name: str, value: Any) -> Any:
    """The inverse of ``stored_form``."""
    if isinstance(value, _Embedded):
        return value.source
    if isinstance(value, str) and value.startswith(_DATA_URI):
        return _unpacked(name, value.removeprefix(_DATA_URI))
    if name == "features" and isinstance(value, Mapping) and value.keys() == {"slice"}:
        return slice(*value["slice"])
    if name == "features" and isinstance(value, Mapping) and value.keys() == {"function"}:
        return import_function(value["function"])
    return value


def _unpacked(name: str, text: str) -> Demonstrations | Discriminator:
    where = f"The spec's {name}"
    try:
        content = base64.b64decode(text)
    except binascii.Error as error:
        raise DataError(f"{where}: is cut off or damaged. Copy the whole spec again.") from error
    with archive.opened(content, where) as arrays:
        return read_saved(arrays, where) if name == "demos" else Discriminator._read(arrays, where, "cpu")
