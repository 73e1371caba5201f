"""The failure rules of ``ResilientVecEnv``. Slots 0 and 1 share worker 0; slots 2 and 3 share worker 1."""

import re
import sys
import threading
import time
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
import pytest

from gym_exec.vec import EnvCheckError
from gym_exec.wrappers import AutoRestart, CrashInjection, EnvFailedError
from tests.resilience.envs import MaskedDict, Probe, cartpole, scripted

WINDOWS = sys.platform == "win32"
ACTIONS = np.zeros(4, int)
TIMEOUT_S = 2 if WINDOWS else 1  # Long enough that a loaded machine does not look like a hang.


def step(venv):
    observations, _, _, infos = venv.step(np.zeros(venv.num_envs, int))
    return observations.tolist(), [slot for slot, info in enumerate(infos) if info["restarted"]]


def causes(venv):
    return {cause: count for cause, count in venv.health.restarts.items() if count}


def events(log, event, slot):
    return [float(line.split()[3]) for line in log.read_text().splitlines() if line.startswith(f"{event} {slot} ")]


@pytest.mark.parametrize(
    ("env_fns", "message"),
    [
        ([partial(cartpole, p_step=1)], "failed in step: SimulatedCrash: Simulated env crash"),
        (scripted(4, "build", "raise"), "slot 1 .* failed in build: RuntimeError: the simulator's own words"),
        (scripted(4, "reset", "segfault", slots=[3]), "slot 3 .* failed in reset: .* SIGSEGV"),
        (scripted(4, "step", "nan"), "NaN"),
        ([lambda: None], "returned NoneType"),
        ([lambda: gym.wrappers.TransformObservation(Probe(), np.sum, None)], r"shape \(\), but its space has \(3,\)"),
        ([lambda: gym.wrappers.TransformObservation(Probe(), str, gym.spaces.Text(9))], "no fixed size"),
    ],
)
def test_an_env_that_fails_its_check_gives_a_value_error_with_its_own_message(make_venv, env_fns, message):
    with pytest.raises(ValueError, match=message):
        make_venv(env_fns, check_envs=True)


@pytest.mark.parametrize(
    ("dtype", "observation", "reward", "message"),
    [
        (np.float32, [0, 1e300], 0, r"holds 1e\+300, which its space's float32 cannot hold"),
        (np.float16, [70_000, 0], 0, "holds 70000, .* float16"),
        (np.float32, [None, 0], 0, "holds None"),
        (np.uint8, [255, 300], 0, "holds 300, .* uint8"),
        (np.int64, [0, -1e30], 0, r"holds -1e\+30, .* int64"),
        (np.float32, [0, 0], -1e300, r"reward is -1e\+300"),
    ],
)
def test_a_number_that_its_type_cannot_hold_never_reaches_the_agent(make_venv, dtype, observation, reward, message):
    class Overflowing(gym.Env):
        observation_space = gym.spaces.Dict(x=gym.spaces.Box(0, 255, (2,), dtype))
        action_space = gym.spaces.Discrete(2)

        def reset(self, **_):
            return {"x": np.array([1.0, 255.0])}, {}

        def step(self, action):
            return {"x": np.array(observation)}, reward, False, False, {}

    venv = make_venv([Overflowing])
    venv.reset()
    observations, rewards, _, infos = venv.step([0])
    assert observations["x"].tolist() == [infos[0]["terminal_observation"]["x"].tolist()] == [[1, 255]]
    assert (rewards.tolist(), causes(venv)) == ([0], {"non_finite": 1})
    assert re.search(message, venv.health.last_fault)


def test_the_check_finds_a_hung_start_and_an_info_that_cannot_be_sent(make_venv):
    class Locked(Probe):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"lock": threading.Lock()}

    with pytest.raises(EnvCheckError, match="info cannot be sent"):
        make_venv([Locked], check_envs=True)
    with pytest.raises(EnvCheckError, match="start_timeout_s=1"):
        make_venv(scripted(2, "build", "hang"), check_envs=True, start_timeout_s=1)


def test_the_check_passes_flaky_and_masked_envs_and_leaves_no_trace(make_venv):
    flaky = make_venv(
        [lambda: CrashInjection(Probe(), p_step=0.3, kind=["raise", "kill"], seed=0)] * 8, check_envs=True
    )
    assert flaky.get_attr("seeds") == [[]] * 8
    assert causes(flaky) == {}
    assert make_venv([partial(MaskedDict, strict=True)] * 8, check_envs=True).health.healthy_envs == 8


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("raise", "RuntimeError: the simulator's own words.*in maybe_fail"),
        ("nan", "NaN"),
        ("kill", "status 15" if WINDOWS else r"SIGKILL \(status -9\)"),
        ("segfault", ("status 3" if WINDOWS else r"SIGSEGV \(status -11\)") + ".*in maybe_fail"),
        ("hang", f"timed out.*step_timeout_s={TIMEOUT_S}.*in maybe_fail"),
        ("exit", "exited with status 3"),
    ],
)
def test_raise_surfaces_the_error_the_slot_and_the_stack(make_venv, kind, message):
    venv = make_venv(scripted(4, "step", kind, slots=[3]), on_failure="raise", step_timeout_s=TIMEOUT_S)
    venv.reset()
    with pytest.raises(EnvFailedError, match=rf"(?s)slot 3 \(worker 1\) failed in step: .*{message}"):
        venv.step(ACTIONS)
    assert venv.closed
    assert "slot 3" in venv.health.last_fault


@pytest.mark.parametrize(
    ("kind", "cause"), [("kill", "death"), ("segfault", "death"), ("hang_in_c", "timeout"), ("raise", "exception")]
)
def test_restart_replaces_the_worker_within_the_step(make_venv, kind, cause):
    venv = make_venv(scripted(4, "step", kind, skip=2), restart_envs=False, step_timeout_s=TIMEOUT_S)
    venv.reset()
    pids = venv.health.worker_pids
    step(venv)
    step(venv)
    observations, rewards, dones, infos = venv.step(ACTIONS)
    assert observations.tolist() == [[0, 1, 0], [1, 1, 0], [2, 0, 3], [3, 0, 3]]
    assert rewards.tolist() == [0, 0, 1, 1]
    assert dones.tolist() == [True, True, False, False]
    assert infos[1].pop("terminal_observation").tolist() == [1, 0, 2]
    assert infos[1] == {"restarted": True, "TimeLimit.truncated": True, "t": 2}
    assert step(venv) == ([[0, 1, 1], [1, 1, 1], [2, 0, 4], [3, 0, 4]], [])
    health = venv.health
    assert (causes(venv), health.worker_restarts, health.healthy_workers) == ({cause: 1}, 1, 2)
    assert [new == old for new, old in zip(health.worker_pids, pids, strict=True)] == [False, True]
    assert health.time_lost_s > (TIMEOUT_S if cause == "timeout" else 0)


@pytest.mark.parametrize(("on_failure", "kind"), [("restart", "nan"), ("ignore", "raise"), ("raise", "raise")])
def test_restart_envs_rebuilds_one_env_and_leaves_its_siblings(make_venv, tmp_path, on_failure, kind):
    env_fns = scripted(4, "step", kind, skip=1, log=tmp_path / "log")
    venv = make_venv(env_fns, on_failure=on_failure, restart_envs=None if on_failure == "restart" else True)
    venv.seed(10)
    venv.reset()
    venv.set_attr("level", 9)
    pids = venv.get_attr("pid")
    step(venv)
    assert step(venv) == ([[0, 0, 2], [1, 1, 0], [2, 0, 2], [3, 0, 2]], [1])
    assert venv.get_attr("pid") == pids
    assert venv.get_attr("level") == [9] * 4
    assert venv.get_attr("seeds", 1)[0][0] not in (None, 10, 11, 12, 13)
    assert [len(events(tmp_path / "log", "closed", slot)) for slot in range(4)] == [0, 1, 0, 0]


@pytest.mark.parametrize("kind", ["raise", "kill"])
def test_ignore_goes_on_without_the_worker_until_the_last_is_lost(make_venv, kind):
    venv = make_venv(scripted(4, "step", kind), on_failure="ignore")
    venv.reset()
    for t in (1, 2, 3):
        assert step(venv) == ([[2, 0, t], [3, 0, t]] * 2, [0, 1])
    assert venv.reset().tolist() == [[2, 0, 0], [3, 0, 0]] * 2
    assert (venv.health.healthy_workers, venv.health.healthy_envs, causes(venv)) == (1, 2, {})
    assert venv.get_attr("level") == [None, None, 0, 0]
    assert np.stack(venv.env_method("action_masks")).tolist() == [[True, True], [True, False]] * 2
    psutil.Process(venv.health.worker_pids[1]).kill()
    with pytest.raises(EnvFailedError, match="No worker is left"):
        step(venv)


@pytest.mark.parametrize(("where", "kind"), [("step", "kill"), ("build", "segfault"), ("reset", "raise")])
def test_an_env_that_always_fails_backs_off_while_all_others_go_on(make_venv, tmp_path, where, kind):
    log = tmp_path / "log"
    venv = make_venv(scripted(4, where, kind, lives=None, log=log, length=np.inf))
    venv.reset()
    n_steps = sibling_steps = 0
    while sum(causes(venv).values()) < 8:
        observations, cut = step(venv)
        n_steps += 1
        sibling_steps += 0 not in cut
        assert observations[2:] == [[2, 0, n_steps], [3, 0, n_steps]]
        assert 1 in cut
        time.sleep(0.002)
    assert sibling_steps > 0
    assert (np.diff(events(log, "built", 1))[:7] >= [0, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16]).all()


def test_there_is_no_cap_while_another_slot_makes_progress_and_a_slot_can_come_back(make_venv, no_backoff):
    venv = make_venv(scripted(2, "step", "raise", lives=range(30), length=np.inf))
    venv.reset()
    while step(venv)[1]:
        time.sleep(0.001)
    assert causes(venv) == {"exception": 30}
    assert venv.health.healthy_envs == 2


@pytest.mark.parametrize(("where", "kind"), [("step", "kill"), ("reset", "raise"), ("build", "kill")])
def test_it_gives_up_when_no_slot_makes_progress(make_venv, no_backoff, where, kind):
    def run():
        venv = make_venv(scripted(4, where, kind, slots=range(4), lives=None))
        venv.reset()
        for _ in range(1000):
            step(venv)

    with pytest.raises(EnvFailedError, match="Every env has failed 12 times in a row"):
        run()


@pytest.mark.parametrize("kind", ["raise", "kill"])
def test_a_failed_reset_does_not_cost_the_step_that_ended_the_episode(make_venv, kind):
    venv = make_venv(scripted(2, "reset", kind, skip=1, length=1))
    venv.reset()
    observations, rewards, dones, infos = venv.step([0, 0])
    assert observations.tolist() == [[0, 0, 0], [1, 1, 0]]
    assert (rewards[1], dones[1], infos[1]["restarted"], infos[1]["TimeLimit.truncated"]) == (1, True, False, False)
    assert infos[1]["terminal_observation"].tolist() == [1, 0, 1]


def test_seeds_and_options_survive_a_worker_killed_before_the_reset(make_venv):
    venv = make_venv([Probe] * 4)
    psutil.Process(venv.health.worker_pids[0]).kill()
    time.sleep(0.1)
    venv.seed(10)
    venv.set_options({"a": 1})
    assert venv.reset()[:, 1].tolist() == [1, 1, 0, 0]
    assert venv.get_attr("seeds") == [[10], [11], [12], [13]]
    assert venv.reset_infos == [{"options": {"a": 1}}] * 4
    assert step(venv)[1] == []


@pytest.mark.parametrize("kind", ["kill", "hang"])
def test_a_worker_lost_in_a_method_still_answers_and_its_next_step_is_cut(make_venv, kind):
    venv = make_venv([Probe] * 4, step_timeout_s=TIMEOUT_S)
    venv.reset()
    step(venv)
    assert venv.env_method("fail_if_first", kind, indices=1) == ["answered"]
    observations, _, _, infos = venv.step(ACTIONS)
    assert observations.tolist() == [[0, 1, 0], [1, 1, 0], [2, 0, 2], [3, 0, 2]]
    assert [info["restarted"] for info in infos] == [True, True, False, False]
    assert infos[0]["terminal_observation"].tolist() == [0, 0, 1]


def test_an_exception_in_action_masks_is_a_fault_of_the_env(make_venv):
    venv = make_venv(scripted(4, "action_masks", "raise"))
    venv.reset()
    assert np.stack(venv.env_method("action_masks")).tolist() == [[True, True], [True, False]] * 2
    assert step(venv)[1] == [1]


def test_a_frozen_worker_cannot_block_a_large_request(make_venv):
    venv = make_venv([Probe] * 2, step_timeout_s=TIMEOUT_S)
    psutil.Process(venv.health.worker_pids[0]).suspend()
    venv.set_attr("level", bytes(5_000_000))
    assert [len(level) for level in venv.get_attr("level")] == [5_000_000] * 2
    assert causes(venv) == {"timeout": 1}


def test_the_time_limit_is_for_each_env_not_for_each_worker(make_venv):
    slow = partial(cartpole, p_step=1, kind="stall", stall_s=TIMEOUT_S / 5)
    venv = make_venv([slow] * 6, n_workers=1, step_timeout_s=TIMEOUT_S, on_failure="raise")
    venv.reset()
    assert step(venv)[1] == []


def test_a_restart_that_hangs_goes_on_in_the_background(make_venv):
    venv = make_venv(scripted(2, "build", "hang", lives=[1]), step_timeout_s=TIMEOUT_S, start_timeout_s=600)
    venv.reset()
    psutil.Process(venv.health.worker_pids[1]).kill()
    assert [step(venv) for _ in range(2)] == [([[0, 0, 1]] * 2, [1]), ([[0, 0, 2]] * 2, [1])]
    psutil.Process(venv.health.worker_pids[1]).kill()
    while step(venv)[1]:
        time.sleep(0.001)
    assert venv.get_attr("context", 1)[0].restart_count == 2


@pytest.mark.parametrize("function", ["_flush", "receive", "_accept"])
def test_it_can_be_used_again_after_ctrl_c_at_an_awkward_moment(make_venv, function):
    def interrupt(frame, event, result):
        if event == "return" and frame.f_code.co_name == function:
            raise KeyboardInterrupt

    venv = make_venv([Probe] * 4, on_failure="raise")
    venv.reset()
    venv.set_attr("level", 9)
    sys.setprofile(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            step(venv)
    finally:
        sys.setprofile(None)
    assert venv.get_attr("level") == [9] * 4
    assert step(venv) == ([[slot, 1, 0] for slot in range(4)], [0, 1, 2, 3])
    assert step(venv) == ([[slot, 1, 1] for slot in range(4)], [])
    assert causes(venv) == {}


def test_auto_restart_inside_a_worker_keeps_its_flag_and_its_slot(make_venv):
    venv = make_venv([partial(AutoRestart, env_fn) for env_fn in scripted(4, "step", "raise", slots=[3])])
    venv.reset()
    assert step(venv) == ([[0, 0, 1], [1, 0, 1], [2, 0, 1], [3, 1, 0]], [3])
    assert causes(venv) == {}


def test_healthy_slots_match_a_run_without_faults_and_the_faults_replay(make_venv):
    def run(**faults):
        venv = make_venv([partial(cartpole, workers=[0], seed=1, **faults)] * 4)
        venv.seed(0)
        observations = [venv.reset()]
        observations += [venv.step(actions)[0] for actions in np.random.default_rng(0).integers(2, size=(300, 4))]
        return np.array(observations), causes(venv)

    faults = {"p_step": 0.04, "p_reset": 0.05, "kind": ["raise", "nan", "kill", "segfault"]}
    (clean, _), (faulty, found), (again, _) = run(), run(**faults), run(**faults)
    assert set(found) == {"exception", "non_finite", "death"}
    assert np.isfinite(faulty).all()
    assert faulty[:, 2:].tobytes() == clean[:, 2:].tobytes()
    assert faulty.tobytes() == again.tobytes() != clean.tobytes()
