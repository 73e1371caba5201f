"""The light install's list of what it lacks. ``.ci/check-light`` tries the install itself."""

import re
import tomllib
from pathlib import Path

from gym_exec._light import FULL_INSTALL


def required(project):
    """Those with a marker are left out, since the code runs without them."""
    lines = tomllib.loads((Path(__file__).parents[1] / project).read_text())["project"]["dependencies"]
    return {re.match(r"[\w.-]+", line)[0] for line in lines if ";" not in line}


def test_every_library_that_it_lacks_can_be_named():
    assert set(FULL_INSTALL.values()) == required("pyproject.toml") - required("light/pyproject.toml")
