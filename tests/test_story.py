"""The example that uses all the parts together."""

import re
import subprocess
import sys
from pathlib import Path

STORY = Path(__file__).parents[1] / "examples/whole_story/story.py"


def test_the_policy_learns_the_desks_pace_more_cheaply_through_every_kill(tmp_path):
    finished = subprocess.run([sys.executable, STORY, "--steps", "60000"], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    printed = finished.stdout
    resumed_at, updates = map(int, re.search(r"resumed at step (\d+), discriminator update (\d+)", printed).groups())
    assert resumed_at >= 18_000
    assert updates >= 14  # one for each rollout of 1,280 steps
    assert int(re.search(r"after (\d+) simulator restarts", printed)[1]) >= 1
    results = [(float(cost), int(left)) for cost, left in re.findall(r"shortfall (\S+) bps, (\d+)% open", printed)]
    (_, twap_open), (desk_cost, desk_open), *_, (cost, still_open) = results
    assert len(results) >= 4  # the follower swapped at least once
    assert abs(still_open - desk_open) < (twap_open - desk_open) / 2
    assert cost < desk_cost
