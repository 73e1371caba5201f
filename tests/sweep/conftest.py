import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.experiments_folder.support import cli, forget_experiments  # noqa: F401

_REPOSITORY = Path(__file__).parents[2]


def _why_ray_may_not_start():
    is_cut_off = [name for _, name in socket.if_nameindex()] == ["lo"]
    is_quiet = os.environ.get("RAY_USAGE_STATS_ENABLED") == "0" and (Path.home() / "ray_bootstrap_config.yaml").exists()
    if is_cut_off and is_quiet:
        return None
    trial = subprocess.run([_REPOSITORY / "tools" / "loopback-only", "true"], capture_output=True, text=True)
    if trial.returncode:
        return f"a network namespace is refused here, so Ray may not start: {trial.stderr.strip()}"
    return "Ray may start only under tools/loopback-only; run `make test-ray`"


@pytest.fixture(autouse=True)
def _keep_ray_on_loopback(request):
    if request.node.get_closest_marker("ray") and (reason := _why_ray_may_not_start()):
        pytest.skip(reason)


@pytest.fixture
def cluster(_keep_ray_on_loopback, request, monkeypatch):
    """A head that runs no work. ``cluster.join()`` adds a node, and ``cluster.scratch`` is the nodes' own disk."""
    assert request.node.get_closest_marker("ray"), "Mark the test `ray`, so that it runs on loopback only."
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    options = {"num_gpus": 0, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:  # pytest's own paths are too long for a socket
        monkeypatch.setenv("TMPDIR", scratch)
        monkeypatch.setenv("PYTHONPATH", str(_REPOSITORY))
        cluster = Cluster(head_node_args={"num_cpus": 0, "include_dashboard": False, **options}, initialize_head=True)
        cluster.scratch = Path(scratch)
        cluster.join = lambda **more: cluster.add_node(num_cpus=1, **options, **more)
        try:
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
