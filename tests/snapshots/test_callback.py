"""When SnapshotCallback writes, what it keeps, and what it does when it cannot write."""

import errno
import os
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from gym_exec import GymExecError, load_snapshot
from gym_exec.callbacks import SnapshotCallback, resume
from gym_exec.snapshots import SnapshotError, SnapshotWarning
from tests.snapshots.toys import Cut, Gated, Toy, assert_same_actions, make_model, toy_env


class At(BaseCallback):
    """Calls ``actions[timestep]`` at that timestep."""

    def __init__(self, actions):
        super().__init__()
        self.actions = actions

    def _on_step(self):
        self.actions.get(self.num_timesteps, lambda: None)()
        return True


def timesteps(folder):
    return [load_snapshot(path).timestep for path in sorted(folder.glob("0*"))]


@pytest.mark.parametrize(("n_envs", "expected"), [(1, [10, 20, 30, 32]), (2, [10, 20, 30, 32]), (4, [12, 20, 32, 32])])
def test_counts_timesteps_and_writes_once_more_at_the_end(tmp_path, n_envs, expected):
    model = make_model(env=VecNormalize(toy_env(n_envs=n_envs)), n_steps=32 // n_envs)
    model.learn(32, SnapshotCallback(tmp_path, every_steps=10))
    assert timesteps(tmp_path) == expected
    assert_same_actions(model, load_snapshot(tmp_path))


def test_keeps_the_last_and_the_best(tmp_path):
    scores = {8: -3, 16: np.float32(-1), 24: float("nan"), 32: -2, 40: float("inf")}
    callback = SnapshotCallback(tmp_path, every_steps=8, keep=2, score=lambda model: scores.get(model.num_timesteps))
    make_model().learn(64, callback)
    assert timesteps(tmp_path) == [16, 64, 64]
    best = load_snapshot(tmp_path, best=True)
    assert (best.timestep, best.score) == (16, -1)
    for entry in list(tmp_path.glob("0*")):
        entry.rename(entry.with_name(f"kept-{entry.name}"))
    assert load_snapshot(tmp_path, best=True).timestep == 16


class PaysTwo(Toy):
    """Episodes of three steps that pay 2 each."""

    def reset(self, **kwargs):
        result = super().reset(**kwargs)
        self._left = 3
        return result

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 2.0, *rest


@pytest.mark.parametrize(
    "env",
    [
        lambda: VecMonitor(DummyVecEnv([PaysTwo] * 2)),
        lambda: VecNormalize(DummyVecEnv([PaysTwo] * 2)),
        lambda: DummyVecEnv([PaysTwo, Cut]),
    ],
)
def test_the_default_score_is_the_raw_reward_of_whole_episodes(tmp_path, env):
    make_model(env=env()).learn(32, SnapshotCallback(tmp_path, every_steps=100))
    assert load_snapshot(tmp_path).score == 6


def test_it_is_that_of_a_monitor_inside_a_normaliser_and_a_frame_skip(tmp_path):
    env = gymnasium.wrappers.NormalizeReward(Monitor(gymnasium.make("CartPole-v1", max_episode_steps=4)))
    model = make_model(env=gymnasium.wrappers.MaxAndSkipObservation(env, 2))
    model.learn(16, SnapshotCallback(tmp_path, every_steps=99))
    assert load_snapshot(tmp_path).score == 4


def test_no_score_means_no_best(tmp_path):
    make_model().learn(32, SnapshotCallback(tmp_path, every_steps=100, score=lambda _: None))
    with pytest.raises(SnapshotError, match="none is the best"):
        load_snapshot(tmp_path, best=True)


@pytest.mark.parametrize(("score", "error"), [(lambda _: 1 / 0, ZeroDivisionError), (lambda _: (1, 2), GymExecError)])
def test_a_faulty_score_function_ends_training_after_the_work_is_saved(tmp_path, score, error):
    with pytest.raises(error):
        make_model().learn(32, SnapshotCallback(tmp_path, every_steps=8, score=score))
    assert timesteps(tmp_path) == [8]


def test_holds_the_env_spec_metadata_and_versions(tmp_path):
    env = gymnasium.make("Pendulum-v1", g=np.float32(9.5))
    metadata = {"desk": "é, <b>", "sizes": np.arange(2), "bars": Path("bars.csv")}
    make_model(env=env).learn(16, SnapshotCallback(tmp_path, every_steps=100, metadata=metadata))
    snapshot = load_snapshot(tmp_path)
    assert (snapshot.algorithm, snapshot.versions["torch"]) == ("PPO", torch.__version__)
    assert (snapshot.env_spec["id"], snapshot.env_spec["kwargs"]) == ("Pendulum-v1", {"g": 9.5})
    assert snapshot.metadata == {"desk": "é, <b>", "sizes": [0, 1], "bars": "bars.csv"}
    assert sorted(file.name for file in snapshot.path.iterdir()) == ["snapshot.json", "weights.safetensors"]


def test_an_env_argument_with_no_json_form_is_named(tmp_path):
    env = gymnasium.make(gymnasium.envs.registration.EnvSpec("Toy-v0", Toy), observation=gymnasium.spaces.Discrete(3))
    make_model(env=env).learn(16, SnapshotCallback(tmp_path, every_steps=100))
    assert load_snapshot(tmp_path).env_spec["omitted"] == ["observation"]


@pytest.mark.parametrize("settings", [{}, {"policy_kwargs": {"features_extractor_class": Gated}}])
def test_training_is_the_same_with_and_without_it(tmp_path, settings):
    plain = make_model(**settings).learn(64)
    watched = make_model(**settings).learn(64, SnapshotCallback(tmp_path, every_steps=24, onnx=True, checkpoint=True))
    np.testing.assert_array_equal(watched.policy.parameters_to_vector(), plain.policy.parameters_to_vector())


def test_pruning_deletes_only_what_the_callback_wrote(tmp_path):
    folder = tmp_path / "run"
    make_model().learn(32, SnapshotCallback(folder, every_steps=100))  # 000001 is another run's
    for name in ("notes.txt", "000002-step-5/mine.txt", ".partial-mine/a", "checkpoints/model.zip"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    theirs = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    meddle = {
        10: lambda: (folder / "000003-step-8" / "why.txt").write_text("mine"),
        18: lambda: shutil.copytree(folder / "000004-step-16", folder / "000000-step-16"),
        26: lambda: (folder / "000005-step-24").rename(folder / "champion"),
    }
    callback = SnapshotCallback(folder, every_steps=8, keep=1, checkpoint=True, score=lambda _: None)
    make_model().learn(64, [At(meddle), callback])
    assert {path: path.read_bytes() for path in theirs} == theirs
    assert sorted(path.name for path in folder.glob("0*")) == [
        "000000-step-16",
        "000001-step-32",
        "000002-step-5",
        "000003-step-8",
        "000009-step-64",
    ]
    assert load_snapshot(folder / "champion").timestep == 24


def test_a_new_run_in_an_old_folder_has_the_newest_and_the_best(tmp_path):
    make_model().learn(64, SnapshotCallback(tmp_path, every_steps=100, score=lambda _: 9))
    make_model().learn(32, SnapshotCallback(tmp_path, every_steps=100, score=lambda _: 1))
    assert load_snapshot(tmp_path).timestep == load_snapshot(tmp_path, best=True).timestep == 32


@pytest.fixture(params=["write", "fsync"])
def disk(request, monkeypatch):
    """``fill`` and ``free``. The kernel refuses a write midway or, as network drives do, only at the flush."""
    if request.param == "write":
        resource = pytest.importorskip("resource")
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        yield (
            lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1])),
            lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits),
        )
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        return

    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    yield lambda: monkeypatch.setattr(os, "fsync", no_space), monkeypatch.undo


def test_a_full_disk_is_reported_spoils_nothing_and_does_not_end_training(tmp_path, disk):
    fill, free = disk
    survivors = []

    def free_and_look():
        free()
        survivors.extend([timesteps(tmp_path), DQN.load(next(tmp_path.glob("*/0*/model.zip"))).num_timesteps])
        survivors.append(list(tmp_path.rglob(".partial-*")))

    callback = SnapshotCallback(tmp_path, every_steps=8, keep=1, checkpoint=True, score=lambda _: None)
    model = make_model(DQN, toy_env(action="discrete"))
    with pytest.warns(SnapshotWarning, match="too large|No space left") as caught:
        model.learn(40, [At({10: fill, 26: free_and_look}), callback])
    assert survivors == [[8], 8, []]
    assert [str(item.message).split(".")[0] for item in caught] == [
        f"No {noun} at timestep {timestep}" for timestep in (16, 24) for noun in ("checkpoint", "snapshot")
    ]
    assert callback.failed_writes == 4
    assert timesteps(tmp_path) == [40]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows lets nobody delete the folder, since its lock is open")
def test_a_folder_deleted_midway_comes_back(tmp_path):
    folder = tmp_path / "run"
    make_model().learn(32, [At({20: lambda: shutil.rmtree(folder)}), SnapshotCallback(folder, every_steps=8)])
    assert timesteps(folder) == [24, 32, 32]


def test_a_diverged_model_does_not_replace_a_sound_one(tmp_path):
    model = make_model(DQN, toy_env(action="discrete"))
    diverge = At({10: lambda: model.q_net.q_net[0].bias.data.fill_(np.nan)})
    with pytest.warns(SnapshotWarning, match="training has diverged"):
        model.learn(32, [diverge, SnapshotCallback(tmp_path, every_steps=8, keep=1, checkpoint=True)])
    assert timesteps(tmp_path) == [8]
    assert resume(tmp_path, toy_env(action="discrete")).num_timesteps == 8


def test_an_unusable_folder_is_refused_before_the_first_step(tmp_path):
    (tmp_path / "file").touch()
    model = make_model()
    with pytest.raises(GymExecError, match="Cannot write to the folder"):
        model.learn(32, SnapshotCallback(tmp_path / "file" / "run", every_steps=8))
    assert model.num_timesteps == 0


@pytest.mark.filterwarnings("ignore:Training and eval env")
def test_as_evalcallbacks_new_best_it_points_to_score(tmp_path):
    on_new_best = SnapshotCallback(tmp_path, every_steps=1)
    with pytest.raises(GymExecError, match="score function"):
        make_model(PPO).learn(32, EvalCallback(VecMonitor(toy_env()), on_new_best, eval_freq=2, verbose=0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[({"every_steps": value}, "every_steps must be") for value in (0, -1, 2.5, "10", None, True, float("nan"))],
        ({"keep": 0}, "keep must be"),
        ({"score": 3}, "score must be a function"),
        ({"metadata": {"model": object()}}, r"metadata\['model'\]"),
        ({"metadata": {"loss": float("nan")}}, r"metadata\['loss'\]"),
        ({"metadata": [1]}, "must be a dict"),
        ({"on_unexportable": "skip"}, "raise, warn"),
        ({"on_unexportable": "warn"}, "needs checkpoint=True"),
    ],
)
def test_bad_arguments(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message) as caught:
        SnapshotCallback(tmp_path, **{"every_steps": 1e4, **arguments})
    assert isinstance(caught.value, GymExecError)
