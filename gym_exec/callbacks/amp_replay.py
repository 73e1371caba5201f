"""Keep a replay buffer's rewards up to date, by scoring each step's window again when it is sampled."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.her import HerReplayBuffer

from gym_exec.errors import ArgumentError
from gym_exec.wrappers.amp.core import Core, Step


class Rescorer:
    """Stores each step's window and task reward beside it. One core may serve all envs, or each env has its own.

    The tables are plain attributes of the buffer, so they are saved, loaded and checkpointed with it.
    """

    def __init__(self, buffer: object, cores: Sequence[Core]) -> None:
        if not isinstance(buffer, ReplayBuffer) or isinstance(buffer, HerReplayBuffer):
            raise ArgumentError(
                f"AMPCallback cannot score the steps of a {type(buffer).__name__} again. Use a ReplayBuffer, "
                "DictReplayBuffer or NStepReplayBuffer."
            )
        self._core, self._cores = cores[0], cores
        self._has_step = False
        self._is_scored = _table(buffer, "amp_is_scored", (), bool)
        self._task = _table(buffer, "amp_task_rewards", (), np.float32)
        self._windows = _table(buffer, "amp_windows", self._core.discriminator._shape, np.float32)
        rewards = buffer.rewards.view(_Rewards)
        rewards.rescorer, buffer.rewards = self, rewards

    def expect_step(self) -> None:
        """The next row that the buffer gets is the wrappers' last step."""
        self._has_step = True

    def store(self, row: int, rewards: np.ndarray) -> None:
        self._is_scored[row] = False
        if not self._has_step:
            return
        steps = [core.last_step for core in self._cores if core.last_step is not None]
        step = Step(*map(np.concatenate, zip(*steps, strict=True)))
        if (np.abs(rewards - step.rewards) > 1e-5 * (1 + np.abs(step.rewards))).any():
            raise ArgumentError(
                "The replay buffer gets another reward than the AMP wrapper gave, so it cannot be scored again. Put "
                "VecNormalize outside the AMP wrapper, and anything else that changes rewards inside it."
            )
        self._is_scored[row], self._task[row], self._windows[row] = step.is_scored, step.task, step.windows
        self._has_step = False

    def copy(self, cell: tuple[int, int], source: tuple[int, int]) -> None:
        for table in (self._is_scored, self._task, self._windows):
            table[cell] = table[source]

    def rescore(self, cells: tuple[np.ndarray, np.ndarray], stored: np.ndarray) -> np.ndarray:
        style = self._core.discriminator.reward(self._windows[cells])
        return np.where(self._is_scored[cells], self._core.mix(self._task[cells], style), stored).astype(np.float32)


def _table(buffer: ReplayBuffer, name: str, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    saved: np.ndarray | None = getattr(buffer, name, None)
    if saved is not None and saved.shape[2:] != shape:
        raise ArgumentError(f"The replay buffer holds windows of the shape {saved.shape[2:]}, not {shape}. Start anew.")
    if saved is not None and len(saved) == buffer.buffer_size:
        return saved
    table: np.ndarray = np.zeros((buffer.buffer_size, buffer.n_envs, *shape), dtype)
    if saved is not None:  # A checkpoint has only the rows that were filled.
        table[: len(saved)] = saved
    setattr(buffer, name, table)
    return table


class _StoredReward(float):
    """Knows its cell, so that where ``FaultCallback`` copies one step over another, the window goes along."""

    cell: tuple[int, int]


class _Rewards(np.ndarray):
    """A buffer's ``rewards``. Every kind of buffer adds with ``[row] =`` and samples with ``[rows, envs]``.

    Hooking in here, and not in a subclass of each buffer, serves users' own buffers too. Copies are plain arrays.
    """

    rescorer: Rescorer | None = None

    def __getitem__(self, key: Any) -> Any:
        values = np.asarray(self)[key]
        if self.rescorer is None or not isinstance(key, tuple) or len(key) != 2:
            return values
        if not np.ndim(values):
            values = _StoredReward(values)
            values.cell = key
        elif all(isinstance(index, np.ndarray) for index in key):
            values = self.rescorer.rescore(key, values)
        return values

    def __setitem__(self, key: Any, value: Any) -> None:
        np.asarray(self)[key] = value
        if self.rescorer is not None and isinstance(value, _StoredReward):
            self.rescorer.copy(key, value.cell)
        elif self.rescorer is not None and isinstance(key, int | np.integer):
            self.rescorer.store(int(key), np.asarray(self)[key])

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)
