"""The two ways to meet a game: wait for it as an external trainer, or be launched by it."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from gym_exec._arguments import whole_number
from gym_exec._process import watch_parent
from gym_exec.errors import ArgumentError
from gym_exec.snapshots.errors import WriteError
from gym_exec.unreal import segments
from gym_exec.unreal.config import Placement
from gym_exec.unreal.game import Game, Slot
from gym_exec.unreal.link import GameLink, Timeouts

_MAX_GAMES = 256
_DEFAULTS = Timeouts()


def _names_file(configs: Path, controls: str) -> Path:
    return configs / f"shared-memory-{controls}.json"


def _label(index: int, games: int) -> str:
    return "The game" if games == 1 else f"Game {index + 1}"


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
    try:
        configs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(f"Cannot make {configs}: {error.strerror}. Choose another folder.") from None
    with ExitStack() as cleanup:
        members, options = [], []
        for index in range(games):
            guid, name = segments.new_guid()
            controls = segments.create(name, len(Slot))
            cleanup.callback(segments.remove_own, name)
            controls[[Slot.NETWORK_ID, Slot.BUFFER_ID]] = -1
            members.append(Game(_label(index, games), controls, configs, _names_file(configs, name)))
            options.append(
                [
                    "-LearningAgentsUseExternalTrainingProcess",
                    f"-LearningAgentsControlsGuid={guid}",
                    f"-LearningAgentsConfigPath={configs}",
                ]
            )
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
    game = Game(_label(0, 1), segments.attach("controls", Placement(controls, "<i4", (len(Slot),))), config, names)
    if argv is None:
        has_exited = watch_parent()
        game.ending = lambda: "exited" if has_exited() else None
    run = default if folder is None else Path(folder).expanduser().absolute()
    return GameLink([game], run, [], timeouts, ExitStack())
