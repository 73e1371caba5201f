"""ExecBook-v0's steps and resets per CPU second, and its one-lot fills and speed beside hftbacktest's.

    python benchmarks/book_speed.py BOOK [--hftbacktest-python VENV/bin/python]

hftbacktest needs a venv of its own: pip install hftbacktest==2.4.4. Without one, its rows are skipped. The env plays
random actions, mostly resting; resets are included, and a step that only resets is not counted. The contenders take
turns in short rounds, and each rate is the median round's.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from book_queues import one_lot_orders

import gym_exec  # noqa: F401
from gym_exec.book.envs.batch import BookBatch
from gym_exec.book.kernel.records import REST
from gym_exec.market.book.load import stored_quotes

ROUNDS, ROUND_S, BATCH = 7, 0.4, 1024
ACTIONS = np.random.default_rng(0).choice([REST] * 7 + list(range(7)), (64, BATCH))
DAYS_COMPARED = 8


def timed(stretch):
    """``stretch`` takes some steps and says how many."""

    def rate():
        steps, started = 0, time.process_time()
        while time.process_time() - started < ROUND_S:
            steps += stretch()
        return steps / (time.process_time() - started)

    stretch()
    return rate


def contenders(book):
    envs, single, actions = (
        gym.make_vec("ExecBook-v0", BATCH, book=book),
        gym.make("ExecBook-v0", book=book),
        itertools.cycle(ACTIONS),
    )
    envs.reset(seed=0)

    def one_episode():
        single.reset()
        return next(step for step, action in enumerate(next(actions), 1) if single.step(action)[2])

    def resets(part):
        orders = envs.problem.select("all")
        orders = orders[np.argsort(orders["start"] % 86_400_000_000)][part]
        batch, slots = envs.problem.batch(BATCH, orders), np.arange(BATCH)
        return timed(lambda: batch.begin_own(slots, slots % len(orders)) or BATCH)

    return {
        f"{BATCH} envs, steps": timed(lambda: sum(BATCH - envs.step(next(actions))[2].sum() for _ in range(10))),
        "one env, steps": timed(one_episode),
        "resets at the day's start": resets(slice(None, BATCH)),
        "resets at the day's end": resets(slice(-BATCH, None)),
    }


def compare_fills(book, ask, folder):
    """Returns the arguments with which hftbacktest can play a day of about the usual length."""
    problem, orders = one_lot_orders(book)
    days, ours, theirs = problem.book.days, [], []
    lengths = days["end_event"] - days["first_event"]
    rows = np.argsort(lengths)[np.linspace(0, len(days) - 1, min(DAYS_COMPARED, len(days))).astype(int)]
    for row in rows:
        np.save(path := f"{folder}/{row}.npy", stored_quotes(problem.book, days[row]))
        for side in (1, -1):
            chosen = orders[(orders["row"] == row) & (orders["side"] == side)][::6]  # so that none overlap
            batch = BookBatch(problem.venue, len(chosen), chosen, is_discrete=True)
            batch.begin(np.arange(len(chosen)), chosen)
            batch.step(np.full(len(chosen), float(REST)))
            is_passive = batch.figures()["passive"] == 1
            fills = (problem.fills_table(*batch.episode(slot))["datetime"].max() for slot in np.flatnonzero(is_passive))
            ours.append(np.zeros(len(chosen), np.int64))
            ours[-1][is_passive] = [stamp.value // 1000 for stamp in fills]
            day = [path, days["price_unit"][row], days["size_unit"][row]]
            theirs.append(ask("fills", *day, chosen[["start", "end", "side"]].tolist()))
        if row == rows[len(rows) // 2]:
            usual_day = day
    ours, theirs = np.concatenate(ours), np.concatenate(theirs)
    print(f"Of {len(ours):,} one-lot orders, {np.sum(ours > 0):,} filled here and {np.sum(theirs > 0):,} there.")
    print(f"{np.sum(ours == theirs):,} had the same outcome at the same microsecond.")
    return usual_day


def show(rates):
    rounds = [[rate() for rate in rates.values()] for _ in range(ROUNDS)]
    medians = dict(zip(rates, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    peer = medians.get("hftbacktest, steps")
    for name, rate in medians.items():
        print(f"{name:<28}{rate:>12,.0f} a second" + (f"{rate / peer:>8.1f}×" if peer and "steps" in name else ""))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("book")
    parser.add_argument("--hftbacktest-python")
    arguments = parser.parse_args()
    rates = contenders(arguments.book)
    if arguments.hftbacktest_python is None:
        return show(rates)
    command = [arguments.hftbacktest_python, Path(__file__).with_name("hftbacktest_peer.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, **pipes) as peer:

        def ask(*question):
            print(json.dumps(question), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        day = compare_fills(arguments.book, ask, folder)
        return show(rates | {"hftbacktest, steps": lambda: ask("speed", *day, ROUND_S)})


if __name__ == "__main__":
    main()
