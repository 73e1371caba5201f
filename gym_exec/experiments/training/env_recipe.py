"""One env with its wrappers, as plain values that any process can build it from. Importing this loads no torch."""

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from gym_exec.errors import ArgumentError, suggest
from gym_exec.experiments.plugins import registry
from gym_exec.experiments.plugins.loader import load_experiment
from gym_exec.order_env import MAKING_EARLIER_ENV

if TYPE_CHECKING:
    from gym_exec.experiments.config.schema import RunConfig

Env = gym.Env[Any, Any]


@dataclass(frozen=True)
class EnvRecipe:
    experiment: str | None
    name: str
    arguments: dict[str, Any]
    layers: tuple[tuple[str, str, dict[str, Any]], ...]  # kind, name and arguments, innermost first
    classes: dict[tuple[str, str], Any] = field(default_factory=dict)  # by kind and name
    has_earlier_defaults: bool = False

    @classmethod
    def of(cls, config: "RunConfig", *, training: bool, **more: Any) -> "EnvRecipe":
        wrappers = [part for part in config.wrappers if training or part.is_for_evaluation]
        layers = [("wrapper", part.name, part.arguments) for part in wrappers]
        layers += [("preprocessor", part.name, part.arguments) for part in config.preprocessors]
        arguments, is_earlier = config.env_arguments | more, config.has_earlier_defaults
        return cls(config.experiment, config.env.name, arguments, tuple(layers), has_earlier_defaults=is_earlier)

    def check_names(self) -> None:
        """Here, a wrong name gets one message. In a worker it would look like a crash."""
        if ":" not in self.name and self.name not in gym.registry:
            raise ArgumentError(f"There is no env {self.name!r}. {suggest(self.name, gym.registry)}")
        for kind, name, _ in self.layers:
            registry.find(kind, name)

    def without_folder(self) -> "EnvRecipe":
        """For a worker on another machine. It holds the classes themselves, and the worker is sent the env ids."""
        classes = {(kind, name): registry.find(kind, name) for kind, name, _ in self.layers}
        return replace(self, experiment=None, classes=classes)

    def __call__(self) -> Env:
        if self.experiment is not None:
            load_experiment(self.experiment)
        context = copy_context()
        context.run(MAKING_EARLIER_ENV.set, self.has_earlier_defaults)
        env: Env = context.run(gym.make, self.name, **self.arguments)
        for wrapper in self.wrappers():
            env = wrapper(env)
        return env

    def wrappers(self) -> list[Callable[[Env], Env]]:
        return [partial(self._wrap, *layer) for layer in self.layers]

    def _wrap(self, kind: str, name: str, arguments: dict[str, Any], env: Env) -> Env:
        wrapper = self.classes.get((kind, name)) or registry.find(kind, name)
        wrapped: Env = registry.call(wrapper, f"The {kind} {name!r}", env, **arguments)
        return wrapped
