import gzip
import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import gym_exec
from gym_exec.callbacks import SnapshotCallback
from gym_exec.errors import ArgumentError, DataError
from gym_exec.wrappers import (
    AMPReward,
    AMPWarning,
    AutoRestart,
    CrashInjection,
    Demonstrations,
    load_demos,
    record_demos,
)
from tests.amp.envs import SMALL, Counter, Replayer, counts, noise


def as_lists(demos):
    return [episode.tolist() for episode in demos.episodes]


def clip(folder, name="clip.txt", encoding="utf-8", **fields):
    (folder / name).write_text(json.dumps(fields), encoding=encoding)
    return folder / name


def test_weights_are_chances_of_episodes_whatever_their_lengths():
    episodes = [np.zeros((2, 1)), np.ones((5, 1))]
    assert Demonstrations(episodes).windows()[1] == pytest.approx([0.2] * 5)
    assert Demonstrations(episodes, weights=[3, 1]).windows()[1] == pytest.approx([0.75] + [0.0625] * 4)
    for weights, message in (([1], "1 values for 2"), ([1, -1], "Episode 1: the weight"), ([0, 0], "weight of 0")):
        with pytest.raises(ValueError, match=message):
            Demonstrations(episodes, weights=weights)


def test_a_hint_that_no_table_takes_is_named(tmp_path):
    Demonstrations(noise()).save(tmp_path / "demos.npz")
    for source in (noise(), tmp_path / "demos.npz"):
        with pytest.warns(AMPWarning, match="did not use kep, dt"):
            load_demos(source, kep=[0], dt=0.1)


def test_a_loop_has_windows_across_its_seam():
    windows, _ = Demonstrations([[0, 1, 2]], loop=True).windows(3)
    assert windows[..., 0].tolist() == [[0, 1, 2], [1, 2, 0], [2, 0, 1]]


@pytest.mark.parametrize("form", ["timed rows", "frame duration"])
def test_a_30_hz_clip_in_a_50_hz_env_is_resampled(tmp_path, form):
    metres = np.arange(31) / 10  # 3 m/s for a second
    if form == "timed rows":
        path = clip(tmp_path, Loop="none", Frames=[[1 / 30 * (x < 3), x] for x in metres], encoding="utf-16")
    else:
        path = clip(
            tmp_path, LoopMode="Clamp", FrameDuration=1 / 30, Frames=[[x] for x in metres], encoding="utf-8-sig"
        )
    for env, options in ((Replayer(noise(width=1), dt=0.02), {}), (Replayer(noise(width=1), dt=1), {"dt": 0.02})):
        windows = AMPReward(env, path, discriminator=SMALL, **options)._amp.reference.windows
        assert windows[:, 0, 0] == pytest.approx(np.arange(50) * 0.06, abs=1e-5)
        assert windows[-1, 1, 0] == pytest.approx(3)
    with pytest.warns(AMPWarning, match="dt="):
        AMPReward(Replayer(noise(width=1)), path, discriminator=SMALL)


def test_frames_of_uneven_length(tmp_path):
    windows, _ = load_demos(clip(tmp_path, Frames=[[1, 0], [3, 1], [0, 7]])).windows(dt=1)
    assert windows[:, 1, 0].tolist() == [1, 3, 5, 7]


@pytest.mark.parametrize("closes", [True, False])
@pytest.mark.parametrize("dt", [0.05, 0.03])
def test_a_looping_walk_keeps_its_speed_across_the_seam(tmp_path, closes, dt):
    times = np.arange(20 + closes) * 0.05
    frames = np.column_stack([2 * times, np.sin(2 * np.pi * times), np.cos(2 * np.pi * times)])
    windows, _ = load_demos(clip(tmp_path, LoopMode="Wrap", FrameDuration=0.05, Frames=frames.tolist())).windows(
        4, dt=dt
    )
    at = (np.arange(np.ceil(1 / dt))[:, None] + np.arange(4)) * dt
    assert windows[..., 0] == pytest.approx(2 * at, abs=1e-5)
    assert windows[..., 1] == pytest.approx(np.sin(2 * np.pi * at), abs=0.013)  # a chord's sag


def test_a_rotation_takes_the_short_way_and_keeps_its_length():
    half = np.sqrt(0.5)
    windows, _ = Demonstrations([[[5, 1, 0, 0, 0], [7, -half, -half, 0, 0]]], dt=1).windows(dt=0.5)
    assert windows[0, 1] == pytest.approx([6, np.cos(np.pi / 8), np.sin(np.pi / 8), 0, 0])


def test_a_folder_of_clips_with_motion_weights_survives_saving(tmp_path):
    clip(tmp_path, "a.json", FrameDuration=0.5, MotionWeight=3, LoopMode="Wrap", Frames=[[x] for x in range(5)])
    clip(tmp_path, "b.txt", FrameDuration=1, Frames=[[0], [1]])
    (tmp_path / "README.txt").write_text("Two clips.")
    (tmp_path / "rejected").mkdir()
    clip(tmp_path / "rejected", FrameDuration=1, Frames=[[8], [9]])
    demos = load_demos(tmp_path)
    windows, weights = demos.windows(dt=0.25)
    assert weights == pytest.approx([0.75 / 8] * 8 + [0.25 / 4] * 4)
    demos.save(tmp_path / "both.demos")
    again = load_demos(str(tmp_path / "both.demos")).windows(dt=0.25)
    assert np.array_equal(again[0], windows)
    assert np.array_equal(again[1], weights)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"Frames": [[0.1, 1], [0.1', "not valid JSON"),
        ('{"Frames": []}', "a list of numbers for each frame"),
        ('{"Frames": [[0.1, 1], [0.1]]}', "frame 1: has 1 values"),
        ('{"Frames": [[0.1, 1], [0.1, NaN]]}', "frame 1: feature 0 is NaN"),
        ('{"Frames": [[0.1, 1], [0.1, "a"]]}', "table of numbers"),
        ('{"Frames": [[0, 1], [0.1, 2]]}', "frame 0: lasts 0 s"),
        ('{"Loop": "mirror", "Frames": [[0.1, 1]]}', "loop mode"),
        ('{"MotionWeight": -1, "Frames": [[0.1, 1]]}', "MotionWeight"),
        ('{"Frames": [[1e30, 1], [0, 2]]}', "Check the units"),
    ],
)
def test_bad_clips(tmp_path, text, message):
    (tmp_path / "clip.txt").write_text(text)
    with pytest.raises(DataError, match=rf"clip\.txt.*{message}"):
        load_demos(tmp_path / "clip.txt").windows(dt=0.1)


def test_the_real_walk(real_data):
    windows, _ = load_demos(real_data / "demos" / "humanoid3d_walk.txt").windows(dt=0.02)
    assert windows.shape == (64, 2, 43)  # 38 frames of 1/30 s
    speeds = np.diff(windows[..., 0]) / 0.02
    assert speeds.mean() == pytest.approx(1.23859 / (38 / 30), rel=0.01)
    assert speeds.min() > 0.5
    for first in (3, 7, 11, 15, 20, 24, 29, 34, 38):  # the humanoid's ball joints
        assert np.linalg.norm(windows[..., first : first + 4], axis=-1) == pytest.approx(1, abs=1e-5)


def test_imitations_layout_and_its_pickled_infos_are_left_alone(tmp_path):
    marker = tmp_path / "unpickled"

    class Marks:
        def __reduce__(self):
            return Path.touch, (marker,)

    objects = np.array([Marks()], object)
    layout = {"obs": np.arange(8.0), "acts": np.zeros((5, 1)), "indices": [2, 3]}
    np.savez(tmp_path / "a.npz", infos=objects, **layout)
    assert as_lists(load_demos(tmp_path / "a.npz")) == [[[0], [1], [2]], [[3], [4]], [[5], [6], [7]]]

    np.savez(tmp_path / "b.npz", **layout | {"obs": objects})
    np.save(tmp_path / "c.npy", objects)
    (tmp_path / "d.pkl").write_bytes(pickle.dumps(Marks()))
    (tmp_path / "e.csv.gz").write_bytes(gzip.compress(pickle.dumps(Marks())))
    (tmp_path / "f.npz").write_bytes(pickle.dumps(Marks()))
    for name in ("b.npz", "c.npy", "d.pkl", "e.csv.gz", "f.npz"):
        with pytest.raises(DataError, match=r"never loaded|not an \.npz"):
            load_demos(tmp_path / name)
    assert not marker.exists()

    np.savez(tmp_path / "a.npz", **layout | {"indices": [2]})
    with pytest.raises(DataError, match="8 observations, 5 actions and 1 cuts"):
        load_demos(tmp_path / "a.npz")


def test_the_real_pendulum_episodes_obey_its_physics(real_data):
    demos = load_demos(real_data / "demos" / "pendulum_expert.npz")
    assert [episode.shape for episode in demos.episodes] == [(201, 3)] * 56
    before, after = demos.windows()[0].transpose(1, 2, 0)
    assert np.sin(np.arctan2(before[1], before[0]) + after[2] * 0.05) == pytest.approx(after[1], abs=0.01)


def test_plain_arrays(tmp_path):
    episodes = noise(12, 3)
    np.savez(tmp_path / "each.npz", *episodes)
    np.save(tmp_path / "stack.npy", episodes)
    for source in (tmp_path / "each.npz", tmp_path / "stack.npy", np.array(episodes), iter(episodes)):
        assert np.array_equal(load_demos(source).episodes, episodes)
    assert np.array_equal(load_demos(episodes[0], keep=[2]).episodes, [episodes[0][:, 2:]])
    np.savez(tmp_path / "mixed.npz", states=episodes[0], actions=episodes[1])
    with pytest.raises(DataError, match=r"which of its arrays \(states, actions\)"):
        load_demos(tmp_path / "mixed.npz")
    with pytest.raises(DataError, match=r"Did you mean 'each\.npz'"):
        load_demos(tmp_path / "eachh.npz")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("episode,x,y,note\n7,1,0.5,ok\n7,2,1.5,\n3,3,2.5,\n3,4,3.5,slipped\n", "utf-8"),
        ("Gait lab\r\n\r\nEpisode;x;y\r\n7;1;0,5\r\n7;2;1,5\r\n;;\r\n3;3;2,5\r\n3;4;3,5", "utf-16"),
        (",x,y,episode_id,step\n0,2,1.5,a,1\n1,3,2.5,b,0\n2,1,0.5,a,0\n3,4,3.5,b,1\n", "utf-8-sig"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "demos.csv").write_bytes(text.encode(encoding))
    demos = load_demos(tmp_path / "demos.csv")
    assert (demos.names, as_lists(demos)) == (("x", "y"), [[[1, 0.5], [2, 1.5]], [[3, 2.5], [4, 3.5]]])


def test_a_dataframe_with_times_weights_and_a_column_to_leave_out():
    table = pd.DataFrame(
        {
            "episode": [0, 0, 1, 1],
            "seconds": [0, 1, 5, 5.5],
            "episode_weight": [1, 1, 3, 3],
            "x": [0, 4, 1, 2],
            "by": "desk 4",
        }
    )
    windows, weights = load_demos(table, keep=["x"]).windows(dt=0.5)
    assert windows[..., 0].tolist() == [[0, 2], [2, 4], [1, 2]]
    assert weights.tolist() == [0.125, 0.125, 0.75]
    with pytest.raises(ArgumentError, match="keep holds 'z'"):
        load_demos(table, keep=["z"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n3,4\n", r"no episode column \(found: x, y\)"),
        ("episode,x,y\n1,1,2\n4,3,\n", "line 3: in episode 4, feature 'y' is empty or NaN. Fix the row, or leave"),
        ("episode,x,y\n1,1,2\n1,fast,4\n", "line 3: feature 'x' 'fast' is not a number"),
        ("episode,x,y\n1,1,2\n1,3\n1,3,4\n", "line 3: has 2 field"),
        ("episode,x,y\n1,1,NaN\n1,3,NaN\n", "line 2: in episode 1, feature 'y' is empty or NaN"),
        ("episode,x,x\n1,1,2\n1,3,4\n", "a different name"),
        ("episode,step,x\n1,0,2\n1,1,4\n1,1,5\n", "episode 1: step 1 comes twice"),
        ("episode,step,x\n1,0,2\n1,1,4\n1,3,5\n", "episode 1: step 1 is followed by 3"),
        ("episode,x\n1,2\n1,4\nlast,5\n", "episode last has 1 frame"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    (tmp_path / "demos.csv").write_text(text)
    with pytest.raises(DataError, match=rf"demos\.csv.*{message}"):
        load_demos(tmp_path / "demos.csv").windows()


def test_the_recorder_keeps_first_and_final_frames_and_no_cut_episode():
    assert as_lists(record_demos(Counter(), lambda _: np.zeros(1), 4)) == [episode.tolist() for episode in counts()]
    flaky = AutoRestart(lambda: CrashInjection(Counter(), after_steps=4))
    assert as_lists(record_demos(flaky, lambda _: np.zeros(1), 3, info_key="pose")) == [counts(1)[0].tolist()] * 3
    assert record_demos(Counter(-1), lambda _: np.zeros(1), 1, features=[1], max_steps=5).episodes[0].shape == (6, 1)


def test_the_recorder_gives_a_model_the_observations_it_was_trained_on(tmp_path):
    venv = VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]), training=False)
    venv.obs_rms.mean += 3
    model, env = PPO("MlpPolicy", venv, seed=0), gym.make("Pendulum-v1", max_episode_steps=5)
    record_demos(env, model, 2).save(tmp_path / "demos.npz")
    by_hand = record_demos(env, lambda observation: model.predict(observation - 3.0, deterministic=True)[0], 2)
    loaded = load_demos(tmp_path / "demos.npz")
    assert np.array(loaded.episodes) == pytest.approx(np.array(by_hand.episodes), abs=1e-6)
    assert loaded._episodes[1].actions == pytest.approx(by_hand._episodes[1].actions, abs=1e-6)
    assert len(loaded.windows(dt=0.025)[0]) == 2 * 10  # Pendulum's dt of 0.05 was kept


def snapshot_of(model, folder):
    model.learn(0, SnapshotCallback(folder, every_steps=999))
    return gym_exec.load_snapshot(folder)


def test_the_recorder_refuses_a_policy_of_other_env_settings(tmp_path):
    model = PPO("MlpPolicy", gym.make("ExecOrder-v0", bars_per_step=30), seed=0)
    for policy in (snapshot_of(model, tmp_path), model):
        for name, other in {"bars_per_step": 5, "action": "pace", "slicing": "profile"}.items():
            with pytest.raises(ArgumentError, match=f"trained with {name}="):
                record_demos(gym.make("ExecOrder-v0", **{"bars_per_step": 30} | {name: other}), policy, 1)
        with pytest.raises(ArgumentError, match="trained on ExecOrder-v0"):
            record_demos(gym.make("Pendulum-v1"), policy, 1)
        env = gym.make("ExecOrder-v0", bars_per_step=30)
        assert len(record_demos(env, policy, 1).episodes[0]) == 14
        with pytest.raises(ArgumentError, match="trained through no wrapper"):
            record_demos(gym.wrappers.TransformObservation(env, np.negative, None), policy, 1)


def test_the_recorder_refuses_a_policy_without_its_wrappers_or_statistics(tmp_path):
    def doubled():
        return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda seen: 2 * seen, None)

    snapshot = snapshot_of(PPO("MlpPolicy", doubled(), seed=0), tmp_path / "snapshots")
    assert len(record_demos(doubled(), snapshot, 1, max_steps=2)) == 1
    with pytest.raises(ArgumentError, match="trained through TransformObservation"):
        record_demos(gym.make("Pendulum-v1"), snapshot)
    PPO("MlpPolicy", VecNormalize(DummyVecEnv([doubled])), seed=0).learn(0).save(tmp_path / "model.zip")
    with pytest.raises(ArgumentError, match="VecNormalize"):
        record_demos(doubled(), PPO.load(tmp_path / "model.zip"))


def test_the_recorder_takes_a_model_of_images_and_one_that_stacks_frames():
    pictures = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def camera():
        return Replayer([np.zeros((3, 8, 8, 3), np.uint8)], observation_space=pictures)

    assert record_demos(camera(), PPO("MlpPolicy", camera(), seed=0), 1).episodes[0].shape == (3, 8 * 8 * 3)
    stacking = PPO("MlpPolicy", VecFrameStack(DummyVecEnv([Counter]), 2), seed=0)
    recorded, seen = record_demos(Counter(), stacking, 1), []
    AMPReward(Counter(), recorded, features=lambda _, action: seen.append(action[0]) or action)
    assert seen[2] == pytest.approx(stacking.predict(np.float32([1, 0, 1, 1]), deterministic=True)[0][0], abs=1e-6)


def test_kept_columns_may_be_whole_observations():
    demos = load_demos([np.column_stack([episode, episode]) for episode in counts()], keep=[0, 1])
    env = AMPReward(Counter(), demos, features=[1], discriminator=SMALL)
    assert env._amp.reference.windows[:3, :, 0].tolist() == [[0, 1], [1, 2], [2, 3]]
