"""TorchRL's PPO on a flaky ExecOrder-v0, shipped as a snapshot. Needs `pip install torchrl`."""

import gymnasium as gym
import torch
from tensordict.nn import AddStateIndependentNormalScale, TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import Binary, Composite
from torchrl.envs import GymWrapper
from torchrl.envs.gym_like import BaseInfoDictReader
from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

import gym_exec
from gym_exec.snapshots import write_mlp_snapshot
from gym_exec.wrappers import AutoRestart, CrashInjection


class ReadRestarted(BaseInfoDictReader):
    """TorchRL's own reader takes only NumPy values, and this flag is a Python bool."""

    info_spec = Composite(restarted=Binary(shape=(), dtype=torch.bool))

    def __call__(self, info, tensordict):
        return tensordict.set("restarted", torch.tensor(info["restarted"]))


def train(env_id, folder, steps=6000):
    """Returns the mean reward of each rollout."""
    torch.manual_seed(0)
    env = GymWrapper(AutoRestart(CrashInjection(gym.make(env_id), p_step=0.002, seed=0)))
    env.set_info_dict_reader(ReadRestarted())
    env.set_seed(0)
    size = env.observation_spec["observation"].shape[0]
    mean, value = MLP(size, 1, num_cells=[32]), ValueOperator(MLP(size, 1, num_cells=[32]))
    network = nn.Sequential(mean, AddStateIndependentNormalScale(1, init_value=-0.5))
    parameters = TensorDictModule(network, ["observation"], ["loc", "scale"])
    actor = ProbabilisticActor(parameters, ["loc", "scale"], distribution_class=IndependentNormal, return_log_prob=True)
    # With gamma=1, a cut step's TD error is 0: it pays nothing, and ends where it began.
    advantage = GAE(gamma=1.0, lmbda=0.95, value_network=value)
    loss = ClipPPOLoss(actor, value, entropy_bonus=False, normalize_advantage=True)
    optimizer, rewards = torch.optim.Adam(loss.parameters(), 1e-2), []

    collector = Collector(env, actor, frames_per_batch=600, total_frames=steps)
    for rollout in collector:
        with torch.no_grad():
            real = advantage(rollout)[~rollout["next", "restarted"]]
        for _ in range(10):
            parts = loss(real)
            optimizer.zero_grad()
            (parts["loss_objective"] + parts["loss_critic"]).backward()
            optimizer.step()
        rewards.append(real["next", "reward"].mean().item())
    collector.shutdown()

    layers = [(layer.weight, layer.bias) for layer in mean if isinstance(layer, nn.Linear)]
    with gym.make(env_id) as plain:
        write_mlp_snapshot(layers, folder, env=plain, check_against=lambda x: mean(torch.tensor(x)).clip(-1, 1))
    return rewards


if __name__ == "__main__":
    train("ExecOrder-v0", "torchrl-policy")
    print(gym_exec.evaluate({"torchrl": "torchrl-policy"}))
