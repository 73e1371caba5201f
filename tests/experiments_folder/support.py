"""What the tests of experiment folders and of sweeps share."""

import sys
from textwrap import dedent

import gymnasium as gym
import pytest

from gym_exec.cli import main
from gym_exec.experiments.plugins import loader, registry
from gym_exec.experiments.plugins.folder_package import close_package

GYM_EXEC = [sys.executable, "-c", "from gym_exec.cli import main; main()"]

SEVEN = {
    "constants.py": "SEVEN = 7",
    "envs/_pay.py": "def double(value): return 2 * value",
    "envs/seven.py": """
        import gymnasium as gym, numpy as np
        import _pay
        from constants import SEVEN

        class Seven(gym.Env):
            observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Discrete(2)
            def reset(self, *, seed=None, options=None):
                super().reset(seed=seed)
                return np.float32([SEVEN]), {}
            def step(self, action):
                return np.float32([SEVEN]), _pay.double(SEVEN), False, False, {}

        gym.register("Seven-v0", "seven:Seven", max_episode_steps=3)
    """,
    "preprocessors/negated.py": """
        import gymnasium as gym
        from gym_exec.experiments import register_preprocessor

        @register_preprocessor("negated")
        class Negated(gym.ObservationWrapper):
            def observation(self, observation):
                return -observation
    """,
}


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
    return folder


@pytest.fixture(autouse=True)
def forget_experiments():
    tables = (gym.registry, loader.PLACES, loader._loaded, *registry.ENTRIES.values())
    before, loaded = [set(table) for table in tables], set(loader._loaded)
    yield
    for root in loader._loaded.keys() - loaded:
        close_package(root)
    for table, names in zip(tables, before, strict=True):
        for name in table.keys() - names:
            del table[name]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty folder. Returns its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gym-exec", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, "".join(capsys.readouterr())

    return run
