"""A preprocessor is an observation wrapper. It applies in training and in every evaluation."""

from typing import Any

import gymnasium as gym

from gym_exec.experiments import register_preprocessor


@register_preprocessor("centred")
class Centred(gym.ObservationWrapper[Any, Any, Any]):
    """Maps a bounded Box onto [-1, 1]."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        space = env.observation_space
        assert isinstance(space, gym.spaces.Box)
        self.middle, self.radius = (space.high + space.low) / 2, (space.high - space.low) / 2
        self.observation_space = gym.spaces.Box(-1, 1, space.shape)

    def observation(self, observation: Any) -> Any:
        return (observation - self.middle) / self.radius
