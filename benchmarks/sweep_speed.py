"""How much faster a local sweep is on two cores than on one. Linux only.

    python benchmarks/sweep_speed.py [STEPS]

Times the whole command, start-up and report included, held to one core and then to two. Both must give the same
tables. It needs two cores that nothing else is using. Start-up and the report are a fixed cost, so longer trials come
nearer to twice as fast.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONFIG = """
steps: {steps}
sweep:
  seeds: 2
  windows: {{train: 60, valid: 20, test: 20}}
"""


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def sweep(folder, steps, cores):
    """Seconds taken, seconds of CPU, and the joined orders."""
    config, out = folder / "sweep.yaml", folder / f"{steps}-{len(cores)}"
    config.write_text(CONFIG.format(steps=steps))
    command = [sys.executable, "-c", "from gym_exec.cli import main; main()", "sweep", config, "--out", out]
    began, cpu_before = time.perf_counter(), cpu_seconds()
    subprocess.run(command, check=True, capture_output=True, preexec_fn=lambda: os.sched_setaffinity(0, cores))
    return time.perf_counter() - began, cpu_seconds() - cpu_before, (out / "orders.csv").read_bytes()


def main(steps):
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    print(f"4 trials of {steps:,} steps (2 windows, 2 seeds)")
    with tempfile.TemporaryDirectory() as folder:
        sweep(Path(folder), 1, cores)  # so that neither side pays for compiling the kernel or for a cold disk
        one, two = (sweep(Path(folder), steps, cores[:count]) for count in (1, 2))
    for label, (seconds, cpu, _) in (("one core", one), ("two cores", two)):
        print(f"  {label:<10} {seconds:6.1f} s, with {cpu:6.1f} s of CPU")
    if one[2] != two[2]:
        sys.exit("The two sweeps gave different results.")
    if one[1] < 0.9 * one[0]:
        print("  Something else was using the cores, so this ratio says little.")
    ratio = one[0] / two[0]
    print(f"  {ratio:.2f}x as fast, with the same results")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 700_000)
