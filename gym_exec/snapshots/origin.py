"""What a snapshot says of where its policy comes from, whichever framework trained it."""

import platform
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

import gym_exec
from gym_exec._envs import env_attribute
from gym_exec._json import Json
from gym_exec.snapshots.codec import checked_metadata, encode_spec
from gym_exec.snapshots.errors import ExportError


def versions(*trainers: ModuleType) -> dict[str, str]:
    libraries = (gym_exec, *trainers, gymnasium, np)
    return {"python": platform.python_version()} | {library.__name__: str(library.__version__) for library in libraries}


def refusal(env: Any, *owners: object) -> str | None:
    """Why the env forbids an export, or one of ``owners`` does, such as the model. ``None`` if nothing does."""
    if env_attribute(env, "sees_the_future"):
        return "its env shows it the future (sees_the_future is true), which no live program can do"
    reasons = [env_attribute(env, "export_refusal"), *(getattr(owner, "export_refusal", None) for owner in owners)]
    return next((str(reason) for reason in reasons if reason), None)


def describe_origin(env: Any, action_space: gymnasium.Space[Any], metadata: Json, *owners: object) -> Json:
    """The manifest's fields on the env and the run. Raises ``ExportError`` if there is a ``refusal``."""
    if reason := refusal(env, *owners):
        raise ExportError(f"This policy must not be exported: {reason.rstrip('.')}.")
    # An order env's spaces have its facts too, which serves where the env is gone, as it is from a saved model.
    facts = env_attribute(env, "training_facts") or getattr(action_space, "training_facts", None)
    if facts is not None:
        metadata = checked_metadata({"training_facts": facts}) | metadata
    return {"score": None, "run": None, "env_spec": encode_spec(env_attribute(env, "spec")), "metadata": metadata}
