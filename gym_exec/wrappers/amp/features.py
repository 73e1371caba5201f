"""Which numbers of a step the discriminator sees, in the env and in the demonstrations alike."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

from gym_exec._envs import env_attribute, single_spaces
from gym_exec.errors import ArgumentError, DataError, suggest
from gym_exec.wrappers.amp.demos import Demonstrations, Episode, Floats, Names, as_floats, as_frames, kept

Choice = Sequence[int] | Sequence[str] | str | slice | Callable[[Any, Any], Any] | None


class Features:
    """Turns a step into a frame.

    Attributes:
        size: Of a frame. For an ``info`` key or a function, ``None`` until it is set from the demonstrations.
        names: Of the features, where the env names its observation's columns.
    """

    def __init__(self, env: Any, choice: Choice, info_key: str | None, known_names: Names = None) -> None:
        """With no ``choice``, ``known_names`` choose the columns, if the env has them all."""
        if choice is not None and info_key is not None:
            raise ArgumentError("Pass features or info_key, not both.")
        self.info_key = info_key
        self._function = choice if callable(choice) else None
        self._whole_space, self._action_space = single_spaces(env)
        self._space = self._whole_space
        self.size: int | None = None
        self.names: tuple[str, ...] | None = None
        self._columns: np.ndarray | None = None  # of the flat form of `_space`
        self._whole_columns: np.ndarray | None = None  # the same, of the whole observation
        if info_key is None and not callable(choice):
            self._choose(choice, env_attribute(env, "observation_names"), known_names)

    def _choose(self, choice: Any, names: Names, known_names: Names) -> None:
        choice = [choice] if isinstance(choice, str | Integral) else choice
        is_list = isinstance(choice, list | tuple | range | np.ndarray) and len(choice) > 0
        if is_list and isinstance(self._space, spaces.Dict) and all(isinstance(key, str) for key in choice):
            self._choose_keys(self._space, choice)
            return
        width = _flat_size(self._space)
        names = list(names) if names is not None and len(names) == width else None
        if choice is None and names and known_names:
            wanted = _spelt_as(names, known_names)
            if set(wanted) <= set(names):
                choice, is_list = wanted, True
        columns = []
        if is_list:
            columns = [_column(item, width, names) for item in choice]
        elif isinstance(choice, slice | None):
            columns = list(range(width)[choice or slice(None)])
        if not columns:
            raise ArgumentError(f"features must list indices, names or Dict keys, or be a function; got {choice!r}.")
        self._whole_columns = np.array(columns)
        self._columns = None if choice is None else self._whole_columns
        self.size = len(columns)
        self.names = tuple(names[column] for column in columns) if names else None

    def _choose_keys(self, space: spaces.Dict, keys: Sequence[str]) -> None:
        for key in keys:
            if key not in space.spaces:
                raise ArgumentError(f"The observation has no key {key!r}. {suggest(key, space.spaces)}")
        self._space = spaces.Dict([(key, space[key]) for key in keys])  # Only these are flattened, in this order.
        self.size = _flat_size(self._space)
        self.names = tuple(f"{key}[{index}]" for key, part in self._space.items() for index in range(_flat_size(part)))
        if space.is_np_flattenable:
            indices = np.split(np.arange(_flat_size(space)), np.cumsum([_flat_size(part) for part in space.values()]))
            self._whole_columns = np.concatenate([indices[list(space.keys()).index(key)] for key in self._space])

    def frame(self, observation: Any, action: Any, info: Mapping[str, Any]) -> Floats | None:
        """The frame of one env. ``action`` led to ``observation``, and is ``None`` after a reset.

        Only a reset can be without a frame, where its ``info`` lacks the key.
        """
        if self.info_key is not None:
            if self.info_key in info:
                return self._sized(info[self.info_key], f"info[{self.info_key!r}]")
            if action is None:
                return None
            raise DataError(
                f"The step's info has no {self.info_key!r} (it has: {', '.join(map(str, info)) or 'nothing'}). "
                "info_key must name a key that every step reports."
            )
        if self._function is not None:
            action = pick(create_empty_array(self._action_space), 0) if action is None else action
            return self._sized(self._function(observation, action), "features()")
        flat = as_floats(observation if type(self._space) is spaces.Box else spaces.flatten(self._space, observation))
        return flat.ravel() if self._columns is None else flat.ravel()[self._columns]

    def batch(self, observations: Any) -> Floats | None:
        """A new array of all envs' frames in one go, or ``None`` if they must be made one by one."""
        if self.info_key is not None or self._function is not None:
            return None
        flat = flatten_batch(self._space, observations)
        return flat.copy() if self._columns is None else flat[:, self._columns]

    def _sized(self, values: Any, origin: str) -> Floats:
        try:
            frame = as_floats(values).ravel()
        except (TypeError, ValueError) as error:
            raise DataError(f"{origin} must give an array of numbers; got {values!r:.80}.") from error
        if self.size is not None and len(frame) != self.size:
            raise DataError(f"{origin} gives {len(frame)} features, but the demonstrations have {self.size}.")
        return frame

    def fit(self, demos: Demonstrations) -> Demonstrations:
        """The demonstrations as frames of these features. They may hold such frames already, or whole observations."""
        if self.names and demos.names:
            demos = Demonstrations._of(demos._episodes, _spelt_as(self.names, demos.names))
            if set(self.names) <= set(demos.names or ()):
                return kept(demos, self.names)
        episodes = [self._as_features(episode) for episode in demos._episodes]
        width = episodes[0].frames.shape[1]
        if self.size is not None and width != self.size:
            extent = f"it lacks feature {width}" if width < self.size else f"feature {self.size} is one too many"
            raise DataError(
                f"{episodes[0].label} has {width} features{_listed(demos.names)}, but the env gives {self.size}"
                f"{_listed(self.names)}: {extent}. Choose the env's with features=, or a table's with "
                "load_demos(path, keep=[...])."
            )
        if self.names and demos.names and width == demos.frame_size:
            for index, name in enumerate(demos.names):
                if name in self.names and name != self.names[index]:
                    raise DataError(
                        f"The demonstrations' columns{_listed(demos.names)} match only some of the env's"
                        f"{_listed(self.names)}, and {name!r} is in another place. Give them the env's names."
                    )
        self.size = width
        return Demonstrations._of(episodes, self.names or (demos.names if width == demos.frame_size else None))

    def _as_features(self, episode: Episode) -> Episode:
        space, actions = self._whole_space, episode.actions
        holds_frames = self.info_key is not None or (self._function is not None and actions is None)
        if holds_frames or not space.is_np_flattenable:
            return episode
        if isinstance(space, spaces.Discrete) and episode.frames.shape[1] == 1:
            if not np.isin(episode.frames - space.start, range(space.n)).all():
                raise DataError(f"{episode.label} holds observations that are not in {space}.")
            episode = episode.with_frames(flatten_batch(space, episode.frames[:, 0]))
        if episode.frames.shape[1] != _flat_size(space):
            return episode
        if self._function is not None and actions is not None:
            steps = zip(episode.frames.copy(), [None, *actions], strict=True)
            frames = [self.frame(spaces.unflatten(space, row), action, {}) for row, action in steps]
            return episode.with_frames(as_frames(frames, episode.label))
        is_whole = actions is not None or episode.frames.shape[1] != self.size
        if is_whole and self._whole_columns is not None:
            return episode.with_columns(self._whole_columns.tolist())
        return episode


def pick(batch: Any, index: int) -> Any:
    """One env's part of a batch of observations or actions."""
    if isinstance(batch, Mapping):
        return {key: pick(part, index) for key, part in batch.items()}
    return tuple(pick(part, index) for part in batch) if isinstance(batch, tuple) else batch[index]


def flatten_batch(space: spaces.Space[Any], batch: Any) -> Floats:
    if isinstance(space, spaces.Box):
        return as_floats(batch).reshape(len(batch), -1)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return np.hstack([flatten_batch(part, batch[key]) for key, part in parts])
    return as_floats([spaces.flatten(space, np.asarray(row, space.dtype)) for row in batch])


def _flat_size(space: spaces.Space[Any]) -> int:
    if not space.is_np_flattenable:
        raise ArgumentError(f"{space} has no flat form. Pass features=function or info_key=.")
    return spaces.flatdim(space)


def _column(item: Any, width: int, names: list[str] | None) -> int:
    if isinstance(item, str):
        if names is None:
            raise ArgumentError(
                f"features names {item!r}, but the observation is no Dict and the env has no observation_names. "
                f"Pass indices, or info_key={item!r} for a key of info."
            )
        if item not in names:
            raise ArgumentError(f"The observation has no column {item!r}. {suggest(item, names)}")
        return names.index(item)
    if isinstance(item, bool) or not isinstance(item, Integral) or not -width <= int(item) < width:
        raise ArgumentError(f"features holds {item!r}, which is not an index into the observation's {width} values.")
    return int(item) % width


def _spelt_as(own: Sequence[str], names: Sequence[str]) -> list[str]:
    """``names``, in the env's spelling where they differ from its own only in case."""
    spellings = {name.casefold(): name for name in own}
    return [name if name in own else spellings.get(name.casefold(), name) for name in names]


def _listed(names: Names) -> str:
    return f" ({', '.join(names):.300})" if names else ""
