"""Prove, on the live env, that the ``VecEnv`` wrappers which a snapshot leaves out change no observation."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import numpy as np
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from gym_exec._envs import env_layers
from gym_exec._monitors import callers
from gym_exec.snapshots.describe import observation_wrappers
from gym_exec.snapshots.errors import ExportError
from gym_exec.snapshots.vec_wrappers import TRIAL_STEPS, is_users_own


class OuterWrappers:
    """The unknown wrappers between a model and the first one that a snapshot takes over.

    The stock wrappers remember their last observation, so what the model was last shown can be worked out from them
    and compared. That costs no step. Equal observations give equal actions, also after more training.
    """

    def __init__(self, model: BaseAlgorithm, env: VecEnv | None) -> None:
        self._model, self._env = model, env
        self._stock = observation_wrappers(env)
        layers = env_layers(env)
        outer = layers[: layers.index(self._stock[0])] if self._stock else []
        self._suspects = [type(layer).__name__ for layer in outer if is_users_own(layer) and layer not in self._stock]
        if self._stock and isinstance(self._stock[0], VecTransposeImage):
            self._require_none_next_to_transposer(outer)

    def check(self) -> None:
        """Raise ``ExportError`` if they changed the last observation."""
        if self._suspects and not self._is_unchanged():
            raise ExportError(
                f"{' or '.join(self._suspects)} changes observations in a way that a snapshot cannot repeat. Put it "
                f"inside {type(self._stock[0]).__name__}, and give the snapshot what it returns."
            )

    def _require_none_next_to_transposer(self, outer: list[Any]) -> None:
        for layer in takewhile(lambda layer: layer not in self._stock, reversed(outer)):
            if type(layer).__name__ in self._suspects:
                raise ExportError(
                    f"A snapshot cannot tell whether {type(layer).__name__} changes what VecTransposeImage gives it. "
                    "Leave VecTransposeImage out: Stable-Baselines3 adds it last."
                )

    def _is_unchanged(self) -> bool:
        rollout = next((frame.f_locals for frame in callers("collect_rollouts")), {})
        if rollout.get("env") is self._env and "new_obs" in rollout:  # The model itself is a step behind.
            return self._explains(rollout["new_obs"])
        if self._env is self._model.get_env() and self._explains(self._model._last_obs):
            return True
        return self._passes_trial()  # The env has been used for something else since, or not at all.

    def _explains(self, shown: Any) -> bool:
        """Whether the stock wrappers alone lead to ``shown``."""
        passed = None
        for wrapper in self._stock:
            if isinstance(wrapper, VecTransposeImage):  # It remembers nothing.
                passed = None if passed is None else wrapper.transpose_observations(passed)
                continue
            taken, given = _last_of(wrapper)
            if taken is None or (passed is not None and not _are_equal(passed, taken)):
                return False
            passed = given
        return shown is not None and (passed is None or _are_equal(passed, shown))

    def _passes_trial(self) -> bool:
        """Play a few steps. The model is left at the start of new episodes, and the statistics as they were."""
        model, env = self._model, self._env
        assert env is not None
        takes_masks = isinstance(model.policy, MaskableActorCriticPolicy) and is_masking_supported(env)
        with _frozen(env):
            shown: Any = env.reset()
            agreed = [self._explains(shown)]
            for _ in range(TRIAL_STEPS):
                masks: dict[str, Any] = {"action_masks": get_action_masks(env)} if takes_masks else {}
                shown = env.step(model.predict(shown, deterministic=True, **masks)[0])[0]
                agreed.append(self._explains(shown))
            shown = env.reset()
        if env is model.get_env() and model._last_obs is not None:
            model._last_obs, model._last_episode_starts = shown, np.ones(env.num_envs, bool)
            if (normalizer := model.get_vec_normalize_env()) is not None:
                model._last_original_obs = normalizer.get_original_obs()
        return all(agreed)


def _last_of(wrapper: Any) -> tuple[Any, Any]:
    """What a ``VecNormalize`` or a ``VecFrameStack`` last took and gave; ``None`` if it has had nothing."""
    if isinstance(wrapper, VecFrameStack):
        stacks = getattr(wrapper.stacked_obs, "sub_stacked_observations", None)
        if stacks is None:
            return _newest_frame(wrapper.stacked_obs), wrapper.stacked_obs.stacked_obs
        taken = {key: _newest_frame(stack) for key, stack in stacks.items()}
        return taken, {key: stack.stacked_obs for key, stack in stacks.items()}
    raw = vars(wrapper).get("old_obs")
    return (raw, wrapper.normalize_obs(raw)) if raw is not None and len(raw) else (None, None)


def _newest_frame(stack: Any) -> Any:
    return np.split(stack.stacked_obs, stack.n_stack, stack.stack_dimension)[-1]


def _are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, dict):
        return all(_are_equal(one[key], other[key]) for key in one)
    return np.shape(one) == np.shape(other) and np.allclose(one, np.asarray(other, one.dtype), atol=1e-6)


@contextmanager
def _frozen(env: VecEnv) -> Iterator[None]:
    learning = [layer for layer in env_layers(env) if isinstance(layer, VecNormalize) and layer.training]
    for normalizer in learning:
        normalizer.training = False
    try:
        yield
    finally:
        for normalizer in learning:
            normalizer.training = True
