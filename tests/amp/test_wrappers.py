import pickle
import subprocess
import sys
import warnings
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeReward
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

from gym_exec.errors import ArgumentError, DataError, UsageError
from gym_exec.vec import ResilientVecEnv, VecAMPReward
from gym_exec.wrappers import (
    AMPReward,
    AMPWarning,
    AutoRestart,
    CrashInjection,
    Demonstrations,
    Discriminator,
    VectorAMPReward,
    record_demos,
)
from tests.amp.envs import SMALL, Counter, Replayer, counts, noise, play, seen

KINDS = ["single", "single-autoreset", "sb3", *AutoresetMode]
FEATURES = {
    "observation": {},
    "indices": {"features": [0, 1]},
    "function": {"features": lambda observation, action: observation},
    "info": {"info_key": "pose"},
}


def run(kind, makers, steps, demos, **options):
    """The wrapper after some steps, with every step's reward, task reward and style reward."""
    options, actions, rows = {"discriminator": SMALL, **options}, np.zeros((len(makers), 1), np.float32), []
    if kind == "sb3":
        env = VecAMPReward(VecMonitor(DummyVecEnv(makers)), demos, **options)
    elif isinstance(kind, AutoresetMode):
        env = VectorAMPReward(SyncVectorEnv(makers, autoreset_mode=kind), demos, **options)
    else:
        env = AMPReward(makers[0]() if kind == "single" else gym.wrappers.Autoreset(makers[0]()), demos, **options)
    env.reset()
    for _ in range(steps):
        _, rewards, *ends, infos = env.step(actions[0] if isinstance(env, gym.Env) else actions)
        done = np.any(ends, axis=0)
        if kind == "sb3":
            infos = {key: [info[key] for info in infos] for key in ("task_reward", "style_reward")}
        elif kind == "single" and done:
            env.reset()
        elif kind is AutoresetMode.DISABLED and done.any():
            env.reset(options={"reset_mask": done})
        rows.append(np.column_stack([rewards, infos["task_reward"], infos["style_reward"]]))
    return env, np.vstack(rows)


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("kind", KINDS)
def test_no_window_mixes_two_episodes_and_the_final_frame_is_present(kind, features):
    makers = [partial(Counter, 3), partial(Counter, 3, terminates=False), partial(Counter, 5)]
    env, rows = run(kind, makers, 24, counts(), history=3, task_weight=0.25, style_weight=2, **FEATURES[features])
    episodes, steps = seen(env).transpose(2, 0, 1)
    assert (episodes == episodes[:, :1]).all()
    expected = [(0, 0, 1), (0, 1, 2), (1, 2, 3)] + [(2, 3, 4), (3, 4, 5)] * (not isinstance(env, gym.Env))
    assert set(map(tuple, steps.tolist())) == set(expected)
    # Every step that the env paid for, and no other, has a window and its style reward.
    rewards, task, style = rows.T
    assert task[task > 0].tolist() == steps[:, -1].tolist()
    assert style[task > 0] == pytest.approx(env.discriminator.reward(seen(env)), abs=1e-6)
    assert not style[task == 0].any()
    assert rewards == pytest.approx(0.25 * task + 2 * style, abs=1e-5)


@pytest.mark.parametrize("history", [1, 2, 5])
@pytest.mark.parametrize("kind", KINDS)
def test_replaying_demonstrations_gives_exactly_their_windows(kind, history):
    episodes = [*noise(2, 7), *noise(1, 5, seed=1)]
    env, _ = run(kind, [partial(Replayer, episodes)], 18, episodes, history=history)
    expected, _ = Demonstrations(episodes).windows(history)
    assert np.array_equal(seen(env)[:16], expected)
    assert np.array_equal(expected[5], episodes[0][-history:])


@pytest.mark.parametrize("features", ["observation", "info"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_step_cut_by_a_restart_makes_no_window_and_no_episode(kind, features):
    def flaky():
        return AutoRestart(lambda: CrashInjection(Counter(3), after_steps=4, kind="nan"))

    env, rows = run(kind, [flaky, flaky], 21, counts(), **FEATURES[features])
    assert (np.diff(seen(env), axis=1) == [0, 1]).all()
    assert len(seen(env)) == (rows[:, 1] > 0).sum() < len(rows)
    assert not rows[rows[:, 1] == 0].any()
    assert env.update()["task_return"] == 1 + 2 + 3


def test_a_killed_worker_leaves_no_false_window():
    makers = [lambda: CrashInjection(Counter(), after_steps=4, kind="kill", workers=[0])] * 2
    with closing(VecAMPReward(ResilientVecEnv(makers), counts(), discriminator=SMALL)) as venv:
        venv.reset()
        cuts = sum(info["restarted"] for _ in range(8) for info in venv.step(np.zeros((2, 1)))[3])
    assert len(seen(venv)) == 16 - cuts < 16
    assert (np.diff(seen(venv), axis=1) == [0, 1]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_an_info_key_that_resets_lack_starts_one_step_later(kind):
    env, rows = run(kind, [partial(Counter, pose_at_reset=False)] * 2, 12, counts(), info_key="pose")
    assert set(map(tuple, seen(env)[..., 1].tolist())) == {(1, 2), (2, 3)}
    assert ((rows[:, 2] > 0) == (rows[:, 1] > 1)).all()


class Arm(gym.Env):
    observation_space = spaces.Dict(
        {"angles": spaces.Box(0, 9, (2,)), "camera": spaces.Box(0, 255, (2, 2), np.uint8), "grip": spaces.Discrete(2)}
    )
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return {"angles": np.float32([1, 2]), "camera": np.zeros((2, 2), np.uint8), "grip": 0}, {}

    def step(self, action):
        return {"angles": np.float32([3, 4]), "camera": np.ones((2, 2), np.uint8), "grip": 1}, 1.0, True, False, {}


@pytest.mark.parametrize(
    ("features", "window"),
    [
        (None, [[1, 2, 0, 0, 0, 0, 1, 0], [3, 4, 1, 1, 1, 1, 0, 1]]),
        (["grip", "angles"], [[1, 0, 1, 2], [0, 1, 3, 4]]),
        ("angles", [[1, 2], [3, 4]]),
        ([-1, 1], [[0, 2], [1, 4]]),
        (slice(1, 3), [[2, 0], [4, 1]]),
        (lambda observation, action: observation["angles"].sum() + observation["grip"], [[3], [8]]),
    ],
)
@pytest.mark.parametrize("kind", ["single", "sb3", AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_features_are_the_same_in_the_env_and_in_recorded_observations(kind, features, window):
    env, _ = run(kind, [Arm, Arm], 1, record_demos(Arm(), lambda _: np.zeros(1), 1), features=features)
    assert seen(env)[0].tolist() == env._amp.reference.windows[0].tolist() == env.windows[0].tolist() == window


def test_a_function_gets_the_action_that_led_to_the_observation():
    def features(observation, action):
        return [observation[1], action[0]]

    demos = record_demos(Counter(2), lambda observation: np.float32([observation[1] + 0.5]), 1)
    env = AMPReward(Counter(2), demos, features=features, discriminator=SMALL)
    env.reset(), env.step(np.float32([0.5])), env.step(np.float32([1.5]))
    assert seen(env).tolist() == env._amp.reference.windows.tolist() == [[[0, 0], [1, 0.5]], [[1, 0.5], [2, 1.5]]]


def test_discrete_observations_are_one_hot_on_both_sides():
    env = AMPReward(gym.make("FrozenLake-v1", is_slippery=False), [[0, 1, 2]], discriminator=SMALL)
    env.reset(seed=0), env.step(2), env.step(2)
    assert np.array_equal(seen(env), env._amp.reference.windows)
    assert seen(env).argmax(axis=2).tolist() == [[0, 1], [1, 2]]


def test_named_demonstrations_choose_the_envs_columns():
    episodes, names = noise(1), ("x", "y", "z")
    demos = Demonstrations([episodes[0][:, [2, 0]]], names=["Z", "x"])
    env = AMPReward(Replayer(episodes, observation_names=names), demos, discriminator=SMALL)
    play(env, 19)
    assert np.array_equal(seen(env), demos.windows()[0])
    with pytest.raises(DataError, match="'z' is in another place"):
        AMPReward(env.env, Demonstrations(episodes, names=["z", "x", "why"]))


@pytest.mark.parametrize("features", [["y", "x"], ["x", "z"]])
def test_a_discriminator_is_refused_other_columns_than_its_own(features):
    env, trained = Replayer(noise(1), observation_names=("x", "y", "z")), Discriminator(2, names=["x", "y"])
    for demos in (None, noise()):
        with pytest.raises(ArgumentError, match=f"takes the features x, y, but is given {', '.join(features)}"):
            AMPReward(env, demos, discriminator=trained, frozen=True, features=features)
    AMPReward(env, noise(), discriminator=Discriminator(2, names=["x", "height"]), features=features)


@pytest.mark.parametrize("order", ["outside", "inside"])
def test_the_style_reward_is_the_same_with_and_without_vec_normalize(order):
    def style_rewards(order):
        venv = DummyVecEnv([lambda: gym.make("Pendulum-v1", max_episode_steps=7)] * 3)
        venv = VecNormalize(venv) if order == "inside" else venv
        venv = VecAMPReward(venv, noise(), update_every=15, discriminator=SMALL)
        venv = VecNormalize(venv) if order == "outside" else venv
        venv.seed(0), venv.reset()
        return np.array([[info["style_reward"] for info in venv.step(np.ones((3, 1)))[3]] for _ in range(30)])

    expected = style_rewards(None)
    assert expected.std() > 0.01
    assert style_rewards(order) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", ["gymnasium", "sb3"])
def test_an_update_changes_the_reward_of_sub_process_envs(kind):
    makers = [partial(Replayer, noise(1, 2, seed=1), dt=0.1)] * 2  # one window, over and over
    demos = Demonstrations(noise(), dt=0.2)
    if kind == "sb3":
        env = VecAMPReward(SubprocVecEnv(makers, start_method="fork"), demos, discriminator=SMALL)
    else:
        env = VectorAMPReward(AsyncVectorEnv(makers, autoreset_mode="SameStep"), demos, discriminator=SMALL)
    with closing(env):
        env.reset()
        first, again = (env.step(np.zeros((2, 1)))[1] for _ in range(2))
        env.update()
        after = env.step(np.zeros((2, 1)))[1]
    assert first[0] == again[1] != after[0] == after[1]
    assert len(env._amp.reference.windows) == 4 * 38  # the workers' dt was found


def test_a_discriminator_sent_to_a_worker_warns_there():
    shared = Discriminator(2, **SMALL)

    def make():
        with warnings.catch_warnings(record=True, action="always") as caught:
            env = AMPReward(Counter(), counts(), discriminator=shared)
        env.unwrapped.warned = [str(warning.message) for warning in caught]
        return env

    assert make().unwrapped.warned == []
    with closing(AsyncVectorEnv([make], context="fork")) as envs:
        assert "copy from another process" in envs.get_attr("warned")[0][0]


def test_envs_that_share_a_discriminator_update_it_every_so_many_steps_in_all():
    shared = Discriminator(2, history=3, **SMALL)
    envs = SyncVectorEnv(
        [lambda: AMPReward(Counter(100), counts(), discriminator=shared, update_every=10) for _ in range(4)]
    )
    envs.reset()
    for _ in range(16):
        envs.step(np.zeros((4, 1)))
    assert (shared.updates, shared._replay.size) == (6, 64)


def test_a_frozen_wrapper_only_scores(tmp_path):
    trained = AMPReward(Counter(), counts(), update_every=4, discriminator=SMALL)
    play(trained, 9)
    trained.discriminator.save(tmp_path / "style.npz")
    state, trained.frozen = trained.discriminator._to_bytes(), True
    trained.unwrapped.state[0] = 0
    rewards = [step[1] for step in play(trained, 9)]
    assert trained.update() == {}
    assert trained.discriminator._to_bytes() == state
    loaded = AMPReward(Counter(), None, discriminator=tmp_path / "style.npz", frozen=True)
    assert [step[1] for step in play(loaded, 9)] == rewards


@pytest.mark.parametrize("kind", ["single", "sb3", AutoresetMode.SAME_STEP])
def test_a_discriminator_that_nothing_updates_updates_itself(kind):
    env, _ = run(kind, [partial(Counter, 50)] * 16, 4200 if kind == "single" else 260, counts())
    assert env.discriminator.updates == 2  # after each 2,048 steps


def test_a_single_wrapper_has_a_state_for_checkpoints_without_the_callback():
    trained, fresh = (AMPReward(Counter(), counts(), update_every=4, discriminator=SMALL) for _ in range(2))
    play(trained, 9)
    trained.task_weight = 2
    fresh.restore_checkpoint_state(trained.checkpoint_state())
    assert (fresh.task_weight, fresh.discriminator.updates) == (2, 2)
    assert np.array_equal(fresh.discriminator.score(seen(trained)), trained.discriminator.score(seen(trained)))


def test_it_leaves_the_updates_to_a_user_for_as_long_as_they_come():
    envs, _ = run("sb3", [partial(Counter, 500)] * 32, 64, counts())

    def own_updates_in(steps):
        before = envs.discriminator.updates
        for _ in range(steps):
            envs.step(np.zeros((32, 1)))
        return envs.discriminator.updates - before

    assert envs.discriminator.updates == 0
    for _ in range(3):
        envs.update()
        envs.update()
        assert own_updates_in(100) == 0
    assert own_updates_in(400) == 1


def test_one_look_at_the_figures_after_a_long_run_does_not_end_its_own_updates():
    envs, _ = run("sb3", [partial(Counter, 500)] * 32, 650, counts())
    envs.update()
    for _ in range(330):  # Four times 2,048 steps of patience, and 2,048 more.
        envs.step(np.zeros((32, 1)))
    assert envs.discriminator.updates == 10 + 1 + 1


NORMALIZED = {
    "single": lambda: AMPReward(NormalizeReward(Counter()), counts()),
    "vector": lambda: VectorAMPReward(gym.wrappers.vector.NormalizeReward(SyncVectorEnv([Counter] * 2)), counts()),
    "each of a vector": lambda: VectorAMPReward(SyncVectorEnv([lambda: NormalizeReward(Counter())] * 2), counts()),
    "each of a VecEnv": lambda: VecAMPReward(DummyVecEnv([lambda: NormalizeReward(Counter())] * 2), counts()),
    "VecNormalize": lambda: VecAMPReward(VecNormalize(DummyVecEnv([Counter] * 2)), counts()),
    "rewards only": lambda: VecAMPReward(VecNormalize(DummyVecEnv([Counter] * 2), norm_obs=False), counts()),
}


@pytest.mark.parametrize("stack", NORMALIZED)
def test_the_task_reward_is_the_envs_own_under_a_normaliser(stack):
    env = NORMALIZED[stack]()
    env.style_weight = 0
    env.reset()
    for step in (1, 2, 3):
        _, rewards, *_, infos = env.step(np.zeros(1 if stack == "single" else (2, 1)))
        assert (infos[0] if isinstance(infos, list) else infos)["task_reward"] == pytest.approx(step)
        assert rewards == pytest.approx(0.5 * step)
    assert (env.update()["task_return"], env.mixed_return) == pytest.approx((6, 3))


def test_a_clip_of_normalised_rewards_is_refused_and_one_of_the_envs_own_is_kept():
    def clipped():
        return gym.wrappers.ClipReward(NormalizeReward(Counter()), -10, 10)

    for kind in ("single", "sb3", AutoresetMode.NEXT_STEP):
        with pytest.raises(ArgumentError, match="ClipReward changes the rewards that NormalizeReward"):
            run(kind, [clipped], 1, counts())
    env = AMPReward(NormalizeReward(gym.wrappers.ClipReward(Counter(), 0, 2)), counts())
    assert [info["task_reward"] for *_, info in play(env, 3)] == pytest.approx([1, 2, 2])


class Capped(gym.RewardWrapper):
    def reward(self, reward):
        return min(reward, 2)


@pytest.mark.parametrize(
    ("wrapper", "batch"),
    [
        (VecAMPReward, partial(SubprocVecEnv, start_method="fork")),
        (VectorAMPReward, partial(AsyncVectorEnv, context="fork")),
    ],
)
def test_so_it_is_in_worker_processes(wrapper, batch):
    with closing(batch([lambda: Capped(NormalizeReward(Counter()))])) as envs:
        with pytest.raises(ArgumentError, match="Capped changes the rewards that NormalizeReward"):
            wrapper(envs, counts())
        envs.reset()  # The question has left the worker alive.
    with closing(wrapper(batch([lambda: NormalizeReward(Capped(Counter()))]), counts(), style_weight=0)) as envs:
        envs.reset()
        assert [envs.step(np.zeros((1, 1)))[1][0] for _ in range(3)] == pytest.approx([0.5, 1, 1])


@pytest.mark.parametrize("features", [[0], lambda observation, _: observation[0] - 2 * observation[1]])
def test_named_observations_are_put_in_the_envs_order_before_features_are_taken(features):
    episodes = noise(1)
    env = Replayer(episodes, observation_names=("hip", "knee", "ankle"))
    shuffled = [episodes[0][:, [2, 0, 1]]]
    wrapper = AMPReward(env, Demonstrations(shuffled, names=["ankle", "Hip", "knee"]), features=features)
    play(wrapper, 19)
    assert seen(wrapper).tolist() == wrapper._amp.reference.windows.tolist()
    with pytest.raises(DataError, match="'ankle' is in another place"):
        AMPReward(env, Demonstrations(shuffled, names=["ankle", "thigh", "knee"]), features=features)


@pytest.mark.parametrize("clock", ["time", "Time (s)", "timestamp", "time_s", "t"])
def test_a_tables_times_are_used_or_refused_but_never_passed_over(tmp_path, clock):
    path = tmp_path / "clip.csv"
    path.write_text(f"episode,{clock},hip\n" + "".join(f"0,{row / 40},{row}\n" for row in range(9)))
    env = Replayer(noise(width=1), observation_names=("hip",), dt=0.1)
    with pytest.raises(DataError, match=r"call the column 'seconds'"):
        AMPReward(env, path)
    path.write_text(path.read_text().replace(f",{clock},", ",seconds,"))
    assert np.diff(AMPReward(env, path)._amp.reference.windows, axis=1) == pytest.approx(4)


def test_a_time_that_the_env_observes_is_a_feature():
    env = Replayer(noise(width=2), observation_names=("time", "hip"), dt=0.1)
    demos = Demonstrations(noise(width=2), names=["Time", "hip"])
    assert AMPReward(env, demos, features=["hip"]).discriminator.names == ("hip",)


def negated(observation, action):
    return -observation


@pytest.mark.parametrize("features", [negated, [1, 0], slice(None, None, -1)])
def test_features_reach_both_sides_or_the_doubt_is_refused(features, tmp_path):
    def both_sides(demos, **options):
        env, _ = run("single", [Counter], 12, demos, features=features, **options)
        return seen(env).tolist(), env._amp.reference.windows.tolist()

    with pytest.raises(DataError, match="demos_hold='observations'"):
        both_sides(counts())
    recorded = record_demos(Counter(), lambda _: np.zeros(1), 4, features=features)
    recorded.save(tmp_path / "demos.npz")
    for agent, reference in (
        both_sides(counts(), demos_hold="observations"),
        both_sides(recorded.episodes, demos_hold="features"),
        both_sides(tmp_path / "demos.npz"),
    ):
        assert agent == reference


def test_a_function_is_applied_to_bare_observations_unless_it_needs_their_actions():
    env, _ = run("single", [Counter], 12, counts(), features=lambda observation, _: observation.sum())
    assert seen(env).tolist() == env._amp.reference.windows.tolist()
    with pytest.raises(DataError, match="reads the action"):
        AMPReward(Counter(), counts(), features=lambda observation, action: observation[0] * action)
    with pytest.raises(DataError, match="same info_key"):
        AMPReward(Counter(), record_demos(Counter(), lambda _: np.zeros(1), 1), info_key="pose")


def test_early_termination_warns_of_pay_for_survival_and_a_deadline_does_not():
    env = AMPReward(gym.make("CartPole-v1"), noise(width=4), discriminator=SMALL)
    play(env, 700)
    with pytest.warns(AMPWarning, match="mere survival"):
        env.update()
    for kind in (True, False):
        makers = [partial(Counter, 5 if kind else length, terminates=kind) for length in (2, 3, 9)]
        env, _ = run("sb3", makers, 60, counts())
        with warnings.catch_warnings(action="error"):
            assert env.update()["style_return"] > 0


def test_it_follows_the_gymnasium_api_and_is_rebuilt_from_its_spec(tmp_path):
    Demonstrations(noise()).save(tmp_path / "demos.npz")
    env = AMPReward(gym.make("Pendulum-v1"), str(tmp_path / "demos.npz"), features=[0, 2], discriminator=SMALL)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about checking a wrapped Pendulum
        check_env(env, skip_render_check=True)
    copies = [gym.make(EnvSpec.from_json(env.spec.to_json())), pickle.loads(pickle.dumps(env))]
    assert all([step[1] for step in play(copy, 5)] == [step[1] for step in play(env, 5)] for copy in copies)
    assert env.reset()[1].keys() == play(env, 1)[0][4].keys() == {"task_reward", "style_reward"}


@pytest.mark.parametrize("kind", ["single", "sb3", AutoresetMode.NEXT_STEP])
def test_a_nan_from_the_env_names_the_feature_and_is_not_kept(kind):
    episodes, shared = noise(1), Discriminator(3, names="xyz", **SMALL)
    episodes[0][3, 1] = np.nan
    with pytest.raises(DataError, match=r"feature 1 \('y'\) is NaN"):
        run(kind, [partial(Replayer, episodes)] * 2, 3, noise(), discriminator=shared)
    assert np.isfinite(shared._replay.contents()).all()


@pytest.mark.parametrize(
    ("demos", "options", "error", "message"),
    [
        (noise(width=3), {}, DataError, "Episode 0 has 3 features, but the env gives 2: feature 2 is one too many"),
        (noise(width=1), {}, DataError, "lacks feature 1"),
        ([*counts(), np.zeros((4, 3))], {}, DataError, "Episode 4 has 3 features"),
        ([*counts(1), [[0, 0], [0, np.nan]]], {}, DataError, "Episode 1, frame 1: feature 1 is NaN"),
        ([*counts(2), np.zeros((2, 2))], {"history": 3}, DataError, r"Episode 2 has 2 frame\(s\).*history=3"),
        ([[[0, 0], [1]]], {}, DataError, "Episode 0 must be a table of numbers"),
        ([], {}, DataError, "no demonstrations"),
        (7, {}, ArgumentError, "a path or a list of arrays"),
        (None, {}, ArgumentError, "only with frozen=True"),
        (counts(), {"style_wieght": 1}, ArgumentError, "Did you mean 'style_weight'"),
        (counts(), {"style_weight": float("nan")}, ArgumentError, "finite"),
        (counts(), {"demos_hold": "feature"}, ArgumentError, "Did you mean 'features'"),
        (counts(), {"features": [2]}, ArgumentError, "not an index"),
        (counts(), {"features": []}, ArgumentError, "must list"),
        (counts(), {"features": "pose"}, ArgumentError, "info_key='pose'"),
        (counts(), {"features": [0], "info_key": "pose"}, ArgumentError, "not both"),
        (counts(), {"history": 3, "discriminator": Discriminator(2)}, ArgumentError, r"\(2, 2\), not \(3, 2\)"),
    ],
)
def test_bad_input_is_refused_at_construction(demos, options, error, message):
    with pytest.raises(error, match=message):
        AMPReward(Counter(), demos, **options)


@pytest.mark.parametrize("kind", ["single", "sb3", AutoresetMode.NEXT_STEP])
def test_a_normaliser_inside_is_refused_unless_its_statistics_stand_still(kind):
    def normalized(updates):
        env = gym.wrappers.NormalizeObservation(Counter())
        env.update_running_mean = updates
        return env

    with pytest.raises(ArgumentError, match="outside the AMP wrapper"):
        run(kind, [partial(normalized, True)], 1, counts())
    assert seen(run(kind, [partial(normalized, False)], 1, counts())[0])[0] == pytest.approx(counts()[0][:2])


def test_wrong_stacks_and_calls():
    with pytest.raises(ArgumentError, match="VecAMPReward"):
        AMPReward(DummyVecEnv([Counter]), counts())
    with pytest.raises(ArgumentError, match="outside the AMP wrapper"):
        VectorAMPReward(gym.wrappers.vector.NormalizeObservation(SyncVectorEnv([Counter])), counts())
    still = gym.wrappers.NormalizeObservation(Counter())
    still.update_running_mean = False
    AMPReward(gym.wrappers.NormalizeReward(still), counts())  # It updates the statistics of rewards only.
    with pytest.raises(ArgumentError, match="innermost"):
        VecAMPReward(VecFrameStack(VecNormalize(DummyVecEnv([Counter])), 2), noise(width=4))
    with pytest.raises(UsageError, match="reset"):
        AMPReward(Counter(), counts()).step(np.zeros(1))
    with pytest.raises(DataError, match=r"no 'posture' \(it has: pose\)"):
        play(AMPReward(Counter(), counts(), info_key="posture"), 1)
    with pytest.raises(DataError, match="gives 1 features, but the demonstrations have 2"):
        AMPReward(Counter(), counts(), features=lambda observation, action: action, demos_hold="features").reset()


def test_imports_stay_light():
    code = (
        "import sys, gym_exec.wrappers as w; assert 'torch' not in sys.modules; w.AMPReward, w.VectorAMPReward; "
        "assert not {'stable_baselines3', 'pandas', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)
