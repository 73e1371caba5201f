"""Any Gymnasium env as a simulator: one copy of it for each agent."""

import copy
import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from gym_exec._envs import FRAME_SKIPS, env_attribute, env_layers
from gym_exec.errors import DataError
from gym_exec.sim.offer import RGB_ARRAY, are_column_names
from gym_exec.sim.protocol import MAX_MASK_SIZE, USER_SEED, Role, count_choices
from gym_exec.sim.simulator import Simulator, is_info_key
from gym_exec.sim.spaces import Structure, checked_cast, fields_of

Env = gym.Env[Any, Any]
MAX_INFO_KEYS = 128
_KNOWN_LIBRARIES = ("gymnasium.", "stable_baselines3.", "sb3_contrib.", "gym_exec.")


def serve(make_env: Callable[..., Env], *, address: str | None = None) -> None:
    """Serve copies of ``make_env()`` to a trainer until it closes the link.

    The copies see no call that the trainer did not make. Masks come from ``action_masks()``, or else from
    ``info["action_mask"]``. The env's ``observation_names`` are passed on if they fit its observation. So is its
    ``dt``, times any frame skip of Gymnasium's or Stable-Baselines3's, but not through a wrapper with a ``step`` of
    your own, which might skip frames. Frames are passed on if its ``render_mode`` is ``"rgb_array"``. A ``make_env``
    that has a parameter ``render_mode`` is given that mode when the trainer wants frames.
    """
    with Simulator(address) as sim, ExitStack() as stack:
        if sim.wants_frames and _can_be_asked_for_frames(make_env):
            make_env = partial(make_env, render_mode=RGB_ARRAY)
        envs = []
        for _ in range(sim.n_agents):
            envs.append(stack.enter_context(closing(make_env())))
            sim.ping()
        _Server(sim, envs).run()


def _can_be_asked_for_frames(make_env: Callable[..., Env]) -> bool:
    if "render_mode" not in inspect.signature(make_env).parameters:
        return False
    try:
        with closing(make_env(render_mode=RGB_ARRAY)) as env:
            return _has_frames(env)
    except (TypeError, ValueError, AssertionError):  # the ways in which envs refuse a mode
        return False


def _has_frames(env: Env) -> bool:
    return env.render_mode == RGB_ARRAY and RGB_ARRAY in env.metadata.get("render_modes", ())


def _positive(value: Any) -> float | None:
    return float(value) if _is_number(value) and 0 < value < math.inf else None


def _step_seconds(env: Env) -> float | None:
    """The outermost ``dt``, times the frame skips around it, which the trainer cannot see.

    A user's own ``step`` may repeat actions too. Only a trial step would tell, so a ``dt`` inside it is not passed on.
    """
    repeats = 1
    for layer in env_layers(env):
        if dt := _positive(getattr(layer, "dt", None)):
            return repeats * dt
        stepper = next(kind for kind in type(layer).__mro__ if "step" in vars(kind))
        if not stepper.__module__.startswith(_KNOWN_LIBRARIES):
            break
        if attribute := FRAME_SKIPS.get(stepper.__name__):
            repeats *= getattr(layer, attribute)
    return None


class _Server:
    def __init__(self, sim: Simulator, envs: list[Env]) -> None:
        self._sim, self._envs = sim, envs
        first = envs[0]
        self._observations = Structure(fields_of(first.observation_space, Role.OBSERVATION), Role.OBSERVATION)
        self._actions = Structure(fields_of(first.action_space, Role.ACTION), Role.ACTION)
        # Whether info will hold a mask cannot be known yet, so every discrete env gets room for one.
        self._has_masks = 0 < count_choices(self._actions.fields) <= MAX_MASK_SIZE
        self._has_mask_method = first.has_wrapper_attr("action_masks")
        names = env_attribute(first, "observation_names")  # Inside a wrapper, they may be of another observation.
        sim.start(
            first.observation_space,
            first.action_space,
            spare_info=MAX_INFO_KEYS + 1,  # "restarted" always finds room.
            masks=self._has_masks,
            dt=_step_seconds(first),
            observation_names=names if are_column_names(names, first.observation_space) else None,
            render=(lambda agent: envs[agent].render()) if _has_frames(first) else None,
            render_fps=_positive(first.metadata.get("render_fps")),
        )
        self._labels = [f"The env's {field.label}" for field in self._observations.fields]
        self._observation_columns = self._observations.leaves(sim.observation)

    def run(self) -> None:
        sim, action_columns = self._sim, self._actions.leaves(self._sim.action)
        for stepping, resetting in sim.turns():
            for agent in stepping.tolist():
                action = self._actions.copy_row(action_columns, agent)
                observation, reward, terminated, truncated, info = self._envs[agent].step(action)
                sim.reward[agent] = float(reward)
                sim.terminated[agent], sim.truncated[agent] = bool(terminated), bool(truncated)
                self._publish(agent, observation, info)
            for agent in resetting.tolist():
                seed = int(sim.seed[agent]) if sim.seeded[agent] == USER_SEED else None
                self._publish(agent, *self._envs[agent].reset(seed=seed, options=copy.deepcopy(sim.options)))

    def _publish(self, agent: int, observation: Any, info: Mapping[str, Any]) -> None:
        sim, structure = self._sim, self._observations
        leaves = zip(self._labels, self._observation_columns, structure.leaves(observation), strict=True)
        for label, column, leaf in leaves:
            array = checked_cast(leaf, column.dtype, label)
            if array.shape != column.shape[1:]:  # Assignment would broadcast it silently.
                raise DataError(f"{label} has shape {array.shape}; its space has {column.shape[1:]}.")
            column[agent] = array
        for key in info:
            if key not in sim.info and _is_number(info[key]) and is_info_key(key):
                if len(sim.info) < MAX_INFO_KEYS or key == "restarted":
                    sim.add_info(key)
                else:
                    warnings.warn(f"Only the first {MAX_INFO_KEYS} info keys cross the link.", stacklevel=1)
        for key, column in sim.info.items():
            value = info.get(key)
            column[agent] = value if _is_number(value) else np.nan
        if self._has_masks:
            env = self._envs[agent]
            mask = env.get_wrapper_attr("action_masks")() if self._has_mask_method else info.get("action_mask")
            sim.mask[agent] = 1 if mask is None else self._flatten(mask)
        sim.ping()  # So that the trainer's timeout is for one env, however many there are.

    def _flatten(self, mask: Any) -> Any:
        """Gymnasium nests a mask as the space is nested; sb3-contrib's is flat already."""
        flags = _flags(self._actions.leaves(mask) if isinstance(mask, Mapping) else mask)
        choices = self._sim.mask.shape[1]
        if flags.size != choices:
            raise DataError(f"The env's mask has {flags.size} flags, not one for each of {choices} choices.")
        return flags != 0


def _flags(mask: Any) -> Any:
    if isinstance(mask, (tuple, list)) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_flags(part) for part in mask])
    return np.ravel(mask)


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind in "biuf"
    return isinstance(value, (float, Real, np.bool_))
