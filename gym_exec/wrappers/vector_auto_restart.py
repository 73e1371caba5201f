"""Replace a Gymnasium vector env that raises or returns NaN."""

import copy
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from gym_exec._arguments import finite_number, whole_number
from gym_exec._arrays import Flags
from gym_exec._envs import AutoresetMode, autoreset_mode_of, split_reset_mask
from gym_exec._monitors import EPISODE_KEYS, guard_callers
from gym_exec._rebuild import Heritage, vector_recipe_of
from gym_exec._restart import Lineage, env_context, raise_if_refused, require_usable, using_context
from gym_exec.errors import ArgumentError, UsageError

Infos = dict[str, Any]
_CLOSE_TIMEOUT_S = 5.0
_ONLY_AT_AN_END = {prefix + key for key in (*EPISODE_KEYS, "final_obs", "final_info") for prefix in ("", "_")}


class VectorAutoRestart(VectorWrapper):
    """``AutoRestart`` for a whole vector env, in any autoreset mode.

    ```python
    envs = VectorAutoRestart(lambda: gym.make_vec("CartPole-v1", 8))
    ```

    When the vector env raises or returns a non-finite result, it is closed and rebuilt. Every env then gets a *cut
    step*: its episode ends as truncated at its last good observation, and its row of ``info["restarted"]`` is true.
    That step never happened, so keep it out of learning. The next episodes begin as after any other end: on the next
    ``step``, in the same one, or at your ``reset``, whichever the autoreset mode says.

    An env whose episode had just ended is cut too, so it reports two ends in a row. If a reset of only some envs fails,
    the next step is a cut step for all. A new vector env is reset with the options of your last ``reset``.

    The death of an ``AsyncVectorEnv``'s worker is survived too. A hang is not. A normaliser or ``RecordVideo`` in those
    workers could not go on, and is refused; so is a ``Monitor``, except on Linux.

    Args:
        make_envs: A function that makes the vector env, or an unwrapped one from ``gym.make_vec``.
        max_restarts: The number of restarts in all, after which ``EnvFailedError`` is raised from the original error.
            ``None`` allows any number, but gives up after 12 failures in a row.
        crash_reward: The reward of a cut step.
    """

    def __init__(
        self,
        make_envs: "Callable[[], VectorEnv[Any, Any, Any]] | VectorEnv[Any, Any, Any]",
        *,
        max_restarts: int | None = None,
        crash_reward: float = 0.0,
    ) -> None:
        self._is_open = False
        self._max_restarts = None if max_restarts is None else whole_number("max_restarts", max_restarts)
        self._crash_reward = finite_number("crash_reward", crash_reward)
        self._make = _recipe(make_envs)
        self._lineage = Lineage(env_context())
        self._heritage = Heritage()
        self._shape: tuple[Any, ...] | None = None
        if isinstance(make_envs, VectorEnv):
            self._take(make_envs)
        self._build()
        VectorWrapper.__init__(self, self.env)
        self._mode = autoreset_mode_of(self.env)
        # The first env's spaces stay, so that a seeded `action_space.sample()` goes on across restarts.
        self.observation_space, self.action_space = self.env.observation_space, self.env.action_space
        self.single_observation_space = self.env.single_observation_space
        self.single_action_space = self.env.single_action_space
        self._options: Infos = {}  # of the last reset, which a new env is given too
        self._last: tuple[Any, Infos] | None = None
        # The first observations of a rebuilt env, until the agent is given them.
        self._first: tuple[Any, Infos] | None = None
        self._owes_cut = False

    @property
    def restarts(self) -> int:
        """How often the vector env has been replaced."""
        return self._lineage.restarts

    def reset(self, *, seed: Any = None, options: Infos | None = None) -> tuple[Any, Infos]:
        guard_callers()
        # A mistake of the caller's must not be taken for a failure of the env.
        chosen, other_options = split_reset_mask(options, self.num_envs, is_first=self._last is None)
        if not chosen.any():
            raise ArgumentError("reset_mask chooses no env. At least one of its flags must be true.")
        before = copy.copy(self._lineage), self._options
        for own_seed in np.ravel(np.array(seed, object))[::-1]:  # Each is checked, and the first one stays.
            self._lineage.request_seed(own_seed)
        if np.ndim(seed) and len(seed) != self.num_envs:
            raise ArgumentError(f"There are {len(seed)} seeds for {self.num_envs} envs. Pass one each, or one number.")
        self._options = other_options
        try:
            result = self._try_reset(seed, options) if self._is_open else None
        except UsageError:  # The env refused the call, so its episodes go on.
            self._lineage, self._options = before
            raise
        if result is None:
            result = self._replace()
            self._owes_cut = True  # The envs that were not chosen have lost their episodes.
        if chosen.all():
            self._owes_cut = False
        self._first = result if self._owes_cut else None
        if self._last is None or not self._owes_cut:
            self._remember(*result)
        return result[0], _flagged(result[1], False, chosen)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Infos]:
        if self._last is None:
            raise UsageError("Call reset() before step().")
        if self._owes_cut:
            return self._cut_step()
        if self._first is not None:
            return self._step_after_cut()
        try:
            observations, rewards, terminated, truncated, infos = self.env.step(actions)
            require_usable(observations, self.observation_space, rewards)
            for final in infos.get("final_obs", ()):
                require_usable(final, self.single_observation_space)
        except Exception as error:
            raise_if_refused(error, "step")
            self._owes_cut = True
            self._give_up_or_pause(error, "step")
            return self._cut_step()
        self._lineage.step_succeeded()
        self._remember(observations, infos)
        if "final_info" in infos:
            infos = infos | {"final_info": _flagged(infos["final_info"], False, infos["_final_info"])}
        return observations, rewards, terminated, truncated, _flagged(infos, False, self._flags(True))

    def close(self, **kwargs: Any) -> None:
        if self._is_open:
            self.env.close(**kwargs)
            self._is_open, self._last = False, None

    def _cut_step(self) -> tuple[Any, Any, Any, Any, Infos]:
        assert self._last is not None
        if self._first is None:
            self._first = self._replace()
        observations, infos = self._last[0], _flagged(self._last[1], True, self._flags(True))
        if self._mode is AutoresetMode.SAME_STEP:
            finals = np.fromiter(iterate(self.observation_space, observations), object, self.num_envs)
            ended = {"_final_obs": self._flags(True), "_final_info": self._flags(True)}
            ending = {"final_obs": finals, "final_info": infos} | ended
            observations, infos = self._hand_over_first()
            infos = _flagged(infos, True, self._flags(True)) | ending
        self._owes_cut = False
        return observations, np.full(self.num_envs, self._crash_reward), self._flags(False), self._flags(True), infos

    def _step_after_cut(self) -> tuple[Any, Any, Any, Any, Infos]:
        if self._mode is AutoresetMode.DISABLED:
            raise UsageError("A restart has cut every episode, and autoreset is disabled. Call reset() first.")
        observations, infos = self._hand_over_first()
        infos = _flagged(infos, False, self._flags(True))
        return observations, np.zeros(self.num_envs), self._flags(False), self._flags(False), infos

    def _hand_over_first(self) -> tuple[Any, Infos]:
        assert self._first is not None
        first, self._first = self._first, None
        self._remember(*first)
        return first

    def _remember(self, observations: Any, infos: Infos) -> None:
        self._heritage.note()
        # An env that reuses its buffer would overwrite the last good observations as it fails.
        kept = observations.copy() if isinstance(observations, np.ndarray) else copy.deepcopy(observations)
        self._last = kept, {key: copy.copy(value) for key, value in infos.items() if key not in _ONLY_AT_AN_END}

    def _flags(self, value: bool) -> Flags:
        return np.full(self.num_envs, value)

    def _try_reset(self, seed: Any, options: Infos | None) -> tuple[Any, Infos] | None:
        try:
            with using_context(self._lineage.context):
                observations, infos = self.env.reset(seed=seed, options=options and dict(options))
            require_usable(observations, self.observation_space)
        except Exception as error:
            raise_if_refused(error, "reset")
            self._give_up_or_pause(error, "reset")
            return None
        self._lineage.reset_succeeded()
        return observations, infos

    def _replace(self) -> tuple[Any, Infos]:
        """A new env is reset at once, so that it can be rendered and asked for masks."""
        while True:
            self._build()
            if (result := self._try_reset(self._lineage.seed, self._options or None)) is not None:
                return result

    def _build(self) -> None:
        while not self._is_open:
            try:
                envs = self._heritage.build(self._make, self._lineage.context)
            except Exception as error:
                self._give_up_or_pause(error, "build")
            else:
                self._take(envs)

    def _take(self, envs: object) -> None:
        if not isinstance(envs, VectorEnv):
            raise ArgumentError(f"make_envs returned {type(envs).__name__}; it must return a gymnasium VectorEnv.")
        shape = (envs.num_envs, envs.single_observation_space, envs.single_action_space, autoreset_mode_of(envs))
        try:
            if self._shape not in (None, shape):
                raise ArgumentError(f"make_envs must make the same envs each time, not {self._shape}, then {shape}.")
            self.env, self._shape, self._is_open = envs, shape, True
            self._heritage.pass_to(envs, self._lineage.context)
        except ArgumentError:
            self._is_open = False
            _discard(envs)
            raise
        except Exception as error:  # A worker has died already.
            self._give_up_or_pause(error, "build")

    def _give_up_or_pause(self, error: Exception, phase: str) -> None:
        self._first = None
        if self._is_open:
            self._is_open = False
            _discard(self.env)
        self._lineage.fail_and_pause(error, phase, "vector env", self._max_restarts)


def _flagged(infos: Infos, restarted: bool, present: Flags) -> Infos:
    """An ``AutoRestart`` inside may have cut single envs, and their flags stay."""
    flags = np.full(len(present), restarted) | infos.get("restarted", False)
    return infos | {"restarted": flags, "_restarted": present.copy()}


def _discard(envs: "VectorEnv[Any, Any, Any]") -> None:
    if isinstance(envs.unwrapped, AsyncVectorEnv):
        _end_workers(envs.unwrapped)
    with suppress(Exception):  # A broken env often cannot close either.
        envs.close()


def _end_workers(envs: AsyncVectorEnv) -> None:
    """Its own ``close`` raises, or waits for ever, once a worker has died."""
    pipes = [pipe for pipe in envs.parent_pipes if pipe is not None]
    for pipe in pipes:
        with suppress(OSError):
            pipe.send(("close", None))
    deadline = time.monotonic() + _CLOSE_TIMEOUT_S
    for process in envs.processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()
    for pipe in pipes:
        pipe.close()
    envs.closed = True


def _recipe(given: Any) -> Callable[[], object]:
    if not isinstance(given, VectorEnv):
        if not callable(given):
            raise ArgumentError(f"VectorAutoRestart needs a function that makes a vector env; got {given!r}.")
        return given  # type: ignore[no-any-return]
    if given.spec is None or given is not given.unwrapped:
        raise ArgumentError(
            f"{given} is wrapped or has no spec, so it cannot be rebuilt. Pass a function that makes it instead: "
            "VectorAutoRestart(lambda: ...)."
        )
    return vector_recipe_of(given.spec)
