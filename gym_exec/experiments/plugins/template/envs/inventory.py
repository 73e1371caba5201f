"""An env registers with Gymnasium, as anywhere else."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class Inventory(gym.Env[Floats, Floats]):
    """Sell one unit in ``n_steps``, paying the square of each sale. Equal sales are best, and return -1 / n_steps."""

    def __init__(self, n_steps: int = 5) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (2,))  # what is left of the unit, and of the time
        self.action_space = gym.spaces.Box(-1, 1, (1,))  # from none to all of what is left
        self.n_steps = n_steps

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self.left, self.steps_left = 1.0, self.n_steps
        return self.observe(), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        self.steps_left -= 1
        sale = self.left * (float(action[0] + 1) / 2 if self.steps_left else 1)
        self.left -= sale
        return self.observe(), -(sale**2), self.steps_left == 0, False, {}

    def observe(self) -> Floats:
        return np.array([self.left, self.steps_left / self.n_steps], dtype=np.float32)


gym.register("Inventory-v0", entry_point="inventory:Inventory")
