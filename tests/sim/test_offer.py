"""Frames, dt and column names over the link, and simulators from before there were any."""

import hashlib
import importlib.util
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from typer.testing import CliRunner

from gym_exec import make_sb3_env
from gym_exec.cli import app
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.sim import ProtocolError, SimulatorExited, SimulatorFailed
from gym_exec.wrappers import AMPReward, AutoRestart, Demonstrations, EnvFailedError
from tests.programs import ROOT
from tests.sim.envs import serving
from tests.sim.support import HERE, build, in_python, make, served

SLIDER = served("tests.sim.envs:Slider-v0")
RGB = {"render_mode": "rgb_array"}
MAKERS = [gym.make, gym.make_vec, make_sb3_env]


@pytest.fixture(scope="module")
def released_probe(programs):
    """The header beside it is the one of gym-exec 0.1 and 0.2, and the compiler looks there first."""
    header = (HERE / "version_1" / "gym_exec_sim.h").read_bytes().replace(b"\r\n", b"\n")
    assert hashlib.sha256(header).hexdigest().startswith("3a3770c4b978269a")
    return build(HERE / "version_1" / "probe.c", programs)


def test_a_simulator_built_against_the_released_header_plays_as_a_new_one_does(released_probe, probe):
    def play(program):
        with closing(make_sb3_env("ExternalSim-v0", 3, command=[program], seed=4)) as venv:
            assert (venv.dt, venv.observation_names, venv.metadata) == (None, None, {"render_modes": []})
            venv.set_options({"a": 1})
            played = [venv.reset(), *(venv.step(np.tile([1, step % 3], (3, 1))) for step in range(200))]
        for *_, infos in played[1:]:
            for info in infos:
                info.get("episode", {}).pop("t", None)
        return played

    played = play(released_probe)
    assert played[3][3][0]["episode"] == {"r": 10.5 + 11.5 + 12.5, "l": 3}
    np.testing.assert_equal(played, play(probe))


@pytest.mark.parametrize("maker", MAKERS)
def test_a_mode_that_cannot_be_given_is_refused_at_once(maker, released_probe, corridor):
    for program in (released_probe, corridor):
        with pytest.raises(ArgumentError, match=r"offers no frames.*gx_use_frames"):
            maker("ExternalSim-v0", command=[program], quiet=True, **RGB)
    with pytest.raises(ArgumentError, match="render_mode='ansi' is not known"):
        maker("ExternalSim-v0", command=[corridor], render_mode="ansi")


def test_make_vec_env_asks_for_frames_and_does_without(released_probe, puck):
    for command, mode in (([released_probe], None), (puck, "rgb_array")):
        with closing(make_vec_env("ExternalSim-v0", env_kwargs={"command": command})) as venv:
            assert venv.render_mode == mode
            venv.reset()


def test_a_frame_is_drawn_only_when_it_is_asked_for(probe):
    with make([probe, "frames"], **RGB).unwrapped as env:
        with pytest.raises(UsageError, match="render came before reset"):
            env.render()
        env.reset(seed=0)
        env.step([0, 0])
        first = env.render()
        assert env.step([1, 1])[1] == 11.5
        assert env.render()[0, 0].tolist() == [0, 2, 2]
        assert env.metadata == {"render_modes": ["rgb_array"], "render_fps": 30}
    expected = np.uint8([[[0, 1, 1], [0, 0, 0]], [[0, 0, 0]] * 2, [[0, 0, 0], [255, 0, 0]]])
    np.testing.assert_array_equal(first, expected, strict=True)
    with make([probe, "frames"]) as env:
        env.reset()
        assert env.unwrapped.render() is None


def test_the_vector_forms_draw_every_agent_without_disturbing_a_step(probe):
    arguments = {"command": [probe, "frames"], "n_simulators": 2, **RGB}
    with closing(gym.make_vec("ExternalSim-v0", 4, **arguments)) as envs:
        envs.reset(seed=0)
        assert [frame[0, 0].tolist() for frame in envs.render()] == [[0, 0, 1], [1, 0, 2]] * 2
    with closing(make_sb3_env("ExternalSim-v0", 4, **arguments)) as venv:
        venv.reset()
        venv.step_async(np.ones((4, 2), int))
        assert [frame[0, 0, 1] for frame in venv.get_images()] == [1] * 4
        assert venv.step_wait()[1].tolist() == [11.5] * 4
        assert venv.render().shape == (2 * 3, 2 * 2, 3)


@pytest.mark.slow
def test_a_death_while_drawing_is_a_failure_like_any_other(probe, monkeypatch):
    arguments = {"command": [probe, "frames"], "environ": {"DIE_AT_CLOCK": 1}, **RGB}
    with gym.make("ExternalSim-v0", **arguments) as env:
        env.reset()
        env.step([0, 0])
        with pytest.raises(SimulatorExited, match="while it drew a frame"):
            env.render()
    with closing(make_sb3_env("ExternalSim-v0", 1, on_failure="restart", **arguments)) as venv:
        venv.reset()
        venv.step(np.ones((1, 2), int))
        assert venv.get_images()[0][0, 0].tolist() == [0, 0, 1]
        assert [venv.step(np.ones((1, 2), int))[3][0]["restarted"] for _ in range(2)] == [True, False]
    monkeypatch.setattr("gym_exec._restart.FIRST_BACKOFF_S", 0)
    arguments["environ"] = {"DIE_AT_CLOCK": 0}
    with closing(make_sb3_env("ExternalSim-v0", 1, on_failure="restart", **arguments)) as venv:
        venv.reset()
        with pytest.raises(EnvFailedError, match="12 times in a row"):
            venv.render()


def test_serve_passes_on_frames_dt_and_names():
    with make(SLIDER, **RGB) as env:
        assert (env.unwrapped.dt, env.unwrapped.observation_names) == (0.05, ("steps", "square"))
        assert env.metadata["render_fps"] == 7
        env.reset()
        for _ in range(3):
            env.step(0)
        np.testing.assert_array_equal(env.render(), np.ones((4, 400, 3), np.uint8), strict=True)


@pytest.mark.slow
def test_serve_tells_of_the_env_as_its_wrappers_leave_it():
    wrapped = "gym.wrappers.FrameStackObservation(gym.wrappers.MaxAndSkipObservation(Slider('rgb_array'), 4), 2)"
    with make(serving(wrapped), **RGB) as env:
        assert (env.unwrapped.dt, env.unwrapped.observation_names) == (0.2, None)
    for command in (serving("Slider()"), served("tests.sim.envs:Diary-v0")):
        with pytest.raises(ArgumentError, match="offers no frames"):
            make(command, quiet=True, **RGB)


@pytest.mark.slow
@pytest.mark.parametrize(("maker", "dt"), [("Twice(Slider())", None), ("SkipThree(TimedTwice(Slider()))", 3 * 0.1)])
def test_serve_tells_no_dt_that_a_users_own_step_may_have_changed(maker, dt):
    with make(serving(maker)) as env:
        assert env.unwrapped.dt == dt


@pytest.mark.filterwarnings("error::gym_exec.wrappers.AMPWarning")
def test_the_style_reward_takes_the_simulators_dt_and_names(puck):
    """Demonstrations at 100 frames a second, of two columns in another order than the simulator's."""
    seconds = np.arange(0, 4, 0.01)
    demos = Demonstrations([np.column_stack([np.cos(seconds), np.sin(seconds)])], dt=0.01, names=["x_velocity", "x"])

    def style_rewards(**told):
        with AMPReward(AutoRestart(make(puck)), demos, discriminator={"seed": 0}, **told) as env:
            env.reset(seed=0)
            for _ in range(30):
                env.step([1, -1])
            env.update()
            return [env.step([-1, 0])[4]["style_reward"] for _ in range(5)]

    assert style_rewards() == style_rewards(dt=0.1, features=[2, 0]) != style_rewards(dt=0.01, features=[2, 0])


@pytest.mark.parametrize("maker", MAKERS)
def test_every_form_has_the_attributes(maker, puck):
    with closing(maker("ExternalSim-v0", command=puck, **RGB)) as env:
        assert (env.unwrapped.dt, env.unwrapped.observation_names) == (0.1, ("x", "y", "x_velocity", "y_velocity"))
        assert env.metadata["render_fps"] == 10


@pytest.mark.skipif(not importlib.util.find_spec("moviepy"), reason="RecordVideo needs moviepy")
def test_record_video(puck, tmp_path):
    import moviepy

    with gym.wrappers.RecordVideo(make(puck, **RGB), str(tmp_path / "videos")) as env:
        env.reset(seed=0)
        while not env.step([0, 0])[3]:
            last = env.unwrapped.render()
    with moviepy.VideoFileClip(next(tmp_path.glob("videos/*.mp4"))) as video:
        assert (video.fps, video.duration) == (10, pytest.approx(4.1))
        assert np.abs(video.get_frame(2).astype(int) - last).mean() < 3


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [("names", ProtocolError, "1 observation names.*needs 1009"), ("dt", SimulatorFailed, "dt must be above 0")],
)
def test_a_bad_offer_from_c(probe, fault, kind, message):
    with pytest.raises(kind, match=message):
        make([probe, fault], quiet=True)


def python_simulator(offer):
    turn = """
if sim.seeded[resetting].any():
    rng = np.random.default_rng(sim.seed[0])
sim.observation[stepping] = rng.random()
"""
    return in_python(f"Box(0, 1, (1,)), Discrete(2), {offer}", turn)


@pytest.mark.parametrize(
    ("offer", "message"),
    [
        ("observation_names='x'", "Pass a list of printable names"),
        ("render=lambda agent: np.zeros((2, 2, 4))", r"shape \(2, 2, 4\).*\(height, width, 3\)"),
        ("render=lambda agent: np.full((2, 2, 3), 0.5)", "holds 0.5, which uint8 cannot hold"),
    ],
)
@pytest.mark.slow
def test_a_bad_offer_from_python(offer, message):
    with pytest.raises(SimulatorFailed, match=message), make(python_simulator(offer), quiet=True, **RGB) as env:  # noqa: PT012
        env.reset()
        env.render()


@pytest.mark.slow
def test_the_check_finds_drawing_that_changes_the_game(puck, monkeypatch):
    monkeypatch.chdir(ROOT)
    shaky = python_simulator("render=lambda agent: rng.integers(256, size=(2, 2, 3))")
    for command, verdict in ((puck, "ok  "), (shaky, "FAIL")):
        result = CliRunner().invoke(app, ["sim", "check", "--steps", "50", "--", *command])
        assert f"{verdict}  drawing frames" in result.output
        assert result.exit_code == (verdict == "FAIL")
