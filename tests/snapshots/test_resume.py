"""A checkpoint gives back all that training needs, whenever the trainer was killed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from gym_exec import GymExecError, load_snapshot
from gym_exec.callbacks import SnapshotCallback, resume
from gym_exec.snapshots import SnapshotError, SnapshotWarning
from tests.snapshots.toys import Killed, Tap, make_model, toy_env


def saver(folder, every_steps=1000, **options):
    return SnapshotCallback(folder, every_steps=every_steps, checkpoint=True, **options)


def test_an_outermost_normaliser_that_is_left_out_is_put_back(tmp_path):
    model = make_model(env=VecNormalize(toy_env())).learn(32, saver(tmp_path))
    resumed = resume(tmp_path, toy_env())
    for name in ("obs_rms", "ret_rms"):
        np.testing.assert_equal(vars(getattr(resumed.get_env(), name)), vars(getattr(model.get_env(), name)))
    resumed.learn(32, saver(tmp_path), reset_num_timesteps=False)
    assert load_snapshot(tmp_path).timestep == 64


@pytest.mark.parametrize("buffer_size", [20, 100_000])
@pytest.mark.parametrize("observation", ["box", spaces.Dict({"x": spaces.Box(0, 1, (2,))})])
def test_the_replay_buffer_comes_back_and_its_empty_rows_take_no_room(tmp_path, buffer_size, observation):
    model = make_model(SAC, toy_env(observation), buffer_size=buffer_size).learn(32, saver(tmp_path))
    buffer = resume(tmp_path, toy_env(observation)).replay_buffer
    for name in ("pos", "full", "observations", "next_observations", "actions", "rewards", "dones"):
        np.testing.assert_equal(getattr(buffer, name), getattr(model.replay_buffer, name))
    assert next(tmp_path.rglob("replay_buffer.pkl")).stat().st_size < 10_000


@pytest.mark.filterwarnings("error::UserWarning")
def test_n_step_returns_do_not_run_on_into_the_resumed_episode(tmp_path):
    model = make_model(SAC, toy_env(n_envs=8), n_steps=3).learn(32, saver(tmp_path))
    running = model.replay_buffer.dones[3] == 0
    buffer = resume(tmp_path, toy_env(n_envs=8)).replay_buffer
    assert (buffer.n_steps, running.any()) == (3, True)
    assert buffer.dones[3].all()
    np.testing.assert_array_equal(buffer.timeouts[3], running)


@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_hindsight_replay_goes_on(tmp_path):
    def goal_env():
        return BitFlippingEnv(3, max_steps=3)

    make_model(DQN, goal_env(), replay_buffer_class=HerReplayBuffer).learn(16, saver(tmp_path))
    model = resume(tmp_path, goal_env())
    assert (model.replay_buffer.ep_length > 0).sum() == 16
    assert model.learn(16, reset_num_timesteps=False).replay_buffer.pos == 32


class Counter(BaseCallback):
    def __init__(self, dies_at=None):
        super().__init__()
        self.count, self.dies_at = 0, dies_at

    def _on_step(self):
        self.count += 1
        if self.num_timesteps == self.dies_at:
            raise Killed
        return True

    def checkpoint_state(self):
        return self.count

    def restore_checkpoint_state(self, state):
        self.count = state


def test_schedules_pruning_and_the_best_go_on_where_they_were(tmp_path):
    def callback():
        return saver(tmp_path, 16, keep=1, score=lambda model: -model.num_timesteps)

    with pytest.raises(Killed):
        make_model(learning_rate=lambda left: 0.01 * left).learn(128, [callback(), Counter(dies_at=70)])
    with pytest.warns(SnapshotWarning, match="state for Counter"):
        model = resume(tmp_path, toy_env())
    with pytest.raises(Killed):
        model.learn(128 - model.num_timesteps, [callback(), Counter(dies_at=100)], reset_num_timesteps=False)
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(0.01 * (1 - 96 / 128))
    assert [path.name for path in sorted(tmp_path.glob("0*"))] == ["000001-step-16", "000006-step-96"]


class Remembering(Tap):
    note = None

    def checkpoint_state(self):
        return self.note

    def restore_checkpoint_state(self, state):
        self.note = state


def test_callbacks_and_wrappers_get_their_own_state_back(tmp_path):
    env, second = Remembering(toy_env()), Counter()
    env.note, second.count = torch.ones(2), 100
    make_model(env=VecNormalize(env)).learn(32, [saver(tmp_path), Counter(), CallbackList([second])])
    env, counters = Remembering(toy_env()), [Counter(), Counter()]
    resume(tmp_path, VecNormalize(env), callback=counters)
    assert [counter.count for counter in counters] == [16, 116]
    assert env.note.tolist() == [1, 1]


def test_a_resumed_run_does_not_replay_its_first_episodes(tmp_path):
    first = make_model().get_env().reset()
    make_model().learn(32, saver(tmp_path))
    once, twice = (resume(tmp_path, toy_env()).get_env().reset() for _ in range(2))
    np.testing.assert_array_equal(once, twice)
    assert not np.array_equal(once, first)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path):
    make_model().learn(32, saver(tmp_path, 12))
    older, newest = sorted(tmp_path.glob("checkpoints/*"))
    assert [resume(path, toy_env()).num_timesteps for path in (newest.parent, older)] == [32, 24]
    with pytest.raises(SnapshotError, match="is a checkpoint, not a snapshot"):
        load_snapshot(newest)
    os.truncate(newest / "model.zip", 100)
    with pytest.warns(SnapshotWarning, match="model.zip is cut off"):
        assert resume(tmp_path, toy_env()).num_timesteps == 24
    (older / "state.pkl").unlink()
    with pytest.warns(SnapshotWarning), pytest.raises(SnapshotError, match=r"state\.pkl is missing"):
        resume(tmp_path, toy_env())


def test_an_env_that_does_not_fit_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="checkpoint=True"):
        resume(tmp_path, toy_env())
    make_model(SAC).learn(8, saver(tmp_path))
    with pytest.raises(GymExecError, match="needs 2 envs, not 3"):
        resume(tmp_path, toy_env(n_envs=3))
    make_model(PPO, VecFrameStack(VecNormalize(toy_env()), 2)).learn(8, saver(tmp_path))
    for env, message in [
        (VecFrameStack(toy_env(), 2), "VecFrameStack, VecNormalize"),
        (VecFrameStack(VecNormalize(toy_env(), norm_obs=False), 2), "norm_obs=True"),
        (VecFrameStack(VecNormalize(toy_env()), 3), "does not fit this env"),
        ("Toy-v0", "env must be"),
    ]:
        with pytest.raises(GymExecError, match=message):
            resume(tmp_path, env)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the trainers are forked, so that torch is imported only once")
def test_100_kills_in_a_save_loop(tmp_path):
    command = [sys.executable, "-m", "tests.snapshots.kill_loop", tmp_path, "100"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=550)
    assert result.returncode == 0, result.stderr
    kills = json.loads(result.stdout)
    assert len(kills) == 100
    for kill in kills:
        assert kill["trainer_resumed_at"] < kill["snapshot"] <= kill["checkpoint"] <= kill["snapshot"] + 2
    assert [kill["trainer_resumed_at"] for kill in kills[1:]] == [kill["checkpoint"] for kill in kills[:-1]]
    assert sum(kill["was_writing"] for kill in kills) >= 10

    model = resume(tmp_path, toy_env(action="discrete"))
    assert (model.num_timesteps, model._n_updates > 0) == (kills[-1]["checkpoint"], True)
    model.learn(8, saver(tmp_path, keep=1, score=lambda _: None), reset_num_timesteps=False)
    assert (len(list(tmp_path.iterdir())), len(list(tmp_path.glob("checkpoints/*")))) == (2, 2)
