"""A small sweep on bars in a file, with parts from its own folder."""

import signal
import subprocess
import time
from contextlib import suppress
from functools import partial

import psutil

from gym_exec.market.bars.synthetic import as_rows, synthetic_market
from tests.experiments_folder.support import GYM_EXEC, write_files

TABLES = ("orders.csv", "summary.csv", "trials.csv", "windows.csv")

PROJECT = {
    "sweep.yaml": """
        experiment: .
        env: {bars: bars, bars_per_step: 130}
        algorithm: {name: touchy, n_steps: 16, batch_size: 64, n_epochs: 2}
        baselines: [twap, vwap]
        n_envs: 4
        steps: 128
        snapshots: 2
        sweep:
          seeds: 2
          settings:
            algorithm.learning_rate: [0.001, 0.02]
          windows: {train: 5, valid: 2, test: 3}
    """,
    "algorithms/touchy.py": """
        from gym_exec.experiments import register_algorithm

        @register_algorithm("touchy")
        def touchy():
            from stable_baselines3 import PPO

            class Touchy(PPO):
                def train(self):
                    print("running from", __file__)
                    if self.learning_rate == 0.5:
                        raise RuntimeError("<b>too fast</b>")
                    super().train()

            return Touchy
    """,
}


def write_project(folder):
    """Two instruments, named by their files alone, with orders on 13 dates: two windows."""
    write_files(folder, PROJECT)
    (folder / "bars").mkdir()
    for name, rows in as_rows(synthetic_market("synthetic"), 2, 14).groupby("instrument"):
        rows.drop(columns="instrument").to_csv(folder / "bars" / f"{name}.csv", index=False)
    return folder / "sweep.yaml"


def start_sweep(config, out, *options):
    command = [*GYM_EXEC, "sweep", config, "--out", out, *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits it ignored
    return subprocess.Popen(command, text=True, start_new_session=True, preexec_fn=hear_ctrl_c, **pipes)


def read_until(process, text):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text in line:
            return "".join(lines)
    raise AssertionError(f"It ended without saying {text!r}:\n{''.join(lines)}")


def wait_for(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.05)
    return found


def processes_of(node):
    """A Ray node's raylet and all that it has started."""
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    return [raylet, *raylet.children(recursive=True)]


def kill_node(cluster, node):
    """All at once and with no warning, as when a machine loses power."""
    for process in processes_of(node):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    cluster.remove_node(node, allow_graceful=False)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
