"""A replay buffer's contents, without the rows that it has not filled yet: those can be gigabytes of zeros."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.her import HerReplayBuffer


def _is_table(value: Any, buffer: ReplayBuffer) -> bool:
    return isinstance(value, np.ndarray) and value.shape[:2] == (buffer.buffer_size, buffer.n_envs)


def replay_state(buffer: ReplayBuffer) -> dict[str, Any]:
    # One row more than was added: with optimize_memory_usage it holds the last next observation.
    rows = buffer.buffer_size if buffer.full else buffer.pos + 1

    def trimmed(value: Any) -> Any:
        if type(value) is dict:
            return {key: trimmed(item) for key, item in value.items()}
        return value[:rows] if _is_table(value, buffer) else value

    state: Any = buffer.__getstate__()
    return {name: trimmed(value) for name, value in state.items() if name != "device"}


def restore_replay_state(buffer: ReplayBuffer, state: dict[str, Any]) -> None:
    """Fill an empty ``buffer``, and end the episodes that were under way, since the envs start afresh."""

    def filled(empty: Any, saved: Any) -> Any:
        if type(empty) is dict:
            return {key: filled(empty.get(key), item) for key, item in saved.items()}
        if not _is_table(empty, buffer):
            return saved
        empty[: len(saved)] = saved
        return empty

    vars(buffer).update(filled(vars(buffer), state))
    if isinstance(buffer, HerReplayBuffer):
        buffer.truncate_last_trajectory()
    elif buffer.size() and (isinstance(buffer, NStepReplayBuffer) or buffer.optimize_memory_usage):
        # These two read past a row into the next, which will belong to another episode.
        last = buffer.pos - 1
        running = buffer.dones[last] == 0
        buffer.dones[last, running] = 1
        buffer.timeouts[last, running] = buffer.handle_timeout_termination
