"""A sealed folder: some files, and a JSON manifest that holds their checksums and its own.

Snapshots and checkpoints are both stored this way. A folder appears by one rename and never changes afterwards.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from gym_exec._atomic import atomic_path
from gym_exec._json import Json
from gym_exec.errors import ArgumentError
from gym_exec.snapshots.errors import NotFoundError, SnapshotError, WriteError

# A file's bytes, or a function that streams them, for files too large to hold twice.
Content = bytes | Callable[[IO[bytes]], object]


def _checksum(manifest: Json) -> str:
    # Taken over the values, not the text, so that a change of line endings or indentation does no harm.
    values = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(values, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _fingerprint(file: Path) -> Json:
    with file.open("rb") as handle:
        return {"sha256": hashlib.file_digest(handle, "sha256").hexdigest(), "bytes": handle.tell()}


def is_plain_name(name: object) -> bool:
    """Whether ``name`` can only mean a file directly inside a folder, on any system."""
    return isinstance(name, str) and name not in ("", ".", "..") and not set(name) & set("/\\:\0")


def free_folder(path: str | os.PathLike[str]) -> Path:
    target = Path(path).expanduser()
    if os.path.lexists(target) and (not target.is_dir() or any(target.iterdir())):
        raise ArgumentError(f"{target} already exists, and a snapshot never overwrites. Choose another path.")
    return target


def _lists_own_files(files: object) -> bool:
    return isinstance(files, dict) and all(
        is_plain_name(name) and isinstance(entry, dict) and "sha256" in entry and isinstance(entry.get("bytes"), int)
        for name, entry in files.items()
    )


@dataclass(frozen=True)
class Format:
    """One kind of sealed folder, and the newest version of it that this release knows."""

    noun: str
    version: int

    @property
    def manifest_name(self) -> str:
        return f"{self.noun}.json"

    def write(self, path: Path, fields: Json, files: Mapping[str, Content]) -> None:
        """Store ``files`` and a manifest with ``fields`` at ``path``, which must be absent or empty."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(path) as partial:
                partial.mkdir()
                for name, content in files.items():
                    with (partial / name).open("wb") as handle:
                        if isinstance(content, bytes):
                            handle.write(content)
                        else:
                            content(handle)
                manifest = {
                    "format": f"gym_exec.{self.noun}",
                    "format_version": self.version,
                    "created": datetime.now(UTC).isoformat(timespec="microseconds"),
                    **fields,
                    "files": {name: _fingerprint(partial / name) for name in files},
                }
                manifest["checksum"] = _checksum(manifest)
                text = json.dumps(manifest, indent=2, allow_nan=False) + "\n"
                (partial / self.manifest_name).write_bytes(text.encode())
        except OSError as error:
            raise WriteError(f"Cannot write the {self.noun} {path}: {error.strerror or error}.") from error

    def read_manifest(self, path: Path) -> Json:
        """The manifest of the folder at ``path``, checked against its own checksum."""
        name = self.manifest_name
        try:
            manifest = json.loads(self._read(path, name, Path.read_bytes))
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self._damaged(path, f"{name} is cut off or is not JSON ({error})") from error
        if not isinstance(manifest, dict) or manifest.get("format") != f"gym_exec.{self.noun}":
            raise SnapshotError(f"{path / name} is not the manifest of a gym_exec {self.noun}.")
        version = manifest.get("format_version")
        if isinstance(version, int) and version > self.version:
            raise SnapshotError(
                f"The {self.noun} {path} has format version {version}, which is newer than this release of gym_exec "
                f"can read (up to {self.version}). Upgrade gym_exec."
            )
        if manifest.get("checksum") != _checksum(manifest):
            raise self._damaged(path, f"{name} was altered, for it does not match its checksum")
        if not _lists_own_files(manifest.get("files")):
            raise self._damaged(path, f"{name} must list only files of its own folder, each with size and checksum")
        return manifest

    def read_files(self, path: Path, manifest: Json) -> dict[str, bytes]:
        """Every file that the manifest lists. The bytes that were checked are the bytes returned."""
        files = {name: self._read(path, name, Path.read_bytes) for name in manifest["files"]}
        for name, data in files.items():
            self._compare(path, name, {"sha256": hashlib.sha256(data).hexdigest(), "bytes": len(data)}, manifest)
        return files

    def check_files(self, path: Path, manifest: Json) -> None:
        """Check every file that the manifest lists, without holding any in memory."""
        for name in manifest["files"]:
            self._compare(path, name, self._read(path, name, _fingerprint), manifest)

    def _read(self, path: Path, name: str, read: Callable[[Path], Any]) -> Any:
        try:
            return read(path / name)
        except FileNotFoundError as error:
            if not path.exists():
                raise NotFoundError(f"There is no {self.noun} at {path}.") from error
            raise self._damaged(path, f"{name} is missing") from error
        except OSError as error:
            raise SnapshotError(f"Cannot read {path / name}: {error.strerror}.") from error

    def _compare(self, path: Path, name: str, found: Json, manifest: Json) -> None:
        expected = manifest["files"][name]
        if found["bytes"] < expected["bytes"]:
            raise self._damaged(path, f"{name} is cut off, at {found['bytes']} of {expected['bytes']} bytes")
        if found["sha256"] != expected["sha256"]:
            raise self._damaged(path, f"{name} was altered, for it does not match its checksum")

    def _damaged(self, path: Path, problem: str) -> SnapshotError:
        return SnapshotError(
            f"The {self.noun} {path} is damaged: {problem}. Copy the whole folder again, or use an earlier {self.noun}."
        )


SNAPSHOT = Format("snapshot", version=1)
CHECKPOINT = Format("checkpoint", version=1)
WEIGHTS_FILE = "weights.safetensors"
ONNX_FILE = "policy.onnx"
