"""PPO's update of a game's networks from one batch."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from stable_baselines3.common.utils import explained_variance
from torch import Tensor

from gym_exec._arrays import Array
from gym_exec.unreal.batch import Batch
from gym_exec.unreal.config import PPOSettings
from gym_exec.unreal.policy import GamePolicy, evaluate_actions

_CHUNK = 8192
_MAX_LOG_RATIO = 20.0


def estimate_advantages(batch: Batch, values: Array, final_values: Array, discount: float, decay: float) -> Array:
    """Generalised advantage estimates. Only truncated episodes are bootstrapped."""
    lasts = batch.starts + batch.lengths - 1
    next_values = np.roll(values, -1)
    next_values[lasts] = np.where(batch.terminated, 0, final_values)
    advantages: Array = batch.rewards + discount * next_values - values
    for back in range(1, batch.lengths.max()):  # all episodes at once, from their ends
        rows = lasts[batch.lengths > back] - back
        advantages[rows] += discount * decay * advantages[rows + 1]
    return advantages


def cut_windows(batch: Batch, length: int) -> tuple[Array, Array]:
    """Every step once, in runs within an episode. Rows of shape (steps, runs), and which are not just padding."""
    length = min(length, int(batch.lengths.max()))
    ends = np.repeat(batch.starts + batch.lengths, batch.lengths)
    firsts = np.flatnonzero((np.arange(len(batch)) - np.repeat(batch.starts, batch.lengths)) % length == 0)
    rows = firsts + np.arange(length)[:, None]
    return np.minimum(rows, ends[firsts] - 1), rows < ends[firsts]


def _minibatches(total: int, size: int, device: torch.device) -> Iterator[Tensor]:
    """For ever, in shuffled passes over ``range(total)``."""
    size = min(max(size, 1), total)
    while True:
        yield from torch.split(torch.randperm(total, device=device)[: total - total % size], size)


class Update:
    """Made while the policy still has the weights that played the batch."""

    def __init__(self, policy: GamePolicy, batch: Batch, settings: PPOSettings) -> None:
        self._policy, self._batch, self._settings = policy, batch, settings
        self._logged: defaultdict[str, list[float]] = defaultdict(list)
        self._observations, self._actions = self._tensor(batch.observations), self._tensor(batch.actions)
        self._memories, self._modifiers = self._tensor(batch.memories), self._tensor(batch.modifiers)
        if not policy.config.modifier_size:
            self._modifiers = self._actions.new_zeros(()).expand(len(batch), policy.config.actions.modifier_width)
        rows, real = cut_windows(batch, settings.policy_window if policy.config.memory_size else 1)
        self._rows, self._real = self._tensor(rows), self._tensor(real)
        windows = rows.shape[1]
        self._windows = _minibatches(windows, round(settings.policy_batch_size * windows / len(batch)), policy.device)
        self._steps = _minibatches(len(batch), settings.critic_batch_size, policy.device)
        self.log_probs = self._replay()
        self.estimate()

    def _tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self._policy.device)

    def _evaluate(self, parameters: Tensor, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        return evaluate_actions(self._policy.config.actions, parameters, self._actions[rows], self._modifiers[rows])

    @torch.no_grad()
    def _replay(self) -> Tensor:
        """The log-probabilities, which the game does not send."""
        log_probs, memories = [], []
        for start in range(0, len(self._batch), _CHUNK):
            rows = slice(start, start + _CHUNK)
            parameters, memory = self._policy(self._observations[None, rows], self._memories[rows])
            log_probs.append(self._evaluate(parameters[0], rows)[0])
            memories.append(memory)
        if self._policy.config.memory_size:
            # The memory is the one network output that a game reports, so it tests our arithmetic against its own.
            recorded = np.roll(self._batch.memories, -1, axis=0)
            recorded[self._batch.starts + self._batch.lengths - 1] = self._batch.final_memories
            errors = (torch.cat(memories) - self._tensor(recorded)).abs().amax(-1)
            self._logged["memory_error"].append(errors.median().item())
        return torch.cat(log_probs)

    @torch.no_grad()
    def _values(self, observations: Array, memories: Array) -> Array:
        chunks = zip(*(torch.split(self._tensor(array), _CHUNK) for array in (observations, memories)), strict=True)
        return torch.cat([self._policy.values(*chunk) for chunk in chunks]).cpu().numpy()

    def estimate(self) -> None:
        """Work out returns and advantages with the critic as it is now."""
        batch, settings = self._batch, self._settings
        values = self._values(batch.observations, batch.memories)
        final_values = self._values(batch.final_observations, batch.final_memories)
        advantages = estimate_advantages(batch, values, final_values, settings.discount_factor, settings.gae_lambda)
        self.returns = self._tensor(advantages + values)
        self._logged["explained_variance"] = [explained_variance(values, advantages + values)]
        if settings.advantage_normalization and len(batch) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        self.advantages = self._tensor(advantages.clip(settings.advantage_min, settings.advantage_max))

    def critic_loss(self) -> Tensor:
        """Of the next minibatch."""
        rows = next(self._steps)
        values = self._policy.values(self._observations[rows], self._memories[rows])
        error = (values - self.returns[rows]).square().mean()
        self._log(value_loss=error)
        return error + self._settings.return_regularization_weight * values.abs().mean()

    def policy_loss(self) -> Tensor:
        """Of the next minibatch. Each window is played again from the memory that the game had at its start."""
        settings, windows = self._settings, next(self._windows)
        rows, real = self._rows[:, windows], self._real[:, windows]
        parameters = self._policy(self._observations[rows], self._memories[rows[0]])[0][real]
        rows = rows[real]
        log_probs, entropies = self._evaluate(parameters, rows)
        log_ratio = (log_probs - self.log_probs[rows]).clamp(max=_MAX_LOG_RATIO)
        ratio, advantages = log_ratio.exp(), self.advantages[rows]
        clipped = ratio.clamp(1 - settings.epsilon_clip, 1 + settings.epsilon_clip)
        surrogate, entropy = -torch.minimum(ratio * advantages, clipped * advantages).mean(), entropies.mean()
        self._log(
            policy_gradient_loss=surrogate,
            entropy_loss=-entropy,
            approx_kl=(ratio - 1 - log_ratio).mean(),
            clip_fraction=(ratio != clipped).float().mean(),
        )
        loss: Tensor = (
            settings.action_surrogate_weight * surrogate
            - settings.action_entropy_weight * entropy
            + settings.action_regularization_weight * parameters.abs().mean()
        )
        return loss

    def _log(self, **values: Tensor) -> None:
        for name, value in values.items():
            self._logged[name].append(value.item())

    def metrics(self) -> dict[str, float]:
        return {name: float(np.mean(values)) for name, values in self._logged.items()}
