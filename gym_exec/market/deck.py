"""Which order comes next."""

import numpy as np
from numpy.typing import NDArray


class Deck:
    """Deals every index once before any comes again: in order, or shuffled anew for each pass."""

    def __init__(self, size: int, *, shuffled: bool) -> None:
        self._size, self._shuffled = size, shuffled
        self._undealt = np.arange(0)

    def restart(self) -> None:
        self._undealt = np.arange(0)

    def deal(self, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
        if count > len(self._undealt):
            n_passes = -(-(count - len(self._undealt)) // self._size)
            passes = [rng.permutation(self._size) if self._shuffled else np.arange(self._size) for _ in range(n_passes)]
            self._undealt = np.concatenate([self._undealt, *passes])
        dealt, self._undealt = self._undealt[:count], self._undealt[count:]
        return dealt
