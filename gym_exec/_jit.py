"""How the kernel's functions are compiled.

numba's cache notices a change only in the file of the function that was called, so after editing a compiled function
delete ``__pycache__/*.nbi`` here. The Makefile does that.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder is writable, so every process compiles for itself
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing. Counting references to its arrays would double a step's time."""
    return _compile(function, _nrt=False, forceinline=True)


def summing(function: Function) -> Function:
    """A kernel whose sums may be taken in any order, so that its loop can use vector instructions."""
    return _compile(function, _nrt=False, forceinline=True, fastmath={"reassoc"})


def compiled(function: Function) -> Function:
    return _compile(function)
