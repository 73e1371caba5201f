"""``gym-exec init``, ``list`` and ``sweep``."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gym_exec.cli.runs import INTERRUPTED, Settings

_SOME_TRIALS_FAILED = 1


def init(folder: Annotated[Path, typer.Argument(help="Where the experiment goes.")]) -> None:
    """Write a small working experiment: an env, a model, an algorithm, a preprocessor and two configs."""
    from gym_exec.experiments.plugins.scaffold import write_experiment

    folder = folder.expanduser()
    print(*(f"Wrote {file}" for file in write_experiment(folder)), sep="\n")
    name, config = shlex.quote(str(folder)), shlex.quote(str(folder / "config.yaml"))
    print(f"\nNext:\n  gym-exec list {name}\n  gym-exec train {config} --out runs/first")
    print(f"  gym-exec sweep {config} --out runs/first-sweep")


def list_names(
    folder: Annotated[Path | None, typer.Argument(help="An experiment folder. Its Python files are run.")] = None,
) -> None:
    """Show the envs, models, algorithms and preprocessors that a config can name."""
    from gym_exec.experiments.plugins.loader import load_experiment
    from gym_exec.experiments.plugins.registry import ENTRIES
    from gym_exec.order_env import ORDER_ENVS

    sources = {"envs": dict.fromkeys((*ORDER_ENVS, "ExternalSim-v0"), "built in")}
    sources |= {f"{kind}s": dict.fromkeys(ENTRIES[kind], "built in") for kind in ("model", "algorithm", "preprocessor")}
    if folder is not None:
        experiment = load_experiment(folder)
        for kind in sources:
            own = {name: str(file.relative_to(experiment.folder)) for name, file in getattr(experiment, kind).items()}
            sources[kind] = own | sources[kind]
    width = max(len(name) for names in sources.values() for name in names)
    for kind, names in sources.items():
        print(kind, *([f"  {name:{width}}  {source}" for name, source in names.items()] or ["  (none)"]), sep="\n")


def sweep(
    config: Annotated[Path, typer.Argument(help="A YAML or TOML config with a `sweep` table.")],
    *,
    out: Annotated[
        Path | None, typer.Option(help="The sweep's folder. Trials finished in it are kept.", show_default="runs/NAME")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Trials at a time.", min=1, show_default="one for each core")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use the running Ray cluster at HOST:PORT, or auto.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Train seeds × settings × walk-forward windows, choose on validation, and report out of sample."""
    from gym_exec.experiments.config.files import parse_settings
    from gym_exec.experiments.sweep.config import read_sweep
    from gym_exec.experiments.sweep.driver import run_sweep
    from gym_exec.experiments.sweep.folder import SweepFolder

    config = config.expanduser()
    out = Path("runs", config.stem) if out is None else out.expanduser()
    described = read_sweep(config, parse_settings(settings or ()), SweepFolder(out).config_version())
    try:
        result = run_sweep(described, out, workers=workers, ray=ray)
    except KeyboardInterrupt:
        print(f"Interrupted. The finished trials are in {out}, and the same command goes on from there.")
        raise typer.Exit(INTERRUPTED) from None
    print(f"{result.text}\n\nReport: {result.report}")
    if result.n_failed:
        raise typer.Exit(_SOME_TRIALS_FAILED)
