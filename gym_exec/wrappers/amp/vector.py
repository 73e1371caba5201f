"""The style reward for a Gymnasium vector env."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

import numpy as np
import torch
from gymnasium.vector import VectorEnv, VectorWrapper

from gym_exec._arrays import Flags
from gym_exec._envs import AutoresetMode, autoreset_mode_of, split_reset_mask
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.wrappers.amp.clips import Floats
from gym_exec.wrappers.amp.controls import Controls
from gym_exec.wrappers.amp.core import Core, Options
from gym_exec.wrappers.amp.env import refuse_drifting_observations
from gym_exec.wrappers.amp.features import pick

Infos = dict[str, Any]


class VectorAMPReward(Controls, VectorWrapper):
    """``AMPReward`` around a whole vector env, in any autoreset mode: one discriminator scores all envs at once.

    ```python
    envs = VectorAMPReward(gym.make_vec("Pendulum-v1", 8), "demos.npz")
    ```

    It takes the arguments of ``AMPReward``. The discriminator stays in this process, wherever the envs run. ``info``
    has each env's unweighted ``task_reward`` and ``style_reward``. Wrappers that normalise observations go outside this
    one, and those that restart envs inside.

    If the env gives torch tensors, the rewards are tensors on the same device. Such an env is taken to reset in the
    step that ends an episode, unless its ``metadata["autoreset_mode"]`` says otherwise, and need not give
    ``final_obs``. The features are copied to the CPU each step. A ``features`` function gets one env's NumPy arrays at
    a time, so for thousands of envs choose them by index, by key or by ``info_key``.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], demos: Any, **options: Unpack[Options]) -> None:
        if not isinstance(env, VectorEnv):
            raise ArgumentError(f"VectorAMPReward wraps a Gymnasium vector env, not {type(env).__name__}.")
        VectorWrapper.__init__(self, env)
        refuse_drifting_observations(env)
        self._amp = Core(env, env.num_envs, demos, **options)
        self._mode = autoreset_mode_of(env)
        self._states_its_mode = "autoreset_mode" in env.metadata or hasattr(env.unwrapped, "autoreset_mode")
        self._resets_next: Flags | None = None

    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Any, Infos]:
        slots, _ = split_reset_mask(_on_cpu(options), self.num_envs)  # before the env pops it
        observations, infos = self.env.reset(seed=seed, options=options)
        tensor = _first_tensor(observations)
        if tensor is not None and not self._states_its_mode:
            self._mode = AutoresetMode.SAME_STEP  # as simulators on a GPU do
        self._begin(slots, self._readable(observations), self._chosen(infos))
        self._resets_next = np.zeros_like(slots) if self._resets_next is None else self._resets_next & ~slots
        nothing = np.zeros(self.num_envs)
        return observations, _with_rewards(infos, nothing, nothing, slots, tensor)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Infos]:
        if self._resets_next is None:
            raise UsageError("Call reset() before step().")
        observations, task, terminated, truncated, infos = self.env.step(actions)
        core, tensor = self._amp, _first_tensor(task)
        has_terminated = _flags(terminated)
        done = has_terminated | _flags(truncated)
        was_replaced = done if self._mode is AutoresetMode.SAME_STEP else np.zeros_like(done)
        final_infos = infos.get("final_info", {})
        is_cut = np.where(was_replaced, *(_flags(each.get("restarted", False)) for each in (final_infos, infos)))
        is_real = ~(self._resets_next | is_cut)

        seen, acted, chosen = self._readable(observations), self._readable(actions), self._chosen(infos)
        final, final_chosen = None, {}
        if was_replaced.any():
            final = _on_cpu(infos.get("final_obs", infos.get("final_observation")))  # its name before Gymnasium 1.0
            final_chosen = self._chosen(final_infos)

        def frame_of(slot: int) -> Floats | None:
            if not was_replaced[slot]:
                return core.features.frame(pick(seen, slot), pick(acted, slot), self._info(chosen, slot))
            if core.features.info_key is not None:
                info = self._info(final_chosen, slot)
                return core.features.frame(None, pick(acted, slot), info) if final_infos else None
            return None if final is None else core.features.frame(pick(final, slot), pick(acted, slot), {})

        frames, has_frame = core.gather(is_real, frame_of, core.features.batch(seen, chosen), was_replaced)
        own_rewards = np.array(_on_cpu(task), dtype=float).ravel()
        step = core.step(frames, own_rewards, is_real, has_terminated, done, is_shown=is_real & has_frame)
        if (begun := self._resets_next | was_replaced).any():
            self._begin(begun, seen, chosen)
        self._resets_next = done if self._mode is AutoresetMode.NEXT_STEP else np.zeros_like(done)
        infos = _with_rewards(infos, step.task, step.style, np.ones(self.num_envs, dtype=bool), tensor)
        if was_replaced.any():
            infos["final_info"] = _with_rewards(final_infos, step.task, step.style, was_replaced, tensor)
        return observations, _like(tensor, step.rewards.reshape(np.shape(task))), terminated, truncated, infos

    def _begin(self, slots: Flags, observations: Any, infos: Infos) -> None:
        self._amp.begin(slots, observations, partial(self._info, infos), infos)

    def _readable(self, batch: Any) -> Any:
        """A function gets arrays, as it does from the demonstrations. Else only the chosen parts leave the device."""
        return batch if self._amp.features.function is None else _on_cpu(batch)

    def _chosen(self, infos: Infos) -> Infos:
        """With the features' key and its mask on the CPU."""
        if (key := self._amp.features.info_key) is None:
            return {}
        return {name: _on_cpu(value) if name in (key, f"_{key}") else value for name, value in infos.items()}

    def _info(self, infos: Mapping[str, Any], slot: int) -> Infos:
        """One env's ``info``, from what ``_chosen`` gave."""
        keys = [key for key in infos if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][slot])]
        return {key: pick(infos[key], slot) if key == self._amp.features.info_key else None for key in keys}


def _with_rewards(infos: Infos, task: np.ndarray, style: np.ndarray, mask: Flags, tensor: torch.Tensor | None) -> Infos:
    rewards = {"task_reward": np.where(mask, task, 0.0), "style_reward": np.where(mask, style.astype(float), 0.0)}
    added = rewards | {f"_{key}": mask for key in rewards}
    return infos | {key: _like(tensor, values) for key, values in added.items()}


def _first_tensor(batch: Any) -> torch.Tensor | None:
    if isinstance(batch, Mapping | tuple):
        parts = batch.values() if isinstance(batch, Mapping) else batch
        return next((found for part in parts if (found := _first_tensor(part)) is not None), None)
    return batch if isinstance(batch, torch.Tensor) else None


def _on_cpu(batch: Any) -> Any:
    """With arrays in place of its tensors."""
    if isinstance(batch, torch.Tensor):
        return (batch.float() if batch.dtype is torch.bfloat16 else batch).numpy(force=True)
    if isinstance(batch, Mapping):
        return {key: _on_cpu(part) for key, part in batch.items()}
    return tuple(map(_on_cpu, batch)) if isinstance(batch, tuple) else batch


def _flags(values: Any) -> Flags:
    return np.array(_on_cpu(values), dtype=bool).ravel()


def _like(tensor: torch.Tensor | None, values: np.ndarray) -> Any:
    """A copy of ``values``. If the env gave a ``tensor``, it is one too, on that device and with its kind of float."""
    if tensor is None:
        return values.copy()
    floats = tensor.dtype if tensor.is_floating_point() else torch.float32
    return torch.tensor(values, dtype=torch.bool if values.dtype == bool else floats, device=tensor.device)
