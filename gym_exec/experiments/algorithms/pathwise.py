"""A learner for ExecOrder-v0 that uses the env's exact gradients, and so needs no exploration and no critic."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from gym_exec._arguments import above_zero, refuse_unknown, whole_number
from gym_exec._arrays import Floats, Records
from gym_exec._envs import env_attribute, env_layers
from gym_exec.errors import ArgumentError
from gym_exec.evaluation.trained_with import sorted_wrappers
from gym_exec.execution.envs.batch import BarBatch
from gym_exec.execution.kernel.gradients import MARGINAL, action_slopes, pace_shares, trace_episodes
from gym_exec.execution.kernel.records import EPISODE
from gym_exec.execution.kernel.rewards import NO_REWARD, REWARDS
from gym_exec.execution.problem import ExecOrderProblem
from gym_exec.order_env.user_functions import is_function
from gym_exec.snapshots.codec import describe_spec

_DEFAULT_RATE = 3e-3
_FEWEST_MINIBATCHES = 4
_FURTHER_ARGUMENTS = ("policy_kwargs", "seed", "device", "verbose", "tensorboard_log", "stats_window_size")
# The value head is never used, and the policy does not explore.
_POLICY: dict[str, Any] = {"net_arch": {"pi": [64, 64], "vf": []}, "log_std_init": -8.0}


@dataclass(frozen=True)
class _Rollout:
    """Whole episodes. The last three have a value for each step that was taken."""

    orders: Records
    actions: Floats  # by order and step
    observations: NDArray[np.float32]
    rows: NDArray[np.int64]
    numbers: NDArray[np.int64]


class Pathwise(OnPolicyAlgorithm):
    """Plays orders without noise, goes back through each for what every action cost, and descends that slope.

    Later bars do not react to fills, so the cost of every other action is known. It needs ExecOrder-v0 with the action
    ``"tilt"`` or ``"pace"``, and minimises the objective that the env's reward stands for. Gradients leave lots out.

    Args:
        policy: ``"MlpPolicy"``, or an ``ActorCriticPolicy`` class.
        env: ExecOrder-v0, best as ``make_sb3_env("ExecOrder-v0", 128)``.
        learning_rate: By default it falls from 0.003 to 0 over the run.
        orders_per_update: The least number of whole episodes that are played between updates.
        batch_size: The most steps in a minibatch. A pass has at least four minibatches.
        n_epochs: Passes over each rollout.
        max_grad_norm: Where the gradient is clipped.
        **arguments: ``policy_kwargs``, ``seed``, ``device``, ``verbose``, ``tensorboard_log`` or ``stats_window_size``.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": ActorCriticPolicy}

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule | None = None,
        orders_per_update: int = 128,
        batch_size: int = 2048,
        n_epochs: int = 1,
        max_grad_norm: float = 1.0,
        **arguments: Any,
    ) -> None:
        self.orders_per_update = whole_number("orders_per_update", orders_per_update, least=1)
        self.batch_size = whole_number("batch_size", batch_size, least=1)
        self.n_epochs = whole_number("n_epochs", n_epochs, least=1)
        builds = arguments.pop("_init_setup_model", True)
        refuse_unknown("Pathwise", arguments, _FURTHER_ARGUMENTS)
        arguments["policy_kwargs"] = _POLICY | (arguments.get("policy_kwargs") or {})
        unused: dict[str, Any] = {"gamma": 1.0, "gae_lambda": 1.0, "ent_coef": 0.0, "vf_coef": 0.0, "n_steps": 1}
        super().__init__(
            policy,
            env,
            LinearSchedule(_DEFAULT_RATE, 0.0, 1.0) if learning_rate is None else learning_rate,
            max_grad_norm=above_zero("max_grad_norm", max_grad_norm),
            use_sde=False,
            sde_sample_freq=-1,
            _init_setup_model=False,
            **unused,
            **arguments,
        )
        if self.env is not None:
            _differentiable_problem(self.env)
        if builds:
            self._setup_model()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_problem", "_rollouts"]

    def _setup_learn(self, *positional: Any, **arguments: Any) -> tuple[int, BaseCallback]:
        started = super()._setup_learn(*positional, **arguments)
        assert self.env is not None
        self._problem = _differentiable_problem(self.env)
        return started

    def _actions(self, observations: torch.Tensor) -> torch.Tensor:
        features = BasePolicy.extract_features(self.policy, observations, self.policy.pi_features_extractor)
        actions: torch.Tensor = self.policy.action_net(self.policy.mlp_extractor.forward_actor(features))
        return actions[:, 0]

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        self.policy.set_training_mode(False)
        callback.on_rollout_start()
        self._rollouts: list[_Rollout] = []
        while len(self._rollouts) * env.num_envs < self.orders_per_update:
            if (rollout := self._play(env, callback)) is None:
                return False
            self._rollouts.append(rollout)
        callback.on_rollout_end()
        return True

    def _play(self, env: VecEnv, callback: BaseCallback) -> _Rollout | None:
        """One episode in each env. Envs that finish early go on to others, which are not used."""
        if not np.all(self._last_episode_starts):
            self._last_obs = env.reset()  # type: ignore[assignment]
        problem, is_running = self._problem, np.ones(env.num_envs, bool)
        orders = problem.read_orders(env.get_attr("order"))
        taken = np.zeros((env.num_envs, -(-problem.market.n_bars // problem.settings.bars_per_step) + 1))
        seen: list[NDArray[np.float32]] = []
        rows: list[NDArray[np.int64]] = []
        while is_running.any():
            observations: Any = self._last_obs
            with torch.no_grad():
                actions = self._actions(torch.as_tensor(observations, device=self.device)).cpu().numpy().clip(-1, 1)
            new_obs, rewards, dones, infos = env.step(actions[:, None])
            taken[:, len(rows)] = actions * is_running
            seen.append(observations[is_running])
            rows.append(np.flatnonzero(is_running))
            is_running &= ~dones
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            if not callback.on_step():
                return None
            if dones.any():
                self._update_info_buffer(infos, dones)
        numbers = np.repeat(np.arange(len(rows)), [len(part) for part in rows])
        return _Rollout(orders, taken, np.concatenate(seen), np.concatenate(rows), numbers)

    def train(self) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        orders, actions, observations, numbers = (
            np.concatenate([getattr(rollout, name) for rollout in self._rollouts])
            for name in ("orders", "actions", "observations", "numbers")
        )
        rows = np.concatenate([rollout.rows + index * self.n_envs for index, rollout in enumerate(self._rollouts)])
        gradients = Gradients(self._problem, orders, actions)
        # In units of a step's mean objective, so that one clipping norm serves all markets.
        weights = 1 / orders["reward_scale"]
        weights *= len(rows) / max(np.abs(gradients.objectives * weights).sum(), 1e-9)
        inputs = torch.as_tensor(observations, device=self.device)
        n_batches = min(max(-(-len(rows) // self.batch_size), _FEWEST_MINIBATCHES), len(rows))
        for _ in range(self.n_epochs):
            for some in np.array_split(np.random.permutation(len(rows)), n_batches):  # noqa: NPY002
                outputs = self._actions(inputs[some])
                wanted = outputs.detach().cpu().numpy().astype(float)
                slopes = gradients.slopes(rows[some], numbers[some], wanted) * weights[rows[some]]
                self.policy.optimizer.zero_grad()
                outputs.backward(torch.as_tensor(slopes / len(some), dtype=outputs.dtype, device=self.device))  # type: ignore[no-untyped-call]
                torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
                self.policy.optimizer.step()
            self._n_updates += 1
        self.logger.record("train/objective_bps", gradients.objectives.mean())

    def learn(self, total_timesteps: int, *positional: Any, **arguments: Any) -> "Pathwise":
        """As Stable-Baselines3's. It ends with a whole rollout, so it may take a few more steps than are asked for."""
        if len(positional) < 3:
            arguments.setdefault("tb_log_name", "Pathwise")
        return super().learn(total_timesteps, *positional, **arguments)


class Gradients:
    """Traces the episodes that some actions gave, and then says what other actions would cost."""

    _EDGE = 0.98  # actions at the very bounds have no slope to bring them back

    def __init__(self, problem: ExecOrderProblem, orders: Records, actions: Floats) -> None:
        drift: dict[str, Any] = {"drift_weight": 1.0} if REWARDS[problem.settings.reward].pays_for_prices else {}
        self._batch = batch = BarBatch.of_each(problem, orders, reward=NO_REWARD, **drift)
        batch.tables.orders["lot"] = 0
        self._traced = np.zeros(actions.shape, EPISODE), np.zeros(actions.shape, MARGINAL)
        shares = pace_shares(batch.rules, batch.tables, actions)
        self.objectives = trace_episodes(batch.rules, batch.tables, shares, np.zeros_like(shares), *self._traced)[0]

    def slopes(self, rows: NDArray[np.int64], numbers: NDArray[np.int64], actions: Floats) -> Floats:
        """Of the objective in bps, by the action of step ``numbers[i]`` of order ``rows[i]``."""
        inside = actions.clip(-self._EDGE, self._EDGE)
        slopes = action_slopes(self._batch.rules, self._batch.tables, *self._traced, rows, numbers, inside)
        return np.where(slopes * (actions - inside) < 0, 0.0, slopes)  # nothing is gained beyond a bound


def _differentiable_problem(env: VecEnv) -> ExecOrderProblem:
    problem, spec = env_attribute(env, "problem"), describe_spec(env)
    if not isinstance(problem, ExecOrderProblem):
        name = spec["id"] if spec else "this env"
        raise ArgumentError(f"pathwise needs the gradients of ExecOrder-v0, and {name} has none. Use ppo.")
    wrappers = spec["wrappers"] if spec else []
    for reason in _obstacles(problem, wrappers, env):
        raise ArgumentError(f"pathwise cannot be used, since {reason}. Drop that, or use ppo.")
    _, unknown = sorted_wrappers(wrappers)
    for wrapper in unknown:
        warnings.warn(
            f"If {wrapper} changes actions or rewards, pathwise will not follow it. Use ppo then.", stacklevel=3
        )
    return problem


def _obstacles(problem: ExecOrderProblem, wrappers: list[dict[str, Any]], env: VecEnv) -> Iterator[str]:
    settings = problem.settings
    if settings.action not in ("tilt", "pace"):
        yield f"action={settings.action!r} is not a smooth change of the forecast's pace, as action='tilt' is"
    if is_function(settings.reward):
        yield "a reward of your own has no known gradient"
    elif not REWARDS[settings.reward].is_an_objective:
        yield f"reward={settings.reward!r} is not made of cost, drift and risk"
    for wrapper in wrappers:
        if wrapper["changes"] in ("action", "reward"):
            yield f"{wrapper['name']} changes each {wrapper['changes']} where the env's gradients cannot follow"
    names = [*(wrapper["name"] for wrapper in wrappers), *(type(layer).__name__ for layer in env_layers(env))]
    if any(name.endswith("AMPReward") for name in names):
        yield "a style reward has no known gradient"
