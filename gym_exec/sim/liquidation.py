"""The simulator that ``ExternalSim-v0`` runs when it is given none, and an example of ``Simulator``.

Each agent sells one position in 20 steps, in the market of Almgren and Chriss: the price is a random walk, and
selling the share x of the position in one step gives up 100 * x bps on what is sold.

- Observation: the elapsed share of the time, the remaining share of the position, the price's move in units of 100 bps.
- Action: the pace, from -1 (wait) through 0 (spread the rest evenly) to 1 (twice that). The last step sells the rest.
- Reward: minus the step's part of the shortfall, in bps. An even pace is best, and costs 5 bps on average.
"""

import numpy as np
from gymnasium.spaces import Box

from gym_exec.sim.simulator import Simulator

N_STEPS = 20
IMPACT_BPS = 100.0
STEP_VOLATILITY_BPS = 1.0


def main() -> None:
    with Simulator() as sim:
        observations = Box(np.array([0, 0, -1], np.float32), np.ones(3, np.float32))
        sim.start(observations, Box(-1, 1, (1,), np.float32), info_keys=["shortfall_bps"])
        n = sim.n_agents
        generators: dict[int, np.random.Generator] = {}
        moves, clock = np.zeros((n, N_STEPS)), np.zeros(n, int)
        remaining, price, shortfall = np.ones(n), np.zeros(n), sim.info["shortfall_bps"]

        for stepping, resetting in sim.turns():
            live = stepping[clock[stepping] < N_STEPS]
            steps_left = N_STEPS - clock[live]
            pace = np.where(steps_left == 1, 1.0, 1.0 + np.clip(sim.action[live, 0], -1, 1))
            sold = remaining[live] * pace / steps_left
            remaining[live] -= sold
            move = moves[live, clock[live]]
            sim.reward[live] = remaining[live] * move - IMPACT_BPS * sold**2
            shortfall[live] -= sim.reward[live]
            price[live] += move
            clock[live] += 1
            sim.terminated[stepping] = clock[stepping] == N_STEPS

            for agent in resetting.tolist():
                if sim.seeded[agent]:
                    generators[agent] = np.random.default_rng(int(sim.seed[agent]))
                moves[agent] = generators[agent].normal(0, STEP_VOLATILITY_BPS, N_STEPS)
                clock[agent], remaining[agent], price[agent], shortfall[agent] = 0, 1.0, 0.0, 0.0

            sim.observation[:] = np.stack([clock / N_STEPS, remaining, np.clip(price / 100, -1, 1)], axis=1)


if __name__ == "__main__":
    main()
