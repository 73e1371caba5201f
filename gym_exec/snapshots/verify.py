"""Prove that an exported policy acts as the model does, before anyone relies on it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.snapshots.arguments import Input, StateSlots
from gym_exec.snapshots.engines import NumpyEngine, OnnxEngine
from gym_exec.snapshots.errors import ExportError
from gym_exec.snapshots.preprocessing import Preprocessor

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

PROBES = 32
# This looks for a wrong computation. It must not trip on rounding, which on a GPU is coarse.
_TOLERANCE = 1e-3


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
    seen: dict[Any, Any] = {
        item.key: np.array(Preprocessor(steps, item.dtype).wrap(x, list(state)))
        for item, steps, x in zip(inputs, described["inputs"], raw, strict=True)
    }
    expected, _ = model.predict(seen.get(None, seen), deterministic=True)
    found = engine(raw, state, None, None)
    if found.shape != expected.shape or not same_actions(found, expected, model.action_space):
        raise ExportError(
            "The exported policy does not give the model's own actions. Does the network or `predict` depend on more "
            "than the observation, such as random numbers, the batch or a counter?"
        )


def same_actions(found: Array, expected: Array, space: spaces.Space[Any]) -> bool:
    agree = np.isclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE * np.abs(expected).max().clip(1e-3, 100))
    # Between two all but equal choices, rounding decides.
    return bool((~agree).sum() <= (0 if isinstance(space, spaces.Box) else 1 + agree.size // 100))
