"""The command, as an external trainer in a process of its own."""

import csv
import shlex
import sys

import pytest
from typer.testing import CliRunner

from gym_exec.cli import app
from gym_exec.errors import ArgumentError, DataError
from gym_exec.unreal import Network, read_networks
from tests.unreal.support import SHARED_MEMORY, last_words, layer_zoo, needs_dev_shm, settings_option

COMMAND = [sys.executable, "-c", "from gym_exec.cli import main; main()", "unreal", "train"]
SMALL = ["--max-steps=96", "--hidden=8"]


def words(line):
    return shlex.split(line.replace("\\", "/") if sys.platform == "win32" else line)


def test_the_command_trains_two_games_from_earlier_networks(arena, tmp_path):
    earlier = arena.connected(*SMALL, "--seed=9")[0]
    out = tmp_path / "my run"
    frozen = ["--set", "LearningRatePolicy=0", "--start-from", earlier.folder]
    trainer = arena.spawn([*COMMAND, "--out", out, "--games=2", "--steps=500", *frozen])
    assert "each line" in trainer.stdout.readline()
    settings = settings_option({"IterationsPerGather": 2, "SaveSnapshots": True, "UseTensorBoard": True})
    games = [arena.game(*SMALL, settings, *words(trainer.stdout.readline())) for _ in range(2)]
    assert "Training is complete after 570 steps. The last networks are in" in last_words(trainer)
    assert all(last_words(game).startswith("complete") for game in games)
    trained = read_networks(out).files()
    assert trained == read_networks(out / "snapshots").files()
    assert [name for name, data in earlier.networks.files().items() if data != trained[name]] == ["critic.bin"]
    rows = csv.DictReader(next(out.glob("logs/*/progress.csv")).read_text().splitlines())
    assert [row["time/total_timesteps"] for row in rows] == ["190", "380", "570"]
    assert list(out.glob("logs/*/events*"))


@needs_dev_shm
def test_a_terminated_command_removes_its_controls(arena):
    trainer = arena.spawn([*COMMAND, "--out", arena.folder])
    trainer.stdout.readline()
    controls = SHARED_MEMORY / shlex.split(trainer.stdout.readline())[1].partition("=")[2]
    assert controls.exists()
    trainer.terminate()
    assert "Interrupted" in last_words(trainer, status=130)
    assert not controls.exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_waits_until_torch_is_imported(arena, name):
    """An exception raised inside torch's C++ start-up aborts the process."""
    script = f"""
import atexit, signal, sys
from gym_exec.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, what: event == "import" and what[0] == "torch" and signal.raise_signal(signal.{name}))
atexit.register(lambda: print("torch" in sys.modules))
main()
"""
    trainer = arena.spawn([sys.executable, "-c", script, "unreal", "train", "--out", arena.folder])
    trainer.stdout.readline()
    game = arena.game(*SMALL, *words(trainer.stdout.readline()))
    interrupted, has_torch = last_words(trainer, status=130).splitlines()
    assert (interrupted.split(".")[0], has_torch) == ("Interrupted", "True")
    assert last_words(game).startswith("complete")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (["--set", "EpsilonClip"], ArgumentError, "NAME=VALUE"),
        (["--set", "epsilon_clip=0.1"], ArgumentError, "Did you mean 'EpsilonClip'"),
        (["--batch-timeout-s", "0"], ArgumentError, "batch_s must be more than 0"),
        (["--start-from", "nowhere"], DataError, "nowhere is not a folder"),
    ],
)
def test_mistakes_show_before_any_game_is_started(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        CliRunner().invoke(app, ["unreal", "train", "--out", str(tmp_path), *options], catch_exceptions=False)
    assert not list(tmp_path.iterdir())


def test_show(tmp_path):
    (tmp_path / "a.bin").write_bytes(Network(layer_zoo()["Array"], 255).to_bytes())
    output = CliRunner().invoke(app, ["unreal", "show", str(tmp_path / "a.bin")]).output
    assert output == "6 inputs, 12 outputs, hash 0x000000ff\nArray(6>12: Linear(2>4))\n"
