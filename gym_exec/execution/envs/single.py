"""ExecOrder-v0 as a single Gymnasium env."""

import math
from typing import Any, cast

import gymnasium as gym
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gym_exec.errors import UsageError
from gym_exec.execution.envs.actions import CHOICES, action_space, checked_actions
from gym_exec.execution.envs.batch import DealtBatch, describe_order, fills_table
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.envs.render import check_render_mode, render_episode
from gym_exec.execution.envs.settings import Settings
from gym_exec.execution.kernel.records import INFO_KEYS

Observation = NDArray[np.float32]
_ONLY_SLOT = np.zeros(1, dtype=np.int64)


class ExecOrderEnv(gym.Env[Observation, Any]):
    """Work one parent order through one day's bars. ``docs/exec-order.md`` has the formulas.

    ## Action Space
    Every ``bars_per_step`` bars the agent sets the next step's quantity. The last step asks for all that is left.

    | ``action`` | Space | Meaning |
    |---|---|---|
    | ``"pace"`` | Box [-1, 1] | -1 waits, 0 follows the volume forecast, +1 sends all that is left |
    | ``"discrete"`` | Discrete(7) | 0, 0.5, 0.8, 1, 1.25 or 2 times the forecast's pace, or all that is left |
    | ``"fraction"`` | Box [0, 1] | A share of the whole order |
    | ``"quarters"`` | Discrete(5) | 0, 1/4, 1/2, 3/4 or all of the order |

    ## Observation Space
    A float32 Box within [-10, 10], made from closed bars and finished days. ``observation_names`` names its columns.

    | Column | Meaning |
    |---|---|
    | ``time``, ``remaining`` | Share of the window that has passed; share of the order still open |
    | ``forecast_left``, ``forecast_next`` | Share of the window's forecast to come; the next step's share of it |
    | ``lag`` | log(remaining / forecast_left): positive when behind the forecast |
    | ``surprise_last``, ``_smooth``, ``_day`` | log(volume / forecast): the last step, smoothed, and since the open |
    | ``order_size`` | log(order / 5% of the window's forecast volume) |
    | ``side`` | +1 buys, -1 sells |
    | ``price_move`` | The adverse move since arrival, in daily volatilities |
    | ``standing_impact`` | Past fills, decayed as transient impact does, as a share of the order; else 0 |

    ## Rewards
    ``"advantage"`` is the objective saved against finishing by the forecast, and sums to the saving against ``vwap``.
    ``"shortfall"`` is minus the shortfall and the risk term. ``"price_advantage"`` is Qlib's reward, less the unfilled
    charge. Each is in bps divided by ``reward_scale_bps``.

    ## Starting State
    The next order of the split, or the one in ``reset(options={"order": {...}})``.

    ## Episode End
    ``terminated`` when the order is filled or at its deadline. Never ``truncated``.

    ## Arguments
    | Argument | Default | Meaning |
    |---|---|---|
    | ``bars`` | built-in market | A file, folder, glob, store or DataFrame |
    | ``orders``, ``order_size`` | drawn, ``(0.01, 0.08)`` | A table; else sizes, as shares of trailing volume |
    | ``split`` | ``"train"`` | ``"valid"``, ``"test"``, ``"all"`` (the default for given orders), ``[first, last]`` |
    | ``sampling`` | ``"random"`` | or ``"sequential"`` |
    | ``calendar``, ``hours`` | inferred | An exchange code such as ``"XNYS"``; hours such as ``"09:30-16:00"`` |
    | ``bars_per_step``, ``slicing`` | ``30``, ``"profile"`` | Bars between decisions; or ``"even"`` slices |
    | ``observations``, ``features`` | none | Built-in groups of further columns; your own signals |
    | ``participation_cap`` | ``0.25`` | Largest share of a bar's volume, or ``None`` |
    | ``impact``, ``impact_coef`` | ``"sqrt"``, ``0.5`` | Also ``"linear"``, ``"transient"``, ``"none"`` |
    | ``impact_half_life_bars``, ``permanent_coef`` | ``30``, ``0`` | Decay of transient impact; impact that stays |
    | ``time_of_day_volatility`` | ``False`` | Impact and risk follow the volatility of the time of day |
    | ``spread_bps``, ``fee_bps``, ``lot_size``, ``price_limit`` | unset | A number, or a dict by instrument |
    | ``unfilled_coef`` | ``1.0`` | Charge on shares open at the deadline, in daily volatilities |
    | ``reward``, ``reward_scale`` | ``"advantage"``, ``"order"`` | See above; or ``"bps"`` |
    | ``drift_weight``, ``risk_aversion`` | ``0``, ``0`` | Weights of the price move and of variance in the objective |

    It also takes ``stock_splits`` and every hint of ``read_bars``, such as ``timezone`` and ``bar_label``.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, *, render_mode: str | None = None, **arguments: Any) -> None:
        self.render_mode = check_render_mode(render_mode)
        problem = Problem(Settings.from_kwargs(**arguments))
        self._batch = DealtBatch(problem, 1, split=problem.settings.split)
        self._is_continuous = problem.settings.action not in CHOICES
        self._action = np.zeros(1)
        self._is_running = False
        self.observation_names = problem.observation_names
        self.observation_space = cast(gym.Space[Observation], problem.observation_space())
        self.action_space = action_space(problem.settings.action)
        self.sees_the_future = problem.sees_the_future

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._batch.cycle.restart()
        self._batch.reset(_ONLY_SLOT, self.np_random, options)
        self._is_running = True
        slots = self._batch.slots
        return slots.observations[0].copy(), dict(zip(INFO_KEYS, slots.infos[0].tolist(), strict=True))

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._is_running:
            raise UsageError("No episode is running. Call reset() before step().")
        # The usual action skips the general check, which would take a third of the step's time.
        is_plain = self._is_continuous and type(action) is np.ndarray and action.size == 1 and action.dtype.kind == "f"
        if is_plain and math.isfinite(value := action.item()):
            self._action[0] = value
        else:
            self._action = checked_actions(action, 1, self._batch.problem.settings.action)
        self._batch.step(self._action)
        slots = self._batch.slots
        self._is_running = not slots.episodes["done"].item()
        info = dict(zip(INFO_KEYS, slots.infos[0].tolist(), strict=False))
        return slots.observations[0].copy(), slots.rewards.item(), not self._is_running, False, info

    def render(self) -> Any:
        return render_episode(self._batch.problem.market, *self._batch.episode(0)) if self.render_mode else None

    def action_masks(self) -> NDArray[np.bool_]:
        """The discrete actions that differ from one another now."""
        masks: NDArray[np.bool_] = self._batch.action_masks()[0]
        return masks

    @property
    def order(self) -> dict[str, Any]:
        """The episode's order, in the form that ``reset`` takes."""
        return describe_order(self._batch.problem.market, self._batch.episode(0)[0])

    @property
    def n_orders(self) -> int:
        """How many episodes make one pass over the split."""
        return len(self._batch.jobs)

    @property
    def reward_scale_bps(self) -> float:
        """What a reward of 1 is worth in this episode."""
        return float(self._batch.episode(0)[0]["reward_scale"])

    def fills(self) -> pd.DataFrame:
        """The episode's closed bars: ``datetime`` (their start), ``price``, ``volume`` and the ``quantity`` filled."""
        return fills_table(self._batch.problem.market, *self._batch.episode(0))
