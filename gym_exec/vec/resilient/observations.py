"""Observations as rows of bytes, one row for each env, so that a batch moves in one copy whatever its space."""

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from gym_exec._restart import NonFiniteError
from gym_exec.errors import ArgumentError
from gym_exec.vec.resilient.protocol import Rows

_Path = tuple[str | int, ...]


def row_dtype(space: spaces.Space[Any]) -> np.dtype[np.void]:
    """A record with one field for each array in the space. Spaces with equal records can share a batch."""
    return np.dtype([(repr(path), leaf.dtype, leaf.shape) for path, leaf in _leaves(space)], align=True)


class ObservationTable:
    """Reads and writes observations of ``space`` in rows that ``allocate(n_bytes)`` provides."""

    def __init__(self, space: spaces.Space[Any], n_rows: int, allocate: Callable[[int], Any] = bytearray) -> None:
        self.dtype = row_dtype(space)
        records = np.frombuffer(allocate(n_rows * self.dtype.itemsize), self.dtype)
        self.rows: Rows = records.view(np.uint8).reshape(n_rows, -1)
        self._space = space
        self._columns = {path: records[repr(path)] for path, _ in _leaves(space)}

    def write(self, row: int, observation: Any) -> None:
        for path, column in self._columns.items():
            value = np.asarray(reduce(operator.getitem, path, observation))
            if value.shape != column.shape[1:]:  # NumPy would broadcast some wrong shapes without a word.
                raise ArgumentError(
                    f"The {_name(path)} has the shape {value.shape}, but its space has {column.shape[1:]}."
                )
            column[row] = value if value.dtype == column.dtype else _cast(value, column.dtype, path)

    def read(self, rows: int | slice = slice(None)) -> Any:
        """A copy of one observation, or of a batch of them."""
        return self._assemble(self._space, (), rows)

    def _assemble(self, space: spaces.Space[Any], path: _Path, rows: int | slice) -> Any:
        if path in self._columns:
            return self._columns[path][rows].copy()
        parts = {key: self._assemble(part, (*path, key), rows) for key, part in _parts(space)}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


def _name(path: _Path) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _cast(value: NDArray[Any], dtype: np.dtype[Any], path: _Path) -> NDArray[Any]:
    """NumPy would turn 1e300 into a float32 infinity, ``None`` into NaN, and 300 into a uint8 44."""
    if np.can_cast(value.dtype, dtype):
        return value
    with np.errstate(all="ignore"):
        cast = value.astype(dtype)
        lost = ~np.isfinite(cast) if dtype.kind == "f" else ~(abs(cast - value.astype(np.float64)) < 1)
    if lost.any():
        raise NonFiniteError(f"the {_name(path)} holds {value[lost].flat[0]}, which its space's {dtype} cannot hold")
    return cast


def _parts(space: spaces.Space[Any]) -> list[tuple[Any, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space.spaces))
    raise ArgumentError(
        f"Observations of {space} have no fixed size. Use Box, Discrete, MultiDiscrete or MultiBinary spaces, "
        "alone or in a Dict or Tuple."
    )


def _leaves(space: spaces.Space[Any], path: _Path = ()) -> Iterator[tuple[_Path, spaces.Space[Any]]]:
    if space.shape is not None and space.dtype is not None:
        yield path, space
    else:
        for key, part in _parts(space):
            yield from _leaves(part, (*path, key))
