"""A game's four networks together, and the folders in which they are kept."""

import os
import re
import secrets
import warnings
from pathlib import Path
from typing import NamedTuple

from gym_exec._atomic import write_atomically
from gym_exec.errors import DataError, GymExecError
from gym_exec.snapshots.errors import SnapshotWarning, WriteError
from gym_exec.snapshots.series import Series
from gym_exec.snapshots.store import SNAPSHOT, Format
from gym_exec.unreal.network import Network, read_network

_FORMAT = Format("networks", version=1)
_KEPT = 3


class Networks(NamedTuple):
    """In the order of the protocol's network ids."""

    policy: Network
    critic: Network
    encoder: Network
    decoder: Network

    def files(self) -> dict[str, bytes]:
        """The content of ``policy.bin``, ``critic.bin``, ``encoder.bin`` and ``decoder.bin``."""
        return {f"{role}.bin": network.to_bytes() for role, network in zip(ROLES, self, strict=True)}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the four files into ``folder``."""
        target = Path(folder).expanduser()
        try:
            target.mkdir(parents=True, exist_ok=True)
            for name, content in self.files().items():
                write_atomically(target / name, content)
        except OSError as error:
            raise WriteError(f"Cannot write the networks to {target}: {error.strerror}.") from None


ROLES = Networks._fields


def read_networks(folder: str | os.PathLike[str]) -> Networks:
    """The four ``.bin`` files in a folder, each with its role in its name; or the newest set of a training run."""
    place = Path(folder).expanduser()
    if not place.is_dir():
        raise DataError(f"{place} is not a folder. Pass one that holds the four networks as .bin files.")
    for series in (Series(place / "networks", _FORMAT), Series(place, _FORMAT)):
        if series.folder.is_dir() and (entries := series.entries()):
            place = entries[-1]
            break
    for sealed in (_FORMAT, SNAPSHOT):
        if (place / sealed.manifest_name).is_file():
            sealed.check_files(place, sealed.read_manifest(place))
    return Networks(*(read_network(_file_of(role, place)) for role in ROLES))


def _file_of(role: str, folder: Path) -> Path:
    # The stock trainer writes <task>_<role>_<number>.bin, and a task's name may hold another role's.
    pattern = re.compile(rf"(?!\.).*{role}[^a-z]*\.bin", re.IGNORECASE)
    found = sorted(path for path in folder.iterdir() if pattern.fullmatch(path.name))
    if len(found) != 1:
        names = ", ".join(path.name for path in found[:3]) or "none"
        raise DataError(f"{folder} must hold one {role} file, such as {role}.bin, but has {len(found)} ({names}).")
    return found[0]


class Archive:
    """The last few sets of networks of one run. Each set appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self._series = Series(folder / "networks", _FORMAT)
        self._run = secrets.token_hex(8)
        self.newest: Path | None = None
        try:
            self._series.folder.mkdir(parents=True, exist_ok=True)
            self._series.sweep()
        except OSError as error:
            raise WriteError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from None

    def add_initial(self, networks: Networks) -> None:
        if not self._series.entries():  # Untrained networks must not pass for the newest of an earlier run.
            self.add(networks.files(), timestep=0)

    def add(self, files: dict[str, bytes], timestep: int) -> None:
        try:
            self.newest = self._series.append({"timestep": timestep, "run": self._run, "score": None}, files)
            self._series.prune(self._run, keep=_KEPT, keep_best=False)
        except (GymExecError, OSError) as error:  # The game still gets them, and the next write may work.
            warnings.warn(f"Training goes on, but saving failed. {error}", SnapshotWarning, stacklevel=3)
