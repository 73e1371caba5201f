"""Give a user's ONNX graph the inputs and the output that ``policy.onnx`` must have."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_exec._arguments import one_of
from gym_exec._json import Json
from gym_exec.errors import DataError, MissingExtraError
from gym_exec.snapshots.codec import choice_slices
from gym_exec.snapshots.errors import ExportError

_THEIRS = "source/"  # before each of the user's names, so that none meets one of ours
_LEAST_OPSET = 12


def adapted_graph(
    source: str | os.PathLike[str] | bytes,
    observation_space: spaces.Space[Any],
    action_space: spaces.Space[Any],
    head: Json,
    output: str | None,
    masks: bool,
) -> bytes:
    try:
        import onnx
    except ImportError as error:
        raise MissingExtraError("Reading an ONNX graph needs onnx: pip install onnx onnxruntime") from error
    graph = _Graph(onnx, source)
    _feed_observation(graph, observation_space)
    if output is None and len(graph.outputs) != 1:
        raise ExportError(f"The graph has the outputs {', '.join(graph.outputs)}. Name the action's with output=.")
    name = next(iter(graph.outputs)) if output is None else one_of("output", output, graph.outputs)
    values, are_scores = _THEIRS + name, graph.outputs[name].kind == "f"
    if masks and not are_scores:
        raise ExportError(f"masks=True needs a score for each choice, but the output {name!r} is the choice itself.")
    if isinstance(action_space, spaces.Box):
        values = _bounded(graph, graph.shaped(graph.cast(values, np.float32), action_space.shape), action_space, head)
    elif are_scores and head["type"] == "choice":
        values = _chosen(graph, graph.cast(values, np.float32), head["sizes"], masks)
    elif are_scores:
        values = graph.node("Greater", graph.cast(values, np.float32), np.float32(0))
    return graph.finished(values, action_space)


def _feed_observation(graph: "_Graph", space: spaces.Space[Any]) -> None:
    found = f"The graph has the inputs {', '.join(graph.inputs) or 'none'}"
    if isinstance(space, spaces.Dict):
        if graph.inputs.keys() != space.keys():
            raise ExportError(f"{found}, and needs one for each key of the observation ({', '.join(space)}).")
        for name in graph.inputs:
            graph.feed(name, f"observation.{name}", space[name])
    elif len(graph.inputs) == 1:
        graph.feed(next(iter(graph.inputs)), "observation", space)
    else:
        raise ExportError(f"{found}, and needs one, for the observation.")


def _bounded(graph: "_Graph", values: str, space: spaces.Box, head: Json) -> str:
    low, high = space.low.astype(np.float32), space.high.astype(np.float32)
    if head["tanh"]:
        values = graph.node("Add", graph.node("Mul", graph.node("Tanh", values), (high - low) / 2), (high + low) / 2)
    return graph.node("Min", graph.node("Max", values, low), high)


def _chosen(graph: "_Graph", scores: str, sizes: list[int], masks: bool) -> str:
    scores = graph.shaped(scores, [sum(sizes)])
    if masks:
        allowed = graph.new_input("action_masks", bool, [sum(sizes)])
        scores = graph.node("Where", allowed, scores, np.float32(-np.inf))
    ends = [(np.array([part.start]), np.array([part.stop])) for part in choice_slices(sizes)]
    parts = [graph.node("Slice", scores, start, stop, np.array([1])) for start, stop in ends]
    return graph.node("Concat", *(graph.node("ArgMax", part, axis=1) for part in parts), axis=1)


class _Graph:
    """The user's graph, to which nodes are added at both ends.

    Attributes:
        inputs: The dtype of each of its own inputs, by name.
        outputs: The same for its outputs.
    """

    def __init__(self, onnx: Any, source: str | os.PathLike[str] | bytes) -> None:
        self._onnx = onnx
        name = "The model" if isinstance(source, bytes) else str(source)
        try:
            model = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(Path(source).expanduser())
            onnx.checker.check_model(model)
            constants = {tensor.name for tensor in model.graph.initializer}
            self.inputs = {item.name: self._dtype(item) for item in model.graph.input if item.name not in constants}
            self.outputs = {item.name: self._dtype(item) for item in model.graph.output}
            opset = max(item.version for item in model.opset_import if item.domain in ("", "ai.onnx"))
            if opset < _LEAST_OPSET:
                model = onnx.version_converter.convert_version(model, _LEAST_OPSET)
        except Exception as error:  # from the file system, protobuf or the checker
            raise DataError(f"{name}: cannot be read as an ONNX model ({error!s:.300}).") from error
        model.ir_version = max(model.ir_version, 4)  # before it, every constant had to be listed as an input
        self._model = onnx.compose.add_prefix(model, _THEIRS)
        self._graph, self._count = self._model.graph, 0
        for declared in (self._graph.input, self._graph.output, self._graph.value_info):
            del declared[:]  # They may fix the size of the batch.

    def _dtype(self, item: Any) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(self._onnx.helper.tensor_dtype_to_np_dtype(item.type.tensor_type.elem_type))
        return dtype

    def _code(self, dtype: Any) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _declared(self, name: str, dtype: Any, shape: Sequence[int] | None) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._code(dtype), ["batch", *map(int, shape or ())])

    def new_input(self, name: str, dtype: Any, shape: Sequence[int] | None) -> str:
        self._graph.input.append(self._declared(name, dtype, shape))
        return name

    def feed(self, theirs: str, ours: str, space: spaces.Space[Any]) -> None:
        self.new_input(ours, space.dtype, space.shape)
        cast = self._onnx.helper.make_node("Cast", [ours], [_THEIRS + theirs], to=self._code(self.inputs[theirs]))
        self._graph.node.insert(0, cast)

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return the name of its result. An input is such a name, or a constant."""
        self._count += 1
        result, names = f"head/{self._count}", []
        for place, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{result}/{place}")
            if not isinstance(value, str):
                self._graph.initializer.append(self._onnx.numpy_helper.from_array(np.asarray(value), names[-1]))
        self._graph.node.append(self._onnx.helper.make_node(operator, names, [result], **attributes))
        return result

    def cast(self, values: str, dtype: Any) -> str:
        return self.node("Cast", values, to=self._code(dtype))

    def shaped(self, values: str, shape: Sequence[int] | None) -> str:
        return self.node("Reshape", values, np.array([0, *(shape or ())], np.int64))  # 0 keeps the batch's size

    def finished(self, action: str, space: spaces.Space[Any]) -> bytes:
        action = self.cast(self.shaped(action, space.shape), space.dtype)
        self._graph.node.append(self._onnx.helper.make_node("Identity", [action], ["action"]))
        self._graph.output.append(self._declared("action", space.dtype, space.shape))
        return bytes(self._model.SerializeToString())
