"""The numbered snapshots or checkpoints in one folder: which is the newest, which the best, and which may go."""

import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gym_exec._atomic import PARTIAL_PREFIX, remove_folder, rename
from gym_exec._json import Json
from gym_exec.snapshots.errors import NotFoundError, SnapshotError
from gym_exec.snapshots.store import Content, Format

# The serial number orders them. The timestep cannot: it repeats when training ends, and falls when it starts again.
_ENTRY = re.compile(r"(\d{6,})-step-\d+")
_LEFTOVER = re.compile(rf"{re.escape(PARTIAL_PREFIX)}[0-9a-f]{{8}}-({_ENTRY.pattern})")


def _serial(path: Path) -> int:
    return int(path.name.partition("-")[0])


def _best(manifests: Mapping[Path, Json]) -> Path | None:
    """Of entries that are listed oldest first. In a tie, the later one wins."""
    scored = [path for path, manifest in manifests.items() if manifest["score"] is not None]
    return max(reversed(scored), key=lambda path: manifests[path]["score"], default=None)


def _discard(path: Path, name: str) -> None:
    # Out of sight first, so that no reader finds half of it. If we are killed now, the next sweep ends the job.
    hidden = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{name}")
    rename(path, hidden)
    remove_folder(hidden)


@dataclass(frozen=True)
class Series:
    """The entries of one ``format`` in ``folder``. Any number of programs may read it while one writes."""

    folder: Path
    format: Format

    def entries(self) -> list[Path]:
        """Oldest first."""
        return sorted((path for path in self._children() if _ENTRY.fullmatch(path.name)), key=_serial)

    def find(self, *, best: bool = False) -> Path:
        """The newest entry, or the one with the highest score in the newest run."""
        entries = self.entries() or self._named_by_hand()
        if not entries:
            problem = f"holds no {self.format.noun}" if self.folder.exists() else "does not exist"
            raise NotFoundError(f"The {self.format.noun} folder {self.folder} {problem}.")
        if not best:
            return entries[-1]
        # Skipping a damaged entry could pass off the second best as the best.
        manifests = {path: self.format.read_manifest(path) for path in entries}
        run = manifests[entries[-1]]["run"]
        found = _best({path: manifest for path, manifest in manifests.items() if manifest["run"] == run})
        if found is None:
            raise SnapshotError(
                f"No {self.format.noun} in {self.folder} has a score, so none is the best: no episode had ended, or "
                "the score function gave none. Leave out best=True to get the newest."
            )
        return found

    def append(self, fields: Json, files: Mapping[str, Content]) -> Path:
        """Write the next entry. ``fields`` has its ``timestep``, ``run`` and ``score``."""
        entries = self.entries()
        path = self.folder / f"{_serial(entries[-1]) + 1 if entries else 1:06d}-step-{fields['timestep']}"
        self.format.write(path, {**fields, "name": path.name}, files)
        return path

    def prune(self, run: str, *, keep: int, keep_best: bool) -> None:
        """Delete what ``run`` wrote, but for its last ``keep`` entries and its best.

        An entry that someone renamed, damaged or put a file into is no longer ours alone, and stays.
        """
        ours = {}
        for path in self.entries():
            with suppress(SnapshotError):
                manifest = self.format.read_manifest(path)
                if manifest["run"] == run and manifest.get("name") == path.name and not path.is_symlink():
                    ours[path] = manifest
        best = _best(ours) if keep_best else None
        for path in list(ours)[:-keep]:
            written = {self.format.manifest_name, *ours[path]["files"]}
            if path != best and all(file.name in written for file in path.iterdir()):
                _discard(path, path.name)

    def sweep(self) -> None:
        """Delete the half-written entries that a killed writer left."""
        for path in self._children():
            if match := _LEFTOVER.fullmatch(path.name):
                _discard(path, match[1])

    def _children(self) -> list[Path]:
        try:
            return list(self.folder.iterdir())
        except FileNotFoundError:
            return []
        except OSError as error:
            raise SnapshotError(f"Cannot list the folder {self.folder}: {error.strerror}.") from error

    def _named_by_hand(self) -> list[Path]:
        """Exported or renamed entries, oldest first."""
        paths = [
            path
            for path in self._children()
            if not path.name.startswith(".") and (path / self.format.manifest_name).is_file()
        ]
        return sorted(paths, key=lambda path: self.format.read_manifest(path)["created"])
