"""A whole training run, for ``gym-exec unreal train`` and for the engine's custom-trainer setting."""

import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

from gym_exec._process import uninterrupted
from gym_exec.errors import GymExecError
from gym_exec.unreal.link import GameLink, Timeouts
from gym_exec.unreal.networks import Networks
from gym_exec.unreal.start import attach

_LINE_EVERY_S = 5.0
_SNAPSHOTS_KEPT = 20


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
    if link.saved is None or str(link.saved) in model.ending:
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
