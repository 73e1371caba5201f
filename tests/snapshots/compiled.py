"""Compiling a snapshot's C header, and playing it."""

import subprocess
from pathlib import Path

import numpy as np
from gymnasium import spaces

from gym_exec.snapshots import write_c_header
from tests.programs import require_compiler
from tests.sim.support import WARNINGS
from tests.snapshots.toys import Toy

PLAYER = Path(__file__).with_name("player.c")


def build_player(snapshot, folder, flags=()):
    """With $CC, which may carry flags of its own, such as the sanitisers'."""
    write_c_header(snapshot, folder / "pilot.h")
    options = ["-std=c99", "-pipe", *WARNINGS, *flags, f"-I{folder}"]
    subprocess.run([*require_compiler(), *options, PLAYER, "-lm", "-o", folder / "player"], check=True)
    return folder / "player"


def play(program, steps):
    """For rows as player.c takes them: the results and actions of pilot_act_double, and then those of pilot_act."""
    done = subprocess.run([program], input=np.float64(steps).tobytes(), capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    rows = np.array([line.split() for line in done.stdout.splitlines()], float)
    return [(half[:, 0], half[:, 1:]) for half in np.hsplit(rows, 2)]


def assert_header_acts_alike(snapshot, folder, flags=(), episodes=8):
    env = Toy(snapshot.observation_space, snapshot.action_space)
    is_dict = isinstance(env.observation_space, spaces.Dict)
    steps, exact, rounded = [], [], []
    for seed in range(episodes):
        (observation, _), state, rounded_state, is_first, is_over = env.reset(seed=seed), None, None, True, False
        while not is_over:
            parts = {key: observation[key] for key in env.observation_space} if is_dict else {None: observation}
            floats = {key: np.float32(part) for key, part in parts.items()}
            flags_now = env.action_masks() if snapshot.takes_masks else []
            mask = flags_now if snapshot.takes_masks and seed % 4 else None
            steps.append(np.hstack([is_first, mask is not None, *map(np.ravel, parts.values()), flags_now]))
            action, state = snapshot.predict(observation, state, action_masks=mask)
            exact.append(action.ravel())
            action, rounded_state = snapshot.predict(
                floats if is_dict else floats[None], rounded_state, None, True, mask
            )
            rounded.append(action.ravel())
            (observation, _, is_over, _, _), is_first = env.step(action), False
    played = play(build_player(snapshot, folder, flags), steps)
    for (results, actions), expected in zip(played, (exact, rounded), strict=True):
        assert results.all()
        np.testing.assert_allclose(actions, np.float64(expected), rtol=0, atol=1e-5, strict=True)
