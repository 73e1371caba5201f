import runpy
from pathlib import Path

import pytest

RECIPE = Path(__file__).parents[2] / "wrappers" / "amp_plain_torch.py"


def test_the_torch_agent_learns_to_circle_from_demonstrations_alone():
    recipe = runpy.run_path(str(RECIPE))
    assert recipe["describe"](recipe["circle"]) == pytest.approx((1.0, 0.4), abs=1e-5)
    radius, turn = recipe["describe"](recipe["train"]())
    assert radius == pytest.approx(1.0, abs=0.3)
    assert turn == pytest.approx(0.4, abs=0.2)
