"""Checks on what ``predict`` is given. A live program must hear of a bad observation, not act on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.errors import ArgumentError
from gym_exec.snapshots.codec import choice_slices

# `FALSE in flags.tobytes()` is `not flags.all()` at a tenth of the cost, on arrays of an observation's size.
FALSE, TRUE = 0, 1


def _numbers(value: Any, what: str) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and array.ndim:  # such as a row of a DataFrame with mixed columns
            array = array.astype(np.float64)
    except (TypeError, ValueError):
        array = None
    if array is not None and array.dtype.kind in "biuf":
        return array
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict):
        raise ArgumentError(f"{what} is an (observation, info) pair, as reset() returns. Pass its first item.")
    raise ArgumentError(f"{what} must be an array of numbers, not {type(value).__name__}: {value!r:.80}")


class Input:
    """One input: the whole observation, or one key of a Dict."""

    def __init__(self, described: Json, observation_space: Any) -> None:
        self.key: str | None = described["key"]
        self.space: Any = observation_space[self.key] if self.key is not None else observation_space
        self.shape: tuple[int, ...] = self.space.shape
        self.dtype: np.dtype[Any] = self.space.dtype
        self.what = "The observation" if self.key is None else f"The observation's {self.key!r}"
        self._is_float = self.dtype.kind == "f"
        self._is_image = len(self.shape) == 3 and self.dtype == np.uint8
        encoding, wrappers = described["encoding"], described["wrappers"]
        self._sizes = np.reshape(encoding["sizes"], self.shape) if encoding["op"] == "one_hot" else None
        self._stack = wrappers[0] if wrappers and wrappers[0]["op"] == "stack" else None

    def read(self, value: Any, frames: dict[int, Array]) -> Array:
        """``value`` as one raw observation or a batch. If it came stacked, its older frames go into ``frames``."""
        x = value if type(value) is np.ndarray and value.dtype == self.dtype else self._convert(value)
        if x.shape != self.shape and x.shape[1:] != self.shape:
            x = self._rearrange(x, frames)
        if not x.size:
            raise ArgumentError(f"{self.what} is an empty batch, of shape {x.shape}.")
        if x.dtype.kind == "f" and FALSE in np.isfinite(x).tobytes():
            index = np.argwhere(~np.isfinite(x))[0].tolist()
            raise ArgumentError(f"{self.what} holds {x[tuple(index)]} at index {index}. Every value must be finite.")
        if self._sizes is not None and TRUE in ((x < 0) | (x >= self._sizes) | (x % 1 != 0)).tobytes():
            raise ArgumentError(f"{self.what} is {x}, but the policy takes whole numbers from 0 to {self._sizes - 1}.")
        return x

    def _convert(self, value: Any) -> Array:
        x = _numbers(value, self.what)
        return x.astype(self.dtype) if self._is_float else x

    def _rearrange(self, x: Array, frames: dict[int, Array]) -> Array:
        """The other layouts that ``model.predict`` takes: frames that are stacked already, and channels last."""
        accepted = f"{self.shape}, or (n, {', '.join(map(str, self.shape))}) for a batch".replace(", )", ",)")
        if self._stack is not None:
            axis, stacked = self._stack["axis"], list(self.shape)
            stacked[axis] *= self._stack["frames"]
            if tuple(stacked) in (x.shape, x.shape[1:]):
                if FALSE in np.isfinite(x).tobytes():
                    return x  # for the caller to say where
                older, newest = np.split(x, [stacked[axis] - self.shape[axis]], axis)
                frames[self._stack["state"]] = (older if x.ndim > len(stacked) else older[None]).astype(self.dtype)
                return newest
            accepted += f", or {tuple(stacked)} with the frames stacked"
        if self._is_image and x.ndim in (3, 4) and (x.shape[-1], *x.shape[-3:-1]) == self.shape:
            return np.moveaxis(x, -1, -3)
        raise ArgumentError(f"{self.what} has shape {x.shape}, but the policy takes {accepted}.")


def read_observation(observation: Any, inputs: list[Input], frames: dict[int, Array]) -> tuple[list[Array], int | None]:
    """An array for each input, and the size of the batch, which is ``None`` for a single observation."""
    first = inputs[0]
    if first.key is None:
        x = first.read(observation, frames)
        return [x], len(x) if x.ndim > len(first.shape) else None
    try:
        values = [observation[item.key] for item in inputs] if len(observation) == len(inputs) else None
    except (LookupError, TypeError):
        values = None
    if values is None:
        found = f"the keys {list(observation)}" if isinstance(observation, Mapping) else type(observation).__name__
        raise ArgumentError(f"The observation must be a dict with the keys {[i.key for i in inputs]}; got {found}.")
    arrays = [item.read(value, frames) for item, value in zip(inputs, values, strict=True)]
    counts = {len(x) if x.ndim > len(item.shape) else None for item, x in zip(inputs, arrays, strict=True)}
    if len(counts) > 1:
        shapes = {item.key: x.shape for item, x in zip(inputs, arrays, strict=True)}
        raise ArgumentError(f"The observation's keys hold batches of different sizes: {shapes}.")
    return arrays, counts.pop()


def join_inputs(policy: Json, values: Sequence[Any]) -> Any:
    """The observation that has one of ``values`` for each of the policy's inputs."""
    keys = [item["key"] for item in policy["inputs"]]
    return values[0] if keys == [None] else dict(zip(keys, values, strict=True))


class StateSlots:
    """What a policy remembers between steps: LSTM states, then the older frames of each stack."""

    def __init__(self, slots: list[Json]) -> None:
        self._slots = [
            (tuple(slot["shape"][: slot["batch_axis"]]), tuple(slot["shape"][slot["batch_axis"] :]), slot["dtype"])
            for slot in slots
        ]

    def read(self, state: Any, episode_start: Any, count: int) -> list[Array]:
        """``state``, with zeros for each episode that starts now. The caller's arrays are never changed."""
        starts = None if episode_start is None else _numbers(episode_start, "episode_start").astype(bool, copy=False)
        if starts is not None and starts.shape not in ((), (count,)):
            raise ArgumentError(f"episode_start has shape {starts.shape}; give one flag for each of {count} envs.")
        if state is None:
            return [np.zeros((*before, count, *after), dtype) for before, after, dtype in self._slots]
        shapes = [(*before, count, *after) for before, after, _ in self._slots]
        try:
            arrays = [np.asarray(array, slot[2]) for array, slot in zip(state, self._slots, strict=True)]
        except (TypeError, ValueError):
            arrays = []
        if [array.shape for array in arrays] != shapes:
            raise ArgumentError(
                f"state must be None, or what the last predict() returned for these {count} envs: arrays of shapes "
                f"{shapes}."
            )
        if starts is not None and TRUE in starts.tobytes():
            arrays = [
                array * ~starts.reshape(-1, *[1] * len(after))
                for array, (_, after, _) in zip(arrays, self._slots, strict=True)
            ]
        return arrays


class MaskReader:
    """Action masks: one flag for each choice of each part of the action."""

    def __init__(self, sizes: list[int]) -> None:
        self._width = sum(sizes)
        self._parts = choice_slices(sizes)

    def read(self, value: Any, count: int | None) -> Array:
        masks = value if type(value) is np.ndarray and value.dtype == bool else _numbers(value, "action_masks") != 0
        shape = (self._width,) if count is None else (count, self._width)
        if masks.shape != shape:
            if masks.size != self._width * (count or 1) or (masks.ndim > 1 and count not in (None, len(masks))):
                raise ArgumentError(f"action_masks has shape {masks.shape}, but this observation needs {shape}.")
            masks = masks.reshape(shape)
        for part in self._parts:
            flags = masks[..., part]
            allows_some = TRUE in flags.tobytes() if count is None else flags.any(1).all()
            if not allows_some:
                raise ArgumentError("action_masks allows no action. At least one flag of each choice must be True.")
        return masks
