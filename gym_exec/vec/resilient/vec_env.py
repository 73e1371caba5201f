"""A ``VecEnv`` that outlives its envs and its worker processes."""

import os
import pickle
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar, get_args

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvObs, VecEnvStepReturn

from gym_exec._arguments import flag, one_of, seconds, whole_number
from gym_exec._monitors import guard_callers, is_awaited
from gym_exec._process import usable_cores
from gym_exec._restart import EnvFailedError, cut_info
from gym_exec.errors import ArgumentError, GymExecError, UsageError
from gym_exec.vec.resilient import check, host
from gym_exec.vec.resilient.local import START_METHODS, LocalTransport
from gym_exec.vec.resilient.pool import WorkerPool
from gym_exec.vec.resilient.recipe import pack_recipes
from gym_exec.vec.resilient.remote import RayTransport
from gym_exec.vec.resilient.supervisor import Health, OnFailure, Supervisor
from gym_exec.vec.resilient.wire import Fault, ObservationTable, pack

_T = TypeVar("_T")
# A goal env's methods depend on their arguments alone. Hindsight replay asks the first slot, and any can answer.
_GOAL_METHODS = ("compute_reward", "compute_terminated", "compute_truncated")


class ResilientVecEnv(VecEnv):
    """A drop-in for ``SubprocVecEnv`` that recovers from exceptions, NaN, hangs, segfaults and kills.

    A slot that loses its env ends its episode as truncated, with a reward of 0 and ``info["restarted"]`` set, and does
    so on every step for as long as it is empty. Train with ``FaultCallback``, which keeps these steps out of learning.

    Args:
        env_fns: One function for each env.
        on_failure: What becomes of a failed worker: ``"restart"`` it, ``"ignore"`` it and go on without its envs, or
            ``"raise"`` an ``EnvFailedError``.
        restart_envs: Whether an env that raises or returns NaN is rebuilt alone, inside its worker. If not, its worker
            has failed. ``None`` is true under ``"restart"`` only.
        step_timeout_s: How long one env may take over a step, a reset or any other call before it counts as hung.
        start_timeout_s: How long one env may take to be built, the start of its worker included.
        n_workers: The number of processes. The default is one for each core, at least 2 and at most one for each env.
            A worker steps its envs in turn, so envs that mostly wait should each have their own.
        check_envs: Whether to build, reset and step a throwaway copy of each env first. One that fails every try raises
            ``EnvCheckError``, a ``ValueError``.
        start_method: ``"forkserver"`` (the default) forks workers from a small helper process; ``"spawn"`` starts a new
            interpreter for each, which is slower. Neither imports the main script. Windows has only ``"spawn"``.
        ray: The address of a running Ray cluster, or ``"auto"``, to spread the workers over its nodes. By default
            each env then has a worker of its own.
        ray_options: Options for each worker's Ray actor, such as ``{"resources": {"simulator": 1}}``.
    """

    def __init__(
        self,
        env_fns: Iterable[Callable[[], gym.Env[Any, Any]]],
        *,
        on_failure: OnFailure = "restart",
        restart_envs: bool | None = None,
        step_timeout_s: float = 60.0,
        start_timeout_s: float = 120.0,
        n_workers: int | None = None,
        check_envs: bool = True,
        start_method: str | None = None,
        ray: str | None = None,
        ray_options: Mapping[str, Any] | None = None,
    ) -> None:
        one_of("on_failure", on_failure, get_args(OnFailure))
        restart_envs = on_failure == "restart" if restart_envs is None else flag("restart_envs", restart_envs)
        flag("check_envs", check_envs)
        if start_method is not None:
            one_of("start_method", start_method, START_METHODS)
        recipes = pack_recipes(list(env_fns)) if isinstance(env_fns, Iterable) else []
        if not recipes:
            raise ArgumentError(f"env_fns must be a list with one function for each env; got {env_fns!r}.")
        if ray is None and ray_options is not None:
            raise ArgumentError("ray_options needs a cluster. Give its address as ray=.")
        usual = max(2, usable_cores()) if ray is None else len(recipes)
        n_workers = usual if n_workers is None else whole_number("n_workers", n_workers, least=1)
        pool = WorkerPool(
            LocalTransport(start_method) if ray is None else RayTransport(ray, ray_options or {}, start_method),
            len(recipes),
            min(n_workers, len(recipes)),
            step_timeout_s=seconds("step_timeout_s", step_timeout_s),
            start_timeout_s=seconds("start_timeout_s", start_timeout_s),
        )
        self._supervisor = Supervisor(pool, recipes, on_failure, restart_envs)
        self._release = partial(_close_if_owner, self._supervisor, os.getpid())
        self._finalizer = weakref.finalize(self, self._release)
        self._is_closed = self._is_in_call = False
        try:
            if check_envs:
                check.check_envs(pool, recipes)
            self._supervisor.start()
        except BaseException:
            self.close()
            raise
        description = self._supervisor.description
        self._shown = ObservationTable(description.observation_space, len(recipes))
        self._last_infos: list[dict[str, Any]] = [{} for _ in recipes]
        self._was_reset = False
        self.waiting = False
        super().__init__(len(recipes), description.observation_space, description.action_space)

    @property
    def health(self) -> Health:
        """Healthy workers, restarts by cause and time lost. Reading it never waits, and works after ``close`` too."""
        return self._supervisor.health()

    @property
    def closed(self) -> bool:
        return self._is_closed

    def reset(self) -> VecEnvObs:
        guard_callers()
        options = [pack(options, "The options") if options else None for options in self._options]
        self._supervised(self._supervisor.reset, self._seeds, options)
        self._reset_seeds()
        self._reset_options()
        self._was_reset, self.waiting = True, False
        return self._show(range(self.num_envs))

    def step_async(self, actions: np.ndarray) -> None:
        if not self._was_reset:
            raise UsageError("Call reset() before step().")
        if len(actions) != self.num_envs:
            raise ArgumentError(f"step() needs one action for each of the {self.num_envs} envs; got {len(actions)}.")
        self._supervised(self._supervisor.begin_step, actions)
        self.waiting = True

    def step_wait(self) -> VecEnvStepReturn:
        if not self.waiting:
            raise UsageError("Call step_async() before step_wait().")
        steps = self._supervised(self._supervisor.finish_step)
        self.waiting = False
        rewards, infos, ended = [], [], []
        for index in range(self.num_envs):
            if index in steps:
                reward, terminated, truncated, self._last_infos[index], final_observation = steps[index]
                info = {"restarted": False, **self._last_infos[index]}
            else:
                reward, terminated, truncated, final_observation = 0.0, False, True, self._shown.read(index)
                info = cut_info(self._last_infos[index])
                if self._supervisor.slots[index].is_lost and is_awaited(index):
                    raise EnvFailedError(
                        f"evaluate_policy waits for episodes from slot {index}, which has lost its env for good. "
                        f"Evaluate in an env of its own. {self.health.last_fault}"
                    )
            info["TimeLimit.truncated"] = truncated and not terminated
            if terminated or truncated:
                info["terminal_observation"] = final_observation
                ended.append(index)
            rewards.append(reward)
            infos.append(info)
        dones = np.zeros(self.num_envs, dtype=bool)
        dones[ended] = True
        return self._show(ended), np.array(rewards), dones, infos

    def close(self) -> None:
        """Close the envs and end the workers. Returns within seconds whatever they do."""
        self._is_closed = True
        self._release()
        self._finalizer.detach()  # Last, so that it can complete a close that Ctrl-C has cut short.

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """The attribute in each slot; ``None`` for an empty one."""
        if attr_name == "render_mode":  # Every VecEnvWrapper requires the same one from all slots, even empty ones.
            return [self._supervisor.description.render_mode for _ in self._slots(indices)]
        getter = methodcaller("get_wrapper_attr", attr_name)
        if attr_name == "metadata":  # VecVideoRecorder takes the first slot's for all.
            return self._ask_with_stand_ins(getter, indices)
        return self._ask(getter, indices)

    def has_attr(self, attr_name: str) -> bool:
        answers = self._ask(methodcaller("has_wrapper_attr", attr_name), None)
        return True in answers and False not in answers

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute on the wrapper or env that has it, and again on every env that is rebuilt."""
        slots = self._slots(indices)
        setter = partial(host.set_attribute, attr_name, value)
        answers, pickled = self._ask(setter, slots), pack(setter, "The value")
        for index, records in zip(slots, answers, strict=True):
            slot = self._supervisor.slots[index]
            slot.setters[attr_name], slot.records = pickled, records or slot.records

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """The method's result in each slot; ``None`` for an empty one. What the method raises is raised here.

        A working slot answers for an empty one in a goal env's ``compute_reward``, so that hindsight replay goes on.
        """
        method = partial(host.call_method, method_name, args, kwargs)
        if method_name in _GOAL_METHODS:
            return self._ask_with_stand_ins(method, indices)
        if method_name != "action_masks" or not self._supervisor.description.has_action_masks:
            return self._ask(method, indices)
        # MaskablePPO asks before every step and needs a mask for every slot, so this is part of stepping.
        masks = self._ask(method, None, vital=True)
        known = [mask for mask in masks if mask is not None]
        return [known[index % len(known)] if masks[index] is None else masks[index] for index in self._slots(indices)]

    def env_is_wrapped(self, wrapper_class: type[Any], indices: VecEnvIndices = None) -> list[bool]:
        answers = self._ask(partial(host.is_wrapped, wrapper_class.__module__, wrapper_class.__name__), None)
        return [any(answers) if answers[index] is None else answers[index] for index in self._slots(indices)]

    def get_images(self) -> Sequence[np.ndarray | None]:
        if self.render_mode != "rgb_array":
            warnings.warn(f"Images need render_mode='rgb_array', not {self.render_mode!r}.", stacklevel=2)
            return [None] * self.num_envs
        images = self.env_method("render")
        blank = next((np.zeros_like(image) for image in images if image is not None), None)
        return [blank if image is None else image for image in images]

    def _supervised(self, method: Callable[..., _T], *args: Any, **kwargs: Any) -> _T:
        if self.closed:
            raise UsageError("This ResilientVecEnv is closed, by close() or by a failure that it raised.")
        try:
            if self._is_in_call:  # The last call never returned, as after Ctrl-C.
                self._supervisor.replace_all_workers()
            self._is_in_call = True
            result = method(*args, **kwargs)
        except GymExecError:
            self.close()
            raise
        self._is_in_call = False
        return result

    def _show(self, new_episodes: Iterable[int]) -> VecEnvObs:
        slots = self._supervisor.slots
        self._shown.rows[:] = self._supervisor.observations.rows
        for index in new_episodes:
            if slots[index].is_shown:
                self.reset_infos[index] = slots[index].reset_info
                self._last_infos[index] = {**self._last_infos[index], **slots[index].reset_info}
            else:
                # An empty slot mirrors a working one. A constant would skew VecNormalize's statistics.
                working = [slot.index for slot in slots if slot.is_shown]
                self._shown.rows[index] = self._shown.rows[working[index % len(working)]]
        observations: VecEnvObs = self._shown.read()
        return observations

    def _slots(self, indices: VecEnvIndices) -> list[int]:
        chosen = [int(indices)] if isinstance(indices, np.integer) else list(self._get_indices(indices))
        if any(not -self.num_envs <= index < self.num_envs for index in chosen):
            raise ArgumentError(f"There are {self.num_envs} envs, so the indices {chosen} are out of range.")
        return [index % self.num_envs for index in chosen]

    def _ask_with_stand_ins(self, function: Callable[..., Any], indices: VecEnvIndices) -> list[Any]:
        """For what all envs answer alike: a working one answers for each empty slot."""
        answers = self._ask(function, indices)
        for index in range(self.num_envs):
            if any(answer is None for answer in answers):
                stand_in = self._ask(function, index)[0]
                answers = [stand_in if answer is None else answer for answer in answers]
        return answers

    def _ask(self, function: Callable[..., Any], indices: VecEnvIndices, *, vital: bool = False) -> list[Any]:
        slots = self._slots(indices)
        answers = self._supervised(self._supervisor.call, pack(function, "An argument"), slots, vital=vital)
        results = []
        for index in slots:
            answer = answers.get(index)
            if isinstance(answer, Fault):
                raise _original_error(answer)
            results.append(None if answer is None else pickle.loads(answer))
        return results


def _original_error(fault: Fault) -> Exception:
    try:
        error: Exception = pickle.loads(fault.pickled_error or b"")
    except Exception:
        error = EnvFailedError(fault.summary)
    error.add_note(f"Raised by the env in slot {fault.slot}:\n{fault.traceback}")
    return error


def _close_if_owner(supervisor: Supervisor, owner: int) -> None:
    if os.getpid() == owner:  # A forked copy of the trainer must leave the workers alone when it exits.
        supervisor.close()
