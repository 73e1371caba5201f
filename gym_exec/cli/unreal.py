"""``gym-exec unreal``: train games that use Unreal Engine's Learning Agents."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from gym_exec.errors import ArgumentError

app = typer.Typer(no_args_is_help=True, help="Train games that use Unreal Engine's Learning Agents.")


def _command_line(options: list[str]) -> str:
    if sys.platform != "win32":
        return shlex.join(options)
    # The engine looks for the quotes after the equals sign.
    return " ".join(option.replace("=", '="', 1) + '"' if "=" in option else option for option in options)


@app.command()
def train(
    out: Annotated[Path, typer.Option(help="The run's folder, for networks and logs.")] = Path("runs/unreal"),
    games: Annotated[int, typer.Option(help="How many games will connect.")] = 1,
    steps: Annotated[int | None, typer.Option(min=1, help="End after this many steps.", show_default=False)] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a PPO setting: EpsilonClip=0.1.")
    ] = None,
    start_from: Annotated[Path | None, typer.Option(help="An earlier run, or a folder of four .bin files.")] = None,
    connect_timeout_s: Annotated[float, typer.Option(help="How long the games may take to start.")] = 600.0,
    batch_timeout_s: Annotated[float, typer.Option(help="How long a game may take to play a batch.")] = 600.0,
    answer_timeout_s: Annotated[float, typer.Option(help="How long a game may take over a network.")] = 30.0,
) -> None:
    """Be a game's external trainer: print the options to start it with, then train it with PPO."""
    from gym_exec.unreal import Timeouts, listen, read_networks
    from gym_exec.unreal.config import PPOSettings
    from gym_exec.unreal.session import exiting_on_signals, run, say

    settings = {}
    for change in changes or []:
        name, equals, value = change.partition("=")
        if not equals:
            raise ArgumentError(f"--set takes NAME=VALUE, as in EpsilonClip=0.1; got {change!r}.")
        settings[name] = value
    # A mistake shows now, and not after the game has started. The game's own advantage limits are not yet known.
    PPOSettings().replace({"AdvantageMin": -sys.float_info.max, "AdvantageMax": sys.float_info.max} | settings)
    networks = None if start_from is None else read_networks(start_from)
    timeouts = Timeouts(connect_s=connect_timeout_s, batch_s=batch_timeout_s, answer_s=answer_timeout_s)
    link = listen(out, games=games, timeouts=timeouts)
    with exiting_on_signals(link), link:
        say("Start the game with these options:" if games == 1 else "Start one game with each line of options:")
        for options in link.game_options:
            say(_command_line(options))
        run(link, steps=steps, settings=settings, networks=networks)


@app.command()
def shim(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write gym_exec_trainer.py in.")],
    script: Annotated[
        Path | None, typer.Option(metavar="FILE.py", help="Run your own trainer, and not the built-in PPO.")
    ] = None,
) -> None:
    """Write a trainer module for a game to launch. The engine's own Python needs nothing installed for it."""
    from gym_exec.unreal.shim import MODULE, write_shim

    file = write_shim(out, script)
    print(f"Wrote {file}. It runs the trainer with {sys.executable}.")
    print("In the game's trainer process settings, set:")
    print(f"  CustomTrainerModulePath = {file.parent}")
    print(f"  TrainerFileName = {MODULE}")


@app.command()
def show(file: Annotated[Path, typer.Argument(metavar="FILE.bin", help="A network snapshot.")]) -> None:
    """Check a network snapshot, and print its sizes, its hash and its layers."""
    from gym_exec.unreal import read_network

    network = read_network(file)
    print(f"{network.input_size} inputs, {network.output_size} outputs, hash {network.compatibility_hash:#010x}")
    print(network.root)
