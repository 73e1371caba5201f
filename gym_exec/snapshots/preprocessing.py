"""What the wrappers and the policy do to a raw observation before the network sees it, in NumPy."""

from functools import partial
from operator import methodcaller

import numpy as np

from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.snapshots.layers import Step, clip_steps, run

_TO_FLOAT32 = methodcaller("astype", np.float32)


def _one_hot(sizes: list[int]) -> Step:
    part = np.repeat(np.arange(len(sizes)), sizes)
    value = np.concatenate([np.arange(size) for size in sizes])
    return lambda x: (x.take(part, -1) == value).astype(np.float32)


def _compile(step: Json) -> list[Step]:
    match step["op"]:
        case "normalize":
            # In float64, as VecNormalize does it: a price of 1e5 that moves by cents has no digits to spare.
            mean, std = step["mean"], step["std"]
            limit = np.full(mean.shape, np.inf if step["clip"] is None else step["clip"], np.float32)
            scale: list[Step] = [partial(np.add, -mean), partial(np.multiply, 1 / std)]
            return [methodcaller("astype", np.float64), *scale, _TO_FLOAT32, *clip_steps(-limit, limit)]
        case "channels_first":
            return [lambda x: np.moveaxis(x, -1, -3)]
    raise KeyError(step["op"])


class Preprocessor:
    """The path of one input: the whole observation, or one key of a Dict."""

    def __init__(self, described: Json, dtype: np.dtype[np.generic]) -> None:
        # Stateless steps, cut at each frame stack: stage, stack, stage, ...
        self._stacks = [step for step in described["wrappers"] if step["op"] == "stack"]
        self._stages: list[list[Step]] = [[]]
        for step in described["wrappers"]:
            if step["op"] == "stack":
                self._stages.append([])
            else:
                self._stages[-1] += _compile(step)
        is_float32 = dtype == np.float32 or any(step["op"] == "normalize" for step in described["wrappers"])
        self._encode = self._compile_encoding(described, is_float32)

    @staticmethod
    def _compile_encoding(described: Json, is_float32: bool) -> list[Step]:
        rank, encoding = len(described["shape"]), described["encoding"]
        steps: list[Step] = [] if rank == 1 else [lambda x: x.reshape((*x.shape[: x.ndim - rank], -1))]
        if encoding["op"] == "one_hot":
            return [*steps, _one_hot(encoding["sizes"])]
        if not is_float32:
            steps.append(_TO_FLOAT32)
        if encoding["op"] == "pixels":
            steps.append(lambda x: x / 255)
        return steps

    @property
    def steps(self) -> list[Step]:
        """The whole path of an input that stacks no frames."""
        return self._stages[0] + self._encode

    def wrap(self, x: Array, state: list[Array]) -> Array:
        """The observation as the model was given it. Updates the frames in ``state``."""
        x = run(self._stages[0], x)
        for stack, stage in zip(self._stacks, self._stages[1:], strict=True):
            axis, size = stack["axis"], x.shape[stack["axis"]]
            x = np.concatenate((state[stack["state"]], x), axis)
            state[stack["state"]] = x[..., size:] if axis == -1 else x[:, size:]
            x = run(stage, x)
        return x

    def __call__(self, x: Array, state: list[Array]) -> Array:
        """The flat float32 features."""
        return run(self._encode, self.wrap(x, state))
