"""20,000 mixed faults and 1,000 Ctrl-Cs, over the simulator link and ResilientVecEnv. Exits with 1 if a check fails.

    python benchmarks/fault_soak.py [--scale 1] [--only link] [--seed 0]

In each batch one half fails all the time, and the other half is healthy. The faults come first. They then go on while
SIGINT arrives at random moments, so that it also lands in the middle of restarts. Linux only; needs a C compiler.
"""

import argparse
import faulthandler
import logging
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
from resilient_soak import resources

import gym_exec
from gym_exec.sim import build_simulator
from gym_exec.vec import ResilientVecEnv
from gym_exec.wrappers import CrashInjection

TIMEOUT_S, WATCHDOG_S = 1.0, 60
# Hangs are the rarest, since each one costs the whole time limit.
ENV_FAULTS = ["raise", "nan"] * 450 + ["kill", "segfault"] * 45 + ["stall"] * 8 + ["hang"] * 2
# The first launch is healthy. Each later one draws, from its process id, a fault and the step on which it comes.
LAUNCHER = """
mkdir healthy 2>/dev/null && exec "$0"
[ $(($$ % 127)) = 0 ] && exec "$0" hang 2
set -- kill error garbage nan kill error orphan
shift $(($$ % 7))
exec "$0" "$1" $(($$ % 3 + 2))
"""


class Tally(gym.Env):
    """Observes how often it has been stepped, and a number from its own generator."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (2,), np.float64), gym.spaces.Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([self.steps, self.np_random.random()]), {}

    def step(self, action):
        self.steps += 1
        return np.array([self.steps, self.np_random.random()]), float(action), self.steps % 7 == 0, False, {}


class Resilient:
    """Two workers of four envs. Ctrl-C may replace every worker, which the healthy envs must report as a cut step."""

    faults, interrupts = 17_000, 500

    def __init__(self, seed):
        def make():
            return CrashInjection(Tally(), p_step=0.2, p_reset=0.02, kind=ENV_FAULTS, workers=[1], stall_s=0.02)

        self.venv = ResilientVecEnv([make] * 8, n_workers=2, step_timeout_s=TIMEOUT_S, check_envs=False)
        self.venv.seed(seed)
        self.counts = self.venv.reset()[:4, 0]
        self.twins = [Tally() for _ in range(4)]
        for slot, twin in enumerate(self.twins):
            twin.reset(seed=seed + slot)

    def restarts(self):
        return sum(self.venv.health.restarts.values())

    def step(self):
        return self.venv.step(np.ones(8, int))

    def is_unchanged(self, result, missed):
        observations, rewards, _, infos = result
        before, self.counts = self.counts, observations[:4, 0]
        cut = np.array([info["restarted"] for info in infos[:4]])
        if missed:
            self.twins = []
            return bool((cut | (self.counts > before) & (self.counts <= before + 1 + missed)).all())
        is_same = not cut.any() and (self.counts == before + 1).all() and (rewards[:4] == 1).all()
        for twin, found in zip(self.twins, observations, strict=False):
            expected, _, done, *_ = twin.step(1)
            is_same &= (found == (twin.reset()[0] if done else expected)).all()
        return is_same


class Link:
    """Two simulators of two agents. The healthy one must never lose or repeat a step, nor be relaunched."""

    faults, interrupts = 3_000, 500

    def __init__(self, seed):
        self.folder, self.seed, self.counts = tempfile.TemporaryDirectory(), seed, np.zeros(2)
        probe = build_simulator(Path(__file__).parents[1] / "tests/sim/probe.c", folder=self.folder.name)
        settings = {"cwd": self.folder.name, "timeout_s": TIMEOUT_S, "connect_timeout_s": 30, "quiet": True}
        self.venv = gym_exec.make_sb3_env(
            "ExternalSim-v0", 4, command=["sh", "-c", LAUNCHER, probe], n_simulators=2, on_failure="restart", **settings
        )
        self.venv.seed(seed)
        self.venv.reset()

    def restarts(self):
        return self.venv.restarts

    def step(self):
        result = self.venv.step(np.ones((4, 2), int))
        if result[0]["clock"][3] == 3:  # Kills from outside, so that one whose fault was missed does not live on.
            os.kill(self.venv.pids[1], signal.SIGKILL)
        return result

    def is_unchanged(self, result, missed):
        observations, rewards, _, infos = result
        # The probe adds 1,000 to its seed for each episode, and agent i's episodes last 3 + i steps.
        episodes = (observations["seed"][:2, 0].astype(int) - self.seed) // 1000
        before, self.counts = self.counts, episodes * [3, 4] + observations["clock"][:2]
        is_in_order = ((self.counts > before) & (self.counts <= before + 1 + missed)).all()
        return is_in_order and (rewards[:2] == 11.5).all() and not any(info["restarted"] for info in infos[:2])


class Soak:
    def __init__(self, subject):
        self.subject, self.tally, self.longest_s = subject, Counter(), 0.0
        self.missed = 0  # calls that were interrupted since the last result
        self.in_call = self.is_armed = False
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGALRM, self.press_ctrl_c)

    def press_ctrl_c(self, *_):
        if self.in_call:
            self.is_armed = False
            self.tally["pressed"] += 1
            signal.raise_signal(signal.SIGINT)
        else:
            signal.setitimer(signal.ITIMER_REAL, 1e-4)

    def step(self):
        faulthandler.dump_traceback_later(WATCHDOG_S, exit=True)  # If it hangs, it ends and says where.
        started = time.perf_counter()
        try:
            self.in_call = True
            result = self.subject.step()
            self.in_call = False
        except KeyboardInterrupt:
            self.in_call = False
            self.missed += 1
            self.tally["interrupts"] += 1
            return
        finally:
            self.longest_s = max(self.longest_s, time.perf_counter() - started)
        self.tally["steps"] += 1
        self.tally["changed"] += not self.subject.is_unchanged(result, self.missed)
        self.missed = 0

    def run(self, faults, interrupts, rng):
        while self.subject.restarts() < faults:
            self.step()
        self.tally["faults"] = self.subject.restarts()
        while self.tally["interrupts"] < interrupts:
            self.is_armed = True
            signal.setitimer(signal.ITIMER_REAL, 10 ** rng.uniform(-5, -1.3))  # from 10 µs to 50 ms
            while self.is_armed:
                self.step()
            for _ in range(rng.integers(3)):  # At times the next Ctrl-C comes before the env has recovered.
                self.step()
        self.step()
        faulthandler.cancel_dump_traceback_later()


def main():
    subjects = {"link": Link, "resilient": Resilient}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of faults and Ctrl-Cs")
    parser.add_argument("--only", choices=subjects)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.getLogger("gym_exec.faults").setLevel(logging.ERROR)

    passed = True
    for name in [arguments.only] if arguments.only else subjects:
        before, started = resources(), time.perf_counter()
        soak = Soak(subject := subjects[name](arguments.seed))
        with closing(subject.venv):
            counts = subject.faults * arguments.scale, subject.interrupts * arguments.scale
            soak.run(*counts, np.random.default_rng(arguments.seed))
        tally, leaks = soak.tally, {kind: count - before[kind] for kind, count in resources().items()}
        print(
            f"{name}: {tally['faults']:,} faults, then {tally['interrupts']:,} Ctrl-Cs among "
            f"{subject.restarts() - tally['faults']:,} more restarts, in {time.perf_counter() - started:.0f} s\n"
            f"  the longest call took {soak.longest_s:.2f} s, with a time limit of {TIMEOUT_S:g} s for a hung env\n"
            f"  healthy envs were changed in {tally['changed']} of {tally['steps']:,} steps\n"
            f"  Ctrl-Cs that Python dropped in a finaliser: {tally['pressed'] - tally['interrupts']}\n"
            f"  leaked: {leaks}",
            flush=True,
        )
        passed &= not tally["changed"] and not any(leaks.values())
    sys.exit(not passed)


if __name__ == "__main__":
    main()
