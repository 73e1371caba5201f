"""The engine's layers as torch modules. Each works on the last axis, under any number of batch axes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gym_exec.errors import DataError
from gym_exec.unreal.layers import CHILD, FIELDS, Array, Layer

_Network = TypeVar("_Network")
_FIXED = ("low", "high", "epsilon")
_TOP_LEVEL = np.iinfo(np.uint16).max


def _to_numpy(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float32).numpy().copy()


class LayerModule(nn.Module):
    """A layer's fields as attributes: its floats are parameters, in the engine's layout, and its children modules."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self._source = layer
        for name, kind, shape in FIELDS[layer.kind]:
            value = layer.fields[name]
            if kind == CHILD:
                setattr(self, name, nn.ModuleList(map(_build, value)) if shape else _build(value))
            elif kind == "<f4" and name in _FIXED:
                self.register_buffer(name, torch.tensor(value, dtype=torch.float32))
            elif kind == "<f4":
                setattr(self, name, nn.Parameter(torch.tensor(value, dtype=torch.float32)))
            else:
                setattr(self, name, value.tolist() if shape else value)

    def forward(self, x: Tensor) -> Tensor:
        return _ARITHMETIC[self._source.kind](self, x)

    def extra_repr(self) -> str:
        return f"{self._source.kind}, {self._source.input_size} to {self._source.output_size}"

    def to_layer(self) -> Layer:
        fields = dict(self._source.fields)
        for name, kind, shape in FIELDS[self._source.kind]:
            value = getattr(self, name)
            if kind == CHILD:
                fields[name] = [child.to_layer() for child in value] if shape else value.to_layer()
            elif kind == "<f4":
                fields[name] = _to_numpy(value)
        return replace(self._source, fields=fields)


class _CompressedLinear(LayerModule):
    """Trains at full precision, and rounds to 16 bits on the way out."""

    def __init__(self, layer: Layer) -> None:
        nn.Module.__init__(self)
        self._source = layer
        self.weight = nn.Parameter(torch.tensor(self._stored_weight()))
        self.bias = nn.Parameter(torch.tensor(layer.fields["bias"]))

    def _stored_weight(self) -> Any:
        fields = self._source.fields
        return fields["levels"] * fields["scale"][:, None] + fields["offset"][:, None]

    def to_layer(self) -> Layer:
        fields, weight = {**self._source.fields, "bias": _to_numpy(self.bias)}, _to_numpy(self.weight)
        if not np.array_equal(weight, self._stored_weight()):
            offset, scale = weight.min(1), np.ptp(weight, axis=1) / np.float32(_TOP_LEVEL)
            levels = np.nan_to_num((weight - offset[:, None]) / np.where(scale > 0, scale, 1)[:, None])
            fields |= {"offset": offset, "scale": scale, "levels": levels.round().clip(0, _TOP_LEVEL).astype("<u2")}
        return replace(self._source, fields=fields)


def _build(layer: Layer) -> LayerModule:
    return _CompressedLinear(layer) if layer.kind == "CompressedLinear" else LayerModule(layer)


def _linear(layer: Any, x: Tensor) -> Tensor:
    return functional.linear(x, layer.weight.T, layer.bias)


def _multi_linear(layer: Any, x: Tensor) -> Any:
    blocks = torch.unflatten(x, -1, (layer.blocks, layer.inputs))
    return (torch.einsum("...bi,bio->...bo", blocks, layer.weight) + layer.bias).flatten(-2)


def _sequence(layer: Any, x: Tensor) -> Tensor:
    for child in layer.layers:
        x = child(x)
    return x


def _concat(layer: Any, x: Tensor) -> Tensor:
    if not layer.k:
        return x
    return torch.cat(
        [child(part) for child, part in zip(layer.layers, torch.split(x, layer.input_sizes, -1), strict=True)], -1
    )


def _memory_cell(cell: Any, z: Tensor) -> Tensor:
    memory = torch.lerp(z[..., cell.inputs :], cell.update(z).tanh(), cell.remember(z).sigmoid())
    output = torch.lerp(cell.from_memory(memory).tanh(), cell.from_input(z).tanh(), cell.passthrough(z).sigmoid())
    return torch.cat([output, memory], -1)


def _set(layer: Any, x: Tensor) -> Tensor:
    slots, flags = torch.split(x, [layer.n * layer.inputs, layer.n], -1)
    present = flags != 0
    elements = layer.element(torch.unflatten(slots, -1, (layer.n, layer.inputs)))
    products = (layer.query(elements) * layer.key(elements)).unflatten(-1, (layer.heads, layer.attention_size))
    scores = (products.sum(-1) / math.sqrt(max(layer.attention_size, 1))).masked_fill(~present[..., None], -math.inf)
    # The engine adds its 1 after subtracting the top score, so this is not a softmax with one more entry.
    top = functional.pad(scores, (0, 0, 0, 1)).amax(-2, keepdim=True)
    weights = (scores - top).exp()
    weights = weights / (1 + weights.sum(-2, keepdim=True))
    values = layer.value(elements).unflatten(-1, (layer.heads, layer.value_size))
    share = present.to(x.dtype).sum(-1, keepdim=True) / max(layer.n, 1)
    return torch.cat([(weights[..., None] * values).sum(-3).flatten(-2), share], -1)


def _or_exclusive(layer: Any, x: Tensor) -> Tensor:
    chosen = x[..., x.shape[-1] - layer.k :]
    encoded = x.new_zeros((*x.shape[:-1], layer.encoding_size))
    for index, (child, encoder) in enumerate(zip(layer.layers, layer.encoders, strict=True)):
        encoded = torch.where(
            chosen[..., index, None] != 0, encoder(child(x[..., : layer.input_sizes[index]])), encoded
        )
    return torch.cat([encoded, chosen], -1)


def _experts(layer: Any, x: Tensor) -> Tensor:
    scores = layer.gate(x)
    best = scores.topk(min(2, layer.k), -1)
    weights = torch.zeros_like(scores).scatter(-1, best.indices, best.values.softmax(-1))
    nothing = x.new_zeros((*x.shape[:-1], layer.outputs))
    return sum((weights[..., index, None] * expert(x) for index, expert in enumerate(layer.experts)), nothing)


def _layer_norm(layer: Any, x: Tensor) -> Any:
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + layer.epsilon).sqrt() * layer.scale + layer.offset


_ARITHMETIC: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "Sequence": _sequence,
    "Normalize": lambda layer, x: (x - layer.mean) / layer.scale,
    "Denormalize": lambda layer, x: torch.addcmul(layer.mean, x, layer.scale),
    "Linear": _linear,
    "CompressedLinear": _linear,
    "MultiLinear": _multi_linear,
    "ReLU": lambda _, x: x.relu(),
    "ELU": lambda _, x: functional.elu(x),
    "TanH": lambda _, x: x.tanh(),
    "PReLU": lambda layer, x: torch.where(x > 0, x, layer.slope * x),
    "MemoryCell": _memory_cell,
    "Copy": lambda _, x: x,
    "Concat": _concat,
    "Array": lambda layer, x: layer.element(torch.unflatten(x, -1, (layer.n, layer.inputs))).flatten(-2),
    "AggregateSet": _set,
    "AggregateOrExclusive": _or_exclusive,
    "Clamp": lambda layer, x: x.clamp(layer.low, layer.high),
    "SparseMixtureOfExperts": _experts,
    "GELU": lambda _, x: x * (1.702 * x).sigmoid(),
    "LayerNorm": _layer_norm,
}


class NetworkModule(nn.Module, Generic[_Network]):
    """A network as a torch module. Made by ``Network.to_torch``."""

    def __init__(self, root: Layer, as_network: Callable[[Layer], _Network]) -> None:
        super().__init__()
        if unknown := sorted({layer.kind for layer in root.walk()} - set(_ARITHMETIC)):
            raise DataError(
                f"The network cannot be trained: the engine's arithmetic for {', '.join(unknown)} is not established, "
                "and a wrong guess would train a policy that the game does not run. Build it without such layers"
                + (" (this one encodes inclusive-union observations)." if unknown == ["AggregateOrInclusive"] else ".")
            )
        self.root = _build(root)
        self._as_network = as_network

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.root(x)
        return output

    def to_network(self) -> _Network:
        """The network with this module's present weights."""
        return self._as_network(self.root.to_layer())
