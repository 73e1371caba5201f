"""How the kernel's functions are compiled.

numba's cache notices a change only in the file of the function that was called, so after editing a compiled function
delete ``__pycache__/*.nbi`` here. The Makefile does that.
"""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])
_CACHE_LINE = 64


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder is writable, so every process compiles for itself
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing. Counting references to its arrays would double a step's time."""
    return _compile(function, _nrt=False, forceinline=True)


def compiled(function: Function) -> Function:
    return _compile(function)


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch_line(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, whole = context.get_value_type(numba.types.voidptr), context.get_value_type(numba.int32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, whole, whole, whole])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, to_second_level, is_data = whole(0), whole(2), whole(1)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), for_reading, to_second_level, is_data])

    return numba.void(address), generate


@kernel
def prefetch(array: Any, start: int, stop: int) -> None:
    """Start loading a range of a flat array into the cache. It is only a hint, and no address can fault."""
    first = numba.int64(array.ctypes.data) + start * array.itemsize
    for address in range(first & -_CACHE_LINE, first + (stop - start) * array.itemsize, _CACHE_LINE):
        _prefetch_line(address)


class FixedTypes:
    """Calls a compiled function without working out its arguments' types, which takes longer than one env's step.

    Every call must pass the types of the first, with the same layout. Nothing checks that.
    """

    def __init__(self, function: Any) -> None:
        self._function, self._call = function, None

    def __reduce__(self) -> tuple[Any, ...]:
        return _fixed_types_of, (self._function.__module__, self._function.__name__)

    def __call__(self, *arguments: Any) -> Any:
        if self._call is None:
            self._call = self._function.compile(tuple(map(numba.typeof, arguments)))
        return self._call(*arguments)


def _fixed_types_of(module: str, name: str) -> FixedTypes:
    return FixedTypes(getattr(importlib.import_module(module), name))
