"""Trials on a Ray cluster. A node gets a copy of their files, and the same kind of worker as a local sweep."""

import itertools
import secrets
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

import gym_exec
from gym_exec._atomic import atomic_path
from gym_exec._json import Json
from gym_exec._ray import connect
from gym_exec.errors import UsageError
from gym_exec.experiments.config.files import as_yaml, from_yaml
from gym_exec.experiments.config.schema import parse_config
from gym_exec.experiments.sweep.plan import Inputs, Trial
from gym_exec.experiments.sweep.worker import Result, Worker

_CHUNK_BYTES = 32 << 20
_UNPACK_TIMEOUT_S = 3600
# Readers look for an instrument or a date in a file's nearest folders, and must not come upon ours.
_PADDING = Path("_", "_", "_", "_")
_RETRIES_AFTER_A_LOSS = 5
_WAIT_FOR_NODES_S = 600.0
_WAIT_FOR_CLEANING_S = 15.0

_workers: dict[str, Worker] = {}  # in one of Ray's processes, by the bundle's name


class Piece(NamedTuple):
    file: Path
    mode: int
    content: bytes


@dataclass(frozen=True)
class Bundle:
    name: str
    paths: Sequence[str]  # as configs give them
    working_folder: Path
    chunks: Sequence[Any]  # a reference to each list of pieces


def pack(inputs: Inputs, put: Callable[[list[Piece]], Any]) -> Bundle:
    """Holds one chunk in memory at a time. ``put`` stores it, and returns what will fetch it."""
    chunks = [put(chunk) for chunk in _chunks(inputs.files)]
    if changed := inputs.changed_file():
        raise UsageError(f"{changed} changed while the sweep was starting. Run the same command again.")
    return Bundle(secrets.token_hex(8), inputs.paths, Path.cwd(), chunks)


def _chunks(files: Sequence[Path]) -> Iterator[list[Piece]]:
    chunk: list[Piece] = []
    room = _CHUNK_BYTES
    for file in files:
        with file.open("rb") as handle:
            while True:
                chunk.append(Piece(file, file.stat().st_mode, handle.read(room)))
                room -= len(chunk[-1].content)
                if room > 0:  # so the file has ended
                    break
                yield chunk
                chunk, room = [], _CHUNK_BYTES
    yield chunk


class NodeCopy:
    """Files keep their whole paths, under one folder, so their names and their places among one another hold."""

    def __init__(self, bundle: Bundle, node: str) -> None:
        self.folder = Path(tempfile.gettempdir(), f"gym-exec-{bundle.name}-{node[:8]}")
        self._bundle, self._files = bundle, self.folder / "files"
        self.working_folder = _under(self._files, bundle.working_folder)

    def unpack_once(self, get: Callable[[Any], list[Piece]]) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(self.folder / "lock", timeout=_UNPACK_TIMEOUT_S):
            if self._files.exists():
                return
            with atomic_path(self._files) as partial:
                _under(partial, self._bundle.working_folder).mkdir(parents=True)
                for piece in (piece for chunk in self._bundle.chunks for piece in get(chunk)):
                    file = _under(partial, piece.file)
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with file.open("ab") as handle:
                        handle.write(piece.content)
                    file.chmod(piece.mode & 0o777 | 0o600)  # a simulator stays executable

    def to_node(self, values: Any) -> Any:
        """A config's values, with each path of a file that came along leading to its copy."""

        def moved(text: str) -> str:
            is_sent = any(Path(text).is_relative_to(path) for path in self._bundle.paths)
            copy = _under(self._files, Path(text))
            return str(copy) if is_sent and (text in self._bundle.paths or copy.exists()) else text

        return _map_text(values, moved)

    def as_at_home(self, result: Result) -> Result:
        """With the user's own paths in its config and its error, so that the run can be evaluated where it is kept."""

        def restored(text: str) -> str:
            return text.replace(str(self._files / _PADDING), "")

        if result.error is not None:
            return replace(result, error=restored(result.error))
        config = as_yaml(_map_text(from_yaml(result.files["config.yaml"].decode()), restored))
        return replace(result, files=result.files | {"config.yaml": config.encode()})

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def _under(folder: Path, path: Path) -> Path:
    return folder / _PADDING / path.relative_to(path.anchor)


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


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
    copy = NodeCopy(bundle, ray.get_runtime_context().get_node_id())
    copy.unpack_once(ray.get)
    if bundle.name not in _workers:
        _workers[bundle.name] = Worker(copy.folder, copy.working_folder)
    result = _workers[bundle.name].run(parse_config(copy.to_node(values)), timeout_s)
    return copy.as_at_home(result)


def _clean_node(bundle: Bundle) -> None:
    import ray

    NodeCopy(bundle, ray.get_runtime_context().get_node_id()).delete()
