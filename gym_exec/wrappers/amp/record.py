"""Demonstrations from a policy or a baseline."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from gym_exec._arguments import whole_number
from gym_exec._envs import env_attribute, env_layers
from gym_exec._monitors import MOST_CUTS_IN_A_ROW
from gym_exec.errors import ArgumentError, DataError
from gym_exec.snapshots.normalized import normalizer_of
from gym_exec.wrappers.amp.clips import FEATURES, OBSERVATIONS, Episode
from gym_exec.wrappers.amp.clock import Stopwatch, stated_dt
from gym_exec.wrappers.amp.demos import Demonstrations, as_frames
from gym_exec.wrappers.amp.features import Choice, Features

_IMAGE_AXES = 3


def record_demos(
    env: gym.Env[Any, Any],
    policy: Any,
    episodes: int = 20,
    *,
    features: Choice = None,
    info_key: str | None = None,
    max_steps: int = 100_000,
    deterministic: bool = True,
    seed: int = 0,
) -> Demonstrations:
    """Play a policy and keep its episodes. One that a restart cut is played again.

    Args:
        env: A single env.
        policy: A function from an observation to an action, or a model or snapshot with ``predict``. On an order env,
            also a baseline's name. On ExecOrder-v0 that gives just the columns ``time`` and ``remaining``.
            A model or snapshot that learned to see or act otherwise than it would here is refused.
        episodes: How many to keep. A baseline on ExecOrder-v0 gives at most one for each training order.
        features: As in ``AMPReward``. By default whole observations and actions are kept, from which a wrapper can
            take any features but an ``info`` key.
        info_key: As in ``AMPReward``.
        max_steps: Where an episode that has not ended is cut off.
        deterministic: Passed to ``predict``.
        seed: Of the first reset.
    """
    if not isinstance(env, gym.Env):
        raise ArgumentError(f"record_demos needs a single Gymnasium env, not {type(env).__name__}.")
    episodes, max_steps = whole_number("episodes", episodes, least=1), whole_number("max_steps", max_steps, least=1)
    if isinstance(policy, str) and env_attribute(env, "problem") is not None:
        from gym_exec.evaluation.baselines import baseline  # these load pandas, as an order env has
        from gym_exec.wrappers.amp.schedules import bar_steps, demos_from_baseline

        if steps := bar_steps(env):
            if features is not None or info_key is not None:
                raise ArgumentError("A baseline gives the columns time and remaining. Leave out features and info_key.")
            return demos_from_baseline(policy, steps, episodes, seed)
        policy = baseline(policy, env)
    if hasattr(policy, "predict"):
        policy = _fitting(policy, env)
    elif not callable(policy):
        raise ArgumentError(f"policy must be a function of an observation, or have predict(); got {policy!r:.80}.")

    chosen, dt = Features(env, features, info_key), stated_dt(env)
    holds = OBSERVATIONS if features is None and info_key is None else FEATURES
    made: list[Episode] = []
    cuts = 0
    while len(made) < episodes:
        act = _by_predict(env, policy, deterministic) if hasattr(policy, "predict") else policy
        played = _play(env, act, chosen, max_steps, None if made or cuts else seed)
        if played is None:
            cuts += 1
            if cuts == MOST_CUTS_IN_A_ROW:
                raise DataError(f"A restart cut {cuts} episodes in a row. Lower max_steps, or use a steadier env.")
            continue
        cuts = 0
        frames, actions, repeats = played
        label = f"Episode {len(made)}"
        durations = None if dt is None else np.full(len(frames), dt * repeats)
        is_whole = holds == OBSERVATIONS and not isinstance(actions[0], dict | tuple)
        kept_actions = np.array(actions) if is_whole else None
        made.append(Episode(label, as_frames(frames, label), durations=durations, actions=kept_actions, holds=holds))
    return Demonstrations._of(made, chosen.names)


def _fitting(policy: Any, env: gym.Env[Any, Any]) -> Any:
    """The policy as it acts on raw observations. As in ``evaluate``, one that learned otherwise is refused."""
    from gym_exec.evaluation.players import Predictor, as_it_acts  # these load pandas
    from gym_exec.evaluation.trained_with import TrainedWith, is_harmless, require_spaces, sorted_wrappers

    trained, name = TrainedWith.of(policy), "policy"
    if trained.env_id is not None:
        problem = env_attribute(env, "problem")
        if problem is None or problem.settings.env_id != trained.env_id:
            raise ArgumentError(f"The policy was trained on {trained.env_id}. Record it in that env.")
        trained.require_interface(name, problem.settings)
    elif spec := getattr(policy, "env_spec", None):
        trained = dataclasses.replace(trained, wrappers=tuple(sorted_wrappers(spec["wrappers"])[0]))
    applied = [type(layer).__name__ for layer in env_layers(env)[:-1] if not is_harmless(type(layer))]
    try:
        trained.require_wrappers(name, applied)
    except ArgumentError:  # whose advice is for `evaluate`
        names = ", ".join((*trained.wrappers, *trained.other_wrappers)) or "no wrapper"
        raise ArgumentError(f"The policy was trained through {names}. Wrap this env in the same way.") from None
    policy = as_it_acts(policy)
    if len(env.observation_space.shape or ()) < _IMAGE_AXES:  # A model turns an image's axes by itself.
        require_spaces(name, policy, env, is_known=trained.env_id is not None)
    Predictor(name, policy)  # refuses a model that has lost its VecNormalize
    return policy


def _play(
    env: gym.Env[Any, Any], act: Callable[[Any], Any], features: Features, max_steps: int, seed: int | None
) -> tuple[list[Any], list[Any], int] | None:
    """An episode's frames, its actions and how many times ``dt`` a step took, or ``None`` if a restart cut it."""
    observation, info = env.reset(seed=seed)
    first = features.frame(observation, None, info)
    frames = [] if first is None else [first.copy()]
    actions: list[Any] = []
    repeats = 1
    for _ in range(max_steps):
        action = act(observation)
        actions.append(action.copy() if isinstance(action, np.ndarray) else action)
        stopwatch = Stopwatch(env) if len(actions) == 1 else None
        try:
            observation, _, terminated, truncated, info = env.step(action)
        finally:
            if stopwatch is not None:
                repeats = stopwatch.stop()
        if info.get("restarted"):
            return None
        frames.append(np.array(features.frame(observation, action, info)))
        if terminated or truncated:
            break
    return frames, actions, repeats


def _by_predict(env: gym.Env[Any, Any], policy: Any, deterministic: bool) -> Callable[[Any], Any]:
    """For one episode, since a recurrent policy's state starts afresh with each."""
    accepted = inspect.signature(policy.predict).parameters
    normalizer = normalizer_of(policy, "The policy")
    options: dict[str, Any] = {"deterministic": deterministic, "state": None}

    def act(observation: Any) -> Any:
        if getattr(policy, "takes_masks", "action_masks" in accepted) and env.has_wrapper_attr("action_masks"):
            options["action_masks"] = env.get_wrapper_attr("action_masks")()
        seen = normalizer.normalize_obs(observation) if normalizer else observation
        answer = policy.predict(seen, **{name: value for name, value in options.items() if name in accepted})
        action, options["state"] = answer if isinstance(answer, tuple) else (answer, None)
        return action.item() if isinstance(action, np.ndarray) and not action.ndim else action

    return act
