"""Between Python values and what a snapshot stores: JSON, with its arrays set aside in a safetensors file."""

import datetime
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError
from gym_exec.snapshots.errors import ExportError
from gym_exec.snapshots.store import Json

Array = NDArray[Any]


def split_tensors(value: Any, name: str, tensors: dict[str, Array]) -> Any:
    """``value`` with each array moved into ``tensors`` and replaced by a reference to it."""
    if isinstance(value, np.ndarray):
        tensors[name] = np.array(value, order="C")  # safetensors writes the buffer whatever its strides
        return {"tensor": name}
    if isinstance(value, dict):
        return {key: split_tensors(item, f"{name}.{key}", tensors) for key, item in value.items()}
    if isinstance(value, list):
        return [split_tensors(item, f"{name}.{index}", tensors) for index, item in enumerate(value)]
    return value


def join_tensors(value: Any, tensors: Mapping[str, Array]) -> Any:
    """The inverse of ``split_tensors``."""
    if isinstance(value, dict):
        if value.keys() == {"tensor"}:
            return tensors[value["tensor"]]
        return {key: join_tensors(item, tensors) for key, item in value.items()}
    if isinstance(value, list):
        return [join_tensors(item, tensors) for item in value]
    return value


def encode_space(space: spaces.Space[Any]) -> Json:
    match space:
        case spaces.Box():
            shape = list(space.shape)
            return {"type": "Box", "shape": shape, "dtype": str(space.dtype), "low": space.low, "high": space.high}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            nvec, start = space.nvec.tolist(), space.start.tolist()
            return {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": str(space.dtype)}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Dict() if all(isinstance(key, str) for key in space):
            return {"type": "Dict", "items": [{"key": key, "space": encode_space(sub)} for key, sub in space.items()]}
    raise ExportError(f"A snapshot cannot hold the space {space}.")


def decode_space(stored: Json) -> spaces.Space[Any]:
    match stored["type"]:
        case "Box":
            return spaces.Box(stored["low"], stored["high"], tuple(stored["shape"]), stored["dtype"])
        case "Discrete":
            return spaces.Discrete(stored["n"], start=stored["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(stored["nvec"], stored["dtype"], start=stored["start"])
        case "MultiBinary":
            return spaces.MultiBinary(stored["n"])
    return spaces.Dict([(item["key"], decode_space(item["space"])) for item in stored["items"]])


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def as_json(value: object) -> Any:
    """``value`` as it reads back from strict JSON. Raises ``TypeError`` or ``ValueError`` if it has no such form."""
    return json.loads(json.dumps(value, default=_plain, allow_nan=False))


def checked_metadata(metadata: Mapping[str, Any] | None) -> Json:
    if not isinstance(metadata, Mapping | None):
        raise ArgumentError(f"metadata must be a dict, not a {type(metadata).__name__}.")
    checked = {}
    for key, value in (metadata or {}).items():
        try:
            checked.update(as_json({key: value}))
        except (TypeError, ValueError) as error:
            raise ArgumentError(
                f"metadata[{key!r}] cannot be stored: {error}. Use text, finite numbers, None, lists and dicts."
            ) from error
    return checked
