"""Any agent as a player: a function, a model, a snapshot, or an object of the user's with a state of its own."""

import copy
import gc
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from gymnasium.wrappers import NormalizeObservation
from numpy.typing import NDArray

from gym_exec._arrays import Floats
from gym_exec._envs import env_attribute, env_layers
from gym_exec.errors import ArgumentError
from gym_exec.evaluation.baselines import joined
from gym_exec.order_env.envs import single_envs
from gym_exec.order_env.episodes import Episodes, checked_actions
from gym_exec.order_env.interface import EpisodeBatch, Orders, Played, Problem, play_to_the_end
from gym_exec.order_env.user_functions import UserFunction
from gym_exec.snapshots.normalized import normalizer_of
from gym_exec.snapshots.vec_wrappers import changing_wrappers

Env = gym.Env[Any, Any]
Wrapper = Callable[[Env], Env]
_ENVS_SIDE_BY_SIDE = 32


def is_model(policy: Any) -> bool:
    """Whether it is one of Stable-Baselines3's. Where that has not been imported, none exists."""
    library = sys.modules.get("stable_baselines3.common.base_class")
    return library is not None and isinstance(policy, library.BaseAlgorithm)


def env_of(policy: Any) -> Any:
    """The ``VecEnv`` that a model learns in, if it is a model and has one."""
    return policy.get_env() if is_model(policy) else None


def model_behind(policy: Any) -> Any:
    """For ``model.policy`` that model, since it alone knows its ``VecNormalize``. Anything else stays as it is."""
    library = sys.modules.get("stable_baselines3.common.base_class")
    if library is None or not isinstance(policy, library.BasePolicy):
        return policy
    # A network has no reference to its model.
    models = [one for one in gc.get_objects() if library.BaseAlgorithm in type(one).__mro__]
    owners = [model for model in models if vars(model).get("policy") is policy]
    if len(owners) == 1:
        return owners[0]
    # One whose own optimisers never ran has learned outside any model, as by behaviour cloning.
    if any(getattr(getattr(module, "optimizer", None), "state", None) for module in policy.modules()):
        raise ArgumentError(
            f"A bare {type(policy).__name__} does not say whether it learned under VecNormalize. Give the model or its "
            "snapshot. If it takes raw observations, `lambda x: policy.predict(x, deterministic=True)[0]` plays it."
        )
    return policy


def require_playable(name: str, policy: Any) -> None:
    if changing := changing_wrappers(env_of(policy), policy):
        raise ArgumentError(
            f"{name} learns through the VecEnv wrapper {changing[0]}, which does not pass observations and actions on "
            "unchanged when it is tried. No order can be played through it, so make it a Gymnasium wrapper."
        )


class Predictor:
    """Takes raw observations, acts deterministically, and carries a recurrent policy's state from call to call."""

    def __init__(self, name: str, policy: Any) -> None:
        policy = as_it_acts(policy)
        self._predict, self._state = UserFunction(f"policy {name!r}, in", policy.predict), None
        self._accepted = set(inspect.signature(policy.predict).parameters)
        self.takes_masks: bool = getattr(policy, "takes_masks", "action_masks" in self._accepted)
        self._normalizer = normalizer_of(policy, repr(name))

    @property
    def has_memory(self) -> bool:
        """Whether its earlier calls bear on the next."""
        return self._state is not None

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
    """Behind ``VecFrameStack``, or a second ``VecNormalize``, a model acts through its snapshot, which has them all."""
    layers = [vars(layer) for layer in env_layers(env_of(policy))]
    if not any("stacked_obs" in layer for layer in layers) and sum("norm_obs" in layer for layer in layers) < 2:
        return policy
    from gym_exec.snapshots.export import make_snapshot  # loads torch, which the model has loaded already

    return make_snapshot(policy)


@dataclass(frozen=True)
class Probe:
    """Shows a policy one column of the observation at a fixed value."""

    column: int
    value: float
    script: Floats | None = None  # by order and step, actions that the env takes in place of the policy's


class _Tap(gym.Wrapper[Any, Any, Any, Any]):
    """Lies under a policy's wrappers, to note the actions that reach the env and to apply a ``Probe``."""

    def __init__(self, env: Env, probe: Probe | None) -> None:
        super().__init__(env)
        self._probe = probe
        self.order = 0  # the row of the probe's script

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self._actions: list[NDArray[Any]] = []
        observation, info = self.env.reset(**arguments)
        return self._shown(observation), info

    def step(self, action: Any) -> Any:
        taken = action
        if self._probe is not None and self._probe.script is not None:
            taken = self._probe.script[self.order, len(self._actions)]
        observation, *rest = self.env.step(taken)
        self._actions.append(np.array(action))
        return self._shown(observation), *rest

    def _shown(self, observation: Any) -> Any:
        if self._probe is not None:
            observation[self._probe.column] = self._probe.value
        return observation

    def played(self) -> Played:
        batch: EpisodeBatch = self.unwrapped._batch  # type: ignore[attr-defined]
        if not batch.done[0]:
            raise ArgumentError("A wrapper ended an order before its deadline. Leave it out of evaluation.")
        flat = np.concatenate([action.ravel() for action in self._actions])
        actions = checked_actions(flat, len(self._actions), self.action_space)
        return batch.played()._replace(actions=actions[None])


class PolicyPlayer:
    """Plays all orders as one batch where it can. Wrappers, and agents with ``reset``, need single envs."""

    def __init__(self, name: str, policy: Any, wrappers: Sequence[Wrapper] = ()) -> None:
        self._name, self._policy, self._wrappers = name, policy, wrappers
        self._predicts = hasattr(policy, "predict") and not (hasattr(policy, "reset") and hasattr(policy, "act"))
        self._has_reset = not self._predicts and hasattr(policy, "reset")
        if not self._predicts:
            act = getattr(policy, "act", policy) if self._has_reset else policy
            if not callable(act):
                raise ArgumentError(
                    f"The policy {name!r} is a {type(policy).__name__}. Give a baseline's name, a model or snapshot "
                    "with predict(), an object with reset() and act(), or a function from one observation to an action."
                )
            self._act, self._takes_mask = UserFunction("policy", act), _has_parameter(act, "action_mask")

    def __call__(self, problem: Problem, orders: Orders, probe: Probe | None = None) -> Played:
        if self._wrappers or self._has_reset:
            return self._in_single_envs(problem, orders, probe)
        batch, space = problem.batch(len(orders), orders, with_rewards=False), problem.action_space
        batch.begin(np.arange(len(orders)), orders)
        predictor = Predictor(self._name, self._policy) if self._predicts else None
        wants_masks = predictor.takes_masks if predictor else self._takes_mask
        zeros = checked_actions(np.zeros((batch.size, *(space.shape or ()))), batch.size, space)
        chosen: list[Floats] = []

        def act(step: int) -> Floats:
            observations, actions = batch.observations.copy(), zeros.copy()
            if probe is not None:
                observations[:, probe.column] = probe.value
            masks = batch.action_masks() if wants_masks and isinstance(space, gym.spaces.Discrete) else None
            if predictor is not None:
                answer = predictor(observations, np.full(batch.size, step == 0), masks)
                actions = checked_actions(answer, batch.size, space, self._name)
            else:
                self._ask_each(np.flatnonzero(~batch.done).tolist(), observations, masks, actions, space)
                actions = checked_actions(actions, batch.size, space, self._name)
            chosen.append(actions.copy())
            chosen[-1][batch.done] = np.nan
            return actions if probe is None or probe.script is None else np.nan_to_num(probe.script[:, step])

        return play_to_the_end(problem, batch, act)._replace(actions=np.stack(chosen, axis=1))

    def _ask_each(self, slots: list[int], observations: Any, masks: Any, out: Floats, space: gym.Space[Any]) -> None:
        """The values are left for one check of all, which would otherwise take most of the time."""
        rows = out.reshape(len(out), -1)
        has_several = rows.shape[1] > 1  # NumPy would spread a single number over them
        for slot in slots:
            action = self._ask(observations[slot], None if masks is None else masks[slot])
            try:
                rows[slot] = np.reshape(action, rows.shape[1]) if has_several else action
            except (TypeError, ValueError):
                rows[slot] = checked_actions(action, 1, space, self._name)

    def _ask(self, observation: Any, mask: Any) -> Any:
        return self._act(observation, action_mask=mask) if self._takes_mask else self._act(observation)

    def make_env(self, problem: Problem, orders: Orders) -> Env:
        return self._wrapped(_bare_env(problem, orders))

    def _wrapped(self, env: Env) -> Env:
        for wrapper in self._wrappers:
            env = UserFunction("wrapper", wrapper)(env)
            if not isinstance(env, gym.Env):
                raise ArgumentError(f"Each of wrappers= must take an env and return one; one gave {env!r:.80}.")
        _lend_statistics(self._policy, env)
        return env

    def _in_single_envs(self, problem: Problem, orders: Orders, probe: Probe | None) -> Played:
        count = 1 if self._has_reset else min(len(orders), _ENVS_SIDE_BY_SIDE)
        taps = [_Tap(_bare_env(problem, orders[:1]), probe) for _ in range(count)]
        envs, parts = [self._wrapped(tap) for tap in taps], []
        for first in range(0, len(orders), count):
            some = orders[first : first + count]
            for row, tap in enumerate(taps, first):
                tap.order = row
            self._play(envs[: len(some)], [problem.spell_out(order) for order in some])
            parts += [tap.played() for tap in taps[: len(some)]]
        return joined(parts)

    def _play(self, envs: list[Env], orders: list[dict[str, Any]]) -> None:
        predictor = Predictor(self._name, self._policy) if self._predicts else None
        is_discrete = isinstance(envs[0].unwrapped.action_space, gym.spaces.Discrete)
        wants_masks = is_discrete and (predictor.takes_masks if predictor else self._takes_mask)
        if self._has_reset:
            UserFunction("policy", self._policy.reset)()
        seen = [env.reset(seed=0, options={"order": order})[0] for env, order in zip(envs, orders, strict=True)]
        starts, ended, space = np.ones(len(envs), bool), np.zeros(len(envs), bool), envs[0].observation_space
        while not ended.all():
            masks: Any = np.stack([env.get_wrapper_attr("action_masks")() for env in envs]) if wants_masks else None
            actions: NDArray[Any] | None = None
            if predictor is not None:
                empty: Any = create_empty_array(space, len(envs))
                actions = predictor(concatenate(space, seen, empty), starts, masks)
            starts = np.zeros_like(starts)
            for index in np.flatnonzero(~ended):
                mask = masks[index] if wants_masks else None
                action = self._ask(seen[index], mask) if actions is None else actions[index]
                seen[index], _, terminated, truncated, _ = envs[index].step(action)
                ended[index] = terminated or truncated


def _bare_env(problem: Problem, orders: Orders) -> Env:
    return single_envs(Episodes(problem, 1, orders=orders), problem.settings.as_kwargs())[0]


def blank_normalizers(env: Env) -> list[Any]:
    """Its ``NormalizeObservation`` wrappers that have seen nothing yet."""
    return [one for one in env_layers(env) if isinstance(one, NormalizeObservation) and one.obs_rms.count < 1]


def _lend_statistics(policy: Any, env: Env) -> None:
    """A new ``NormalizeObservation`` would scale observations otherwise than the one that the model learned behind."""
    trained_in, blank = env_of(policy), blank_normalizers(env)
    with suppress(OSError, EOFError):  # its workers have been closed
        if blank and trained_in is not None and trained_in.has_attr("obs_rms"):
            blank[0].obs_rms = copy.deepcopy(env_attribute(trained_in.unwrapped, "obs_rms"))
            blank[0].update_running_mean = False


def _has_parameter(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except ValueError:  # written in C
        return False
