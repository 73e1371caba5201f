import gymnasium as gym
import numpy as np
import torch

import gym_exec
from gym_exec.wrappers import VectorAutoRestart, VectorCrashInjection


def make_envs():
    return VectorCrashInjection(gym.make_vec("ExternalSim-v0", 128), p_step=0.005, seed=0)


envs = VectorAutoRestart(make_envs)

torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
torch.nn.init.constant_(network[2].bias, 0.8)


def play(seed):
    """One episode in each env: its log-probabilities and rewards by step, or None after a crash."""
    observations, _ = envs.reset(seed=seed)
    log_probs, rewards = [], []
    for _ in range(20):
        choices = torch.distributions.Normal(network(torch.as_tensor(observations)), 0.2)
        actions = choices.sample()
        observations, reward, _, _, info = envs.step(actions.numpy())
        if info["restarted"].any():
            return None
        log_probs.append(choices.log_prob(actions)[:, 0])
        rewards.append(torch.as_tensor(reward))
    return torch.stack(log_probs), torch.stack(rewards)

optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
for update in range(60):
    if (played := play(seed=1000 * update)) is None:
        continue
    log_probs, rewards = played
    to_go = rewards.flip(0).cumsum(0).flip(0)  # each step's reward, and all that follow it
    optimiser.zero_grad()
    (-log_probs * (to_go - to_go.mean(dim=1, keepdim=True))).mean().backward()
    optimiser.step()
print(f"Trained through {envs.restarts} restarts.")

from gym_exec.snapshots import write_mlp_snapshot

write_mlp_snapshot(
    [(layer.weight, layer.bias) for layer in network[::2]],
    "seller",
    env=envs,
    activation="tanh",
    check_against=lambda observations: network(torch.as_tensor(observations)).clamp(-1, 1),
)
envs.close()

policy = gym_exec.load_snapshot("seller")
envs = gym.make_vec("ExternalSim-v0", 2000)


def costs(act):
    observations, _ = envs.reset(seed=1_000_000)
    for _ in range(20):
        observations, _, _, _, info = envs.step(act(observations))
    return info["shortfall_bps"]


even = costs(lambda observations: np.zeros((2000, 1)))
fast = costs(lambda observations: np.full((2000, 1), 0.8))
learned = costs(lambda observations: policy.predict(observations)[0])
envs.close()

print(f"even pace: {even.mean():.2f} bps")
for name, cost in {"fast pace": fast, "snapshot": learned}.items():
    extra = cost - even
    print(f"{name}: {extra.mean():+.2f} ± {1.96 * extra.std() / np.sqrt(len(extra)):.2f} bps against the even pace")
