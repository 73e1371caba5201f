"""Which numbers of a step the discriminator sees, in the env and in the demonstrations alike."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

from gym_exec._arguments import one_of
from gym_exec._envs import env_attribute, single_spaces
from gym_exec.errors import ArgumentError, DataError, suggest
from gym_exec.wrappers.amp.clips import FEATURES, OBSERVATIONS, Episode, Floats
from gym_exec.wrappers.amp.demos import Demonstrations, Names, as_floats, as_frames

Choice = Sequence[int] | Sequence[str] | str | slice | Callable[[Any, Any], Any] | None

_PROBES = 8  # frames of an episode, on which a function is tried with other actions


class Features:
    """Turns a step into a frame.

    Attributes:
        function: The user's, which is given each env's observation and action; or ``None``.
        size: Of a frame. For an ``info`` key or a function, ``None`` until it is set from the demonstrations.
        names: Of the features, where the env names its observation's columns.
    """

    def __init__(self, env: Any, choice: Choice, info_key: str | None, known_names: Names = None) -> None:
        """With no ``choice``, ``known_names`` choose the columns, if the env has them all."""
        if choice is not None and info_key is not None:
            raise ArgumentError("Pass features or info_key, not both.")
        self.info_key = info_key
        self.function = choice if callable(choice) else None
        self._whole_space, self._action_space = single_spaces(env)
        self._space = self._whole_space
        self.size: int | None = None
        self.names: tuple[str, ...] | None = None
        self._columns: np.ndarray | None = None  # of the flat form of `_space`
        self._whole_columns: np.ndarray | None = None  # the same, of the whole observation
        names = env_attribute(env, "observation_names")
        is_named = names is not None and self._space.is_np_flattenable and len(names) == _flat_size(self._space)
        self._whole_names = list(names) if is_named else None
        if info_key is None and not callable(choice):
            self._choose(choice, known_names)

    def _choose(self, choice: Any, known_names: Names) -> None:
        choice = [choice] if isinstance(choice, str | Integral) else choice
        is_list = isinstance(choice, list | tuple | range | np.ndarray) and len(choice) > 0
        if is_list and isinstance(self._space, spaces.Dict) and all(isinstance(key, str) for key in choice):
            self._choose_keys(self._space, choice)
            return
        width, names = _flat_size(self._space), self._whole_names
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
        if self.function is not None:
            action = pick(create_empty_array(self._action_space), 0) if action is None else action
            return self._sized(self.function(observation, action), "features()")
        flat = as_floats(observation if type(self._space) is spaces.Box else spaces.flatten(self._space, observation))
        return flat.ravel() if self._columns is None else flat.ravel()[self._columns]

    def batch(self, observations: Any, infos: Mapping[str, Any] | None = None) -> Floats | None:
        """A new array of all envs' frames in one go, or ``None`` if they must be made one by one.

        ``infos`` are a Gymnasium vector env's.
        """
        if self.info_key is not None:
            if infos is None or not np.all(infos.get(f"_{self.info_key}", True)):
                return None
            values = infos.get(self.info_key)
            is_table = isinstance(values, np.ndarray) and values.dtype != object and np.size(values[0]) == self.size
            return np.array(values, np.float32).reshape(-1, self.size or 0) if is_table else None
        if self.function is not None:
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

    def fit(self, demos: Demonstrations, holds: str | None) -> Demonstrations:
        """The demonstrations as frames of these features. They may hold such frames already, or whole observations."""
        if holds is not None:
            one_of("demos_hold", holds, (OBSERVATIONS, FEATURES))
        if (columns := _places(self.names, demos.names)) is not None:
            return Demonstrations._of([episode.with_columns(columns) for episode in demos._episodes], self.names)
        episodes = [self._as_features(episode, demos.names, holds) for episode in demos._episodes]
        width = episodes[0].frames.shape[1]
        if self.size is not None and width != self.size:
            extent = f"it lacks feature {width}" if width < self.size else f"feature {self.size} is one too many"
            raise DataError(
                f"{episodes[0].label} has {width} features{_listed(demos.names)}, but the env gives {self.size}"
                f"{_listed(self.names)}: {extent}. Choose the env's with features=, or a table's with "
                "load_demos(path, keep=[...])."
            )
        self.size = width
        is_as_given = np.array_equal(episodes[0].frames, demos.episodes[0])
        return Demonstrations._of(episodes, self.names or (demos.names if is_as_given else None))

    def _as_features(self, episode: Episode, names: Names, holds: str | None) -> Episode:
        """``holds`` is what the user says that the frames are."""
        space = self._whole_space
        if holds is None:
            holds = episode.holds if episode.actions is None else OBSERVATIONS
        are_features = holds == FEATURES and self.size in (None, episode.frames.shape[1])
        if are_features or not space.is_np_flattenable:
            return episode
        if self.info_key is not None:
            if holds == OBSERVATIONS:
                raise DataError(
                    f"{episode.label} holds observations, but the agent's frames are info[{self.info_key!r}]. Record "
                    f"with the same info_key or, if the two are the same numbers, pass demos_hold={FEATURES!r}."
                )
            return episode
        whole = episode
        if (columns := _places(self._whole_names, names)) is not None:
            whole = dataclasses.replace(episode.with_columns(columns), actions=episode.actions)
        elif isinstance(space, spaces.Discrete) and episode.frames.shape[1] == 1:
            if np.isin(episode.frames - space.start, range(space.n)).all():
                one_hot = episode.with_features(flatten_batch(space, episode.closed()[:, 0]))
                whole = dataclasses.replace(one_hot, actions=episode.actions)
            elif self.function is None:
                raise DataError(f"{episode.label} holds observations that are not in {space}.")
        if whole.frames.shape[1] != _flat_size(space):
            if holds == OBSERVATIONS and self.function is not None:
                raise DataError(f"{episode.label} holds observations that are not in {space}.")
            return episode
        taken = self._taken_from(whole, is_sure=holds == OBSERVATIONS)
        fits_both = holds is None and taken.frames.shape == episode.frames.shape
        if fits_both and not np.array_equal(taken.frames, episode.frames):
            raise _in_doubt(episode)
        return taken

    def _taken_from(self, whole: Episode, *, is_sure: bool) -> Episode:
        """The features of an episode of whole observations."""
        if self._whole_columns is not None:
            return whole.with_columns(self._whole_columns.tolist())
        rows = whole.closed()
        if whole.actions is not None:
            return whole.with_features(self._applied(rows, [None, *whole.actions], whole.label))
        try:
            frames = self._applied(rows, [None] * len(rows), whole.label)
        except (ValueError, IndexError) as error:
            if is_sure:
                raise
            raise _in_doubt(whole) from error
        actions = copy.deepcopy(self._action_space)
        actions.seed(0)
        probed = slice(None, None, 1 + len(rows) // _PROBES)
        acted = self._applied(rows[probed], [actions.sample() for _ in rows[probed]], whole.label)
        if not np.array_equal(acted, frames[probed], equal_nan=True):
            raise DataError(
                f"features() reads the action, and {whole.label} has no actions. Use record_demos, which keeps them. "
                f"If the frames are its results already, pass demos_hold={FEATURES!r}."
            )
        return whole.with_features(frames)

    def _applied(self, rows: Floats, actions: Sequence[Any], label: str) -> Floats:
        steps = zip(rows.copy(), actions, strict=True)
        return as_frames([self.frame(spaces.unflatten(self._whole_space, row), act, {}) for row, act in steps], label)


def _in_doubt(episode: Episode) -> DataError:
    return DataError(
        f"{episode.label} is as wide as the observation, so it may hold whole observations or their features. Say "
        f"which: demos_hold={OBSERVATIONS!r} to have features= applied to it, or demos_hold={FEATURES!r}."
    )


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
    rows = batch.cpu() if hasattr(batch, "cpu") else batch
    return as_floats([spaces.flatten(space, np.asarray(row, space.dtype)) for row in rows])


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


def _places(own: Names, names: Names) -> list[int] | None:
    """Where each of the env's columns is among ``names``, or ``None`` if they must be matched by position."""
    if not own or not names:
        return None
    names = _spelt_as(own, names)
    if set(own) <= set(names):
        return [names.index(name) for name in own]
    for index, name in enumerate(names if len(names) == len(own) else ()):
        if name in own and name != own[index]:
            raise DataError(
                f"The demonstrations' columns{_listed(names)} match only some of the env's{_listed(own)}, and "
                f"{name!r} is in another place. Give them the env's names."
            )
    return None


def _listed(names: Names) -> str:
    return f" ({', '.join(names):.300})" if names else ""
