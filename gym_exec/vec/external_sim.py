"""``ExternalSim-v0`` as a Stable-Baselines3 ``VecEnv``: every agent of a simulator in one round trip."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, get_args

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from gym_exec._restart import (
    MAX_FAILURES_IN_A_ROW,
    EnvContext,
    EnvFailedError,
    Lineage,
    NonFiniteError,
    cut_info,
    logger,
    require_finite,
)
from gym_exec.errors import ArgumentError, UsageError, suggest
from gym_exec.sim.batch import AgentBatch
from gym_exec.sim.env import info_row
from gym_exec.sim.errors import SimulatorError
from gym_exec.sim.inputs import check_seed, encode_options
from gym_exec.sim.protocol import Array, count_choices
from gym_exec.sim.settings import Settings

OnFailure = Literal["raise", "restart"]
_GOING_ON = {"TimeLimit.truncated": False, "restarted": False}


class ExternalSimVecEnv(VecEnv):
    """Takes the arguments of ``ExternalSimEnv``, and:

    Args:
        n_simulators: How many processes share the envs. ``None`` asks one simulator for all of them, and launches more
            copies if its number of agents is fixed.
        on_failure: ``"restart"`` relaunches a simulator that fails or returns NaN, by the rules of ``AutoRestart``.
            Its agents' episodes end as truncated with ``info["restarted"]``; train with ``FaultCallback``.
    """

    def __init__(
        self, n_envs: int = 1, *, n_simulators: int | None = None, on_failure: OnFailure = "raise", **kwargs: Any
    ) -> None:
        if on_failure not in get_args(OnFailure):
            raise ArgumentError(f"on_failure cannot be {on_failure!r}. {suggest(str(on_failure), get_args(OnFailure))}")
        batch = self._batch = AgentBatch(n_envs, n_simulators, Settings(**kwargs), autoreset=True)
        self._may_restart = on_failure == "restart"
        self._lineages = [Lineage(EnvContext(worker_index=i, slot=part.start)) for i, part in enumerate(batch.slices)]
        self._last_observation: list[Array] = []
        self._last_info: dict[str, Array] = {}
        self._waiting = False
        self.render_mode = None
        super().__init__(batch.size, batch.observations.space, batch.actions.space)

    @property
    def pids(self) -> list[int | None]:
        """The process id of each launched simulator."""
        return self._batch.pids

    @property
    def restarts(self) -> int:
        """How often a simulator has been relaunched."""
        return sum(lineage.restarts for lineage in self._lineages)

    def reset(self) -> VecEnvObs:
        batch = self._batch
        check_seed(self._seeds[-1])
        options = [encode_options(own) for own in self._options]
        for index, part in enumerate(batch.slices):
            self._lineages[index].request_seed(self._seeds[part.start])
            self._reset_simulator(index, options[part])
        self._reset_seeds()
        self._reset_options()
        self._waiting = False
        columns = batch.info()
        self.reset_infos = [info_row(columns, agent) for agent in range(self.num_envs)]
        return self._observe()

    def step_async(self, actions: np.ndarray) -> None:
        checked = self._batch.check_actions(actions)
        for index in range(len(self._lineages)):
            with suppress(SimulatorError):  # The link keeps its failure, and step_wait meets it again.
                self._batch.start_step(index, checked)
        self._waiting = True

    def step_wait(self) -> VecEnvStepReturn:
        if not self._waiting:
            raise UsageError("Call step_async() before step_wait().")
        batch = self._batch
        cut = [part for index, part in enumerate(batch.slices) if not self._finish_step(index)]
        self._waiting = False
        rewards, terminated = batch.array("reward"), batch.array("terminated") != 0
        dones = terminated | (batch.array("truncated") != 0)
        for part in cut:
            rewards[part], dones[part] = 0.0, False

        columns = batch.info()
        infos: list[dict[str, Any]] = [_GOING_ON.copy() for _ in range(self.num_envs)]
        _add_columns(infos, columns)
        if len(ended := dones.nonzero()[0]):
            final_info = batch.info(final=True)
            finals = batch.observations.copy_rows(batch.columns("final_observation"), ended)
            for agent, final, is_over in zip(ended.tolist(), finals, terminated[ended].tolist(), strict=True):
                info = infos[agent] = info_row(final_info, agent) if final_info else {}
                info["terminal_observation"], info["TimeLimit.truncated"], info["restarted"] = final, not is_over, False
                self.reset_infos[agent] = info_row(columns, agent) if columns else {}
        for part in cut:
            dones[part] = True
            for agent in range(part.start, part.stop):
                info = infos[agent] = cut_info(info_row(self._last_info, agent))
                info["terminal_observation"] = batch.observations.copy_row(self._last_observation, agent)
                info["TimeLimit.truncated"] = True
                self.reset_infos[agent] = info_row(columns, agent)
        return self._observe(), rewards, dones, infos

    def _observe(self) -> VecEnvObs:
        batch = self._batch
        if self._may_restart:  # A simulator that dies in a step may leave half a result in the shared memory.
            self._last_observation, self._last_info = batch.columns("observation"), batch.info()
        observation: VecEnvObs = batch.observations.nest(batch.columns("observation"))
        return observation

    def _finish_step(self, index: int) -> bool:
        """False if the simulator failed; its successor has then been reset."""
        try:
            memory = self._batch.links[index].finish()
            if self._may_restart:
                require_finite([memory.observation, memory.final_observation], memory.reward.sum())
        except (SimulatorError, NonFiniteError) as error:
            self._relaunch(index, error, "step")
            self._reset_simulator(index, [b""] * self._batch.links[index].n_agents)
            return False
        self._lineages[index].step_succeeded()
        return True

    def _reset_simulator(self, index: int, options: Sequence[bytes]) -> None:
        lineage = self._lineages[index]
        while True:
            link, seed = self._batch.links[index], lineage.seed
            seeds = [None if seed is None else seed + agent for agent in range(link.n_agents)]
            try:
                for text in dict.fromkeys(options):  # A turn carries one set of options.
                    link.start_reset(seeds, text, np.array([own == text for own in options]))
                    link.finish()
                if self._may_restart:
                    require_finite(link.memory().observation)
            except (SimulatorError, NonFiniteError) as error:
                self._relaunch(index, error, "reset")
            else:
                return lineage.reset_succeeded()

    def _relaunch(self, index: int, error: Exception, phase: str) -> None:
        lineage = self._lineages[index]
        if not self._may_restart:
            raise error
        self._batch.links[index].close()
        while lineage.failures_in_a_row + 1 < MAX_FAILURES_IN_A_ROW:
            lineage.failed(phase)
            logger.warning("Relaunching simulator %d (restart %d) after: %s", index, lineage.restarts, error)
            time.sleep(lineage.backoff_s)
            try:
                self._batch.links[index] = self._batch.connect_another()
                return
            except (SimulatorError, ArgumentError) as another:  # A program that is being rebuilt cannot be run.
                error, phase = another, "build"
        self.close()
        raise EnvFailedError(f"Simulator {index} failed {MAX_FAILURES_IN_A_ROW} times in a row. {error}") from error

    def close(self) -> None:
        self._batch.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        agents = self._get_indices(indices)
        if attr_name == "action_masks" and count_choices(self._batch.actions.fields):
            return [lambda agent=agent: self._batch.action_masks()[agent] for agent in agents]
        if attr_name in ("render_mode", "metadata", "observation_space", "action_space"):
            return [getattr(self, attr_name) for _ in agents]
        raise AttributeError(f"{attr_name!r} cannot be reached: the envs are in another process. Send it in info.")

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise AttributeError(f"{attr_name!r} cannot be set: the envs are in another process. Use set_options.")

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != "action_masks":
            raise AttributeError(f"{method_name!r} cannot be called: the envs are in another process.")
        masks = self._batch.action_masks()
        return [masks[agent] for agent in self._get_indices(indices)]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def _add_columns(infos: list[dict[str, Any]], columns: dict[str, Array]) -> None:
    for key, column in columns.items():
        for info, value in zip(infos, column.tolist(), strict=True):
            if value == value:  # NaN stands for no value.
                info[key] = value
