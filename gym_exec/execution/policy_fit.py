"""Whether a trained policy fits the settings that it is about to be played with."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gymnasium import spaces

from gym_exec.errors import ArgumentError, GymExecError
from gym_exec.execution.envs.actions import action_space
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.envs.settings import Settings
from gym_exec.market.features import as_list

# A policy can be tried on other data and costs, but these give its numbers their meaning.
_INTERFACE = ("action", "bars_per_step", "observations")
_COSTS = (
    *("impact", "impact_coef", "impact_half_life_bars", "permanent_coef", "spread_bps", "fee_bps", "lot_size"),
    *("participation_cap", "unfilled_coef", "drift_weight", "risk_aversion"),
)


def _training_spec(policy: Any) -> dict[str, Any] | None:
    """A snapshot's, or that of a model which still has its env. None unless that is ExecOrder-v0."""
    spec = getattr(policy, "env_spec", None)
    if hasattr(policy, "get_env"):
        from gym_exec.snapshots.describe_env import describe_spec  # it imports torch, which a model has loaded

        with suppress(OSError, EOFError, GymExecError):  # its workers may have been closed
            spec = describe_spec(policy.get_env())
    return spec if spec and spec["id"] == "ExecOrder-v0" else None


def _changes(spec: dict[str, Any], settings: Settings, names: tuple[str, ...]) -> Iterator[tuple[str, Any, Any]]:
    for name in names:
        trained, given = spec["kwargs"].get(name, getattr(Settings, name)), getattr(settings, name)
        if name not in spec.get("omitted", ()) and as_list(trained) != as_list(given):
            yield name, trained, given


def check_settings(name: str, policy: Any, settings: Settings) -> None:
    if spec := _training_spec(policy):
        for setting, trained, given in _changes(spec, settings, _INTERFACE):
            raise ArgumentError(f"{name!r} was trained with {setting}={trained!r}, not {given!r}. Pass the same.")


def check_spaces(name: str, policy: Any, problem: Problem) -> None:
    observed, acted = (getattr(policy, space, None) for space in ("observation_space", "action_space"))
    if isinstance(observed, spaces.Space) and observed.shape != problem.observation_space().shape:
        raise ArgumentError(
            f"{name!r} takes observations of shape {observed.shape}, but the env gives "
            f"{problem.observation_space().shape}. Pass the observations= and features= that it was trained with."
        )
    if isinstance(acted, spaces.Space) and acted != action_space(problem.settings.action):
        raise ArgumentError(
            f"{name!r} acts in {acted}, but action={problem.settings.action!r} is "
            f"{action_space(problem.settings.action)}. Pass the action= that it was trained with."
        )


def training_notes(name: str, policy: Any, settings: Settings) -> Iterator[str]:
    """How an evaluation with ``settings`` differs from the policy's training, or overlaps it."""
    if not (spec := _training_spec(policy)):
        return

    def was_given(argument: str) -> bool:
        return spec["kwargs"].get(argument) is not None or argument in spec.get("omitted", ())

    if was_given("bars") and settings.bars is None:
        yield f"{name} was trained on your bars, but this is the built-in market. Pass bars=."
    if changes := [f"{setting}={trained!r}" for setting, trained, _ in _changes(spec, settings, _COSTS)]:
        yield f"{name} was trained with {', '.join(changes)}, unlike here."
    trained_split = spec["kwargs"].get("split") or ("all" if was_given("orders") else "train")
    split = settings.split or ("test" if settings.orders is None else "all")
    if isinstance(split, str) and (trained_split in ("all", split) or split == "all"):
        yield (
            f"{name} was trained on split={trained_split!r} and is judged on {split!r}. If the data are the same, that "
            "is in-sample: train on 'train', and evaluate on 'test'."
        )
