"""From a sweep's config to its trials."""

import hashlib
import json
from collections.abc import Container, Sequence
from dataclasses import dataclass

from gym_exec._json import Json
from gym_exec.errors import DataError
from gym_exec.experiments.config.schema import RunConfig, Splits, problem_of
from gym_exec.experiments.plugins import registry
from gym_exec.experiments.plugins.loader import load_experiment
from gym_exec.experiments.sweep.config import Setting, Sweep, Windows, require_few
from gym_exec.experiments.sweep.inputs import Inputs
from gym_exec.experiments.training.env_recipe import EnvRecipe
from gym_exec.order_env import problem_type

# Part of every trial's name. Change it only if users' finished trials must be trained again.
_TRIALS_SINCE = "0.1.0"


@dataclass(frozen=True)
class Trial:
    """Its name stands for all that decides its result, so a finished one is never taken for another."""

    name: str
    window: int  # from 1
    setting: str
    config: RunConfig

    def __str__(self) -> str:
        return f"window {self.window}, seed {self.config.seed}, {self.setting}"


def plan_trials(sweep: Sweep, inputs: Inputs, finished: Container[str] = ()) -> list[Trial]:
    """``finished`` are the names of the trials that the folder has."""
    if sweep.base.experiment is not None:
        load_experiment(sweep.base.experiment)
    for setting in sweep.settings:
        _check_names(setting.config)
    windows = [sweep.base.splits]
    if sweep.base.executes_orders:
        dates = _dates_with_orders(sweep)
        windows = windows if sweep.table.windows is None else walk_forward(dates, sweep.table.windows)
    require_few(len(windows) * len(sweep.settings) * len(sweep.seeds))
    return [
        _trial(number, splits, setting, seed, inputs, finished)
        for number, splits in enumerate(windows, 1)
        for setting in sweep.settings
        for seed in sweep.seeds
    ]


def walk_forward(dates: Sequence[str], lengths: Windows) -> list[Splits]:
    """Each window tests on the dates that follow the last one's. The final test period may be short."""
    lead = lengths.train + lengths.valid
    if len(dates) <= lead:
        raise DataError(
            f"A window needs more than {lead} dates ({lengths.train} to train and {lengths.valid} to validate), and "
            f"there are orders on {len(dates)}, from {dates[0]} to {dates[-1]}. Shorten sweep.windows, or add data."
        )
    return [
        Splits(
            train=(dates[0 if lengths.expanding else start - lead], dates[start - lengths.valid - 1]),
            valid=(dates[start - lengths.valid], dates[start - 1]),
            test=(dates[start], dates[min(start + lengths.test, len(dates)) - 1]),
        )
        for start in range(lead, len(dates), lengths.test)
    ]


def _check_names(config: RunConfig) -> None:
    """Once and at once, where every trial would otherwise fail alike."""
    EnvRecipe.of(config, training=True).check_names()
    registry.entry("algorithm", config.algorithm.name)
    for kind, part in (("model", config.model), *(("callback", part) for part in config.callbacks)):
        if part is not None:
            registry.entry(kind, part.name)


def _dates_with_orders(sweep: Sweep) -> list[str]:
    for setting in sweep.settings:
        problem_type(setting.config.env.name).settings_type.from_kwargs(**setting.config.env_arguments)
    problem = problem_of(sweep.settings[0].config)
    return problem.date_texts(problem.select("all"))


def _trial(window: int, splits: Splits, setting: Setting, seed: int, inputs: Inputs, finished: Container[str]) -> Trial:
    config = setting.config.updated({"splits": splits.model_dump(), "seed": seed})

    def name_of(values: Json) -> str:
        identity = json.dumps([values, inputs.digest_for(setting.config), _TRIALS_SINCE], sort_keys=True)
        return f"seed{seed}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"

    name = name_of(config.as_json())
    if config.has_earlier_defaults and config.executes_orders and name not in finished:
        # A user may since have written out the defaults that the trial ran under.
        defaults = problem_type(config.env.name).settings_type.earlier_defaults.items()
        own = {key: value for key, value in config.as_json()["env"].items() if (key, value) not in defaults}
        if (earlier_name := name_of(config.as_json() | {"env": own})) in finished:
            name = earlier_name
    return Trial(name, window, setting.label, config)
