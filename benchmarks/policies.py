"""Every learned policy and baseline on the test split of one set of bars, over several seeds.

    python benchmarks/policies.py BARS [--calendar XNYS] --out FOLDER

Each run is a `gym-exec train` with the flags in SETUPS. Finished runs in FOLDER are reused. Intervals cover both dates
and seeds.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from gym_exec.evaluation.summary import differences_table, summarise

ALL_BASELINES = ["--set", "baselines=twap,vwap,pov,almgren_chriss,best_fixed,adaptive_vwap,hindsight"]
# By how often they decide, then by name: the number of seeds, and the flags.
SETUPS = {
    "every 30 bars": {
        "ppo": (3, []),
        "sac": (3, ["--algo", "sac"]),
        "opd": (3, ["--algo", "opd"]),
        "opd, no teacher": (3, ["--algo", "opd", "--set", "algorithm.distill_coef=0"]),
    },
    "every bar": {"preset adaptive": (5, ["--preset", "adaptive"])},
}


def orders_of(run, flags):
    clock = run.with_suffix(".seconds")
    if not clock.exists():
        started = time.monotonic()
        command = [
            Path(sys.executable).with_name("gym-exec"),
            "train",
            *flags,
            *ALL_BASELINES,
            "--resume",
            "--out",
            run,
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        clock.write_text(f"{time.monotonic() - started:.0f}")
    orders = pd.read_csv(run / "orders.csv")
    row = pd.read_csv(run / "summary.csv", index_col="policy").loc["agent"]
    against = ", ".join(
        f"{row[f'vs_{other}_bps']:+.2f} ({row[f'vs_{other}_verdict']}) on {other}"
        for other in ("twap", "vwap", "best_fixed")
    )
    print(f"{run.name}: {clock.read_text()} s, {row['cost_bps']:.2f} bps; {against}", flush=True)
    return orders


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bars")
    parser.add_argument("--calendar")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    data = ["--bars", arguments.bars, *(["--calendar", arguments.calendar] if arguments.calendar else [])]
    for frequency, setups in SETUPS.items():
        agents = []
        for name, (n_seeds, flags) in setups.items():
            for seed in range(n_seeds):
                run = arguments.out / f"{name.replace(',', '').replace(' ', '-')}-{seed}"
                orders = orders_of(run, [*data, *flags, "--seed", str(seed)])
                agents.append(orders[orders["policy"] == "agent"].assign(policy=name, seed=seed))
        summary = summarise(pd.concat([*agents, orders[orders["policy"] != "agent"].assign(seed=0)]))
        table = summary[["cost_bps", "unfilled_bps"]].round(2).join(differences_table(summary))
        print(f"\nA decision {frequency}: {summary['orders'].iloc[0]} orders on {summary['dates'].iloc[0]} dates")
        print(table.to_string(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
