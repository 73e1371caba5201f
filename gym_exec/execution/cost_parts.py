"""An episode's cost, taken apart afterwards, which keeps the sums out of the kernel."""

import numpy as np

from gym_exec._jit import compiled
from gym_exec.execution.envs.problem import Problem
from gym_exec.execution.kernel.agent_view import arrival_price
from gym_exec.execution.kernel.liquidity import half_spread
from gym_exec.execution.kernel.records import Bars, Floats, Record
from gym_exec.execution.playback import Jobs, Played


def cost_parts(problem: Problem, jobs: Jobs, played: Played) -> Floats:
    """Columns of impact, spread and fees, in bps. With the unfilled charge they make up the cost."""
    spread, fees = _spread_and_fees_bps(problem.bars, jobs, played.fills)
    return np.column_stack([played.figure("cost_bps") - played.figure("unfilled_bps") - spread - fees, spread, fees])


@compiled
def _spread_and_fees_bps(bars: Bars, jobs: Jobs, fills: Floats) -> Floats:
    parts = np.zeros((2, len(jobs)))
    for index in range(len(jobs)):
        job: Record = jobs[index]
        to_bps = 1e4 / (job.amount * arrival_price(bars, job))
        for bar in range(job.first_bar, job.end_bar):
            value_bps = fills[index, bar] * bars.price[job.row, bar] * to_bps
            parts[0, index] += value_bps * half_spread(bars, job, bar)
            parts[1, index] += value_bps * job.fee
    return parts
