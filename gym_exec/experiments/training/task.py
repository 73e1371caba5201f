"""What training needs of a kind of env: envs to learn in, a score to choose by, and a final evaluation."""

from pathlib import Path
from typing import Any, Protocol

from stable_baselines3.common.vec_env import VecEnv

from gym_exec._json import Json
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.reports.page import History, Outcome


class Task(Protocol):
    def facts(self) -> Json:
        """What a later evaluation must know of this training. It is kept with the run and in every snapshot."""

    def training_env(self, **more: Any) -> VecEnv: ...

    def score(self, policy: Any) -> float:
        """On validation data. Higher is better."""

    def conclude(self, policy: Any, folder: Path, history: History, *, with_report: bool = True) -> Outcome:
        """Evaluate on test data, and write the tables and the report."""

    def close(self) -> None: ...


def make_task(config: RunConfig) -> Task:
    if config.executes_orders:
        from gym_exec.experiments.training.order_task import OrderTask  # loads numba, which other envs do not need

        return OrderTask(config)
    from gym_exec.experiments.training.episode_task import EpisodeTask

    return EpisodeTask(config)
