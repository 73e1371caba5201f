"""A config's ``style``: an AMP reward from demonstrations."""

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from gym_exec.callbacks.amp import AMPCallback
from gym_exec.errors import ArgumentError
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.training.models import call
from gym_exec.vec.amp import VecAMPReward


def with_style(config: RunConfig, env: VecEnv) -> tuple[VecEnv, BaseCallback]:
    options = dict(config.style or {})
    if "demos" not in options:
        raise ArgumentError("style has no demos. Give a path with --demos.")
    return call(VecAMPReward, "style", env, options.pop("demos"), **options), AMPCallback()
