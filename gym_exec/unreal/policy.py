"""A game's four networks as one Stable-Baselines3 policy."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor

from gym_exec._arrays import Array
from gym_exec.errors import ArgumentError
from gym_exec.unreal.config import GameConfig
from gym_exec.unreal.distributions import choose_actions
from gym_exec.unreal.networks import Networks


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
