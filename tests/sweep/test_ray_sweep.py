"""A sweep on a real Ray cluster."""

import socket

import pytest

from gym_exec.experiments.training.run_folder import RunFolder
from tests.experiments_folder.support import write_files
from tests.sweep.support import TABLES, kill_node, read_until, start_sweep, wait_for, write_project

pytestmark = pytest.mark.ray

# Once half of the good trials are in, holds the rest at a gate, so that a node is sure to die in the middle of one.
GATED = """
    import os, pathlib, time
    from gym_exec.experiments import register_algorithm
    from touchy import touchy

    @register_algorithm("gated")
    def gated():
        class Gated(touchy()):
            def train(self):
                gate = pathlib.Path({gate!r})
                if gate.exists() and len(list(gate.parent.glob("ray/trials/seed*"))) >= 4:
                    (gate / str(os.getpid())).touch()
                    while gate.exists():
                        time.sleep(0.1)
                super().train()

        return Gated
"""


def test_gives_the_local_numbers_with_no_shared_disk_though_a_node_is_killed(cluster, tmp_path):
    project = tmp_path / "project"
    config, gate = write_project(project), tmp_path / "gate"
    write_files(project, {"algorithms/gated.py": GATED.format(gate=str(gate))})
    options = ["--set=sweep.settings={'algorithm.learning_rate': [0.001, 0.02, 0.5]}"]
    options += ["--set=algorithm.name=gated"]
    with start_sweep(config, tmp_path / "local", *options) as local:
        text = local.communicate()[0]
    assert local.returncode == 1, text

    with start_sweep(config, tmp_path / "ray", "--ray", cluster.address, *options) as sweep:
        try:
            read_until(sweep, "Waiting for a node")
            project.rename(tmp_path / "out of reach")
            gate.mkdir()
            doomed = cluster.join()
            wait_for(lambda: len(list(gate.iterdir())) == 1, 300)
            cluster.join()
            wait_for(lambda: len(list(gate.iterdir())) == 2, 300)
            copies = {copy.name.rpartition("-")[2]: copy for copy in cluster.scratch.glob("gym-exec-*")}
            assert len(copies) == 2
            kill_node(cluster, doomed)
            gate.rename(tmp_path / "open")
            text = sweep.communicate()[0]
        finally:
            sweep.kill()
    assert sweep.returncode == 1, text
    for name in TABLES:
        assert (tmp_path / "ray" / name).read_bytes() == (tmp_path / "local" / name).read_bytes(), text
    assert list(cluster.scratch.glob("gym-exec-*")) == [copies[doomed.node_id[:8]]]

    trials = list((tmp_path / "ray" / "trials").iterdir())
    ran_on = {node for trial in trials for node, copy in copies.items() if str(copy) in (trial / "log.txt").read_text()}
    assert ran_on == copies.keys()
    for trial in trials:
        assert RunFolder(trial).config() == RunFolder(tmp_path / "local" / "trials" / trial.name).config()


def test_never_starts_a_cluster_of_its_own(cli, tmp_path, monkeypatch):
    ray = pytest.importorskip("ray")
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))  # where `auto` looks
    write_files(tmp_path, {"a.yaml": "env: CartPole-v1"})
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address, message in (
            ("local", "A Ray address is HOST:PORT"),
            ("", "A Ray address is HOST:PORT"),
            ("auto", "Cannot join a Ray cluster at auto"),
            (f"127.0.0.1:{deaf.getsockname()[1]}", "Connection refused"),
        ):
            status, text = cli("sweep", "a.yaml", f"--ray={address}")
            assert (status, message in text, ray.is_initialized()) == (2, True, False), text
