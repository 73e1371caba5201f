import runpy
from pathlib import Path

import pytest

RECIPE = Path(__file__).parents[2] / "wrappers" / "mask_restarts.py"


@pytest.mark.parametrize(("mask_restarts", "learned"), [(True, [0, 1]), (False, [2, 2])])
def test_the_torch_agent_learns_to_crash_only_without_the_mask(no_backoff, mask_restarts, learned):
    chances = runpy.run_path(str(RECIPE))["train"](mask_restarts=mask_restarts)
    assert chances[[0, 1], learned].min() > 0.85
