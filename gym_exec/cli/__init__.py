"""The ``gym-exec`` command. Commands import what they need when they run, so that ``--help`` answers at once."""

import io
import sys

import typer

from gym_exec.cli import calibrate, data, experiments, export, runs, sim, unreal
from gym_exec.errors import GymExecError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(runs.train)
app.command()(runs.evaluate)
app.command()(experiments.sweep)
app.command()(experiments.init)
app.command("list")(experiments.list_names)
app.command()(calibrate.calibrate)
app.command()(export.export)
app.add_typer(data.app, name="data")
app.add_typer(sim.app, name="sim")
app.add_typer(unreal.app, name="unreal")


@app.callback()
def _root() -> None:
    """Train and evaluate order-execution policies."""


def main() -> None:
    """Run the command line. A deliberate error becomes one message and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' names need not fit the terminal's encoding
    try:
        app()
    except GymExecError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
