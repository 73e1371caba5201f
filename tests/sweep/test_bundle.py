"""Files on their way to a node, with a list in the place of Ray's store."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from gym_exec.experiments.sweep import cluster
from gym_exec.experiments.sweep.config import read_sweep
from gym_exec.experiments.sweep.plan import Inputs
from gym_exec.market.read.files import instrument_in_path
from tests.experiments_folder.support import write_files


@pytest.mark.parametrize("chunk_bytes", [1, 5, 1000])
def test_files_arrive_whole_and_once(tmp_path, monkeypatch, chunk_bytes):
    files = {"bars/A.csv": "12345", "bars/B.csv": "", "bars/C.txt": "left", "sim/run": "#!/bin/sh\necho ran"}
    text = "env: {bars: 'bars/*.csv', calendar: XNYS}\nsweep: {files: [sim]}"
    home = write_files(tmp_path / "home", files | {"a.yaml": text})
    (home / "sim" / "run").chmod(0o555)
    monkeypatch.chdir(home)
    monkeypatch.setattr(cluster, "_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sweep, fetched = read_sweep(home / "a.yaml", {}), []
    sent = cluster.pack(Inputs(sweep, home / "out"), lambda chunk: chunk)
    copy = cluster.NodeCopy(sent, "node")
    for _ in range(2):
        copy.unpack_once(lambda chunk: fetched.append(chunk) or chunk)
    assert fetched == sent.chunks
    assert max(sum(len(piece.content) for piece in chunk) for chunk in fetched) <= chunk_bytes

    there = copy.working_folder
    assert {file.name: file.read_text() for file in (there / "bars").iterdir()} == {"A.csv": "12345", "B.csv": ""}
    assert subprocess.check_output(["sim/run"], cwd=there) == b"ran\n"
    values = {"bars": str(home / "bars/*.csv"), "command": [str(home / "sim/run"), "/bin/sh", "sim/run"], "n": 1}
    moved = {"bars": str(there / "bars/*.csv"), "command": [str(there / "sim/run"), "/bin/sh", "sim/run"], "n": 1}
    assert copy.to_node(values) == moved
    copy.delete()
    assert list(tmp_path.iterdir()) == [home]


def test_a_nodes_own_folders_never_name_an_instrument():
    for path in map(Path, ("/bars.csv", "/data/bars.csv")):
        assert instrument_in_path(cluster._under(Path("/tmp/node/files"), path), 2024) == "bars"


def test_a_book_store_travels_whole(tmp_path):
    store = {"store/book-store.json": "{}", "store/stretches.bin": "0", "store/events.bin": "0"}
    write_files(tmp_path, store | {"a.yaml": "env: {name: ExecBook-v0, book: store}"})
    inputs = Inputs(read_sweep(tmp_path / "a.yaml", {}), tmp_path / "out")
    assert inputs.files == sorted(tmp_path / name for name in store)
