"""What all three wrappers offer."""

import math
from typing import TYPE_CHECKING

import numpy as np

from gym_exec._arguments import at_least_zero
from gym_exec.errors import UsageError
from gym_exec.wrappers.amp.clips import Floats
from gym_exec.wrappers.amp.core import Core, evidence, style_distance
from gym_exec.wrappers.amp.discriminator import Discriminator
from gym_exec.wrappers.amp.motion import Motion

if TYPE_CHECKING:
    import pandas as pd

_IMITATORS_REWARD = 0.75  # at a score of 0


class Controls:
    _amp: Core

    def update(self) -> dict[str, float]:
        """Train the discriminator on the steps so far. Returns these figures, or nothing if frozen.

        - ``loss``, ``gradient_penalty``, ``total_loss``: the classification loss, the unweighted penalty, and all that
          is minimised.
        - ``reference_score``, ``policy_score``: each side's mean score. They meet at 0 as the agent gets the style.
        - ``accuracy``: the share of windows on the right side of 0. Near 0.5, the agent passes for the demonstrator.
        - ``reference_reward``, ``policy_reward``: each side's mean style reward.
        - ``frozen_reward``, ``reversed_reward``: that of the demonstrations held still, and played backward. If one is
          near ``reference_reward``, the reward does not ask for the motion, or for its direction.
        - ``style_distance``: the mean of each feature's worst column in ``style_report``, from 0 to 1. A gap of 0.5
          counts 0.5, and so does a ratio of 2 or a half.
        - ``task_return``, ``style_return``: unweighted means over recent episodes.
        """
        return {} if self.frozen else self._amp.update() | evidence([self._amp])

    def style_report(self) -> "pd.DataFrame":
        """The agent's recent frames against the demonstrations', with a row for each feature.

        ``mean_gap`` is in the demonstrations' standard deviations. ``amplitude_ratio`` and ``tempo_ratio`` are the
        agent's over theirs. ``timing_gap`` grows to 1 as a feature falls out of step with the others. So an exact
        imitator has 0, 1, 1 and 0. The discriminator has no part in it.

        It covers the last whole episodes of up to 32 envs. Those shorter than a cycle understate the amplitude and
        overstate the tempo, and one cycle that is not marked as a loop shows its tempo only to within about 30%.
        Where the demonstrations hold a feature still, any difference is infinite.
        """
        import pandas as pd

        reference = self._amp.require_reference("style_report()")
        if not (runs := self._amp.recent.runs()):
            raise UsageError("style_report() has no frames of the agent yet. Step the env first.")
        table = pd.DataFrame(Motion.of(runs).against(reference.motion), index=self.discriminator.names)
        return table.rename_axis("feature")

    @property
    def mixed_return(self) -> float:
        """The weighted mean return of recent episodes, for comparing snapshots; NaN before the first has ended.

        A discriminator pays less as it learns, so its pay at two times cannot be compared. With demonstrations, a step
        counts as a style reward of ``0.75 × (1 − style_distance)`` instead.
        """
        if not (episodes := self._amp.returns.finished):
            return math.nan
        task, style, length, _ = np.mean(episodes, axis=0)
        if (distance := style_distance([self._amp])) is not None:
            style = _IMITATORS_REWARD * (1 - distance) * length
        return float(self._amp.mix(task, style))

    @property
    def discriminator(self) -> Discriminator:
        return self._amp.discriminator

    @property
    def windows(self) -> Floats:
        """The last step's window, a row for each env. Keep it to score a stored step again after an update."""
        step = self._amp.last_step
        return (self._amp._windows if step is None else step.windows).copy()

    @property
    def frozen(self) -> bool:
        """While true, this wrapper scores steps, but neither keeps them nor updates the discriminator."""
        return self._amp.frozen

    @frozen.setter
    def frozen(self, value: bool) -> None:
        self._amp.frozen = bool(value)

    @property
    def task_weight(self) -> float:
        return self._amp.task_weight

    @task_weight.setter
    def task_weight(self, value: float) -> None:
        self._amp.task_weight = at_least_zero("task_weight", value)

    @property
    def style_weight(self) -> float:
        return self._amp.style_weight

    @style_weight.setter
    def style_weight(self, value: float) -> None:
        self._amp.style_weight = at_least_zero("style_weight", value)
