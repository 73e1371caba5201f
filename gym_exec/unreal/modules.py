"""The engine's layers as torch modules. Each works on the last axis, under any number of batch axes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gym_exec._arrays import Array
from gym_exec.errors import DataError
from gym_exec.unreal.layers import CHILD, FIELDS, Layer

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

    @property
    def kind(self) -> str:
        return self._source.kind

    @property
    def input_size(self) -> int:
        return self._source.input_size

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
    parts = torch.split(x, layer.input_sizes, -1)
    return torch.cat([child(part) for child, part in zip(layer.layers, parts, strict=True)], -1)


def _memory_cell(cell: Any, z: Tensor) -> Tensor:
    memory = torch.lerp(z[..., cell.inputs :], cell.update(z).tanh(), cell.remember(z).sigmoid())
    output = torch.lerp(cell.from_memory(memory).tanh(), cell.from_input(z).tanh(), cell.passthrough(z).sigmoid())
    return torch.cat([output, memory], -1)


def _gru_cell(cell: Any, z: Tensor) -> Tensor:
    # Unlike PyTorch's, it resets the memory before the candidate's weights, and its update gate favours the candidate.
    x, memory = torch.split(z, [cell.inputs, cell.memory], -1)
    candidate = cell.candidate(torch.cat([x, cell.reset(z).sigmoid() * memory], -1)).tanh()
    memory = torch.lerp(memory, candidate, cell.update(z).sigmoid())
    return torch.cat([memory, memory], -1)


def _attend(layer: Any, products: Tensor, values: Tensor, present: Tensor) -> Tensor:
    """The weighted values, head by head. The arguments have a row for each element; ``products`` is query times key."""
    products = torch.unflatten(products, -1, (layer.heads, layer.attention_size))
    scores = (products.sum(-1) / math.sqrt(max(layer.attention_size, 1))).masked_fill(~present[..., None], -math.inf)
    # The engine adds its 1 after subtracting the top score, so this is not a softmax with one more entry.
    top = functional.pad(scores, (0, 0, 0, 1)).amax(-2, keepdim=True)
    weights = (scores - top).exp()
    weights = weights / (1 + weights.sum(-2, keepdim=True))
    return (weights[..., None] * torch.unflatten(values, -1, (layer.heads, layer.value_size))).sum(-3).flatten(-2)


def _set(layer: Any, x: Tensor) -> Tensor:
    slots, flags = torch.split(x, [layer.n * layer.inputs, layer.n], -1)
    present = flags != 0
    elements = layer.element(torch.unflatten(slots, -1, (layer.n, layer.inputs)))
    attended = _attend(layer, layer.query(elements) * layer.key(elements), layer.value(elements), present)
    return torch.cat([attended, present.to(x.dtype).sum(-1, keepdim=True) / max(layer.n, 1)], -1)


def _or_inclusive(layer: Any, x: Tensor) -> Tensor:
    if not layer.k:
        return x.new_zeros((*x.shape[:-1], layer.heads * layer.value_size))
    *parts, flags = torch.split(x, [*layer.input_sizes, layer.k], -1)
    elements = [child(part) for child, part in zip(layer.layers, parts, strict=True)]
    queries, keys, values = (
        torch.stack([child(element) for child, element in zip(children, elements, strict=True)], -2)
        for children in (layer.queries, layer.keys, layer.values)
    )
    return torch.cat([_attend(layer, queries * keys, values, flags != 0), flags], -1)


def _or_exclusive(layer: Any, x: Tensor) -> Tensor:
    chosen = x[..., x.shape[-1] - layer.k :]
    encoded = x.new_zeros((*x.shape[:-1], layer.encoding_size))
    for index, (child, encoder) in enumerate(zip(layer.layers, layer.encoders, strict=True)):
        own = encoder(child(x[..., : layer.input_sizes[index]]))
        encoded = torch.where(chosen[..., index, None] != 0, own, encoded)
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


def _film(layer: Any, x: Tensor) -> Any:
    own, condition = torch.split(x, [layer.prefix_in, layer.condition_in], -1)
    scale, shift = torch.split(layer.condition(condition), [layer.prefix_out] * 2, -1)
    return layer.postfix(layer.prefix(own) * scale + shift)


def _conv_1d(layer: Any, x: Tensor) -> Tensor:
    signal, padding = layer.layer(x).reshape(-1, layer.inputs, layer.length), layer.padding
    if layer.mode:  # wraps around
        positions = torch.arange(-padding, layer.length + padding, device=x.device) % layer.length
        signal, padding = signal[..., positions], 0
    return functional.conv1d(signal, layer.weight, layer.bias, padding=padding).reshape(*x.shape[:-1], -1)


def _conv_2d(layer: Any, x: Tensor) -> Tensor:
    image = layer.layer(x).reshape(-1, layer.inputs, layer.height, layer.width)
    return functional.conv2d(image, layer.weight, layer.bias, layer.stride, layer.padding).reshape(*x.shape[:-1], -1)


def _softmax(_: Any, x: Tensor) -> Tensor:
    powers = (x - functional.pad(x, (0, 1)).amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True).clamp(min=1e-8)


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
    "AggregateOrInclusive": _or_inclusive,
    "Clamp": lambda layer, x: x.clamp(layer.low, layer.high),
    "SparseMixtureOfExperts": _experts,
    "GELU": lambda _, x: x * (1.702 * x).sigmoid(),
    "LayerNorm": _layer_norm,
    "LipschiztLinear": _linear,
    "Spread": lambda layer, x: torch.cat([x[..., :0], *(child(x) for child in layer.layers)], -1),
    "Slice": lambda layer, x: x[..., layer.offset : layer.offset + layer.size],
    "Residual": lambda layer, x: x + layer.layer(x),
    "FiLM": _film,
    "GRUCell": _gru_cell,
    "Conv1d": _conv_1d,
    "Conv2d": _conv_2d,
    "Softmax": _softmax,
}


class NetworkModule(nn.Module, Generic[_Network]):
    """A network as a torch module. Made by ``Network.to_torch``."""

    def __init__(self, root: Layer, as_network: Callable[[Layer], _Network]) -> None:
        super().__init__()
        if unknown := sorted({layer.kind for layer in root.walk()} - set(_ARITHMETIC)):
            raise DataError(
                f"The network cannot be trained: the engine's arithmetic for {', '.join(unknown)} is not established, "
                "and a wrong guess would train a policy that the game does not run. Build it without such layers."
            )
        self.root = _build(root)
        self._as_network = as_network

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.root(x)
        return output

    def to_network(self) -> _Network:
        """The network with this module's present weights."""
        return self._as_network(self.root.to_layer())
