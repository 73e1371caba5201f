"""Write a snapshot of a policy from any framework: from an MLP's plain weights, or from an ONNX file."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gym_exec._arguments import above_zero, flag, one_of, whole_number
from gym_exec._arrays import Array
from gym_exec._atomic import free_folder
from gym_exec._envs import normalizes_observations, single_spaces
from gym_exec._json import Json
from gym_exec.errors import ArgumentError, GymExecError
from gym_exec.snapshots import codec
from gym_exec.snapshots.arguments import join_inputs
from gym_exec.snapshots.codec import choice_sizes, describe_input, encode_policy, encode_space
from gym_exec.snapshots.engines import PROBES, probe_observations, same_actions
from gym_exec.snapshots.errors import ExportError, SnapshotWarning
from gym_exec.snapshots.foreign_onnx import adapted_graph
from gym_exec.snapshots.runtime import Snapshot
from gym_exec.snapshots.store import ONNX_FILE, SNAPSHOT, WEIGHTS_FILE

# With PyTorch's default constants.
_ACTIVATIONS: dict[str, Json] = {
    **{op: {"op": op} for op in ("tanh", "relu", "sigmoid", "silu", "softplus", "mish", "gelu", "gelu_tanh")},
    "leaky_relu": {"op": "leaky_relu", "slope": 0.01},
    "elu": {"op": "elu", "alpha": 1.0, "scale": 1.0},
}


def write_mlp_snapshot(
    layers: Iterable[tuple[Any, Any]],
    path: str | os.PathLike[str],
    *,
    env: Any,
    activation: str = "tanh",
    layout: str = "out_in",
    squash: bool = False,
    masks: bool = False,
    observation_mean: Any = None,
    observation_std: Any = None,
    observation_clip: float | None = None,
    check_against: Callable[[Any], Any] | None = None,
    algorithm: str = "MLP",
    timestep: int = 0,
    metadata: Mapping[str, Any] | None = None,
) -> Path:
    """Write a snapshot of a multi-layer perceptron as the new folder ``path``, and return that path.

    The network's input is the observation as ``gymnasium.spaces.flatten`` gives it. Its output is the action for a
    Box, a score for each choice (logits or Q-values) for Discrete and MultiDiscrete, and logits for MultiBinary.
    Asked to sample, the snapshot gives a Box's most likely action, and takes scores for logits.

    Args:
        layers: A ``(weight, bias)`` pair for each linear layer, as arrays or tensors. A bias may be ``None``.
        path: A folder that does not exist yet, or is empty.
        env: The env, single or batched, that the policy acts in; or just ``(observation_space, action_space)``.
        activation: Follows every layer but the last: ``"tanh"``, ``"relu"``, ``"leaky_relu"``, ``"elu"``, ``"silu"``,
            ``"gelu"``, ``"gelu_tanh"``, ``"mish"``, ``"sigmoid"`` or ``"softplus"``.
        layout: ``"out_in"`` if a weight has a row for each output, as in PyTorch; ``"in_out"`` as in Flax and Keras.
        squash: Map the output's tanh onto the Box's bounds, as SAC and TD3 do. Otherwise it is clipped to them.
        masks: Let ``predict`` take ``action_masks``.
        observation_mean: With ``observation_std``, the network is given ``(observation - mean) / std``.
        observation_std: Include your normaliser's epsilon.
        observation_clip: Limits the normalised observation to ± this.
        check_against: Your own policy: a function from a batch of raw observations to its most likely actions. The
            snapshot is written only if it agrees, which catches a wrong ``activation``, ``layout`` or ``squash``.
        algorithm: Given back as ``Snapshot.algorithm``.
        timestep: Given back as ``Snapshot.timestep``.
        metadata: Any JSON values, given back as ``Snapshot.metadata``.

    Raises:
        ExportError: The weights do not fit the spaces, or the snapshot would not act as ``check_against`` does.
    """
    target, (observation_space, action_space) = free_folder(path), _spaces_of(env)
    policy = _interface(observation_space, action_space, masks)
    if any(value is not None for value in (observation_mean, observation_std, observation_clip)):
        normalize = _normalization(observation_space, observation_mean, observation_std, observation_clip)
        policy["inputs"][0]["wrappers"].append(normalize)
    # A flat choice is one-hot, so its length is also the number of scores.
    *hidden, last = _linear_layers(layers, layout, spaces.flatdim(observation_space), spaces.flatdim(action_space))
    between = _ACTIVATIONS[one_of("activation", activation, _ACTIVATIONS)]
    body = [step for layer in hidden for step in (layer, between)]
    policy["network"] = {"lstm": [], "body": body, "output": [last], "head": _head(action_space, squash)}
    return _write(target, _fields(env, algorithm, timestep, metadata), policy, {}, check_against)


def write_onnx_snapshot(
    model: str | os.PathLike[str] | bytes,
    path: str | os.PathLike[str],
    *,
    env: Any,
    output: str | None = None,
    squash: bool = False,
    masks: bool = False,
    check_against: Callable[[Any], Any] | None = None,
    algorithm: str = "ONNX",
    timestep: int = 0,
    metadata: Mapping[str, Any] | None = None,
) -> Path:
    """Write a snapshot of an ONNX graph as the new folder ``path``, and return that path.

    The graph takes a batch of raw observations: as one input of any name, or for a Dict as an input named after each
    key. It has no other inputs, so it is not recurrent. For discrete actions, an integer output is the action itself,
    and a float output is a score for each choice. This needs the ``onnx`` extra, and the snapshot cannot sample.

    Args:
        model: An ``.onnx`` file, or its bytes.
        output: The name of the output to use, if the graph has several.

    The other arguments and the errors are those of ``write_mlp_snapshot``.
    """
    target, (observation_space, action_space) = free_folder(path), _spaces_of(env)
    policy = _interface(observation_space, action_space, masks) | {"network": None}
    graph = adapted_graph(model, observation_space, action_space, _head(action_space, squash), output, masks)
    return _write(target, _fields(env, algorithm, timestep, metadata), policy, {ONNX_FILE: graph}, check_against)


def _spaces_of(env: Any) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    if hasattr(env, "action_space"):
        env = single_spaces(env)
    if not (isinstance(env, Sequence) and len(env) == 2 and all(isinstance(space, spaces.Space) for space in env)):
        raise ArgumentError(f"env must be an env, or a pair (observation_space, action_space); got {env!r:.80}.")
    return env[0], env[1]


def _interface(observation_space: spaces.Space[Any], action_space: spaces.Space[Any], masks: bool) -> Json:
    parts = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {None: observation_space}
    for space in (*parts.values(), action_space):
        if isinstance(space, spaces.Dict) or np.any(getattr(space, "start", 0)):
            raise ExportError(f"A snapshot cannot hold {space}. Flatten nested spaces, and number choices from 0.")
    described = {"observation_space": encode_space(observation_space), "action_space": encode_space(action_space)}
    is_choice = isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete)
    if flag("masks", masks) and not is_choice:
        raise ArgumentError(f"masks=True needs Discrete or MultiDiscrete actions, not {action_space}.")
    inputs = [describe_input(key, space, []) for key, space in parts.items()]
    return described | {"inputs": inputs, "state": [], "mask_sizes": choice_sizes(action_space) if masks else None}


def _head(space: spaces.Space[Any], squash: bool) -> Json:
    if flag("squash", squash) and not (isinstance(space, spaces.Box) and space.is_bounded()):
        raise ArgumentError(f"squash=True needs a Box of actions with finite bounds, not {space}.")
    if isinstance(space, spaces.Box):
        return {"type": "box", "tanh": squash, "rescale": squash, "noise": {"type": "none"}}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "binary"}
    return {"type": "choice", "sizes": choice_sizes(space), "epsilon": None}


def _numbers(name: str, value: Any, dtype: type = np.float32) -> Array:
    try:
        with np.errstate(over="ignore"):
            array: Array = np.array(value.detach().cpu().double().numpy() if hasattr(value, "detach") else value, dtype)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{name} must be an array of numbers; got {value!r:.80}.") from error
    if not np.isfinite(array).all():
        raise ExportError(f"{name} is missing, or holds NaN or infinity.")
    return array


def _normalization(space: spaces.Space[Any], mean: Any, std: Any, clip: float | None) -> Json:
    if not isinstance(space, spaces.Box):
        raise ArgumentError(f"Only a Box of observations can be normalised, not {space}.")
    mean, std = _numbers("observation_mean", mean, np.float64), _numbers("observation_std", std, np.float64)
    if mean.shape != space.shape or std.shape != space.shape or std.min() <= 0:
        raise ArgumentError(f"observation_mean and observation_std need the shape {space.shape}, and a std above 0.")
    clip = None if clip is None else above_zero("observation_clip", clip)
    return {"op": "normalize", "mean": mean, "std": std, "clip": clip}


def _linear_layers(pairs: Iterable[tuple[Any, Any]], layout: str, inputs: int, outputs: int) -> list[Json]:
    one_of("layout", layout, ("out_in", "in_out"))
    layers = []
    for index, pair in enumerate(pairs if isinstance(pairs, Iterable) else [pairs]):
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise ArgumentError(f"layers must be a list of (weight, bias) pairs; item {index} is {pair!r:.80}.")
        given = _numbers(f"The weight of layer {index}", pair[0])
        weight = given.T if layout == "in_out" else given
        bias = _numbers(f"The bias of layer {index}", np.zeros(weight.shape[:1]) if pair[1] is None else pair[1])
        if weight.ndim != 2 or weight.shape != (*bias.shape, inputs):
            advice = " Its weight fits the other layout." if weight.T.shape == (*bias.shape, inputs) else ""
            raise ExportError(
                f"Layer {index} is given {inputs} inputs, but under layout={layout!r} its weight of shape "
                f"{given.shape} and bias of shape {bias.shape} do not fit that.{advice}"
            )
        layers.append({"op": "linear", "weight": weight, "bias": bias})
        inputs = len(weight)
    if not layers or inputs != outputs:
        found = f"The last layer has {inputs} outputs" if layers else "There are no layers"
        raise ExportError(f"{found}, and the action space needs {outputs}. Leave out those for a value or a log-std.")
    return layers


def _fields(env: Any, algorithm: str, timestep: int, metadata: Mapping[str, Any] | None) -> Json:
    """The manifest, but for its ``policy``."""
    labels = {"algorithm": str(algorithm), "timestep": whole_number("timestep", timestep), "versions": codec.versions()}
    origin = codec.describe_origin(env, _spaces_of(env)[1], codec.checked_metadata(metadata))
    if normalizes_observations(env):
        warnings.warn(
            "The env has a NormalizeObservation or a VecNormalize, and the snapshot takes no statistics from it. Put "
            "them into the snapshot and pass the env without it, or give the snapshot only normalised observations.",
            SnapshotWarning,
            stacklevel=3,
        )
    return labels | origin


def _write(target: Path, fields: Json, policy: Json, files: dict[str, bytes], own: Callable[[Any], Any] | None) -> Path:
    stored, weights = encode_policy(policy)
    fields, files = fields | {"policy": stored}, {WEIGHTS_FILE: weights, **files}
    _try_out(fields, policy, files, own)
    SNAPSHOT.write(target, fields, files)
    return target


def _try_out(fields: Json, policy: Json, files: dict[str, bytes], own: Callable[[Any], Any] | None) -> None:
    try:
        snapshot = Snapshot(None, fields, files)
        for count in (1, PROBES):
            observations = join_inputs(policy, probe_observations(policy, snapshot._inputs, count))
            found, _ = snapshot.predict(observations)
    except GymExecError:
        raise
    except Exception as error:  # onnxruntime's errors share no base
        raise ExportError(
            f"The graph does not fit the spaces, or has no batch axis of any size: {error!s:.400}"
        ) from error
    space = snapshot.action_space
    if found.shape != (PROBES, *(space.shape or ())) or not _are_within(found, space):
        raise ExportError(f"The policy gives actions such as {found[0]}, which do not all lie in {space}.")
    if own is not None:
        expected = _numbers("What check_against returned", own(observations), np.float64)
        if expected.size != found.size or not same_actions(found, expected.reshape(found.shape), space):
            raise ExportError(
                f"The snapshot does not give the actions of check_against: {found.ravel()[:4]} against "
                f"{expected.ravel()[:4]}, for a start. Check the activation, the layout, squash and the normalisation."
            )


def _are_within(actions: Array, space: spaces.Space[Any]) -> bool:
    """A Box's actions have been bounded, so only NaN can be wrong with them."""
    return bool(np.isfinite(actions).all()) if isinstance(space, spaces.Box) else all(row in space for row in actions)
