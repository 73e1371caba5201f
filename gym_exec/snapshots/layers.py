"""Network layers in NumPy. Each works on the last axis, so one observation needs no batch axis.

For a small network the time goes into calls, not arithmetic. A layer is therefore compiled to a list of steps that
are, where possible, NumPy's own functions with their constants bound: no Python frame runs between them.
"""

from collections.abc import Callable, Iterable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from gym_exec._arrays import Array
from gym_exec._json import Json

Step = Callable[[Array], Any]

_CACHE_LINE = 64
_HALF = np.array(0.5, np.float32)
_ZERO = np.array(0.0, np.float32)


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
