"""A session with a game: wait for it as an external trainer or be launched by it, and train it to the end."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from gym_exec._arguments import whole_number
from gym_exec._process import uninterrupted, watch_parent
from gym_exec.errors import ArgumentError, GymExecError
from gym_exec.snapshots.errors import writing
from gym_exec.unreal import segments
from gym_exec.unreal.game import Game, Slot
from gym_exec.unreal.link import GameLink, Timeouts
from gym_exec.unreal.networks import Networks
from gym_exec.unreal.segments import Placement

_MAX_GAMES = 256
_DEFAULTS = Timeouts()

_LINE_EVERY_S = 5.0
_SNAPSHOTS_KEPT = 20


def _names_file(configs: Path, controls: str) -> Path:
    return configs / f"shared-memory-{controls}.json"


def listen(folder: str | os.PathLike[str], *, games: int = 1, timeouts: Timeouts = _DEFAULTS) -> GameLink:
    """Be the external trainer of 5.6 or 5.8 games. Start each with its own list from the link's ``game_options``.

    Args:
        folder: Where the games' config and the trained networks go.
        games: How many games will connect.
        timeouts: How long each wait may take.
    """
    games = whole_number("games", games, least=1, most=_MAX_GAMES)
    run = Path(folder).expanduser().absolute()
    configs = run / "Configs"
    with writing(f"to {configs}", "Choose another folder."):
        configs.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanup:
        members, options = [], []
        for index in range(games):
            guid, name = segments.new_guid()
            controls = segments.create(name, len(Slot))
            cleanup.callback(segments.remove_own, name)
            controls[[Slot.NETWORK_ID, Slot.BUFFER_ID]] = -1
            label = "The game" if games == 1 else f"Game {index + 1}"
            members.append(Game(label, controls, configs, _names_file(configs, name)))
            own = [f"-LearningAgentsControlsGuid={guid}", f"-LearningAgentsConfigPath={configs}"]
            options.append(["-LearningAgentsUseExternalTrainingProcess", *own])
        return GameLink(members, run, options, timeouts, cleanup)


def attach(
    argv: Sequence[str] | None = None, *, folder: str | os.PathLike[str] | None = None, timeouts: Timeouts = _DEFAULTS
) -> GameLink:
    """Join the game that launched this process.

    Args:
        argv: The arguments that the game passed; by default ``sys.argv``.
        folder: Where the trained networks go; by default beside the game's config.
        timeouts: How long each wait may take.
    """
    words = list(sys.argv if argv is None else argv)
    # The last one, since a task or a module may have that name too.
    marks = [index for index, word in enumerate(words) if word == "SharedMemory"]
    match words[marks[-1] + 1 :] if marks else []:
        case [task, "-g", controls]:
            config = Path(task).absolute() / "Configs"
            names, default = _names_file(config, controls), config.parent / "gym_exec"
        case [controls, "1", file]:
            config = names = Path(file).absolute()
            default = config.parent.parent / config.stem
        case [_, processes, _] if processes.isdigit():
            raise ArgumentError(f"The game asks for {processes} processes. Several games need engine 5.6 or 5.8.")
        case _:
            raise ArgumentError(
                f"These are not the arguments with which Unreal Engine 5.5, 5.6 or 5.8 launches a trainer: {words}. "
                "Choose the shared-memory communicator in the game, or use `gym-exec unreal train`."
            )
    game = Game("The game", segments.attach("controls", Placement(controls, "<i4", (len(Slot),))), config, names)
    if argv is None:
        has_exited = watch_parent()
        game.ending = lambda: "exited" if has_exited() else None
    run = default if folder is None else Path(folder).expanduser().absolute()
    return GameLink([game], run, [], timeouts, ExitStack())


def say(text: str) -> None:
    with suppress(OSError):  # The pipe goes with the game that launched us, and the networks are still to be saved.
        print(text, flush=True)


@contextmanager
def exiting_on_signals(link: GameLink) -> Iterator[None]:
    """Exit with 130 on Ctrl-C, and on the SIGTERM with which the engine ends its trainer on Linux."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        say(f"Interrupted. Any networks that were trained are under {link.folder / 'networks'}.")
        sys.exit(130)


def run(
    link: GameLink,
    *,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    networks: Networks | None = None,
) -> None:
    """Train the games on ``link`` with PPO, printing little."""
    # A game gives its trainer ten seconds. Importing torch can take longer, so its networks are taken first.
    link.connect()
    with uninterrupted(), uninterrupted(signal.SIGTERM):  # An exception inside torch's import can abort the process.
        from stable_baselines3.common.logger import KVWriter, Logger, make_output_format

        from gym_exec.callbacks.snapshot import SnapshotCallback
        from gym_exec.unreal.ppo import UnrealPPO

    class Progress(KVWriter):
        next_line = 0.0

        def write(self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0) -> None:
            if time.monotonic() >= self.next_line:
                self.next_line = time.monotonic() + _LINE_EVERY_S
                reward = key_values.get("rollout/ep_rew_mean", float("nan"))
                say(f"step {step:,}: mean episode reward {reward:.4g}, {key_values['time/fps']:,} steps/s")

        def close(self) -> None:
            pass

    model = UnrealPPO(link, settings=settings, networks=networks)
    logs = str(link.folder / "logs" / time.strftime("%Y-%m-%d_%H-%M-%S"))
    formats = ["csv", "tensorboard"] if model.settings.use_tensor_board else ["csv"]
    callback = None
    if model.settings.save_snapshots:
        batches = max(model.settings.iterations_per_snapshot // model.settings.iterations_per_gather, 1)
        every_steps = batches * link.config.max_steps * max(len(link.game_options), 1)
        callback = SnapshotCallback(link.folder / "snapshots", every_steps=every_steps, keep=_SNAPSHOTS_KEPT)
    with closing(Logger(logs, [Progress(), *(make_output_format(name, logs) for name in formats)])) as logger:
        model.set_logger(logger)
        model.learn(sys.maxsize if steps is None else steps, callback)
    if link.saved is None or link._is_over:  # A game that has left was reported with the place of the networks.
        say(model.ending)
    else:
        say(f"{model.ending} The last networks are in {link.saved}.")


def train(*_stock_arguments: object, timeouts: Timeouts | None = None) -> None:
    """Train the game that launched this process, directly or through the shim. It finds the game from ``sys.argv``."""
    try:
        link = attach(timeouts=timeouts or Timeouts())
        with exiting_on_signals(link), link:
            run(link)
    except GymExecError as error:
        say(f"Error: {error}")
        sys.exit(2)
