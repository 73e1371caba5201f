"""The Python of each released manual still runs, unchanged."""

import subprocess
import sys
from pathlib import Path

import pytest

PAGES = sorted(Path(__file__).parent.glob("*/manual/*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parts[-3]}/{page.stem}")
def test_a_released_page_runs_in_an_empty_folder(page, tmp_path):
    (tmp_path / "page.py").write_bytes(page.read_bytes())
    finished = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
