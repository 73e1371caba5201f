"""Demonstrations from Minari, the Farama Foundation's format for recorded episodes. Nothing is downloaded."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from gym_exec.errors import DataError, GymExecError, MissingExtraError
from gym_exec.wrappers.amp.demos import Demonstrations, as_frames
from gym_exec.wrappers.amp.features import flatten_batch
from gym_exec.wrappers.amp.frames import Episode

_METADATA = "metadata.json"


def is_dataset(source: object) -> bool:
    return hasattr(source, "iterate_episodes")


def find_dataset(source: str | os.PathLike[str]) -> Path | None:
    """The ``data`` folder of the dataset with this path or id, or ``None`` if it is no dataset's."""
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


def read_dataset(source: Any) -> Demonstrations:
    """From a ``MinariDataset``, or the folder that ``find_dataset`` gave. Whole observations and actions are kept."""
    name = str(source if isinstance(source, Path) else source.id)
    try:
        dataset = _opened(source) if isinstance(source, Path) else source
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
                episodes.append(Episode(label, frames[: steps + 1], actions=actions))
    except GymExecError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"{name} is a Minari dataset, and reading it needs a package ({error}): pip install 'gym-exec[minari]'"
        ) from error
    except Exception as error:  # Minari checks its files with assertions, and each storage has errors of its own.
        raise DataError(f"{name}: Minari cannot read it ({error!r:.200}). Copy or record it again.") from error
    return Demonstrations._of(episodes)


def _opened(folder: Path) -> Any:
    if not {"observation_space", "action_space"} <= json.loads((folder / _METADATA).read_bytes()).keys():
        raise DataError(
            f"{folder}: does not state its spaces, so Minari would import and run the env that it names. If you trust "
            "it, pass minari.MinariDataset(folder) instead."
        )
    import minari

    return minari.MinariDataset(folder)
