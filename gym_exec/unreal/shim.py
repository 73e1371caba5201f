"""Writing the shim: a trainer module for the engine's own interpreter, which starts the real trainer in this one."""

import os
import re
import sys
from pathlib import Path

from gym_exec import _process
from gym_exec._atomic import write_atomically
from gym_exec.errors import ArgumentError
from gym_exec.snapshots.errors import writing

MODULE = "gym_exec_trainer"
_TEMPLATE = Path(__file__).with_name("_shim_template.py")
_MARK = b"written by `gym-exec unreal shim`"
# Users keep a shim across upgrades, so it calls only what is public.
_TRAIN = ["-P", "-c", "from gym_exec.unreal import train; train()"]


def write_shim(folder: Path, script: Path | None = None) -> Path:
    """Returns the file. With a ``script``, the shim runs that and not the built-in PPO."""
    if script is not None and not script.expanduser().is_file():
        raise ArgumentError(f"--script {script} is not a file. Pass a Python file that calls gym_exec.unreal.attach().")
    command = [sys.executable, *(_TRAIN if script is None else [str(script.expanduser().absolute())])]
    search_path = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    _, process_code = Path(_process.__file__).read_text(encoding="utf-8").split('"""\n\n', 1)  # less its docstring
    # Each replaces the template's line that starts with its key.
    replacements = {
        "COMMAND:": f"COMMAND = {command!a}",
        "PYTHONPATH =": f"PYTHONPATH = {os.pathsep.join(search_path)!a}",
        "from gym_exec._process": process_code,
    }
    pattern = f"(?m)^({'|'.join(replacements)}).*"
    source = re.sub(pattern, lambda line: replacements[line[1]], _TEMPLATE.read_text(encoding="utf-8"))
    file = folder.expanduser().absolute() / f"{MODULE}.py"
    with writing(str(file), "Choose another --out."):
        if file.exists() and _MARK not in file.read_bytes():
            raise ArgumentError(f"{file} exists and is not a shim. Move it, or choose another --out.")
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, source)
    return file
