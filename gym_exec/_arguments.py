"""The one way to check arguments. Each check returns a plain Python value, which an env spec can store as JSON."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from gym_exec.errors import ArgumentError, UnknownArgumentError, suggest


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def whole_number(name: str, value: object, *, least: int = 0, most: int | None = None) -> int:
    highest = math.inf if most is None else most
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= highest:
        extent = f", {least} or more" if most is None else f" from {least} to {most}"
        raise ArgumentError(f"{name} must be a whole number{extent}; got {value!r}.")
    return int(value)


def large_count(name: str, value: object) -> int:
    """1 or more, and it may be written as ``1e6``."""
    if isinstance(value, Real) and not isinstance(value, Integral) and float(value).is_integer():
        value = int(float(value))
    return whole_number(name, value, least=1)


def finite_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ArgumentError(f"{name} must be a finite number; got {value!r}.")
    return float(value)


def chance(name: str, value: object) -> float:
    number = finite_number(name, value)
    if not 0 <= number <= 1:
        raise ArgumentError(f"{name} is a chance, so it must be between 0 and 1; got {value!r}.")
    return number


def seconds(name: str, value: object, *, allow_zero: bool = False) -> float:
    number = finite_number(name, value)
    if number < 0 or (number == 0 and not allow_zero):
        raise ArgumentError(f"{name} must be {'0 or more' if allow_zero else 'more than 0'} seconds; got {value!r}.")
    return number


def at_least_zero(name: str, value: object) -> float:
    number = finite_number(name, value)
    if number < 0:
        raise ArgumentError(f"{name} must be 0 or more; got {value!r}.")
    return number


def above_zero(name: str, value: object) -> float:
    number = finite_number(name, value)
    if number <= 0:
        raise ArgumentError(f"{name} must be above 0; got {value!r}.")
    return number


def share(name: str, value: object) -> float:
    number = finite_number(name, value)
    if not 0 < number <= 1:
        raise ArgumentError(f"{name} must be a share above 0 and at most 1 (0.1 is 10%); got {value!r}.")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise ArgumentError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name}={value!r} is not known. {suggest(str(value), choices)}")
    return value


def refuse_unknown(owner: str, given: Iterable[str], known: Collection[str]) -> None:
    """In Python's own words, which libraries such as TorchRL look for before they retry without an argument."""
    for name in given:
        if name not in known:
            raise UnknownArgumentError(f"{owner} got an unexpected keyword argument {name!r}. {suggest(name, known)}")
