"""The bar store at scale: time and peak memory of a build, at a size and a tenth of it; opening; shared pages.

    python benchmarks/store.py [--instruments 100] [--days 250] [--files-by day|instrument]

``--instruments 1000`` is 100 million bars, and needs about 15 GB in the temporary folder. A file for each day is the
harder case, as every instrument is then spread over all the files. Linux only.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.parquet
from generated_bars import BARS_A_DAY, bar_tables

WORKERS, PATIENCE_S = 8, 300
# The process reads its own peak, since the one that wait4 gives starts from its parent's.
BUILD = """
import atexit, pathlib, sys
from gym_exec.cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
main()
"""


def build(folder, n_instruments, n_days, by_day):
    """Wall seconds, CPU seconds and peak bytes of ``gym-exec data build``."""
    (folder / "bars").mkdir(parents=True)
    for number, table in enumerate(bar_tables(n_instruments, n_days, by_day=by_day)):
        pyarrow.parquet.write_table(table, folder / "bars" / f"{number:05}.parquet")
    command = [sys.executable, "-c", BUILD, "data", "build", "bars", "--out", "store", "--no-progress"]
    start, before = time.perf_counter(), sum(os.times()[2:4])
    output = subprocess.check_output(command, cwd=folder, text=True)
    figures = time.perf_counter() - start, sum(os.times()[2:4]) - before, 1024 * int(output.split()[-1])
    print(
        f"{n_instruments * n_days * BARS_A_DAY:>12,} bars: built in {figures[0]:.1f} s ({figures[1]:.1f} s of CPU), "
        f"peak memory {figures[2] / 1e9:.2f} GB"
    )
    return figures


def worker(env, everyone, results):
    """Take the env as a vector env's worker does, read every bar, and report memory while all the others hold it."""
    before = psutil.Process().memory_full_info().uss
    for matrix in env.unwrapped._episodes.problem.market.columns.values():
        matrix.max()
    everyone.wait(PATIENCE_S)
    maps = [entry for entry in psutil.Process().memory_maps() if entry.path.endswith(".bin")]
    private = psutil.Process().memory_full_info().uss
    results.put((sum(entry.rss for entry in maps), sum(entry.pss for entry in maps), private, private - before))
    everyone.wait(PATIENCE_S)


def open_and_share(store):
    import gymnasium as gym

    from gym_exec.market.bars.store import open_bar_store

    start = time.perf_counter()
    open_bar_store(store)
    print(f"The store opens in {time.perf_counter() - start:.3f} s")
    gym.make("ExecOrder-v0").reset()  # imports and compiled code are not the store's cost
    start = time.perf_counter()
    env = gym.make("ExecOrder-v0", bars=store)
    env.reset()
    print(f"An env on it is made and reset in {time.perf_counter() - start:.3f} s")

    context = multiprocessing.get_context("spawn")
    everyone, results = context.Barrier(WORKERS), context.Queue()
    workers = [context.Process(target=worker, args=(env, everyone, results), daemon=True) for _ in range(WORKERS)]
    for process in workers:
        process.start()
    mapped, held, private, grown = map(sum, zip(*(results.get(timeout=PATIENCE_S) for _ in workers), strict=True))
    for process in workers:
        process.join(PATIENCE_S)
    size = sum(file.stat().st_size for file in store.iterdir())
    print(
        f"{WORKERS} workers read all of the {size / 1e9:.2f} GB store: they map {mapped / 1e9:.2f} GB and hold "
        f"{held / 1e9:.2f} GB, {held / size:.2f} copies. Each has {private / WORKERS / 1e6:.0f} MB of its own, "
        f"{grown / WORKERS / 1e6:+.0f} MB from reading."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--instruments", type=int, default=100)
    parser.add_argument("--days", type=int, default=250)
    parser.add_argument("--files-by", choices=["day", "instrument"], default="day")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (
            build(Path(scratch) / name, n_instruments, arguments.days, arguments.files_by == "day")
            for name, n_instruments in [("small", arguments.instruments // 10), ("large", arguments.instruments)]
        )
        wall, cpu, memory = (after / before for before, after in zip(small, large, strict=True))
        print(f"At 10 times the size: {wall:.1f}x the time, {cpu:.1f}x the CPU, {memory:.1f}x the memory")
        open_and_share(Path(scratch) / "large" / "store")


if __name__ == "__main__":
    main()
