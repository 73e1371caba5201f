"""One way to ask any model or snapshot for a batch of actions."""

import inspect
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec._envs import env_layers
from gym_exec.errors import ArgumentError
from gym_exec.order_env.user_functions import UserFunction


def is_model(policy: Any) -> bool:
    """Whether it is one of Stable-Baselines3's. Where that has not been imported, none exists."""
    library = sys.modules.get("stable_baselines3.common.base_class")
    return library is not None and isinstance(policy, library.BaseAlgorithm)


def env_of(policy: Any) -> Any:
    """The ``VecEnv`` that a model learns in, if it is a model and has one."""
    return policy.get_env() if is_model(policy) else None


class Predictor:
    """Takes raw observations, acts deterministically, and carries a recurrent policy's state from call to call."""

    def __init__(self, name: str, policy: Any) -> None:
        policy = as_it_acts(policy)
        self._predict, self._state = UserFunction(f"policy {name!r}, in", policy.predict), None
        self._accepted = set(inspect.signature(policy.predict).parameters)
        self.takes_masks: bool = getattr(policy, "takes_masks", "action_masks" in self._accepted)
        self._normalizer = policy.get_vec_normalize_env() if hasattr(policy, "get_vec_normalize_env") else None
        was_normalized = hasattr(policy, "rollout_buffer") and getattr(policy, "_last_original_obs", None) is not None
        if was_normalized and self._normalizer is None:
            raise ArgumentError(
                f"{name!r} was trained under VecNormalize, whose statistics are not in its zip file. Load it with "
                "env=VecNormalize.load(path, venv), or evaluate a snapshot of it."
            )

    def __call__(self, observations: Any, episode_start: NDArray[np.bool_], masks: Any) -> NDArray[Any]:
        offered = {"state": self._state, "episode_start": episode_start, "deterministic": True}
        options: dict[str, Any] = {name: value for name, value in offered.items() if self._accepted & {name, "kwargs"}}
        if self.takes_masks and masks is not None:
            options["action_masks"] = masks
        if self._normalizer is not None:
            observations = self._normalizer.normalize_obs(observations)
        answer = self._predict(observations, **options)
        actions, self._state = answer if isinstance(answer, tuple) else (answer, None)
        return np.asarray(actions)


def as_it_acts(policy: Any) -> Any:
    """A model behind ``VecFrameStack`` acts through its snapshot, which stacks raw observations in the same way."""
    if not any("stacked_obs" in vars(layer) for layer in env_layers(env_of(policy))):
        return policy
    from gym_exec.snapshots.export import make_snapshot  # loads torch, which the model has loaded already

    return make_snapshot(policy)
