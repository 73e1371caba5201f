"""A baseline as a policy, to record demonstrations with or to clone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gym_exec.errors import ArgumentError, UsageError
from gym_exec.evaluation.baselines import BEST_RULE, Baselines
from gym_exec.order_env.episodes import Episodes
from gym_exec.order_env.interface import EpisodeBatch


class BaselinePolicy:
    """It reads the running episodes of its env, so it answers only for that env's latest observation."""

    def __init__(self, name: str, env: Any) -> None:
        self._env = env
        inner, running = getattr(env, "unwrapped", env), _episodes_of(env)
        self._space, self._is_single = running[0].action_space, not hasattr(inner, "num_envs")
        self._shows_them = env is inner or (
            self._is_single and env.spec is not None and not env.spec.additional_wrappers
        )
        baselines = Baselines.of(running[0].problem, running[0].batch.orders, only_earlier=False)
        self.baseline_name = baselines.best_rule if name == BEST_RULE else name
        self._player: Any = baselines[name]
        if not hasattr(self._player, "follower"):
            raise ArgumentError(f"{name} knows the whole day, so no policy could do what it does.")
        self._followers: dict[EpisodeBatch, Callable[[], NDArray[Any]]] = {}
        self._follow()

    def _follow(self) -> None:
        """A wrapper that restarts an env puts a new one in its place."""
        batches = (episodes.batch for episodes in _episodes_of(self._env))
        self._followers = {batch: self._followers.get(batch) or self._player.follower(batch) for batch in batches}

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[NDArray[Any], None]:
        self._follow()
        if not any(batch.observations.any() for batch in self._followers):
            raise UsageError("The baseline's env has no episode yet. Call reset() first.")
        latest = np.concatenate([batch.observations for batch in self._followers])
        if self._shows_them and not np.array_equal(np.ravel(observation), latest.ravel()):
            raise UsageError("A baseline answers for its env's latest observation, and this is another.")
        actions = np.concatenate([follower() for follower in self._followers.values()]).astype(self._space.dtype)
        actions = actions.reshape(-1, *self._space.shape)
        return actions[0] if self._is_single else actions, None

    def __call__(self, observation: Any) -> NDArray[Any]:
        return self.predict(observation)[0]


def _episodes_of(env: Any) -> list[Episodes]:
    inner = getattr(env, "unwrapped", env)
    members = [member.unwrapped for member in inner.envs] if hasattr(inner, "envs") else [inner]
    if not all(hasattr(member, "_episodes") for member in members):
        raise ArgumentError(f"baseline() needs an order env in this process, single or batched; got {env!r:.80}.")
    return [member._episodes for member in members]


def baseline(name: str, env: Any) -> BaselinePolicy:
    """A baseline as a policy for ``env``, with ``predict`` as a Stable-Baselines3 model has it.

    It gives the action that comes nearest to what the baseline would send. A fitted baseline is fitted on the training
    split of the env's data.

    Args:
        name: Any baseline but ``hindsight``.
        env: An order env from ``gym.make``, ``gym.make_vec`` or ``make_sb3_env``. The policy follows its episodes.
    """
    return BaselinePolicy(name, env)
