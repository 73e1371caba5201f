"""A game's four networks as one Stable-Baselines3 policy, and the distribution that it samples its actions from."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor
from torch.nn import functional

from gym_exec._arrays import Array
from gym_exec.errors import ArgumentError
from gym_exec.unreal.config import GameConfig
from gym_exec.unreal.networks import Networks
from gym_exec.unreal.schema import ActionNode

# The upper limit is the engine's. The lower one keeps a collapsed deviation from making infinite gradients.
MIN_LOG_STD, _MAX_LOG_STD = -20.0, 10.0
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2
_FORBIDDEN = -1e30

_Terms = tuple[Tensor, Tensor]


def _gaussian(parameters: Tensor, count: int) -> tuple[Tensor, Tensor]:
    return parameters[..., :count], parameters[..., count:].clamp(MIN_LOG_STD, _MAX_LOG_STD)


def _choice(logits: Tensor, chosen: Tensor, masks: Tensor, *, is_exclusive: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The log-probability, the entropy, and the chance of each entry."""
    if is_exclusive:
        logs = logits.masked_fill(masks, _FORBIDDEN).log_softmax(-1).masked_fill(masks, 0)
        chances = logs.exp() * ~masks
        return (logs * chosen).sum(-1), -(chances * logs).sum(-1), chances
    on, off, chances = functional.logsigmoid(logits), functional.logsigmoid(-logits), logits.sigmoid()
    log_prob, entropy = torch.lerp(off, on, chosen), -torch.lerp(off, on, chances)
    return (log_prob * ~masks).sum(-1), (entropy * ~masks).sum(-1), chances * ~masks


def _each_child(node: ActionNode, parameters: Tensor, actions: Tensor, modifiers: Tensor) -> _Terms:
    """Their terms, stacked on a last axis."""
    terms = []
    for child in node.children:
        own = parameters[..., : child.distribution_size], actions[..., : child.vector_size]
        terms.append(evaluate_actions(child, *own, modifiers[..., : child.modifier_width]))
        parameters, modifiers = parameters[..., child.distribution_size :], modifiers[..., child.modifier_width :]
        if node.type != "OrExclusive":  # whose children all start at column 0
            actions = actions[..., child.vector_size :]
    return torch.stack([term[0] for term in terms], -1), torch.stack([term[1] for term in terms], -1)


def evaluate_actions(node: ActionNode, parameters: Tensor, actions: Tensor, modifiers: Tensor) -> _Terms:
    """The log-probability of ``actions``, and the distribution's entropy. What is masked adds to neither."""
    count, rest = node.count, modifiers[..., 1:]
    if not node.distribution_size:
        return parameters.sum(-1), parameters.sum(-1)
    if node.type == "Array":
        parts = (torch.unflatten(x, -1, (count, -1)) for x in (parameters, actions, rest))
        log_prob, entropy = evaluate_actions(node.children[0], *parts)
        return log_prob.sum(-1), entropy.sum(-1)
    if node.type in ("And", "Encoding"):
        log_prob, entropy = _each_child(node, parameters, actions, rest)
        return log_prob.sum(-1), entropy.sum(-1)
    masks = (rest[..., :count] != 0) & (modifiers[..., :1] != 0)
    if node.type == "Continuous":
        mean, log_std = _gaussian(parameters, count)
        distance = (actions - mean).masked_fill(masks, 0) / log_std.exp()
        log_scale = (log_std + _LOG_ROOT_2PI) * ~masks
        return -(distance.square() / 2 + log_scale).sum(-1), (log_scale + 0.5 * ~masks).sum(-1)
    chosen, is_exclusive = actions[..., -count:], node.type.endswith("Exclusive")
    log_prob, entropy, chances = _choice(parameters[..., -count:], chosen, masks, is_exclusive=is_exclusive)
    if node.children:
        log_probs, entropies = _each_child(node, parameters, actions, rest[..., count:])
        log_prob = log_prob + torch.where(chosen != 0, log_probs, 0).sum(-1)
        entropy = entropy + (chances * entropies).sum(-1)
    return log_prob, entropy


def choose_actions(node: ActionNode, parameters: Tensor, *, deterministic: bool) -> Tensor:
    """Action vectors, as a game without modifiers picks them with a noise scale of 0 or 1."""
    count = node.count
    if not node.distribution_size:
        return parameters
    if node.type == "Array":
        elements = torch.unflatten(parameters, -1, (count, -1))
        return choose_actions(node.children[0], elements, deterministic=deterministic).flatten(-2)
    if node.type == "Continuous":
        mean, log_std = _gaussian(parameters, count)
        return mean if deterministic else mean + log_std.exp() * torch.randn_like(mean)
    parts = []
    for child in node.children:
        parts.append(choose_actions(child, parameters[..., : child.distribution_size], deterministic=deterministic))
        parameters = parameters[..., child.distribution_size :]
    if node.type in ("And", "Encoding"):
        return torch.cat(parts, -1)
    if node.type.endswith("Inclusive"):
        flags = (parameters > 0).float() if deterministic else parameters.sigmoid().bernoulli()
        return torch.cat([*(part * flags[..., index, None] for index, part in enumerate(parts)), flags], -1)
    gumbel = 0 if deterministic else -torch.empty_like(parameters).exponential_().log()
    picked = (parameters + gumbel).argmax(-1)
    flags, width = functional.one_hot(picked, count).float(), node.vector_size - count
    shared = flags.new_zeros((*flags.shape[:-1], width))
    for index, part in enumerate(parts):
        shared = shared + functional.pad(part, (0, width - part.shape[-1])) * flags[..., index, None]
    return torch.cat([shared, flags], -1)


def game_spaces(config: GameConfig) -> tuple[spaces.Box, spaces.Box]:
    """The raw observation and action vectors. Stable-Baselines3 takes only finite bounds on actions."""
    most = float(np.finfo(np.float32).max)
    observations = spaces.Box(-np.inf, np.inf, (config.observations.vector_size,), np.float32)
    return observations, spaces.Box(-most, most, (config.actions.vector_size,), np.float32)


class GamePolicy(BasePolicy):
    def __init__(self, config: GameConfig, networks: Networks) -> None:
        super().__init__(*game_spaces(config))
        self.config = config
        self.actor, self.critic, self.encoder, self.decoder = (network.to_torch() for network in networks)

    def to_networks(self) -> Networks:
        return Networks(*(module.to_network() for module in (self.actor, self.critic, self.encoder, self.decoder)))

    def forward(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """For observations of shape (steps, ..., size): the distribution vectors, and the memory after the last."""
        sizes, outputs = [self.config.actions.encoded_size, self.config.memory_size], []
        for encoded in self.encoder(observations):
            output, memory = self.actor(torch.cat([encoded, memory], -1)).split(sizes, -1)
            outputs.append(output)
        return self.decoder(torch.stack(outputs)), memory

    def values(self, observations: Tensor, memories: Tensor) -> Tensor:
        # The critic's loss has the scale of the rewards, and would drown the policy's in a shared encoder.
        with torch.no_grad():
            encoded = self.encoder(observations)
        values: Tensor = self.critic(torch.cat([encoded, memories], -1))
        return values.squeeze(-1)

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        return torch.as_tensor(self.predict(observation.cpu().numpy(), deterministic=deterministic)[0])

    @torch.no_grad()
    def predict(
        self,
        observation: Array | dict[str, Array],
        state: tuple[Array, ...] | None = None,
        episode_start: Array | None = None,
        deterministic: bool = False,
    ) -> tuple[Array, tuple[Array, ...] | None]:
        """The action vector for one raw observation or a batch of them, and the memory to pass back as ``state``."""
        observations = torch.tensor(np.asarray(observation, np.float32), device=self.device)
        size = self.config.observations.vector_size
        if observations.ndim not in (1, 2) or observations.shape[-1] != size:
            raise ArgumentError(f"observation must have shape ({size},) or (n, {size}), not {np.shape(observations)}.")
        memory = observations.new_zeros((*observations.shape[:-1], self.config.memory_size))
        if state is not None:
            if np.shape(state[0]) != memory.shape:
                raise ArgumentError("state must be what predict() last returned for as many observations, or None.")
            memory = observations.new_tensor(state[0])
        if episode_start is not None:
            starts = torch.tensor(np.asarray(episode_start, bool), device=self.device)
            memory = memory * ~starts.reshape(*memory.shape[:-1], 1)
        parameters, memory = self(observations[None], memory)
        actions = choose_actions(self.config.actions, parameters[0], deterministic=deterministic)
        return actions.cpu().numpy(), (memory.cpu().numpy(),)
