"""Batches of rows into whole columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


class ColumnBuffer:
    """Copies each batch in as it comes, so that the parser reuses its memory instead of doubling the table's."""

    def __init__(self) -> None:
        self.size = self._capacity = 0
        self._columns: dict[str, NDArray[Any]] = {}

    def append(self, batch: Mapping[str, NDArray[Any]], expected_rows: int) -> None:
        """Columns that only some batches have are NaN in the others, or 0 if they hold whole numbers."""
        start, stop = self.size, self.size + len(next(iter(batch.values())))
        if stop > self._capacity:
            # Room that is never written takes no memory.
            self._capacity = max(expected_rows, stop, 2 * self._capacity)
            for name, column in self._columns.items():
                self._columns[name] = np.empty(self._capacity, column.dtype)
                self._columns[name][:start] = column[:start]
        for name in [name for name in batch if name not in self._columns]:
            self._columns[name] = np.empty(self._capacity, batch[name].dtype)
            self._columns[name][:start] = _absent(batch[name])
        for name, column in self._columns.items():
            column[start:stop] = batch.get(name, _absent(column))
        self.size = stop

    def columns(self) -> dict[str, NDArray[Any]]:
        return {name: column[: self.size] for name, column in self._columns.items()}


def _absent(column: NDArray[Any]) -> float:
    return np.nan if column.dtype.kind == "f" else 0
