import sys

import pytest

from tests.programs import compiled
from tests.unreal.support import EXAMPLES, Arena


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    if sys.platform not in ("linux", "win32"):
        pytest.skip("the stand-in game needs Linux or Windows")
    return compiled(EXAMPLES / "stand_in" / "game.cpp", ["-std=c++17", "-O1"], tmp_path_factory.mktemp("stand_in"))


@pytest.fixture
def arena(stand_in, tmp_path):
    with Arena(stand_in, tmp_path) as arena:
        yield arena


@pytest.fixture
def new_arena(arena, tmp_path_factory):
    """Makes further arenas, so that games which mostly wait can do so side by side."""
    return lambda: arena.enter_context(Arena(arena.program, tmp_path_factory.mktemp("arena")))


@pytest.fixture(scope="session")
def configs(stand_in, tmp_path_factory):
    """The Configs folder of a 5.6 game with every kind of action."""
    with Arena(stand_in, tmp_path_factory.mktemp("composite")) as arena:
        link, _ = arena.connected("--task=composite", '--settings="EpsilonClip": 0.1, "Device": "CPU", "Seed": 7')
        return link.folder / "Configs"


@pytest.fixture(scope="session")
def engine_files(real_data):
    return real_data / "unreal"
