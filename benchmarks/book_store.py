"""The peak memory and the time of ``gym-exec data build`` on many order-book events.

    python benchmarks/book_store.py [--events 100e6] [--days 20] [--folder PLACE]

The events are the built-in book's five levels, repeated with new times. Building needs about 200 bytes of free disk for
each event, and the store keeps 112 of them. Linux and macOS only.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np


def write_events(folder, n_events, n_days):
    import pyarrow as pa
    import pyarrow.parquet

    import gym_exec

    table = pa.Table.from_pandas(gym_exec.read_book("synthetic").query("instrument == 'BOOK_A'"), preserve_index=False)
    per_day = n_events // n_days
    for day in range(n_days):
        opens = np.datetime64("2024-01-01T09:30", "us") + np.timedelta64(day, "D")
        with pyarrow.parquet.ParquetWriter(folder / f"{day:04}.parquet", table.schema, compression="zstd") as writer:
            for first in range(0, per_day, len(table)):
                rows = np.arange(first, min(first + len(table), per_day))
                times = pa.array(opens + (rows * (23_400e6 / per_day)).astype("m8[us]"))
                writer.write_table(table.slice(0, len(rows)).set_column(1, "datetime", times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=float, default=100e6)
    parser.add_argument("--days", type=int, default=20)
    parser.add_argument("--folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        source, store = Path(scratch, "events"), Path(scratch, "store")
        source.mkdir()
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_events, source, int(arguments.events), arguments.days).result()
            # The writer is not reaped until the pool closes, so the children's usage below is the builder's alone.
            command = [sys.executable, "-c", "from gym_exec.cli import main; main()", "data", "build", source]
            started = time.perf_counter()
            subprocess.run([*command, "--out", store, "--no-progress"], check=True)
            seconds, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        size = sum(file.stat().st_size for file in store.iterdir())
        print(f"Peak memory {peak / 1e9:.2f} GB, for a store of {size / 1e9:.1f} GB.")
        print(f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, and {seconds:.0f} s on the clock.")


if __name__ == "__main__":
    main()
