"""From a network's last hidden layer to an action that the env accepts."""

from functools import partial
from itertools import pairwise
from operator import methodcaller
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.snapshots.layers import Step, clip_steps, compile_layers, run

_FORBIDDEN = np.array(-np.inf, np.float32)


class Head(Protocol):
    #: From the network's output to the most likely action.
    steps: list[Step]

    def sample(self, latent: Array, output: Array, rng: np.random.Generator) -> Array:
        """An action drawn as in training."""


def mask_logits(logits: Array, masks: Array) -> Array:
    return np.where(masks, logits, _FORBIDDEN)


class _BoxHead:
    def __init__(self, head: Json, space: spaces.Box) -> None:
        low, high = space.low.ravel(), space.high.ravel()
        self.steps: list[Step] = [np.tanh] if head["tanh"] else []
        if not head["rescale"]:
            self.steps += clip_steps(low, high)
        elif low.dtype != np.float32 or (low != -1).any() or (high != 1).any():
            one = np.ones(low.shape, np.float32)
            self.steps += [partial(np.add, one), partial(np.multiply, (high - low) / 2), partial(np.add, low)]
        if len(space.shape) != 1:
            self.steps.append(lambda action: action.reshape(action.shape[:-1] + space.shape))
        self._noise = head["noise"]
        self._log_std = compile_layers(self._noise.get("log_std", []))

    def sample(self, latent: Array, output: Array, rng: np.random.Generator) -> Array:
        match self._noise["type"]:
            case "gaussian":
                std = self._noise["std"]
            case "learned":
                std = np.exp(run(self._log_std, latent))
            case "gsde":
                std = np.sqrt(np.square(latent) @ np.square(self._noise["std"]))
            case _:
                std = 0.0
        return run(self.steps, output + std * rng.standard_normal(output.shape, np.float32))


class _ChoiceHead:
    """One choice among ``sizes[i]`` for each part of the action, from logits or action values."""

    def __init__(self, head: Json, space: spaces.Space[Any]) -> None:
        self._epsilon = head["epsilon"]
        self._parts = [slice(*ends) for ends in pairwise(np.cumsum([0, *head["sizes"]]).tolist())]
        self.steps: list[Step] = [methodcaller("argmax", -1), np.asarray] if space.shape == () else [self._choose]

    def _choose(self, logits: Array) -> Array:
        return np.array([logits[..., part].argmax(-1) for part in self._parts]).T

    def sample(self, latent: Array, output: Array, rng: np.random.Generator) -> Array:
        noise = rng.gumbel(size=output.shape)
        if self._epsilon is None:
            return run(self.steps, output + noise)  # the Gumbel-max trick: a draw from the softmax
        explores = rng.random((*output.shape[:-1], 1)) < self._epsilon
        return run(self.steps, np.where(explores, noise, output))


class _BinaryHead:
    def __init__(self) -> None:
        self.steps: list[Step] = [partial(np.less, np.array(0, np.float32)), methodcaller("astype", np.float32)]

    def sample(self, latent: Array, output: Array, rng: np.random.Generator) -> Array:
        return run(self.steps, output + rng.logistic(size=output.shape))


def build_head(head: Json, space: spaces.Space[Any]) -> Head:
    if isinstance(space, spaces.Box):
        return _BoxHead(head, space)
    return _ChoiceHead(head, space) if head["type"] == "choice" else _BinaryHead()
