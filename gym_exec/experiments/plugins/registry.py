"""Models, algorithms, preprocessors, wrappers and callbacks by the names that a config gives them."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

from gym_exec.errors import ArgumentError, GymExecError, suggest
from gym_exec.experiments.plugins.folder_package import own_target, without_package

_BUILT_IN = "gym_exec"
_T = TypeVar("_T")


class Entry(NamedTuple):
    target: Any  # the thing itself, or "module:name"
    file: str


def _built_in(**targets: str) -> dict[str, Entry]:
    return {name: Entry(target, _BUILT_IN) for name, target in targets.items()}


ENTRIES: dict[str, dict[str, Entry]] = {
    "algorithm": _built_in(
        ppo="stable_baselines3:PPO",
        a2c="stable_baselines3:A2C",
        sac="stable_baselines3:SAC",
        td3="stable_baselines3:TD3",
        dqn="stable_baselines3:DQN",
        maskable_ppo="sb3_contrib:MaskablePPO",
        recurrent_ppo="sb3_contrib:RecurrentPPO",
        tqc="sb3_contrib:TQC",
        qrdqn="sb3_contrib:QRDQN",
        pathwise="gym_exec.experiments.algorithms.pathwise:Pathwise",
        opd="gym_exec.experiments.algorithms.distillation:OPD",
    ),
    "model": _built_in(sequence="gym_exec.experiments.algorithms.sequence:SequenceExtractor"),
    "preprocessor": {},
    "wrapper": _built_in(
        CrashInjection="gym_exec.wrappers:CrashInjection", AutoRestart="gym_exec.wrappers:AutoRestart"
    ),
    "callback": {},
}


@overload
def register_model(name: str) -> Callable[[_T], _T]: ...
@overload
def register_model(name: Mapping[str, Any]) -> None: ...
def register_model(name: str | Mapping[str, Any]) -> Any:
    """Name a Stable-Baselines3 policy or features extractor: ``@register_model("name")``, or a dict of them."""
    return _register("model", name)


@overload
def register_algorithm(name: str) -> Callable[[_T], _T]: ...
@overload
def register_algorithm(name: Mapping[str, Any]) -> None: ...
def register_algorithm(name: str | Mapping[str, Any]) -> Any:
    """Name an algorithm's class, as a decorator or from a dict.

    ``"module:Class"`` or a function that returns the class can stand for it, and is not touched until it is used.
    """
    return _register("algorithm", name)


@overload
def register_preprocessor(name: str) -> Callable[[_T], _T]: ...
@overload
def register_preprocessor(name: Mapping[str, Any]) -> None: ...
def register_preprocessor(name: str | Mapping[str, Any]) -> Any:
    """Name an observation wrapper: ``@register_preprocessor("name")``, or a dict of them."""
    return _register("preprocessor", name)


def _register(kind: str, name: Any) -> Any:
    file = sys._getframe(2).f_code.co_filename

    def add(name: Any, target: Any) -> Any:
        if not isinstance(name, str) or not name:
            raise ArgumentError(f'A {kind} needs a name, as in @register_{kind}("name"); got {name!r}.')
        if not (callable(target) or isinstance(target, str)):
            raise ArgumentError(f"The {kind} {name!r} must be a class, not {target!r}.")
        if (taken := _spelled_as(kind, name)) is not None:
            raise ArgumentError(
                f"The {kind} {name!r} is registered twice: by {ENTRIES[kind][taken].file} and by {file}. Rename one."
            )
        ENTRIES[kind][name] = Entry(target, file)
        return target

    if isinstance(name, Mapping):
        for key, target in name.items():
            add(key, target)
        return None
    return (lambda target: add(name, target)) if isinstance(name, str) else add(name, None)


def _spelled_as(kind: str, name: str) -> str | None:
    """The registered name that differs from this one in no more than case, hyphens and underscores."""

    def plain(text: str) -> str:
        return text.lower().replace("_", "").replace("-", "")

    return next((known for known in ENTRIES[kind] if plain(known) == plain(name)), None)


def canonical(kind: str, name: str) -> str:
    return _spelled_as(kind, name) or name


def entry(kind: str, name: str) -> Entry:
    """For a registered name, or an import path such as ``gymnasium.wrappers.ClipReward``. Nothing is imported yet."""
    if (known := _spelled_as(kind, name)) is not None:
        return ENTRIES[kind][known]
    if not {".", ":"} & set(name):
        advice = f" {suggest(name, ENTRIES[kind])}" if ENTRIES[kind] else ""
        raise ArgumentError(f"There is no {kind} {name!r}.{advice} An import path such as module.Class works too.")
    return Entry(name, "")


def find(kind: str, name: str) -> Any:
    found, file = entry(kind, name)
    try:
        if isinstance(found, str):
            found = pkgutil.resolve_name(own_target(found, Path(file)) or found)
        if kind == "algorithm" and not isinstance(found, type):
            found = found()
    except Exception as error:  # this runs the user's code
        reason = without_package(f"{type(error).__name__}: {error}")
        raise ArgumentError(f"The {kind} {name!r}{file and f' of {file}'} cannot be imported. {reason}.") from error
    if kind == "algorithm" and not isinstance(found, type):
        raise ArgumentError(f"The algorithm {name!r} must be a class or a function that returns one; got {found!r}.")
    return found


def call(factory: Callable[..., Any], what: str, /, *positional: Any, **arguments: Any) -> Any:
    """Build something from a config's values. Libraries refuse those in several ways, and all become one message."""
    parameters = inspect.signature(factory).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in arguments.keys() - parameters.keys():
            raise ArgumentError(f"{what} has no argument {name!r}. {suggest(name, parameters)}")
    try:
        return factory(*positional, **arguments)
    except GymExecError:
        raise
    except (AssertionError, TypeError, ValueError, NotImplementedError) as error:
        raise ArgumentError(f"{what} cannot be set up with this config: {error or type(error).__name__}") from error
