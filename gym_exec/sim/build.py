"""Compiling a one-file simulator with the system's compiler."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from gym_exec._atomic import atomic_path
from gym_exec.errors import ArgumentError, DataError, UsageError

_LANGUAGES = {".c": ("CC", "cc"), ".cc": ("CXX", "c++"), ".cpp": ("CXX", "c++"), ".cxx": ("CXX", "c++")}
_TIMEOUT_S = 600


def include_dir() -> Path:
    """The folder that holds ``gym_exec_sim.h``."""
    return Path(__file__).with_name("include")


def build_simulator(
    source: str | os.PathLike[str], *, flags: Sequence[str] = (), folder: str | os.PathLike[str] | None = None
) -> str:
    """Compile a C or C++ file, unless that has been done already, and return the program's path for ``command``.

    The compiler is ``$CC`` or ``$CXX``, else ``cc`` or ``c++``. The program goes in ``folder``, by default ``build``
    beside the source, under a name that changes with the flags, the source and every header that it includes.
    """
    file = Path(source).resolve()
    if file.suffix not in _LANGUAGES or not file.is_file():
        raise ArgumentError(f"{source} is not a C or C++ file. Pass the path of one ({', '.join(_LANGUAGES)}).")
    if isinstance(flags, str):
        raise ArgumentError(f"flags is one string. Pass a list, as in {flags.split()}.")
    variable, default = _LANGUAGES[file.suffix]
    compiler = shlex.split(os.environ.get(variable, "")) or [default]
    if not shutil.which(compiler[0]):
        raise UsageError(
            f"Cannot build {file.name}: there is no {compiler[0]!r}. Install a compiler or set {variable}."
        )
    command = [*compiler, "-O2", f"-I{include_dir()}", str(file), *flags]

    digest = hashlib.sha256(repr(command).encode() + _run([*command, "-E", "-w"], file)).hexdigest()[:12]
    suffix, library = (".exe", "-lws2_32") if sys.platform == "win32" else ("", "-lm")
    program = (Path(folder).resolve() if folder else file.parent / "build") / f"{file.stem}-{digest}{suffix}"
    if not program.exists():
        try:
            program.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArgumentError(f"Cannot make {program.parent}: {error.strerror}. Pass another folder.") from None
        with atomic_path(program) as partial:
            _run([*command, library, "-o", str(partial)], file)
    return str(program)


def _run(command: list[str], file: Path) -> bytes:
    try:
        done = subprocess.run(command, capture_output=True, timeout=_TIMEOUT_S, check=False)
    except subprocess.TimeoutExpired:
        raise DataError(f"{file.name} did not compile within {_TIMEOUT_S} s: {shlex.join(command)}") from None
    if done.returncode:
        raise DataError(f"{file.name} does not compile: {shlex.join(command)}\n{done.stderr.decode(errors='replace')}")
    return done.stdout
