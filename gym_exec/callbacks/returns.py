"""The returns of a model's recent training episodes: whole ones only, in the rewards that the env gave."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize

from gym_exec._arrays import Flags, Floats
from gym_exec._envs import env_attribute, env_layers
from gym_exec._monitors import guard
from gym_exec.callbacks.env_state import kept_names

# Set on the model, whose attributes are saved with it, so that a resumed run has the same score.
_RETURNS_ATTRIBUTE = "_gym_exec_returns"
_DECIMALS = 6  # as Monitor's


class RecentReturns:
    """Takes a monitor's figures if that sees raw rewards, and otherwise adds them up itself.

    A monitor's are better where it sits inside wrappers that clip rewards, or that end episodes early.

    Args:
        model: One whose ``learn`` is starting.
        was_reset: Whether ``learn`` reset the envs. If not, their running episodes are not whole.
    """

    def __init__(self, model: BaseAlgorithm, *, was_reset: bool) -> None:
        assert model.env is not None
        layers = env_layers(model.env)
        for layer in layers:
            guard(layer)
        self._model = model
        normalizers = [layer for layer in layers if isinstance(layer, VecNormalize)]
        self._normalizer = normalizers[-1] if normalizers else None
        has_normalize_reward = "return_rms" in kept_names(layers[-1]) and layers[-1].has_attr("discounted_reward")
        self._inner = _GymnasiumNormalizers(layers[-1]) if has_normalize_reward else None
        self._trusts_monitor = not _monitors_normalized(layers) and (self._inner is None or _monitors_first(layers))
        self._running = np.zeros(model.env.num_envs)
        self._is_whole = np.full(model.env.num_envs, was_reset)
        if not model.num_timesteps or not hasattr(model, _RETURNS_ATTRIBUTE):
            setattr(model, _RETURNS_ATTRIBUTE, deque(maxlen=model._stats_window_size))
        self._returns: deque[float] = getattr(model, _RETURNS_ATTRIBUTE)

    def mean(self) -> float | None:
        monitored = self._model.ep_info_buffer if self._trusts_monitor else None
        returns = [episode["r"] for episode in monitored] if monitored else self._returns
        return float(np.mean(returns)) if returns else None

    def add_step(self, step: Mapping[str, Any]) -> None:
        """``step`` is a callback's ``locals``."""
        if (self._trusts_monitor and self._model.ep_info_buffer) or not {"rewards", "dones", "infos"} <= step.keys():
            return
        dones, infos = np.asarray(step["dones"], bool), step["infos"]
        if self._inner is not None:
            truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
            self._running += self._inner.raw_rewards(dones & ~truncated)
        else:
            self._running += step["rewards"] if self._normalizer is None else self._normalizer.get_original_reward()
        for slot in np.flatnonzero(dones):
            if self._is_whole[slot] and not infos[slot].get("restarted"):
                self._returns.append(round(float(self._running[slot]), _DECIMALS))
            self._running[slot], self._is_whole[slot] = 0, True


class _GymnasiumNormalizers:
    """Reads raw rewards off the discounted sums that each env's ``NormalizeReward`` keeps, in whatever process."""

    def __init__(self, batch: VecEnv) -> None:
        self._batch = batch
        self._gamma = next(gamma for gamma in batch.get_attr("gamma") if gamma is not None)
        self._sums = self._read()

    def raw_rewards(self, terminated: Flags) -> Floats:
        before, self._sums = self._sums, self._read()
        return self._sums - np.where(terminated, 0, before * self._gamma)

    def _read(self) -> Floats:
        sums = self._batch.get_attr("discounted_reward")
        return np.array([0.0 if own is None else np.ravel(own)[0] for own in sums])  # An empty slot has None.


def _monitors_first(layers: list[Any]) -> bool:
    """Whether every monitor is inside ``NormalizeReward``. Only a spec tells the order in another process."""
    spec = env_attribute(layers[-1], "spec")
    names = [wrapper.name for wrapper in getattr(spec, "additional_wrappers", ())]
    if "NormalizeReward" not in names or any(isinstance(layer, VecMonitor) for layer in layers):
        return False
    return not {"Monitor", "RecordEpisodeStatistics"} & set(names[names.index("NormalizeReward") :])


def _monitors_normalized(layers: list[Any]) -> bool:
    """The outermost ``VecMonitor`` overwrites the figures of any monitor inside it."""
    monitors = [depth for depth, layer in enumerate(layers) if isinstance(layer, VecMonitor)]
    inside = layers[monitors[0] :] if monitors else []
    return any(isinstance(layer, VecNormalize) and layer.norm_reward for layer in inside)
