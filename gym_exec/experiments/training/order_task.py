"""Training and judging a policy on ExecOrder-v0."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from gym_exec.errors import ArgumentError, DataError
from gym_exec.execution import baselines
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.evaluation import compare
from gym_exec.execution.playback import Player, play_all
from gym_exec.execution.policies import PolicyPlayer, WrappedEnvPlayer
from gym_exec.experiments.config.schema import Json, RunConfig
from gym_exec.experiments.reports.order_report import write_order_report
from gym_exec.experiments.training.env_recipe import EnvRecipe
from gym_exec.experiments.training.envs import is_wrapped, make_vec_env
from gym_exec.experiments.training.run_folder import write_csv
from gym_exec.experiments.training.task import History, Outcome
from gym_exec.market.market import date_text
from gym_exec.market.orders import SPLITS, Orders

_MOST_VALIDATION_ORDERS = 4096


class OrderTask:
    def __init__(self, config: RunConfig) -> None:
        if "split" in config.env.arguments:
            raise ArgumentError(
                "A run uses three splits, so `split` is not one of its env's arguments. Set splits.train, splits.valid "
                "or splits.test, as in --set splits.test=2021-01-04,2021-03-31."
            )
        self._config = config
        self._problem = Problem(Settings.from_kwargs(**config.env.arguments))
        self._baselines = config.baselines or baselines.STANDARD
        for name in self._baselines:
            baselines.describe(name)  # refuses an unknown one now, and not after training
        self._test = self._select(config.splits.test)

    def _select(self, split: Any) -> Orders:
        return self._problem.select(split, default="all")

    def _dates(self, orders: Orders) -> list[str]:
        return [date_text(date) for date in np.unique(self._problem.market.days["date"][orders["row"]])]

    @cached_property
    def _train(self) -> Orders:
        return self._select(self._config.splits.train)

    @cached_property
    def _valid(self) -> Orders:
        """Orders that come split may have no validation part; the training orders then stand in."""
        splits = self._problem.orders["split"]
        is_absent = self._config.splits.valid == "valid" and not (splits == SPLITS.index("valid")).any()
        orders = self._train if is_absent else self._select(self._config.splits.valid)
        # At random, since a stride through sorted orders can skip the same instruments on every date.
        return orders[np.sort(np.random.default_rng(0).permutation(len(orders))[:_MOST_VALIDATION_ORDERS])]

    def facts(self) -> Json:
        for orders in (self._train, self._valid, self._test):
            self._problem.jobs(orders)  # whatever is wrong with any of them shows before training
        dates = {"trained_on": self._dates(self._train), "validated_on": self._dates(self._valid)}
        return dates | {"bar_seconds": int(self._problem.market.bar_seconds)}

    def training_env(self, **more: Any) -> VecEnv:
        return make_vec_env(
            self._config, self._config.n_envs or 1, training=True, split=self._config.splits.train, **more
        )

    def _player(self, policy: Any) -> Player:
        if is_wrapped(self._config, training=False):
            return WrappedEnvPlayer(self._problem, EnvRecipe.of(self._config, training=False, split="all"), policy)
        return PolicyPlayer(self._problem, "agent", policy)

    def _validation_objective(self, player: Player) -> float:
        return float(play_all(player, self._problem.jobs(self._valid)).figure("objective_bps").mean())

    @cached_property
    def vwap_objective(self) -> float:
        return self._validation_objective(baselines.Baselines(self._problem, self._train)["vwap"])

    def score(self, policy: Any) -> float:
        """Bps saved against vwap."""
        return self.vwap_objective - self._validation_objective(self._player(policy))

    def conclude(self, policy: Any, folder: Path, history: History, *, with_report: bool = True) -> Outcome:
        try:
            fitting = self._train
        except DataError:  # other data need have no training split
            fitting = self._test
        result = compare(
            self._problem,
            self._test,
            fitting,
            {"agent": self._player(policy)},
            {name: name for name in self._baselines},
        )
        result.notes[:0] = [*history.notes, *self._warnings(history.facts)]
        write_csv(folder / "orders.csv", result.orders)
        write_csv(folder / "summary.csv", result.summary.reset_index())
        if with_report:
            write_order_report(folder / "report.html", self._config, result, history)
        return Outcome(repr(result), result._with_parts, folder / "report.html", tuple(result.notes))

    def _warnings(self, facts: Json) -> Iterator[str]:
        if (seconds := facts.get("bar_seconds")) not in (None, self._problem.market.bar_seconds):
            yield f"The policy was trained on bars of {seconds} s, and not of {self._problem.market.bar_seconds} s."
        if "trained_on" not in facts:
            yield "The dates that this policy was trained on are not known, so they may be among these."
            return
        dates, trained = set(self._dates(self._test)), set(facts["trained_on"])
        for done, seen in (("trained", trained), ("chosen", set(facts["validated_on"]) - trained)):
            if overlap := sorted(dates & seen):
                yield (
                    f"IN-SAMPLE: the policy was {done} on {len(overlap)} of these {len(dates)} dates ({overlap[0]} to "
                    f"{overlap[-1]}), so its figures may flatter it."
                )
        if not dates & trained and max(trained, default="") > min(dates):
            yield f"The policy was trained on dates up to {max(trained)}, which is after some of these."
        if trained == set(facts["validated_on"]):
            yield "There was no validation split, so the policy was chosen on its training orders."

    def close(self) -> None:
        pass
