"""Training and judging a policy on an env that works orders."""

from functools import cached_property
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from gym_exec._json import Json
from gym_exec.errors import ArgumentError, DataError, counted
from gym_exec.evaluation.baselines import Baselines, describe, is_baseline, mean_objective, sampled
from gym_exec.evaluation.comparison import Evaluation, data_sentence, player_of
from gym_exec.evaluation.contract import TrainedWith
from gym_exec.evaluation.policies import PolicyPlayer
from gym_exec.experiments.config.schema import RunConfig, problem_of
from gym_exec.experiments.reports.order_report import write_order_report
from gym_exec.experiments.reports.page import History, Outcome, write_csv
from gym_exec.experiments.training.env_recipe import EnvRecipe
from gym_exec.experiments.training.envs import make_vec_env
from gym_exec.order_env.interface import Orders, Player
from gym_exec.order_env.settings import Role, earlier_defaults_note
from gym_exec.order_env.user_functions import is_import_path, short_name


class OrderTask:
    def __init__(self, config: RunConfig) -> None:
        if "split" in config.env.arguments:
            raise ArgumentError(
                "A run uses three splits, so `split` is not one of its env's arguments. Set splits.train, splits.valid "
                "or splits.test, as in --set splits.test=2021-01-04,2021-03-31."
            )
        self._config = config
        self._problem = problem_of(config)
        self._wrappers = EnvRecipe.of(config, training=False).wrappers()
        self._test = self._problem.select(config.splits.test)
        # A baseline that is unknown, or a rule that cannot be imported, is refused now and not after training.
        self._others: dict[str, Player | str] = {}
        for name in config.baselines or self._problem.standard_baselines:
            if is_import_path(name) and not is_baseline(type(self._problem), name):
                own = short_name(name)
                if own in ("agent", *self._others) or is_baseline(type(self._problem), own):
                    raise ArgumentError(f"The results have a policy named {own!r} already. Rename {name}.")
                self._others[own] = player_of(self._problem, self._test, own, name, (), [])
            else:
                describe(type(self._problem), name)
                self._others[name] = name

    @cached_property
    def _train(self) -> Orders:
        return self._problem.select(self._config.splits.train)

    @cached_property
    def _valid(self) -> Orders:
        """Orders that come split may have no validation part; the training orders then stand in."""
        try:
            return sampled(self._problem.select(self._config.splits.valid))
        except DataError:
            if self._config.splits.valid != "valid":
                raise
            return sampled(self._train)

    def facts(self) -> Json:
        problem = self._problem
        dates = {"trained_on": problem.date_texts(self._train), "validated_on": problem.date_texts(self._valid)}
        rules = problem.settings.as_json(Role.INTERFACE, Role.COSTS)
        return dates | {"data": problem.data_facts, "orders": problem.orders_fingerprint(), "rules": rules}

    def training_env(self, **more: Any) -> VecEnv:
        return make_vec_env(
            self._config, self._config.n_envs or 1, training=True, split=self._config.splits.train, **more
        )

    @cached_property
    def benchmark_objective(self) -> float:
        benchmark = Baselines(self._problem, self._train, self._valid)[self._problem.benchmark]
        return mean_objective(benchmark, self._problem, self._valid)

    def score(self, policy: Any) -> float:
        """Bps saved against the env's benchmark."""
        player = PolicyPlayer("agent", policy, self._wrappers)
        return self.benchmark_objective - mean_objective(player, self._problem, self._valid)

    def conclude(self, policy: Any, folder: Path, history: History, *, with_report: bool = True) -> Outcome:
        problem, notes = self._problem, list(history.notes)
        try:
            baselines = Baselines(problem, self._train, self._valid)
        except DataError:  # other data need have no training split
            baselines = Baselines(problem, self._test, self._test)
        agent = player_of(problem, self._test, "agent", policy, self._wrappers, notes, history.facts)
        has_other_orders = history.facts.get("orders") not in (None, problem.orders_fingerprint())
        if has_other_orders and not TrainedWith().with_run(history.facts).has_other_data(problem.data_facts):
            notes.append("These are not the orders that the run was started with.")
        if self._config.earlier_defaults:
            notes.append(earlier_defaults_note("A config of version 1", self._config.earlier_defaults))
        against = [name for name, other in self._others.items() if not isinstance(other, str)]
        result = Evaluation(problem, self._test, {"agent": agent, **self._others}, baselines, against, notes)
        dates = _dates_sentence({**history.facts, "tested_on": problem.date_texts(self._test)})
        about = [data_sentence(problem.data_facts), dates]
        write_csv(folder / "orders.csv", result.orders)
        write_csv(folder / "summary.csv", result.summary.reset_index())
        if with_report:
            write_order_report(folder / "report.html", self._config, "\n".join(about), result, history)
        return Outcome(result._as_text(about, "the report"), result._rows, folder / "report.html", tuple(result.notes))

    def close(self) -> None:
        pass


def _dates_sentence(facts: Json) -> str:
    uses = {"trained_on": "learned on", "validated_on": "was chosen on", "tested_on": "is judged on"}
    spans = [
        f"{use} {counted(len(dates), 'date')} ({dates[0]} to {dates[-1]})"
        for key, use in uses.items()
        if (dates := facts.get(key))
    ]
    return f"The policy {', '.join(spans[:-1])}{' and ' * (len(spans) > 1)}{spans[-1]}."
