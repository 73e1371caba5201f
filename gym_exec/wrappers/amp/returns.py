"""The env's own reward, and the returns of recent episodes."""

import warnings
from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from gym_exec._arrays import Flags
from gym_exec._envs import env_attribute, env_layers, member_names
from gym_exec.errors import ArgumentError
from gym_exec.wrappers.amp import AMPWarning

_NORMALIZERS = gym.wrappers.NormalizeReward, gym.wrappers.vector.NormalizeReward
_CHANGERS = gym.RewardWrapper, gym.vector.VectorRewardWrapper
_EPISODES_KEPT, _EPISODES_ENOUGH = 100, 20
_EARLY_SHARE, _CORRELATION = 0.5, 0.9  # Above both, the style reward pays for survival.

Finished = tuple[float, float, float, bool]  # task return, style return, length, terminated


class RewardScale:
    """Takes back what Gymnasium's ``NormalizeReward`` does, around an env, a batch or each env of a batch."""

    def __init__(self, env: Any) -> None:
        self._env, inner = env, env_layers(env)[-1]
        self._is_around = any(isinstance(layer, _NORMALIZERS) for layer in env_layers(env))
        is_batch = hasattr(inner, "get_attr") and not isinstance(inner, gym.Env)
        self._batch = inner if is_batch and env_attribute(inner, "return_rms") is not None else None
        self._epsilon = env_attribute(self._batch, "epsilon")
        _refuse_changes_after_scaling([type(layer).__name__ for layer in env_layers(env)] + member_names(self._batch))

    def undo(self, rewards: np.ndarray) -> np.ndarray:
        if self._is_around:
            for layer in env_layers(self._env):  # anew, since a restart replaces them
                if isinstance(layer, _NORMALIZERS):
                    rewards = rewards * np.sqrt(layer.return_rms.var + layer.epsilon)
        if self._batch is not None:
            variances = np.ravel([moments.var for moments in self._batch.get_attr("return_rms")])
            rewards = rewards * np.sqrt(variances + self._epsilon)
        return rewards


def _refuse_changes_after_scaling(layers: list[str]) -> None:
    """What a clip has cut off cannot be had back. The layers go by name, since some may be in other processes."""
    changers, normalizers = _family_names(*_CHANGERS), _family_names(*_NORMALIZERS)
    for index, name in enumerate(layers):
        if name in changers and normalizers.intersection(layers[index + 1 :]):
            raise ArgumentError(
                f"{name} changes the rewards that NormalizeReward has scaled, so the env's own cannot be had. Put both "
                "outside the AMP wrapper."
            )


def _family_names(*kinds: type) -> set[str]:
    """Of these classes, and of all that derive from them."""
    return {name for kind in kinds for name in (kind.__name__, *_family_names(*kind.__subclasses__()))}


def mean_returns(episodes: Sequence[Finished]) -> dict[str, float]:
    if not episodes:
        return {}
    task, style, *_ = np.mean(episodes, axis=0).tolist()
    return {"task_return": task, "style_return": style}


class Returns:
    """Task and style return of recent episodes, and whether the style reward pays for mere survival."""

    def __init__(self, n_envs: int) -> None:
        self._task, self._style, self._length = np.zeros(n_envs), np.zeros(n_envs), np.zeros(n_envs)
        self.finished: deque[Finished] = deque(maxlen=_EPISODES_KEPT)
        self._has_warned = False

    def begin(self, slots: Flags) -> None:
        self._task[slots] = self._style[slots] = self._length[slots] = 0

    def add(self, task: np.ndarray, style: np.ndarray, is_real: Flags, terminated: Flags, done: Flags) -> None:
        """A step that is not real is followed by ``begin``, so its episode never counts."""
        self._task += task
        self._style += style
        self._length += 1
        if any(done.tolist()):
            ended = done & is_real
            columns = (self._task, self._style, self._length, terminated)
            self.finished.extend(zip(*(column[ended].tolist() for column in columns), strict=True))

    def warn_of_survival_pay(self) -> None:
        if self._has_warned or len(self.finished) < _EPISODES_ENOUGH:
            return
        _, style, lengths, terminated = np.transpose(self.finished)
        early = np.mean((terminated > 0) & (lengths < lengths.max()))
        if early > _EARLY_SHARE and style.std() > 0 and (link := np.corrcoef(style, lengths)[0, 1]) > _CORRELATION:
            self._has_warned = True
            warnings.warn(
                f"The style reward pays for mere survival: {early:.0%} of recent episodes terminated early, and their "
                f"style return follows their length (correlation {link:.2f}). The reward is never negative, so the "
                "agent learns to last whatever the demonstrations show. If lasting is not the aim, use episodes of "
                "a fixed length; to see what the demonstrations add, compare with random ones.",
                AMPWarning,
                stacklevel=4,
            )
