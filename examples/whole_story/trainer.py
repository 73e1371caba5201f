"""Train on the order book with a style reward, while simulators are being killed. Run it again to resume.

story.py runs this as: python trainer.py FOLDER SIMULATOR STEPS
"""

import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

import gym_exec
from gym_exec.callbacks import AMPCallback, FaultCallback, SnapshotCallback, resume
from gym_exec.vec import VecAMPReward

TIME_AND_REMAINING = [0, 1]


class KillSimulators(BaseCallback):
    """Stands in for an unreliable simulator."""

    def __init__(self, simulators):
        super().__init__()
        self.simulators, self.rng = simulators, np.random.default_rng(0)

    def _on_step(self):
        if self.n_calls % 100 == 50:
            os.kill(self.rng.choice(self.simulators.pids), signal.SIGKILL)
        return True


def main(folder, simulator, steps):
    torch.set_num_threads(1)
    simulators = gym_exec.make_sb3_env("ExternalSim-v0", 64, command=[simulator], n_simulators=4, on_failure="restart")
    styled = VecAMPReward(
        VecMonitor(simulators), folder / "desk.npz", features=TIME_AND_REMAINING, task_weight=0.3, style_weight=1.0
    )
    snapshots = SnapshotCallback(folder / "snapshots", every_steps=steps // 10, checkpoint=True)
    callbacks = [KillSimulators(simulators), AMPCallback(), FaultCallback(), snapshots]
    with closing(VecNormalize(styled)) as env:
        try:
            model = resume(folder / "snapshots", env, callback=callbacks)
            print(
                f"trainer: resumed at step {model.num_timesteps}, discriminator update {styled.discriminator.updates}"
            )
        except FileNotFoundError:
            model = PPO("MlpPolicy", env, n_steps=20, batch_size=320, n_epochs=5, learning_rate=2e-3, gamma=0.9, seed=0)
        model.learn(steps - model.num_timesteps, callbacks, reset_num_timesteps=False)
        print(f"trainer: finished at step {model.num_timesteps}, after {simulators.restarts} simulator restarts")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
