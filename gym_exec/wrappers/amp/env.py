"""The style reward for a single env, whose arguments take forms that the env's spec can store as JSON."""

import base64
import binascii
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self, SupportsFloat, Unpack

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from gym_exec._envs import env_attribute, env_layers, normalizes_observations
from gym_exec._json import as_json
from gym_exec.errors import ArgumentError, DataError, UsageError
from gym_exec.order_env.user_functions import import_function
from gym_exec.snapshots.codec import import_path
from gym_exec.wrappers.amp import archive
from gym_exec.wrappers.amp.controls import Controls
from gym_exec.wrappers.amp.core import Core, Options
from gym_exec.wrappers.amp.demos import Demonstrations, read_saved
from gym_exec.wrappers.amp.discriminator import Discriminator
from gym_exec.wrappers.amp.load import load_demos, names_files

_FLAG = {False: np.array([False]), True: np.array([True])}

_DATA_URI = "data:application/x-npz;base64,"


class AMPReward(Controls, gym.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Reward behaviour that looks like the demonstrations: ``task_weight × task + style_weight × style``.

    ```python
    env = AMPReward(gym.make("Pendulum-v1"), "demos.npz")
    ```

    ``task`` is the env's own reward, and ``style`` lies in [0, 1]. ``info`` has both, unweighted, as ``task_reward``
    and ``style_reward``. A *frame* is the features of one step, and a *window* is a few frames in a row.

    The style reward comes from a discriminator, a small network that tells the demonstrations' windows from the
    agent's. It learns as the agent does: by ``AMPCallback``, by calls of ``update()``, or else by itself.
    ``style_report()`` shows whether the agent has come to move like the demonstrations.

    Its spec goes to JSON and back. That holds a file's path, an object as it was when the wrapper was made, and a
    function's import path, which a lambda lacks.

    Args:
        env: Any env. Wrappers that normalise observations go outside this one, and ``AutoRestart`` inside.
        demos: A list of per-episode arrays, ``Demonstrations``, or what ``load_demos`` reads. They hold frames of the
            features, or whole observations to take these from.
        task_weight: Of the env's own reward. Default 0.5. Both weights and ``frozen`` can be set later, as attributes.
        style_weight: Of the style reward. Default 0.5.
        history: Frames in a window. Default 2, or that of a given discriminator.
        features: Indices into the flat observation, names from the env's ``observation_names``, keys of a Dict, or a
            function of an observation and the action that led to it (zeros after a reset). By default the columns
            that the demonstrations name, else the whole observation.
        info_key: Take the features from this key of ``info`` instead.
        demos_hold: ``"observations"`` or ``"features"``. Needed only where the demonstrations could be either.
        dt: The seconds of a step, to which timed demonstrations are resampled. By default the env's ``dt``, times any
            frame skip inside this wrapper.
        discriminator: A dict of ``Discriminator`` settings, the file of a saved one, or one to share with other envs.
        update_every: Update the discriminator whenever it has this many new steps, from all envs that share it.
            By default that is about 2,000 steps, and only while nothing else updates it.
        frozen: Only score. With a trained discriminator, ``demos`` may then be ``None``.
    """

    def __init__(self, env: gym.Env[Any, Any], demos: Any, **options: Unpack[Options]) -> None:
        if not isinstance(env, gym.Env):
            raise ArgumentError(
                f"AMPReward wraps a single env, not {type(env).__name__}. Use VectorAMPReward for a Gymnasium vector "
                "env, or gym_exec.vec.VecAMPReward for Stable-Baselines3's."
            )
        gym.Wrapper.__init__(self, env)
        refuse_drifting_observations(env)
        demos = given_form("demos", demos)
        if demos is not None and not names_files(demos):
            demos = load_demos(demos, env=env)
        given: Any = {name: given_form(name, value) for name, value in options.items()}
        self._amp = Core(env, 1, demos, **given)
        stored = {name: stored_form(value) for name, value in {"demos": demos, **given}.items()}
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **stored)
        self._shares_discriminator = isinstance(given.get("discriminator"), Discriminator)
        self._has_ended: bool | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin(observation, info)
        return observation, {**info, "task_reward": 0.0, "style_reward": 0.0}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._has_ended is None:
            raise UsageError("Call reset() before step().")
        observation, task, terminated, truncated, info = self.env.step(action)
        # A step after the end is the reset of an env that resets itself.
        only_resets, done = self._has_ended, bool(terminated or truncated)
        is_real = not (only_resets or info.get("restarted"))
        frame = self._amp.features.frame(observation, action, info) if is_real else None
        frames = np.zeros((1, self.discriminator.frame_size), np.float32) if frame is None else frame[None]
        rewards = np.array([task], float).ravel()
        step = self._amp.step(frames, rewards, _FLAG[is_real], _FLAG[bool(terminated)], _FLAG[done])
        if only_resets:
            self._begin(observation, info)
        self._has_ended = done
        info = {**info, "task_reward": step.task.item(), "style_reward": step.style.item()}
        return observation, step.rewards.item(), terminated, truncated, info

    def checkpoint_state(self) -> dict[str, Any]:
        """A shared discriminator is left to ``AMPCallback``, so that it is not stored once for each env."""
        state = self._amp.state(with_discriminator=not self._shares_discriminator)
        if inner_state := env_attribute(self.env, "checkpoint_state"):  # Only an env's outermost layer is asked.
            state["inner"] = inner_state()
        return state

    def restore_checkpoint_state(self, state: dict[str, Any]) -> None:
        self._amp.restore(state)
        if "inner" in state:
            self.env.get_wrapper_attr("restore_checkpoint_state")(state["inner"])

    def _begin(self, observation: Any, info: dict[str, Any]) -> None:
        core = self._amp
        frames = core.gather(_FLAG[True], lambda _: core.features.frame(observation, None, info))
        core.begin_with(_FLAG[True], *frames)
        self._has_ended = False


def refuse_drifting_observations(env: Any) -> None:
    """In a batch, a normaliser may be around the whole, or around each env."""
    *wrappers, inner = env_layers(env)
    around = any(hasattr(layer, "obs_rms") and getattr(layer, "update_running_mean", False) for layer in wrappers)
    if around or (normalizes_observations(inner) and env_attribute(inner, "update_running_mean")):
        raise ArgumentError(
            "NormalizeObservation keeps changing the scale of observations, and demonstrations cannot follow. Put it "
            "outside the AMP wrapper; for a VecEnv, put a VecNormalize there instead."
        )


class _Embedded(str):
    """The file of an object, as a data URI. It keeps the object too, which an env rebuilt in this process shares."""

    source: Demonstrations | Discriminator

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return repr(self.source)


def stored_form(value: Any) -> Any:
    """A function with no import path, such as a lambda, has no such form, and stays as it is."""
    if isinstance(value, Demonstrations | Discriminator):
        text = _Embedded(_DATA_URI + base64.b64encode(value._to_bytes()).decode())
        text.source = value
        return text
    if isinstance(value, slice):
        return {"slice": as_json([value.start, value.stop, value.step])}
    if callable(value):
        return value if (path := import_path(value)) is None else {"function": path}
    with suppress(TypeError, ValueError):
        return as_json(list(value) if isinstance(value, range) else value)
    return value


def given_form(name: str, value: Any) -> Any:
    """The inverse of ``stored_form``."""
    if isinstance(value, _Embedded):
        return value.source
    if isinstance(value, str) and value.startswith(_DATA_URI):
        return _unpacked(name, value.removeprefix(_DATA_URI))
    if name == "features" and isinstance(value, Mapping) and value.keys() == {"slice"}:
        return slice(*value["slice"])
    if name == "features" and isinstance(value, Mapping) and value.keys() == {"function"}:
        return import_function(value["function"])
    return value


def _unpacked(name: str, text: str) -> Demonstrations | Discriminator:
    where = f"The spec's {name}"
    try:
        content = base64.b64decode(text)
    except binascii.Error as error:
        raise DataError(f"{where}: is cut off or damaged. Copy the whole spec again.") from error
    with archive.opened(content, where) as arrays:
        return read_saved(arrays, where) if name == "demos" else Discriminator._read(arrays, where, "cpu")
