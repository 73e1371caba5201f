"""``read_bars`` against ``pandas.read_csv`` with date parsing, on a clean CSV.

    python benchmarks/read_csv.py [--rows 5000000]

The readers take turns. ``read_bars`` also checks and sorts the rows. All of them may use several threads (pandas'
default engine does so in recent versions), so CPU time is shown as well.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
from generated_bars import BARS_A_DAY, bar_tables

import gym_exec

DAYS = 125
OURS, PANDAS = "gym_exec.read_bars", "pandas.read_csv"
READERS = {
    OURS: gym_exec.read_bars,
    PANDAS: lambda path: pd.read_csv(path, parse_dates=["datetime"]),
    "pandas.read_csv, pyarrow engine": lambda path: pd.read_csv(path, parse_dates=["datetime"], engine="pyarrow"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    table = pyarrow.concat_tables(bar_tables(max(1, arguments.rows // (DAYS * BARS_A_DAY)), DAYS, by_day=False))
    seconds = {name: [] for name in READERS}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "bars.csv"
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none"))
        print(f"{len(table):,} rows, {path.stat().st_size / 1e6:,.0f} MB")
        for _ in range(arguments.rounds):
            for name, read in READERS.items():
                start, start_cpu = time.perf_counter(), time.process_time()
                bars = read(path)
                seconds[name].append((time.perf_counter() - start, time.process_time() - start_cpu))
                assert bars["volume"].sum() == table["volume"].to_numpy().sum()
                assert bars["datetime"].dtype.kind == "M"
    medians = {name: np.median(times, axis=0) for name, times in seconds.items()}
    for name, (wall, cpu) in medians.items():
        print(f"{name:<32} {wall:6.2f} s {cpu:6.2f} s of CPU")
    wall, cpu = medians[OURS] / medians[PANDAS]
    print(f"Against pandas {pd.__version__}: {wall:.2f}x the time, {cpu:.2f}x the CPU")


if __name__ == "__main__":
    main()
