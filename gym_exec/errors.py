"""The errors that every part shares. Each is also the built-in exception that a caller would expect."""

import difflib
import re
from collections.abc import Iterable

__all__ = ["ArgumentError", "DataError", "GymExecError", "UsageError"]
_MOST_LISTED = 100


class GymExecError(Exception):
    """Base of every error that the package raises on purpose."""


class ArgumentError(GymExecError, ValueError):
    """An argument, option or action is not one that can be used."""


class UnknownArgumentError(ArgumentError, TypeError):
    """No argument has this name."""


class DataError(GymExecError, ValueError):
    """A file or table cannot be read, or cannot serve the job asked of it."""


class ReadError(DataError):
    """Market data cannot be read as it was described. A hint may settle it."""


class UsageError(GymExecError, RuntimeError):
    """A call came at the wrong time, such as ``step`` before ``reset``."""


class MissingExtraError(GymExecError, ImportError):
    """An optional dependency is not installed."""


def refuse_newer(what: object, version: int, newest: int, kind: type[GymExecError] = DataError) -> None:
    """Every stored format has a version, and a release opens those up to its own."""
    if version > newest:
        raise kind(f"{what} has version {version}, from a newer gym-exec. This one reads up to {newest}. Upgrade.")


def suggest(name: str, known: Iterable[str], *, otherwise: str | None = None) -> str:
    """A sentence for an error message: the nearest known name, or else ``otherwise`` or a list of them."""
    names = sorted(known)
    respelt = [other for other in names if _loosely(other) == _loosely(name)]
    if nearest := respelt or difflib.get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if otherwise is not None:
        return otherwise
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return f"Choose from: {', '.join(names[:_MOST_LISTED])}{more}."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _loosely(name: str) -> str:
    """Without case, punctuation and leading zeros."""
    return re.sub(r"[\W_]|(?<!\d)0+(?=\d)", "", name.casefold())
