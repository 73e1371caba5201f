"""A sweep's files on their way to other machines, and their copy on one of those."""

import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from gym_exec._atomic import atomic_path
from gym_exec.errors import UsageError
from gym_exec.experiments.config.files import as_yaml, from_yaml
from gym_exec.experiments.sweep.inputs import Inputs
from gym_exec.experiments.sweep.worker import Result

_CHUNK_BYTES = 32 << 20
_UNPACK_TIMEOUT_S = 3600
# Readers look for an instrument or a date in a file's nearest folders, and must not come upon ours.
_PADDING = Path("_", "_", "_", "_")


class Piece(NamedTuple):
    file: Path
    mode: int
    content: bytes


@dataclass(frozen=True)
class Bundle:
    name: str
    paths: Sequence[str]  # as configs give them
    working_folder: Path
    chunks: Sequence[Any]  # a reference to each list of pieces

    def on_node(self, node: str) -> "NodeCopy":
        return NodeCopy(self, Path(tempfile.gettempdir(), f"gym-exec-{self.name}-{node[:8]}"))


def pack(inputs: Inputs, put: Callable[[list[Piece]], Any]) -> Bundle:
    """Holds one chunk in memory at a time. ``put`` stores it, and returns what will fetch it."""
    chunks = [put(chunk) for chunk in _chunks(inputs.files)]
    if changed := inputs.changed_file():
        raise UsageError(f"{changed} changed while the sweep was starting. Run the same command again.")
    return Bundle(secrets.token_hex(8), inputs.paths, Path.cwd(), chunks)


def _chunks(files: Sequence[Path]) -> Iterator[list[Piece]]:
    chunk: list[Piece] = []
    room = _CHUNK_BYTES
    for file in files:
        with file.open("rb") as handle:
            while True:
                chunk.append(Piece(file, file.stat().st_mode, handle.read(room)))
                room -= len(chunk[-1].content)
                if room > 0:  # so the file has ended
                    break
                yield chunk
                chunk, room = [], _CHUNK_BYTES
    yield chunk


class NodeCopy:
    """Files keep their whole paths, under one folder, so their names and their places among one another hold."""

    def __init__(self, bundle: Bundle, folder: Path) -> None:
        self.folder = folder
        self._bundle, self._files = bundle, folder / "files"
        self.working_folder = _under(self._files, bundle.working_folder)

    def unpack_once(self, get: Callable[[Any], list[Piece]]) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(self.folder / "lock", timeout=_UNPACK_TIMEOUT_S):
            if self._files.exists():
                return
            with atomic_path(self._files) as partial:
                _under(partial, self._bundle.working_folder).mkdir(parents=True)
                for piece in (piece for chunk in self._bundle.chunks for piece in get(chunk)):
                    file = _under(partial, piece.file)
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with file.open("ab") as handle:
                        handle.write(piece.content)
                    file.chmod(piece.mode & 0o777 | 0o600)  # a simulator stays executable

    def to_node(self, values: Any) -> Any:
        """A config's values, with each path of a file that came along leading to its copy."""

        def moved(text: str) -> str:
            is_sent = any(Path(text).is_relative_to(path) for path in self._bundle.paths)
            copy = _under(self._files, Path(text))
            return str(copy) if is_sent and (text in self._bundle.paths or copy.exists()) else text

        return _map_text(values, moved)

    def as_at_home(self, result: Result) -> Result:
        """With the user's own paths in its config and its error, so that the run can be evaluated where it is kept."""

        def restored(text: str) -> str:
            return text.replace(str(self._files / _PADDING), "")

        if result.error is not None:
            return replace(result, error=restored(result.error))
        config = as_yaml(_map_text(from_yaml(result.files["config.yaml"].decode()), restored))
        return replace(result, files=result.files | {"config.yaml": config.encode()})

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _under(folder: Path, path: Path) -> Path:
    return folder / _PADDING / path.relative_to(path.anchor)


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
