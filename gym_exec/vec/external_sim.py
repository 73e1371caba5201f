"""``ExternalSim-v0`` as a Stable-Baselines3 ``VecEnv``: every agent of a simulator in one round trip."""

import dataclasses
import time
from functools import partial
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from gym_exec._arrays import Array
from gym_exec._restart import cut_info
from gym_exec.errors import UsageError
from gym_exec.sim.batch import BatchStatus, Seen, make_batch
from gym_exec.sim.env import ExternalSimEnv, info_row
from gym_exec.sim.link import encode_options

_GOING_ON = {"TimeLimit.truncated": False, "restarted": False}


class ExternalSimVecEnv(BatchStatus, VecEnv):
    """Takes the arguments of ``ExternalSimEnv``, and those below.

    An episode's last ``info`` has its return, length and time under ``"episode"``, as a ``Monitor`` would add.

    Args:
        n_simulators: How many processes share the envs. ``None`` asks one simulator for all of them, and launches more
            copies if its number of agents is fixed.
        on_failure: ``"restart"`` relaunches a simulator that fails or returns NaN, by the rules of ``AutoRestart``.
            Its agents' episodes end as truncated with ``info["restarted"]``; train with ``FaultCallback``.
    """

    def __init__(
        self,
        n_envs: int = 1,
        *,
        n_simulators: int | None = None,
        on_failure: Literal["raise", "restart"] = "raise",
        **kwargs: Any,
    ) -> None:
        batch = self._batch = make_batch(n_envs, n_simulators, on_failure, kwargs, autoreset=True)
        self._attributes = {
            "render_mode": None,
            "metadata": ExternalSimEnv.metadata,
            "spec": dataclasses.replace(gym.spec("ExternalSim-v0"), kwargs=kwargs),
            "observation_space": batch.observations.space,
            "action_space": batch.actions.space,
        }
        self._same_for_all: dict[str, Any] = {}
        if (masks := batch.links[0].open_masks) is not None:  # One read-only row, since a copy for each agent is slow.
            self._same_for_all["action_mask"] = np.broadcast_to(np.int8(1), masks.shape[1:])
        self._returns, self._lengths = np.zeros(batch.size), np.zeros(batch.size, int)
        self._started = time.monotonic()
        self._waiting = False
        super().__init__(batch.size, batch.observations.space, batch.actions.space)

    def reset(self) -> VecEnvObs:
        options = [encode_options(own) for own in self._options]
        seen = self._batch.reset(self._seeds, options, np.ones(self.num_envs, bool))
        self._reset_seeds()
        self._reset_options()
        self._waiting = False
        self._returns[:] = self._lengths[:] = 0
        self.reset_infos = self._infos(seen, {})
        observation: VecEnvObs = self._batch.observations.nest(seen.observation)
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self._batch.start_step(actions)
        self._waiting = True

    def step_wait(self) -> VecEnvStepReturn:
        if not self._waiting:
            raise UsageError("Call step_async() before step_wait().")
        seen, rewards, terminated, truncated, final, restarted = self._batch.finish_step()
        self._waiting = False
        self._returns += rewards
        self._lengths += 1
        dones, infos = terminated | truncated, self._infos(seen, _GOING_ON)
        if final is not None:
            ended = dones.nonzero()[0]
            observations = self._batch.observations.copy_rows(final.observation, ended)
            for agent, observation in zip(ended.tolist(), observations, strict=True):
                self.reset_infos[agent] = {key: value for key, value in infos[agent].items() if key not in _GOING_ON}
                info = info_row(final.info, agent) | {"restarted": False, "episode": self._episode(agent)}
                if "action_mask" in infos[agent]:  # It goes with the observation, which is the next episode's.
                    info["action_mask"] = infos[agent]["action_mask"].copy()
                info |= {"terminal_observation": observation, "TimeLimit.truncated": not terminated[agent]}
                infos[agent] = cut_info(info) if restarted is not None and restarted[agent] else info
            self._returns[ended] = self._lengths[ended] = 0
        return self._batch.observations.nest(seen.observation), rewards, dones, infos

    def _infos(self, seen: Seen, shared: dict[str, Any]) -> list[dict[str, Any]]:
        shared = shared | self._same_for_all
        infos = [shared.copy() for _ in range(self.num_envs)]
        for key, column in seen.info.items():
            for info, value in zip(infos, column.tolist(), strict=True):
                if value == value:  # NaN stands for no value.
                    info[key] = value
        if self._batch.links[0].has_masks:
            for info, mask in zip(infos, self._batch.action_masks().view(np.int8), strict=True):
                info["action_mask"] = mask
        return infos

    def _episode(self, agent: int) -> dict[str, float]:
        return {"r": self._returns.item(agent), "l": self._lengths.item(agent), "t": time.monotonic() - self._started}

    def close(self) -> None:
        self._batch.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        agents, links = self._agents(indices), self._batch.links
        if attr_name == "action_masks" and links[0].n_choices:
            return [partial(self._mask_of, agent) for agent in agents]
        if attr_name == "pid":
            return [links[agent // links[0].n_agents].pid for agent in agents]
        if attr_name in self._attributes:
            return [self._attributes[attr_name]] * len(agents)
        raise AttributeError(f"{attr_name!r} cannot be reached: the envs are in another process. Send it in info.")

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"{attr_name!r} cannot be set: the envs are in another process. Use set_options.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != "action_masks":
            raise AttributeError(f"{method_name!r} cannot be called: the envs are in another process.")
        masks = self._batch.action_masks()
        return [masks[agent] for agent in self._agents(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False] * len(self._agents(indices))

    def _agents(self, indices: VecEnvIndices) -> list[int]:
        """Indices work as they do in a list of envs."""
        agents = range(self.num_envs)
        return [agents[index] for index in self._get_indices(indices)]

    def _mask_of(self, agent: int) -> Array:
        mask: Array = self._batch.action_masks()[agent]
        return mask
