"""A model is a Stable-Baselines3 features extractor, or a whole policy. A config's other keys are its arguments."""

import gymnasium as gym
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from gym_exec.experiments import register_model


@register_model("small_net")
class SmallNet(BaseFeaturesExtractor):
    def __init__(self, observation_space: gym.spaces.Box, width: int = 32) -> None:
        super().__init__(observation_space, features_dim=width)
        self.layer = torch.nn.Linear(observation_space.shape[0], width)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return torch.tanh(self.layer(observations))
