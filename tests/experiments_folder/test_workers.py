"""What a folder registered works in other processes."""

import pickle
from contextlib import closing
from functools import partial

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import SubprocVecEnv

from gym_exec import load_experiment
from gym_exec.experiments.config.schema import parse_config
from gym_exec.experiments.plugins import registry
from gym_exec.experiments.training.task import make_vec_env
from gym_exec.vec import ResilientVecEnv
from tests.experiments_folder.support import SEVEN, write_files


def first_step(venv):
    with closing(venv):
        return venv.reset().tolist(), venv.step(np.zeros(1, int))[1].tolist()


@pytest.mark.parametrize(
    "make",
    [
        lambda: ResilientVecEnv([lambda: gym.make("Seven-v0")], check_envs=False),
        lambda: SubprocVecEnv([partial(gym.make, gym.spec("Seven-v0"))], start_method="spawn"),
    ],
    ids=["resilient", "stock"],
)
def test_an_env_travels_without_its_folder(tmp_path, make):
    load_experiment(write_files(tmp_path / "here", SEVEN))
    (tmp_path / "here").rename(tmp_path / "gone")
    assert first_step(make()) == ([[7]], [14])


def test_a_configs_workers_load_the_folder_again(tmp_path):
    load_experiment(write_files(tmp_path, SEVEN))
    config = parse_config({"experiment": str(tmp_path), "env": "Seven-v0", "preprocessors": ["negated"]})
    assert first_step(make_vec_env(config, 1, training=True)) == ([[-7]], [14])


def test_an_import_inside_a_method_survives_saving_and_loading(tmp_path):
    late = """
        from gym_exec.experiments import register_model
        @register_model("late")
        class Late:
            def value(self):
                from _helper import VALUE
                return VALUE
    """
    load_experiment(write_files(tmp_path, {"models/late.py": late, "models/_helper.py": "VALUE = 5"}))
    assert pickle.loads(cloudpickle.dumps(registry.find("model", "late")))().value() == 5
