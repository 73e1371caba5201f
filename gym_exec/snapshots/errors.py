"""What can go wrong with a snapshot or a checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager

from gym_exec.errors import DataError, GymExecError


class SnapshotError(DataError):
    """A snapshot or checkpoint is damaged, altered or from a newer release."""


class NotFoundError(SnapshotError, FileNotFoundError):
    """There is no snapshot or checkpoint at the path."""


class WriteError(GymExecError, OSError):
    """A snapshot or checkpoint could not be stored."""


class NoScoreError(SnapshotError):
    """The best was asked for, and none has a score."""


class ExportError(GymExecError, ValueError):
    """A policy cannot be turned into a snapshot that acts as it does."""


class SnapshotWarning(UserWarning):
    """Something was skipped, and training or prediction goes on."""


class UnexportableWarning(SnapshotWarning):
    """The policy gets checkpoints, and no snapshots."""


def one_line(error: Exception) -> str:
    """Another library's error, to quote in one of ours."""
    return " ".join(f"{type(error).__name__}: {error}".split())


@contextmanager
def writing(what: str, advice: str = "") -> Iterator[None]:
    """Turn a failure of the file system into a ``WriteError``."""
    try:
        yield
    except OSError as error:
        raise WriteError(f"Cannot write {what}: {error.strerror or error}. {advice}".rstrip()) from error
