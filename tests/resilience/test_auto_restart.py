import time
import traceback
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from gym_exec.errors import ArgumentError, UsageError
from gym_exec.wrappers import AutoRestart, CrashInjection, EnvFailedError
from tests.resilience.envs import Probe, Scripted, cartpole


def failing(where, kind="raise", **kwargs):
    return partial(Scripted, where, kind, slots=[0], **kwargs)


@pytest.mark.parametrize("kind", ["raise", "nan"])
def test_a_failed_step_ends_the_episode_with_the_last_good_observation(kind, tmp_path):
    log = tmp_path / "log"
    env = AutoRestart(failing("step", kind, skip=2, log=log), crash_reward=-3)
    env.reset()
    assert [env.step(0)[4] for _ in range(2)] == [{"restarted": False, "t": 1}, {"restarted": False, "t": 2}]
    observation, *rest = env.step(0)
    assert observation.tolist() == [0, 0, 2]
    assert rest == [-3, False, True, {"restarted": True, "t": 2}]
    assert [line.split()[0] for line in log.read_text().splitlines()] == ["built", "closed", "built"]
    with pytest.raises(UsageError, match="reset"):
        env.step(0)
    assert env.reset()[0].tolist() == [0, 1, 0]
    assert env.restarts == 1


@pytest.mark.parametrize(("where", "kind"), [("build", "raise"), ("reset", "raise"), ("reset", "nan")])
def test_construction_and_reset_are_tried_again(where, kind):
    observation, info = AutoRestart(failing(where, kind, lives=[0, 1])).reset(options={"level": 4})
    assert observation.tolist() == [0, 2, 0]
    assert info == {"options": {"level": 4}, "restarted": False}


def test_a_failing_close_does_not_stop_the_restart():
    env = AutoRestart(lambda: CrashInjection(failing("close")(), after_steps=1))
    env.reset()
    assert [env.step(0)[3] for _ in range(2)] == [False, True]


def test_each_new_env_gets_a_seed_of_its_own_that_replays():
    def seeds(seed):
        env = AutoRestart(failing("step", skip=1, lives=None))
        found = []
        for episode in range(4):
            env.reset(seed=None if episode else seed)
            found += env.unwrapped.seeds
            env.step(0)
            env.step(0)
        return found

    assert seeds(7) == seeds(7)
    assert seeds(7)[0] == 7
    assert len(set(seeds(7) + seeds(8))) == 8
    assert seeds(None) == [None] * 4


def test_a_seed_that_breaks_reset_is_not_tried_again():
    env = AutoRestart(failing("reset"))
    env.reset(seed=7)
    assert env.unwrapped.seeds[0] not in (7, None)


def test_the_budget_ends_with_the_original_traceback():
    env = AutoRestart(failing("step", skip=1, lives=None), max_restarts=2)
    for _ in range(2):
        env.reset()
        assert [env.step(0)[3] for _ in range(2)] == [False, True]
    env.reset()
    env.step(0)
    with pytest.raises(EnvFailedError, match=r"max_restarts=2.*the simulator's own words") as caught:
        env.step(0)
    assert "in maybe_fail" in "".join(traceback.format_exception(caught.value))
    env.close()


def test_the_pause_doubles_and_twelve_failures_in_a_row_are_the_end(monkeypatch):
    sleeps = []
    monkeypatch.setattr(time, "sleep", sleeps.append)
    with pytest.raises(EnvFailedError, match="12 times in a row"):
        AutoRestart(failing("build", lives=None))
    assert sleeps == pytest.approx([0, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56])


def test_successful_resets_do_not_hide_an_env_that_never_steps(no_backoff):
    env = AutoRestart(failing("step", lives=None))
    for _ in range(11):
        env.reset()
        env.step(0)
    env.reset()
    with pytest.raises(EnvFailedError):
        env.step(0)


def test_scattered_failures_never_add_up(no_backoff):
    env = AutoRestart(lambda: CrashInjection(Probe(), p_reset=0.3, seed=0))
    for _ in range(200):
        env.reset()
    assert env.restarts > 50


@pytest.mark.parametrize("method", ["reset", "step"])
def test_keyboard_interrupt_passes(method):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    env = AutoRestart(Probe)
    env.reset()
    setattr(env.unwrapped, method, interrupt)
    with pytest.raises(KeyboardInterrupt):
        env.reset() if method == "reset" else env.step(0)
    assert env.restarts == 0


def test_an_env_is_rebuilt_from_its_spec_with_its_wrappers_and_attributes():
    inner = gym.wrappers.ClipReward(gym.make("CartPole-v1", max_episode_steps=2), max_reward=0.5)
    env = AutoRestart(CrashInjection(inner, after_steps=2))
    env.set_wrapper_attr("gravity", 1.0)
    for _ in range(2):
        env.reset()
        assert [env.step(0)[1:4] for _ in range(2)] == [(0.5, False, False), (0.5, False, True)]
        env.reset()
        assert env.step(0)[4]["restarted"]
    assert env.unwrapped is not inner.unwrapped
    assert env.unwrapped.gravity == 1.0


def test_an_env_that_cannot_be_rebuilt_is_refused_at_once():
    with pytest.raises(ArgumentError, match="has no spec"):
        AutoRestart(Probe())
    with pytest.raises(ArgumentError, match="Wrapper does not record"):
        AutoRestart(gym.Wrapper(gym.make("CartPole-v1")))
    with pytest.raises(ArgumentError, match="needs an env or a function"):
        AutoRestart("CartPole-v1")


def test_a_cut_step_does_not_repeat_the_last_episodes_statistics():
    env = AutoRestart(lambda: gym.wrappers.RecordEpisodeStatistics(failing("step", skip=1, length=1)()))
    env.reset()
    assert env.step(0)[4]["episode"]["l"] == 1
    env.reset()
    assert "episode" not in env.step(0)[4]


@pytest.mark.parametrize("vector_env", [gym.vector.SyncVectorEnv, partial(gym.vector.AsyncVectorEnv, context="spawn")])
def test_under_gymnasiums_vector_envs(vector_env):
    make = partial(cartpole, after_steps=2, workers=[1])
    envs = vector_env([partial(AutoRestart, make, worker_index=index) for index in range(2)])
    envs.reset(seed=0)
    flags = [envs.step(np.zeros(2, int))[4]["restarted"].tolist() for _ in range(4)]
    envs.close()
    assert flags == [[False, False], [False, False], [False, True], [False, False]]


def test_under_same_step_autoreset_the_flag_is_in_the_final_info():
    env_fns = [partial(AutoRestart, partial(cartpole, after_steps=steps)) for steps in (0, 5)]
    envs = gym.vector.SyncVectorEnv(env_fns, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    envs.reset(seed=0)
    assert envs.step(np.zeros(2, int))[4]["final_info"]["restarted"].tolist() == [True, False]


class Painted(Probe):
    """Its frame is one pixel: its restart count, its steps, and 0. Like most envs, it shows nothing before a reset."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
    render_mode = "rgb_array"

    def render(self):
        assert self.seeds, "not reset"
        return np.uint8([[[*self.buffer[1:], 0]]])

    def action_masks(self):
        return self.render()[0, 0, :2] == 0


def painted():
    return CrashInjection(gym.wrappers.OrderEnforcing(Painted()), after_steps=2)


def test_a_recording_ends_a_cut_episode_on_its_last_good_frame():
    env = gym.wrappers.RenderCollection(AutoRestart(painted))  # It renders after every step, as RecordVideo does.
    env.reset()
    assert [env.step(0)[3] for _ in range(3)] == [False, False, True]
    assert [frame[0, 0, :2].tolist() for frame in env.render()] == [[0, 0], [0, 1], [0, 2], [0, 2]]
    env.reset()
    assert env.render()[0][0, 0].tolist() == [1, 0, 0]


@pytest.mark.parametrize("look", [lambda env: env.render(), lambda env: env.get_wrapper_attr("action_masks")()])
def test_a_first_look_after_a_cut_works_and_changes_no_seed(look):
    def next_seed(looks):
        env = AutoRestart(painted)
        env.reset(seed=0)
        assert [env.step(0)[3] for _ in range(3)][-1]
        assert not looks or isinstance(look(env), np.ndarray)
        with pytest.raises(UsageError, match="reset"):
            env.step(0)
        env.reset()
        return env.unwrapped.seeds[-1]

    assert next_seed(looks=True) == next_seed(looks=False) is not None


def test_a_number_that_the_spaces_dtype_would_make_infinite_is_a_fault():
    def make():
        space = gym.spaces.Dict(x=Probe.observation_space)
        return gym.wrappers.TransformObservation(Probe(), lambda x: {"x": np.full(3, 1e30 ** float(x[2]))}, space)

    env = AutoRestart(make)
    env.reset()
    assert [env.step(0)[4]["restarted"] for _ in range(2)] == [False, True]  # 1e30 fits a float32; 1e60 does not.
