"""Train the stand-in game with PPO, as you would a real one. Needs Linux or Windows, and a C++ compiler.

python examples/unreal/train_stand_in.py [reach|recall|composite]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from gym_exec.sim import build_simulator
from gym_exec.unreal import UnrealPPO, listen

STAND_IN = Path(__file__).parent / "stand_in"
# The engine's defaults suit batches of 10,000 steps and hours of play. This game has 1,000, and short episodes.
SETTINGS = json.loads((STAND_IN / "settings.json").read_text())

task = sys.argv[1] if len(sys.argv) > 1 else "reach"
with tempfile.TemporaryDirectory() as folder:
    program = build_simulator(STAND_IN / "game.cpp", flags=["-std=c++17"], folder=folder)
    with listen(folder) as link:
        game = subprocess.Popen([program, f"--task={task}", *link.game_options[0]])
        link.connect([game])
        model = UnrealPPO(link, settings=SETTINGS, verbose=1).learn(20_000, log_interval=10)
    game.wait(timeout=60)  # It prints the score of the networks that it was last sent.
