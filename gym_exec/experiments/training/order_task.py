"""Training and judging a policy on an env that works orders."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from gym_exec._json import Json
from gym_exec.errors import ArgumentError, DataError, counted
from gym_exec.evaluation.baselines import Baselines, describe, is_baseline, mean_objective, sampled
from gym_exec.evaluation.compare import Comparison
from gym_exec.evaluation.describe import ANSWER_SENTENCES, on_one_screen, verdict_on
from gym_exec.evaluation.opening import AGENT, open_policy
from gym_exec.evaluation.play import Plays, play_all, public_columns
from gym_exec.evaluation.players import PolicyPlayer
from gym_exec.evaluation.report import Report, data_sentence
from gym_exec.evaluation.trained_with import TrainedWith
from gym_exec.experiments.config.schema import RunConfig, problem_of
from gym_exec.experiments.reports import sections
from gym_exec.experiments.reports.page import write_csv
from gym_exec.experiments.training.env_recipe import EnvRecipe
from gym_exec.experiments.training.saved_policy import SavedPolicy
from gym_exec.experiments.training.task import Outcome, Task
from gym_exec.order_env.interface import Orders, Player
from gym_exec.order_env.settings import Role, earlier_defaults_note
from gym_exec.order_env.user_functions import is_import_path, short_name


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
    def benchmark_objective(self) -> float:
        benchmark = Baselines(self._problem, self._train, self._valid)[self._problem.benchmark]
        return mean_objective(benchmark, self._problem, self._valid)

    def score(self, policy: Any) -> float:
        """Bps saved against the env's benchmark."""
        player = PolicyPlayer(AGENT, policy, self._wrappers)
        return self.benchmark_objective - mean_objective(player, self._problem, self._valid)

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
        write_csv(folder / "orders.csv", public_columns(plays.rows))
        write_csv(folder / "summary.csv", comparison.summary.reset_index())

        report = self._report(saved, plays, comparison, differences)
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
        )


def _dates_sentence(facts: Json) -> str:
    uses = {"trained_on": "learned on", "validated_on": "was chosen on", "tested_on": "is judged on"}
    *earlier, last = (
        f"{use} {counted(len(dates), 'date')} ({dates[0]} to {dates[-1]})"
        for key, use in uses.items()
        if (dates := facts.get(key))
    )
    return f"The policy {', '.join(earlier)} and {last}." if earlier else f"The policy {last}."
