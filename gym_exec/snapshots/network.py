"""A policy in NumPy: the preprocessing of its inputs, its layers, and the head that gives an action.

Each layer works on the last axis, so one observation needs no batch axis. For a small network the time goes into
calls, not arithmetic. A layer is therefore compiled to a list of steps that are, where possible, NumPy's own functions
with their constants bound: no Python frame runs between them.
"""

from collections.abc import Callable, Iterable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.snapshots.codec import choice_slices

Step = Callable[[Array], Any]

_CACHE_LINE = 64
_HALF = np.array(0.5, np.float32)
_ZERO = np.array(0.0, np.float32)

_TO_FLOAT32 = methodcaller("astype", np.float32)


def run(steps: Iterable[Step], x: Array) -> Array:
    for step in steps:
        x = step(x)
    return x


def clip_steps(low: Array, high: Array) -> list[Step]:
    return [partial(np.maximum, low), partial(np.minimum, high)]


def sigmoid(x: Array) -> Any:
    return np.tanh(x * _HALF) * _HALF + _HALF  # cannot overflow, unlike 1 / (1 + exp(-x))


def _aligned(matrix: Array) -> Array:
    """A copy that starts on a cache line, which NumPy does not promise. A large product is a fifth faster for it."""
    memory = np.empty(matrix.nbytes + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    copy = memory[start : start + matrix.nbytes].view(matrix.dtype).reshape(matrix.shape)
    copy[...] = matrix
    return copy


def _gelu(x: Array) -> Any:
    # NumPy has no erf. This is formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
    z = np.abs(x, dtype=np.float64) * 0.5**0.5
    t = 1 / (1 + 0.3275911 * z)
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return (0.5 * (x + np.abs(x) * (1 - series * np.exp(-z * z)))).astype(np.float32)


def _elu(alpha: float, scale: float, x: Array) -> Any:
    return scale * (np.maximum(x, _ZERO) + alpha * np.expm1(np.minimum(x, _ZERO)))


def _layer_norm(epsilon: float, x: Array) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + epsilon)


_COMPILERS: dict[str, Callable[[Json], list[Step]]] = {
    "linear": lambda layer: [methodcaller("dot", _aligned(layer["weight"].T)), partial(np.add, layer["bias"])],
    "affine": lambda layer: [partial(np.multiply, layer["weight"]), partial(np.add, layer["bias"])],
    "layer_norm": lambda layer: [partial(_layer_norm, layer["epsilon"])],
    "clip": lambda layer: clip_steps(np.array(layer["low"], np.float32), np.array(layer["high"], np.float32)),
    "relu": lambda _: [partial(np.maximum, _ZERO)],
    "leaky_relu": lambda layer: [lambda x: np.where(x > 0, x, x * layer["slope"])],
    "elu": lambda layer: [partial(_elu, layer["alpha"], layer["scale"])],
    "tanh": lambda _: [np.tanh],
    "sigmoid": lambda _: [sigmoid],
    "silu": lambda _: [lambda x: x * sigmoid(x)],
    "softplus": lambda _: [partial(np.logaddexp, _ZERO)],
    "softsign": lambda _: [lambda x: x / (1 + np.abs(x))],
    "mish": lambda _: [lambda x: x * np.tanh(np.logaddexp(_ZERO, x))],
    "gelu": lambda _: [_gelu],
    "gelu_tanh": lambda _: [lambda x: x * sigmoid(2 * (2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x))],
}


def compile_layers(layers: Iterable[Json]) -> list[Step]:
    return [step for layer in layers for step in _COMPILERS[layer["op"]](layer)]


class Lstm:
    """One time step of a stacked LSTM. States are ``(layers, batch, size)``, as in torch."""

    def __init__(self, layers: list[Json]) -> None:
        self._layers = []
        for layer in layers:
            # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2. With the halving folded into the weights, and the three sigmoid
            # gates side by side, one tanh serves all four gates.
            table = np.column_stack([layer["input_weight"], layer["hidden_weight"], layer["bias"]])
            enter, forget, candidate, leave = np.split(table, 4)
            table = np.concatenate([enter / 2, forget / 2, leave / 2, candidate]).T
            self._layers.append((_aligned(table[:-1]), table[-1].copy()))

    def __call__(self, x: Array, hidden: Array, cell: Array) -> tuple[Array, Array, Array]:
        """The output, and the new hidden and cell states."""
        new_hidden, new_cell = np.empty_like(hidden), np.empty_like(cell)
        size = hidden.shape[2]
        for index, (weight, bias) in enumerate(self._layers):
            squashed = np.tanh(np.concatenate((x, hidden[index]), 1).dot(weight) + bias)
            gates = squashed * _HALF + _HALF
            kept, added = gates[:, size : 2 * size] * cell[index], gates[:, :size] * squashed[:, 3 * size :]
            memory = np.add(kept, added, new_cell[index])
            x = np.multiply(gates[:, 2 * size : 3 * size], np.tanh(memory), new_hidden[index])
        return x, new_hidden, new_cell


def _one_hot(sizes: list[int]) -> Step:
    part = np.repeat(np.arange(len(sizes)), sizes)
    value = np.concatenate([np.arange(size) for size in sizes])
    return lambda x: (x.take(part, -1) == value).astype(np.float32)


def _compile_wrapper(step: Json) -> list[Step]:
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
                self._stages[-1] += _compile_wrapper(step)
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


class _BoxHead:
    def __init__(self, head: Json, space: spaces.Box) -> None:
        low, high = space.low.ravel(), space.high.ravel()
        self.steps: list[Step] = [np.tanh] if head["tanh"] else []
        if not head["rescale"]:
            self.steps += clip_steps(low, high)
        elif low.dtype != np.float32 or (low != -1).any() or (high != 1).any():
            one = np.ones(low.shape, np.float32)
            self.steps += [partial(np.add, one), partial(np.multiply, (high - low) / 2), partial(np.add, low)]
        if len(space.shape) != 1:
            self.steps.append(lambda action: action.reshape(action.shape[:-1] + space.shape))
        self._noise = head["noise"]
        self._log_std = compile_layers(self._noise.get("log_std", []))

    def sample(self, latent: Array, output: Array, rng: np.random.Generator) -> Array:
        match self._noise["type"]:
            case "gaussian":
                std = self._noise["std"]
            case "learned":
                std = np.exp(run(self._log_std, latent))
            case "gsde":
                std = np.sqrt(np.square(latent) @ np.square(self._noise["std"]))
            case _:
                std = 0.0
        return run(self.steps, output + std * rng.standard_normal(output.shape, np.float32))


class _ChoiceHead:
    """One choice among ``sizes[i]`` for each part of the action, from logits or action values."""

    def __init__(self, head: Json, space: spaces.Space[Any]) -> None:
        self._epsilon = head["epsilon"]
        self._parts = choice_slices(head["sizes"])
        self.steps: list[Step] = [methodcaller("argmax", -1), np.asarray] if space.shape == () else [self._choose]

    def _choose(self, logits: Array) -> Array:
        return np.array([logits[..., part].argmax(-1) for part in self._parts]).T

    def sample(self, latent: Array, output: Array, rng: np.random.Generator) -> Array:
        noise = rng.gumbel(size=output.shape)
        if self._epsilon is None:
            return run(self.steps, output + noise)  # the Gumbel-max trick: a draw from the softmax
        explores = rng.random((*output.shape[:-1], 1)) < self._epsilon
        return run(self.steps, np.where(explores, noise, output))


class _BinaryHead:
    def __init__(self) -> None:
        self.steps: list[Step] = [partial(np.less, _ZERO), _TO_FLOAT32]

    def sample(self, latent: Array, output: Array, rng: np.random.Generator) -> Array:
        return run(self.steps, output + rng.logistic(size=output.shape))


def build_head(head: Json, space: spaces.Space[Any]) -> _BoxHead | _ChoiceHead | _BinaryHead:
    """A head's ``steps`` lead from the network's output to the likeliest action. ``sample`` draws as in training."""
    if isinstance(space, spaces.Box):
        return _BoxHead(head, space)
    return _ChoiceHead(head, space) if head["type"] == "choice" else _BinaryHead()
