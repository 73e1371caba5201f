"""What training needs of each kind of env: envs to learn in, a score to choose by, and a final evaluation."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_exec._json import Json
from gym_exec.errors import ArgumentError, DataError, UsageError, counted
from gym_exec.evaluation.baselines import Baselines, describe, is_baseline, sampled
from gym_exec.evaluation.compare import CONFIDENCE, Comparison, paired_difference
from gym_exec.evaluation.describe import ANSWER_SENTENCES, on_one_screen, verdict_on
from gym_exec.evaluation.opening import AGENT, open_policy
from gym_exec.evaluation.play import Plays, play_all, public_columns
from gym_exec.evaluation.players import Predictor
from gym_exec.evaluation.report import Report, data_sentence
from gym_exec.evaluation.trained_with import TrainedWith, note_validation
from gym_exec.evaluation.validation import Validation
from gym_exec.experiments.config.schema import RunConfig, Splits, problem_of
from gym_exec.experiments.plugins.registry import call
from gym_exec.experiments.reports import sections
from gym_exec.experiments.reports.explanation import explanation_sections
from gym_exec.experiments.reports.page import write_tables
from gym_exec.experiments.reports.style import with_style
from gym_exec.experiments.training.env_recipe import EnvRecipe
from gym_exec.experiments.training.run_folder import SavedPolicy
from gym_exec.order_env import plain_id
from gym_exec.order_env.interface import Orders, Player
from gym_exec.order_env.settings import Role, earlier_defaults_note
from gym_exec.order_env.user_functions import is_import_path, short_name
from gym_exec.vec.factory import EXTERNAL_SIM, make_sb3_env
from gym_exec.vec.resilient.vec_env import ResilientVecEnv

_VALIDATION_SEED, _TEST_SEED = 2**30, 2**30 + 2**20  # apart from any that training uses
_MOST_ENVS = 10
_LONGEST_EPISODE = 100_000
_MOST_CUTS_PER_EPISODE = 1000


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
    def score(self, model: BaseAlgorithm) -> float:
        """On validation data. Higher is better."""

    @abstractmethod
    def conclude(self, saved: SavedPolicy, folder: Path) -> Outcome:
        """Evaluate on test data, and write the tables."""

    def close(self) -> None:  # noqa: B027
        pass


def make_task(config: RunConfig) -> Task:
    return OrderTask(config) if config.executes_orders else EpisodeTask(config)


def make_vec_env(config: RunConfig, n_envs: int, *, training: bool, **more: Any) -> VecEnv:
    """The package's own envs as one batch, unless wrappers need them singly. Others run in resilient workers."""
    recipe = EnvRecipe.of(config, training=training, **more)
    name, arguments = plain_id(recipe.name), recipe.arguments
    if not recipe.layers and config.resilience.get("ray") is None:
        if config.executes_orders:
            return make_sb3_env(name, n_envs, **arguments)
        if name == EXTERNAL_SIM:
            batched: VecEnv = call(make_sb3_env, name, name, n_envs, **{"on_failure": "restart"} | arguments)
            return batched
    recipe.check_names()
    if config.resilience.get("ray") is not None:
        recipe = recipe.without_folder()
    elif config.executes_orders and not config.wrappers:  # nothing can crash, and workers would each load the bars
        return DummyVecEnv([recipe] * n_envs)
    resilient: VecEnv = call(ResilientVecEnv, "resilience", [recipe] * n_envs, **config.resilience)
    return resilient


class EpisodeTask(Task):
    """Judges a policy on any Gymnasium env, by its return."""

    def __init__(self, config: RunConfig) -> None:
        if config.splits != Splits() or config.baselines:
            raise ArgumentError(
                f"splits and baselines are for envs that work orders. {config.env.name} is judged by `episodes`."
            )
        super().__init__(config)
        self._env: VecEnv | None = None

    def score(self, model: BaseAlgorithm) -> float:
        episodes, _ = self._play(model, math.ceil(self.config.episodes / 2), _VALIDATION_SEED)
        return float(episodes["return"].mean())

    def conclude(self, saved: SavedPolicy, folder: Path) -> Outcome:
        config = self.config
        episodes, cuts = self._play(saved.policy, config.episodes, _TEST_SEED)
        saved.require_same_view(self._env)
        write_tables(folder, episodes=episodes)
        returns = episodes["return"].to_numpy()
        mean, low, high = paired_difference(returns, episodes.index.to_numpy())
        interval = f" ({CONFIDENCE:.0%} interval {low:.2f} to {high:.2f})" if len(episodes) > 1 else ""
        verdict = f"Mean return on {config.env.name} over {counted(len(episodes), 'episode')}: {mean:.2f}{interval}."
        notes = saved.notes_on_training()
        if cuts:
            notes.append(f"{cuts} steps were cut by a restart; their episodes are left out.")
        curve = sections.learning_curve(saved.validation, "mean return", keeps_the_last=config.keeps_the_last)
        report = Report(config.title, [], [verdict], notes, [*curve, sections.returns(returns)], config.as_json())
        report = with_style(report, saved.record)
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


class OrderTask(Task):
    def __init__(self, config: RunConfig) -> None:
        if "split" in config.env.arguments:
            raise ArgumentError(
                "A run uses three splits, so `split` is not one of its env's arguments. Set splits.train, splits.valid "
                "or splits.test, as in --set splits.test=2021-01-04,2021-03-31."
            )
        super().__init__(config)
        self._problem = problem_of(config)
        self._wrappers = EnvRecipe.of(config, training=False).wrappers()
        self._test = self._problem.select(config.splits.test)
        # A baseline that is unknown, or a rule that cannot be imported, is refused now and not after training.
        self._others: dict[str, Player | str] = {}
        kind = type(self._problem)
        for name in config.baselines or kind.standard_baselines:
            if is_import_path(name) and not is_baseline(kind, name):
                own = short_name(name)
                if own in (AGENT, *self._others) or is_baseline(kind, own):
                    raise ArgumentError(f"The results have a policy named {own!r} already. Rename {name}.")
                self._others[own], _ = open_policy(name, kind).player(own, self._problem, self._test)
            else:
                describe(kind, name)
                self._others[name] = name

    @cached_property
    def _train(self) -> Orders:
        return self._problem.select(self.config.splits.train)

    @cached_property
    def _valid(self) -> Orders:
        """Orders that come split may have no validation part; the training orders then stand in."""
        try:
            return sampled(self._problem.select(self.config.splits.valid))
        except DataError:
            if self.config.splits.valid != "valid":
                raise
            return sampled(self._train)

    def facts(self) -> Json:
        problem = self._problem
        dates = {"trained_on": problem.date_texts(self._train), "validated_on": problem.date_texts(self._valid)}
        rules = problem.settings.as_json(Role.INTERFACE, Role.COSTS)
        return dates | {"data": problem.data_facts, "orders": problem.orders_fingerprint(), "rules": rules}

    def training_env(self, **more: Any) -> VecEnv:
        return super().training_env(split=self.config.splits.train, **more)

    @cached_property
    def validation(self) -> Validation:
        against = self._problem.benchmark
        benchmark = Baselines(self._problem, self._train, self._valid)[against]
        return Validation(self._problem, self._valid, self._wrappers, against, benchmark)

    def score(self, model: BaseAlgorithm) -> float:
        """Bps saved against the env's benchmark."""
        figures = self.validation.play(model)
        self.validation.log(figures, model.logger)
        note_validation(model, self.validation.dates)
        return -figures.vs_reference_bps

    def conclude(self, saved: SavedPolicy, folder: Path) -> Outcome:
        problem = self._problem
        try:
            baselines = Baselines(problem, self._train, self._valid)
        except DataError:  # other data need have no training split
            baselines = Baselines(problem, self._test, self._test)
        agent, differences = replace(saved, wrappers=self._wrappers).player(AGENT, problem, self._test)
        against = [name for name, other in self._others.items() if not isinstance(other, str)]
        plays = play_all(problem, self._test, {AGENT: agent, **self._others}, baselines, against)
        comparison = Comparison(plays.rows, type(problem), against)
        write_tables(folder, orders=public_columns(plays.rows), summary=comparison.summary.reset_index())

        report = with_style(self._report(saved, plays, comparison, differences), saved.record)
        answer = replace(report, verdict=report.verdict[:ANSWER_SENTENCES])
        return Outcome(report, on_one_screen(answer, comparison, rest_is_in="the report").as_text(), plays.rows)

    def _report(self, saved: SavedPolicy, plays: Plays, comparison: Comparison, differences: list[str]) -> Report:
        problem, config = self._problem, self.config
        notes = [*saved.notes_on_training(), *differences]
        has_other_orders = saved.record.get("orders") not in (None, problem.orders_fingerprint())
        if has_other_orders and not TrainedWith().with_run(saved.record).has_other_data(problem.data_facts):
            notes.append("These are not the orders that the run was started with.")
        if config.earlier_defaults:
            notes.append(earlier_defaults_note("A config of version 1", config.earlier_defaults))
        dates = _dates_sentence(saved.record | {"tested_on": problem.date_texts(self._test)})
        unit = f"bps saved against {problem.benchmark}"
        return Report(
            title=config.title,
            about=[data_sentence(problem.data_facts), dates],
            verdict=verdict_on(AGENT, comparison),
            notes=[*notes, *plays.notes],
            sections=[
                *sections.comparison_sections(comparison),
                *sections.learning_curve(saved.validation, unit, keeps_the_last=config.keeps_the_last),
                sections.mean_schedules(plays),
                sections.by_side_and_size(plays),
                sections.example_orders(plays),
                sections.glossary(comparison),
            ],
            settings=config.as_json(),
            slow_sections=partial(explanation_sections, plays),
        )


def _dates_sentence(facts: Json) -> str:
    uses = {"trained_on": "learned on", "validated_on": "was chosen on", "tested_on": "is judged on"}
    *earlier, last = (
        f"{use} {counted(len(dates), 'date')} ({dates[0]} to {dates[-1]})"
        for key, use in uses.items()
        if (dates := facts.get(key))
    )
    return f"The policy {', '.join(earlier)} and {last}." if earlier else f"The policy {last}."
