"""ExecBook-v0 as a Gymnasium env, and as a vector env."""

from typing import cast

import pandas as pd

from gym_exec.book.problem import ExecBookProblem
from gym_exec.order_env.envs import OrderEnv, OrderVectorEnv


class ExecBookEnv(OrderEnv):
    """Work one order on a replayed order book. ``docs/exec-book.md`` has every argument, column and fill rule.

    Pass ``book=`` for your own data, as a file, folder, glob, store or DataFrame, and ``orders=`` for your own orders.

    ## Action Space
    Every ``step_s`` seconds, one of seven actions says where the child orders should be. 0 rests them at the best
    price. The env keeps the agent within ``band`` of its schedule. ``action="continuous"`` chooses a Box instead.

    ## Observation Space
    A float32 Box, without units and the same for buys and sells. ``observation_names`` names its columns.

    ## Rewards
    Minus the step's part of ``info["cost_bps"]``: the shortfall less that of the schedule at the mid.

    ## Starting State
    The next order of the split, or the one in ``reset(options={"order": {...}})``.

    ## Episode End
    ``terminated`` when the order is filled or at its deadline, where what is left walks the book. Never ``truncated``.
    """

    _problem_type = ExecBookProblem

    def child_orders(self, *, previous: bool = False) -> pd.DataFrame:
        """What the episode has sent: ``datetime``, ``child_id``, ``type``, ``price`` and ``quantity``.

        The types are ``limit``, ``ioc`` (immediate or cancel), ``market`` and ``cancel``. A cancel's quantity is the
        most that stays open.
        """
        return cast(ExecBookProblem, self.problem).child_orders(*self._batch.episode(self._slot, previous=previous))


class ExecBookVectorEnv(OrderVectorEnv):
    """Takes the arguments of ``ExecBookEnv``, an ``autoreset_mode``, and a number of ``threads``."""

    _problem_type = ExecBookProblem

    def child_orders(self, index: int, *, previous: bool = False) -> pd.DataFrame:
        """What one env's episode has sent, or its episode before."""
        return cast(ExecBookProblem, self.problem).child_orders(*self._batch.episode(index, previous=previous))
