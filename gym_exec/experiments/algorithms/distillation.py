"""Oracle policy distillation (Fang et al., AAAI 2021): PPO that also imitates a teacher who sees the whole day."""

import dataclasses
from collections import deque
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from gym_exec._arguments import as_list
from gym_exec._envs import env_attribute, env_layers
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.evaluation.players import Predictor
from gym_exec.order_env.episodes import stamped
from gym_exec.order_env.settings import plain

DEFAULT_DISTILL_COEF = 0.01


class VecTeacher(VecEnvWrapper):
    """Hides an env's ``"oracle"`` columns from the student, and keeps them for the teacher.

    Args:
        venv: ExecOrder-v0, with ``"oracle"`` among its ``observations``.
        teacher: A model that was trained on such an env.
    """

    sees_the_future = False

    def __init__(self, venv: VecEnv, teacher: Any = None) -> None:
        names = env_attribute(venv, "observation_names") or ()
        self._shown = np.flatnonzero([not name.startswith("oracle_") for name in names])
        if len(self._shown) == len(names):
            raise ArgumentError("VecTeacher needs ExecOrder-v0 with 'oracle' among its observations.")
        whole: Any = venv.observation_space
        super().__init__(venv, spaces.Box(whole.low[self._shown], whole.high[self._shown], dtype=np.float32))
        self.teacher = teacher
        self.observation_names = tuple(names[index] for index in self._shown)
        spec = env_attribute(venv, "spec")
        groups = [group for group in as_list(spec.kwargs["observations"]) if group != "oracle"]
        self.spec = dataclasses.replace(spec, kwargs=spec.kwargs | {"observations": groups})
        facts = env_attribute(venv, "training_facts")
        self.training_facts = facts | {"settings": facts["settings"] | {"observations": plain(groups)}}
        self.observation_space = stamped(self.observation_space, self.training_facts)
        self._seen: deque[np.ndarray] = deque(maxlen=1)

    def _remember(self, n_steps: int) -> None:
        self._seen = deque(self._seen, maxlen=n_steps + 1)

    def reset(self) -> np.ndarray:
        self._seen.append(np.asarray(self.venv.reset()))
        return self._seen[-1][:, self._shown]

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        self._seen.append(np.asarray(observations))
        for slot in np.flatnonzero(dones):
            infos[slot]["terminal_observation"] = infos[slot]["terminal_observation"][self._shown]
        return self._seen[-1][:, self._shown], rewards, dones, infos

    def _advice(self) -> np.ndarray:
        """What the teacher would have done at each remembered step, env by env as a rollout buffer lists them."""
        if self.teacher is None:
            raise UsageError("VecTeacher has no teacher. Pass a model that was trained with the 'oracle' columns.")
        observations = np.stack(list(self._seen)[:-1], axis=1)
        flat = observations.reshape(-1, observations.shape[-1])
        return Predictor("teacher", self.teacher)(flat, np.ones(len(flat), bool), None)


class OPD(PPO):
    """PPO whose loss gains ``distill_coef`` × the negative log-likelihood of the teacher's action.

    Its env must be wrapped in ``VecTeacher``, unless ``distill_coef`` is 0. Other arguments are PPO's.
    """

    def __init__(self, *positional: Any, distill_coef: float = DEFAULT_DISTILL_COEF, **arguments: Any) -> None:
        super().__init__(*positional, **arguments)
        if self.target_kl is not None or self.clip_range_vf is not None:
            raise ArgumentError("OPD supports neither target_kl nor clip_range_vf.")
        self.distill_coef = distill_coef

    def _teacher(self) -> VecTeacher:
        for layer in env_layers(self.env):
            if isinstance(layer, VecTeacher):
                return layer
        raise ArgumentError("OPD needs an env that is wrapped in VecTeacher, or distill_coef=0.")

    def collect_rollouts(self, *positional: Any, **arguments: Any) -> bool:
        if self.distill_coef:
            self._teacher()._remember(self.n_steps)
        return super().collect_rollouts(*positional, **arguments)

    def train(self) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        buffer = self.rollout_buffer
        names = ("observations", "actions", "log_probs", "advantages", "returns")
        columns = [buffer.swap_and_flatten(getattr(buffer, name)) for name in names]
        advice = self._teacher()._advice() if self.distill_coef else columns[1]
        tensors = [buffer.to_torch(column).float() for column in (*columns, advice.reshape(columns[1].shape))]
        for _ in range(self.n_epochs):
            for rows in torch.split(torch.randperm(len(advice)), self.batch_size):
                losses = self._losses(*(tensor[rows] for tensor in tensors))
                weights = (1.0, self.vf_coef, self.ent_coef, self.distill_coef)
                self.policy.optimizer.zero_grad()
                sum(weight * loss for weight, loss in zip(weights, losses.values(), strict=True)).backward()  # type: ignore[union-attr]
                torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
                self.policy.optimizer.step()
                for name, loss in losses.items():
                    self.logger.record_mean(f"train/{name}_loss", loss.item())
            self._n_updates += 1

    def _losses(self, observations: torch.Tensor, *columns: torch.Tensor) -> dict[str, torch.Tensor]:
        actions, old_log_probs, advantages, returns, advice = columns
        old_log_probs, advantages, returns = old_log_probs.flatten(), advantages.flatten(), returns.flatten()
        if not isinstance(self.action_space, spaces.Box):
            actions, advice = actions.flatten(), advice.flatten()
        values, log_probs, entropy = self.policy.evaluate_actions(observations, actions)
        imitation = -self.policy.action_dist.log_prob(advice).mean()  # the distribution that was just evaluated
        if self.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        ratio, clip = (log_probs - old_log_probs).exp(), self.clip_range(self._current_progress_remaining)  # type: ignore[operator]
        return {
            "policy_gradient": -torch.min(advantages * ratio, advantages * ratio.clamp(1 - clip, 1 + clip)).mean(),
            "value": torch.nn.functional.mse_loss(values.flatten(), returns),
            "entropy": log_probs.mean() if entropy is None else -entropy.mean(),
            "distillation": imitation if self.distill_coef else torch.zeros(()),
        }
