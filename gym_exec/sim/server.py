"""Any Gymnasium env as a simulator: one copy of it for each agent."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from gym_exec.errors import DataError
from gym_exec.sim.protocol import MAX_NAME_BYTES, USER_SEED, Role, count_choices
from gym_exec.sim.simulator import Simulator
from gym_exec.sim.spaces import Structure, fields_of

Env = gym.Env[Any, Any]
_PROBE_STEPS = 1000


def serve(make_env: Callable[[], Env], *, info_keys: Sequence[str] | None = None, address: str | None = None) -> None:
    """Serve copies of ``make_env()`` to a trainer until it closes the link.

    ``info_keys`` names the numbers in ``info`` that cross the link. By default they are learnt from one random
    episode of a spare copy, so that the served copies see no call that the trainer did not make.
    """
    with Simulator(address) as sim, ExitStack() as stack:
        envs = []
        for _ in range(sim.n_agents):
            envs.append(stack.enter_context(closing(make_env())))
            sim.ping()
        observations = Structure(fields_of(envs[0].observation_space, Role.OBSERVATION), Role.OBSERVATION)
        actions = Structure(fields_of(envs[0].action_space, Role.ACTION), Role.ACTION)
        seen: dict[Any, bool] = {}
        if info_keys is None:
            with closing(make_env()) as spare:
                seen = _probe(spare, sim.ping)
        keys = [key for key, crosses in seen.items() if crosses] if info_keys is None else list(info_keys)
        has_masks = count_choices(actions.fields) > 0 and (
            envs[0].has_wrapper_attr("action_masks") or "action_mask" in seen
        )
        sim.start(envs[0].observation_space, envs[0].action_space, info_keys=keys, masks=has_masks)
        _run(sim, envs, observations, actions, known_keys=set(seen) if info_keys is None else None)


def _run(
    sim: Simulator, envs: list[Env], observations: Structure, actions: Structure, known_keys: set[Any] | None
) -> None:
    observation_columns, action_columns = observations.leaves(sim.observation), actions.leaves(sim.action)

    def publish(agent: int, observation: Any, info: Mapping[str, Any]) -> None:
        leaves = zip(observations.fields, observation_columns, observations.leaves(observation), strict=True)
        for field, column, leaf in leaves:
            if np.shape(leaf) != field.low.shape:  # Assignment would broadcast it silently.
                raise DataError(f"The env's {field.label} has shape {np.shape(leaf)}; its space has {field.low.shape}.")
            column[agent] = leaf
        for key, column in sim.info.items():
            column[agent] = value if _is_number(value := info.get(key)) else np.nan
        if sim.mask.size:
            sim.mask[agent] = _mask(envs[agent], info)
        if known_keys is not None and not known_keys.issuperset(info):
            late = [key for key in info if key not in known_keys and _is_number(info[key])]
            if late:
                warnings.warn(
                    f"The info keys {late} came too late to cross the link. List all with --info.", stacklevel=1
                )
            known_keys.update(info)

    for stepping, resetting in sim.turns():
        for agent in stepping.tolist():
            observation, reward, terminated, truncated, info = envs[agent].step(actions.copy_row(action_columns, agent))
            sim.reward[agent] = float(reward)
            sim.terminated[agent], sim.truncated[agent] = bool(terminated), bool(truncated)
            publish(agent, observation, info)
        for agent in resetting.tolist():
            seed = int(sim.seed[agent]) if sim.seeded[agent] == USER_SEED else None
            publish(agent, *envs[agent].reset(seed=seed, options=sim.options))


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind in "biuf"
    return isinstance(value, (float, Real, np.bool_))


def _mask(env: Env, info: Mapping[str, Any]) -> Any:
    """sb3-contrib's convention, or else Gymnasium's."""
    mask = (
        env.get_wrapper_attr("action_masks")() if env.has_wrapper_attr("action_masks") else info.get("action_mask", 1)
    )
    return np.concatenate([np.ravel(part) for part in mask]) if isinstance(mask, tuple) else np.ravel(mask)


def _probe(env: Env, ping: Callable[[], None]) -> dict[Any, bool]:
    """The keys of ``info`` in one random episode, and whether each can cross the link."""
    env.action_space.seed(0)
    infos = [env.reset(seed=0)[1]]
    for _ in range(_PROBE_STEPS):
        ping()
        *_, terminated, truncated, info = env.step(_random_action(env, infos[-1]))
        infos.append(dict(info))
        if terminated or truncated:
            break
    seen: dict[Any, bool] = {}
    for key, value in (item for info in infos for item in info.items()):
        has_name = isinstance(key, str) and 0 < len(key.encode()) <= MAX_NAME_BYTES
        seen[key] = seen.get(key, False) or (has_name and _is_number(value))
    return seen


def _random_action(env: Env, info: Mapping[str, Any]) -> Any:
    """An allowed action, as an env may raise on any other."""
    space = env.action_space
    if not isinstance(space, (gym.spaces.Discrete, gym.spaces.MultiDiscrete)) or len(space.shape or ()) > 1:
        return space.sample()
    sizes = [space.n] if isinstance(space, gym.spaces.Discrete) else space.nvec
    flags = np.broadcast_to(_mask(env, info) != 0, int(np.sum(sizes))).astype(np.int8)
    if isinstance(space, gym.spaces.Discrete):
        return space.sample(flags)
    return space.sample(tuple(np.split(flags, np.cumsum(sizes)[:-1])))
