import contextlib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

from gym_exec.errors import ArgumentError, DataError, UsageError
from gym_exec.sim import Simulator, SimulatorFailed
from gym_exec.sim.protocol import Role
from gym_exec.sim.spaces import ActionCheck, checked_cast, fields_of
from tests.programs import ROOT
from tests.sim.support import in_python, make, served, unmasked

MIRROR, DIARY = "tests.sim.envs:Mirror-v0", "tests.sim.envs:Diary-v0"


def bits(value):
    """What must be equal bit for bit. A Discrete value may be a Python or a NumPy integer."""
    if isinstance(value, dict):
        return {key: bits(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(bits, value))
    array = np.asarray(value)
    return array.dtype, array.shape, array.tobytes()


def numbers(info):
    return {key: float(value) for key, value in info.items() if np.ndim(value) == 0}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "FrozenLake-v1", "ExecOrder-v0", MIRROR]
)
def test_a_served_env_is_bit_identical_to_the_same_env_in_process(env_id):
    with gym.make(env_id) as local, make(served(env_id)) as remote:
        assert (remote.observation_space, remote.action_space) == (local.observation_space, local.action_space)
        local.action_space.seed(0)
        arguments, episodes = {"seed": 7, "options": {"level": 2} if env_id == MIRROR else None}, 0
        for _ in range(450):
            if arguments is not None:
                (expected, expected_info), (found, info) = local.reset(**arguments), remote.reset(**arguments)
                assert (bits(found), unmasked(info)) == (bits(expected), numbers(expected_info))
            action = local.action_space.sample()
            expected, found = local.step(action), remote.step(action)
            assert bits(found[0]) == bits(expected[0])
            assert unmasked(found)[1:] == (*expected[1:4], numbers(expected[4]))
            arguments = {} if found[2] or found[3] else None
            episodes += arguments is not None
        assert episodes >= 2


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_served_vector_env_is_bit_identical_to_gymnasiums(mode):
    local = gym.make_vec("CartPole-v1", 4, "sync", {"autoreset_mode": mode}, max_episode_steps=15)
    command = served("CartPole-v1", "--set", "max_episode_steps=15")
    remote = gym.make_vec("ExternalSim-v0", 4, command=command, autoreset_mode=mode, n_simulators=2, cwd=ROOT)
    with contextlib.closing(remote):
        assert data_equivalence(local.reset(seed=3), unmasked(remote.reset(seed=3)), exact=True)
        local.action_space.seed(0)
        endings = np.zeros(2, int)
        for _ in range(100):
            actions = local.action_space.sample()
            expected, found = local.step(actions), remote.step(actions)
            assert data_equivalence(expected, unmasked(found), exact=True)
            endings += found[2].sum(), found[3].sum()
            if mode == AutoresetMode.DISABLED and (ended := found[2] | found[3]).any():
                with pytest.raises(UsageError, match="autoreset is disabled"):
                    remote.step(actions)
                expected, found = (env.reset(options={"reset_mask": ended}) for env in (local, remote))
                assert data_equivalence(expected, unmasked(found), exact=True)
        assert endings.min() > 0


def test_info_keys_cross_whenever_they_first_appear_and_the_env_sees_no_other_calls():
    with make(served(DIARY)) as env:
        assert unmasked(env.reset()[1]) == {"calls": 1}
        assert [unmasked(env.step(action)[4]) for action in (3, 1, 3)] == [{"saw_3": 30}, {"saw_1": 10}, {"saw_3": 30}]


def test_simulators_may_meet_their_info_keys_in_different_orders():
    arguments = {"command": served(DIARY), "n_simulators": 2, "autoreset_mode": "SameStep", "cwd": ROOT}
    with contextlib.closing(gym.make_vec("ExternalSim-v0", 2, **arguments)) as envs:
        envs.reset()
        envs.step([1, 2])
        info = envs.step([2, 4])[4]
    assert (info["saw_2"].tolist(), info["_saw_2"].tolist()) == ([20, 0], [True, False])
    assert set(info["final_info"]) == {"saw_4", "_saw_4"}
    assert info["final_info"]["saw_4"].tolist() == [0, 40]
    assert "saw_1" not in info


def test_the_timeout_is_for_one_served_env_not_for_all_together():
    arguments = {"command": served(DIARY, "--set", "sleep_s=0.05"), "timeout_s": 1, "connect_timeout_s": 60}
    with contextlib.closing(gym.make_vec("ExternalSim-v0", 30, cwd=ROOT, **arguments)) as envs:
        envs.reset()
        assert envs.step([1] * 30)[4]["saw_1"].tolist() == [10] * 30


def test_masks_in_info_cross():
    taxi = next(name for name in gym.registry if name.startswith("Taxi"))
    with gym.make(taxi) as local, make(served(taxi)) as remote:
        expected = local.reset(seed=1)[1]["action_mask"]
        found = remote.reset(seed=1)[1]["action_mask"]
        assert bits(found) == bits(expected)
        assert expected[remote.action_space.sample(mask=found)]
        assert not expected.all()
        assert remote.unwrapped.action_masks().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("fail_at=1", r"(?s)during a step.*envs\.py.*ZeroDivisionError: no volume today"),
        ("shape_at=1", r"observation\['wide'\] has shape \(\); its space has \(2,\)"),
    ],
)
def test_an_error_in_a_served_env_is_raised_in_the_trainer(setting, message):
    with make(served(MIRROR, "--set", setting), quiet=True) as env:
        assert env.reset(seed=0)[1] == {"level": 0.0}
        with pytest.raises(SimulatorFailed, match=message) as caught:
            env.step(env.action_space.sample())
    assert "The end of its stderr" not in str(caught.value)


def test_a_served_observation_that_its_dtype_cannot_hold_is_an_error():
    with make(served("tests.sim.envs:Slider-v0"), quiet=True) as env:
        assert env.reset(options={"observation": [255.0, 0]})[0].tolist() == [255, 0]
        with pytest.raises(SimulatorFailed, match="observation holds 300, which uint8 cannot hold"):
            env.reset(options={"observation": [1, 300]})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("dtype", "fit", "unfit"),
    [
        ("u1", [0, 255.0, True], [256, -1, 0.5, np.nan, np.inf, "1", None, 1j]),
        ("?", [0, 1.0], [2, -1, 0.5]),
        ("i8", [-(2**63), np.array(7, object)], [2**63, 2**64, 1e19, 2.5]),
        ("u8", [2**64 - 1], [-1]),
        ("f2", [65504, np.inf, np.nan], [70000, -1e5]),
        ("f4", [0.1, 2**24 + 1], [1e39, "0.1"]),
    ],
)
def test_no_value_changes_by_more_than_rounding_on_its_way_into_the_link(dtype, fit, unfit):
    for value in fit:
        np.testing.assert_array_equal(checked_cast(value, np.dtype(dtype), "It"), np.array(value, dtype), strict=True)
    for value in unfit:
        with pytest.raises(DataError, match=r"cannot hold|not an array of real numbers"):
            checked_cast(value, np.dtype(dtype), "It")


def test_a_finite_action_never_arrives_as_infinity():
    check = ActionCheck(*fields_of(spaces.Box(-1, 1, (2,), np.float16), Role.ACTION), batch=())
    assert check([np.inf, 65504.0]).tolist() == [np.inf, 65504]
    with pytest.raises(ArgumentError, match="holds 70000, which float16 cannot hold"):
        check([0, 70000])


def test_a_misspelt_id_gets_gymnasiums_suggestion():
    with pytest.raises(SimulatorFailed, match="Did you mean: `CartPole`"):
        make(served("CartPol-v1"), quiet=True)


@pytest.mark.parametrize(
    "space", [spaces.Text(5), spaces.Dict(), spaces.Dict({1: spaces.Discrete(2)}), spaces.Box(0, 1, (0,))]
)
def test_spaces_that_cannot_cross_are_named(space):
    with pytest.raises(ArgumentError, match="cannot cross the link"):
        fields_of(space, Role.OBSERVATION)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("sim.reward = sim.reward + 1", r"sim\.reward was replaced.*sim\.reward\[:\] ="),
        ("sim.observation['x'] = 1", r"sim\.observation\['x'\] was replaced"),
        ("sim.info['cost'] = 1.0", r"sim\.info\['cost'\] was replaced"),
        ("sim.add_info('fees')", "No slot is left for the info key 'fees'"),
    ],
)
def test_results_that_would_never_reach_the_trainer_are_an_error(mistake, message):
    turn = f"sim.reward += 1\nif len(stepping): {mistake}"
    with make(in_python("Dict(x=Discrete(2)), Discrete(2), info_keys=['cost']", turn), quiet=True) as env:
        assert unmasked(env.reset()[1]) == {}
        with pytest.raises(SimulatorFailed, match=message):
            env.step(0)


def test_a_simulator_run_by_hand_says_what_it_needs(monkeypatch):
    monkeypatch.delenv("GYM_EXEC_SIM", raising=False)
    with pytest.raises(UsageError, match="GYM_EXEC_SIM is not set"):
        Simulator()
