"""PPO on a game's own networks, as a Stable-Baselines3 algorithm."""

import io
import os
import sys
import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Self

import gymnasium
import numpy as np
import torch
from pydantic import TypeAdapter
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import get_device, update_learning_rate
from stable_baselines3.common.vec_env import DummyVecEnv

from gym_exec._arrays import Array
from gym_exec.errors import ArgumentError, DataError, UsageError, refuse_newer
from gym_exec.unreal.batch import Batch, trim
from gym_exec.unreal.config import GameConfig, check_sizes
from gym_exec.unreal.game import GameStopped
from gym_exec.unreal.layers import Layer
from gym_exec.unreal.link import GameLink
from gym_exec.unreal.networks import ROLES, Networks, read_network
from gym_exec.unreal.normalization import Normalizer, warn_of_automatic_actions
from gym_exec.unreal.policy import GamePolicy, game_spaces
from gym_exec.unreal.update import Update

_SAVE_FORMAT = 1
_DECAY_EVERY = 1000  # updates
_CONFIG = TypeAdapter(GameConfig)
# Well above rounding, and above what the engine's approximate exponential should cause.
_MEMORY_TOLERANCE = 0.05


class _Spaces(gymnasium.Env[Array, Array]):
    """Callbacks expect a model to have an env. This one has the game's spaces and nothing else."""

    def __init__(self, config: GameConfig) -> None:
        self.observation_space, self.action_space = game_spaces(config)

    def reset(self, **_: Any) -> tuple[Array, dict[str, Any]]:
        return np.zeros(self.observation_space.shape or (), np.float32), {}

    def step(self, action: Array) -> NoReturn:
        raise UsageError("A Learning Agents game runs the policy itself and cannot be stepped. Use another env here.")


def _idle_env(config: GameConfig) -> DummyVecEnv:
    return DummyVecEnv([lambda: _Spaces(config)])


def _warn_of_engine_faults(encoder: Layer) -> None:
    """Engine 5.8's source seems to get these two wrong. A game would then run another policy than the one trained."""
    for layer in encoder.walk():
        if layer.kind == "Conv2d" and layer.fields["padding"]:
            fault = "a Conv2d with padding, in builds without vector instructions. Use a padding of 0"
        elif layer.kind == "Concat" and layer.fields["k"] > 1 and any("Conv" in part.kind for part in layer.walk()):
            fault = "a convolution beside other observations, for all agents but the first. Make it the only one"
        else:
            continue
        warnings.warn(f"The engine may miscompute {fault}, if train/memory_error or learning is poor.", stacklevel=3)


class UnrealPPO(BaseAlgorithm):
    """Trains the policy, critic, encoder and decoder of the games on ``link``.

    Args:
        link: From ``listen`` or ``attach``. If no game has connected yet, this waits for them.
        settings: Changes to the game's PPO settings, by the engine's names: ``{"EpsilonClip": 0.1}``.
        networks: Start from these, and not from the game's own.
        tensorboard_log: By default ``tensorboard`` in the link's folder, if the game's settings ask for it.
        device: By default what the game's settings ask for, if it is there.
        verbose: 1 prints the log after each batch.

    Attributes:
        settings: The settings in force, as in ``settings.epsilon_clip``.
        ending: Why ``learn`` last returned.
    """

    policy: GamePolicy

    def __init__(
        self,
        link: GameLink,
        *,
        settings: Mapping[str, Any] | None = None,
        networks: Networks | None = None,
        tensorboard_log: str | os.PathLike[str] | None = None,
        device: torch.device | str | None = None,
        verbose: int = 0,
    ) -> None:
        if not isinstance(link, GameLink):
            raise ArgumentError(f"UnrealPPO takes the link that listen() or attach() returns, not {link!r}.")
        link.connect()
        self.config = link.config
        self.settings = link.config.settings.replace(settings or {})
        if self.settings.use_mlflow:
            warnings.warn("UseMLflow is ignored. Use a Stable-Baselines3 logger, or UseTensorBoard.", stacklevel=2)
        if tensorboard_log is None and self.settings.use_tensor_board:
            tensorboard_log = link.folder / "tensorboard"
        super().__init__(
            GamePolicy,
            _idle_env(self.config),
            self.settings.learning_rate_policy,
            tensorboard_log=None if tensorboard_log is None else os.fspath(tensorboard_log),
            verbose=verbose,
            device=device or ("cpu" if self.settings.device == "CPU" else "auto"),
            seed=self.settings.seed % 2**32,
        )
        self.ending = ""
        self._initial = networks or link.networks
        self._observation_moments: dict[str, RunningMeanStd] = {}
        warn_of_automatic_actions(self.config.actions)
        _warn_of_engine_faults(self._initial.encoder.root)
        self._setup_model()
        self._use(link)

    def _setup_model(self) -> None:
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        check_sizes(self._initial, self.config)
        self.policy = policy = GamePolicy(self.config, self._initial).to(self.device)
        self._normalizer = Normalizer(self.config.observations, policy.encoder.root, self._observation_moments)
        acting = [*policy.actor.parameters(), *policy.encoder.parameters(), *policy.decoder.parameters()]
        self._policy_optimizer, self._critic_optimizer = (
            torch.optim.AdamW(parameters, weight_decay=self.settings.weight_decay)
            for parameters in (acting, policy.critic.parameters())
        )

    def _use(self, link: GameLink | None) -> None:
        self._link = link
        if link is None:
            return
        link.connect()
        for role, ours, theirs in zip(ROLES, self.networks, link.networks, strict=True):
            if (repr(ours.root), ours.compatibility_hash) != (repr(theirs.root), theirs.compatibility_hash):
                raise DataError(
                    f"The {role} was made for another game, or for other network settings. It is {ours.root!r:.300} "
                    f"with hash {ours.compatibility_hash:#x}; the game's is {theirs.root!r:.300} with hash "
                    f"{theirs.compatibility_hash:#x}."
                )
        self.config = self.policy.config = link.config

    @property
    def networks(self) -> Networks:
        """The four networks, with the present weights."""
        return self.policy.to_networks()

    def snapshot_files(self) -> dict[str, bytes]:
        """What ``SnapshotCallback`` writes: the four ``.bin`` files."""
        return self.networks.files()

    def learn(
        self,
        total_timesteps: int = sys.maxsize,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "UnrealPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train until ``total_timesteps``, the setting ``IterationNum``, a callback or a game ends it.

        Callbacks hear of each step after its batch has arrived, as if from one env, and of the end of training even if
        a game fails. Their ``locals`` hold ``rewards``, ``dones``, ``infos`` and ``batch``.
        """
        if self._link is None:
            raise UsageError("This model has no game. Load it with UnrealPPO.load(path, link).")
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        callback.on_training_start(locals(), globals())
        try:
            self.ending = self._run(self._link, callback, total_timesteps, log_interval)
        except GameStopped as stop:
            self.ending = str(stop)
        finally:
            callback.on_training_end()
        return self

    def _run(self, link: GameLink, callback: BaseCallback, total_timesteps: int, log_interval: int) -> str:
        if not link.needs_networks and link.networks.files() != self.snapshot_files():
            link.receive()  # Played with other weights than ours, so of no use.
        if link.needs_networks:
            link.send(self.networks)
        batches = 0
        while self.num_timesteps < total_timesteps:
            if self._n_updates >= self.settings.iteration_num:
                return f"Training is complete after {self._n_updates:,} updates, the game's IterationNum."
            callback.on_rollout_start()
            batch = link.receive()
            if not self._report_steps(batch, callback):
                return f"A callback ended training at step {self.num_timesteps:,}."
            callback.on_rollout_end()
            self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
            # A batch that was played on raw units gives only the statistics.
            if not self._normalizer.are_first_values(batch.observations):
                self._train(batch)
            self._normalizer.update(batch.observations)
            batches += 1
            if log_interval and batches % log_interval == 0:
                self.dump_logs()  # Before sending: a game empties its trainer's output pipe only while it waits.
            link.send(self.networks)
        return f"Training is complete after {self.num_timesteps:,} steps."

    def _report_steps(self, batch: Batch, callback: BaseCallback) -> bool:
        """Tell the callback of each step, as if one env had played the episodes in turn."""
        callback.update_locals({"batch": batch})
        ended, going = np.array([True]), np.array([False])
        for episode, (start, length) in enumerate(zip(batch.starts.tolist(), batch.lengths.tolist(), strict=True)):
            rewards = batch.rewards[start : start + length, None]
            for step, reward in enumerate(rewards, start=1):
                dones = ended if step == length else going
                infos: list[dict[str, Any]] = [{}]
                if step == length:
                    infos[0]["TimeLimit.truncated"] = not batch.terminated[episode]
                    if not batch.overflowed[episode]:
                        infos[0]["episode"] = {"r": float(rewards.sum()), "l": length}
                        self._update_info_buffer(infos, dones)
                self.num_timesteps += 1
                callback.update_locals({"rewards": reward, "dones": dones, "infos": infos})
                if not callback.on_step():
                    return False
        return True

    def _train(self, batch: Batch) -> None:
        settings = self.settings
        batch = trim(batch, settings.trim_episode_start_step_num, settings.trim_episode_end_step_num)
        if not len(batch):
            warnings.warn("No step of a batch is left to learn from. Lower the TrimEpisode settings.", stacklevel=1)
            return
        update = Update(self.policy, batch, settings)
        if not self._n_updates:
            for _ in range(settings.critic_warmup_iterations):
                self._descend(self._critic_optimizer, update.critic_loss(), settings.learning_rate_critic)
            update.estimate()
        for _ in range(min(settings.iterations_per_gather, settings.iteration_num - self._n_updates)):
            self._descend(self._critic_optimizer, update.critic_loss(), settings.learning_rate_critic)
            self._descend(self._policy_optimizer, update.policy_loss(), settings.learning_rate_policy)
            self._n_updates += 1
        metrics = update.metrics() | {"learning_rate": self._policy_optimizer.param_groups[0]["lr"]}
        for name, value in metrics.items():
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if metrics.get("memory_error", 0) > _MEMORY_TOLERANCE:
            warnings.warn(
                "The memory that the game reports is not what its networks give here (train/memory_error). Unless its "
                "episodes span several updates, this engine computes a layer differently, and learning will suffer.",
                stacklevel=1,
            )

    def _descend(self, optimizer: torch.optim.Optimizer, loss: torch.Tensor, rate: float) -> None:
        update_learning_rate(optimizer, rate * self.settings.learning_rate_decay ** (self._n_updates // _DECAY_EVERY))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        if self.settings.use_grad_norm_max_clipping:
            torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], self.settings.grad_norm_max)
        optimizer.step()

    def dump_logs(self) -> None:
        elapsed_s = max(time.time_ns() - self.start_time, 1) / 1e9
        if self.ep_info_buffer:
            for name, key in (("ep_rew_mean", "r"), ("ep_len_mean", "l")):
                self.logger.record(f"rollout/{name}", float(np.mean([info[key] for info in self.ep_info_buffer])))
        self.logger.record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / elapsed_s))
        self.logger.record("time/time_elapsed", int(elapsed_s), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

    def _excluded_save_params(self) -> list[str]:
        rebuilt = ["_link", "_initial", "_normalizer", "config", "settings", "policy_class"]
        return super()._excluded_save_params() + rebuilt

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "_policy_optimizer", "_critic_optimizer"], []

    def save(
        self,
        path: str | Path | io.BufferedIOBase,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        # As plain values, so that a saved model does not depend on the names of private classes.
        self._game = {
            "format": _SAVE_FORMAT,
            "config": _CONFIG.dump_json(
                replace(self.config, settings=self.settings), by_alias=True, exclude_unset=True
            ),
            "networks": [network.to_bytes() for network in self.networks],
        }
        super().save(path, exclude, include)

    @classmethod
    def load(  # type: ignore[override]
        cls, path: str | Path | io.BufferedIOBase, link: GameLink | None = None, *, device: torch.device | str = "auto"
    ) -> Self:
        """A model that ``save`` wrote, with its settings and optimisers. Without a link it can only predict.

        The file holds pickles, so load only what you trust.
        """
        if link is not None and not isinstance(link, GameLink):
            raise ArgumentError("An UnrealPPO has no env. Resume it with UnrealPPO.load('model.zip', link).")
        try:
            data, parameters, _ = load_from_zip_file(path, device=device)
        except (OSError, ValueError) as error:
            raise DataError(f"Cannot load {path}: {error}") from None
        if data is None or "_game" not in data:
            raise DataError(f"{path} was not saved by UnrealPPO.")
        refuse_newer(path, data["_game"]["format"], _SAVE_FORMAT)
        model = cls.__new__(cls)
        model.config = _CONFIG.validate_json(data["_game"]["config"])
        model.settings = model.config.settings
        model._initial = Networks(*map(read_network, data["_game"]["networks"]))
        BaseAlgorithm.__init__(model, GamePolicy, _idle_env(model.config), 0.0)
        model._observation_moments = {}
        vars(model).update(data, device=get_device(device))
        model._setup_model()
        model.set_parameters(parameters)
        model._use(link)
        return model
