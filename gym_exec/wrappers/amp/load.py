"""From whatever a user hands over as demonstrations to ``Demonstrations``."""

import os
import re
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gym_exec.errors import ArgumentError, DataError
from gym_exec.market.read.files import find_files
from gym_exec.wrappers.amp import AMPWarning, archive
from gym_exec.wrappers.amp.clips import read_clip
from gym_exec.wrappers.amp.demos import Demonstrations, as_frames, kept, read_saved, split_episodes
from gym_exec.wrappers.amp.features import EnvView
from gym_exec.wrappers.amp.frames import Episode
from gym_exec.wrappers.amp.minari_datasets import find_dataset, is_dataset, read_dataset

_DATA_SUFFIXES = {".npz", ".npy", ".json", ".txt", ".csv", ".tsv", ".gz", ".zip", ".xlsx", ".parquet", ".feather"}
_NOT_DEMOS = re.compile(r"~|readme|licen", re.IGNORECASE)


def load_demos(
    source: Any, *, env: Any = None, keep: Sequence[str | int] | None = None, **hints: Any
) -> Demonstrations:
    """Read demonstrations. The wrappers do this themselves; call it to pass options. Nothing is unpickled.

    Args:
        source: A file, a folder, a list of files, or a DataFrame. A file is an ``.npz`` (ours, ``imitation``'s, or an
            array for each episode), a JSON motion clip, a table with an ``episode`` column, or a table of fills.
            A Minari dataset is given as its folder, as its id on this machine, or as a ``MinariDataset``.
        env: For fills: the ExecOrder-v0 env, of any kind, whose trading hours, steps and split they are put on.
        keep: The features to keep, by name or index.
        hints: For tables, those of ``read_bars``, such as ``decimal``, ``encoding``, ``columns`` and ``timezone``.
    """
    return read_demos(source, None if env is None else EnvView.of(env), keep, hints)


def read_demos(
    source: Any, env: EnvView | None, keep: Sequence[str | int] | None = None, hints: Mapping[str, Any] | None = None
) -> Demonstrations:
    if keep is not None and (isinstance(keep, str) or not len(keep)):
        raise ArgumentError(f"keep must be a list of names or indices; got {keep!r}.")
    if hasattr(source, "columns"):
        return _read_table(source, env, keep, hints)
    tables: list[Path] = []
    if isinstance(source, Demonstrations):
        parts = [source]
    elif is_dataset(source):
        parts = [read_dataset(source)]
    elif not names_files(source):
        parts = [Demonstrations(source)]
    else:
        parts, tables = _read_all_but_tables(source if isinstance(source, list | tuple) else [source])
    parts = [kept(part, keep) for part in parts]
    if tables:  # They are read together, since one order's fills can span files.
        parts.append(_read_table(tables, env, keep, hints))
    elif hints:
        message = f"load_demos did not use {', '.join(hints)}: hints are for tables, and the source holds no table."
        warnings.warn(message, AMPWarning, stacklevel=3)
    return parts[0] if len(parts) == 1 else _joined(parts)


def names_files(source: Any) -> bool:
    items = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(item, str | os.PathLike) for item in items)


def _read_table(source: Any, env: EnvView | None, keep: Any, hints: Mapping[str, Any] | None) -> Demonstrations:
    from gym_exec.wrappers.amp.tables import read_table  # pandas loads only for those who pass a table

    return read_table(source, env, keep, hints or {})


def _read_all_but_tables(names: Sequence[Any]) -> tuple[list[Demonstrations], list[Path]]:
    files = [file for name in names for file in _files(name)]
    parts = [read_dataset(file) if file.is_dir() else _read_binary_or_clip(file) for file in files]
    return [part for part in parts if part], [file for file, part in zip(files, parts, strict=True) if part is None]


def _files(name: str | os.PathLike[str]) -> list[Path]:
    if dataset := find_dataset(name):
        return [dataset]
    folder = Path(name).expanduser()

    def is_wanted(file: Path) -> bool:
        if folder.is_dir() and file.parent != folder:  # a sub-folder may hold the clips that were set aside
            return False
        return file.suffix.lower() in _DATA_SUFFIXES and not _NOT_DEMOS.match(file.name)

    return find_files(name, is_wanted, "demonstrations (.npz, JSON clips or tables)")[0]


def _read_binary_or_clip(path: Path) -> Demonstrations | None:
    """``None`` for anything else, which may be a table. The content decides, not the name."""
    try:
        with path.open("rb") as handle:
            opening = handle.read(4096)
        if path.suffix.lower() not in (".npz", ".npy") and not _holds_arrays(path, opening):
            return read_clip(path) if re.match(rb"[\xef\xbb\xbf\xff\xfe\x00\s]*\{", opening) else None
    except OSError as error:
        raise DataError(f"{path}: cannot be opened ({error.strerror}).") from error
    with archive.opened(path, str(path)) as arrays:
        if archive.MANIFEST in arrays:
            return read_saved(arrays, str(path))
        return _read_imitation(arrays, str(path)) if "obs" in arrays else _read_plain(arrays, str(path))


def _holds_arrays(path: Path, opening: bytes) -> bool:
    is_npz = opening[30:286].find(b".npy") >= 0 and zipfile.is_zipfile(path)  # the first member's name is there
    return is_npz or opening.startswith(np.lib.format.MAGIC_PREFIX)


def _read_imitation(arrays: archive.Arrays, name: str) -> Demonstrations:
    """Episodes end to end. ``indices`` cuts ``acts``, and ``obs`` has one more row for each episode."""
    if "acts" not in arrays or "indices" not in arrays:
        raise DataError(
            f"{name}: has 'obs', but not the 'acts' and 'indices' that show where imitation's episodes end. Save an "
            "array for each episode instead: np.savez(path, *episodes)."
        )
    observations, actions, cuts = arrays["obs"], arrays["acts"], arrays["indices"].astype(np.int64)
    if len(observations) != len(actions) + len(cuts) + 1 or (np.diff([0, *cuts, len(actions)]) < 0).any():
        raise DataError(
            f"{name}: 'indices' must be rising cuts in 'acts', and 'obs' needs a row for each action and one more for "
            f"each episode. There are {len(observations)} observations, {len(actions)} actions and {len(cuts)} cuts."
        )
    parts = zip(np.split(observations, cuts + np.arange(len(cuts)) + 1), np.split(actions, cuts), strict=True)
    labelled = ((f"{name}, episode {index}", *part) for index, part in enumerate(parts))
    return Demonstrations._of([Episode(label, as_frames(obs, label), actions=acts) for label, obs, acts in labelled])


def _read_plain(arrays: archive.Arrays, name: str) -> Demonstrations:
    keys = list(arrays)
    if len({re.sub(r"\d+", "", key) for key in keys}) != 1:
        raise DataError(
            f"{name}: it is not clear which of its arrays ({', '.join(keys):.200}) are episodes. Save only those, "
            "with np.savez(path, *episodes), or in imitation's layout of 'obs', 'acts' and 'indices'."
        )
    parts = split_episodes(arrays[keys[0]]) if len(keys) == 1 else [arrays[key] for key in keys]
    labels = [f"{name}, episode {index}" for index in range(len(parts))]
    return Demonstrations._of(
        [Episode(label, as_frames(part, label)) for label, part in zip(labels, parts, strict=True)]
    )


def _joined(parts: Sequence[Demonstrations]) -> Demonstrations:
    names = next((part.names for part in parts if part.names), None)
    for part in parts:
        if part.names and part.names != names:
            raise DataError(f"{part._episodes[0].label} has the features {part.names}, but others have {names}.")
    return Demonstrations._of([episode for part in parts for episode in part._episodes], names)
