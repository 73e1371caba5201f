"""Find, in any Stable-Baselines3 policy, the modules that lead from an observation to an action."""

from dataclasses import dataclass
from typing import Any

import torch
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy, QuantileNetwork
from sb3_contrib.tqc.policies import Actor as TQCActor
from sb3_contrib.tqc.policies import TQCPolicy
from stable_baselines3.common import distributions
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN, SACPolicy
from stable_baselines3.sac.policies import Actor as SACActor
from stable_baselines3.td3.policies import Actor as TD3Actor
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from gym_exec._arrays import Array
from gym_exec._json import Json
from gym_exec.snapshots.codec import choice_sizes

# A subclass that overrides none of these acts as its parent does, whatever networks it builds.
_ACTING_METHODS = (
    "predict",
    "_predict",
    "forward",
    "forward_actor",
    "extract_features",
    "get_distribution",
    "get_action_dist_params",
    "_get_action_dist_from_latent",
    "_process_sequence",
    "unscale_action",
)
_DISTRIBUTION_MODULES = (distributions.__name__, "sb3_contrib.common.maskable.distributions")


@dataclass(frozen=True)
class Actor:
    """``extractor``, ``lstm``, ``body`` and ``output`` run in that order; ``head`` says what the output means."""

    extractor: nn.Module
    body: nn.Module
    output: nn.Module
    head: Json
    lstm: nn.LSTM | None = None
    #: The layers that give SAC's log standard deviation from the body's result.
    log_std: nn.Module | None = None


class QuantileMean(nn.Module):
    """QR-DQN's last layer, with the mean over quantiles that follows it."""

    def __init__(self, linear: nn.Linear, n_quantiles: int) -> None:
        super().__init__()
        self.linear, self.n_quantiles = linear, n_quantiles

    def forward(self, latent: torch.Tensor) -> torch.Tensor:
        quantiles: torch.Tensor = self.linear(latent)
        return quantiles.reshape(-1, self.n_quantiles, self.linear.out_features // self.n_quantiles).mean(1)


class _CustomBody(nn.Module):
    def __init__(self, mlp_extractor: Any) -> None:
        super().__init__()
        self.mlp_extractor = mlp_extractor

    def forward(self, features: torch.Tensor) -> Any:
        return self.mlp_extractor.forward_actor(features)


def to_numpy(tensor: torch.Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float32).numpy().copy()


def _acts_as(module: Any, *classes: type) -> bool:
    return any(
        isinstance(module, cls)
        and all(getattr(type(module), name, None) is getattr(cls, name, None) for name in _ACTING_METHODS)
        for cls in classes
    )


def find_actor(model: Any) -> Actor | None:
    """The parts of ``model``'s policy, or ``None`` if it chooses its actions by code of its own."""
    policy = model.policy
    if _acts_as(policy, ActorCriticPolicy, RecurrentActorCriticPolicy, MaskableActorCriticPolicy):
        return _on_policy_actor(policy)
    if _acts_as(policy, SACPolicy, TQCPolicy) and _acts_as(policy.actor, SACActor, TQCActor):
        actor = policy.actor
        if type(actor.action_dist).__module__ not in _DISTRIBUTION_MODULES:
            return None
        noise = _gsde_noise(actor) if actor.use_sde else {"type": "learned"}
        log_std = None if actor.use_sde else nn.Sequential(actor.log_std, nn.Hardtanh(LOG_STD_MIN, LOG_STD_MAX))
        head = {"type": "box", "tanh": True, "rescale": policy.squash_output, "noise": noise}
        return Actor(actor.features_extractor, actor.latent_pi, actor.mu, head, log_std=log_std)
    if _acts_as(policy, TD3Policy) and _acts_as(policy.actor, TD3Actor):
        head = {"type": "box", "tanh": False, "rescale": policy.squash_output, "noise": {"type": "none"}}
        return Actor(policy.actor.features_extractor, policy.actor.mu, nn.Identity(), head)
    if _acts_as(policy, DQNPolicy) and _acts_as(policy.q_net, QNetwork):
        return Actor(policy.q_net.features_extractor, policy.q_net.q_net, nn.Identity(), _greedy_head(model))
    if _acts_as(policy, QRDQNPolicy) and _acts_as(policy.quantile_net, QuantileNetwork):
        network = policy.quantile_net
        layers = network.quantile_net
        if type(layers) is nn.Sequential and isinstance(layers[-1], nn.Linear):
            output = QuantileMean(layers[-1], network.n_quantiles)
            return Actor(network.features_extractor, layers[:-1], output, _greedy_head(model))
    return None


def _on_policy_actor(policy: Any) -> Actor | None:
    distribution = policy.action_dist
    if type(distribution).__module__ not in _DISTRIBUTION_MODULES:
        return None
    head: Json
    if isinstance(distribution, distributions.StateDependentNoiseDistribution):
        tanh = distribution.bijector is not None
        head = {"type": "box", "tanh": tanh, "rescale": policy.squash_output, "noise": _gsde_noise(policy)}
    elif isinstance(distribution, distributions.DiagGaussianDistribution):
        tanh = isinstance(distribution, distributions.SquashedDiagGaussianDistribution)
        noise = {"type": "gaussian", "std": to_numpy(policy.log_std.exp())}
        head = {"type": "box", "tanh": tanh, "rescale": policy.squash_output, "noise": noise}
    elif isinstance(distribution, distributions.BernoulliDistribution):
        head = {"type": "binary"}
    else:
        head = {"type": "choice", "sizes": choice_sizes(policy.action_space), "epsilon": None}
    mlp = policy.mlp_extractor
    body = mlp.policy_net if _acts_as(mlp, MlpExtractor) else _CustomBody(mlp)
    return Actor(policy.pi_features_extractor, body, policy.action_net, head, lstm=getattr(policy, "lstm_actor", None))


def _gsde_noise(owner: Any) -> Json:
    return {"type": "gsde", "std": to_numpy(owner.action_dist.get_std(owner.log_std))}


def _greedy_head(model: Any) -> Json:
    epsilon = float(getattr(model, "exploration_rate", 0.0))
    return {"type": "choice", "sizes": choice_sizes(model.action_space), "epsilon": epsilon}
