"""Every line of public_api.txt is a promise. To add to it: python -m tests.test_public_api > tests/public_api.txt"""

import importlib
import inspect
from dataclasses import MISSING, fields
from pathlib import Path

import gymnasium as gym
import typer.main

from gym_exec.cli import app
from gym_exec.evaluation.comparison import Evaluation
from gym_exec.execution.envs.settings import Settings
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.market.options import MarketOptions

PACKAGES = [
    "",
    ".callbacks",
    ".errors",
    ".execution",
    ".experiments",
    ".sim",
    ".snapshots",
    ".unreal",
    ".vec",
    ".wrappers",
]


def parameters(name, function):
    """A line for each, so that a new optional one removes no line."""
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name not in ("self", "cls") and not parameter.name.startswith("_"):
            position = f" #{place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
            yield f"{name}({parameter.replace(annotation=parameter.empty)}){position}"


def members(name, value, *, constructed=True):
    yield name
    if inspect.isfunction(value):
        yield from parameters(name, value)
    elif inspect.isclass(value) and not issubclass(value, BaseException):
        own = {
            key: item
            for base in value.__mro__[::-1]
            if base.__module__.startswith("gym_exec")
            for key, item in vars(base).items()
        }
        if constructed and "__init__" in own:
            yield from parameters(name, own["__init__"])
        for key in own:
            if not key.startswith("_"):
                yield from members(f"{name}.{key}", getattr(value, key))


def commands(name, command):
    yield from (f"{name} {parameter.opts[0]}" for parameter in command.params)
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", inner)


def public_api():
    for package in PACKAGES:
        module = importlib.import_module(f"gym_exec{package}")
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name), constructed=name != "Snapshot")
    yield from members("Evaluation", Evaluation, constructed=False)
    for env_id in ("ExecOrder-v0", "ExternalSim-v0"):
        for entry_point in (gym.spec(env_id).entry_point, gym.spec(env_id).vector_entry_point):
            yield from members(entry_point.partition(":")[2], gym.envs.registration.load_env_creator(entry_point))
    yield from (
        f"ExecOrder-v0({field.name}={field.default!r})" for field in fields(Settings) if field.default is not MISSING
    )
    yield from (f"ExecOrder-v0({name})" for name in MarketOptions.names())
    yield from (f"config: {key}" for key in RunConfig.model_fields)
    yield from commands("gym-exec", typer.main.get_command(app))


def test_the_public_api_is_the_pinned_one():
    pinned, present = set(Path(__file__).with_name("public_api.txt").read_text().splitlines()), set(public_api())
    assert sorted(pinned - present) == [], "users' programs rely on these"
    assert sorted(present - pinned) == [], "pin these, or make them private"


if __name__ == "__main__":
    print(*sorted(set(public_api())), sep="\n")
