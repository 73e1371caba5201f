"""How the files in ``0.1.0/`` were made: this script ran in that folder, with that release's code.

It is kept as a record, and as the start of the next release's. Never run it over a released folder.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import gym_exec
from gym_exec.callbacks import AMPCallback, SnapshotCallback
from gym_exec.experiments import OPD
from gym_exec.vec import VecAMPReward
from gym_exec.wrappers import Demonstrations, Discriminator, record_demos

SMALL = {
    "env": {"bars_per_step": 130},
    "splits": {
        "train": ["2024-01-03", "2024-01-12"],
        "valid": ["2024-01-16", "2024-01-17"],
        "test": ["2024-01-18", "2024-01-19"],
    },
    "algorithm": {"name": "ppo", "n_steps": 16, "batch_size": 64, "policy_kwargs": {"net_arch": [4]}},
    "baselines": ["twap", "vwap"],
    "n_envs": 4,
    "steps": 128,
    "snapshots": 1,
}
DISTILLED = {
    "env": {"bars_per_step": 130, "observations": ["recent_bars"]},
    "algorithm": SMALL["algorithm"] | {"name": "opd"},
    "model": {"name": "sequence", "width": 4},
}


def command(name, config, out):
    Path("config.yaml").write_text(json.dumps(config))
    code = "import sys; sys.argv[0] = 'gym-exec'; from gym_exec.cli import main; main()"
    subprocess.run([sys.executable, "-c", code, name, "config.yaml", "--out", out], check=True)
    Path("config.yaml").unlink()


def write_runs():
    command("train", SMALL, "ppo")
    command("train", SMALL | DISTILLED, "opd")
    command("sweep", SMALL | {"sweep": {"seeds": 1, "settings": {"algorithm.learning_rate": [0.001, 0.02]}}}, "sweep")
    # Pages are large and are written anew; TensorBoard's files are named after the machine.
    for path in [*Path().rglob("tensorboard"), *Path().rglob("report.html"), *Path().rglob(".lock")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    actions = {}
    for name, algorithm in (("ppo", PPO), ("opd", OPD)):
        model = algorithm.load(sorted(Path(name, "snapshots/checkpoints").iterdir())[-1] / "model.zip")
        observation = np.linspace(-1, 1, model.observation_space.shape[0], dtype=np.float32)
        actions[name] = model.predict(observation, deterministic=True)[0].tolist()
    return actions


def write_style():
    record_demos(gym.make("Pendulum-v1", max_episode_steps=10), lambda seen: np.sign(seen[2:]), 2).save("recorded.npz")
    episodes = [[[0, 1], [2, 3], [4, 5]], [[6, 7], [8, 9]]]
    Demonstrations(episodes, weights=[3, 1], dt=0.5, loop=[False, True], names=["x", "y"]).save("timed.npz")

    settings = {"hidden": [4], "batch_size": 8, "gradient_steps": 2}
    reference, policy = np.linspace(0, 1, 60).reshape(10, 2, 3), np.linspace(1, -2, 60).reshape(10, 2, 3)
    discriminator = Discriminator(3, names=["a", "b", "c"], **settings)
    discriminator.update(reference, policy)
    discriminator.save("discriminator.npz")
    expected = {"scores": discriminator.score(policy).tolist(), "next_update": discriminator.update(reference)}
    expected["scores_after_it"] = discriminator.score(policy).tolist()

    # The fullest checkpoint: a replay buffer, VecNormalize's statistics and a wrapper's own state.
    venv = VecAMPReward(make_vec_env("Pendulum-v1", 1, seed=0), "recorded.npz", discriminator=settings)
    options = {"buffer_size": 100, "learning_starts": 8, "batch_size": 8, "policy_kwargs": {"net_arch": [4]}}
    model = SAC("MlpPolicy", VecNormalize(venv), seed=0, **options)
    model.learn(20, [AMPCallback(every_steps=8), SnapshotCallback("sac", every_steps=100, checkpoint=True)])
    return expected | {
        "sac_action": model.predict(np.float32([1, 0, -1]), deterministic=True)[0].tolist(),
        "sac_mean": model.get_env().obs_rms.mean.tolist(),
        "sac_rewards": np.asarray(model.replay_buffer.rewards)[:20, 0].tolist(),
        "sac_scores": venv.discriminator.score(policy).tolist(),
    }


def write_manual():
    """Each page's Python blocks, joined."""
    root = Path(gym_exec.__file__).parents[1]
    Path("manual").mkdir()
    for pattern in ("*.md", "docs/*.md", "[cw]*/README.md", "examples/*/*.md"):
        for page in root.glob(pattern):
            if blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
                name = "-".join(page.relative_to(root).with_suffix(".py").parts)
                Path("manual", name).write_text("\n".join(blocks), encoding="utf-8")


if __name__ == "__main__":
    Path("expected.json").write_text(json.dumps(write_runs() | write_style(), indent=2) + "\n")
    write_manual()
