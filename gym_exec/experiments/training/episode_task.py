"""Training and judging a policy on any Gymnasium env, by its return."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from stable_baselines3.common.vec_env import VecEnv

from gym_exec._json import Json
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.evaluation.predictor import Predictor
from gym_exec.evaluation.statistics import CONFIDENCE, paired_difference
from gym_exec.experiments.config.schema import RunConfig, Splits
from gym_exec.experiments.reports import charts
from gym_exec.experiments.reports.page import History, Outcome, Section, write_csv, write_report
from gym_exec.experiments.training.envs import make_vec_env

_VALIDATION_SEED, _TEST_SEED = 2**30, 2**30 + 2**20  # apart from any that training uses
_MOST_ENVS = 10
_LONGEST_EPISODE = 100_000
_MOST_CUTS_PER_EPISODE = 1000


class EpisodeTask:
    def __init__(self, config: RunConfig) -> None:
        if config.splits != Splits() or config.baselines:
            raise ArgumentError(
                f"splits and baselines are for envs that work orders. {config.env.name} is judged by `episodes`."
            )
        self._config = config
        self._env: VecEnv | None = None

    def facts(self) -> Json:
        return {}

    def training_env(self, **more: Any) -> VecEnv:
        return make_vec_env(self._config, self._config.n_envs or 1, training=True, **more)

    def score(self, policy: Any) -> float:
        return float(self._play(policy, -(-self._config.episodes // 2), _VALIDATION_SEED)[0]["return"].mean())

    def conclude(self, policy: Any, folder: Path, history: History, *, with_report: bool = True) -> Outcome:
        episodes, cuts = self._play(policy, self._config.episodes, _TEST_SEED)
        mean, low, high = paired_difference(episodes["return"].to_numpy(), episodes.index.to_numpy())
        interval = f" ({CONFIDENCE:.0%} interval {low:.2f} to {high:.2f})" if len(episodes) > 1 else ""
        verdict = f"Mean return on {self._config.env.name} over {len(episodes)} episodes: {mean:.2f}{interval}."
        notes = [
            *history.notes,
            *([f"{cuts} steps were cut by a restart; their episodes are left out."] if cuts else []),
        ]
        sections = [Section("Returns", "Of each test episode.", charts=[charts.returns(episodes["return"].to_numpy())])]
        if history.validation:
            curve = charts.learning_curve(history.validation, "mean return", keeps_the_last=self._config.keeps_the_last)
            sections.insert(0, Section("Learning curve", "On validation episodes.", charts=[curve]))
        write_csv(folder / "episodes.csv", episodes)
        if with_report:
            write_report(
                folder / "report.html", self._config.title, "", [verdict], notes, sections, self._config.as_json()
            )
        text = "\n".join([verdict, *(f"Note: {note}" for note in notes)])
        return Outcome(text, episodes, folder / "report.html", tuple(notes))

    def _play(self, policy: Any, count: int, seed: int) -> tuple[pd.DataFrame, int]:
        """Each env plays its own share of the episodes, so that short ones are not favoured."""
        if self._env is None:
            self._env = make_vec_env(self._config, min(self._config.n_envs or 1, _MOST_ENVS), training=False)
        env, size = self._env, self._env.num_envs
        predictor = Predictor("agent", policy)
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
                raise UsageError(f"{self._config.env.name} fails so often that its episodes cannot be finished.")
        return pd.DataFrame(rows), cuts

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
