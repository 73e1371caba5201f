"""``ResilientVecEnv`` on a real Ray cluster."""

from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import psutil
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecMonitor

from gym_exec import GymExecError, load_experiment
from gym_exec.callbacks import FaultCallback
from gym_exec.experiments.config.schema import parse_config
from gym_exec.experiments.training.task import make_vec_env
from gym_exec.vec import ResilientVecEnv
from tests.experiments_folder.support import SEVEN, write_files
from tests.resilience.envs import Probe, scripted
from tests.sweep.support import is_gone, kill_node, processes_of, wait_for

pytestmark = pytest.mark.ray


def workers_on(node, venv):
    return {process.pid for process in processes_of(node)} & set(venv.health.worker_pids)


def test_ppo_goes_on_learning_when_a_node_dies(cluster):
    doomed, survivor = cluster.join(), cluster.join()

    class KillNode(BaseCallback):
        n_lost = 0

        def _on_step(self):
            if self.n_calls == 30:
                self.n_lost = len(workers_on(doomed, venv))
                kill_node(cluster, doomed)
            return True

    with closing(ResilientVecEnv([partial(gym.make, "CartPole-v1")] * 4, ray=cluster.address)) as venv:
        model = PPO("MlpPolicy", VecMonitor(venv), n_steps=64, learning_rate=2e-3, gamma=0.98, gae_lambda=0.8, seed=0)
        model.learn(3072, [FaultCallback(), killer := KillNode()])
        assert 0 < killer.n_lost < 4
        # More, if Ray puts a new actor on the dead node before it has noticed.
        assert venv.health.worker_restarts == venv.health.restarts["death"] >= killer.n_lost
        assert (venv.health.healthy_envs, len(workers_on(survivor, venv))) == (4, 4)
        workers = [psutil.Process(pid) for pid in venv.health.worker_pids]
    assert np.mean([episode["r"] for episode in model.ep_info_buffer][-10:]) > 45  # at random, 22
    wait_for(lambda: all(map(is_gone, workers)))


def test_every_fault_has_the_same_outcome_as_on_one_machine(cluster):
    cluster.join()

    def history(kind, **where):
        env_fns = scripted(3, "step", kind, slots=(2,), skip=2, length=4)
        with closing(ResilientVecEnv(env_fns, n_workers=2, check_envs=False, step_timeout_s=4, **where)) as venv:
            steps = [venv.reset().tolist()]
            for _ in range(6):
                observations, rewards, dones, infos = venv.step(np.zeros(3, int))
                steps.append((observations.tolist(), rewards.tolist(), dones.tolist(), [i["restarted"] for i in infos]))
            assert "slot 2" in venv.health.last_fault
            return steps, venv.health.restarts, venv.health.last_fault, venv.env_method("add", 1, b=2)

    for kind in ("raise", "nan", "segfault", "hang_in_c"):
        assert history(kind, ray=cluster.address) == history(kind)


def test_a_node_that_freezes_is_given_up_in_time(cluster):
    frozen, _ = cluster.join(), cluster.join()
    options = {"on_failure": "ignore", "check_envs": False, "step_timeout_s": 3}
    with closing(ResilientVecEnv([Probe] * 4, ray=cluster.address, **options)) as venv:
        venv.reset()
        n_lost = len(workers_on(frozen, venv))
        try:
            for process in processes_of(frozen):
                process.suspend()
            rewards = venv.step(np.zeros(4, int))[1]
        finally:
            kill_node(cluster, frozen)
        assert 0 < n_lost < 4
        assert rewards.sum() == venv.health.healthy_envs == 4 - n_lost


def test_a_folders_env_runs_where_the_folder_is_not(cluster, tmp_path):
    cluster.join()
    load_experiment(write_files(tmp_path / "here", SEVEN))
    (tmp_path / "here").rename(tmp_path / "gone")
    values = {"experiment": str(tmp_path / "here"), "env": "Seven-v0", "preprocessors": ["negated"]}
    config = parse_config(values | {"resilience": {"ray": cluster.address}})
    with closing(make_vec_env(config, 1, training=True)) as venv:
        assert (venv.reset().tolist(), venv.step(np.zeros(1, int))[1].tolist()) == ([[-7]], [14])


def test_bad_options_and_a_shutdown_get_a_message(cluster):
    import ray

    cluster.join()
    make = partial(ResilientVecEnv, [Probe], ray=cluster.address)
    with pytest.raises(GymExecError, match="not options of a Ray actor"):
        make(ray_options={"cpus": 1})
    with pytest.raises(GymExecError, match="none has room for it"):
        make(ray_options={"resources": {"simulator": 1}}, start_timeout_s=1)
    with closing(make(check_envs=False)) as venv:
        venv.reset()
        ray.shutdown()
        with pytest.raises(GymExecError, match="Ray was shut down"):
            venv.step(np.zeros(1, int))
    assert not ray.is_initialized()
