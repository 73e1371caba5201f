"""From a config's algorithm and model to a Stable-Baselines3 model."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from gym_exec._arguments import at_least_zero, chance, finite_number, one_of, whole_number
from gym_exec._envs import env_attribute
from gym_exec._json import Json
from gym_exec.errors import ArgumentError
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.plugins import registry

_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("n_steps", "n_epochs", "batch_size", "buffer_size"), partial(whole_number, least=1)),
    **dict.fromkeys(("gamma", "gae_lambda", "tau"), chance),
    **dict.fromkeys(("learning_rate", "clip_range", "max_grad_norm"), at_least_zero),
}


def build_model(config: RunConfig, env: VecEnv) -> BaseAlgorithm:
    algorithm = registry.find("algorithm", config.algorithm.name)
    if not issubclass(algorithm, BaseAlgorithm):
        raise ArgumentError(f"The algorithm {config.algorithm.name!r} must derive from a Stable-Baselines3 algorithm.")
    if issubclass(algorithm, MaskablePPO) and (
        isinstance(env.action_space, spaces.Box) or not env.has_attr("action_masks")
    ):
        raise ArgumentError(
            f"{config.algorithm.name} needs an env with action_masks(), and this one has none. Use ppo."
        )
    _check_numbers(algorithm, config.algorithm.arguments)
    arguments = {name: _schedule(value) for name, value in config.algorithm.arguments.items()}
    policy = arguments.pop("policy", None) or _default_policy(algorithm, env.observation_space)
    options = dict(arguments.pop("policy_kwargs", None) or {})
    if isinstance(options.get("activation_fn"), str):
        name = one_of("activation_fn", options["activation_fn"], torch.nn.modules.activation.__all__)
        options["activation_fn"] = getattr(torch.nn, name)
    if config.model is not None:
        model, given = registry.find("model", config.model.name), config.model.arguments
        if isinstance(model, type) and issubclass(model, BasePolicy):
            policy, options = model, options | given
        elif isinstance(model, type) and issubclass(model, BaseFeaturesExtractor):
            if "observation_names" in inspect.signature(model).parameters:
                given.setdefault("observation_names", env_attribute(env, "observation_names"))
            options |= {"features_extractor_class": model, "features_extractor_kwargs": given}
        else:
            raise ArgumentError(f"The model {config.model.name!r} must be a Stable-Baselines3 policy or extractor.")
    settled = {"seed": config.seed, "device": "cpu", "policy_kwargs": options or None}
    what = f"The algorithm {config.algorithm.name!r}"
    built: BaseAlgorithm = registry.call(algorithm, what, policy, env, **settled | arguments)
    return built


def has_finite_weights(model: BaseAlgorithm) -> bool:
    return all(parameter.isfinite().all() for parameter in model.policy.parameters())


def _check_numbers(algorithm: type[BaseAlgorithm], arguments: Json) -> None:
    """Stable-Baselines3 takes text or a count of 0 without a word, and fails on it in the middle of training."""
    constructors = (vars(base)["__init__"] for base in algorithm.__mro__[::-1] if "__init__" in vars(base))
    known = {name: found for each in constructors for name, found in inspect.signature(each).parameters.items()}
    for name, given in arguments.items():
        takes = set(re.findall(r"\w+", str(known[name].annotation))) if name in known else set()
        if not takes & {"int", "float"} or takes & {"str", "tuple", "list", "dict"} or given is None:
            continue
        for value in given.values() if _is_schedule(given) else [given]:
            _CHECKS.get(name, finite_number)(f"algorithm.{name}", value)


def _is_schedule(value: Any) -> bool:
    """``{from: a, to: b}`` is a straight line over the run."""
    return isinstance(value, Mapping) and value.keys() == {"from", "to"}


def _schedule(value: Any) -> Any:
    return LinearSchedule(value["from"], value["to"], 1.0) if _is_schedule(value) else value


def _default_policy(algorithm: type[BaseAlgorithm], space: spaces.Space[Any]) -> str:
    prefix = "Cnn" if is_image_space(space) else "Mlp"
    if isinstance(space, spaces.Dict):
        prefix = "MultiInput"
    return next((alias for alias in algorithm.policy_aliases if alias.startswith(prefix)), "MlpPolicy")
