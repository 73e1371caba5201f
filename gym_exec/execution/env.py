"""The entry points that releases 0.1 and 0.2 registered, and that Minari's datasets have stored.

A stored spec leaves its defaults out, so these make the market that its episodes were played in.
"""

from typing import Any

from gym_exec.execution.envs import exec_order
from gym_exec.execution.envs.settings import Settings


class ExecOrderEnv(exec_order.ExecOrderEnv):
    _has_earlier_defaults = True


class ExecOrderVectorEnv(exec_order.ExecOrderVectorEnv):
    def __init__(self, num_envs: int = 1, **arguments: Any) -> None:
        super().__init__(num_envs, **{**Settings.earlier_defaults, **arguments})
