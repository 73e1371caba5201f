"""Results as files: CSV tables, and one self-contained HTML page. Users' text stays text in both."""

import base64
import csv
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

import gym_exec
from gym_exec._atomic import write_atomically
from gym_exec._json import Json
from gym_exec.experiments.config.files import as_yaml


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    table: pd.DataFrame | None = None  # of text
    charts: Sequence[Figure] = ()


@dataclass(frozen=True)
class Outcome:
    text: str
    rows: pd.DataFrame  # one for each policy and order, or for each episode
    report: Path
    notes: tuple[str, ...] = ()  # they are in the text too


@dataclass(frozen=True)
class History:
    """What is known of how a policy was trained."""

    validation: list[Json] = field(default_factory=list)  # a timestep and a score each
    facts: Json = field(default_factory=dict)  # what Task.facts gave
    notes: tuple[str, ...] = ()


def write_report(
    path: Path,
    title: str,
    data: str,
    verdicts: Sequence[str],
    notes: Sequence[str],
    sections: Sequence[Section],
    settings: Json,
) -> None:
    """``data`` says what the results are of, and stands at the top."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["as_data_url"] = _as_data_url
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(
        title=title,
        data=data,
        verdicts=verdicts,
        notes=notes,
        sections=sections,
        config=as_yaml(settings),
        version=gym_exec.__version__,
    )
    write_atomically(path, page)


def _as_data_url(figure: Figure) -> str:
    """As SVG with its text kept as text, so that the browser's fonts draw any script."""
    image = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gym_exec"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text is quoted, and a cell that a spreadsheet would run as a formula gets an apostrophe in front."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    texts = {str(name): table[name].map(as_text) for name in table if table[name].dtype.kind not in "fiubM"}
    table = table.assign(**texts).rename(columns=as_text)
    write_atomically(path, table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC))
