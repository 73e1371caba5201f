import os
from pathlib import Path

import pytest

# Test processes run side by side, and small networks are fastest on one thread anyway.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _logs_in_a_temporary_folder(tmp_path_factory):
    """Stable-Baselines3 would leave an empty folder behind for each call of learn."""
    os.environ["SB3_LOGDIR"] = str(tmp_path_factory.mktemp("sb3"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real market data and engine files, which cannot be distributed with the project."""
    folder = Path(os.environ.get("GYM_EXEC_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real data is absent; set GYM_EXEC_TEST_DATA to its folder")
    return folder
