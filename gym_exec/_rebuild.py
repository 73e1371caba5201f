"""Make an env again as it was made, and hand on to it what the failed one had gathered."""

import copy
import glob
import inspect
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from gym_exec._atomic import write_atomically
from gym_exec._envs import env_layers
from gym_exec._monitors import guard
from gym_exec._restart import EnvContext, is_finite, using_context
from gym_exec.errors import ArgumentError

Env = gym.Env[Any, Any]
Records = list[tuple[str, dict[str, Any]]]  # For each wrapper that gathers something, its kind and those attributes.

_MONITOR_SUFFIX = "monitor.csv"  # `load_results` joins all files that end with this.
_MONITOR_HEADER_LINES = 2
_MOMENTS = ("obs_rms", "return_rms")
# What Gymnasium's wrappers, single or vector, gather over episodes.
_GATHERED = {
    "NormalizeObservation": ("obs_rms", "_update_running_mean"),
    "NormalizeReward": ("return_rms", "_update_running_mean"),
    "RecordEpisodeStatistics": ("episode_count", "return_queue", "length_queue", "time_queue"),
    "RecordVideo": ("episode_id", "step_id"),  # Its files are named by these.
}
_ADVICE = "Pass a function that makes the env instead: AutoRestart(lambda: ...)."


def recipe_of(env: Env) -> Callable[[], Env]:
    """A function that makes ``env`` again, layer by layer, from the objects that it was given.

    ``gym.make(env.spec)`` would not do: it moves a ``TimeLimit`` inside the other wrappers, and copies the arguments.
    """
    spec = env.unwrapped.spec
    if spec is None or spec.entry_point is None:
        raise ArgumentError(f"{env} has no spec, so it cannot be rebuilt. {_ADVICE}")
    create: Any = spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)
    wrappers = [_wrapping_as(layer) for layer in reversed(env_layers(env)[:-1])]
    return partial(_make_again, partial(create, **spec.kwargs), spec, wrappers)


def vector_recipe_of(spec: EnvSpec) -> Callable[[], object]:
    return partial(gym.make_vec, replace(spec, kwargs={}), **spec.kwargs)  # It would copy those inside the spec.


def _make_again(create: Callable[[], Env], spec: EnvSpec, wrappers: list[Callable[[Env], Env]]) -> Env:
    env = create()
    env.unwrapped.spec = spec
    added_by_entry_point = len(env_layers(env)) - 1
    for wrap in wrappers[added_by_entry_point:]:
        env = wrap(env)
    return env


def _wrapping_as(wrapper: Any) -> Callable[[Env], Env]:
    kind: type[Env] = type(wrapper)
    recorded = {name: value for name, value in getattr(wrapper, "_saved_kwargs", {}).items() if name != "env"}
    if not hasattr(wrapper, "_saved_kwargs") or not _are_all_arguments(recorded, kind):
        raise ArgumentError(f"{kind.__name__} does not record its arguments, so it cannot be rebuilt. {_ADVICE}")
    return partial(kind, **{name: _original(wrapper, name, value) for name, value in recorded.items()})


def _are_all_arguments(recorded: Mapping[str, Any], kind: type) -> bool:
    """A subclass may have recorded only what it passed to its parent."""
    signature = inspect.signature(kind)
    try:
        given = signature.bind(None, **recorded).arguments
    except TypeError:
        return False
    optional = [name for name, parameter in signature.parameters.items() if parameter.default is not parameter.empty]
    return kind.__module__.startswith("gymnasium.") or all(name in given for name in optional)


def _original(wrapper: Any, name: str, recorded: Any) -> Any:
    """Gymnasium records a copy of each argument. The user's own object is the equal one that the wrapper holds."""
    attributes = vars(wrapper)
    named = [attributes[key] for key in (name, f"_{name}") if key in attributes]
    # Under another name, an equal array is more likely the wrapper's working copy.
    held = named or ([] if isinstance(recorded, np.ndarray) else attributes.values())
    equal = [value for value in held if _are_equal(value, recorded)]
    return equal[0] if len(equal) == 1 else recorded


def _are_equal(one: Any, other: Any) -> bool:
    with suppress(Exception):  # Pickling can raise anything.
        return type(one) is type(other) and cloudpickle.dumps(copy.deepcopy(one)) == cloudpickle.dumps(other)
    return False


class Heritage:
    """What passes from each env, single or vector, to the one that replaces it.

    Attributes:
        logs: The files that another build would empty, as Stable-Baselines3's ``Monitor`` does to its CSV.
        records: What its wrappers had gathered at the last ``note``.
    """

    def __init__(self, logs: Iterable[Path] = (), records: Records | None = None) -> None:
        self.logs, self.records = list(logs), records or []
        self._gatherers: list[tuple[str, Any]] = []
        self._registry: dict[str, EnvSpec] = {}

    def build(self, make: Callable[[], object], context: EnvContext) -> object:
        with using_context(context), _keeping_logs(self.logs), _registered(self._registry):
            return make()

    def pass_to(self, env: "Env | VectorEnv[Any, Any, Any]", context: EnvContext) -> None:
        layers = _reachable_layers(env)
        self._gatherers = gatherers_in(env)
        for (kind, layer), (earlier_kind, record) in zip(self._gatherers, self.records, strict=False):
            if kind == earlier_kind:
                vars(layer).update(record)
        self.note()
        ids = {layer.spec.id for layer in layers if layer is layer.unwrapped and layer.spec is not None}
        self._registry = self._registry or {name: gym.registry[name] for name in ids & gym.registry.keys()}
        for layer in layers:
            guard(layer)  # One inside would record the step that brings NaN.
        files: list[Any] = [getattr(vars(layer).get("results_writer"), "file_handler", None) for layer in layers]
        is_first = not self.logs and not any(context._history[:-1])
        self.logs = [Path(file.name) for file in files if "w" in getattr(file, "mode", "")]
        if isinstance(env.unwrapped, AsyncVectorEnv):
            self.logs += _logs_of_workers(env.unwrapped)
        for log in self.logs if is_first else ():
            _remove_copies(log)
        if context._unsent_seed is not None:
            for index, layer in enumerate(layers):
                if layer is layer.unwrapped and not isinstance(layer, SyncVectorEnv | AsyncVectorEnv):
                    layer.np_random = np.random.default_rng([context._unsent_seed, index])

    def note(self) -> None:
        """Note what the env has gathered so far, unless NaN has got into it."""
        if self._gatherers and (records := records_of(self._gatherers)) is not None:
            self.records = records


def build_env(make: Callable[[], object], context: EnvContext, heritage: Heritage) -> Env:
    built = heritage.build(make, context)
    if not isinstance(built, gym.Env):
        raise ArgumentError(f"The env function returned {type(built).__name__}; it must return a gymnasium.Env.")
    return built


def gatherers_in(env: Any) -> list[tuple[str, Any]]:
    layers = _reachable_layers(env)
    kinds = [(kind, layer) for layer in layers for kind in type(layer).__mro__ if kind.__name__ in _GATHERED]
    return [(kind.__name__, layer) for kind, layer in kinds if kind.__module__.startswith("gymnasium.")]


def records_of(gatherers: list[tuple[str, Any]]) -> Records | None:
    """``None`` if they hold NaN."""
    records = [(kind, {name: getattr(layer, name) for name in _GATHERED[kind]}) for kind, layer in gatherers]
    for _, record in records:
        for name in record.keys() & _MOMENTS:
            record[name] = copy.copy(record[name])
            if not is_finite(vars(record[name])):
                return None
    return records


def _reachable_layers(env: Any) -> list[Any]:
    """Those of a ``SyncVectorEnv``'s envs too."""
    envs = env.unwrapped.envs if isinstance(env.unwrapped, SyncVectorEnv) else []
    return [*env_layers(env), *(layer for inner in envs for layer in env_layers(inner))]


def _logs_of_workers(envs: AsyncVectorEnv) -> list[Path]:
    """A worker cannot send its ``Monitor``'s file, so the system is asked. Other records cannot be reached at all."""
    advice = "Wrap each env in AutoRestart instead, or use a SyncVectorEnv."
    for name in _MOMENTS:
        if all(envs.call("has_wrapper_attr", name)) and any(envs.get_attr("update_running_mean")):
            raise ArgumentError(f"A restart would lose the {name} of the normalisers in an AsyncVectorEnv. {advice}")
    if any(envs.call("has_wrapper_attr", "video_folder")):
        raise ArgumentError(f"A restart would overwrite the videos that an AsyncVectorEnv's envs record. {advice}")
    if not any(envs.call("has_wrapper_attr", "results_writer")):
        return []
    folders = [Path(f"/proc/{process.pid}/fd") for process in envs.processes]
    if not folders[0].is_dir():
        raise ArgumentError(f"On this system a restart would empty the Monitor logs of an AsyncVectorEnv. {advice}")
    files = {descriptor.resolve() for folder in folders for descriptor in folder.iterdir()}
    return sorted(file for file in files if file.name.endswith(_MONITOR_SUFFIX))


@contextmanager
def _registered(specs: Mapping[str, EnvSpec]) -> Iterator[None]:
    """Meanwhile, ids that were registered anew since mean what they did."""
    later = {name: gym.registry[name] for name, spec in specs.items() if gym.registry.get(name, spec) is not spec}
    gym.registry.update({name: specs[name] for name in later})
    try:
        yield
    finally:
        gym.registry.update(later)


def _copy_path(log: Path, content: bytes) -> Path:
    """Named by its content, so that a build that is tried again adds no second copy."""
    return log.with_name(f"{log.name.removesuffix(_MONITOR_SUFFIX)}{zlib.crc32(content):08x}.{_MONITOR_SUFFIX}")


def _remove_copies(log: Path) -> None:
    """A new run has overwritten the log. The rest of the old one would pass for its own episodes."""
    for file in log.parent.glob(f"{glob.escape(log.name.removesuffix(_MONITOR_SUFFIX))}????????.{_MONITOR_SUFFIX}"):
        with suppress(OSError):
            if file == _copy_path(log, file.read_bytes()):
                file.unlink()


@contextmanager
def _keeping_logs(logs: Iterable[Path]) -> Iterator[None]:
    """Leave a copy beside each log that is emptied meanwhile. It is made first, since a build can kill the process."""
    copies = []
    for log in logs:
        with suppress(FileNotFoundError):
            content = log.read_bytes()
            if content.count(b"\n") > _MONITOR_HEADER_LINES:
                copy = _copy_path(log, content)
                write_atomically(copy, content)
                copies.append((log, content, copy))
    try:
        yield
    finally:
        for log, content, copy in copies:
            with suppress(FileNotFoundError):
                if log.read_bytes().startswith(content):
                    copy.unlink()
