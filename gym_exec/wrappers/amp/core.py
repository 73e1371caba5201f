"""The core under all three wrappers: each env's window, the mixed reward, and when the discriminator learns."""

import math
import os
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np

from gym_exec._arguments import at_least_zero, refuse_unknown, seconds, whole_number
from gym_exec._arrays import Flags
from gym_exec._envs import env_attribute
from gym_exec.errors import ArgumentError, DataError, UnknownArgumentError
from gym_exec.wrappers.amp import AMPWarning
from gym_exec.wrappers.amp.demos import Demonstrations, Floats, first_bad_value
from gym_exec.wrappers.amp.discriminator import Discriminator
from gym_exec.wrappers.amp.features import Choice, Features, pick
from gym_exec.wrappers.amp.load import load_demos
from gym_exec.wrappers.amp.network import Settings, style_reward

_EPISODES_KEPT, _EPISODES_ENOUGH = 100, 20
_EARLY_SHARE, _CORRELATION = 0.5, 0.9  # Above both, the style reward pays for survival.
_WINDOWS_FOR_SCALE = 2048
_STEPS_UNTRAINED = 20_000  # of each env; far more than any rollout

Finished = tuple[float, float, float, bool]  # task return, style return, length, terminated
FrameOf = Callable[[int], Floats | None]


def mean_returns(episodes: Sequence[Finished]) -> dict[str, float]:
    if not episodes:
        return {}
    task, style, *_ = np.mean(episodes, axis=0).tolist()
    return {"task_return": task, "style_return": style}


class Returns:
    """Task and style return of recent episodes, and whether the style reward pays for mere survival."""

    def __init__(self, n_envs: int) -> None:
        self._task, self._style, self._length = np.zeros(n_envs), np.zeros(n_envs), np.zeros(n_envs)
        self.finished: deque[Finished] = deque(maxlen=_EPISODES_KEPT)
        self._has_warned = False

    def begin(self, slots: Flags) -> None:
        self._task[slots] = self._style[slots] = self._length[slots] = 0

    def add(self, task: np.ndarray, style: np.ndarray, is_real: Flags, terminated: Flags, done: Flags) -> None:
        """A step that is not real is followed by ``begin``, so its episode never counts."""
        self._task += task
        self._style += style
        self._length += 1
        if any(done.tolist()):
            ended = done & is_real
            columns = (self._task, self._style, self._length, terminated)
            self.finished.extend(zip(*(column[ended].tolist() for column in columns), strict=True))

    def warn_of_survival_pay(self) -> None:
        if self._has_warned or len(self.finished) < _EPISODES_ENOUGH:
            return
        _, style, lengths, terminated = np.transpose(self.finished)
        early = np.mean((terminated > 0) & (lengths < lengths.max()))
        if early > _EARLY_SHARE and style.std() > 0 and (link := np.corrcoef(style, lengths)[0, 1]) > _CORRELATION:
            self._has_warned = True
            warnings.warn(
                f"The style reward pays for mere survival: {early:.0%} of recent episodes terminated early, and their "
                f"style return follows their length (correlation {link:.2f}). The reward is never negative, so the "
                "agent learns to last whatever the demonstrations show. If lasting is not the aim, use episodes of "
                "a fixed length; to see what the demonstrations add, compare with random ones.",
                AMPWarning,
                stacklevel=4,
            )


class Options(TypedDict, total=False):
    """``AMPReward`` documents each of these."""

    task_weight: float
    style_weight: float
    history: int
    features: Choice
    info_key: str | None
    dt: float | None
    discriminator: Discriminator | Mapping[str, Any] | str | os.PathLike[str] | None
    update_every: int | None
    frozen: bool


class Step(NamedTuple):
    """One step of all envs. Where ``is_scored`` is false, the window means nothing and the style reward is 0."""

    windows: Floats
    is_scored: Flags
    task: np.ndarray
    style: Floats
    rewards: np.ndarray


class Core:
    def __init__(self, env: Any, n_envs: int, demos: Any, **options: Unpack[Options]) -> None:
        if misplaced := options.keys() & (Settings.names() - {"history"}):
            name = min(misplaced)
            raise UnknownArgumentError(
                f"The wrapper got an unexpected keyword argument {name!r}. Pass discriminator={{{name!r}: ...}}."
            )
        refuse_unknown("The wrapper", options, Options.__optional_keys__)
        self.task_weight = at_least_zero("task_weight", options.get("task_weight", 0.5))
        self.style_weight = at_least_zero("style_weight", options.get("style_weight", 0.5))
        every = options.get("update_every")
        self._update_every = None if every is None else whole_number("update_every", every, least=1)
        self.frozen = bool(options.get("frozen"))

        given = options.get("discriminator")
        given = Discriminator.load(given) if isinstance(given, str | os.PathLike) else given
        self.discriminator, self.features, self._reference = _assemble(env, demos, given, options)
        if self.discriminator._home_process != os.getpid() and not (self.frozen or self._update_every):
            warnings.warn(
                "This discriminator is a copy from another process, so updates made there never reach it. Wrap the "
                "whole vector env instead, with VectorAMPReward or VecAMPReward.",
                AMPWarning,
                stacklevel=3,
            )

        self._windows = np.zeros((n_envs, *self.discriminator._shape), np.float32)
        self._has_frame = np.zeros(n_envs, dtype=bool)
        self._steps = 0
        self.returns = Returns(n_envs)
        self.last_step: Step | None = None

    def begin(self, slots: Flags, observations: Any, info_of: Callable[[int], Mapping[str, Any]]) -> None:
        """Start an episode in some slots, from the batch of all envs' observations."""

        def frame_of(slot: int) -> Floats | None:
            return self.features.frame(pick(observations, slot), None, info_of(slot))

        self.begin_with(slots, *self.gather(slots, frame_of, observations))

    def begin_with(self, slots: Flags, frames: Floats, has_frame: Flags) -> None:
        self._require_finite(frames, slots & has_frame)
        self._windows = np.where(slots[:, None, None], frames[:, None], self._windows)
        self._has_frame = np.where(slots, has_frame, self._has_frame)
        self.returns.begin(slots)

    def step(self, frames: Floats, task: np.ndarray, is_real: Flags, terminated: Flags, done: Flags) -> Step:
        """``is_real`` is false for a step that a restart cut, or that only reset its env."""
        self._require_finite(frames, is_real)
        windows, is_scored = np.concatenate([self._windows[:, 1:], frames[:, None]], axis=1), is_real
        if not all(self._has_frame.tolist()):  # The reset gave none, so this step's frame is the episode's first.
            windows[~self._has_frame] = frames[~self._has_frame, None]
            is_scored = is_real & (self._has_frame | (self.discriminator.history == 1))
            self._has_frame = self._has_frame | is_real
        scored = windows if all(is_scored.tolist()) else windows[is_scored]
        if len(scored) == len(windows) == 1:
            style = np.array([self.discriminator.reward(windows[0])], np.float32)
        else:
            style = np.zeros(len(windows), np.float32)
            style[is_scored] = style_reward(self.discriminator._scores(scored))
        self._windows = windows
        self.last_step = Step(windows, is_scored, task, style, self.mix(task, style))
        self.returns.add(task, style, is_real, terminated, done)
        if not self.frozen:
            self._learn(scored)
        return self.last_step

    def gather(
        self, slots: Flags, frame_of: FrameOf, observations: Any = None, replaced: Flags | None = None
    ) -> tuple[Floats, Flags]:
        """A row for each env, with the frames of ``slots``, and which envs have a frame.

        They come from the batch of ``observations`` in one go, if the features allow. The rest come from ``frame_of``,
        as do those whose observation has been ``replaced`` by the next episode's first.
        """
        frames = None if observations is None else self.features.batch(observations)
        if frames is None:
            frames = np.zeros_like(self._windows[:, 0])
        else:
            slots = np.zeros_like(slots) if replaced is None else slots & replaced
        has_frame = np.ones(len(slots), dtype=bool)
        for slot in np.flatnonzero(slots).tolist():
            if (frame := frame_of(slot)) is None:
                has_frame[slot] = False
            else:
                frames[slot] = frame
        return frames, has_frame

    def mix(self, task: np.ndarray, style: np.ndarray) -> np.ndarray:
        rewards: np.ndarray = self.task_weight * task + self.style_weight * style
        return rewards

    def update(self) -> dict[str, float]:
        if self.frozen:
            return {}
        if self._reference is None:
            raise ArgumentError("The discriminator cannot be updated without demonstrations. Pass them to the wrapper.")
        figures = self.discriminator.update(self._reference[0], weights=self._reference[1])
        if self.style_weight:
            self.returns.warn_of_survival_pay()
        return figures | mean_returns(self.returns.finished)

    def _learn(self, windows: Floats) -> None:
        replay = self.discriminator._replay
        replay.add(windows)
        self._steps += 1
        if self._update_every is not None:
            if replay.unseen >= self._update_every:
                self.update()
        elif self._steps == _STEPS_UNTRAINED and not self.discriminator.updates:
            warnings.warn(
                f"The discriminator has not been updated in {self._steps:,} steps, so the style reward is noise. Train "
                "with AMPCallback, call update(), or pass update_every=.",
                AMPWarning,
                stacklevel=4,
            )

    def _require_finite(self, frames: Floats, slots: Flags) -> None:
        if math.isfinite(np.vdot(frames, frames)):
            return
        if bad := first_bad_value(np.where(slots[:, None], frames, 0), self.discriminator.names):
            where = f"env {bad[0]}" if len(frames) > 1 else "the env"
            raise DataError(f"In {where}, {bad[1]}. Fix the env, or put AutoRestart inside the AMP wrapper.")


class Controls:
    """What all three wrappers offer."""

    _amp: Core

    def update(self) -> dict[str, float]:
        """Train the discriminator on the steps so far. Returns its figures and recent returns; nothing if frozen."""
        return self._amp.update()

    @property
    def discriminator(self) -> Discriminator:
        return self._amp.discriminator

    @property
    def windows(self) -> Floats:
        """The last step's window, a row for each env. Keep it to score a stored step again after an update."""
        step = self._amp.last_step
        return (self._amp._windows if step is None else step.windows).copy()

    @property
    def frozen(self) -> bool:
        """While true, this wrapper scores steps, but neither keeps them nor updates the discriminator."""
        return self._amp.frozen

    @frozen.setter
    def frozen(self, value: bool) -> None:
        self._amp.frozen = bool(value)

    @property
    def task_weight(self) -> float:
        return self._amp.task_weight

    @task_weight.setter
    def task_weight(self, value: float) -> None:
        self._amp.task_weight = at_least_zero("task_weight", value)

    @property
    def style_weight(self) -> float:
        return self._amp.style_weight

    @style_weight.setter
    def style_weight(self, value: float) -> None:
        self._amp.style_weight = at_least_zero("style_weight", value)


def _assemble(
    env: Any, source: Any, given: Discriminator | Mapping[str, Any] | None, options: Options
) -> tuple[Discriminator, Features, tuple[Floats, np.ndarray] | None]:
    """The discriminator, the features and the reference windows, checked against one another."""
    if not isinstance(given, Discriminator | Mapping | None):
        raise ArgumentError(f"discriminator must be a Discriminator, its file or a dict of settings; got {given!r}.")
    choice, info_key = options.get("features"), options.get("info_key")
    demos = None
    if source is None and isinstance(given, Discriminator) and options.get("frozen"):
        features = Features(env, choice, info_key, given.names)
        features.size, discriminator = features.size or given.frame_size, given
    elif source is None:
        raise ArgumentError("demos may be None only with frozen=True and a trained discriminator.")
    else:
        demos = load_demos(source, env=env)
        features = Features(env, choice, info_key, demos.names)
        demos = features.fit(demos)
        if isinstance(given, Discriminator):
            discriminator = given
        else:
            settings = {"history": options.get("history", 2), "names": demos.names, **(given or {})}
            discriminator = Discriminator(demos.frame_size, **settings)
    wanted = (options.get("history", discriminator.history), features.size)
    if wanted != discriminator._shape:
        raise ArgumentError(f"The discriminator takes (history, features) = {discriminator._shape}, not {wanted}.")
    _refuse_other_columns(discriminator.names, features.names, env)
    if demos is None:
        return discriminator, features, None
    reference = demos.windows(discriminator.history, dt=_time_step(env, demos, options.get("dt")))
    if not discriminator._moments.count:  # Until the first update, the demonstrations alone set the scale.
        windows, _ = reference
        discriminator._add_to_moments(windows[:: 1 + len(windows) // _WINDOWS_FOR_SCALE])
    return discriminator, features, reference


def _refuse_other_columns(trained: tuple[str, ...] | None, chosen: tuple[str, ...] | None, env: Any) -> None:
    """Names that the env does not know are only labels, and prove nothing."""
    if trained and chosen and trained != chosen:
        own = env_attribute(env, "observation_names")
        if set(trained) <= {*chosen, *(() if own is None else own)}:
            raise ArgumentError(
                f"The discriminator takes the features {', '.join(trained):.300}, but is given "
                f"{', '.join(chosen):.300}. Pass the features that it was made for, in that order."
            )


def _time_step(env: Any, demos: Demonstrations, given: float | None) -> float | None:
    if given is not None:
        return seconds("dt", given)
    if all(episode.durations is None for episode in demos._episodes):
        return None
    if isinstance(own := env_attribute(env, "dt"), Real):
        return seconds("The env's dt", own)
    warnings.warn(
        "The demonstrations have a frame rate, but the env has no attribute dt, so each frame is taken for one step. "
        "Pass the seconds of a step as dt=.",
        AMPWarning,
        stacklevel=5,
    )
    return None
