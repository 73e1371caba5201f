"""One ONNX graph from raw observations to actions, with the state and the masks as inputs.

Stock policies do not export as they are: their distribution objects stop one of torch's exporters, and the other
silently drops RecurrentPPO's episode starts. So the graph is traced from a module of our own, around their networks.
"""

import contextlib
import importlib.util
import io
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.errors import MissingExtraError
from gym_exec.snapshots.actor import Actor
from gym_exec.snapshots.arguments import StateSlots, join_inputs
from gym_exec.snapshots.engines import onnx_input_names, onnx_output_names
from gym_exec.snapshots.errors import ExportError

_OPSET = 18


class _Graph(nn.Module):
    def __init__(self, policy: BasePolicy, actor: Actor | None, described: Json) -> None:
        super().__init__()
        self.policy, self.actor, self.described = policy, actor, described
        if actor is not None:
            self.parts = nn.ModuleList([actor.extractor, actor.body, actor.output])

    def forward(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        inputs, slots = self.described["inputs"], self.described["state"]
        observations, rest = arguments[: len(inputs)], arguments[len(inputs) :]
        state = [_cleared(value, slot, rest[len(slots)]) for slot, value in zip(slots, rest, strict=False)]
        masks = rest[-1] if self.described["mask_sizes"] else None
        seen = [self._wrap(item, x, state) for item, x in zip(inputs, observations, strict=True)]
        if self.actor is None:
            extra = {} if masks is None else {"action_masks": masks}
            action = self.policy._predict(join_inputs(self.described, seen), deterministic=True, **extra)
        else:
            encoded = [self._encode(item["encoding"], x) for item, x in zip(inputs, seen, strict=True)]
            action = self._act(self.actor, join_inputs(self.described, encoded), state, masks)
        return self._bound(action), *state

    def _constant(self, array: Array) -> Tensor:
        return torch.from_numpy(np.array(array)).to(self.policy.device)

    def _wrap(self, item: Json, x: Tensor, state: list[Tensor]) -> Tensor:
        for step in item["wrappers"]:
            if step["op"] == "normalize":
                x = ((x.double() - self._constant(step["mean"])) / self._constant(step["std"])).float()
                if step["clip"] is not None:
                    x = x.clamp(-step["clip"], step["clip"])
            elif step["op"] == "stack":
                axis = step["axis"]
                older = self.described["state"][step["state"]]["shape"][axis]
                x = torch.cat((state[step["state"]], x), axis)
                state[step["state"]] = x.narrow(axis, older // (step["frames"] - 1), older)
            else:
                x = x.permute(0, 3, 1, 2)
        return x

    def _encode(self, encoding: Json, x: Tensor) -> Tensor:
        if encoding["op"] != "one_hot":
            return x.float() / 255 if encoding["op"] == "pixels" else x.float()
        sizes = encoding["sizes"]
        x = x.long().reshape(-1, len(sizes))
        flags = [x[:, i : i + 1] == self._constant(np.arange(size)) for i, size in enumerate(sizes)]
        return torch.cat([flag.float() for flag in flags], 1)

    def _act(self, actor: Actor, observation: Any, state: list[Tensor], masks: Tensor | None) -> Tensor:
        x: Tensor = actor.extractor(observation)
        if actor.lstm is not None:
            x, (state[0], state[1]) = actor.lstm(x[None], (state[0], state[1]))
            x = x[0]
        output: Tensor = actor.output(actor.body(x))
        if actor.head["type"] == "box":
            return output.tanh() if actor.head["tanh"] else output
        if actor.head["type"] == "binary":
            return (output > 0).float()
        if masks is not None:
            output = output.masked_fill(~masks, -torch.inf)
        return torch.stack([logits.argmax(1) for logits in torch.split(output, actor.head["sizes"], 1)], 1)

    def _bound(self, action: Tensor) -> Tensor:
        space: Any = self.policy.action_space
        action = action.reshape(-1, *space.shape)
        if self.described["action_space"]["type"] != "Box":
            return action
        dtype = np.result_type(space.dtype, np.float32)
        low, high = self._constant(space.low.astype(dtype)), self._constant(space.high.astype(dtype))
        if self.policy.squash_output:
            return low + (action + 1).to(low.dtype) * ((high - low) / 2)
        return torch.minimum(torch.maximum(action.to(low.dtype), low), high)


def _cleared(value: Tensor, slot: Json, starts: Tensor) -> Tensor:
    goes_on = (~starts).reshape(-1, *[1] * (len(slot["shape"]) - slot["batch_axis"]))
    if value.is_floating_point():
        return value * goes_on.to(value.dtype)
    return (value.long() * goes_on.long()).to(value.dtype)  # onnxruntime cannot multiply every narrow integer


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    discarded = io.StringIO()
    with warnings.catch_warnings(), contextlib.redirect_stdout(discarded), contextlib.redirect_stderr(discarded):
        warnings.simplefilter("ignore")
        # A trace records one side of a branch on a tensor, and says so only by this warning.
        warnings.filterwarnings("error", "Converting a tensor", module=r"(?!torch\.)")
        yield


def _export_by_tracing(graph: _Graph, example: tuple[Tensor, ...], batch_axes: dict[str, int], **options: Any) -> bytes:
    stream: Any = io.BytesIO()
    axes = {name: {axis: "batch"} for name, axis in batch_axes.items()}
    torch.onnx.export(graph, example, stream, dynamo=False, dynamic_axes=axes, **options)
    return bytes(stream.getvalue())


def _export_by_dynamo(graph: _Graph, example: tuple[Tensor, ...], batch_axes: dict[str, int], **options: Any) -> bytes:
    shapes = (tuple({batch_axes[name]: "batch"} for name in options["input_names"]),)
    program = torch.onnx.export(graph, example, dynamo=True, dynamic_shapes=shapes, verbose=False, **options)
    assert program is not None
    return bytes(program.model_proto.SerializeToString())


def export_onnx(policy: BasePolicy, actor: Actor | None, described: Json, observations: list[Array]) -> bytes:
    """The ONNX model of a policy that is in evaluation mode. ``observations`` is a raw batch for each input."""
    if missing := [name for name in ("onnx", "onnxruntime") if importlib.util.find_spec(name) is None]:
        raise MissingExtraError(f"ONNX export needs {' and '.join(missing)}: pip install 'gym-exec[onnx]'")
    if actor is None and hasattr(policy, "lstm_actor"):
        raise ExportError("A recurrent policy with its own way to choose actions cannot be exported.")
    count, arrays = len(observations[0]), list(observations)
    if described["state"]:
        arrays += [*StateSlots(described["state"]).read(None, None, count), np.zeros(count, bool)]
    if described["mask_sizes"]:
        arrays.append(np.ones((count, sum(described["mask_sizes"])), bool))
    example = tuple(torch.as_tensor(array, device=policy.device) for array in arrays)
    names = {"input_names": onnx_input_names(described), "output_names": onnx_output_names(described)}
    batch_axes = dict.fromkeys(names["input_names"] + names["output_names"], 0)
    for slot in described["state"]:
        batch_axes[slot["name"]] = batch_axes[f"next_{slot['name']}"] = slot["batch_axis"]

    graph = _Graph(policy, actor, described).eval()
    failures = []
    # Tracing takes milliseconds and dynamo seconds, but dynamo knows more operators and will outlive the tracer.
    for export in (_export_by_tracing, _export_by_dynamo):
        try:
            with _quietly(), torch.no_grad():
                return export(graph, example, batch_axes, opset_version=_OPSET, **names)
        except Exception as error:  # the exporters, and the user's modules, raise all kinds
            failures.append(error)
    reason = str(failures[0]).strip().partition("\n")[0]
    raise ExportError(f"torch cannot export the network to ONNX ({reason:.300}).") from failures[-1]
