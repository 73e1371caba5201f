"""What training needs of a kind of env: envs to learn in, a score to choose by, and a final evaluation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_exec._json import Json
from gym_exec.evaluation.report import Report
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.training.env_recipe import EnvRecipe
from gym_exec.experiments.training.models import call
from gym_exec.experiments.training.saved_policy import SavedPolicy
from gym_exec.order_env import plain_id
from gym_exec.vec.factory import EXTERNAL_SIM, make_sb3_env
from gym_exec.vec.resilient.vec_env import ResilientVecEnv


@dataclass(frozen=True)
class Outcome:
    report: Report
    text: str  # the report on one screen
    rows: pd.DataFrame  # one for each policy and order, or for each episode


class Task(ABC):
    def __init__(self, config: RunConfig) -> None:
        self.config = config

    def facts(self) -> Json:
        """What a later evaluation must know of this training. It is kept with the run and in every snapshot."""
        return {}

    def training_env(self, **more: Any) -> VecEnv:
        return make_vec_env(self.config, self.config.n_envs or 1, training=True, **more)

    @abstractmethod
    def score(self, policy: Any) -> float:
        """On validation data. Higher is better."""

    @abstractmethod
    def conclude(self, saved: SavedPolicy, folder: Path) -> Outcome:
        """Evaluate on test data, and write the tables."""

    def close(self) -> None:  # noqa: B027
        pass


def is_wrapped(config: RunConfig, *, training: bool) -> bool:
    return bool(config.preprocessors) or any(training or part.is_for_evaluation for part in config.wrappers)


def make_vec_env(config: RunConfig, n_envs: int, *, training: bool, **more: Any) -> VecEnv:
    """The package's own envs as one batch, unless wrappers need them singly. Others run in resilient workers."""
    name, arguments = plain_id(config.env.name), config.env_arguments | more
    if not is_wrapped(config, training=training) and config.resilience.get("ray") is None:
        if config.executes_orders:
            return make_sb3_env(name, n_envs, **arguments)
        if name == EXTERNAL_SIM:
            batched: VecEnv = call(make_sb3_env, name, name, n_envs, **{"on_failure": "restart"} | arguments)
            return batched
    recipe = EnvRecipe.of(config, training=training, **more)
    recipe.check_names()
    if config.resilience.get("ray") is not None:
        recipe = recipe.without_folder()
    elif config.executes_orders and not config.wrappers:  # nothing can crash, and workers would each load the bars
        return DummyVecEnv([recipe] * n_envs)
    resilient: VecEnv = call(ResilientVecEnv, "resilience", [recipe] * n_envs, **config.resilience)
    return resilient
