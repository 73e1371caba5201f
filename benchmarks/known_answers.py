"""A learner on the markets whose answer is known.

    python benchmarks/known_answers.py [--algo pathwise]

Each null run gets a random walk of its own as well as its own seed, so that the runs are independent trials.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from gym_exec.evaluation.compare import Comparison
from gym_exec.execution import almgren_chriss, obizhaeva_wang, signal_value_bps
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.experiments.config.defaults import preset
from gym_exec.experiments.config.schema import RunConfig
from gym_exec.experiments.training.run import train

SEEDS, NULL_RUNS = 3, 20
ORDER = {"size": 0.05, "volatility": 0.02}
OPTIMA = {
    "almgren_chriss": almgren_chriss(n_bars=13, **ORDER, impact_coef=0.5, risk_aversion=0.002),
    "obizhaeva_wang": obizhaeva_wang(n_bars=26, **ORDER, impact_coef=0.5, impact_half_life_bars=8),
}


def summary_of(algorithm, name, seed, **changes):
    changes |= {"algorithm.name": algorithm, "seed": seed, "baselines": ["twap", "best_rule"], "snapshots": 5}
    with tempfile.TemporaryDirectory() as folder:
        trained = train(
            RunConfig().updated(preset(name) | changes), Path(folder), show_progress=False, with_report=False
        )
    return Comparison(trained.outcome.rows, ExecOrderProblem).summary


def write_random_walk(path, seed, n_instruments=5, n_days=100, n_bars=390):
    stamps = (
        pd.bdate_range("2024-01-02", periods=n_days).to_numpy()[:, None] + (570 + np.arange(n_bars)).astype("m8[m]")
    ).ravel()
    moves = np.random.default_rng(seed).normal(0, 0.02 / n_bars**0.5, (n_instruments, len(stamps)))
    close = 100 * (1 + moves).cumprod(axis=1)
    names = np.repeat([f"S{index}" for index in range(n_instruments)], len(stamps))
    pd.DataFrame(
        {"instrument": names, "datetime": np.tile(stamps, n_instruments), "close": close.ravel(), "volume": 1e4}
    ).to_parquet(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--algo", default="ppo")
    algorithm = parser.parse_args().algo
    for name, optimum in OPTIMA.items():
        excess = [
            summary_of(algorithm, name, seed)["objective_bps"] / optimum.objective_bps - 1 for seed in range(SEEDS)
        ]
        found = ", ".join(f"{each['agent']:.3%}" for each in excess)
        print(f"{name}: {found} over the optimum; TWAP {excess[0]['twap']:.1%}", flush=True)

    value = signal_value_bps(n_steps=13, **ORDER, impact_coef=5, drift_bps=100)
    shares = (-summary_of(algorithm, "signal", seed).loc["agent", "vs_twap_bps"] / value for seed in range(SEEDS))
    print(f"signal: captures {', '.join(f'{share:.0%}' for share in shares)} of {value:.2f} bps", flush=True)

    wins = dict.fromkeys(("twap", "best_rule"), 0)
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(NULL_RUNS):
            write_random_walk(path := Path(folder) / f"{seed}.parquet", seed)
            row = summary_of(algorithm, "null", seed, **{"env.bars": str(path)}).loc["agent"]
            for other in wins:
                wins[other] += row[f"vs_{other}_verdict"] == "cheaper"
    print(f"null: wins claimed in {NULL_RUNS} runs: {wins}")


if __name__ == "__main__":
    main()
