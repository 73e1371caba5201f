import shutil

import pytest

from gym_exec.snapshots import write_snapshot
from tests.snapshots.toys import make_model


@pytest.fixture(scope="session")
def _pristine(tmp_path_factory):
    return write_snapshot(make_model().learn(32), tmp_path_factory.mktemp("pristine") / "snapshot")


@pytest.fixture
def saved(_pristine, tmp_path):
    """The folder of a PPO snapshot, from 4 numbers to 3, that the test may damage."""
    return shutil.copytree(_pristine, tmp_path / "snapshot")
