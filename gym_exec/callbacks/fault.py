"""Keep steps that a restart cut short out of learning."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.her import HerReplayBuffer

from gym_exec._monitors import EPISODE_KEYS
from gym_exec.errors import ArgumentError
from gym_exec.vec.resilient.vec_env import ResilientVecEnv


class FaultCallback(BaseCallback):
    """Keep every step whose ``info["restarted"]`` is true out of learning, and log the faults under ``faults/``.

    ```python
    PPO("MlpPolicy", AutoRestart(gym.make("CartPole-v1"))).learn(100_000, FaultCallback())
    ```

    Use it wherever envs may be restarted, on any ``VecEnv``. In a list of callbacks, put it after any that changes
    rewards. It logs ``cut_steps``, and for a ``ResilientVecEnv`` also ``healthy_workers``, ``time_lost_s`` and
    ``restarts_exception``, ``_non_finite``, ``_timeout`` and ``_death``.

    Such a *cut step* is made up. Left in, its reward of 0 biases values, and where rewards are costs the agent learns
    to crash. On-policy, the step gets an advantage of exactly 0, and the real steps' advantages are centred on 0.
    Off-policy, it is taken out of the replay buffer, which rules out ``optimize_memory_usage=True``.

    Attributes:
        cut_steps: The steps taken out so far. An empty slot of a ``ResilientVecEnv`` adds one on every step.
    """

    def __init__(self) -> None:
        super().__init__()
        self.cut_steps = 0
        self._eraser: _ReplayEraser | None = None
        self._cut_in_rollout: list[list[int]] = []

    def _on_training_start(self) -> None:
        if isinstance(self.model, OffPolicyAlgorithm):
            self._eraser = _ReplayEraser(self.model.replay_buffer, self.model.seed)

    def _on_rollout_start(self) -> None:
        self._cut_in_rollout = []

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        cut = [slot for slot, info in enumerate(infos) if info.get("restarted")]
        self.cut_steps += len(cut)
        self._cut_in_rollout.append(cut)
        for slot in cut:
            for key in EPISODE_KEYS:
                infos[slot].pop(key, None)
        if self._eraser is not None:
            self._eraser.erase()
            self._eraser.expect(cut)
        elif cut:
            # With its own value as the reward and nothing to bootstrap from, a step's TD error is 0, and the steps
            # before it bootstrap from that value.
            values = self.locals["values"]  # a tensor; in SBX, an array
            self.locals["rewards"][cut] = np.ravel(values.cpu() if hasattr(values, "cpu") else values)[cut]
            for slot in cut:
                infos[slot]["TimeLimit.truncated"] = False
        return True

    def _on_rollout_end(self) -> None:
        if self._eraser is not None:
            self._eraser.erase()
        elif isinstance(self.model, OnPolicyAlgorithm) and any(self._cut_in_rollout):
            _centre_advantages(self.model.rollout_buffer.advantages, self._cut_in_rollout)
        self.logger.record("faults/cut_steps", self.cut_steps)
        venv = self.training_env.unwrapped
        if isinstance(venv, ResilientVecEnv):
            health = venv.health
            self.logger.record("faults/healthy_workers", health.healthy_workers)
            self.logger.record("faults/time_lost_s", health.time_lost_s)
            for cause, count in health.restarts.items():
                self.logger.record(f"faults/restarts_{cause}", count)

    def _on_training_end(self) -> None:
        if self._eraser is not None:
            self._eraser.erase()


def _centre_advantages(advantages: np.ndarray, cut_in_rollout: list[list[int]]) -> None:
    """Make an advantage of 0 an average one. Value targets are already computed, and stay as they are.

    While the critic is too optimistic, as it starts out where rewards are costs, every real step has a negative
    advantage. A cut step's 0 would then be the best in the batch, and the agent would still learn to crash.
    """
    is_real = np.ones(advantages.shape, dtype=bool)
    for step, cut in enumerate(cut_in_rollout):
        is_real[step, cut] = False
    if is_real.any():
        advantages[is_real] -= advantages[is_real].mean()


class _ReplayEraser:
    """Takes cut steps out of a replay buffer, after they are stored and before anything is sampled.

    The buffer stores one row for all slots at once, so a single step cannot be left out. A real transition is copied
    over it instead, which leaves an ordinary buffer that can be saved and loaded.
    """

    def __init__(self, buffer: object, seed: int | None) -> None:
        if not isinstance(buffer, ReplayBuffer):
            raise ArgumentError(f"FaultCallback needs a ReplayBuffer or a subclass; got {type(buffer).__name__}.")
        if buffer.optimize_memory_usage:
            raise ArgumentError(
                "FaultCallback cannot take a step out of a buffer whose neighbouring steps share an observation. "
                "Pass optimize_memory_usage=False."
            )
        self._buffer = buffer
        self._rng = np.random.default_rng(seed)
        self._row = 0
        self._expected: list[int] = []
        self._stored: list[tuple[int, int]] = []

    def expect(self, slots: list[int]) -> None:
        """Note the slots that are cut in the row that the algorithm is about to store."""
        self._row, self._expected = self._buffer.pos, slots

    def erase(self) -> None:
        if self._buffer.pos != self._row:  # The row is not stored if a callback stops training on that step.
            self._stored += [(self._row, slot) for slot in self._expected]
        self._expected = []
        if isinstance(self._buffer, HerReplayBuffer):
            for row, slot in self._stored:
                _shorten_episode(self._buffer, row, slot)
        elif len(self._stored) < self._buffer.size() * self._buffer.n_envs:
            for cell in self._stored:
                self._overwrite(cell, self._real_cell(cell[0]))
        else:
            return  # Nothing real is stored yet.
        self._stored = []

    def _real_cell(self, row: int) -> tuple[int, int]:
        # Another slot of the same row is as fresh, and unrelated to the crash. The slot's own previous step is not:
        # copying it would favour the transitions that lead to crashes.
        slots = [slot for slot in range(self._buffer.n_envs) if (row, slot) not in self._stored]
        if slots:
            return row, slots[self._rng.integers(len(slots))]
        while True:
            cell = int(self._rng.integers(self._buffer.size())), int(self._rng.integers(self._buffer.n_envs))
            if cell not in self._stored:
                return cell

    def _overwrite(self, cell: tuple[int, int], source: tuple[int, int]) -> None:
        buffer = self._buffer
        columns: list[Any] = [buffer.actions, buffer.rewards, buffer.dones, buffer.timeouts]
        for observations in (buffer.observations, buffer.next_observations):
            columns += observations.values() if isinstance(observations, dict) else [observations]
        for column in columns:
            column[cell] = column[source]
        # An n-step return must stop, and bootstrap, both before the copy and after it.
        row, slot = cell
        for end in ((row - 1, slot), cell):
            if not buffer.dones[end]:
                buffer.timeouts[end] = 1


def _shorten_episode(buffer: HerReplayBuffer, row: int, slot: int) -> None:
    """Hindsight replay samples transitions and goals only from within episodes, so end this one a step earlier."""
    start, length = buffer.ep_start[row, slot], buffer.ep_length[row, slot]
    buffer.ep_length[np.arange(start, start + length - 1) % buffer.buffer_size, slot] = length - 1
    buffer.ep_length[row, slot] = 0
