"""What becomes of a trial whose process dies or hangs, and of a process whose sweep dies."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.sweep.worker import Worker
from tests.experiments_folder.support import write_files
from tests.sweep.support import is_gone, wait_for, write_project


def next_worker(parent, seen):
    def find():
        for child in psutil.Process(parent).children():
            if child not in seen and not is_gone(child) and "sweep.worker import main" in " ".join(child.cmdline()):
                return child
        return None

    seen.append(wait_for(find))
    return seen[-1]


def test_a_trial_whose_process_dies_is_tried_once_more(tmp_path):
    worker, seen = Worker(tmp_path), []
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(worker.run, RunConfig(), 600)
        for number in (signal.SIGKILL, signal.SIGSEGV):
            next_worker(None, seen).send_signal(number)
    assert running.result().error == "Its process exited, killed by SIGSEGV (status -11), in each of 2 tries."
    assert not list(tmp_path.iterdir())


def test_a_trial_that_overruns_is_ended(cli, tmp_path):
    write_files(tmp_path, {"a.yaml": "env: CartPole-v1\nsweep: {seeds: 2, trial_timeout_s: 0.05}"})
    status, text = cli("sweep", "a.yaml", "--workers=1")
    assert (status, text.count("FAILED")) == (2, 2)
    assert "Error: Every trial failed. It did not finish within sweep.trial_timeout_s=0.05." in text


def test_a_worker_does_not_outlive_a_killed_sweep(tmp_path):
    code = "from gym_exec.experiments.sweep.worker import *; Worker(Path()).run(RunConfig(steps=10**9), 600)"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as owner:
        worker = next_worker(owner.pid, [])
        wait_for(lambda: any(file.path.endswith("log") for file in worker.open_files()))  # the trial has begun
        owner.kill()
    wait_for(lambda: is_gone(worker))


@pytest.mark.parametrize("changed", ["bars/SYN00.csv", "algorithms/touchy.py"])
def test_a_sweep_stops_if_its_files_change_under_it(cli, tmp_path, changed):
    config = write_project(tmp_path)
    write_files(tmp_path, {"envs/edit.py": f"open({str(tmp_path / changed)!r}, 'a').write('\\n')"})
    status, text = cli("sweep", config, "--set=sweep.trial_timeout_s=0.05")
    assert status == 2
    assert f"{tmp_path / changed} has changed" in text
