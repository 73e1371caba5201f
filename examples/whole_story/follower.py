"""Trade with each new snapshot as it appears, in a process that cannot import torch.

story.py runs this as: python follower.py FOLDER SIMULATOR STEPS
"""

import sys
import time
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np

from gym_exec.snapshots import SnapshotFollower

ORDERS, HALF_TIME, PATIENCE_S = 200, 10, 300


def trade(envs, act):
    """The mean shortfall in bps, and the mean share of the order that is open at half time."""
    observations, _ = envs.reset(seed=1_000_000)
    costs, open_at_half_time, step = np.full(envs.num_envs, np.nan), 0.0, 0
    while np.isnan(costs).any():
        observations, _, terminated, _, infos = envs.step(act(observations))
        finished, step = terminated & np.isnan(costs), step + 1
        costs[finished] = infos["shortfall_bps"][finished]
        if step == HALF_TIME:
            open_at_half_time = np.mean(observations[:, 1] * np.isnan(costs))
    return f"shortfall {costs.mean():.2f} bps, {open_at_half_time:.0%} open at half time"


def main(folder, simulator, steps):
    sys.modules["torch"] = None  # any import of it now fails
    policy = SnapshotFollower(folder / "snapshots", poll_s=None, timeout_s=PATIENCE_S)
    with closing(gym.make_vec("ExternalSim-v0", ORDERS, command=[simulator])) as envs:
        while True:
            result = trade(envs, lambda observations: policy.predict(observations)[0])
            print(f"follower: step {policy.snapshot.timestep}: {result}", flush=True)
            if policy.snapshot.timestep >= steps:
                return
            deadline = time.monotonic() + PATIENCE_S
            while not policy.refresh():
                if time.monotonic() > deadline:
                    sys.exit("follower: no new snapshot came")
                time.sleep(0.1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
