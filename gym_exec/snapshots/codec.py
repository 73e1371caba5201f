"""Between Python values and what a snapshot stores: JSON, with its arrays set aside in a safetensors file."""

import datetime
import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import ActionWrapper, ObservationWrapper, RewardWrapper, spaces
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray

from gym_exec._arguments import import_path
from gym_exec._envs import env_attribute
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


def choice_sizes(space: spaces.Space[Any]) -> list[int]:
    """How many values each part of a discrete space can take."""
    if isinstance(space, spaces.MultiDiscrete):
        return [int(size) for size in space.nvec.ravel()]
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    assert isinstance(space, spaces.MultiBinary)
    return [2] * space.shape[0]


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


def as_json(value: object, default: Callable[[object], Any] = _plain) -> Any:
    """``value`` as it reads back from strict JSON. Raises ``TypeError`` or ``ValueError`` if it has no such form."""
    return json.loads(json.dumps(value, default=default, allow_nan=False))


def encode_spec(spec: object) -> Json | None:
    """An env's spec as JSON. A function becomes its import path, which is only ever read as text.

    Arguments with no JSON form, such as a DataFrame or a lambda, are named under ``omitted``.
    """
    if not isinstance(spec, EnvSpec):
        return None
    return {
        "id": spec.id,
        "entry_point": spec.entry_point if isinstance(spec.entry_point, str) else None,
        "max_episode_steps": None if spec.max_episode_steps is None else int(spec.max_episode_steps),
        **_encode_arguments(spec.kwargs),
        "wrappers": [
            {
                "name": wrapper.name,
                "entry_point": wrapper.entry_point,
                "changes": wrapper_changes(wrapper.entry_point),
                **_encode_arguments(wrapper.kwargs or {}),
            }
            for wrapper in spec.additional_wrappers
        ],
    }


def wrapper_changes(entry_point: str) -> str | None:
    """``"observation"``, ``"action"`` or ``"reward"``, if the wrapper's class says which. Nothing is imported."""
    module, _, name = entry_point.partition(":")
    found = vars(sys.modules[module]).get(name) if sys.modules.get(module) else None
    bases = {"observation": ObservationWrapper, "action": ActionWrapper, "reward": RewardWrapper}
    return next((part for part, base in bases.items() if isinstance(found, type) and issubclass(found, base)), None)


def _encode_arguments(arguments: Mapping[str, Any]) -> Json:
    kwargs = {}
    for name, value in arguments.items():
        # A data URI holds a whole file, such as a desk's demonstrations, which must not ship with the policy.
        if not (isinstance(value, str) and value.startswith("data:application/")):
            with suppress(TypeError, ValueError):
                kwargs[name] = as_json(value, lambda item: import_path(item) or _plain(item))
    return {"kwargs": kwargs, "omitted": [name for name in arguments if name not in kwargs]}


def with_training_facts(metadata: Json, env: Any, action_space: spaces.Space[Any]) -> Json:
    """``metadata``, with what the env says that a policy is trained with, unless the caller has said so already.

    An order env's spaces say it too, which serves where the env is gone, as it is from a saved model.
    """
    facts = env_attribute(env, "training_facts") or getattr(action_space, "training_facts", None)
    return metadata if facts is None else checked_metadata({"training_facts": facts}) | metadata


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
