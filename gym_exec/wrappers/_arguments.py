"""Checks of numeric arguments. Each returns a plain Python number, which an env spec can store as JSON."""

import math
from numbers import Integral, Real

from gym_exec.errors import ArgumentError


def whole_number(name: str, value: object, *, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    return int(value)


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
