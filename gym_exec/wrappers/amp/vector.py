"""The style reward for a Gymnasium vector env."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from gym_exec._arrays import Flags
from gym_exec._envs import AutoresetMode, autoreset_mode_of, split_reset_mask
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.wrappers.amp.core import Controls, Core, Options
from gym_exec.wrappers.amp.env import refuse_drifting_observations
from gym_exec.wrappers.amp.features import pick

Infos = dict[str, Any]


class VectorAMPReward(Controls, VectorWrapper):
    """``AMPReward`` around a whole vector env, in any autoreset mode: one discriminator scores all envs at once.

    ```python
    envs = VectorAMPReward(gym.make_vec("Pendulum-v1", 8), "demos.npz", update_every=2000)
    ```

    It takes the arguments of ``AMPReward``. Without ``update_every``, call ``update()`` after each rollout. The
    discriminator stays in this process, wherever the envs run. ``info`` has each env's unweighted ``task_reward`` and
    ``style_reward``. Wrappers that normalise observations go outside this one, and those that restart envs inside.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], demos: Any, **options: Unpack[Options]) -> None:
        if not isinstance(env, VectorEnv):
            raise ArgumentError(f"VectorAMPReward wraps a Gymnasium vector env, not {type(env).__name__}.")
        VectorWrapper.__init__(self, env)
        refuse_drifting_observations(env)
        self._amp = Core(env, env.num_envs, demos, **options)
        self._mode = autoreset_mode_of(env)
        self._resets_next: Flags | None = None

    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Any, Infos]:
        slots, _ = split_reset_mask(options, self.num_envs)  # before the env pops it
        observations, infos = self.env.reset(seed=seed, options=options)
        self._amp.begin(slots, observations, partial(self._info, infos))
        self._resets_next = np.zeros_like(slots) if self._resets_next is None else self._resets_next & ~slots
        return observations, _with_rewards(infos, np.zeros(self.num_envs), np.zeros(self.num_envs), slots)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Infos]:
        if self._resets_next is None:
            raise UsageError("Call reset() before step().")
        observations, task, terminated, truncated, infos = self.env.step(actions)
        core, done = self._amp, np.logical_or(terminated, truncated)
        was_replaced = done if self._mode is AutoresetMode.SAME_STEP else np.zeros_like(done)
        final_infos = infos.get("final_info", {})
        is_cut = np.where(was_replaced, final_infos.get("restarted", False), infos.get("restarted", False))
        is_real = ~(self._resets_next | is_cut.astype(bool))

        def frame_of(slot: int) -> Any:
            if was_replaced[slot]:
                return core.features.frame(infos["final_obs"][slot], pick(actions, slot), self._info(final_infos, slot))
            return core.features.frame(pick(observations, slot), pick(actions, slot), self._info(infos, slot))

        frames, _ = core.gather(is_real, frame_of, observations, was_replaced)
        step = core.step(frames, np.array(task, dtype=float), is_real, np.asarray(terminated, dtype=bool), done)
        if (begun := self._resets_next | was_replaced).any():
            core.begin(begun, observations, partial(self._info, infos))
        self._resets_next = done if self._mode is AutoresetMode.NEXT_STEP else np.zeros_like(done)
        infos = _with_rewards(infos, step.task, step.style, np.ones(self.num_envs, dtype=bool))
        if was_replaced.any():
            infos["final_info"] = _with_rewards(final_infos, step.task, step.style, was_replaced)
        return observations, step.rewards.copy(), terminated, truncated, infos

    def _info(self, infos: Mapping[str, Any], slot: int) -> Infos:
        """One env's ``info``, if the features need it."""
        if self._amp.features.info_key is None:
            return {}
        keys = [key for key in infos if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][slot])]
        return {key: pick(infos[key], slot) if key == self._amp.features.info_key else None for key in keys}


def _with_rewards(infos: Infos, task: np.ndarray, style: np.ndarray, mask: Flags) -> Infos:
    rewards = {"task_reward": np.where(mask, task, 0.0), "style_reward": np.where(mask, style.astype(float), 0.0)}
    return infos | rewards | {f"_{key}": mask.copy() for key in rewards}
