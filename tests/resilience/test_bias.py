"""Reporting a crash as truncation still biases learning; neutralising the step does not.

One state, gamma 0.9. A: +1 a step and 10% crashes, so the true value is 1 / (1 - 0.9) = 10. With the cut step left in
as terminated, V = 0.9 (1 + 0.9 V) = 4.74; as truncated, V = 0.9 + 0.9 V = 9. B: -1 a step and two equal actions, of
which the second crashes 20% of the time.
"""

from functools import partial

import gymnasium as gym
import pytest
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from gym_exec.callbacks import FaultCallback
from gym_exec.wrappers import AutoRestart
from tests.resilience.envs import OneState

pytestmark = pytest.mark.usefixtures("no_backoff")

A = partial(OneState, 1.0, (0.1, 0.1))
B = partial(OneState, -1.0, (0.0, 0.2))
STATE = torch.ones(1, 1)


class CrashTerminates(gym.Wrapper):
    def step(self, action):
        observation, reward, _, _, info = self.env.step(action)
        return observation, reward, info["restarted"], False, info


def train(algorithm, task, crash_step, steps, **arguments):
    wrapper = CrashTerminates if crash_step == "terminated" else gym.Wrapper
    venv = DummyVecEnv([lambda: wrapper(AutoRestart(task))] * 32)
    model = algorithm("MlpPolicy", venv, gamma=0.9, seed=0, **arguments)
    return model.learn(steps, callback=FaultCallback() if crash_step == "neutralised" else None).policy


def ppo(task, crash_step):
    return train(
        PPO,
        task,
        crash_step,
        20_480,
        n_steps=32,
        batch_size=1024,
        n_epochs=8,
        learning_rate=lambda left: 0.01 * left + 0.001,
        ent_coef=0.05,
        policy_kwargs={"net_arch": {"pi": [], "vf": [64]}},
    )


def dqn_values(task, crash_step):
    policy = train(
        DQN,
        task,
        crash_step,
        16_000,
        train_freq=1,
        batch_size=512,
        target_update_interval=128,
        exploration_final_eps=1.0,
        learning_rate=lambda left: 0.2 * left**2,
        policy_kwargs={"net_arch": []},
    )
    return policy.q_net(STATE)[0].tolist()


@pytest.mark.parametrize(
    ("crash_step", "value", "tolerance"),
    [("terminated", 4.74, 0.05), ("truncated", 9, 0.02), ("neutralised", 10, 0.02)],
)
def test_ppo_value(crash_step, value, tolerance):
    assert ppo(A, crash_step).predict_values(STATE).item() == pytest.approx(value, rel=tolerance)


@pytest.mark.parametrize(
    ("crash_step", "low", "high"), [("terminated", 0.9, 1), ("truncated", 0.9, 1), ("neutralised", 0.4, 0.6)]
)
def test_ppo_chance_of_the_crashing_action(crash_step, low, high):
    assert low < ppo(B, crash_step).get_distribution(STATE).distribution.probs[0, 1].item() <= high


@pytest.mark.parametrize(
    ("task", "crash_step", "values"),
    [
        (A, "truncated", [9, 9]),
        (A, "neutralised", [10, 10]),
        (B, "truncated", [-8.2, -8]),  # Q1 = -0.8 + 0.9 Q1, and Q0 = -1 + 0.9 Q1.
        (B, "neutralised", [-10, -10]),
    ],
)
def test_dqn_values(task, crash_step, values):
    assert dqn_values(task, crash_step) == pytest.approx(values, rel=0.02)
