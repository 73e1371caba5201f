"""From a path, folder, glob or list of those to the files that it means."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

from gym_exec.errors import ArgumentError, DataError, suggest

_EXTENSIONS = re.compile(
    r"(\.(csv|tsv|psv|txt|dat|prn|json|jsonl|ndjson|parquet|parq|pq|feather|arrow|ipc|xlsx|xlsm|xls"
    r"|dbn|lc1|lc5|pkl|pickle|backtest|target|snappy|zip|gz|bz2|xz|zst|tar|tgz))+$",
    re.IGNORECASE,
)
QLIB_FIELD = re.compile(r"/features/[^/]+/(?P<field>[^/.]+)\.(?:(?P<minutes>\d+)min|day)\.bin$")
_PAPERWORK = re.compile(r"(readme|licen[cs]e|copying|notice|notes?|manifest|bar-store|meta(data)?|说明)", re.IGNORECASE)


def stem(name: str) -> str:
    """A file's name without its format's extensions, so that 000001.SZ.csv.gz keeps its exchange."""
    return _EXTENSIONS.sub("", name)


def is_hidden(name: str) -> bool:
    """What editors, Excel, macOS and Spark leave beside the data."""
    return name.startswith((".", "~$", "__MACOSX", "__pycache__", "_temporary", "_delta_log"))


def is_data(path: PurePath) -> bool:
    """Whether a file met in a folder or an archive should be read."""
    name = stem(path.name)
    # META and NOTE are tickers too.
    paperwork = _PAPERWORK.fullmatch(name) and (len(name) > 4 or (name.islower() and path.suffix != ".csv"))
    is_known = name != path.name or (
        path.suffix == ".bin" and bool(QLIB_FIELD.search(Path(path).absolute().as_posix()))
    )
    return is_known and not paperwork and not is_hidden(path.name)


def find_files(source: object) -> tuple[list[Path], list[Path]]:
    """The files to read, each once and in a fixed order, and those in its folders that are not data."""
    items = source if isinstance(source, list | tuple) else [source]
    if not items:
        raise DataError("The list of files is empty.")
    found: dict[Path, None] = {}
    passed_over: list[Path] = []
    for item in items:
        if not isinstance(item, str | os.PathLike) or item == "":
            raise ArgumentError(f"Expected a file, a folder, a glob or a DataFrame, not {item!r:.80}.")
        before = len(passed_over)
        files = list(_expand(Path(os.path.expanduser(item)), passed_over))  # noqa: PTH111 (Path's own can raise)
        if not files:
            other = f", only others such as {passed_over[before].name}" if len(passed_over) > before else ""
            raise DataError(f"{item}: holds no data files (CSV, Parquet, Feather, JSON, xlsx, zip, pickle){other}.")
        found.update(dict.fromkeys(files))
    return list(found), passed_over


def _expand(path: Path, passed_over: list[Path]) -> Iterator[Path]:
    if os.path.isfile(path):  # noqa: PTH113 (Path's own raises on an overlong name)
        yield path
        return
    for match in [path] if os.path.isdir(path) else _matches(path):  # noqa: PTH112
        for file in _walk(match, set()) if match.is_dir() else [match]:
            # A glob's own matches may have any extension.
            if file.is_file() and (is_data(file) or (file == match and not path.name.endswith("*"))):
                yield file
            elif file.is_symlink() and is_data(file):
                raise DataError(f"{file}: is a link to a file that is not there.")
            else:
                passed_over.append(file)


def _matches(pattern: Path) -> list[Path]:
    text = str(pattern)
    if os.path.exists(text):  # noqa: PTH110
        raise DataError(f"{text}: is a pipe or a device. Save the data to a file first.")
    if re.match(r"\w\w+:/", text):
        raise DataError(f"{text}: only local files can be read. Download it first.")
    if matches := sorted(glob.glob(text, recursive=True)):  # noqa: PTH207
        return [Path(match) for match in matches if not is_hidden(Path(match).name)]
    if re.search(r"[*?]", text):
        raise DataError(f"{text}: no file matches.")
    siblings = glob.glob(os.path.join(glob.escape(str(pattern.parent)), "*"))  # noqa: PTH118, PTH207
    advice = suggest(pattern.name, [Path(sibling).name for sibling in siblings])
    raise DataError(f"{text:.300}: no such file or folder.{f' {advice}' if advice.startswith('Did') else ''}")


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in seen:  # links can form a loop
        return
    seen.add(real)
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise DataError(f"{folder}: cannot be listed ({error.strerror}).") from error
    for entry in entries:
        if not is_hidden(entry.name):
            yield from _walk(entry, seen) if entry.is_dir() else [entry]
