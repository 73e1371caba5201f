"""PPO learns CartPole through more than 1,000 faults of every kind. Exits with 1 if any check fails. Linux only.

    python benchmarks/resilient_soak.py [--seed 0] [--start-method forkserver]

Two of four workers raise, return NaN, stall, hang, segfault and die, in step and in reset, and are also killed from
outside. The other two are left alone, and their trajectories are compared with plain envs given the same actions.
"""

import argparse
import faulthandler
import gc
import logging
import os
import re
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import psutil
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper

from gym_exec.callbacks import FaultCallback
from gym_exec.vec import ResilientVecEnv
from gym_exec.wrappers import CrashInjection

ENV_ID, N_ENVS, N_WORKERS, STEPS = "CartPole-v1", 8, 4, 100_000
FAULTY_WORKERS, HEALTHY_SLOTS = [0, 1], slice(4, 8)
# Hangs are the rarest, since each one costs the whole time limit.
KINDS = ["raise", "nan", "kill", "segfault"] * 8 + ["stall"] * 2 + ["hang"]
STEP_TIMEOUT_S, WATCHDOG_S, KILL_EVERY = 0.75, 60, 250


def faulty_env():
    faults = {"p_step": 0.022, "p_reset": 0.03, "kind": KINDS, "stall_s": 0.02}
    return CrashInjection(gym.make(ENV_ID), workers=FAULTY_WORKERS, **faults)


class HealthyRecord(VecEnvWrapper):
    """Keeps the healthy slots' actions, and what they returned as bytes."""

    def __init__(self, venv, slots):
        super().__init__(venv)
        self.slots, self.actions, self.results, self.longest_step_s = slots, [], [], 0.0

    def reset(self):
        observations = self.venv.reset()
        self.results.append(observations[self.slots].tobytes())
        return observations

    def step_async(self, actions):
        self.actions.append(actions.copy())
        self.venv.step_async(actions)

    def step_wait(self):
        started = time.perf_counter()
        observations, rewards, dones, infos = self.venv.step_wait()
        self.longest_step_s = max(self.longest_step_s, time.perf_counter() - started)
        finals = [info["terminal_observation"] for info in infos[self.slots] if "terminal_observation" in info]
        parts = [observations[self.slots], rewards[self.slots].astype(float), dones[self.slots], *finals]
        self.results.append(b"".join(part.tobytes() for part in parts))
        return observations, rewards, dones, infos


class OutsideKills(BaseCallback):
    def _on_step(self):
        if self.n_calls % KILL_EVERY == 0:
            faulthandler.dump_traceback_later(WATCHDOG_S, exit=True)  # If the run hangs, it ends and says where.
            if pid := self.training_env.unwrapped.health.worker_pids[FAULTY_WORKERS[0]]:
                os.kill(pid, signal.SIGKILL)
        return True


def resources():
    gc.collect()
    me = psutil.Process()
    return {
        "processes": len(me.children(recursive=True)),
        "descriptors": me.num_fds(),
        "segments": len(re.findall("memfd:gym-exec|/dev/shm/", Path("/proc/self/maps").read_text())),
    }


def train(venv, seed):
    # The hyperparameters of RL Zoo for CartPole.
    model = PPO(
        "MlpPolicy",
        venv,
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda left: 1e-3 * left,
        clip_range=lambda left: 0.2 * left,
        seed=seed,
        device="cpu",
    )
    return model.learn(STEPS, callback=[FaultCallback(), OutsideKills()])


def results_without_faults(actions, seed):
    replay = HealthyRecord(DummyVecEnv([lambda: gym.make(ENV_ID)] * N_ENVS), HEALTHY_SLOTS)
    replay.seed(seed)
    replay.reset()
    for row in actions:
        replay.step(row)
    return replay.results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start-method", choices=["forkserver", "spawn"])
    arguments = parser.parse_args()
    logging.getLogger("gym_exec.faults").setLevel(logging.ERROR)
    torch.set_num_threads(1)

    before, started = resources(), time.perf_counter()
    venv = ResilientVecEnv(
        [faulty_env] * N_ENVS, n_workers=N_WORKERS, step_timeout_s=STEP_TIMEOUT_S, start_method=arguments.start_method
    )
    record = HealthyRecord(venv, HEALTHY_SLOTS)
    model = train(record, arguments.seed)
    trained = time.perf_counter()
    venv.close()
    close_s = time.perf_counter() - trained
    faulthandler.cancel_dump_traceback_later()
    leaks = {name: count - before[name] for name, count in resources().items()}

    health = venv.health
    faults = sum(health.restarts.values())
    expected = results_without_faults(record.actions, arguments.seed)
    differing = sum(found != wanted for found, wanted in zip(record.results, expected, strict=True))
    score, _ = evaluate_policy(model, make_vec_env(ENV_ID, 100, seed=10**6), n_eval_episodes=100)
    solved = gym.spec(ENV_ID).reward_threshold

    print(
        f"{model.num_timesteps:,} steps in {trained - started:.0f} s, {health.time_lost_s:.0f} s of it lost to faults"
    )
    print(f"Restarts: {health.restarts}; {health.worker_restarts} of them replaced a worker")
    print(f"The longest step took {record.longest_step_s:.2f} s, and close() {close_s:.2f} s")
    checks = {
        f"{faults:,} faults, with every cause (1,000 are needed)": faults >= 1000 and all(health.restarts.values()),
        f"leaked: {leaks}": not any(leaks.values()),
        f"healthy slots differ from a run without faults in {differing} of {len(expected):,} steps": differing == 0,
        f"mean return over 100 episodes: {score:.1f} (solved from {solved:.0f})": score >= solved,
    }
    for line, passed in checks.items():
        print(f"  {'ok  ' if passed else 'FAIL'} {line}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
