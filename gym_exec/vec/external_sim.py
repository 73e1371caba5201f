"""``ExternalSim-v0`` as a Stable-Baselines3 ``VecEnv``: every agent of a simulator in one round trip."""

import dataclasses
import time
from collections.abc import Sequence
from threading import get_ident
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from gym_exec._arrays import Array
from gym_exec._restart import cut_info
from gym_exec.errors import UsageError
from gym_exec.sim.batch import BatchStatus, Seen, make_batch
from gym_exec.sim.link import encode_options

Info = dict[str, Any]


def _copies(info: Info, count: int) -> list[Info]:
    return list(map(dict.copy, [info] * count))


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
            "render_mode": batch.render_mode,
            "metadata": batch.offer.metadata,
            "dt": self.dt,
            "observation_names": self.observation_names,
            "spec": dataclasses.replace(gym.spec("ExternalSim-v0"), kwargs=kwargs),
            "observation_space": batch.observations.space,
            "action_space": batch.actions.space,
        }
        self._at_reset: Info = {}
        if (masks := batch.links[0].open_masks) is not None:  # One read-only row, since a copy for each agent is slow.
            self._at_reset["action_mask"] = np.broadcast_to(np.int8(1), masks.shape[1:])
        self._going_on = {"TimeLimit.truncated": False, "restarted": False, **self._at_reset}
        self._everyone = np.arange(batch.size)
        self._returns = np.zeros(batch.size)
        self._steps, self._began_at = 0, [0] * batch.size  # the steps so far, and those before each agent's episode
        self._started = time.monotonic()
        self._stepper: int | None = None  # the thread whose step has begun, and has not been waited for
        super().__init__(batch.size, batch.observations.space, batch.actions.space)
        self.metadata = batch.offer.metadata  # `VecVideoRecorder` takes its rate from here.

    def reset(self) -> VecEnvObs:
        options = [encode_options(own) for own in self._options]
        with self._batch.access:
            self._refuse_to_cut_in()
            seen = self._batch.reset(self._seeds, options, np.ones(self.num_envs, bool))
            self._reset_seeds()
            self._reset_options()
            self._stepper = None
            self._returns[:], self._began_at = 0, [self._steps] * self.num_envs
            self.reset_infos = self._filled(_copies(self._at_reset, self.num_envs), seen.info, self._everyone)
        observation: VecEnvObs = self._batch.observations.nest(seen.observation)
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        with self._batch.access:
            if self._stepper is not None:
                self._refuse_to_cut_in()
                self._count_unread_step()
            self._batch.start_step(actions)
            self._stepper = get_ident()

    def _count_unread_step(self) -> None:
        """A step that Ctrl-C cut short has happened, and the statistics must not run two episodes together."""
        rewards, ended = self._batch.unread_outcome()
        self._stepper = None
        self._steps += 1
        self._returns = np.where(ended, 0.0, self._returns + rewards)
        self._began_at = np.where(ended, self._steps, self._began_at).tolist()

    def _refuse_to_cut_in(self) -> None:
        if self._stepper not in (None, get_ident()):
            raise UsageError("Another thread is between step_async() and step_wait(). Give each thread its own env.")

    def step_wait(self) -> VecEnvStepReturn:
        with self._batch.access:
            if self._stepper is None:
                raise UsageError("Call step_async() before step_wait().")
            return self._finish_step()

    def _finish_step(self) -> VecEnvStepReturn:
        infos = _copies(self._going_on, self.num_envs)  # Before the wait, so that the simulator works meanwhile.
        seen, rewards, terminated, truncated, final, restarted = self._batch.finish_step()
        self._stepper = None
        self._returns += rewards
        self._steps += 1
        dones, columns = terminated | truncated, seen.info
        if final is not None:  # It may have more keys: a relaunched simulator has yet to name some.
            columns = {key: np.where(dones, last, seen.info.get(key, np.nan)) for key, last in final.info.items()}
        self._filled(infos, columns, self._everyone)
        if final is not None:
            self._end_episodes(dones.nonzero()[0], terminated, seen, final, infos)
        if restarted is not None:
            for agent in restarted.nonzero()[0].tolist():
                infos[agent] = cut_info(infos[agent])
        return self._batch.observations.nest(seen.observation), rewards, dones, infos

    def _end_episodes(self, ended: Array, terminated: Array, seen: Seen, final: Seen, infos: list[Info]) -> None:
        """What the episodes need is taken from NumPy at once. An element at a time, it would double a step's time."""
        agents, elapsed = ended.tolist(), time.monotonic() - self._started
        if seen.info or self._batch.links[0].has_masks:  # Otherwise every reset has the same info.
            reset_infos = self._filled(_copies(self._at_reset, len(agents)), seen.info, ended)
            for agent, info in zip(agents, reset_infos, strict=True):
                self.reset_infos[agent] = info
        rows = zip(
            agents,
            self._batch.observations.copy_rows(final.observation, ended),
            terminated[ended].tolist(),
            self._returns[ended].tolist(),
            strict=True,
        )
        steps, began_at = self._steps, self._began_at
        for agent, observation, is_terminated, total in rows:
            info = infos[agent]
            info["terminal_observation"] = observation
            info["TimeLimit.truncated"] = not is_terminated
            info["episode"] = {"r": total, "l": steps - began_at[agent], "t": elapsed}
            began_at[agent] = steps
        self._returns[ended] = 0

    def _filled(self, infos: list[Info], columns: dict[str, Array], agents: Array) -> list[Info]:
        """The mask goes with the observation that is returned, so after an autoreset it is the new episode's."""
        for key, column in columns.items():
            if key != "restarted":  # `finish_step` has read that one.
                for info, value in zip(infos, column[agents].tolist(), strict=True):
                    if value == value:  # NaN stands for no value.
                        info[key] = value
        if self._batch.links[0].has_masks:
            for info, mask in zip(infos, self._batch.action_masks()[agents].view(np.int8), strict=True):
                info["action_mask"] = mask
        return infos

    def get_images(self) -> Sequence[Array | None]:
        with self._batch.access:
            return self._batch.frames() if self.render_mode else [None] * self.num_envs

    def close(self) -> None:
        with self._batch.access.to_close():
            self._batch.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        agents, links = self._agents(indices), self._batch.links
        if attr_name == "action_masks" and links[0].n_choices:
            return [lambda agent=agent: self._masks()[agent] for agent in agents]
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
        masks = self._masks()
        return [masks[agent] for agent in self._agents(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        """It records episodes as a ``Monitor`` does, and ``evaluate_policy`` reads them only if it is told so."""
        return [wrapper_class is Monitor] * len(self._agents(indices))

    def _agents(self, indices: VecEnvIndices) -> list[int]:
        """Indices work as they do in a list of envs."""
        agents = range(self.num_envs)
        return [agents[index] for index in self._get_indices(indices)]

    def _masks(self) -> Array:
        with self._batch.access:
            return self._batch.action_masks()
