"""The main jobs from end to end, with nothing that needs POSIX. tests/portable.txt lists the other such tests."""

import json
import subprocess
import sys
import time

import gymnasium as gym
import pandas as pd
import psutil
import pytest
from gymnasium.utils.env_checker import check_env

import gym_exec
from gym_exec.sim import SimulatorExited
from tests.programs import ROOT, compiled, survivors

pytestmark = pytest.mark.slow  # On Linux, other tests cover each part.
GYM_EXEC = [sys.executable, "-c", "from gym_exec.cli import main; main()"]


def run(*arguments):
    done = subprocess.run([*GYM_EXEC, *arguments], capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize("env_id", ["ExecOrder-v0", "ExecBook-v0"])
def test_an_order_env_conforms_and_its_batch_plays_the_same(env_id):
    with gym.make(env_id) as env:
        check_env(env.unwrapped, skip_render_check=True)
        batch = gym.make_vec(env_id, 2)
        assert env.reset(seed=3)[0].tolist() == batch.reset(seed=3)[0][0].tolist()
        batch.action_space.seed(0)
        ended = False
        while not ended:
            actions = batch.action_space.sample()
            _, reward, ended, _, info = env.step(actions[0])
            assert batch.step(actions)[1][0] == pytest.approx(reward, rel=1e-6)
        assert info["filled"] > 0


def test_a_killed_run_resumes_into_a_report_and_a_snapshot(tmp_path):
    out = tmp_path / "données d'été"
    options = ["--out", out, "--steps=60000", "--set=snapshots=6", "--set=baselines=[twap,vwap]"]
    with subprocess.Popen([*GYM_EXEC, "train", *options], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as first:
        while not list(out.glob("snapshots/000002-*")) and first.poll() is None:
            time.sleep(0.02)
        first.kill()
    assert json.loads((out / "run.json").read_bytes())["status"] == "training"
    run("train", "--resume", "--out", out)
    assert json.loads((out / "run.json").read_bytes())["status"] == "done"
    assert {"agent", "twap", "vwap"} <= set(pd.read_csv(out / "summary.csv")["policy"])
    assert (out / "report.html").stat().st_size
    assert gym_exec.load_snapshot(out / "snapshots").timestep >= 60_000


def test_any_env_trains_through_kills_and_hangs(tmp_path):
    crashes = {"name": "CrashInjection", "after_steps": 100, "kind": ["kill", "hang"], "seed": 1}
    config = {"env": "CartPole-v1", "steps": 600, "n_envs": 2, "snapshots": 1, "wrappers": [crashes]}
    config |= {"algorithm": {"name": "ppo", "n_steps": 150}, "resilience": {"step_timeout_s": 2}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    log = run("train", tmp_path / "config.yaml", "--out", tmp_path / "run")
    assert "the worker process exited" in log
    assert "timed out" in log
    assert json.loads((tmp_path / "run" / "run.json").read_bytes())["status"] == "done"


def test_the_c_example_is_stepped_and_its_death_is_seen(tmp_path):
    program = compiled(ROOT / "examples" / "corridor" / "corridor.c", [], tmp_path)
    before = set(psutil.Process().children())
    with gym.make("ExternalSim-v0", command=program) as env:
        check_env(env.unwrapped, skip_render_check=True)
        started = set(psutil.Process().children()) - before
        next(process for process in started if process.cmdline() == [program]).kill()
        with pytest.raises(SimulatorExited):
            env.reset()
    assert survivors(started) == []
