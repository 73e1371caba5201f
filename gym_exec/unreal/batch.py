"""Episodes from a game: copied out of shared memory, checked, and cut to what can be trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np

from gym_exec._arrays import Array
from gym_exec.sim.errors import ProtocolError

_TRUNCATED, _TERMINATED = 1, 2
_PER_STEP = ("observations", "actions", "modifiers", "memories", "rewards")
_FINALS = {"final_observations": "observations", "final_memories": "memories"}


@dataclass(frozen=True, eq=False)
class Batch:
    """Whole episodes, one after another. The arrays are the caller's own.

    Attributes:
        observations: A row a step, as the four below.
        actions: What the game sampled, laid out as in the action schema.
        modifiers: The actions' masks; no columns if the game has none.
        memories: The policy's memory before the step.
        rewards: What followed the action.
        lengths: The steps in each episode. This and all below have a row an episode.
        terminated: Whether it truly ended. If not, bootstrap from the next two.
        final_observations: After its last step.
        final_memories: After its last step.
        overflowed: Whether it was cut short by a full buffer, so that its rewards are not a whole episode's. The
            engine's final state for it is wrong, so its last step is dropped and serves as the final state.
    """

    observations: Array
    actions: Array
    modifiers: Array
    memories: Array
    rewards: Array
    lengths: Array
    terminated: Array
    final_observations: Array
    final_memories: Array
    overflowed: Array

    @property
    def starts(self) -> Array:
        """The row of each episode's first step."""
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    def __len__(self) -> int:
        """The number of steps."""
        return len(self.rewards)


def join(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    return Batch(*(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(Batch)))


def trim(batch: Batch, first: int, last: Array | int) -> Batch:
    """Without each episode's ``first`` and ``last`` steps. The first step dropped from the end is the final state."""
    if not first and not np.any(last):
        return batch
    starts, stops = batch.starts, batch.lengths - last
    kept = stops > first
    within = np.arange(len(batch)) - np.repeat(starts, batch.lengths)
    rows = (within >= first) & (within < np.repeat(stops, batch.lengths))
    arrays = {name: getattr(batch, name)[rows] for name in _PER_STEP}
    shortened = (stops < batch.lengths)[kept]
    for final, source in _FINALS.items():
        arrays[final] = getattr(batch, final)[kept]
        arrays[final][shortened] = getattr(batch, source)[(starts + stops)[kept][shortened]]
    lengths, terminated, overflowed = (stops - first)[kept], batch.terminated[kept], batch.overflowed[kept]
    return Batch(**arrays, lengths=lengths, terminated=terminated, overflowed=overflowed)


def _refuse(problem: str) -> ProtocolError:
    return ProtocolError(f"The game sent a batch that cannot be used: {problem}.")


def _check_episodes(starts: Array, lengths: Array, completions: Array, steps: int) -> None:
    for wrong, problem in (
        (lengths < 1, "has no steps"),
        (starts != np.cumsum(lengths) - lengths, "does not follow the one before it"),
        (~np.isin(completions, (_TRUNCATED, _TERMINATED)), "is neither truncated (1) nor terminated (2)"),
    ):
        if wrong.any():
            at = int(wrong.argmax())
            raise _refuse(f"episode {at} (start {starts[at]}, length {lengths[at]}, mode {completions[at]}) {problem}")
    if lengths.sum() != steps:
        raise _refuse(f"its episodes have {lengths.sum():,} steps, but its count says {steps:,}")


def copy_batch(shared: Mapping[str, Array], episodes: int, steps: int) -> Batch:
    """The first rows of the game's arrays. All checks are made on the copies, which the game cannot change."""
    max_episodes, max_steps = len(shared["lengths"]), len(shared["rewards"])
    if not (1 <= episodes <= max_episodes and 1 <= steps <= max_steps):
        room = f"{max_episodes} and {max_steps}"
        raise _refuse(f"it counts {episodes:,} episodes and {steps:,} steps, in room for {room}")
    starts, lengths = shared["starts"][:episodes].astype(int), shared["lengths"][:episodes].astype(int)
    completions = shared["completions"][:episodes].astype(int)
    _check_episodes(starts, lengths, completions, steps)
    arrays = {name: shared[name][:steps].copy() for name in _PER_STEP}
    arrays |= {name: shared[name][:episodes].copy() for name in _FINALS}
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            place = np.argwhere(~np.isfinite(values))[0].tolist()
            raise _refuse(f"{name}{place} is {values[tuple(place)]}. Find where the game computes that value")
    # An episode that only partly fits comes with the final state of its true ending, many steps later.
    overflowed = np.zeros(episodes, bool)
    overflowed[-1] = steps == max_steps and completions[-1] == _TRUNCATED
    batch = Batch(**arrays, lengths=lengths, terminated=completions == _TERMINATED, overflowed=overflowed)
    return trim(batch, 0, overflowed.astype(int))
