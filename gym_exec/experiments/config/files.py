"""Configs as files and as ``--set name=value``. Nothing in either is ever run as code."""

import ast
import codecs
import io
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from gym_exec._json import Json
from gym_exec.errors import ArgumentError
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.order_env import EXEC_ORDER, is_order_env, problem_type

_LISTS = ("observations", "features", "order_size", "split", "baselines", "train", "valid", "test")
_TEXTS = ("env.impact", "env.instrument")  # "none" and "600000" are names here
_BUILT_IN = ("synthetic", "detect", "even", "volume")  # words that stand where a path could
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_LARGEST_FILE_BYTES = 1 << 20


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)  # YAML 1.2, in which 3e-4 is a number and NO and 09:30 are text
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    return yaml


def read_values(path: Path) -> Json:
    """A YAML or TOML file's keys, with the paths in it taken from the file's own folder."""
    if path.suffix.lower() not in (".yaml", ".yml", ".toml", ".json"):
        raise ArgumentError(f"{path} is not a config, which ends in .yaml or .toml. Give bars with --bars.")
    try:
        if path.stat().st_size > _LARGEST_FILE_BYTES:
            raise ArgumentError(f"{path} is over 1 MB, which no config is.")
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
        values = tomllib.loads(text) if path.suffix.lower() == ".toml" else from_yaml(text)
    except OSError as error:
        raise ArgumentError(f"Cannot read the config {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise ArgumentError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise ArgumentError(f"{path}{line}: {getattr(error, 'problem', None) or error}.") from error
    if not isinstance(values, dict):
        raise ArgumentError(f"{path} must hold keys and values, such as `steps: 100000`.")
    _refuse_growth(values, path)
    return anchored(values, path.absolute().parent)


def _refuse_growth(values: Json, path: Path) -> None:
    """YAML's references can make a few lines endless."""
    unseen: list[Any] = [values]
    for _ in range(_LARGEST_FILE_BYTES):
        if not unseen:
            return
        value = unseen.pop()
        if isinstance(value, dict):
            unseen += value.values()
        elif isinstance(value, list):
            unseen += value
    raise ArgumentError(f"{path} refers to itself, or repeats itself a million times. Write its values out.")


def anchored(values: Json, folder: Path) -> Json:
    """With every path absolute, so that the config means the same from any working folder."""

    def absolute(value: Any, *, if_exists: bool = False) -> Any:
        if isinstance(value, list | tuple):
            return [absolute(item, if_exists=if_exists) for item in value]
        if isinstance(value, Mapping) and "path" in value:
            return {**value, "path": absolute(value["path"])}
        if not isinstance(value, str | Path) or str(value).partition(":")[0] in _BUILT_IN:
            return value
        path = folder / Path(value).expanduser()
        # A bare name among the features is a column of the bars, unless its folder really holds features.
        is_column = if_exists and not (path.is_dir() and (Path(value).name != value or any(path.rglob("*.pkl"))))
        return value if is_column else str(path.resolve())

    result = dict(values)
    if "experiment" in result:
        result["experiment"] = absolute(result["experiment"])
    if isinstance(style := result.get("style"), Mapping) and "demos" in style:
        result["style"] = {**style, "demos": absolute(style["demos"])}
    if isinstance(env := result.get("env"), Mapping):
        env_id = env.get("name", EXEC_ORDER)
        names = problem_type(env_id).settings_type.path_names() if is_order_env(env_id) else []
        paths = {name: absolute(env[name], if_exists=name == "features") for name in names if name in env}
        result["env"] = {**env, **paths}
    return result


def as_yaml(values: Json) -> str:
    text = io.StringIO()
    _yaml().dump(values, text)
    return text.getvalue()


def from_yaml(text: str) -> Any:
    return _yaml().load(text)


def full_key(name: str) -> str:
    """A name that is no key of a config is one of the env's arguments."""
    return name if name.partition(".")[0] in RunConfig.model_fields else f"env.{name}"


def parse_settings(settings: Iterable[str]) -> Json:
    """``name=value`` pairs by dotted key."""
    changes: Json = {}
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not name or not equals:
            raise ArgumentError(f"--set takes name=value, such as --set bars_per_step=5; got {setting!r}.")
        key = full_key(name)
        if key in _TEXTS and not text.startswith(("'", '"')):
            changes[key] = text
        elif name.rpartition(".")[2] in _LISTS and "," in text and text[0] not in "[({":
            changes[key] = [_value(item.strip()) for item in text.split(",")]
        else:
            changes[key] = _value(text)
    return changes


def _value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)  # reads numbers, quotes and brackets, and calls nothing
    except (ValueError, SyntaxError, TypeError):
        if not text.startswith(("[", "{")):
            return text
    try:
        # YAML wants a space after a key's colon, and quotes round a star. On a command line nobody types them.
        table = re.sub(r"([{,]\s*)\*(?=\s*:)", r"\1'*'", text)
        spaced = re.sub(r"""([{,]\s*(?:[^\s,:{}\[\]'"]+|'[^']*'|"[^"]*")):(?=\S)|\[[^\[\]{}]*\]""", _spaced, table)
        return from_yaml(spaced)
    except (YAMLError, ValueError) as error:
        raise ArgumentError(f"{text!r} is not a list or a table: {getattr(error, 'problem', error)}.") from error


def _spaced(found: re.Match[str]) -> str:
    """A key gets its space, and a plain list, which may hold "pov:0.05", stays as it is."""
    return f"{found[1]}: " if found[1] else found[0]
