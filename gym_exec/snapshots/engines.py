"""The two ways to run a policy on checked arguments, and the proof that each acts as the model does."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.errors import ArgumentError, MissingExtraError
from gym_exec.snapshots.arguments import Input, StateSlots, join_inputs
from gym_exec.snapshots.errors import ExportError
from gym_exec.snapshots.network import Lstm, Preprocessor, Step, build_head, compile_layers, run

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

_FORBIDDEN = np.array(-np.inf, np.float32)
PROBES = 32
# This looks for a wrong computation. It must not trip on rounding, which on a GPU is coarse.
_TOLERANCE = 1e-3


def onnx_input_names(policy: Json) -> list[str]:
    """The inputs of ``policy.onnx``, in order."""
    names = ["observation" if item["key"] is None else f"observation.{item['key']}" for item in policy["inputs"]]
    if policy["state"]:
        names += [*(slot["name"] for slot in policy["state"]), "episode_start"]
    return [*names, "action_masks"] if policy["mask_sizes"] else names


def onnx_output_names(policy: Json) -> list[str]:
    return ["action", *(f"next_{slot['name']}" for slot in policy["state"])]


class NumpyEngine:
    """Runs the layers that the manifest lists. It keeps no buffers, so threads can share it."""

    needs_batch = False

    def __init__(self, policy: Json, inputs: list[Input], action_space: spaces.Space[Any]) -> None:
        network = policy["network"]
        self._preprocessors = [
            Preprocessor(described, item.dtype) for described, item in zip(policy["inputs"], inputs, strict=True)
        ]
        self._lstm = Lstm(network["lstm"]) if network["lstm"] else None
        self._body = compile_layers(network["body"])
        self._output = compile_layers(network["output"])
        self._head = build_head(network["head"], action_space)
        #: Everything from one input to the most likely action, where that is a straight line.
        self.direct: list[Step] | None = None
        if len(inputs) == 1 and not policy["state"]:
            self.direct = self._preprocessors[0].steps + self._body + self._output + self._head.steps

    def __call__(
        self, observations: list[Array], state: list[Array], masks: Array | None, rng: np.random.Generator | None
    ) -> Array:
        """The action, sampled if there is an ``rng``. Replaces the items of ``state`` with their next values."""
        features = [prepare(x, state) for prepare, x in zip(self._preprocessors, observations, strict=True)]
        x = features[0] if len(features) == 1 else np.concatenate(features, -1)
        if self._lstm is not None:
            x, state[0], state[1] = self._lstm(x, state[0], state[1])
        latent = run(self._body, x)
        output = run(self._output, latent)
        if masks is not None:
            output = np.where(masks, output, _FORBIDDEN)
        return run(self._head.steps, output) if rng is None else self._head.sample(latent, output, rng)


class OnnxEngine:
    """Runs ``policy.onnx``, for networks that the manifest cannot describe."""

    needs_batch = True
    direct = None

    def __init__(self, policy: Json, inputs: list[Input], model: bytes) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise MissingExtraError(
                "This snapshot has a custom or convolutional network, which runs on ONNX: pip install onnxruntime"
            ) from error
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # idle threads would hold a core each
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._names = onnx_input_names(policy)
        self._used = {item.name for item in self._session.get_inputs()}  # the exporter drops inputs that do nothing
        self._dtypes = [item.dtype for item in inputs]
        self._mask_width = sum(policy["mask_sizes"] or [])

    def __call__(
        self, observations: list[Array], state: list[Array], masks: Array | None, rng: np.random.Generator | None
    ) -> Array:
        if rng is not None:
            raise ArgumentError("A snapshot that runs on ONNX gives only the most likely action: deterministic=True.")
        count = len(observations[0])
        values = [x.astype(dtype, copy=False) for x, dtype in zip(observations, self._dtypes, strict=True)]
        if state:
            values += [*state, np.zeros(count, bool)]
        if self._mask_width:
            values.append(np.ones((count, self._mask_width), bool) if masks is None else masks)
        feed = {name: value for name, value in zip(self._names, values, strict=True) if name in self._used}
        action: Array
        action, *state[:] = self._session.run(None, feed)
        return action


def probe_observations(described: Json, inputs: list[Input], count: int) -> list[Array]:
    """A batch of plausible raw observations for each input. The random state of training is not touched."""
    rng = np.random.default_rng(count)
    batches = []
    x: Array
    for item, steps in zip(inputs, described["inputs"], strict=True):
        space, shape = item.space, (count, *item.shape)
        if steps["encoding"]["op"] == "one_hot":
            x = rng.integers(np.reshape(steps["encoding"]["sizes"], item.shape), size=shape)
        elif not isinstance(space, spaces.Box):
            x = rng.integers(2, size=shape)
        elif space.dtype == np.uint8:
            x = rng.integers(space.low, space.high, shape, endpoint=True)
        else:
            x = rng.normal(size=shape)
            if steps["wrappers"] and (first := steps["wrappers"][0])["op"] == "normalize":
                x = x * first["std"] + first["mean"]
            x = x.clip(space.low, space.high)
        batches.append(x.astype(item.dtype))
    return batches


def verify(engine: NumpyEngine | OnnxEngine, model: "BaseAlgorithm", described: Json, inputs: list[Input]) -> None:
    """Raise ``ExportError`` unless ``engine`` gives ``model``'s deterministic actions."""
    raw = probe_observations(described, inputs, PROBES)
    state = StateSlots(described["state"]).read(None, None, PROBES)
    seen = [
        np.array(Preprocessor(steps, item.dtype).wrap(x, list(state)))
        for item, steps, x in zip(inputs, described["inputs"], raw, strict=True)
    ]
    expected, _ = model.predict(join_inputs(described, seen), deterministic=True)
    found = engine(raw, state, None, None)
    if found.shape != expected.shape or not same_actions(found, expected, model.action_space):
        raise ExportError(
            "The exported policy does not give the model's own actions. Does the network or `predict` depend on more "
            "than the observation, such as random numbers, the batch or a counter?"
        )


def same_actions(found: Array, expected: Array, space: spaces.Space[Any]) -> bool:
    scale = np.abs(expected).max().clip(1e-3, 100)
    differ = ~np.isclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE * scale)
    # Between two all but equal choices, rounding decides. So one in a hundred may differ.
    allowed = 0 if isinstance(space, spaces.Box) else 1 + differ.size // 100
    return bool(differ.sum() <= allowed)
