"""Kill a trainer that saves at every step, over and over, and print what each kill left: FOLDER KILLS."""

import json
import multiprocessing
import os
import random
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecNormalize

from gym_exec import load_snapshot
from gym_exec.callbacks import SnapshotCallback, resume
from gym_exec.snapshots import SnapshotWarning
from tests.snapshots.toys import make_model, toy_env

PATIENCE_S = 120


def train(folder, pipe):
    model = resume(folder, toy_env(action="discrete"))
    resumed_at, starts = model.num_timesteps, []

    def tell_of_second_save(_):
        starts.append(time.monotonic())
        if len(starts) == 2:
            pipe.send((resumed_at, starts[1] - starts[0]))

    callback = SnapshotCallback(folder, every_steps=1, keep=1, checkpoint=True, score=tell_of_second_save)
    model.learn(10_000, callback, reset_num_timesteps=False)


def kill_one(folder, rng):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    trainer = context.Process(target=train, args=(folder, theirs))
    trainer.start()
    theirs.close()
    try:
        assert ours.poll(PATIENCE_S)
        resumed_at, one_save_s = ours.recv()
        time.sleep(rng.uniform(0, 1.5 * one_save_s))
    finally:
        os.kill(trainer.pid, signal.SIGKILL)
        trainer.join()
    assert trainer.exitcode == -signal.SIGKILL
    snapshot = load_snapshot(folder)
    assert snapshot.action_space.contains(snapshot.predict(np.zeros(4))[0])
    return {
        "trainer_resumed_at": resumed_at,
        "snapshot": snapshot.timestep,
        "checkpoint": int(max(folder.glob("checkpoints/0*")).name.rpartition("-")[2]),
        "was_writing": any(folder.rglob(".partial-*")),
    }


if __name__ == "__main__":
    warnings.simplefilter("error", SnapshotWarning)  # falling back on an older checkpoint would be a failure
    run = Path(sys.argv[1])
    first = SnapshotCallback(run, every_steps=100, checkpoint=True, score=lambda _: None)
    make_model(DQN, VecNormalize(toy_env(action="discrete"))).learn(16, first)
    generator = random.Random(0)
    print(json.dumps([kill_one(run, generator) for _ in range(int(sys.argv[2]))]))
