"""Find the ``VecEnv`` wrappers of a user's own that change observations or actions.

Each is tried as a copy, around a stand-in for all that it wraps. So training is left alone, and the env may be closed.
"""

import copy
from typing import Any
from unittest.mock import MagicMock

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space

from gym_exec._envs import env_layers

TRIAL_STEPS = 8


def is_users_own(layer: Any) -> bool:
    """Stable-Baselines3's wrappers and ours go into a snapshot, or change the space, or change no observation."""
    return not type(layer).__module__.startswith(("stable_baselines3.", "gym_exec."))


def changing_wrappers(env: Any, model: Any) -> list[str]:
    """The names of those that fail the trial. A frame stack is left to the snapshot that plays it."""
    own = filter(is_users_own, env_layers(env)[:-1])
    return [type(layer).__name__ for layer in own if "stacked_obs" not in vars(layer) and not _passes(layer, model)]


class _StandIn:
    """Gives random observations and notes the actions. It answers questions from the real env, but never changes it."""

    def __init__(self, venv: Any) -> None:
        self._real, self._space = venv, _seeded(venv.observation_space, venv.num_envs)
        self.shown: Any = None
        self.taken: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return MagicMock() if name in ("env_method", "set_attr", "seed", "close") else getattr(self._real, name)

    def reset(self) -> Any:
        self.shown = self._space.sample()
        return copy.deepcopy(self.shown)

    def step_async(self, actions: Any) -> None:
        self.taken.append(actions)

    def step_wait(self) -> tuple[Any, ...]:
        count = self._real.num_envs
        return self.reset(), np.zeros(count, np.float32), np.zeros(count, bool), [_Info() for _ in range(count)]

    def step(self, actions: Any) -> tuple[Any, ...]:
        self.step_async(actions)
        return self.step_wait()


class _Info(dict[str, float]):
    def __missing__(self, key: str) -> float:
        return 0.0


def _passes(layer: Any, model: Any) -> bool:
    stand_in, space = _StandIn(layer.venv), _seeded(layer.action_space, layer.num_envs)
    twin, sent = _copied(layer, stand_in, model), [space.sample() for _ in range(TRIAL_STEPS)]

    def is_unchanged(shown: Any) -> bool:
        is_normalizer = "norm_obs" in vars(twin)  # whose own ``normalize_obs`` is what evaluation calls
        return data_equivalence(shown, twin.normalize_obs(stand_in.shown) if is_normalizer else stand_in.shown)

    try:
        agrees = is_unchanged(twin.reset()) and all(is_unchanged(twin.step(actions.copy())[0]) for actions in sent)
        return agrees and np.array_equal(stand_in.taken, sent)
    except Exception:  # the user's code, which has then not shown that it is harmless
        return False


def _seeded(space: Any, count: int) -> Any:
    batch = batch_space(copy.deepcopy(space), count)
    batch.seed(0)
    return batch


def _copied(layer: Any, stand_in: _StandIn, model: Any) -> Any:
    """Attribute by attribute, so that what cannot be copied, such as an open log, is left out alone."""
    twin = object.__new__(type(layer))
    in_place_of = {id(one): stand_in for one in env_layers(layer.venv)} | {id(layer): twin, id(model): model}
    for name, value in vars(layer).items():
        try:
            vars(twin)[name] = value if name == "class_attributes" else copy.deepcopy(value, dict(in_place_of))
        except Exception:
            vars(twin)[name] = MagicMock()
    return twin
