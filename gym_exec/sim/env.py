"""``ExternalSim-v0``: one agent of a simulator in another process, as a Gymnasium env."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from gym_exec._arrays import Array
from gym_exec._monitors import guard_callers
from gym_exec._restart import cut_info
from gym_exec.errors import ArgumentError, UsageError
from gym_exec.sim.access import Access
from gym_exec.sim.launch import Settings, Word
from gym_exec.sim.link import Link, check_seed, encode_options
from gym_exec.sim.offer import RGB_ARRAY
from gym_exec.sim.protocol import STEP
from gym_exec.sim.segment import Segment
from gym_exec.sim.spaces import ActionCheck


class ExternalSimEnv(gym.Env[Any, Any], EzPickle):
    """Train on a simulator that runs in another process, and is written in any language.

    ```python
    env = gym.make("ExternalSim-v0", command=["./my_simulator", "--its-option"])
    ```

    A simulator in C or C++ connects with the header in ``include_dir()``. One in Python uses ``Simulator``, and
    ``python -m gym_exec.sim ENV_ID`` serves any Gymnasium env. For many agents, use ``gym.make_vec``.

    ## Spaces, rewards and episode end

    All are the simulator's. It declares its spaces when it connects. ``info`` holds the floats that it declares,
    less those that are NaN on that step, and for discrete actions ``action_mask``: an int8 flag for each choice. A
    simulator that declares no masks allows every choice, and then a mask of over 2**20 flags is left out. The options
    of ``reset`` reach it as JSON.

    With no arguments a bundled simulator runs, which sells a position in 20 steps and needs no compiler. Its action is
    the pace, from -1 (wait) through 0 (even) to 1 (twice that). It observes the time, what remains and the price's
    move, and its reward is minus the step's cost in bps.

    ## Arguments

    - ``command``: the program to launch and its arguments, as a list. It never goes through a shell. It must stay
      running, so a launcher script should ``exec`` or wait.
    - ``address``: where to listen. With no ``command``, wait there for a simulator that you start; ``"auto"`` picks
      an address and prints it.
    - ``timeout_s``: how long a step or a reset may go without an answer or a ping, by which a busy simulator asks
      for more time.
    - ``connect_timeout_s``: the same for the simulator's start. ``None`` means ``timeout_s``.
    - ``max_busy_s``: how long pings may keep one wait going.
    - ``cwd``, ``environ``: the launched simulator's folder, and additions to its environment variables.
    - ``quiet``: hide its output. Errors quote the end of its stderr either way.
    - ``render_mode``: ``"rgb_array"`` makes ``render`` ask the simulator for a frame. One that has none is refused.
      ``make_vec_env`` asks for that mode unbidden, and if it is refused launches the simulator again without. For such
      a simulator that you start yourself, put ``render_mode=None`` in its ``env_kwargs``.

    ## Attributes

    ``dt`` is the seconds that a step stands for, and ``observation_names`` names the columns of the flattened
    observation. Each is ``None`` unless the simulator tells it.

    ## Failures

    Each is a ``gym_exec.sim.SimulatorError`` and closes the env. ``gym_exec.wrappers.AutoRestart`` relaunches it.
    """

    metadata: dict[str, Any] = {"render_modes": [RGB_ARRAY]}  # noqa: RUF012

    def __init__(
        self,
        command: Sequence[Word] | str | os.PathLike[str] | None = None,
        *,
        address: str | None = None,
        timeout_s: float = 60.0,
        connect_timeout_s: float | None = None,
        max_busy_s: float = 3600.0,
        cwd: str | os.PathLike[str] | None = None,
        environ: Mapping[str, str] | None = None,
        quiet: bool = False,
        render_mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"command": command, "address": address, "cwd": cwd, "environ": environ, "quiet": quiet}
        kwargs |= {"timeout_s": timeout_s, "connect_timeout_s": connect_timeout_s, "max_busy_s": max_busy_s}
        kwargs |= {"render_mode": render_mode}
        EzPickle.__init__(self, **kwargs)
        link = self._link = Link(Settings(**kwargs), wanted_agents=1)
        if link.n_agents != 1:
            link.close()
            raise ArgumentError(
                f"The simulator has {link.n_agents} agents, and gym.make takes one. "
                f"Use gym.make_vec('ExternalSim-v0', {link.n_agents}, ...) or gym_exec.make_sb3_env."
            )
        self.observation_space = link.observations.space
        self.action_space = link.actions.space
        self.render_mode, self.metadata = render_mode, link.offer.metadata
        self.dt, self.observation_names = link.offer.dt, link.offer.observation_names
        self._access = Access()
        self._open_mask = None if link.open_masks is None else link.open_masks[0]
        self._checks = [ActionCheck(field, batch=()) for field in link.actions.fields]

    @property
    def pid(self) -> int | None:
        """The process id of a launched simulator."""
        return self._link.pid

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        check_seed(seed)
        link = self._link
        guard_callers()  # A simulator may flag cut steps of its own.
        with self._access:
            super().reset(seed=None if seed is None else int(seed))
            link.start_reset([seed], encode_options(options), np.ones(1, bool))
            memory = link.finish()
            return link.observations.copy_row(memory.observation, 0), self._info(memory)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        link = self._link
        with self._access:
            memory = link.memory()
            if link.fresh[0]:
                raise UsageError("step came before reset. Call reset first.")
            for index, leaf in enumerate(link.actions.leaves(action)):
                memory.action[index][0] = self._checks[index](leaf)
            memory.todo[0] = STEP
            link.start()
            link.finish()
            return (
                link.observations.copy_row(memory.observation, 0),
                memory.reward.item(),
                memory.terminated.item() != 0,
                memory.truncated.item() != 0,
                self._info(memory),
            )

    def _info(self, memory: Segment) -> dict[str, Any]:
        info = _info_row(memory.info) if memory.info else {}
        if self._open_mask is not None:
            info["action_mask"] = self._open_mask.copy()
        elif self._link.has_masks:
            info["action_mask"] = memory.mask[0].astype(bool).view(np.int8)
        return info

    def render(self) -> Any:
        """The simulator's frame, as bytes of shape ``(height, width, 3)``; ``None`` without a ``render_mode``."""
        with self._access:
            return self._link.draw(0) if self.render_mode else None

    def action_masks(self) -> Array:
        """Which discrete choices are allowed now, as ``MaskablePPO`` wants them."""
        with self._access:
            mask: Array = self._link.action_masks()[0]
        return mask

    def close(self) -> None:
        with self._access.to_close():
            self._link.close()


def _info_row(columns: Mapping[str, Array]) -> dict[str, Any]:
    """NaN stands for a key that has no value on this step."""
    info = {key: value for key, column in columns.items() if (value := column.item()) == value}
    if "restarted" not in info:
        return info
    return cut_info(info) if info["restarted"] > 0 else info | {"restarted": False}
