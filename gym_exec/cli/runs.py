"""``gym-exec train``, ``evaluate``, ``sweep`` and ``benchmark``, and ``init`` and ``list`` for an experiment."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from gym_exec.errors import ArgumentError
from gym_exec.order_env import EXEC_BOOK

Bars = Annotated[
    str | None, typer.Option(help="A file, folder, glob or store of bars.", show_default="built-in market")
]
Book = Annotated[
    str | None, typer.Option(help="A file, folder, glob or store of order books. The env is then ExecBook-v0.")
]
Orders = Annotated[str | None, typer.Option(help="A table of orders.", show_default="drawn from trailing volume")]
Calendar = Annotated[str | None, typer.Option(help="An exchange code, such as XNYS.", show_default="inferred hours")]
Env = Annotated[str | None, typer.Option(help="Any Gymnasium env id.", show_default="ExecOrder-v0")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="An env argument, or a config key such as algorithm.gamma."),
]
Workers = Annotated[int | None, typer.Option(help="Trials at a time.", min=1, show_default="one for each core")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use the running Ray cluster at HOST:PORT, or auto.")]
INTERRUPTED = 130
_SOME_TRIALS_FAILED = 1


def train(
    config: Annotated[Path | None, typer.Argument(help="A YAML or TOML config. Flags override it.")] = None,
    *,
    out: Annotated[Path, typer.Option(help="The run's folder.")],
    bars: Bars = None,
    book: Book = None,
    orders: Orders = None,
    calendar: Calendar = None,
    env: Env = None,
    algo: Annotated[
        str | None,
        typer.Option(
            help="ppo, pathwise, maskable_ppo, recurrent_ppo, sac, tqc, dqn, opd and more.", show_default="ppo"
        ),
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Env steps to train for.", show_default="by algorithm")] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed gives the same result.", show_default="0")] = None,
    preset: Annotated[
        str | None,
        typer.Option(help="desk, terms, adaptive, or a known answer: almgren_chriss, obizhaeva_wang, null, signal."),
    ] = None,
    demos: Annotated[str | None, typer.Option(help="Demonstrations or past fills, for a style reward.")] = None,
    settings: Settings = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last checkpoint in --out.")] = False,
) -> None:
    """Train a policy, choose the best on the validation split, and evaluate it on the test split."""
    from gym_exec.experiments.config import defaults
    from gym_exec.experiments.config.files import anchored, parse_settings, read_values
    from gym_exec.experiments.config.schema import parse_config, with_changes
    from gym_exec.experiments.training import run as training
    from gym_exec.experiments.training.run_folder import RunFolder

    run = RunFolder(out.expanduser())
    given = parse_settings(settings or ())
    if resume and not run.exists:
        # One command can both start a job and take it up again, but only if it says what the job is.
        if not any((config, bars, book, orders, env, algo, preset, given.keys() - training.FREE_ON_RESUMING)):
            raise ArgumentError(
                f"There is no run to resume in {out}. Correct --out, or leave --resume out to start one."
            )
        print(f"There is no run to resume in {out}, so a new one starts.", file=sys.stderr)
    values = read_values(config) if config else {}
    if resume and run.exists:  # the run keeps the defaults of its config's version
        values = {"version": run.config().version} | values if config else run.config().as_json()
    if algo and not resume and "algorithm" in values:
        values["algorithm"] = algo  # the old algorithm's arguments need not fit the new one
    if book and not env and "env" not in values:
        env = EXEC_BOOK
    if preset and env == EXEC_BOOK:
        raise ArgumentError(f"--preset {preset} is for bars, and {EXEC_BOOK} needs none. Leave it out.")
    flags = _given({"algorithm.name": algo, "steps": steps, "seed": seed, "style.demos": demos})
    changes, where = _data_flags(bars, book, orders, calendar, env) | flags | given, str(config or "The settings")
    if preset:
        changes = defaults.preset_for(preset, parse_config(with_changes(values, changes), where)) | changes
    values = anchored(with_changes(values, changes), Path.cwd())
    trained = training.train(parse_config(values, where), run.path, resuming=resume)
    if trained.interrupted:
        print(f"Interrupted. To go on: gym-exec train --resume --out {shlex.quote(str(out))}\n")
    if trained.outcome is not None:
        print(f"{trained.outcome.text}\n\nReport: {run.path / 'report.html'}")
    if trained.interrupted:
        raise typer.Exit(INTERRUPTED)


def evaluate(
    run: Annotated[Path, typer.Argument(help="A run's folder, a snapshot, or a folder of snapshots.")],
    bars: Bars = None,
    orders: Orders = None,
    calendar: Calendar = None,
    env: Env = None,
    split: Annotated[
        str | None, typer.Option(help="train, valid, test, all, or FIRST,LAST as dates.", show_default="test")
    ] = None,
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(help="A new folder for the results.", show_default="RUN/evaluations/N")
    ] = None,
    book: Book = None,
) -> None:
    """Evaluate a trained policy again, with the run's own settings but for those given here."""
    from gym_exec.experiments.config.files import parse_settings
    from gym_exec.experiments.training.evaluate_again import evaluate_again

    pairs = [*(settings or ()), f"split={split}"] if split else settings or ()
    changes = _data_flags(bars, book, orders, calendar, env) | parse_settings(pairs)
    if "env.split" in changes:
        changes["splits.test"] = changes.pop("env.split")
    outcome, folder = evaluate_again(run.expanduser(), changes, out)
    print(f"{outcome.text}\n\nReport: {folder / 'report.html'}")


def _data_flags(
    bars: str | None, book: str | None, orders: str | None, calendar: str | None, env: str | None
) -> dict[str, Any]:
    return _given({"env.name": env, "env.bars": bars, "env.book": book, "env.orders": orders, "env.calendar": calendar})


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flags.items() if value is not None}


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
    workers: Workers = None,
    ray: Ray = None,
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
    with _resumable(out):
        result = run_sweep(described, out, workers=workers, ray=ray)
    _conclude(result.text, out, len(result.failed))


def benchmark(
    *,
    out: Annotated[Path, typer.Option(help="The benchmark's folder. Trials finished in it are kept.")],
    algo: Annotated[
        list[str] | None, typer.Option(help="An algorithm; repeat it for more.", show_default="ppo")
    ] = None,
    task: Annotated[list[str] | None, typer.Option(help="A task's id; repeat it for more.", show_default="all")] = None,
    seeds: Annotated[int, typer.Option(help="Seeds for each algorithm and task.", min=1)] = 3,
    steps: Annotated[int, typer.Option(help="Env steps for each trial.", min=1)] = 20_000,
    workers: Workers = None,
    ray: Ray = None,
) -> None:
    """Train algorithms at their libraries' default settings on the frozen tasks, and score them."""
    from gym_exec.benchmark.runs import run_benchmark
    from gym_exec.benchmark.scoring import TASKS

    out = out.expanduser()
    with _resumable(out):
        text, n_failed = run_benchmark(
            algo or ["ppo"], task or TASKS, out, seeds=seeds, steps=steps, workers=workers, ray=ray
        )
    _conclude(text, out, n_failed)


@contextmanager
def _resumable(out: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print(f"Interrupted. The finished trials are in {out}, and the same command goes on from there.")
        raise typer.Exit(INTERRUPTED) from None


def _conclude(text: str, out: Path, n_failed: int) -> None:
    print(f"{text}\n\nReport: {out / 'report.html'}")
    if n_failed:
        raise typer.Exit(_SOME_TRIALS_FAILED)
