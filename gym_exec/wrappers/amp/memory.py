"""What a discriminator remembers of its inputs: their running moments, and a replay buffer of policy windows."""

import numpy as np

from gym_exec.wrappers.amp.frames import Floats

# A feature counts as constant where its spread is below float32's resolution at its mean. A fixed epsilon would make
# the result depend on the feature's unit.
_RESOLUTION, _LEAST_STD = 1e-6, 1e-12


class Moments:
    """The mean and variance of each feature, over all raw frames so far."""

    def __init__(self, frame_size: int) -> None:
        self.count, self.mean, self.variance = 0, np.zeros(frame_size), np.ones(frame_size)

    def add(self, windows: Floats) -> None:
        frames = windows.reshape(-1, len(self.mean)).astype(np.float64)
        self.count += len(frames)
        share, gap = len(frames) / self.count, frames.mean(axis=0) - self.mean
        self.variance = (1 - share) * self.variance + share * frames.var(axis=0) + share * (1 - share) * gap**2
        self.mean = self.mean + share * gap

    @property
    def std(self) -> np.ndarray:
        std: np.ndarray = np.maximum(np.sqrt(self.variance), _RESOLUTION * np.abs(self.mean) + _LEAST_STD)
        return std


class Replay:
    """The latest windows in a ring. ``unseen`` counts those added since the last update."""

    def __init__(self, capacity: int, window_shape: tuple[int, int]) -> None:
        self._ring = np.zeros((0, *window_shape), np.float32)
        self._capacity, self._next = capacity, 0
        self.size = self.unseen = 0

    def add(self, windows: Floats) -> None:
        self.unseen += len(windows)
        windows = windows[-self._capacity :]
        stop = self._next + len(windows)
        if len(self._ring) < min(stop, self._capacity):  # It grows as it fills, so that an unused one copies quickly.
            self._ring = np.resize(self._ring, (min(2 * stop, self._capacity), *self._ring.shape[1:]))
        if stop <= self._capacity:
            self._ring[self._next : stop] = windows
        else:
            self._ring[np.arange(self._next, stop) % self._capacity] = windows
        self._next = stop % self._capacity
        self.size = min(self.size + len(windows), self._capacity)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """The first half is unseen, if any are; the rest is from the whole buffer."""
        fresh = rng.integers(min(self.unseen, self.size) or self.size, size=(count + 1) // 2)
        return self._at(np.append(fresh, rng.integers(self.size, size=count // 2)))

    def contents(self) -> Floats:
        """Oldest first."""
        return self._at(np.arange(self.size)[::-1])

    def _at(self, ages: np.ndarray) -> Floats:
        windows: Floats = self._ring[(self._next - 1 - ages) % self._capacity]
        return windows
