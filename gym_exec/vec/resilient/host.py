"""The envs of one worker. A host does what it is told and reports; every decision is the supervisor's."""

import pickle
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from gym_exec._envs import env_layers
from gym_exec._restart import EnvContext, NonFiniteError, build_env, monitor_logs, require_finite, using_context
from gym_exec.errors import ArgumentError
from gym_exec.vec.resilient import protocol
from gym_exec.vec.resilient.protocol import EnvDescription, Fault, ObservationTable, Reply, Request, row_dtype

borrowed_ids: set[str] = set()  # In a worker, the env ids that are copies of the trainer's.

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Recipe:
    """An env function, packed so that a worker can run it without the trainer's script, and the trainer's env ids."""

    env_fn: bytes
    specs: dict[str, bytes]

    def make(self) -> object:
        for env_id, spec in self.specs.items():
            if env_id not in gym.registry:
                with suppress(Exception):  # If the env needs this id, gym.make says that it is missing.
                    gym.registry[env_id] = pickle.loads(spec)
                    borrowed_ids.add(env_id)
        # The env's own module may register its id again as it is imported.
        warnings.filterwarnings("ignore", message=".*Overriding environment")
        return pickle.loads(self.env_fn)()


def pack_recipes(env_fns: Sequence[Callable[[], gym.Env[Any, Any]]]) -> list[Recipe]:
    specs = _pack_registry()
    recipes: dict[int, Recipe] = {}
    for slot, env_fn in enumerate(env_fns):
        if not callable(env_fn):
            raise ArgumentError(f"env_fns[{slot}] is {env_fn!r}. Pass a function that makes the env: lambda: ...")
        if id(env_fn) not in recipes:
            pickled = protocol.pack(env_fn, f"env_fns[{slot}]", "Create that object inside the function.")
            recipes[id(env_fn)] = Recipe(pickled, specs)
    return [recipes[id(env_fn)] for env_fn in env_fns]


@dataclass(frozen=True)
class _DeferredEntryPoint:
    """Unpickles an entry point only when it is used, so that an unrelated id imports nothing."""

    pickled: bytes

    def __call__(self, **kwargs: Any) -> Any:
        return pickle.loads(self.pickled)(**kwargs)


def _pack_registry() -> dict[str, bytes]:
    specs = {}
    for env_id, spec in gym.registry.items():
        with suppress(Exception):  # An id that cannot be pickled must not stop envs that do not use it.
            creator: Any = spec.entry_point
            if isinstance(creator, str) and creator.startswith("__main__:"):
                creator = load_env_creator(creator)
            if callable(creator):
                creator = _DeferredEntryPoint(cloudpickle.dumps(creator))
            specs[env_id] = cloudpickle.dumps(replace(spec, entry_point=creator, vector_entry_point=None))
    return specs


class Build(NamedTuple):
    """The argument of ``"build"``: what to make, and what it inherits from the envs before it."""

    recipe: Recipe
    context: EnvContext
    setters: Sequence[bytes] = ()
    logs: Sequence[Path] = ()


class EnvHost:
    """Answers requests for ``slots``.

    A transport provides ``allocate``, for the memory that observations are written to, and ``announce``, which is told
    each slot before its env runs and ``None`` at the end, so that a hang or a death can be traced to one env.
    """

    def __init__(self, slots: range, allocate: Callable[[int], Any], announce: Callable[[int | None], None]) -> None:
        self._slots = slots
        self._allocate = allocate
        self._announce = announce
        self._envs: dict[int, gym.Env[Any, Any]] = {}
        self._contexts: dict[int, EnvContext] = {}
        self._table: ObservationTable | None = None

    def handle(self, request: Request) -> Reply:
        run = getattr(self, f"_{request.command}")
        results = []
        for slot, argument in zip(request.slots, request.arguments, strict=True):
            self._announce(slot)
            try:
                results.append(run(slot, argument))
            except Exception as error:
                results.append(Fault.from_error(error, slot, keep_error=request.command == "call"))
        self._announce(None)
        return Reply(results, None if self._table is None else self._table.rows)

    def close(self) -> None:
        for slot in list(self._envs):
            self._close(slot, None)

    def _build(self, slot: int, build: Build) -> EnvDescription:
        self._contexts[slot] = build.context
        env = self._envs[slot] = build_env(build.recipe.make, build.context, build.logs)
        for setter in build.setters:
            pickle.loads(setter)(env)
        if self._table is None:
            self._table = ObservationTable(env.observation_space, len(self._slots), self._allocate)
        elif self._table.dtype != row_dtype(env.observation_space):
            raise ArgumentError(f"Its observation space, {env.observation_space}, differs from the other envs'.")
        has_masks = env.has_wrapper_attr("action_masks")
        return EnvDescription(env.observation_space, env.action_space, env.render_mode, has_masks, monitor_logs(env))

    def _reset(self, slot: int, argument: tuple[int | None, bytes | None]) -> dict[str, Any]:
        seed, options = argument
        extra = {} if options is None else {"options": pickle.loads(options)}
        with using_context(self._contexts[slot]):
            observation, info = self._envs[slot].reset(seed=seed, **extra)
        require_finite(observation)
        self._write(slot, observation)
        return dict(info)

    def _step(self, slot: int, action: Any) -> tuple[float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._envs[slot].step(action)
        require_finite(observation, reward)
        reward = float(reward)
        if not abs(reward) <= _FLOAT32_MAX:
            raise NonFiniteError(f"the reward is {reward}, which is not finite as the float32 that the agent stores")
        self._write(slot, observation)
        return reward, bool(terminated), bool(truncated), dict(info)

    def _trial_step(self, slot: int, _: None) -> object:
        """Step with a random action, which must be an allowed one if the env has masks."""
        env = self._envs[slot]
        space = env.action_space
        space.seed(0)
        if not env.has_wrapper_attr("action_masks"):
            return self._step(slot, space.sample())
        if isinstance(space, gym.spaces.Discrete):
            mask = np.asarray(env.get_wrapper_attr("action_masks")(), dtype=np.int8)
            return self._step(slot, space.sample(mask.reshape(-1)))
        return None  # Masks of other spaces have no agreed layout.

    def _call(self, slot: int, function: bytes) -> bytes:
        return protocol.dumps(pickle.loads(function)(self._envs[slot]))

    def _close(self, slot: int, _: None) -> None:
        with suppress(Exception):  # A broken env often cannot close either.
            self._envs.pop(slot).close()

    def _write(self, slot: int, observation: Any) -> None:
        assert self._table is not None
        self._table.write(slot - self._slots.start, observation)


# What `"call"` runs. These live here so that unpickling them does not import Stable-Baselines3.


def call_method(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], env: gym.Env[Any, Any]) -> Any:
    return env.get_wrapper_attr(name)(*args, **kwargs)


def is_wrapped(module: str, name: str, env: gym.Env[Any, Any]) -> bool:
    """The wrapper goes by name: ``VecMonitor`` asks about ``Monitor``, and that class would bring torch with it."""
    wrappers = [layer for layer in env_layers(env) if isinstance(layer, gym.Wrapper)]
    return any((cls.__module__, cls.__name__) == (module, name) for layer in wrappers for cls in type(layer).__mro__)
