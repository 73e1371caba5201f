"""Engine 5.8's automatic normalisation. The game sends raw units, and the trainer scales them inside the encoder."""

import warnings
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.running_mean_std import RunningMeanStd

from gym_exec._arrays import Array
from gym_exec.errors import DataError
from gym_exec.unreal.schema import ActionNode, Node, ObservationNode

# The layer that the engine builds for each type of node.
_ENCODERS = {
    "Continuous": "Denormalize",
    "And": "Concat",
    "Array": "Array",
    "Set": "AggregateSet",
    "OrExclusive": "AggregateOrExclusive",
    "OrInclusive": "AggregateOrInclusive",
    **dict.fromkeys(("Encoding", "Conv1d", "Conv2d"), "Sequence"),
}
_ROUNDING = 1e-6  # A deviation this small beside the mean is float32's own noise.


def _automatic(node: Node, name: str) -> Iterator[tuple[str, Node]]:
    """The nodes at or below ``node`` that ask for statistics, with their dotted names."""
    if node.type == "Continuous" and node.normalization != "Manual":
        yield name, node
    for child_name, child in zip(node.child_names, node.children, strict=True):
        yield from _automatic(child, f"{name}.{child_name}")


def _child_layers(node: Node, layer: Any) -> list[Any]:
    if node.type in ("Array", "Set"):
        return [layer.element]
    if node.type == "Encoding":
        return [layer.layers[0]]
    if node.type.startswith("Conv"):
        return [layer.layers[0].layer] if layer.layers[0].kind == node.type else []
    return list(layer.layers)


def _child_rows(node: Node, rows: Array) -> list[Array]:
    """Each child's own columns, from the rows in which that child is present."""
    widths = [child.vector_size for child in node.children]
    if node.type == "Array":
        return [rows.reshape(len(rows) * node.count, widths[0])]
    flags = rows[:, rows.shape[1] - node.count :] != 0
    if node.type == "Set":
        return [rows[:, : node.count * widths[0]].reshape(len(rows), node.count, widths[0])[flags]]
    starts = [0] * len(widths) if node.type == "OrExclusive" else accumulate(widths, initial=0)
    parts = [rows[:, start : start + width] for start, width in zip(starts, widths, strict=False)]
    return [part[flags[:, index]] for index, part in enumerate(parts)] if node.type.startswith("Or") else parts


def _scalings(node: Node, layer: Any, rows: Array, name: str) -> Iterator[tuple[str, Node, Any, Array]]:
    """Each automatic node's name, the node, its Denormalize layer, and its part of ``rows``."""
    if not any(_automatic(node, name)):
        return
    fits = (layer.kind, layer.input_size) == (_ENCODERS[node.type], node.vector_size)
    if not fits or (node.children and len(_child_layers(node, layer)) != len(node.children)):
        raise DataError(
            f"{name} cannot be normalised automatically: its encoder is a {layer.kind}, and not the engine's own for "
            f"a node of type {node.type}. Choose Manual normalisation in the game."
        )
    if not node.children:
        yield name, node, layer, rows
        return
    parts = zip(node.child_names, node.children, _child_layers(node, layer), _child_rows(node, rows), strict=True)
    for child_name, child, child_layer, child_rows in parts:
        yield from _scalings(child, child_layer, child_rows, f"{name}.{child_name}")


class Normalizer:
    """Keeps the scaling layers of ``encoder`` at the mean and deviation of all the observations so far.

    ``moments`` holds the statistics by node, and is updated in place. A layer that has been set already, but has no
    entry there, comes from earlier training and stays as it is.
    """

    def __init__(self, schema: ObservationNode, encoder: Any, moments: dict[str, RunningMeanStd]) -> None:
        self._schema, self._encoder, self._moments = schema, encoder, moments
        for name, node, layer, _ in self._scalings(np.zeros((0, schema.vector_size))):
            if node.normalization == "AutoDimensionAverage":
                raise DataError(
                    f"{name} asks for the normalisation AutoDimensionAverage, whose meaning is not established. "
                    "Choose AutoShared, AutoPerDimension or Manual in the game."
                )
            layer.requires_grad_(False)  # One step of the optimiser could be many times a small scale.
            if name not in moments and not layer.mean.any() and (layer.scale == 1).all():
                moments[name] = RunningMeanStd(0, (1 if node.normalization == "AutoShared" else node.count,))

    def are_first_values(self, observations: Array) -> bool:
        """Whether nothing has been scaled so far, and ``observations`` hold something to scale."""
        if any(moments.count for moments in self._moments.values()):
            return False
        return any(name in self._moments and rows.size for name, _, _, rows in self._scalings(observations))

    @torch.no_grad()
    def update(self, observations: Array) -> None:
        for name, _, layer, rows in self._scalings(observations):
            if name in self._moments and rows.size:
                moments = self._moments[name]
                moments.update(rows.reshape(-1, len(moments.mean)).astype(np.float64))
                deviation = np.sqrt(moments.var)
                deviation[deviation <= _ROUNDING * np.maximum(abs(moments.mean), _ROUNDING)] = 1
                layer.scale.copy_(torch.from_numpy(1 / deviation))
                layer.mean.copy_(torch.from_numpy(-moments.mean / deviation))

    def _scalings(self, rows: Array) -> Iterator[tuple[str, Node, Any, Array]]:
        return _scalings(self._schema, self._encoder, rows, "Observations")


def warn_of_automatic_actions(schema: ActionNode) -> None:
    if names := [name for name, _ in _automatic(schema, "Actions")]:
        warnings.warn(
            f"{', '.join(names)}: automatic normalisation needs recorded actions, and PPO has none. The policy starts "
            "with actions of about 1 in the game's units. For another size, choose Manual normalisation and a scale.",
            stacklevel=3,
        )
