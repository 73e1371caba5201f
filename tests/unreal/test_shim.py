"""A game launches the shim in an interpreter like the engine's, which has an old NumPy and no gym-exec."""

import ast
import subprocess
import sys

import psutil
import pytest
from typer.testing import CliRunner

from gym_exec.cli import app
from gym_exec.errors import ArgumentError
from gym_exec.unreal import read_networks
from tests.programs import eventually, survivors
from tests.unreal.support import (
    EXAMPLES,
    QUICK_LEARNING,
    SHARED_MEMORY,
    engine_python,
    give_cue,
    last_words,
    settings_option,
)

# It needs no torch, so it starts quickly. After two batches it hangs, with a child of its own.
OWN_LEARNER = """
import pathlib, subprocess, sys, time
from gym_exec.unreal import attach

print("input:", repr(sys.stdin.read()), "é", file=sys.stderr)
pathlib.Path(__file__).with_name("started").touch()
time.sleep({delay_s})
link = attach()
link.connect()
for turn in (1, 2):
    link.receive()
    networks = link.networks
    networks.critic.root.children()[0].fields["bias"][0] = turn
    link.send(networks)
if {hangs}:
    code = "import sys, time; open(sys.argv[1], 'w').close(); time.sleep(300)"
    subprocess.Popen([sys.executable, "-c", code, pathlib.Path(__file__).with_name("hanging")])
    time.sleep(300)
link.receive()
link.close()
"""


def write_shim(folder, *options):
    result = CliRunner().invoke(app, ["unreal", "shim", "--out", str(folder), *options], catch_exceptions=False)
    assert f"CustomTrainerModulePath = {folder}" in result.output
    return folder / "gym_exec_trainer.py"


def with_own_learner(folder, *, delay_s=0, hangs=False):
    script = folder / "my l'earner.py"
    script.write_text(OWN_LEARNER.format(delay_s=delay_s, hangs=hangs), encoding="utf-8")
    return write_shim(folder / "shim", "--script", str(script))


def wait_for(file, game):
    eventually(lambda: file.exists() or game.poll() is not None, timeout_s=500)
    assert file.exists(), game.stdout.read() if game.poll() is not None else "it is still running"


def launch(arena, shim, *options, dialect="5.6", python=None):
    script = EXAMPLES / "stand_in" / "train.py"
    how = [f"--python={python or engine_python(dialect)}", f"--script={script}", f"--intermediate={arena.folder}"]
    module = [f"--module-path={shim.parent}", f"--module={shim.stem}"]
    return arena.game(*options, f"--dialect={dialect}", *how, *module)


@pytest.mark.parametrize(
    "dialect", [pytest.param("5.5", marks=pytest.mark.slow), "5.6", pytest.param("5.8", marks=pytest.mark.slow)]
)
def test_the_game_learns_through_the_shim(arena, tmp_path, dialect):
    settings = settings_option(QUICK_LEARNING | {"IterationNum": 168})
    output = last_words(launch(arena, write_shim(tmp_path / "my shim"), settings, "--memory=0", dialect=dialect))
    assert "Training is complete after 168 updates" in output
    assert float(output.split("score")[1].split()[0]) > 10.7  # The best possible is 11.64. Standing still gives 5.0.
    assert "unlinked" not in output
    assert read_networks(next(tmp_path.glob("Learning*/**/networks"))).policy.input_size == 2


def test_the_shim_needs_only_the_standard_library(tmp_path):
    nodes = list(ast.walk(ast.parse(write_shim(tmp_path).read_bytes())))
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert "subprocess" in modules
    assert {name.partition(".")[0] for name in modules} <= sys.stdlib_module_names


def test_the_launcher_refuses_an_interpreter_that_has_gym_exec_and_the_engines_has_none(arena, tmp_path):
    game = launch(arena, write_shim(tmp_path), dialect="5.5", python=sys.executable)
    assert "This engine runs on NumPy 1.24.4, not 2." in last_words(game, status=99)
    command = [engine_python("5.5"), "-I", "-c", "import gym_exec"]
    assert "No module named 'gym_exec'" in subprocess.run(command, capture_output=True, text=True, check=False).stderr


def test_a_slow_start_is_covered_by_pings_and_output_reaches_the_log(new_arena):
    options, games = ["-LearningAgentsTimeout=3", "--at=config", "--on-cue"], []
    for dialect in ("5.5", "5.8"):
        arena = new_arena()
        game = launch(arena, with_own_learner(arena.folder, delay_s=5), *options, dialect=dialect)
        wait_for(arena.folder / "started", game)  # The game's timeout must not run while the engine's Python starts.
        give_cue(game)
        games.append(game)
    for output in map(last_words, games):
        assert "input: '' é" in output
        assert "complete after 3 batches" in output


@pytest.mark.parametrize("victim", ["game", "shim", "trainer", "shim, politely"])
def test_whichever_is_killed_nothing_is_left_running(arena, tmp_path, victim):
    game = launch(arena, with_own_learner(tmp_path, hangs=True))
    wait_for(tmp_path / "hanging", game)
    family = psutil.Process(game.pid).children(recursive=True)
    shim, trainer = ([p for p in family if name in " ".join(p.cmdline())][-1] for name in ("train.py", "earner.py"))
    arena.callback((SHARED_MEMORY / trainer.cmdline()[-1]).unlink, missing_ok=True)
    assert trainer.children()
    {"game": game.kill, "shim": shim.kill, "trainer": trainer.kill, "shim, politely": shim.terminate}[victim]()
    assert survivors(family) == []
    if victim != "game":
        output = last_words(game, status=99)
        assert "failed: the trainer exited" in output
        assert ("The trainer exited" in output) == (victim == "trainer" or ("," in victim and sys.platform != "win32"))
    critic = read_networks(tmp_path / "LearningAgents" / "Training0" / "gym_exec").critic
    assert critic.root.children()[0].fields["bias"][0] == 2


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends the whole tree, with no signal")
def test_the_engines_signal_reaches_the_trainer(arena, tmp_path):
    process = launch(arena, write_shim(tmp_path), "--fault=freeze", "--at=greeting")
    game = psutil.Process(process.pid)
    assert eventually(lambda: game.status() == psutil.STATUS_STOPPED)  # The trainer now waits for a network.
    family = game.children(recursive=True)
    family[0].terminate()
    assert survivors(family) == []
    game.resume()
    assert "Interrupted. Any networks that were trained are under" in last_words(process, status=99)


def test_a_shim_whose_interpreter_has_gone_says_so(arena, tmp_path):
    shim = write_shim(tmp_path)
    shim.write_bytes(shim.read_bytes().replace(b"COMMAND = ['", b"COMMAND = ['moved"))
    assert "Run `gym-exec unreal shim` again" in last_words(launch(arena, shim), status=99)


def test_only_a_shim_is_overwritten(tmp_path):
    shim = write_shim(write_shim(tmp_path).parent)
    shim.write_text("def train(): ...")
    with pytest.raises(ArgumentError, match="is not a shim"):
        write_shim(tmp_path)
    with pytest.raises(ArgumentError, match=r"absent\.py is not a file"):
        write_shim(tmp_path / "other", "--script", "absent.py")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["def train(): ..."]
