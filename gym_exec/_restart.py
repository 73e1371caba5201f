"""The rules for rebuilding a failed env, which everything that restarts envs or simulators shares."""

import logging
import math
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from gym_exec._arguments import whole_number
from gym_exec._atomic import write_atomically
from gym_exec._envs import env_layers
from gym_exec.errors import ArgumentError, GymExecError

MAX_FAILURES_IN_A_ROW = 12
FIRST_BACKOFF_S = 0.005
LONGEST_BACKOFF_S = 10.0
# Keys that sum up a finished episode. A cut one has no such summary.
EPISODE_KEYS = ("episode", "is_success")
_MONITOR_SUFFIX = "monitor.csv"  # `load_results` joins all files that end with this.
_MONITOR_HEADER_LINES = 2

logger = logging.getLogger("gym_exec.faults")


class EnvFailedError(GymExecError, RuntimeError):
    """An env failed and will not be restarted. The message or the cause holds the original traceback."""


class NonFiniteError(GymExecError, FloatingPointError):
    """An env returned NaN or infinity."""


@dataclass(frozen=True)
class EnvContext:
    """Where an env runs, and how many envs ran there before it.

    Attributes:
        worker_index: Its process in a ``ResilientVecEnv``, or the ``worker_index`` of its ``AutoRestart``.
        slot: Its place in the batch.
        restart_count: 0 for the first env in that place.
    """

    worker_index: int = 0
    slot: int = 0
    restart_count: int = 0
    # One count for each level of restarting, since an AutoRestart may run inside a worker that is restarted too.
    _history: tuple[int, ...] = field(default=(), repr=False)


_context: ContextVar[EnvContext | None] = ContextVar("env_context", default=None)


def env_context() -> EnvContext:
    """The context of the env that is being built or reset; all zeros if nothing here restarts envs."""
    return _context.get() or EnvContext()


@contextmanager
def using_context(context: EnvContext) -> Iterator[None]:
    token = _context.set(context)
    try:
        yield
    finally:
        _context.reset(token)


def derive_seed(seed: int, context: EnvContext, *, stream: int = 0) -> int:
    """A seed that differs for every slot, restart and ``stream``, and is the same in every run."""
    history = list(context._history)
    while history and history[-1] == 0:  # A level that has never restarted leaves the seed alone.
        history.pop()
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, context.slot, *history))
    return int(sequence.generate_state(1)[0] >> 1)  # Simulators often take seeds as signed 32-bit integers.


class Lineage:
    """The envs that follow one another in one place: their contexts, their seeds and the pause between them."""

    def __init__(self, origin: EnvContext) -> None:
        self.restarts = 0
        self.context = replace(origin, _history=(*origin._history, 0))
        self._origin = origin
        self._setup_failures = 0
        self._run_failures = 0
        self._base_seed: int | None = None
        self._requested_seed: int | None = None
        self._is_new = False

    @property
    def failures_in_a_row(self) -> int:
        return self._setup_failures + self._run_failures

    @property
    def backoff_s(self) -> float:
        """No pause after a lone failure; from then on it doubles."""
        if self.failures_in_a_row < 2:
            return 0.0
        return min(FIRST_BACKOFF_S * 2.0 ** min(self.failures_in_a_row - 2, 32), LONGEST_BACKOFF_S)

    @property
    def seed(self) -> int | None:
        """The seed for the next reset. A rebuilt env gets a derived one, or it would replay its first episodes."""
        if self._requested_seed is not None:
            return self._requested_seed
        if self._is_new and self._base_seed is not None:
            return derive_seed(self._base_seed, self.context)
        return None

    def request_seed(self, seed: int | None) -> None:
        if seed is not None:
            self._base_seed = self._requested_seed = whole_number("The seed", seed)

    def reset_succeeded(self) -> None:
        self._setup_failures = 0
        self._requested_seed = None
        self._is_new = False

    def step_succeeded(self) -> None:
        self._setup_failures = self._run_failures = 0

    def failed(self, phase: str) -> None:
        """Count a failure in ``"build"``, ``"reset"`` or any later phase, and move on to the next env."""
        if phase in ("build", "reset"):
            self._setup_failures += 1
        else:
            self._run_failures += 1
        if phase == "reset":
            self._requested_seed = None  # The seed itself may be what the env cannot take.
        self.move_on()

    def fail_and_pause(self, error: Exception, phase: str, what: str, max_restarts: int | None = None) -> None:
        """Count and log a failure of ``what``, and wait before the next try; or give up with ``EnvFailedError``."""
        cause = f"{type(error).__name__} in {phase}: {error}"
        if max_restarts is None and self.failures_in_a_row + 1 >= MAX_FAILURES_IN_A_ROW:
            raise EnvFailedError(f"The {what} failed {MAX_FAILURES_IN_A_ROW} times in a row. Last, {cause}") from error
        if max_restarts is not None and self.restarts >= max_restarts:
            raise EnvFailedError(f"The {what} has used up max_restarts={max_restarts}. Last, {cause}") from error
        self.failed(phase)
        logger.warning("Restarting the %s (restart %d) after %s", what, self.restarts, cause)
        logger.debug("Its traceback:", exc_info=error)
        time.sleep(self.backoff_s)

    def move_on(self) -> None:
        """Move on to the next env without blaming this one."""
        self.restarts += 1
        self._is_new = True
        self.context = replace(
            self._origin,
            restart_count=self._origin.restart_count + self.restarts,
            _history=(*self._origin._history, self.restarts),
        )


def build_env(make: Callable[[], object], context: EnvContext, logs: Iterable[Path]) -> gym.Env[Any, Any]:
    """A new env, in the place of one that wrote the ``logs``."""
    with using_context(context), _keeping_logs(logs):
        built = make()
    if not isinstance(built, gym.Env):
        raise ArgumentError(f"The env function returned {type(built).__name__}; it must return a gymnasium.Env.")
    return built


def require_finite(observation: Any, reward: SupportsFloat = 0.0) -> None:
    """Raise ``NonFiniteError`` if the reward or any number in the observation is NaN or infinite."""
    if not _is_finite(observation):
        raise NonFiniteError("the observation holds NaN or infinity")
    if not (math.isfinite(reward) if isinstance(reward, float) else _is_finite(np.asarray(reward))):
        raise NonFiniteError(f"the reward is {reward}")


def require_usable(observation: Any, space: gym.Space[Any], reward: SupportsFloat = 0.0) -> None:
    """``require_finite``, also once the observation is in the agent's buffers, which have the space's dtype."""
    require_finite(observation, reward)
    _require_storable(observation, space)


def _require_storable(observation: Any, space: gym.Space[Any]) -> None:
    if isinstance(observation, np.ndarray) and isinstance(space, gym.spaces.Box):
        if observation.dtype != space.dtype and observation.dtype.kind == space.low.dtype.kind == "f":
            with np.errstate(over="ignore"):
                if not _is_finite(observation.astype(space.dtype)):
                    raise NonFiniteError(f"the observation holds a number too large for its space's {space.dtype}")
    elif isinstance(observation, Mapping) and isinstance(space, gym.spaces.Dict):
        for key, part in space.items():
            _require_storable(observation.get(key), part)
    elif isinstance(observation, tuple) and isinstance(space, gym.spaces.Tuple):
        for value, part in zip(observation, space, strict=False):
            _require_storable(value, part)


def _is_finite(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "fc" or np.count_nonzero(np.isfinite(value)) == value.size
    if isinstance(value, Mapping):
        return all(map(_is_finite, value.values()))
    if isinstance(value, tuple | list):
        return all(map(_is_finite, value))
    return not isinstance(value, float | np.floating) or math.isfinite(value)


def cut_info(last_info: Mapping[str, Any]) -> dict[str, Any]:
    """The ``info`` of a cut step. It repeats the last good one, since monitors raise on a missing key."""
    return {**{key: value for key, value in last_info.items() if key not in EPISODE_KEYS}, "restarted": True}


def monitor_logs(env: gym.Env[Any, Any]) -> list[Path]:
    """The files that another build of this env would empty, as Stable-Baselines3's ``Monitor`` does to its CSV."""
    writers = [getattr(layer, "results_writer", None) for layer in env_layers(env)]
    files: list[Any] = [getattr(writer, "file_handler", None) for writer in writers]
    return [Path(file.name) for file in files if "w" in getattr(file, "mode", "")]


@contextmanager
def _keeping_logs(logs: Iterable[Path]) -> Iterator[None]:
    """Leave a copy beside each log that is emptied meanwhile. It is made first, since a build can kill the process."""
    copies = []
    for log in logs:
        with suppress(FileNotFoundError):
            content = log.read_bytes()
            if content.count(b"\n") > _MONITOR_HEADER_LINES:
                # Named by its content, so that a build that is tried again adds no second copy.
                stem = log.name.removesuffix(_MONITOR_SUFFIX)
                copy = log.with_name(f"{stem}{zlib.crc32(content):08x}.{_MONITOR_SUFFIX}")
                write_atomically(copy, content)
                copies.append((log, content, copy))
    try:
        yield
    finally:
        for log, content, copy in copies:
            with suppress(FileNotFoundError):
                if log.read_bytes().startswith(content):
                    copy.unlink()
