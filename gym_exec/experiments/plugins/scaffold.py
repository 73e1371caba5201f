"""A working experiment to start from."""

from pathlib import Path

from gym_exec._atomic import write_atomically
from gym_exec.errors import ArgumentError

_TEMPLATE = Path(__file__).with_name("template")


def write_experiment(folder: Path) -> list[Path]:
    """The folder may hold other things, but nothing is overwritten. Returns the files."""
    sources = sorted([*_TEMPLATE.glob("*.yaml"), *_TEMPLATE.glob("*/*.py")])
    contents = {folder / source.relative_to(_TEMPLATE): source.read_bytes() for source in sources}
    try:
        for file, content in contents.items():
            if file.exists() and file.read_bytes() != content:
                raise ArgumentError(f"{file} exists already, so nothing was written. Choose another folder.")
        for file, content in contents.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, content)
    except OSError as error:
        raise ArgumentError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error
    return list(contents)
