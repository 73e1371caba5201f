import logging

import pytest

from gym_exec import _restart


@pytest.fixture
def make_venv():
    """Makes ``ResilientVecEnv``s with two workers and no start-up check, and closes them after the test."""
    from gym_exec.vec import ResilientVecEnv

    made = []

    def make(env_fns, **kwargs):
        made.append(ResilientVecEnv(env_fns, **{"n_workers": 2, "check_envs": False, **kwargs}))
        return made[-1]

    yield make
    for venv in made:
        venv.close()


@pytest.fixture
def no_backoff(monkeypatch, caplog):
    """For tests with thousands of crashes, which need neither the pauses nor the log lines."""
    monkeypatch.setattr(_restart, "FIRST_BACKOFF_S", 0.0)
    caplog.set_level(logging.ERROR, logger="gym_exec.faults")
