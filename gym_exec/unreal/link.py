"""The trainer's side of the Learning Agents protocol: batches in, networks out."""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from gym_exec._arguments import seconds
from gym_exec._process import describe_status
from gym_exec.errors import ArgumentError, DataError, GymExecError, UsageError
from gym_exec.sim.errors import SimulatorError, SimulatorNeverConnected, SimulatorStalled
from gym_exec.unreal import segments
from gym_exec.unreal.batch import Batch, join
from gym_exec.unreal.config import GameConfig, IncompleteFile, check_sizes
from gym_exec.unreal.game import Game, GameStopped, Phase, Slot
from gym_exec.unreal.networks import ROLES, Archive, Network, Networks, parse_network

_POLL_S = 0.001
_PING_S = 0.05
_REWRITE_S = 5.0
_FAREWELL_S = 1.0
_FIRST_LOAD_S = 2.0  # how late a game may be to say that it could not load its first new networks


@dataclass(frozen=True)
class Timeouts:
    """In seconds.

    Attributes:
        connect_s: For every game to start training.
        batch_s: For a game to play one batch.
        answer_s: For a game that is not playing to hand over or load a network.
        update_s: How long the games are kept waiting for the learner. After that their own timeout runs.
    """

    connect_s: float = 600.0
    batch_s: float = 600.0
    answer_s: float = 30.0
    update_s: float = 3600.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            seconds(name, value)


def _ending_of(process: "subprocess.Popen[Any]") -> str | None:
    status = process.poll()
    return None if status is None else describe_status(status)


class GameLink:
    """One or more games, made by ``listen`` or ``attach``. Call ``connect``, then ``receive`` and ``send`` in turn.

    Leaving a ``with`` block tells the games that training is complete.

    Attributes:
        folder: The run's folder. Each set of networks is saved under ``networks`` before it is sent.
        game_options: For each game, what to add to its command line. Empty if the game launched the trainer.
    """

    def __init__(
        self, games: list[Game], folder: Path, options: list[list[str]], timeouts: Timeouts, cleanup: ExitStack
    ) -> None:
        if not isinstance(timeouts, Timeouts):
            raise ArgumentError(f"timeouts must be a Timeouts, as in Timeouts(batch_s=60); got {timeouts!r}.")
        self.folder, self.game_options = folder, options
        self._games, self._timeouts = games, timeouts
        self._archive = Archive(folder)
        self._config: GameConfig | None = None
        self._files: dict[str, bytes] = {}
        self._steps = 0
        self._is_over = False
        self._last_active = time.monotonic()
        self._closed = threading.Event()
        self._pinger = threading.Thread(target=self._ping, name="unreal-ping", daemon=True)
        self._pinger.start()
        self._cleanup = cleanup.pop_all()

    @property
    def config(self) -> GameConfig:
        if self._config is None:
            raise UsageError("No game has connected yet. Call connect() first.")
        return self._config

    @property
    def networks(self) -> Networks:
        """A copy of the networks that the games play with: those last sent, or at first the last game's own."""
        if not self._files:
            raise UsageError("No game has connected yet. Call connect() first.")
        return self._parse(self._files)

    @property
    def saved(self) -> Path | None:
        """The folder that holds the four ``.bin`` files last saved."""
        return self._archive.newest

    @property
    def needs_networks(self) -> bool:
        """Whether ``send`` is due, and not ``receive``."""
        return any(game.phase is Phase.WAITING for game in self._games)

    def connect(self, processes: "Sequence[subprocess.Popen[Any]]" = ()) -> None:
        """Wait for every game, and take its config and networks. Calling it again does nothing.

        Args:
            processes: The games, in the order of ``game_options``, if you started them. A crash is then noticed at
                once, and not at a timeout.
        """
        if processes and len(processes) != len(self._games):
            raise ArgumentError(f"Pass a process for each of the {len(self._games)} games, not {len(processes)}.")
        for game, process in zip(self._games, processes, strict=False):
            game.ending = partial(_ending_of, process)
        if self._files:
            return
        with self._exchange():
            deadline = time.monotonic() + self._timeouts.connect_s
            initial: dict[Game, Networks] = {}
            while len(initial) < len(self._games):
                game = self._next_arrival(deadline)
                initial[game] = self._greet(game)
            kept = initial[self._games[-1]]
            self._files = kept.files()
            for game, networks in initial.items():
                game.is_current = networks.files() == self._files
            self._archive.add_initial(kept)

    def receive(self) -> Batch:
        """The next batch of every game, joined. The games then wait, and are kept from timing out, until ``send``.

        Raises:
            GameStopped: A game ended training.
            SimulatorError: A game died, froze, failed or sent nonsense.
        """
        self._require(Phase.PLAYING, "receive() comes after connect() or send().")
        with self._exchange():
            deadline, batches = time.monotonic() + self._timeouts.batch_s, []
            for game in self._games:
                self._await_batch(game, deadline)
                batch = game.take_batch()
                if game.is_current:  # The first batch of a game that began with other weights is off-policy.
                    batches.append(batch)
        self._steps += sum(map(len, batches))
        return join(batches)

    def send(self, networks: Networks) -> None:
        """Save all four networks and give them to every game. Only their numbers may differ from the game's own.

        The first time, it returns when the next batch is ready, or after two seconds without a failure.

        Raises:
            DataError: The game could not load them. Nothing was sent, so others may be.
            SimulatorError: A game died, froze or failed. The networks were saved.
        """
        self._require(Phase.WAITING, "send() comes after receive(), once for each batch.")
        files = self._checked_files(networks)
        self._archive.add(files, self._steps)
        with self._exchange():
            for game in self._games:
                game.check()
                for number, data in enumerate(files.values()):
                    game.offer_network(number, data)
                    self._await_lowered(game, Slot.NETWORK, f"load the {ROLES[number]}")
                game.phase = Phase.PLAYING if game.has_loaded else Phase.RESUMING
                game.is_current = True
            self._files = files
            self._await_resumption()

    def close(self) -> None:
        """Let go at once. A game that is waiting is told that training is complete; one that is playing times out."""
        if self._closed.is_set():
            return
        self._is_over = True
        try:
            for game in self._present():
                is_listening = game.phase in (Phase.WAITING, Phase.LOADING) or game.is_raised(Slot.EXPERIENCE)
                if is_listening:
                    self._repeat_complete(game, self._completes_needed())
                else:
                    game.signal(Slot.COMPLETE)
        finally:
            self._closed.set()
            self._pinger.join()
            for game in self._games:
                game.unmap()
            self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        try:
            if error is None or isinstance(error, GameStopped):
                with self._mentioning_saved():
                    self._complete()
        finally:
            self.close()

    def _complete(self) -> None:
        """A game looks for the signal only between batches, so each must first finish the one that it is playing."""
        deadline = time.monotonic() + self._timeouts.batch_s
        in_step = (Phase.RESUMING, Phase.PLAYING, Phase.WAITING)
        while games := [game for game in self._games if game.phase in in_step]:
            game = games[0]
            with suppress(GameStopped):
                if game.phase is not Phase.WAITING:
                    game.phase = Phase.PLAYING
                    self._await_batch(game, deadline)
                    game.release_batch()
                game.signal(Slot.COMPLETE)
                try:
                    self._await_lowered(game, Slot.COMPLETE, "take note that training is complete")
                except SimulatorError:
                    if game.is_raised(Slot.COMPLETE):  # Once it has taken note, it is free to leave.
                        raise
                self._repeat_complete(game, self._completes_needed() - 1)

    def _completes_needed(self) -> int:
        """From 5.6 on, a game that is told once still waits for each of its other networks."""
        return len(ROLES) if self._config is not None and self._config.dialect != "5.5" else 1

    @staticmethod
    def _repeat_complete(game: Game, times: int) -> None:
        game.phase = Phase.GONE
        for _ in range(times):
            game.signal(Slot.COMPLETE)
            deadline = time.monotonic() + _FAREWELL_S
            while game.is_raised(Slot.COMPLETE):
                if time.monotonic() > deadline or game.ending() is not None:
                    return
                time.sleep(_POLL_S)

    def _present(self) -> list[Game]:
        # Before its config signal a game may still wipe the slots, so nothing is written until then.
        return [game for game in self._games if game.phase not in (Phase.ABSENT, Phase.GONE)]

    def _ping(self) -> None:
        while not self._closed.wait(_PING_S):
            if time.monotonic() - self._last_active < self._timeouts.update_s:
                for game in self._present():
                    game.signal(Slot.PING)

    def _require(self, phase: Phase, rule: str) -> None:
        self._require_open()
        if any(game.phase is not phase for game in self._games):
            raise UsageError(rule)

    def _require_open(self) -> None:
        if self._is_over:
            raise UsageError("This link is closed, or a game has left it. Start the trainer and the games again.")

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """The slots carry no sequence number, so an exchange that was broken off cannot be taken up again."""
        self._require_open()
        self._is_over = True
        with self._mentioning_saved():
            yield
        self._is_over = False

    @contextmanager
    def _mentioning_saved(self) -> Iterator[None]:
        try:
            yield
        except SimulatorError as error:
            if self.saved is not None:
                error.args = (f"{error} The last networks are in {self.saved}.",)
            raise

    def _wait(self, is_done: Callable[[], bool], deadline: float) -> bool:
        """Whether ``is_done`` came true in time. Raises as soon as any game leaves."""
        while True:
            self._last_active = now = time.monotonic()
            if done := is_done():
                time.sleep(_POLL_S)  # The game has no fences, so its signal can arrive before its data.
                segments.fence()
            for game in self._games:
                game.check()
            if done or now > deadline:
                return done
            time.sleep(_POLL_S)

    def _await_lowered(self, game: Game, slot: Slot, task: str) -> None:
        limit = self._timeouts.answer_s
        if not self._wait(lambda: not game.is_raised(slot), time.monotonic() + limit):
            game.phase = Phase.GONE
            raise SimulatorStalled(f"{game.name} did not {task} within {limit:g} s. It has frozen or crashed.")

    def _await_resumption(self) -> None:
        """A game lowers the signal even if a load fails, and raises stop later, as it does when someone presses Stop.

        Only the time tells the two apart. Waiting costs nothing, as the next batch is what the learner needs next.
        A game that has loaded networks once is not watched: later ones have the same sizes and hashes, and a Stop that
        was pressed during the update would arrive just now.
        """

        def all_have_played() -> bool:
            for game in self._games:
                if game.is_raised(Slot.EXPERIENCE):
                    game.phase = Phase.PLAYING
            return all(game.phase is Phase.PLAYING for game in self._games)

        self._wait(all_have_played, time.monotonic() + _FIRST_LOAD_S)
        for game in self._games:
            game.phase = Phase.PLAYING

    def _await_batch(self, game: Game, deadline: float) -> None:
        if not self._wait(lambda: game.is_raised(Slot.EXPERIENCE), deadline):
            game.signal(Slot.COMPLETE)
            game.phase = Phase.GONE
            raise SimulatorStalled(
                f"{game.name} sent no batch within {self._timeouts.batch_s:g} s. It is paused, frozen or crashed; if "
                "it is only slow, raise the batch timeout."
            )

    def _next_arrival(self, deadline: float) -> Game:
        absent = [game for game in self._games if game.phase is Phase.ABSENT]
        if not self._wait(lambda: any(game.is_raised(Slot.CONFIG) for game in absent), deadline):
            raise SimulatorNeverConnected(
                f"{absent[0].name} did not start training within {self._timeouts.connect_s:g} s. Start it with the "
                "options of this run of the trainer, or raise the connect timeout."
            )
        return max(absent, key=lambda game: game.is_raised(Slot.CONFIG))  # the first that has arrived

    def _greet(self, game: Game) -> Networks:
        game.phase = Phase.GREETING
        self._config = self._map_arrays(game)
        taken = []
        for number, role in enumerate(ROLES):
            game.signal(Slot.NETWORK)
            self._await_lowered(game, Slot.NETWORK, f"hand over its {role}")
            taken.append(game.take_network(number))
        networks = Networks(*taken)
        check_sizes(networks, self._config)
        game.phase = Phase.PLAYING
        return networks

    def _map_arrays(self, game: Game) -> GameConfig:
        deadline = time.monotonic() + min(self._timeouts.answer_s, _REWRITE_S)
        while True:
            try:
                return game.map_arrays(self._config)
            except GymExecError as error:
                game.check()  # A game that has left explains the rest.
                if not isinstance(error, IncompleteFile) or time.monotonic() > deadline:
                    raise
            time.sleep(10 * _POLL_S)  # Another game may be rewriting the common files.

    @staticmethod
    def _parse(files: dict[str, bytes]) -> Networks:
        advice = "It was not sent. If training has diverged, lower the learning rate."
        return Networks(*(parse_network(files[f"{role}.bin"], f"The new {role}", advice) for role in ROLES))

    def _checked_files(self, networks: Networks) -> dict[str, bytes]:
        """The game's loader has no bounds checks, and does not report a bad network."""
        are_four = isinstance(networks, tuple | list) and len(networks) == len(ROLES)
        if not are_four or not all(isinstance(item, Network) for item in networks):
            raise ArgumentError("send() takes Networks(policy, critic, encoder, decoder), each of them a Network.")
        files = Networks(*networks).files()
        parsed = self._parse(files)
        check_sizes(parsed, self.config)
        for role, new, own, size in zip(ROLES, parsed, self.networks, self.config.network_bytes, strict=True):
            if len(files[f"{role}.bin"]) != size or new.compatibility_hash != own.compatibility_hash:
                raise DataError(
                    f"The new {role} has {len(files[f'{role}.bin']):,} bytes and hash {new.compatibility_hash:#x}, but "
                    f"the game needs {size:,} and {own.compatibility_hash:#x}. Change only the numbers in its networks."
                )
        return files
