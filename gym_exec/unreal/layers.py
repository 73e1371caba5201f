"""The engine's layers as plain data: the fields that each one stores, and the sizes that they imply."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gym_exec._arrays import Array
from gym_exec.errors import DataError

MAX_WIDTH = 1 << 24
COUNT, CHILD = "count", "child"


class Field(NamedTuple):
    name: str
    #: ``COUNT``, ``CHILD`` or a NumPy dtype.
    type: str
    #: The earlier fields that give its shape; none for a single value or child.
    shape: tuple[str, ...] = ()


def _counts(*names: str) -> list[Field]:
    return [Field(name, COUNT) for name in names]


def _vectors(length: str, *names: str, dtype: str = "<f4") -> list[Field]:
    return [Field(name, dtype, (length,)) for name in names]


def _children(*names: str) -> list[Field]:
    return [Field(name, CHILD) for name in names]


def _child_lists(*names: str) -> list[Field]:
    return [Field(name, CHILD, ("k",)) for name in names]


_N, _IN_OUT = _counts("n"), _counts("inputs", "outputs")
_SCALING = _N + _vectors("n", "mean", "scale")
_LINEAR = [*_IN_OUT, *_vectors("outputs", "bias"), Field("weight", "<f4", ("inputs", "outputs"))]
_SPLITS = _vectors("k", "input_sizes", "output_sizes", dtype="<u4")
_ATTENTION = _counts("value_size", "attention_size", "heads")

#: In the order of their ids, which start at 1.
FIELDS: dict[str, list[Field]] = {
    "Sequence": _counts("k") + _child_lists("layers"),
    "Normalize": _SCALING,
    "Denormalize": _SCALING,
    "Linear": _LINEAR,
    "CompressedLinear": [
        *_IN_OUT,
        *_vectors("inputs", "offset", "scale"),
        *_vectors("outputs", "bias"),
        Field("levels", "<u2", ("inputs", "outputs")),
    ],
    "MultiLinear": [
        *_counts("blocks", "inputs", "outputs"),
        Field("bias", "<f4", ("blocks", "outputs")),
        Field("weight", "<f4", ("blocks", "inputs", "outputs")),
    ],
    "ReLU": _N,
    "ELU": _N,
    "TanH": _N,
    "PReLU": _N + _vectors("n", "slope"),
    "MemoryCell": _counts("inputs", "outputs", "memory")
    + _children("remember", "passthrough", "update", "from_input", "from_memory"),
    "Copy": _N,
    "Concat": _counts("k") + _SPLITS + _child_lists("layers"),
    "Array": _counts("n") + _IN_OUT + _children("element"),
    "AggregateSet": _counts("n") + _IN_OUT + _ATTENTION + _children("element", "query", "key", "value"),
    "AggregateOrExclusive": _counts("k", "encoding_size") + _SPLITS + _child_lists("layers", "encoders"),
    "AggregateOrInclusive": _counts("k") + _ATTENTION + _SPLITS + _child_lists("layers", "queries", "keys", "values"),
    "Clamp": _N + _vectors("n", "low", "high"),
    "SparseMixtureOfExperts": _IN_OUT + _children("gate") + _counts("k") + _child_lists("experts"),
    "GELU": _N,
    "LayerNorm": [*_N, *_vectors("n", "offset", "scale"), Field("epsilon", "<f4")],
    "LipschiztLinear": _LINEAR,  # The engine's spelling.
    "Tile": _counts("inputs", "repeats"),
    "Spread": _counts("k", "inputs") + _vectors("k", "output_sizes", dtype="<u4") + _child_lists("layers"),
    "Slice": _counts("inputs", "offset", "size"),
    "Residual": _N + _children("layer"),
    "FiLM": _counts("prefix_in", "prefix_out", "condition_in", "condition_out", "postfix_in", "postfix_out")
    + _children("prefix", "condition", "postfix"),
    "GRUCell": _counts("inputs", "memory") + _children("reset", "update", "candidate"),
    "Conv1d": [
        *_counts("length", "inputs", "outputs", "kernel", "padding", "mode"),
        Field("weight", "<f4", ("outputs", "inputs", "kernel")),
        *_vectors("outputs", "bias"),
        *_children("layer"),
    ],
    "Conv2d": [
        *_counts("height", "width", "inputs", "outputs", "kernel", "stride", "padding", "mode"),
        Field("weight", "<f4", ("outputs", "inputs", "kernel", "kernel")),
        *_vectors("outputs", "bias"),
        *_children("layer"),
    ],
    "Softmax": _N,
}


@dataclass(repr=False, eq=False)
class Layer:
    """A node of a network's tree. ``fields`` holds its counts, its NumPy arrays and its children, by name."""

    kind: str
    fields: dict[str, Any]
    input_size: int
    output_size: int

    def children(self) -> list["Layer"]:
        found: list[Layer] = []
        for field in FIELDS[self.kind]:
            if field.type == CHILD:
                found += self.fields[field.name] if field.shape else [self.fields[field.name]]
        return found

    def walk(self) -> Iterator["Layer"]:
        """This layer and all below it, in the order in which they are stored."""
        yield self
        for child in self.children():
            yield from child.walk()

    def __repr__(self) -> str:
        inside = ", ".join(map(repr, self.children()))
        return f"{self.kind}({self.input_size}>{self.output_size}{': ' if inside else ''}{inside})"


# A layer's input size, its output size, and the same two for each of its children.
_Sizes = tuple[int, int, list[tuple[int, int]]]


def _sequence(layers: list[Layer], **_: Any) -> _Sizes:
    if not layers:
        raise DataError("a Sequence has no layers")
    inputs = [layers[0].input_size, *(layer.output_size for layer in layers)]
    return inputs[0], inputs[-1], list(pairwise(inputs))


def _cell(inputs: int, outputs: int, memory: int, **_: Any) -> _Sizes:
    both = inputs + memory
    gates = [(both, memory), (both, outputs)]
    return both, outputs + memory, [*gates, *gates, (memory, outputs)]


def _pairs(input_sizes: Array, output_sizes: Array) -> list[tuple[int, int]]:
    return list(zip(input_sizes.tolist(), output_sizes.tolist(), strict=True))


def _concat(input_sizes: Array, output_sizes: Array, **_: Any) -> _Sizes:
    return sum(input_sizes.tolist()), sum(output_sizes.tolist()), _pairs(input_sizes, output_sizes)


def _attention(sizes: list[int], value_size: int, attention_size: int, heads: int, **_: Any) -> list[tuple[int, int]]:
    return [(size, heads * width) for width in (attention_size, attention_size, value_size) for size in sizes]


def _set(n: int, inputs: int, outputs: int, **rest: Any) -> _Sizes:
    children = [(inputs, outputs), *_attention([outputs], **rest)]
    return n * (inputs + 1), rest["heads"] * rest["value_size"] + 1, children


def _or_exclusive(k: int, encoding_size: int, input_sizes: Array, output_sizes: Array, **_: Any) -> _Sizes:
    encoders = [(size, encoding_size) for size in output_sizes.tolist()]
    return int(input_sizes.max(initial=0)) + k, encoding_size + k, _pairs(input_sizes, output_sizes) + encoders


def _or_inclusive(k: int, input_sizes: Array, output_sizes: Array, **rest: Any) -> _Sizes:
    children = _pairs(input_sizes, output_sizes) + _attention(output_sizes.tolist(), **rest)
    return sum(input_sizes.tolist()) + k, rest["heads"] * rest["value_size"] + k, children


def _spread(inputs: int, output_sizes: Array, **_: Any) -> _Sizes:
    return inputs, sum(output_sizes.tolist()), [(inputs, size) for size in output_sizes.tolist()]


def _experts(inputs: int, outputs: int, k: int, **_: Any) -> _Sizes:
    gate, expert = (inputs, k), (inputs, outputs)
    return inputs, outputs, [gate] + k * [expert]


def _slice(inputs: int, offset: int, size: int) -> _Sizes:
    if offset + size > inputs:
        raise DataError(f"a Slice takes {size} values from position {offset} of only {inputs}")
    return inputs, size, []


def _film(**fields: Any) -> _Sizes:
    parts = [(fields[f"{part}_in"], fields[f"{part}_out"]) for part in ("prefix", "condition", "postfix")]
    (own, modulated), (condition, modulation), (after, outputs) = parts
    if (modulation, after) != (2 * modulated, modulated):
        raise DataError(f"a FiLM has {modulated} values, {modulation} to modulate them, and {after} after that")
    return own + condition, outputs, parts


def convolved_size(sides: Sequence[int], kernel: int, stride: int, padding: int) -> int:
    """The values in one channel of a convolution's output."""
    if min(*sides, kernel, stride) < 1 or kernel > min(sides) + 2 * padding:
        raise DataError(f"a kernel of {kernel} with stride {stride} and padding {padding} does not fit {list(sides)}")
    return math.prod((side + 2 * padding - kernel) // stride + 1 for side in sides)


def _convolution(layer: Layer, inputs: int, outputs: int, mode: int, stride: int = 1, **rest: Any) -> _Sizes:
    sides = [rest[name] for name in ("length", "height", "width") if name in rest]
    if mode > (1 if len(sides) == 1 else 0):
        raise DataError(f"a Conv{len(sides)}d has the unknown padding mode {mode}")
    size = outputs * convolved_size(sides, rest["kernel"], stride, rest["padding"])
    return layer.input_size, size, [(layer.input_size, inputs * math.prod(sides))]


def _elementwise(n: int, **_: Any) -> _Sizes:
    return n, n, []


def _linear(inputs: int, outputs: int, blocks: int = 1, **_: Any) -> _Sizes:
    return blocks * inputs, blocks * outputs, []


_SIZES: dict[str, Callable[..., _Sizes]] = {
    **dict.fromkeys(("Normalize", "Denormalize", "Clamp", "LayerNorm", "Copy"), _elementwise),
    **dict.fromkeys(("ReLU", "ELU", "TanH", "PReLU", "GELU", "Softmax"), _elementwise),
    **dict.fromkeys(("Linear", "CompressedLinear", "MultiLinear", "LipschiztLinear"), _linear),
    "Sequence": _sequence,
    "MemoryCell": _cell,
    "Concat": _concat,
    "Array": lambda n, inputs, outputs, **_: (n * inputs, n * outputs, [(inputs, outputs)]),
    "AggregateSet": _set,
    "AggregateOrExclusive": _or_exclusive,
    "AggregateOrInclusive": _or_inclusive,
    "SparseMixtureOfExperts": _experts,
    "Tile": lambda inputs, repeats: (inputs, inputs * repeats, []),
    "Spread": _spread,
    "Slice": _slice,
    "Residual": lambda n, **_: (n, n, [(n, n)]),
    "FiLM": _film,
    "GRUCell": lambda inputs, memory, **_: (inputs + memory, 2 * memory, 3 * [(inputs + memory, memory)]),
    **dict.fromkeys(("Conv1d", "Conv2d"), _convolution),
}


def make_layer(kind: str, **fields: Any) -> Layer:
    """A layer whose children fit it and whose numbers are usable. The error's message is a clause."""
    inputs, outputs, expected = _SIZES[kind](**fields)
    if max(inputs, outputs) > MAX_WIDTH:
        raise DataError(f"a {kind} has {inputs:,} inputs and {outputs:,} outputs, over the limit of {MAX_WIDTH:,}")
    layer = Layer(kind, fields, inputs, outputs)
    for child, sizes in zip(layer.children(), expected, strict=True):
        if (child.input_size, child.output_size) != sizes:
            raise DataError(
                f"a {kind} needs a child from {sizes[0]} to {sizes[1]} values, but has a {child.kind} from "
                f"{child.input_size} to {child.output_size}"
            )
    for field in FIELDS[kind]:
        if field.type == "<f4":
            values = fields[field.name]
            if (np.isnan(values) if kind == "Clamp" else ~np.isfinite(values)).any():
                raise DataError(f"the {field.name} of a {kind} holds NaN or infinity")
    return layer
