"""The manual's code runs as it stands and uses only public names, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gym_exec.experiments.config.files import read_values
from gym_exec.experiments.config.schema import parse_config

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    page for pattern in ("*.md", "docs/**/*.md", "[cw]*/README.md", "examples/*/*.md") for page in ROOT.glob(pattern)
)
TUTORIALS = [page for page in PAGES if page.parent.name == "tutorials"]
RECIPES = sorted(file for folder in ("wrappers", "callbacks", "examples") for file in (ROOT / folder).rglob("*.py"))


def fenced(page):
    """The language and the text of each block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [text for its_language, text in fenced(page) if its_language == language]


def name_of(page):
    return str(page.relative_to(ROOT))


def run_in(folder, parts):
    (folder / "page.py").write_text("\n".join(parts), encoding="utf-8")
    environ = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    finished = subprocess.run([sys.executable, "page.py"], cwd=folder, env=environ, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") and p not in TUTORIALS], ids=name_of)
def test_a_pages_python_runs_in_an_empty_folder(page, tmp_path):
    run_in(tmp_path, blocks(page, "python"))


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=name_of)
def test_a_tutorials_commands_and_python_run_in_order(page, tmp_path):
    """As one program, so that the Python's variables outlast the commands in between."""
    shell = "__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', {!r}], check=True)"
    steps = [(language, text) for language, text in fenced(page) if language in ("python", "bash", "sh")]
    assert steps
    run_in(tmp_path, [text if language == "python" else shell.format(text) for language, text in steps])


def test_the_manual_and_its_recipes_use_only_pinned_names():
    lines = (ROOT / "tests/public_api.txt").read_text(encoding="utf-8").splitlines()
    pinned = {*lines, *(line.rpartition(".")[0] for line in lines)}
    pinned |= {f"gym_exec.{name}" for name in ("faults", "snapshot", "checkpoint")}  # a logger, and two formats
    unpinned = []
    for file in (file for file in [*PAGES, *RECIPES] if file.name != "architecture.md"):
        text = file.read_text(encoding="utf-8")
        used = re.findall(r"\bgym_exec(?:\.\w+)+", text)
        for module, names in re.findall(r"^ *from (gym_exec[\w.]*) import ([\w, ]+)", text, re.MULTILINE):
            used += [f"{module}.{name.split()[0]}" for name in names.split(",")]
        unpinned += [f"{name_of(file)}: {name}" for name in used if name not in pinned]
    assert unpinned == []


def test_the_manuals_config_is_valid(tmp_path):
    (tmp_path / "config.yaml").write_text(blocks(ROOT / "docs/training.md", "yaml")[0])
    assert parse_config(read_values(tmp_path / "config.yaml")).steps == 2_000_000


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
