"""The Python of each released manual still runs, unchanged."""

from pathlib import Path

import pytest

from tests.test_docs import run_in

PAGES = sorted(Path(__file__).parent.glob("*/manual/*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parts[-3]}/{page.stem}")
def test_a_released_page_runs_in_an_empty_folder(page, tmp_path):
    run_in(tmp_path, [page.read_text(encoding="utf-8")])
