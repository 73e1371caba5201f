"""What a ``ResilientVecEnv`` reports about itself."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Health:
    """A snapshot, as of the last call that reached the workers.

    Attributes:
        workers: The number of workers at the start.
        healthy_workers: The workers that have at least one working env.
        healthy_envs: The slots that have a working env.
        restarts: Restarts of envs and workers by cause: ``"exception"``, ``"non_finite"``, ``"timeout"``, ``"death"``.
        worker_restarts: How many of those replaced a whole worker.
        time_lost_s: How long the batch has waited on failing calls and their repair.
        last_fault: The latest failure, with its traceback.
        worker_pids: Each worker's process id; ``None`` while it is down.
    """

    workers: int
    healthy_workers: int
    healthy_envs: int
    restarts: dict[str, int]
    worker_restarts: int
    time_lost_s: float
    last_fault: str | None = field(repr=False)
    worker_pids: tuple[int | None, ...]
