"""Env functions, packed so that a worker can run them without importing the trainer's script."""

import pickle
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from gym_exec._restart import require_env
from gym_exec.errors import ArgumentError

borrowed_ids: set[str] = set()  # In a worker, the env ids that are copies of the trainer's.


@dataclass(frozen=True)
class Recipe:
    """An env function, and the env ids that were registered where it came from."""

    env_fn: bytes
    specs: dict[str, bytes]

    def make(self) -> gym.Env[Any, Any]:
        for env_id, spec in self.specs.items():
            if env_id not in gym.registry:
                with suppress(Exception):  # If the env needs this id, gym.make says that it is missing.
                    gym.registry[env_id] = pickle.loads(spec)
                    borrowed_ids.add(env_id)
        # The env's own module may register its id again as it is imported.
        warnings.filterwarnings("ignore", message=".*Overriding environment")
        return require_env(pickle.loads(self.env_fn)())


def pack_recipes(env_fns: Sequence[Callable[[], gym.Env[Any, Any]]]) -> list[Recipe]:
    specs = _pack_registry()
    recipes: dict[int, Recipe] = {}
    for slot, env_fn in enumerate(env_fns):
        if not callable(env_fn):
            raise ArgumentError(f"env_fns[{slot}] is {env_fn!r}. Pass a function that makes the env: lambda: ...")
        if id(env_fn) not in recipes:
            try:
                recipes[id(env_fn)] = Recipe(cloudpickle.dumps(env_fn), specs)
            except Exception as error:
                raise ArgumentError(
                    f"env_fns[{slot}] cannot be sent to a worker: {error}. Create that object inside the function."
                ) from error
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
