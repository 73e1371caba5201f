"""Which setting each window uses. Nothing here is given a test result."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from gym_exec.experiments.sweep.plan import Trial


def choose(trials: Sequence[Trial], validation: Mapping[str, float], *, lowest: bool) -> dict[int, list[Trial]]:
    """By window, the finished trials of the setting whose mean over seeds is best; the first such, in a tie.

    Only the settings with the most finished seeds compete, as those that survive a failure tend to be the lucky ones.
    """
    windows: dict[int, dict[str, list[Trial]]] = {}
    for trial in trials:
        if trial.name in validation:
            windows.setdefault(trial.window, {}).setdefault(trial.setting, []).append(trial)

    def merit(seeds: list[Trial]) -> tuple[int, float]:
        mean = fmean(validation[trial.name] for trial in seeds)
        return len(seeds), -mean if lowest else mean

    return {window: max(settings.values(), key=merit) for window, settings in windows.items()}
