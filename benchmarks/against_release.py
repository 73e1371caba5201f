"""The speed of ExecOrder-v0 against another checkout, such as the last release.

    git worktree add /tmp/released COMMIT
    python benchmarks/against_release.py /tmp/released

Each checkout runs in a process of its own, and the two take turns. Rates are steps for each second of CPU, on one
thread, with resets included and the env's caches warm. Actions are as a young PPO policy's are.
The demo and the first step on an empty cache are timed as whole processes.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

ROUNDS, ROUND_S, BATCH = 7, 0.4, 1024
FOLLOWING = {"slicing": "participation", "action": "pace", "bars_per_step": 5}
EVERY_BAR = {"bars_per_step": 1, "observations": ["volume", "market", "clock", "volatility"]}
SHARES_FIXED = {"slicing": "profile", "action": "pace", "bars_per_step": 30, "impact": "sqrt", "unfilled_coef": 1.0}
SHARES_FIXED |= {"auction": "merged", "spread_bps": 0, "lot_size": None, "price_limit": None}
CASES = {
    "1,024 envs, participation": (BATCH, FOLLOWING),
    "1,024 envs, participation, every bar": (BATCH, FOLLOWING | EVERY_BAR),
    "one env, participation": (1, FOLLOWING),
    "1,024 envs, the earlier defaults": (BATCH, SHARES_FIXED),
    "1,024 envs, the earlier defaults, every bar": (BATCH, SHARES_FIXED | EVERY_BAR),
    "1,024 envs, the earlier defaults, reward='objective'": (BATCH, SHARES_FIXED | {"reward": "objective"}),
}
OWN_REWARD = "1,024 envs, a reward of the user's"

DEMO = "import sys, gym_exec.cli; sys.argv[1:] = 'train --preset desk --out run'.split(); gym_exec.cli.main()"
FIRST_STEP = "import gymnasium as gym; env = gym.make('gym_exec:ExecOrder-v0'); env.reset(); env.step([0.0])"


def minus_cost(before, after):
    return before["cost_bps"] - after["cost_bps"]


def stepper(size, arguments):
    """A function that takes some steps and says how many."""
    import gymnasium as gym
    import numpy as np

    actions = itertools.cycle(np.random.default_rng(0).normal(0, 0.05, (64, size, 1)).astype(np.float32))
    name = "gym_exec:ExecOrder-v0"
    env = gym.make_vec(name, size, **arguments) if size > 1 else gym.make(name, **arguments)
    env.reset(seed=0)

    def batched():
        return sum(size - env.step(next(actions))[2].sum() for _ in range(14))

    def single():
        for _ in range(390):
            if env.step(next(actions)[0])[2]:
                env.reset()
        return 390

    for _ in range(30):
        (batched if size > 1 else single)()
    return batched if size > 1 else single


def serve():
    """Answers each case's name with its rate."""
    steppers = {}
    for line in sys.stdin:
        case = line.strip()
        if case not in steppers:
            steppers = {case: stepper(*CASES.get(case, (BATCH, FOLLOWING | {"reward": minus_cost})))} | steppers
        steps, started = 0, time.process_time()
        while time.process_time() - started < ROUND_S:
            steps += steppers[case]()
        print(steps / (time.process_time() - started), flush=True)


def start(checkout, stack):
    options = {"cwd": checkout, "env": os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}}
    command = [sys.executable, Path(__file__).absolute(), "--serve"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)
    stack.enter_context(process)

    def rate(case):
        print(case, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return rate


def report(label, pairs):
    ours, theirs = (statistics.median(rates) for rates in zip(*pairs, strict=True))
    ratio = statistics.median(one / other for one, other in pairs)
    print(f"{label}: {ours:,.0f} against {theirs:,.0f} steps/s, {ratio:.2f}×", flush=True)


def cpu_seconds(checkout, program):
    with tempfile.TemporaryDirectory() as folder:
        environ = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
        environ |= {"NUMBA_CACHE_DIR": folder} if program == FIRST_STEP else {}
        before = os.times()
        subprocess.run([sys.executable, "-c", program], cwd=folder, env=environ, check=True, capture_output=True)
        after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path, help="the checkout to compare with")
    own, other = Path(__file__).absolute().parents[1], parser.parse_args().other.absolute()
    with ExitStack() as stack:
        ours, theirs = start(own, stack), start(other, stack)
        for case in CASES:
            report(case, [(ours(case), theirs(case)) for _ in range(ROUNDS)])
        default = next(iter(CASES))
        report(f"{OWN_REWARD}, against the default reward", [(ours(OWN_REWARD), ours(default)) for _ in range(ROUNDS)])
    for label, program in (("The first step on an empty cache", FIRST_STEP), ("train --preset desk", DEMO)):
        times = [(cpu_seconds(own, program), cpu_seconds(other, program)) for _ in range(2)]  # the first may compile
        ours, theirs = map(min, zip(*times, strict=True))
        print(f"{label}: {ours:.1f} against {theirs:.1f} CPU seconds, {theirs / ours:.2f}× as fast", flush=True)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
