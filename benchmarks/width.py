"""Each feature through each interface that users call, at the usual size and at ten times it.

    python -m benchmarks.width [--only WORD]

Every figure comes from a process of its own, on one thread: its CPU time, and its peak memory. The inputs are made
up here, and are not the built-in markets. A step's time includes resets. It is taken after every order has come up
once, but for "first pass". Linux only.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

SCALES = (1, 10)
INSTRUMENTS, DAYS, ENVS = 8, 25, 128  # the instruments and the envs are multiplied by the scale
BOOK_DAYS, BOOK_EVENTS_A_DAY = 5, 20_000  # and so are the book's days
TIMED_S = 0.3
QUIET_ON_ONE_THREAD = {"OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1"}


def running_volume(bars):
    return bars["volume"].cumsum() / 1e6


def flat_impact(bars):
    return np.full(len(bars), 0.1)


def minus_cost(before, after):
    return before["cost_bps"] - after["cost_bps"]


def own_touch(events):
    return np.log1p(events["bid_size_1"])


BAR_SETTINGS = {
    "default": {},
    "discrete, with masks": {"action": "discrete"},
    "five observation groups": {"observations": ["volume", "market", "clock", "volatility", "terms"]},
    "a feature": {"features": ["open"]},
    "mixed terms": {"order_terms": "mixed"},
    "every bar": {"bars_per_step": 1},
    "a flat unfilled charge": {"unfilled_coef": 1.0},
    "own observation": {"observations": [running_volume]},
    "own impact": {"temporary_coef": flat_impact},
    "own reward": {"reward": minus_cost},
}
BOOK_SETTINGS = {"book": {}, "book, own observation": {"observations": [own_touch]}}


def cpu(job, *arguments, **named):
    started = time.process_time()
    job(*arguments, **named)
    return time.process_time() - started


def each_us(call, count=1):
    """Of ``count`` things that one call does."""
    calls, started = 0, time.process_time()
    while (spent := time.process_time() - started) < TIMED_S:
        calls += len([call() for _ in range(40)])
    return 1e6 * spent / calls / count


def stepper(interface, env_id, size, arguments):
    """A function that takes a step and says how many episodes ended, the number of envs, and that of the orders."""
    import gymnasium as gym

    import gym_exec

    if interface == "single":
        env = gym.make(env_id, **arguments)
        env.reset(seed=0)
        action = env.action_space.sample() * 0
        return lambda: env.step(action)[2] and bool(env.reset()), 1, env.unwrapped.n_orders
    if interface == "vector":
        env = gym.make_vec(env_id, size, **arguments)
        space, n_orders = env.single_action_space, len(env.problem.select("train"))
    else:
        env = gym_exec.make_sb3_env(env_id, size, **arguments)
        space, n_orders = env.action_space, env.get_attr("n_orders", 0)[0]
    env.reset()
    actions = np.zeros((size, *space.shape), space.dtype)
    return lambda: env.step(actions)[2].sum(), size, n_orders


def steps(name, folder, scale):
    is_book = name in BOOK_SETTINGS
    env_id, data = ("ExecBook-v0", "book") if is_book else ("ExecOrder-v0", "bars")
    arguments, figures = {data: folder / f"{data}-store", **(BOOK_SETTINGS | BAR_SETTINGS)[name]}, {}
    for interface in ("single", "vector", "SB3"):
        step, size, n_orders = stepper(interface, env_id, ENVS * scale, arguments)
        ended = step()
        started, count = time.process_time(), 0
        while ended < n_orders:
            ended, count = ended + step(), count + size
        if interface == "single":
            figures["single, first pass"] = 1e6 * (time.process_time() - started) / count
        figures[interface] = each_us(step, size)
    return figures


def command(*words):
    from gym_exec.cli import main

    sys.argv = ["gym-exec", *map(str, words)]
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            raise


def data(verb, kind, folder, scale):
    out = ["--out", folder / f"{kind}-store"] if verb == "build" else []
    return {"s": cpu(command, "data", verb, folder / kind, *out)}


def desk(verb, folder, scale):
    import gym_exec

    bars = folder / "bars-store"
    if verb == "evaluate":
        return {"s": cpu(gym_exec.evaluate, lambda observation: 0.0, bars=bars)}
    if verb == "evaluate in a book":
        return {"s": cpu(gym_exec.evaluate, lambda observation: 0, env="ExecBook-v0", book=folder / "book-store")}
    played = gym_exec.evaluate("vwap", bars=bars)
    orders = played.orders[["instrument", "date", "side", "amount"]]
    if verb == "plan":
        return {"s": cpu(gym_exec.plan, orders[orders["date"] == orders["date"].max()], bars)}
    import pandas as pd

    parts = [played.fills(at).assign(**orders.iloc[at][["instrument", "side"]]) for at in range(len(orders))]
    return {"s": cpu(gym_exec.analyze, pd.concat(parts).query("quantity > 0").drop(columns="volume"), bars)}


def idle_env(width):
    import gymnasium as gym

    class Idle(gym.Env):
        observation_space, action_space = gym.spaces.Box(-9, 9, (width,)), gym.spaces.Discrete(2)
        frame = np.zeros(width, np.float32)

        def reset(self, *, seed=None, options=None):
            return self.frame, {}

        def step(self, action):
            return self.frame, 0.0, False, False, {}

    return Idle()


def wrapper(name, folder, scale):
    from gym_exec import wrappers

    if name == "AMPReward":
        demos = list(np.random.default_rng(0).normal(size=(500 * scale, 200, 17)).astype(np.float32))
        env = wrappers.AMPReward(idle_env(17), demos, frozen=True)
    elif name == "AutoRestart":
        env = wrappers.AutoRestart(partial(idle_env, 17 * scale))
    else:
        env = wrappers.CrashInjection(idle_env(17 * scale), p_step=1e-12)
    env.reset(seed=0)
    return {"µs": each_us(partial(env.step, 0))}


def demonstrations(folder, scale):
    import pandas as pd

    from gym_exec.wrappers import load_demos

    rows = 100_000 * scale
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 3)), columns=list("abc"))
    table.assign(episode=np.arange(rows) // 200).to_parquet(folder / "demos.parquet")
    return {"s": cpu(load_demos, folder / "demos.parquet")}


def snapshots(what, folder, scale):
    from stable_baselines3 import PPO

    from gym_exec.callbacks import SnapshotCallback
    from gym_exec.snapshots import make_snapshot

    model = PPO("MlpPolicy", "CartPole-v1", n_steps=30 * scale, batch_size=30, n_epochs=1)
    if what == "predict":
        wide = PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [64 * scale, 64]})
        return {"µs": each_us(partial(make_snapshot(wide).predict, np.zeros(4, np.float32)))}
    model.learn(1)
    return {"s": cpu(model.learn, 30 * scale, SnapshotCallback(folder / "snapshots", every_steps=1, keep=1000))}


def simulator(folder, scale):
    import gymnasium as gym

    import gym_exec  # noqa: F401
    from gym_exec.sim import build_simulator

    program = build_simulator(Path(__file__).parents[1] / "examples/corridor/corridor.c", folder=folder)
    env = gym.make_vec("ExternalSim-v0", 8 * scale, command=[program])
    env.reset()
    spent = each_us(partial(env.step, np.ones(env.num_envs, np.int64)))
    env.close()
    return {"µs": spent}


def write_inputs(folder, scale):
    import pyarrow.parquet

    from benchmarks.book_store import write_events
    from benchmarks.generated_bars import bar_tables

    for kind in ("bars", "book"):
        (folder / kind).mkdir()
    for number, table in enumerate(bar_tables(INSTRUMENTS * scale, DAYS, by_day=False)):
        pyarrow.parquet.write_table(table, folder / "bars" / f"{number}.parquet")
    write_events(folder / "book", BOOK_EVENTS_A_DAY * BOOK_DAYS * scale, BOOK_DAYS * scale)
    return {}


SET_UP = {"inputs": write_inputs} | {f"data build, {kind}": partial(data, "build", kind) for kind in ("bars", "book")}
JOBS = {
    **SET_UP,
    **{f"data check, {kind}": partial(data, "check", kind) for kind in ("bars", "book")},
    **{verb: partial(desk, verb) for verb in ("evaluate", "evaluate in a book", "plan", "analyze")},
    **{f"step: {name}": partial(steps, name) for name in BAR_SETTINGS | BOOK_SETTINGS},
    **{name: partial(wrapper, name) for name in ("AutoRestart", "CrashInjection", "AMPReward")},
    "load_demos": demonstrations,
    **{f"snapshots: {what}": partial(snapshots, what) for what in ("write", "predict")},
    "ExternalSim-v0": simulator,
}


def in_this_process(name, folder, scale):
    warnings.simplefilter("ignore")
    figures = JOBS[name](Path(folder), int(scale))
    print(json.dumps(figures | {"MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))


def in_a_new_process(name, folder, scale):
    words = [sys.executable, "-m", "benchmarks.width", "--job", name, str(folder), str(scale)]
    printed = subprocess.check_output(words, env=os.environ | QUIET_ON_ONE_THREAD, text=True, timeout=1800)
    return json.loads(printed.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], help="the jobs whose names hold one of these words")
    parser.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        return in_this_process(*given.job)
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        for name in JOBS:
            if name in SET_UP or any(word in name for word in given.only):
                usual, tenfold = map(partial(in_a_new_process, name), (small, large), SCALES)
                cells = [f"{key} {usual[key]:.3g} → {tenfold[key]:.3g}" for key in usual]
                print(f"{name}: {'; '.join(cells)}", flush=True)
    return None


if __name__ == "__main__":
    main()
