"""What describes a run. It holds plain values only, so that it can be saved and run again."""

import datetime
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from gym_exec._json import Json, as_json
from gym_exec.errors import ArgumentError, refuse_newer, suggest
from gym_exec.order_env import EXEC_ORDER, arguments_of, is_order_env, plain_id, problem_type

if TYPE_CHECKING:
    from gym_exec.order_env.interface import Problem
    from gym_exec.order_env.settings import OrderSettings

CONFIG_VERSION = 2
EARLIER_CONFIG_VERSION = 1  # its env has the defaults of releases 0.1 and 0.2
_Model = TypeVar("_Model", bound=BaseModel)


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


Count = Annotated[int, Field(ge=1), BeforeValidator(_refuse_bool)]
Split = Literal["train", "valid", "test", "all"] | tuple[str, str]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and cls.model_config.get("extra") == "forbid":
            for key in given.keys() - cls.model_fields.keys():
                raise ValueError(f"{key!r} is not a key here. {suggest(str(key), cls.model_fields)}")
        return given


class Part(Strict):
    """Something by name. Every other key is one of its arguments, and a bare name will do."""

    model_config = ConfigDict(extra="allow")
    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @property
    def arguments(self) -> Json:
        return dict(self.model_extra or {})


class EnvPart(Part):
    name: str = EXEC_ORDER


class AlgorithmPart(Part):
    name: str = "ppo"


class WrapperPart(Part):
    training_only: bool | None = None  # None is true for CrashInjection and NormalizeReward alone

    @property
    def is_for_evaluation(self) -> bool:
        if self.training_only is None:
            return not self.name.endswith(("CrashInjection", "NormalizeReward"))
        return not self.training_only


class Splits(Strict):
    train: Split = "train"
    valid: Split = "valid"
    test: Split = "test"


class RunConfig(Strict):
    """``docs/training.md`` explains each key. ``None`` leaves a choice to the env and the algorithm."""

    version: Annotated[int, Field(ge=1, le=CONFIG_VERSION)] = CONFIG_VERSION
    experiment: str | None = None
    env: EnvPart = EnvPart()
    splits: Splits = Splits()
    wrappers: tuple[WrapperPart, ...] = ()
    preprocessors: tuple[Part, ...] = ()
    model: Part | None = None
    algorithm: AlgorithmPart = AlgorithmPart()
    callbacks: tuple[Part, ...] = ()
    style: Json | None = None
    steps: Count | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    n_envs: Count | None = None
    normalize: bool | None = None
    resilience: Json = {}
    snapshots: Count = 20
    onnx: bool = False
    episodes: Count = 20
    baselines: tuple[str, ...] | None = None
    threads: Count = 1
    tuned: bool = True
    sweep: Json | None = Field(default=None, exclude=True)  # read by `gym-exec sweep` alone, and no part of a run

    @field_validator("env")
    @classmethod
    def _spell_out_a_task(cls, env: EnvPart) -> EnvPart:
        if frozen := arguments_of(env.name):
            return EnvPart(name=plain_id(env.name), **as_json(frozen) | env.arguments)
        return env

    @field_validator("baselines", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @property
    def executes_orders(self) -> bool:
        return is_order_env(self.env.name)

    @property
    def settings_type(self) -> "type[OrderSettings]":
        """Of an env that works orders."""
        return problem_type(self.env.name).settings_type

    @property
    def has_earlier_defaults(self) -> bool:
        return self.version == EARLIER_CONFIG_VERSION

    @property
    def earlier_defaults(self) -> Json:
        """The env's arguments that the config leaves out, where its version had other defaults than today's."""
        if not (self.has_earlier_defaults and self.executes_orders):
            return {}
        defaults = self.settings_type.earlier_defaults
        return {name: value for name, value in defaults.items() if name not in self.env.arguments}

    @property
    def env_arguments(self) -> Json:
        """An env that fits its own costs does so on the run's training dates."""
        has_own_dates = self.executes_orders and not (self.has_earlier_defaults or isinstance(self.splits.train, str))
        fits_costs = has_own_dates and "impact_split" in self.settings_type.names()
        dates = {"impact_split": self.splits.train} if fits_costs else {}
        return self.earlier_defaults | dates | self.env.arguments

    @property
    def title(self) -> str:
        return f"{self.algorithm.name} on {self.env.name}"

    @property
    def keeps_the_last(self) -> bool:
        """A validation score leaves style out, so choosing by it would undo the style reward."""
        return self.style is not None

    def as_json(self) -> Json:
        # A key that came after a release is left out at its default, or that release's trials would get new names.
        return self.model_dump(mode="json", exclude={"tuned"} if self.tuned else None)

    def updated(self, changes: Mapping[str, Any]) -> "RunConfig":
        """``changes`` go by dotted key, such as ``"env.bars"``."""
        return parse_config(with_changes(self.as_json(), changes))


_last_problem: list["Problem"] = []  # keeps the data in memory, so that the next problem and the envs find it there


def problem_of(config: RunConfig) -> "Problem":
    _last_problem[:] = [problem_type(config.env.name).from_kwargs(**config.env_arguments)]
    return _last_problem[0]


def with_changes(values: Json, changes: Mapping[str, Any]) -> Json:
    result = dict(values)
    for key, value in changes.items():
        head, dot, rest = key.partition(".")
        if dot:
            inner = result.get(head) or {}
            inner = {"name": inner} if isinstance(inner, str) and head in RunConfig.model_fields else inner
            if not isinstance(inner, Mapping):
                raise ArgumentError(f"{key!r} cannot be set, since {head} is not a table of keys. Set all of {head}.")
            result[head] = with_changes(dict(inner), {rest: value})
        else:
            result[head] = value
    return result


def parse_config(values: Mapping[str, Any], where: str = "The config") -> RunConfig:
    version = values.get("version", CONFIG_VERSION)
    if isinstance(version, int):
        refuse_newer(where, version, CONFIG_VERSION, ArgumentError)
    return validated(RunConfig, values, where)


def validated(model: type[_Model], values: Mapping[str, Any], where: str) -> _Model:
    try:
        return model.model_validate(_plain(values, where))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
        message = first["msg"].removeprefix("Value error, ").rstrip(".")
        if first["type"] == "literal_error" and first["loc"][0] == "splits":
            message += ", or a first and a last date"
        found = "" if isinstance(first["input"], Mapping) else f", not {first['input']!r}"
        ending = "" if message.endswith("?") else "."
        raise ArgumentError(f"{where}{f', {place}' if place else ''}: {message}{found}{ending}") from None


def _plain(value: Any, where: str) -> Any:
    """As JSON holds it, so that a saved config is the one that ran."""
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise ArgumentError(f"{where}: the key {key!r} was not read as text. Put it in quotes, as in '000001'.")
        return {key: _plain(item, where) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, where) for item in value]
    if isinstance(value, datetime.date | datetime.time | os.PathLike):
        value = str(value)
    if isinstance(value, str) and not is_utf8(value):
        raise ArgumentError(f"{where}: {value!r} is not UTF-8 text, so it cannot be saved with the run. Rename it.")
    try:
        return as_json(value)
    except (TypeError, ValueError):
        raise ArgumentError(f"{where}: {value!r} is not text, a finite number, a list or a table.") from None


def is_utf8(text: str) -> bool:
    """Python shows the bytes of a file name that is not as lone surrogates."""
    return not any("\ud800" <= letter <= "\udfff" for letter in text)
