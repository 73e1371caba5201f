"""A features extractor that reads the observation's sequences with GRUs."""

import re
from collections import defaultdict
from collections.abc import Sequence

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from gym_exec.errors import ArgumentError

# A GRU step takes several bars at once, as the paper's does, which makes it that many times as fast.
_RECENT_COLUMNS_PER_STEP = 5 * 3
_FEATURE_COLUMNS_PER_STEP = 30 * 6
_QLIB_WIDTH = 2 * 240 * 6


class SequenceExtractor(BaseFeaturesExtractor):
    """One GRU over ``"recent_bars"`` and one over each feature folder. Every other column passes through as it is.

    Args:
        observation_names: The env's attribute of that name.
        width: Of each GRU.
    """

    def __init__(self, observation_space: spaces.Box, observation_names: Sequence[str], width: int = 64) -> None:
        if len(observation_names or ()) != observation_space.shape[0]:
            raise ArgumentError("SequenceExtractor needs the observation_names of ExecOrder-v0, one for each column.")
        groups: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(observation_names):
            found = re.fullmatch(r"(bar)-\d+_\w+|(feature\d+)_\d+", name)
            groups[found[1] or found[2] if found else ""].append(index)
        plain = groups.pop("")
        if not groups:
            raise ArgumentError("SequenceExtractor has no sequence to read. Add 'recent_bars' to observations.")
        super().__init__(observation_space, len(plain) + width * len(groups))
        self.register_buffer("plain", torch.tensor(plain))
        self.readers = nn.ModuleList(_Reader(name, columns, width) for name, columns in groups.items())

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        read = [reader(observations) for reader in self.readers]
        return torch.cat([observations[:, self.get_buffer("plain")], *read], dim=1)


class _Reader(nn.Module):
    def __init__(self, name: str, columns: list[int], width: int) -> None:
        super().__init__()
        per_step = _RECENT_COLUMNS_PER_STEP if name == "bar" else _FEATURE_COLUMNS_PER_STEP
        if len(columns) == _QLIB_WIDTH:  # it holds today before yesterday
            columns = columns[_QLIB_WIDTH // 2 :] + columns[: _QLIB_WIDTH // 2]
        steps = torch.tensor(columns).reshape(-1, per_step if len(columns) % per_step == 0 else len(columns))
        self.register_buffer("steps", steps)
        self.cell = nn.GRUCell(steps.shape[1], width)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        state = observations.new_zeros(observations.shape[0], self.cell.hidden_size)
        for step in observations[:, self.get_buffer("steps")].unbind(1):
            state = self.cell(step, state)
        return state
