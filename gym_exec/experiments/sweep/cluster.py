"""Trials on a Ray cluster. Each task hands its trial to the same kind of worker that a local sweep uses."""

import itertools
import sys
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gym_exec
from gym_exec._json import Json
from gym_exec._ray import connect
from gym_exec.errors import UsageError
from gym_exec.experiments.config.schema import parse_config
from gym_exec.experiments.sweep.bundle import Bundle, pack
from gym_exec.experiments.sweep.inputs import Inputs
from gym_exec.experiments.sweep.plan import Trial
from gym_exec.experiments.sweep.worker import Result, Worker

_RETRIES_AFTER_A_LOSS = 5
_WAIT_FOR_NODES_S = 600.0
_WAIT_FOR_CLEANING_S = 15.0

_workers: dict[str, Worker] = {}  # in one of Ray's processes, by the bundle's name


def run_on_ray(
    trials: Sequence[Trial], timeout_s: float, most_at_a_time: int | None, address: str, inputs: Inputs
) -> Generator[tuple[Trial, Result]]:
    """Yields each trial as it ends. Ray runs again those that a lost node had."""
    ray = connect(address)
    bundle = pack(inputs, ray.put)
    task = ray.remote(max_retries=_RETRIES_AFTER_A_LOSS)(_run_on_node)
    shared, queued = ray.put(bundle), iter(trials)
    running: dict[Any, Trial] = {}
    try:
        while True:
            for trial in itertools.islice(queued, (most_at_a_time or len(trials)) - len(running)):
                sized = task.options(num_cpus=trial.config.threads)
                running[sized.remote(trial.config.as_json(), timeout_s, shared, gym_exec.__version__)] = trial
            if not running:
                return
            done = _wait_for_one(ray, running, timeout_s)
            try:
                result = ray.get(done)
            except ray.exceptions.RayError as error:
                reason = str(getattr(error, "cause", error)).strip().partition("\n")[0]
                result = Result(error=f"Ray could not run it: {reason}", log=str(error).encode(errors="replace"))
            yield running.pop(done), result
    finally:
        with suppress(ray.exceptions.RayError):
            for unfinished in running:
                ray.cancel(unfinished, force=True)
            _clean_nodes(ray, bundle)


def _wait_for_one(ray: Any, running: dict[Any, Trial], timeout_s: float) -> Any:
    cpus = min(trial.config.threads for trial in running.values())
    began = had_room_at = time.monotonic()
    said = False
    while not (done := ray.wait(list(running), timeout=1.0)[0]):
        now = time.monotonic()
        if any(node["Alive"] and node["Resources"].get("CPU", 0) >= cpus for node in ray.nodes()):
            had_room_at = now
        elif not said:
            said = True
            print(f"Waiting for a node with CPUs to join the cluster (a trial takes {cpus}).", file=sys.stderr)
        if now - had_room_at > _WAIT_FOR_NODES_S or now - began > 2 * timeout_s + _WAIT_FOR_NODES_S:
            raise UsageError(
                f"The Ray cluster has had no room for a trial for {(now - began) / 60:.0f} minutes. See `ray status`. "
                "The finished trials are kept, and the same command goes on from there."
            )
    return done[0]


def _clean_nodes(ray: Any, bundle: Bundle) -> None:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_retries=0)(_clean_node)
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    pinned = [task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)) for node in nodes]
    if cleaning := [task.remote(replace(bundle, chunks=())) for task in pinned]:
        ray.wait(cleaning, num_returns=len(cleaning), timeout=_WAIT_FOR_CLEANING_S)


def _run_on_node(values: Json, timeout_s: float, bundle: Bundle, version: str) -> Result:
    import ray

    if version != gym_exec.__version__:
        return Result(error=f"A node has gym-exec {gym_exec.__version__}. Install {version} on every node.")
    copy = bundle.on_node(ray.get_runtime_context().get_node_id())
    copy.unpack_once(ray.get)
    if bundle.name not in _workers:
        _workers[bundle.name] = Worker(copy.folder, copy.working_folder)
    result = _workers[bundle.name].run(parse_config(copy.to_node(values)), timeout_s)
    return copy.as_at_home(result)


def _clean_node(bundle: Bundle) -> None:
    import ray

    bundle.on_node(ray.get_runtime_context().get_node_id()).delete()
