"""A plain MLP policy, trained anywhere, as a game's four networks."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from stable_baselines3.common.vec_env import VecEnv

from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.errors import ArgumentError
from gym_exec.snapshots.actor import Actor, find_actor
from gym_exec.snapshots.codec import choice_sizes, refusal
from gym_exec.snapshots.describe import NeedsOnnxError, describe_interface, describe_network
from gym_exec.snapshots.errors import ExportError
from gym_exec.snapshots.export import check_finite
from gym_exec.snapshots.normalized import lacks_statistics
from gym_exec.snapshots.outer_wrappers import OuterWrappers
from gym_exec.unreal.config import GameConfig
from gym_exec.unreal.layers import Layer, make_layer
from gym_exec.unreal.networks import Network, Networks
from gym_exec.unreal.policy import MIN_LOG_STD
from gym_exec.unreal.schema import ActionNode

_LEAF_TYPES = {"box": "Continuous", "choice": "DiscreteExclusive", "binary": "DiscreteInclusive"}


def _refuse(reason: str) -> ExportError:
    return ExportError(f"The policy cannot be exported to Learning Agents: {reason}.")


def _elementwise(kind: str, n: int, **vectors: Any) -> Layer:
    arrays = {name: np.broadcast_to(np.ravel(value), n).astype(np.float32) for name, value in vectors.items()}
    return make_layer(kind, n=n, **arrays)


def _linear(weight: Array, bias: Array) -> Layer:
    inputs, outputs = weight.shape
    return make_layer("Linear", inputs=inputs, outputs=outputs, weight=weight.astype("f4"), bias=bias.astype("f4"))


def _sequence(layers: list[Layer]) -> Layer:
    return make_layer("Sequence", k=len(layers), layers=layers)


def _convert(step: Json, n: int) -> Layer:
    match step:
        case {"op": "linear"}:
            return _linear(step["weight"].T, step["bias"])
        case {"op": "relu"}:
            return _elementwise("ReLU", n)
        case {"op": "tanh"}:
            return _elementwise("TanH", n)
        case {"op": "elu", "alpha": 1.0, "scale": 1.0}:
            return _elementwise("ELU", n)
        case {"op": "leaky_relu"}:
            return _elementwise("PReLU", n, slope=step["slope"])
        case {"op": "clip"}:
            return _elementwise("Clamp", n, low=step["low"], high=step["high"])
        case {"op": "affine"}:
            return _elementwise("Denormalize", n, mean=step["bias"], scale=step["weight"])
        case {"op": "layer_norm"}:
            ones, epsilon = np.ones(n, np.float32), np.array(step["epsilon"], np.float32)
            return make_layer("LayerNorm", n=n, offset=0 * ones, scale=ones, epsilon=epsilon)
    raise _refuse(f"the engine has no layer that computes this {step['op']}. Use ReLU, LeakyReLU, ELU or Tanh")


def _mlp(actor: Actor | None, size: int) -> list[Layer]:
    try:
        described = describe_network(actor)
    except NeedsOnnxError as error:
        raise _refuse(f"it has {error}, and only a plain MlpPolicy can be") from None
    layers: list[Layer] = []
    for step in described["body"] + described["output"]:
        layers.append(_convert(step, layers[-1].output_size if layers else size))
    return layers


def _encoder(interface: Json, size: int) -> Layer:
    source, *others = interface["inputs"]
    if others or source["key"] is not None or source["encoding"]["op"] == "pixels":
        raise _refuse("it takes a Dict or an image, and a game gives one flat vector")
    if interface["state"]:
        raise _refuse("it is recurrent or stacks frames, and the engine has its own kind of memory")
    layers = []
    for step in source["wrappers"]:
        layers.append(_elementwise("Normalize", size, mean=step["mean"], scale=step["std"]))
        if step["clip"] is not None:
            layers.append(_elementwise("Clamp", size, low=-step["clip"], high=step["clip"]))
    return _sequence(layers) if layers else _elementwise("Copy", size)


def _leaves(node: ActionNode) -> Iterator[tuple[str, int]]:
    if node.type in ("And", "Array"):
        repeats = node.count if node.type == "Array" else 1
        for child in node.children * repeats:
            yield from _leaves(child)
    elif node.type != "Null":
        yield node.type.removeprefix("Named"), node.count


def _leaf_sizes(head: Json, space: spaces.Space[Any], config: GameConfig | None) -> list[int]:
    """How the game groups the action's values."""
    kind = _LEAF_TYPES[head["type"]]
    own = choice_sizes(space) if kind == "DiscreteExclusive" else [spaces.flatdim(space)]
    if config is None:
        return own
    leaves = list(_leaves(config.actions))
    sizes = [size for _, size in leaves]
    fits = sizes == own if kind == "DiscreteExclusive" else sum(sizes) == own[0]
    if not fits or any(found != kind for found, _ in leaves):
        wanted = ", ".join(f"{found}({size})" for found, size in leaves[:20])
        raise _refuse(f"its actions are {space}, but the game's are {wanted}")
    return sizes


def _continuous_head(head: Json, space: spaces.Box, sizes: list[int]) -> list[Layer]:
    """From the network's output to each node's means, then its log deviations."""
    n = sum(sizes)
    layers = [_elementwise("TanH", n)] if head["tanh"] else []
    if head["rescale"]:
        mean, scale = (space.high + space.low) / 2, (space.high - space.low) / 2
        layers.append(_elementwise("Denormalize", n, mean=mean, scale=scale))
    else:
        layers.append(_elementwise("Clamp", n, low=space.low, high=space.high))
    # The engine's noise is a plain Gaussian. A policy with any other kind gets none.
    is_plain = head["noise"]["type"] == "gaussian" and not head["tanh"] and not head["rescale"]
    means = np.arange(n) + np.repeat(np.cumsum(sizes) - sizes, sizes)
    weight, bias = np.zeros((n, 2 * n)), np.zeros(2 * n)
    weight[np.arange(n), means] = 1
    bias[means + np.repeat(sizes, sizes)] = np.log(head["noise"]["std"]) if is_plain else MIN_LOG_STD
    return [*layers, _linear(weight, bias)]


def _critic(policy: Any, actor: Actor, size: int, memory: int) -> Layer:
    """The value network, blind to the memory; or zero, for a policy that has none."""
    layers = [_linear(np.zeros((size, 1)), np.zeros(1))]
    extractor = getattr(policy, "vf_features_extractor", None)
    if type(getattr(policy, "mlp_extractor", None)) is MlpExtractor and type(extractor) is FlattenExtractor:
        layers = _mlp(replace(actor, body=policy.mlp_extractor.value_net, output=policy.value_net), size)
    first = layers[0].fields
    return _sequence([_linear(np.pad(first["weight"], ((0, memory), (0, 0))), first["bias"]), *layers[1:]])


def export_policy(model: BaseAlgorithm, config: GameConfig | None = None, *, env: VecEnv | None = None) -> Networks:
    """Networks that give ``model``'s deterministic actions in a game, with its ``VecNormalize`` and action bounds.

    The game takes those actions with a noise scale of 0. PPO's and A2C's Gaussian noise carries over, added after the
    bounds, and other continuous policies get none. A Discrete observation is one-hot.

    Args:
        model: A Stable-Baselines3 model with an ``MlpPolicy``, whose observations are the game's raw vector.
        config: From ``read_config``. It gives the compatibility hashes, the memory size and the grouping of the
            actions. Without it the hashes are 0, the game's memory must be off, and a Box is one action.
        env: The wrapped VecEnv that the model acts in, if it is not ``model.get_env()``.

    Raises:
        ExportError: The engine could not compute this policy, or it does not fit the game. That rules out recurrent,
            frame-stacking, Dict and image policies, and games with Or or Encoding actions.
    """
    if not isinstance(model, BaseAlgorithm) or not (config is None or isinstance(config, GameConfig)):
        raise ArgumentError("export_policy takes a Stable-Baselines3 model, and what read_config() returns.")
    env = model.get_env() if env is None else env
    if reason := refusal(env, model, model.policy):
        raise _refuse(reason.rstrip("."))
    if lacks_statistics(model, env):
        raise _refuse("it was trained under VecNormalize. Pass env=VecNormalize.load(path, venv)")
    check_finite(model, env)
    OuterWrappers(model, env).check()
    actor, interface = find_actor(model), describe_interface(model, env)
    size = spaces.flatdim(model.observation_space)
    memory = 0 if config is None else config.memory_size
    encoder, layers = _encoder(interface, size), _mlp(actor, size)
    assert actor is not None
    if config is not None and not size == config.observations.vector_size == config.observations.encoded_size:
        raise _refuse(
            f"it takes {size} values, but the game has {config.observations.vector_size}, which it encodes as "
            f"{config.observations.encoded_size}"
        )
    sizes = _leaf_sizes(actor.head, model.action_space, config)
    if isinstance(model.action_space, spaces.Box):
        layers += _continuous_head(actor.head, model.action_space, sizes)
    policy = _sequence(layers)
    decoder = _elementwise("Copy", policy.output_size)
    if memory:
        widths = {"input_sizes": [size, memory], "output_sizes": [policy.output_size, memory]}
        splits = {name: np.array(value, "<u4") for name, value in widths.items()}
        policy = make_layer("Concat", k=2, layers=[policy, _elementwise("Copy", memory)], **splits)
    roots = policy, _critic(model.policy, actor, size, memory), encoder, decoder
    return Networks(*map(Network, roots, (0, 0, 0, 0) if config is None else config.compatibility_hashes()))
