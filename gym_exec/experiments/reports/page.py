"""One self-contained HTML page. The template escapes every text, and pictures are embedded as data."""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

import gym_exec
from gym_exec._atomic import write_atomically
from gym_exec.experiments.config.files import as_yaml
from gym_exec.experiments.config.schema import Json, RunConfig


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    table: pd.DataFrame | None = None  # of text
    charts: Sequence[Figure] = ()


def write_report(
    path: Path,
    config: RunConfig,
    verdicts: Sequence[str],
    notes: Sequence[str],
    sections: Sequence[Section],
    shown_config: Json | None = None,
) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["as_data_url"] = _as_data_url
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(
        title=f"{config.algorithm.name} on {config.env.name}",
        verdicts=verdicts,
        notes=notes,
        sections=sections,
        config=as_yaml(shown_config or config.as_json()),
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
