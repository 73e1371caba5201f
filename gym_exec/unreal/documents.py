"""Reading the engine's JSON files into checked models."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_pascal

from gym_exec.errors import DataError
from gym_exec.unreal.network import read_bounded

MAX_JSON_BYTES = 1 << 24
MAX_JSON_DEPTH = 64
_ADVICE = "Use the file as the game wrote it; the formats of Unreal Engine 5.5, 5.6 and 5.8 are known."


class IncompleteFile(DataError):
    """Missing or not JSON, as a file is while a game writes it."""


class Document(BaseModel):
    """The engine's ``MaxStepNum`` is ``max_step_num`` here. Keys that are not declared are ignored."""

    model_config = ConfigDict(alias_generator=to_pascal, frozen=True, allow_inf_nan=False)


D = TypeVar("D", bound=Document)


def read_json(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise IncompleteFile(f"There is no {path}. The game writes it when it starts training.")
    data = read_bounded(path, MAX_JSON_BYTES)
    too_deep = DataError(f"{path} is nested deeper than the limit of {MAX_JSON_DEPTH} levels. {_ADVICE}")
    try:
        content = json.loads(data)  # Given bytes, it tells UTF-8 from UTF-16 and skips a byte-order mark.
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise IncompleteFile(f"{path} is cut off, or is not JSON in UTF-8 or UTF-16: {error}. {_ADVICE}") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} holds a JSON {type(content).__name__}, not an object. {_ADVICE}")
    level: list[Any] = [content]
    for _ in range(MAX_JSON_DEPTH):
        groups = (item.values() if isinstance(item, dict) else item for item in level)
        level = [value for group in groups for value in group if isinstance(value, dict | list)]
    if level:
        raise too_deep
    return content


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The key at fault, and what is wrong with it."""
    found = error.errors(include_url=False)[0]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in found["loc"]).lstrip(".")
    if found["type"] == "missing":
        return key, "is missing"
    if found["type"] == "value_error":
        return key, str(found["ctx"]["error"])
    return key, f"is {found['input']!r:.60}: {found['msg'][0].lower()}{found['msg'][1:]}"


def validate(model: type[D], content: Any, path: Path) -> D:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        key, problem = first_problem(error)
        raise DataError(f"{path}: {key or 'the config'} {problem}. {_ADVICE}") from None
