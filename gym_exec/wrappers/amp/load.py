"""From whatever a user hands over as demonstrations to ``Demonstrations``. ``tables.py`` reads those in tables."""

import json
import math
import os
import re
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gym_exec._arguments import as_list
from gym_exec.errors import ArgumentError, DataError, GymExecError, MissingExtraError
from gym_exec.market.read.files import find_files
from gym_exec.wrappers.amp import AMPWarning, archive
from gym_exec.wrappers.amp.clips import OBSERVATIONS, Episode, Floats
from gym_exec.wrappers.amp.demos import Demonstrations, as_frames, kept, read_saved, split_episodes
from gym_exec.wrappers.amp.features import flatten_batch

_DATA_SUFFIXES = {".npz", ".npy", ".json", ".txt", ".csv", ".tsv", ".gz", ".zip", ".xlsx", ".parquet", ".feather"}
_NOT_DEMOS = re.compile(r"~|readme|licen", re.IGNORECASE)
_LOOPS = {"wrap": True, "true": True, "none": False, "clamp": False, "false": False}
_ROOT_POSITION = 3  # the leading columns of a pose
_METADATA = "metadata.json"  # of a Minari dataset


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
    if keep is not None and (isinstance(keep, str) or not len(keep)):
        raise ArgumentError(f"keep must be a list of names or indices; got {keep!r}.")
    if hasattr(source, "columns"):
        return _read_table(source, env, keep, hints)
    tables: list[Path] = []
    if isinstance(source, Demonstrations):
        parts = [source]
    elif hasattr(source, "iterate_episodes"):  # a MinariDataset
        parts = [_read_dataset(source)]
    elif not names_files(source):
        parts = [Demonstrations(source)]
    else:
        parts, tables = _read_all_but_tables(as_list(source))
    parts = [kept(part, keep) for part in parts]
    if tables:  # They are read together, since one order's fills can span files.
        parts.append(_read_table(tables, env, keep, hints))
    elif hints:
        message = f"load_demos did not use {', '.join(hints)}: hints are for tables, and the source holds no table."
        warnings.warn(message, AMPWarning, stacklevel=2)
    return parts[0] if len(parts) == 1 else _joined(parts)


def names_files(source: Any) -> bool:
    items = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(item, str | os.PathLike) for item in items)


def _read_table(source: Any, env: Any, keep: Any, hints: Mapping[str, Any]) -> Demonstrations:
    from gym_exec.wrappers.amp.tables import read_table  # pandas loads only for those who pass a table

    return read_table(source, env, keep, hints)


def _read_all_but_tables(names: Sequence[Any]) -> tuple[list[Demonstrations], list[Path]]:
    files = [file for name in names for file in _files(name)]
    parts = [_read_dataset(file) if file.is_dir() else _read_binary_or_clip(file) for file in files]
    return [part for part in parts if part], [file for file, part in zip(files, parts, strict=True) if part is None]


def _files(name: str | os.PathLike[str]) -> list[Path]:
    if dataset := _find_dataset(name):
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
            return _read_clip(path) if re.match(rb"[\xef\xbb\xbf\xff\xfe\x00\s]*\{", opening) else None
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
    labelled = ((f"{name}, episode {index}", part) for index, part in enumerate(parts))
    return Demonstrations._of([Episode(label, as_frames(part, label)) for label, part in labelled])


def _joined(parts: Sequence[Demonstrations]) -> Demonstrations:
    names = next((part.names for part in parts if part.names), None)
    for part in parts:
        if part.names and part.names != names:
            raise DataError(f"{part._episodes[0].label} has the features {part.names}, but others have {names}.")
    return Demonstrations._of([episode for part in parts for episode in part._episodes], names)


def _read_clip(path: Path) -> Demonstrations | None:
    """In the forms of DeepMimic and of the legged-robot projects after it. ``None`` for JSON that may be a table."""
    content = path.read_bytes()
    if b"frames" not in content.replace(b"\0", b"").lower():
        return None
    try:
        text = content.decode(json.detect_encoding(content), errors="replace")
        clip = {key.lower(): value for key, value in json.loads(text).items()}
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: is not valid JSON ({error!s:.200}). Correct it, or save it again.") from error
    rows = clip.get("frames")
    if not isinstance(rows, list) or not rows or not all(isinstance(row, list) for row in rows):
        raise DataError(f'{path}: "Frames" must be a list with a list of numbers for each frame.')
    for index, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise DataError(f"{path}, frame {index}: has {len(row)} values, but the first frame has {len(rows[0])}.")
    loop = clip.get("loop", clip.get("loopmode", "none"))
    loops = _LOOPS.get(str(loop).strip().lower())
    if loops is None:
        raise DataError(f'{path}: the loop mode must be "wrap" or "none"; got {loop!r}.')

    frames = as_frames(rows, str(path))
    if "frameduration" in clip:
        durations = np.full(len(frames), _number(clip["frameduration"], "FrameDuration", path))
    else:
        durations, frames = np.array([row[0] for row in rows], float), as_frames(frames[:, 1:], str(path))
    is_usable = np.isfinite(durations) & np.append(durations[:-1] > 0, durations[-1] >= 0)
    if not is_usable.all():
        index = int(is_usable.argmin())
        raise DataError(
            f"{path}, frame {index}: lasts {durations[index]:g} s. Start each row with the seconds until the next "
            'frame, or give a "FrameDuration" above 0.'
        )
    weight = _number(clip["motionweight"], "MotionWeight", path) if "motionweight" in clip else None
    episode = Episode(str(path), frames, weight, durations)
    if loops and len(frames) > 2 and np.isfinite(frames).all():
        frames, shift = _one_cycle(frames, ends_on_start=bool(durations[-1] == 0))
        episode = Episode(str(path), frames, weight, durations[: len(frames)], shift)
    return Demonstrations._of([episode])


def _one_cycle(frames: Floats, *, ends_on_start: bool) -> tuple[Floats, Floats]:
    """The frames without a last one that repeats the first, and how far the root travels in a cycle."""
    strides, seam = np.abs(np.diff(frames, axis=0)), frames[-1] - frames[0]
    travels = (np.abs(seam) > 2 * strides.max(axis=0)) & (np.arange(frames.shape[1]) < _ROOT_POSITION)
    shift = np.where(travels, seam, 0).astype(np.float32)
    if ends_on_start or np.abs(seam[~travels]).sum() <= strides[:, ~travels].sum(axis=1).mean() / 2:
        return frames[:-1], shift
    return frames, shift * np.float32(len(frames) / (len(frames) - 1))


def _number(value: Any, key: str, path: Path) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise DataError(f'{path}: "{key}" must be a number, 0 or more; got {value!r:.60}.')
    return number


def _find_dataset(source: str | os.PathLike[str]) -> Path | None:
    """The ``data`` folder of the Minari dataset with this path or id, if there is one. Nothing is downloaded."""
    path = Path(source).expanduser()
    is_id = isinstance(source, str) and re.fullmatch(r"[\w-]+(/[\w-]+)*-v\d+", source) and not path.exists()
    if is_id:
        path = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / source
    for folder in (path / "data", path):
        if (folder / _METADATA).is_file() and b'"minari_version"' in (folder / _METADATA).read_bytes():
            return folder
    if is_id:
        raise DataError(
            f"{source}: no such file or folder, and no Minari dataset at {path}. For a published one, run "
            f"`minari download {source}` first."
        )
    return None


def _read_dataset(source: Any) -> Demonstrations:
    """From a ``MinariDataset``, or the folder that ``_find_dataset`` gave. Whole observations and actions are kept."""
    name = str(source if isinstance(source, Path) else source.id)
    try:
        dataset = _open_dataset(source) if isinstance(source, Path) else source
        space = dataset.observation_space
        if not space.is_np_flattenable:
            raise DataError(f"{name}: its observations, {space}, are not numbers. Pass arrays of features instead.")
        episodes = []
        for recorded in dataset.iterate_episodes():
            label = f"{name}, episode {recorded.id}"
            frames = as_frames(flatten_batch(space, recorded.observations), label)
            steps = len(frames) - 1
            if np.any((recorded.infos or {}).get("restarted", False)):
                steps -= 1  # The step on which a restart cut the episode was made up.
            actions = recorded.actions[:steps] if isinstance(recorded.actions, np.ndarray) else None
            if steps:
                episodes.append(Episode(label, frames[: steps + 1], actions=actions, holds=OBSERVATIONS))
    except GymExecError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"{name} is a Minari dataset, and reading it needs a package ({error}): pip install 'gym-exec[minari]'"
        ) from error
    except Exception as error:  # Minari checks its files with assertions, and each storage has errors of its own.
        raise DataError(f"{name}: Minari cannot read it ({error!r:.200}). Copy or record it again.") from error
    return Demonstrations._of(episodes)


def _open_dataset(folder: Path) -> Any:
    if not {"observation_space", "action_space"} <= json.loads((folder / _METADATA).read_bytes()).keys():
        raise DataError(
            f"{folder}: does not state its spaces, so Minari would import and run the env that it names. If you trust "
            "it, pass minari.MinariDataset(folder) instead."
        )
    import minari

    return minari.MinariDataset(folder)
