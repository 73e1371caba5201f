"""Requests with deadlines, over any transport."""

import time
from typing import NamedTuple

from gym_exec._process import uninterrupted
from gym_exec.vec.resilient.local import LocalTransport
from gym_exec.vec.resilient.remote import RayTransport
from gym_exec.vec.resilient.wire import Fault, Reply, Request

Transport = LocalTransport | RayTransport

_CLOSE_GRACE_S = 5.0
_LONGEST_WAIT_S = 60.0


class Sent(NamedTuple):
    request: Request
    at: float


class Outcome(NamedTuple):
    """How a request ended. After a ``Fault`` as the answer, the worker is gone."""

    worker: int
    request: Request
    sent_at: float
    answer: Reply | Fault


class WorkerPool:
    """Gives each worker its slots, and turns its silence into a ``Fault``.

    A time limit holds for each env of a request on its own, so it does not depend on how envs are grouped.
    """

    def __init__(
        self, transport: Transport, n_slots: int, n_workers: int, *, step_timeout_s: float, start_timeout_s: float
    ) -> None:
        edges = [n_slots * worker // n_workers for worker in range(n_workers + 1)]
        self.slots = [range(edges[worker], edges[worker + 1]) for worker in range(n_workers)]
        self.step_timeout_s = step_timeout_s
        self.pending: dict[int, Sent] = {}
        self._start_timeout_s = start_timeout_s
        self._transport = transport
        self._deadlines: dict[int, float] = {}

    def pid(self, worker: int) -> int | None:
        return self._transport.pid(worker)

    def send(self, worker: int, request: Request) -> None:
        self._transport.send(worker, self.slots[worker], request)
        now = time.monotonic()
        self._deadlines[worker] = now + self._limit(request)[1]
        self.pending[worker] = Sent(request, now)

    def collect(self, timeout_s: float = _LONGEST_WAIT_S) -> list[Outcome]:
        """The requests that end within the time given. May return none, even before the time is up."""
        now = time.monotonic()
        wait_s = min(timeout_s, _LONGEST_WAIT_S, *(self._deadlines[worker] - now for worker in self.pending))
        answers = self._transport.receive(self.pending, max(wait_s, 0.0))
        # `now` is from before the look, so a trainer that was suspended does not take its own pause for a hang.
        for worker in self.pending:
            if worker not in answers and now >= self._deadlines[worker] and (fault := self._timeout(worker, now)):
                answers[worker] = fault
        outcomes = [Outcome(worker, *self.pending.pop(worker), answer) for worker, answer in answers.items()]
        for outcome in outcomes:
            if isinstance(outcome.answer, Fault):
                self.stop(outcome.worker)
        return outcomes

    def stop(self, worker: int) -> None:
        self.pending.pop(worker, None)
        with uninterrupted():
            self._transport.stop(worker)

    def stop_all(self) -> None:
        """Give the workers a few seconds to close their envs, then end them."""
        self._transport.dismiss(_CLOSE_GRACE_S)
        for worker in range(len(self.slots)):
            self.stop(worker)

    def close(self) -> None:
        """If Ctrl-C cuts this short, calling it again completes it."""
        try:
            self._transport.dismiss(_CLOSE_GRACE_S)
        finally:
            with uninterrupted():
                self.pending.clear()
                self._transport.close()

    def _limit(self, request: Request) -> tuple[str, float]:
        if request.command == "build":
            return "start_timeout_s", self._start_timeout_s
        return "step_timeout_s", self.step_timeout_s

    def _timeout(self, worker: int, now: float) -> Fault | None:
        name, limit_s = self._limit(self.pending[worker].request)
        self._deadlines[worker] = self._transport.last_active(worker) + limit_s
        if now < self._deadlines[worker]:
            return None
        slot, stack = self._transport.interrupt(worker)
        return Fault("timeout", slot, f"timed out, with no answer within {name}={limit_s:g}", stack)
