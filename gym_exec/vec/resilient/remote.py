"""The transport for a Ray cluster.

Each worker has an actor, which runs no env code: it keeps the worker as a local one on its node. So a fault is found,
blamed and mended just as on one machine, and Ray has to start an actor anew only when the actor or its node is lost.
"""

import pickle
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle

from gym_exec._process import uninterrupted
from gym_exec._ray import connect
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.vec.resilient.local import LocalTransport
from gym_exec.vec.resilient.wire import Fault, Reply, Request, dumps

# So small a share of a CPU keeps actors off nodes that offer none, yet always finds room for a lost node's actors.
_PLACEMENT = {"num_cpus": 0.01, "scheduling_strategy": "SPREAD"}
_TURN_S = 0.2  # The longest that an actor waits for its worker before it is free for other calls.
_ANSWER_WAIT_S = 3.0


@dataclass
class _Link:
    actor: Any
    turn: Any = None  # The call that will bring the reply, or nothing yet.
    pid: int | None = None
    is_lost: bool = False


class RayTransport:
    """Works as ``LocalTransport``. Each use of Ray is guarded, since after a shutdown it would start a new cluster."""

    def __init__(self, address: str, options: Mapping[str, Any], start_method: str | None) -> None:
        self._ray, self._start_method = connect(address), start_method
        try:
            self._actors = self._ray.remote(**{**_PLACEMENT, **options, "max_restarts": 0})(_Keeper)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"ray_options={options!r} are not options of a Ray actor. {error}") from error
        self._links: dict[int, _Link] = {}

    def send(self, worker: int, slots: range, request: Request) -> None:
        if worker not in self._links:
            if not self._ray.is_initialized():
                raise UsageError("Ray was shut down while this ResilientVecEnv was in use. Close the env first.")
            with uninterrupted():
                self._links[worker] = _Link(self._actors.remote(self._start_method))
        link = self._links[worker]
        if self._ray.is_initialized():
            # As bytes, because the arrays that Ray hands over are read-only.
            link.turn = link.actor.send.remote(slots, cloudpickle.dumps(request))

    def receive(self, workers: Collection[int], timeout_s: float) -> dict[int, Reply | Fault]:
        if not self._ray.is_initialized():
            return dict.fromkeys(workers, Fault("death", None, "Ray was shut down"))
        if not workers:
            time.sleep(timeout_s)
            return {}
        owners = {self._links[worker].turn: worker for worker in workers}
        self._ray.wait(list(owners), timeout=timeout_s)
        ready = self._ray.wait(list(owners), num_returns=len(owners), timeout=0)[0]
        answers = {owners[turn]: self._take(self._links[owners[turn]]) for turn in ready}
        return {worker: answer for worker, answer in answers.items() if answer is not None}

    def last_active(self, worker: int) -> float:
        idle_s = self._ask(self._links[worker], "idle_s")  # Machines' clocks differ, so this is a duration.
        return -float("inf") if idle_s is None else time.monotonic() - float(idle_s)

    def interrupt(self, worker: int) -> tuple[int | None, str]:
        silence = None, "Its Ray actor does not answer: the node is cut off, or none has room for it. See `ray status`."
        return self._ask(self._links[worker], "interrupt") or silence

    def dismiss(self, grace_s: float) -> None:
        links = [link for link in self._links.values() if not link.is_lost]
        if links and self._ray.is_initialized():
            leaving = [link.actor.dismiss.remote(grace_s) for link in links]
            self._ray.wait(leaving, num_returns=len(leaving), timeout=grace_s)

    def stop(self, worker: int) -> None:
        if (link := self._links.get(worker)) is None:
            return
        link.turn = link.pid = None
        if not self._ray.is_initialized():
            del self._links[worker]
        elif link.is_lost:
            self._ray.kill(self._links.pop(worker).actor)
        else:
            link.actor.stop.remote()

    def pid(self, worker: int) -> int | None:
        link = self._links.get(worker)
        return None if link is None else link.pid

    def close(self) -> None:
        links, self._links = list(self._links.values()), {}
        if links and self._ray.is_initialized():
            try:
                closing = [link.actor.close.remote() for link in links]
                self._ray.wait(closing, num_returns=len(closing), timeout=_ANSWER_WAIT_S)
            finally:
                for link in links:
                    self._ray.kill(link.actor)

    def _take(self, link: _Link) -> Reply | Fault | None:
        try:
            link.pid, packed = self._ray.get(link.turn, timeout=_ANSWER_WAIT_S)
        except self._ray.exceptions.RayError as error:
            link.is_lost = True
            return Fault("death", None, "its Ray actor or the actor's node was lost", str(error))
        if packed is None:
            link.turn = link.actor.wait.remote()
            return None
        try:
            answer: Reply | Fault = pickle.loads(packed)
        except Exception as error:
            return Fault.from_error(error, None)
        return answer

    def _ask(self, link: _Link, method: str) -> Any:
        """``None`` if the actor does not answer."""
        try:
            if not link.is_lost:
                return self._ray.get(getattr(link.actor, method).remote(), timeout=_ANSWER_WAIT_S)
        except self._ray.exceptions.RayError:
            link.is_lost = True
        return None


class _Keeper:
    """The actor. If it dies, its launcher sees that and ends the worker."""

    def __init__(self, start_method: str | None) -> None:
        self._local = LocalTransport(start_method)
        self._is_busy = False
        self._answer: Reply | Fault | None = None

    def send(self, slots: range, request: bytes) -> tuple[int | None, bytes | None]:
        self._local.send(0, slots, pickle.loads(request))
        self._is_busy = True
        return self.wait()

    def wait(self) -> tuple[int | None, bytes | None]:
        self._listen(_TURN_S)
        answer, self._answer = self._answer, None
        return self._local.pid(0), None if answer is None else dumps(answer)

    def idle_s(self) -> float:
        self._listen(_TURN_S)  # A reply may have come while the trainer was not asking.
        return time.monotonic() - self._local.last_active(0) if self._is_busy else 0.0

    def interrupt(self) -> tuple[int | None, str]:
        return self._local.interrupt(0)

    def dismiss(self, grace_s: float) -> None:
        self._local.dismiss(grace_s)
        self.stop()

    def stop(self) -> None:
        self._local.stop(0)
        self._is_busy = False
        self._answer = None

    def close(self) -> None:
        self._local.close()

    def _listen(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while self._is_busy and (left_s := deadline - time.monotonic()) > 0:
            self._answer = self._local.receive([0], left_s).get(0)
            self._is_busy = self._answer is None
