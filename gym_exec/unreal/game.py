"""One game's control slots and arrays, and the steps of the exchange that need no waiting."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, IntEnum
from pathlib import Path

import numpy as np

from gym_exec._arrays import Array
from gym_exec.sim.errors import ProtocolError, SimulatorError, SimulatorExited, SimulatorFailed
from gym_exec.unreal import segments
from gym_exec.unreal.batch import Batch, copy_batch
from gym_exec.unreal.config import GameConfig, read_config
from gym_exec.unreal.networks import ROLES, Network, parse_network

_REREAD_S = 0.25


class GameStopped(SimulatorExited):
    """The game ended training while it was playing, as it does when someone presses Stop."""


class Slot(IntEnum):
    EPISODES = 0
    STEPS = 1
    EXPERIENCE = 2
    CONFIG = 3
    NETWORK = 4
    COMPLETE = 5
    STOP = 6
    PING = 7
    NETWORK_ID = 8
    BUFFER_ID = 9


class Phase(Enum):
    """What the game is doing, in words that follow "while"."""

    ABSENT = "starting"
    GREETING = "handing over its first networks"
    PLAYING = "playing"
    WAITING = "waiting for new networks"
    LOADING = "loading new networks"
    RESUMING = "loading the last of the new networks, or just after"
    GONE = "gone"


class Game:
    def __init__(self, name: str, controls: Array, config_path: Path, names_path: Path) -> None:
        self.name = name
        self.phase = Phase.ABSENT
        #: Says how the game's process ended, if it has and that can be known.
        self.ending: Callable[[], str | None] = lambda: None
        #: Whether it plays with the networks that the learner knows of.
        self.is_current = True
        #: Whether it has played a whole batch with networks that it was sent, which proves that it can load them.
        self.has_loaded = False
        self._was_sent_networks = False
        self._controls = controls
        self._config_path, self._names_path = config_path, names_path
        self._arrays: dict[str, Array] = {}
        self._names, self._next_reread = b"", 0.0

    def is_raised(self, slot: Slot) -> bool:
        return bool(self._controls[slot])

    def signal(self, slot: Slot, value: int = 1) -> None:
        """Write a slot after everything that was written or read before it."""
        segments.fence()
        self._controls[slot] = value

    def check(self) -> None:
        """Raise if the game has left."""
        if self.phase is Phase.GONE:
            return
        ending = self.ending()  # Asked first: a game that stops and then exits has stopped.
        phase = self.phase
        if self.is_raised(Slot.STOP):
            self.phase = Phase.GONE
            self.signal(Slot.STOP, 0)
            raise self._why_stopped(phase)
        if ending is not None:
            self.phase = Phase.GONE
            raise SimulatorExited(f"{self.name} {ending} while {phase.value}. See its log.")
        if phase is not Phase.ABSENT and self._was_replaced():
            self.phase = Phase.GONE
            raise ProtocolError(
                f"{self.name} was restarted, or another game was given the same options. A set of options serves one "
                "game once: start the trainer again."
            )

    def _why_stopped(self, phase: Phase) -> SimulatorError:
        """One signal stands for a press of Stop and for every failure. Only what the game was doing tells which."""
        if phase is Phase.PLAYING and not self.is_raised(Slot.EXPERIENCE):
            cause = "it may have failed to load its new networks: " if self._was_sent_networks else ""
            return GameStopped(f"{self.name} stopped training. If nobody stopped it, {cause}see its log.")
        if phase is Phase.RESUMING:
            causes = "it could not load a network, or someone pressed Stop just then"
        else:
            causes = "it timed out, could not save or load a network, or was closed"
        doing = Phase.WAITING if phase is Phase.PLAYING else phase
        return SimulatorFailed(f"{self.name} stopped while {doing.value}: {causes}. Its log says which.")

    def _was_replaced(self) -> bool:
        # A new game wipes the slots, but may raise the config signal again between two looks. Its names differ.
        if self._names and time.monotonic() >= self._next_reread:
            self._next_reread = time.monotonic() + _REREAD_S
            with suppress(OSError):
                if self._names_path.read_bytes() != self._names:
                    return True
        return not self.is_raised(Slot.CONFIG)

    def map_arrays(self, shared_with: GameConfig | None) -> GameConfig:
        config = read_config(self._config_path)
        if shared_with is not None and replace(config, settings=shared_with.settings) != shared_with:
            raise ProtocolError(f"{self.name} has other schemas, networks or buffers than the rest. Run one build.")
        placements = segments.read_placements(self._names_path, config)
        self._arrays = {what: segments.attach(what, placement) for what, placement in placements.items()}
        with suppress(OSError):
            self._names = self._names_path.read_bytes()
        return config

    def take_network(self, number: int) -> Network:
        # The game lowers the signal even if it could not save, so neither the id nor the bytes can be trusted.
        if (found := int(self._controls[Slot.NETWORK_ID])) != number:
            raise ProtocolError(
                f"{self.name} answered with network id {found} where the {ROLES[number]}, {number}, was due. Its log "
                "says whether it failed to save; if not, its version of the protocol is unknown."
            )
        name, advice = f"The {ROLES[number]} from {self.name.lower()}", "The game's log says whether it failed to save."
        return parse_network(self._arrays[ROLES[number]].tobytes(), name, advice)

    def offer_network(self, number: int, data: bytes) -> None:
        self.phase, self._was_sent_networks = Phase.LOADING, True
        self._arrays[ROLES[number]][:] = np.frombuffer(data, np.uint8)
        self._controls[Slot.NETWORK_ID] = number
        self.signal(Slot.NETWORK)

    def take_batch(self) -> Batch:
        self.phase, self.has_loaded = Phase.WAITING, self._was_sent_networks
        episodes, steps, buffer = self._controls[[Slot.EPISODES, Slot.STEPS, Slot.BUFFER_ID]].tolist()
        if buffer != 0:
            raise ProtocolError(f"{self.name} sent a batch for replay buffer {buffer}, but has only buffer 0.")
        batch = copy_batch(self._arrays, episodes, steps)
        self.release_batch()
        return batch

    def release_batch(self) -> None:
        self.phase = Phase.WAITING
        self._controls[Slot.NETWORK_ID] = -1
        self.signal(Slot.EXPERIENCE, 0)

    def unmap(self) -> None:
        self.phase = Phase.GONE
        self._arrays, self._controls = {}, self._controls.copy()
