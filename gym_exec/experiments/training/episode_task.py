"""Training and judging a policy on any Gymnasium env, by its return."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from stable_baselines3.common.vec_env import VecEnv

from gym_exec.errors import ArgumentError, UsageError
from gym_exec.evaluation.opening import AGENT
from gym_exec.evaluation.predictor import Predictor
from gym_exec.evaluation.report import Report, Section
from gym_exec.evaluation.statistics import CONFIDENCE, paired_difference
from gym_exec.experiments.config.schema import RunConfig, Splits
from gym_exec.experiments.reports import charts
from gym_exec.experiments.reports.page import write_csv
from gym_exec.experiments.reports.sections import learning_curve
from gym_exec.experiments.training.saved_policy import SavedPolicy
from gym_exec.experiments.training.task import Outcome, Task, make_vec_env

_VALIDATION_SEED, _TEST_SEED = 2**30, 2**30 + 2**20  # apart from any that training uses
_MOST_ENVS = 10
_LONGEST_EPISODE = 100_000
_MOST_CUTS_PER_EPISODE = 1000


class EpisodeTask(Task):
    def __init__(self, config: RunConfig) -> None:
        if config.splits != Splits() or config.baselines:
            raise ArgumentError(
                f"splits and baselines are for envs that work orders. {config.env.name} is judged by `episodes`."
            )
        super().__init__(config)
        self._env: VecEnv | None = None

    def score(self, policy: Any) -> float:
        episodes, _ = self._play(policy, math.ceil(self.config.episodes / 2), _VALIDATION_SEED)
        return float(episodes["return"].mean())

    def conclude(self, saved: SavedPolicy, folder: Path) -> Outcome:
        config = self.config
        episodes, cuts = self._play(saved.policy, config.episodes, _TEST_SEED)
        write_csv(folder / "episodes.csv", episodes)
        returns = episodes["return"].to_numpy()
        mean, low, high = paired_difference(returns, episodes.index.to_numpy())
        interval = f" ({CONFIDENCE:.0%} interval {low:.2f} to {high:.2f})" if len(episodes) > 1 else ""
        verdict = f"Mean return on {config.env.name} over {len(episodes)} episodes: {mean:.2f}{interval}."
        notes = saved.notes_on_training()
        if cuts:
            notes.append(f"{cuts} steps were cut by a restart; their episodes are left out.")
        sections = learning_curve(saved.validation, "mean return", keeps_the_last=config.keeps_the_last)
        sections.append(Section("Returns", "Of each test episode.", charts=lambda: [charts.returns(returns)]))
        report = Report(config.title, [], [verdict], notes, sections, config.as_json())
        return Outcome(report, report.as_text(), episodes)

    def _play(self, policy: Any, count: int, seed: int) -> tuple[pd.DataFrame, int]:
        """Each env plays its own share of the episodes, so that short ones are not favoured."""
        if self._env is None:
            self._env = make_vec_env(self.config, min(self.config.n_envs or 1, _MOST_ENVS), training=False)
        env, size = self._env, self._env.num_envs
        predictor = Predictor(AGENT, policy)
        wanted = (count + np.arange(size)[::-1]) // size
        env.seed(seed)
        observations, ended = env.reset(), np.ones(size, bool)
        returns, lengths, rows, cuts = np.zeros(size), np.zeros(size, int), [], 0
        while wanted.any():
            masks = np.stack(env.env_method("action_masks")) if predictor.takes_masks else None
            observations, rewards, ended, infos = env.step(predictor(observations, ended, masks))
            returns, lengths = returns + rewards, lengths + 1
            for slot in np.flatnonzero(ended & (wanted > 0)):
                if infos[slot].get("restarted"):
                    cuts += 1
                else:
                    rows.append({"return": returns[slot], "length": lengths[slot]})
                    wanted[slot] -= 1
            returns[ended], lengths[ended] = 0, 0
            if lengths.max() > _LONGEST_EPISODE:
                raise UsageError(
                    f"An episode has run for {_LONGEST_EPISODE:,} steps. Set max_episode_steps on the env."
                )
            if cuts > _MOST_CUTS_PER_EPISODE * count:
                raise UsageError(f"{self.config.env.name} fails so often that its episodes cannot be finished.")
        return pd.DataFrame(rows), cuts

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
