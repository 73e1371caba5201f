"""The ``gym-exec`` command. Commands import what they need when they run, so that ``--help`` answers at once."""

import errno
import io
import re
import sys
import threading
import warnings

import typer

from gym_exec.cli import data, desk, export, runs, sim, unreal
from gym_exec.errors import GymExecError

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_READ_DATA = ("train", "evaluate", "sweep", "plan", "analyze", "calibrate", "data")  # these commands have --set

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(runs.train)
app.command()(runs.evaluate)
app.command()(runs.sweep)
app.command()(runs.init)
app.command("list")(runs.list_names)
app.command()(desk.plan)
app.command()(desk.analyze)
app.command()(desk.calibrate)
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
    threading.excepthook = _quiet_about_the_disk
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {_with_flags(str(message))}\n"
    try:
        app()
    except GymExecError as error:
        print(f"Error: {_with_flags(str(error))}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno not in _DISK_ERRORS:
            raise
        place = f" to {error.filename}" if error.filename else ""
        print(
            f"Error: Cannot write{place}: {error.strerror}. Make room, then run it again; a run goes on with --resume.",
            file=sys.stderr,
        )
        sys.exit(2)


def _with_flags(message: str) -> str:
    """Readers name their hints as Python takes them, such as ``dayfirst=True``. This adds the command line's way."""
    named = dict.fromkeys(re.findall(r"(?<![\w.])([a-z_]+)=", message))
    if not named or "--set" in message or not set(sys.argv[1:2]) & set(_READ_DATA):
        return message
    from gym_exec.market.bars.options import MarketOptions
    from gym_exec.market.book.options import BookOptions

    hints = {*MarketOptions.names(), *BookOptions.names()}
    new = [name for name in named if name in hints and not any(f"{name}=" in given for given in sys.argv)]
    flags = [f"--set {name}=VALUE" for name in new]
    return f"{message} On the command line: {' or '.join(flags)}." if flags else message


def _quiet_about_the_disk(failure: threading.ExceptHookArgs) -> None:
    """TensorBoard writes on a thread of its own, and hands its error to the main one as well."""
    if getattr(failure.exc_value, "errno", None) not in _DISK_ERRORS:
        threading.__excepthook__(failure)
