"""Tianshou's PPO on a flaky ExecOrder-v0 with a style reward, shipped as a snapshot. Needs `pip install tianshou`."""

import gymnasium as gym
import numpy as np
import torch
from tianshou.algorithm import PPO
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic
from tianshou.utils.torch_utils import policy_within_training_step
from torch import nn
from torch.distributions import Independent, Normal

import gym_exec
from gym_exec.snapshots import write_mlp_snapshot
from gym_exec.wrappers import AMPReward, AutoRestart, CrashInjection, Discriminator, record_demos

ROLLOUT = 600


def train(env_id, folder, steps=6000):
    """Returns the mean reward of each rollout."""
    torch.manual_seed(0)
    np.random.seed(0)  # noqa: NPY002 - Tianshou shuffles with it
    plain = gym.make(env_id)
    demos = record_demos(plain, lambda observation: np.zeros(1), episodes=10)
    shared = Discriminator(demos.frame_size)

    def make_env():
        flaky = AutoRestart(CrashInjection(gym.make(env_id), p_step=0.002))
        return AMPReward(flaky, demos, discriminator=shared, update_every=ROLLOUT, task_weight=1, style_weight=0.1)

    def body():
        return Net(state_shape=plain.observation_space.shape, hidden_sizes=[32], activation=nn.Tanh)

    actor = ContinuousActorProbabilistic(preprocess_net=body(), action_shape=(1,), unbounded=True)
    policy = ProbabilisticActorPolicy(
        actor=actor, dist_fn=lambda pair: Independent(Normal(*pair), 1), action_space=plain.action_space
    )
    # With gamma=1, a cut step's TD error is 0: it pays nothing, and ends where it began.
    critic, optimizer = ContinuousCritic(preprocess_net=body()), AdamOptimizerFactory(lr=3e-3)
    algorithm = PPO(policy=policy, critic=critic, optim=optimizer, gamma=1.0, gae_lambda=0.95)

    envs, rewards = DummyVectorEnv([make_env] * 4), []
    collector = Collector(algorithm, envs, VectorReplayBuffer(ROLLOUT, 4))
    envs.seed(0)
    collector.reset()
    with policy_within_training_step(policy):
        for _ in range(steps // ROLLOUT):
            collector.collect(n_step=ROLLOUT)
            rewards.append(collector.buffer.info.task_reward.mean())
            algorithm.update(collector.buffer, batch_size=150, repeat=5)
            collector.reset_buffer(keep_statistics=True)
    envs.close()

    def act(observations):
        (mean, _), _ = actor(observations)
        return mean.clip(-1, 1)

    layers = [(layer.weight, layer.bias) for layer in actor.modules() if isinstance(layer, nn.Linear)]
    write_mlp_snapshot(layers, folder, env=plain, check_against=act)
    plain.close()
    return rewards


if __name__ == "__main__":
    train("ExecOrder-v0", "tianshou-policy")
    print(gym_exec.evaluate({"tianshou": "tianshou-policy"}))
