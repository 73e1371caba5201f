"""ExecOrder-v0 as Gymnasium envs."""

from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.order_env.envs import OrderEnv, OrderVectorEnv


class ExecOrderEnv(OrderEnv):
    """Work one parent order through one day's bars. ``docs/exec-order.md`` has every argument, column and formula.

    Pass ``bars=`` for your own data, as a file, folder, glob, store or DataFrame, and ``orders=`` for your own orders.

    ## Action Space
    Every ``bars_per_step`` bars, a number in [-1, 1] sets the share of each bar's volume to take. 0 is the rate that
    would finish on the forecast, -1 is a quarter of that, and 1 is four times it. ``action=`` chooses another space.

    ## Observation Space
    A float32 Box, made from closed bars and finished days. ``observation_names`` names its columns.

    ## Rewards
    The cost that is saved against taking the action 0 from here on, in units of ``reward_scale_bps``.

    ## Starting State
    The next order of the split, or the one in ``reset(options={"order": {...}})``.

    ## Episode End
    ``terminated`` when the order is filled or at its deadline. Never ``truncated``.
    """

    _problem_type = ExecOrderProblem

    @property
    def reward_scale_bps(self) -> float:
        """What a reward of 1 is worth in this episode."""
        return float(self._batch.episode(self._slot)[0]["reward_scale"])


class ExecOrderVectorEnv(OrderVectorEnv):
    """Takes the arguments of ``ExecOrderEnv``, an ``autoreset_mode``, and a number of ``threads``.

    The envs draw from one stream of orders, so a pass covers each order once over the whole batch.
    """

    _problem_type = ExecOrderProblem
